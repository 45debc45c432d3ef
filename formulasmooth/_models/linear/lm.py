"""Linear models: by QR of all the columns, or with large or absorbed factors eliminated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Positions, Vector
from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._dask.source import Partitioned, call_of
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, dummies_of, refuse_explained, within
from formulasmooth._models.absorbed.large_factor import factor_least_squares, factor_state, other_columns
from formulasmooth._models.absorbed.perfect import informative_rows, on_rows
from formulasmooth._models.absorbed.smoother import AbsorbedRows, AbsorbedSmoother
from formulasmooth._models.absorbed.state import absorbed_state
from formulasmooth._models.linear.instruments import TwoStages
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.solved import reported, workings_of
from formulasmooth._numerics.qr import QRFactor, merge
from formulasmooth._numerics.rank import Pair, exact_sum, gradient, refine, solve, unshift
from formulasmooth._smoothing import BasisSmoother, LeastSquares, LinearSubmodels, Submodels, criteria
from formulasmooth._state import Coefficients, CovarianceChoice, NormalErrors, aliasing_limits
from formulasmooth._state.fit import RegressionState, basis_state
from formulasmooth._state.normal import LEAST_SQUARES, reduce_rows, sparse_order, warn_if_doubtful
from formulasmooth._state.source import Call, InMemory, RowSource


def reduced(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> tuple[RowSource, QRFactor]:
    """The rows of a call, and the triangular factor of their model matrix and response."""
    call = call_of(function, formula, data, weights, env, **options)
    if is_partitioned(data):
        return Partitioned.with_first_pass(call, _factor, _merge_factors)
    source = InMemory.of(call)
    return source, _factor(source)


def _factor(part: InMemory) -> QRFactor:
    return reduce_rows(part.frame, part.response)


def _merge_factors(factors: Sequence[QRFactor]) -> QRFactor:
    """The first factor sets the origin of the columns, and a partition of few rows may set a poor one."""
    return merge(sorted(factors, key=lambda factor: -factor.n))


def row_order(source: RowSource) -> Positions | None:
    """The order in which a smoother should take its own rows."""
    return sparse_order(source.design, source.collect().frame.rows) if source.in_memory else None


def refined_estimates(source: RowSource, smoother: LeastSquares) -> Vector:
    """The coefficients, NaN where aliased. If they are ill-conditioned, each step of refinement is a pass."""

    def gradient_at(coefficients: Pair) -> Pair:
        return source.reduce(partial(_gradient, coefficients), _add_exactly)

    start = unshift(smoother.estimates, smoother.factor.shift)
    return np.where(smoother.root.any(axis=1), refine(smoother.solution, start, gradient_at), np.nan)


def _gradient(coefficients: Pair, part: InMemory) -> Pair:
    weights = part.frame.weights if part.frame.weighted else None
    return gradient(part.frame.rows, part.response, weights, coefficients, row_order(part))


def _add_exactly(pairs: Sequence[Pair]) -> Pair:
    return exact_sum(half for pair in pairs for half in pair)


def lm(formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None) -> LinearFit:
    """Fit a linear model by least squares. R: ``lm``.

    A column that the earlier ones give is aliased, and its coefficient is NaN.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ x + I(x**2) + g"``. Factors after a bar, as in
        ``"y ~ x | firm + year"``, are absorbed: they may have any number of levels and get no coefficients.
        ``firm[year]`` also absorbs a slope for each level. A last bar, as in ``"y ~ x | w ~ z1 + z2"``, has
        the endogenous terms and their instruments, for two-stage least squares. R: ``AER::ivreg``.
    data : DataFrame
        A pandas, Polars, Arrow or Dask frame, or a dict of arrays. Rows with a missing value are dropped.
        A Dask frame is fitted a partition at a time, and the per-row results are then lazy.
    weights : str, Series or array, optional
        Precision weights: a column name, a Series aligned by label, or an array by position.
        A row of weight zero is dropped.
    env : mapping, optional
        Constants and functions for the formula to use.

    Examples
    --------
    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': -17.579, 'speed': 3.932}
    """
    if is_partitioned(data):
        return LinearFit(_by_qr(*reduced(lm, formula, data, weights, env)))
    source = InMemory.of(Call.of(lm, formula, data, weights, env), absorbed=True, instruments=True)
    if source.design.absorbed:
        source = InMemory(source.call, on_rows(source.frame, informative_rows(source.frame)))
    if source.design.parsed.instruments:
        return LinearFit(_with_instruments(source))
    if source.design.absorbed:
        return LinearFit(_with_absorbed(source))
    return LinearFit(_by_elimination(source) or _by_qr(source, reduce_rows(source.frame, source.response)))


def _totals(n: int, rank: int, rss: float, explained: float, df: int) -> dict[str, float]:
    """The statistics of a fit whose tested terms explain this sum of squares on ``df`` degrees of freedom."""
    of_terms = {"explained_squares": explained, "explained_df": df}
    return {"edf": rank, "df_residual": n - rank, "deviance": rss} | of_terms


def _by_qr(source: RowSource, factor: QRFactor) -> RegressionState:
    """The fit from the triangular factor of all the columns."""
    design = source.design
    solution = solve(factor, aliasing_limits(design))
    points, weights, y = source.smoother_rows()
    smoother = LeastSquares(points, weights, y, factor, solution, row_order(source), source.totals.weight)
    warn_if_doubtful(design, solution)
    rank, rss = solution.rank, float(solution.rss[0])
    explained, df = float(np.square(solution.effects[int(design.intercept) :]).sum()), rank - design.intercept
    r_squared = criteria.ratio(explained, explained + rss) if df > 0 else 0.0
    totals = _totals(source.n, rank, rss, explained, df)
    coefficients = Coefficients(design.column_names, refined_estimates(source, smoother))
    workings = workings_of(source, LEAST_SQUARES, smoother)
    return basis_state(workings, coefficients, **totals, r_squared=r_squared)


def _by_elimination(source: InMemory) -> RegressionState | None:
    """The fit, or None if there is no large factor or the other columns are close to being aliased."""
    points = other_columns(source)
    if points is None or (smoother := factor_least_squares(source, points)) is None:
        return None
    design, reduced, solution = source.design, smoother.quick.reduced, smoother.quick.slopes.solution
    rank, rss, totals = len(design.column_names), float(solution.rss[0]), smoother.coding.totals
    means = reduced.y_effects[:, 0]
    means = means - design.intercept * (totals @ means) / totals.sum()
    explained = float(totals @ means**2 + np.square(solution.effects).sum())
    given = _totals(source.n, rank, rss, explained, rank - design.intercept)
    r_squared = criteria.ratio(explained, explained + rss)
    return factor_state(workings_of(source, LEAST_SQUARES, smoother), **given, r_squared=r_squared)


def _with_absorbed(source: InMemory) -> RegressionState:
    """The fit of a formula with a bar."""
    frame = source.frame
    design, rows, y = frame.design, frame.rows, source.response
    absorber = Absorber(dummies_of(rows), frame.weights if frame.weighted else None)
    reduced = within(absorber, rows, y[:, None], aliasing_limits(design))
    refuse_explained(design, reduced.explained)
    solution = reduced.solve()
    smoother = AbsorbedSmoother(CodedRows(rows, reduced.centre), frame.weights, y, reduced, solution)
    estimates = solution.padded(solution.coefficients()[:, 0], rows.shape[1], np.nan)
    rss, explained = float(solution.rss[0]), float(np.square(solution.effects).sum())
    totals = _totals(source.n, absorber.rank + solution.rank, rss, explained, solution.rank)
    workings = workings_of(source, LEAST_SQUARES, smoother, likelihood=AbsorbedErrors(smoother))
    return absorbed_state(workings, estimates, **totals)


def _with_instruments(source: InMemory) -> RegressionState:
    """The second stage's sum of squares, over the variance of the true residuals, is Wald's statistic."""
    workings = (stages := TwoStages(source)).workings()
    tested, rank = stages.effects[int(source.design.intercept) :], stages.absorbed + stages.plain.rank
    given: dict[str, Any] = _totals(source.n, rank, stages.rss, float(tested @ tested), len(tested))
    given |= {"log_likelihood": np.nan, "instrument_tests": lambda _: stages.tests(CovarianceChoice())}
    if not source.design.has_constant:
        given["r_squared"] = 1 - criteria.ratio(stages.rss, source.response_squares)
    if isinstance(workings.smoother, AbsorbedSmoother):
        return absorbed_state(workings, reported(source, workings.smoother.slopes).estimates, **given)
    return basis_state(workings, reported(source, workings.basis), **given)


@dataclass(frozen=True, eq=False)
class AbsorbedErrors(NormalErrors):
    """Normal errors about a mean whose submodels all keep the absorbed factors."""

    rows_class = AbsorbedRows
    smoother: AbsorbedSmoother

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        absorber, reduced = self.smoother.absorber, self.smoother.reduced
        if frame is not None:
            reduced = within(absorber, frame.rows, self.smoother.response[:, None], limits)
        return LinearSubmodels(reduced.factor, reduced.limits, absorber.rank)
