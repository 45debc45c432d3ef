"""The covariance that ``correlation=`` and a ``gls``'s ``dispersion=`` give the errors, and its report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, listing
from formulasmooth._formula import DesignRows, read_series
from formulasmooth._formula.language.formula import SeriesCall
from formulasmooth._models.mixed.report import triangle_block
from formulasmooth._numerics import ErrorCovariance, GroupColumns, correlations, is_nested, reduce, solve
from formulasmooth._report import Block, Text, number
from formulasmooth._state import InMemory, RegressionState

NOT_INDEPENDENT = "Its errors are not independent with one variance. Use fs.cross_validate."
MOST_VISITS = 30  # they have 435 correlations
SPANNED = 1e-8  # of a row's share; columns that leave less of the constant have it in their span


def errors_of(source: InMemory, groups: Sequence[GroupColumns] = ()) -> ErrorCovariance:
    """That of a fit with these grouped columns, before anything is estimated."""
    rows, offset, columns = source.frame.rows, -np.log(source.frame.weights) / 2, np.empty((source.n, 0))
    to_formula = np.empty((0, 1))
    if part := rows.parts.get("dispersion"):
        offset += part.offset_or_zeros()
        columns, to_formula = _dispersion_columns(part[:])
    correlation = _correlation(source, rows.design.parsed.series)
    if not all(is_nested(correlation.series.codes, group.codes) for group in groups):
        raise Error(
            f"The series of correlation={source.call.options['correlation']!r} cross the levels of a random "
            "term or an absorbed factor. Each must lie within one level, as it does with (1 | id) and "
            '"ar1(time | id)". Write a factor that crosses the series as an ordinary term.'
        )
    return ErrorCovariance(correlation, offset, columns, np.zeros(columns.shape[1]), to_formula)


def _dispersion_columns(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """The ``columns`` and ``to_formula`` of an ``ErrorCovariance``, from the formula's model matrix."""
    n, centre = len(matrix), matrix.mean(axis=0)
    varying = solve(reduce(matrix - centre, None))
    columns = (matrix - centre)[:, varying.kept] @ varying.inverse * math.sqrt(n)
    whole = solve(reduce(matrix, np.column_stack([columns, np.ones(n)])))
    if whole.rss[-1] > SPANNED * n:
        raise Error("The dispersion needs an intercept, which stands for sigma. Take out its 0 or -1.")
    return columns, whole.padded(whole.coefficients(), len(centre), np.nan)


def _correlation(source: InMemory, call: SeriesCall | None) -> correlations.Correlation:
    if call is None:  # each row is a series of its own
        return correlations.Correlation(correlations.Series(np.arange(source.n), np.zeros(source.n)))
    codes, times, visits = read_series(source.frame.rows, source.call.table)
    series, named = correlations.Series(codes, times), f"correlation={call.text!r}"
    if call.kind == "independence":
        return correlations.Correlation(series)
    earlier, later = series.pairs(1)
    if not len(later):
        raise Error(f"Each series of {named} has one row, so no two errors are correlated. Leave it out.")
    if call.kind != "ar1" and len(series.sizes) < 2:
        raise Error(f"The rows of {named} are all of one series, and it needs several.")
    if call.time is None:
        if any(is_nested(levels, codes) for levels in _with_intercepts(source.frame.rows)):
            raise Error(f"A term gives each series its own effect, so {named} cannot be estimated. Drop one.")
        return correlations.Exchangeable(series, np.zeros(1))
    if len(tied := np.flatnonzero(times[earlier] == times[later])):
        rows = source.index[[earlier[tied[0]], later[tied[0]]]]
        remedy = "" if call.groups else f', or name the series, as in "ar1({call.time.name} | id)"'
        raise Error(
            f"Rows {listing(rows)} are in one series of {named} and have the same {call.time.name}, so their "
            f"errors would be equal. {len(tied):,} of the rows repeat a time. Average or drop those{remedy}."
        )
    if call.kind == "ar1":
        return correlations.Autoregressive.of(series)
    if len(visits) > min(MOST_VISITS, len(series.sizes)):
        raise Error(
            f"{named} has {len(visits):,} visits and {len(series.sizes):,} series. A correlation for every "
            f"two visits needs more series than visits, and at most {MOST_VISITS} of those. Use ar1."
        )
    return correlations.Unstructured(series, np.zeros(math.comb(len(visits), 2)), None, visits)


def _with_intercepts(rows: DesignRows) -> list[Positions]:
    """The codes of each factor whose levels have their own intercepts, whether fixed, absorbed or random."""
    design = rows.design
    alone = [{*term.variables} for term in design.terms] + [{*own.variables} for own in design.random_smooths]
    groups = (*design.absorbed, *(term.grouping for term in design.random if term.intercept))
    fixed = [rows.values[own.name] for own in design.factors if {own.name} in alone]
    return [*fixed, *map(rows.codes, groups)]


def error_statistics(errors: ErrorCovariance, choices: Mapping[str, Any]) -> dict[str, Any]:
    """What a fit keeps of the correlation, and its other choices. Visits that never meet have none."""
    own, estimate = errors.correlation, errors.correlation.estimate
    if isinstance(own, correlations.Unstructured):
        together = own.products(np.ones(len(errors.offset))) > 0
        estimate = pd.DataFrame(np.where(together, estimate, np.nan), own.visits, own.visits)
    found = {"error_correlation": estimate, "series": len(own.series.sizes), "is_at_edge": own.is_at_edge}
    return found | {"choices": {**choices, "errors": {"anchor": own.anchor, "parameters": errors.parameters}}}


def correlation_blocks(state: RegressionState, title: str = "Correlation of the errors") -> list[Block]:
    """The structure, and its estimate or the lower triangle of those."""
    if not (call := state.design.parsed.series):
        return []
    title += f": {call.text}, in {state.statistics['series']:,} series"
    estimate = state.statistics["error_correlation"]
    if isinstance(estimate, pd.DataFrame):
        return [triangle_block(title, list(estimate.index), estimate.to_numpy())]
    return [Text([title, *([] if call.kind == "independence" else [f"Estimate: {number(estimate)}"])])]


def edge_notes(state: RegressionState) -> list[str]:
    """A note, if the correlation is at the edge of its range."""
    if not (state.design.parsed.series and state.statistics["is_at_edge"]):
        return []
    rho = state.statistics["error_correlation"]
    if isinstance(rho, pd.DataFrame):
        cause = "its matrix is nearly singular. There may be too few series for so many visits"
    elif state.design.parsed.series.kind == "ar1" and 0 <= rho < 0.5:
        cause = "it is zero. Only times such as 1, 2, 3 allow a negative one"
    elif rho > 0:
        cause = "it is nearly 1. The series may drift like random walks, or hardly vary within themselves"
    else:
        cause = "it is as negative as it can be. The responses of a series may have a fixed total"
    return [f"The correlation is at the edge of its range: {cause}. Tests may not hold their level."]
