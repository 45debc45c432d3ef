"""A mixed model's predictions, for known groups, new groups and the population."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._base.errors import Error, listing, one_of, proportion
from formulasmooth._formula import DesignRows, Table
from formulasmooth._formula.groups import RandomTerm
from formulasmooth._formula.observe import observe
from formulasmooth._models.mixed.predictor import predictor_of
from formulasmooth._models.mixed.uncertainty import Variances
from formulasmooth._numerics.group_columns import BlockColumns, split
from formulasmooth._state import prediction
from formulasmooth._state.intervals import new_weights, require_interval
from formulasmooth._state.method import Feature
from formulasmooth._state.prediction import on_response_scale, require_observable
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.reliability import warn_if_undetermined
from formulasmooth._state.source import in_place


def predict(
    state: RegressionState,
    new: Any = None,
    *,
    random: bool = True,
    new_levels: bool = False,
    type: str = "response",
    interval: str | None = None,
    level: float = 0.95,
    weights: Any = None,
) -> Any:
    """``MixedFit.predict``, which documents the arguments."""
    one_of("random", random, (True, False))
    one_of("new_levels", new_levels, (False, True))
    require_interval(interval, level, weights=weights)
    if one_of("type", type, ("response", "link", "terms")) == "terms":
        if interval is not None:
            raise Error('The terms of a mixed model have no interval. Use fs.means or fit.plot("terms").')
        return prediction.predict(state, new, type="terms", random=random and not new_levels)
    one_of("interval", interval, (None, "confidence", "prediction"))
    proportion("level", level)
    observed = interval == "prediction"
    if observed:
        require_observable(state, 0)
    data = state.source.collect() if new is None else Table.of(new)
    rows = (
        _rows_of(state, data, random, new_levels, observed) if isinstance(data, Table) else state.frame.rows
    )
    if random:
        if not new_levels:
            require_seen(state, rows)
        at, unseen = (
            predictor_of(state).basis.columns(rows),
            [codes < 0 for codes in predictor_of(state).basis.level_codes(rows)],
        )
    else:
        at = BlockColumns((), predictor_of(state).basis.fixed.of(rows))
        unseen = [np.ones(len(rows), dtype=bool)] * len(predictor_of(state).basis.layout.shapes)
    estimates = predictor_of(state).effects
    fit = at.times(estimates[len(estimates) - at.shape[1] :])
    warn_if_undetermined(state.predictor, rows, rows, np.isfinite(fit))
    columns = {"fit": fit if rows.offset is None else fit + rows.offset}
    if interval:
        scatter = None
        if observed:
            if weights is None and isinstance(data, Table) and isinstance(name := state.call.weights, str):
                weights = name if name in data else None
            scatter = 1 / new_weights(state, rows, data, weights)
        own, total, df = _variances(state, rows, at, unseen, scatter)
        half = stdtrit(df, 0.5 + level / 2) * np.sqrt(total)
        columns |= {"se": np.sqrt(own), "lower": columns["fit"] - half, "upper": columns["fit"] + half}
    if type == "response" and not state.family.is_linear:
        columns = on_response_scale(state.family, columns, rows.index)
    if new is not None:
        columns = {name: in_place(rows, values) for name, values in columns.items()}
    table = pd.DataFrame(columns, index=(rows.index if new is None else rows.input_index).copy())
    return table if interval else table["fit"]


def population_curve(state: RegressionState, new: Any, robust: bool = False, **band: Any) -> Any:
    """What a plot of the fit draws."""
    if robust:
        state.require(Feature.SANDWICH)
    return predict(state, new, random=False, **band)


def _rows_of(
    state: RegressionState, new: Table, random: bool, new_levels: bool, observed: bool
) -> DesignRows:
    """The complete rows. The population needs no groups, but its new observations need the random slopes.

    With ``new_levels``, a row whose group is missing is complete, and its level is a new one.
    """
    design, parsed = state.design, state.design.parsed
    if not (new_levels if random else observed):
        return design.evaluate(new, groups=random)
    evaluator = design.evaluator(table := design.with_env_columns(new))
    values, kept, _ = observe(evaluator, (*parsed.fixed_predictors, *parsed.slopes))
    for grouping in {term.grouping for term in design.random}:
        codes = np.full(len(table), -1)
        if random:
            parts = [part for part in parsed.grouping_variables if part.name in grouping.variables]
            given = observe(evaluator, parts)
            codes[slice(None) if given.kept is None else given.kept] = grouping.encode(given.values)
        values[grouping.key] = codes if kept is None else codes[kept]
    return design.rows(evaluator, values, table.index, kept, response=False)


def require_seen(state: RegressionState, rows: DesignRows) -> None:
    """Refuse rows of a group that the fit did not have."""
    for term in predictor_of(state).basis.terms:
        if (unseen := rows.codes(term) < 0).any():
            raise Error(
                f"Rows {listing(rows.index[unseen])} have a level of {term.group} that the fit did not have; "
                f"its levels are {listing(term.levels)}. To predict new groups by the population's mean, use "
                "predict(new_levels=True)."
            )


def _variances(
    state: RegressionState, rows: DesignRows, at: BlockColumns, unseen: Sequence[Mask], scatter: Vector | None
) -> tuple[Vector, Vector, Vector | float]:
    """The variance of the fit, that of the interval, and the df of that.

    ``scatter`` is a new observation's variance at dispersion 1. It then also varies with its unseen groups.
    """
    predictor = predictor_of(state)
    basis = predictor.basis
    population = np.logical_and.reduce(unseen)
    grouped = np.flatnonzero(~population)
    if not state.method.additive_errors:
        own = predictor.at(rows, True)[1]
        if len(grouped):
            own[grouped] = predictor.elimination.unit_variances(at[grouped])
        return own, own, np.inf
    terms = [] if scatter is None else [basis.term_columns(j, rows) for j in range(len(basis.terms))]

    def of_fit(point: Variances) -> Vector:
        out = point.of_fixed(at.dense.T)
        if len(grouped):
            factor = predictor.products.value.eliminate(1.0, basis.layout.scales(point.components))
            out[grouped] = point.dispersion * factor.unit_variances(at[grouped])
        return out

    def of_observation(point: Variances) -> Vector | float:
        if scatter is None:
            return 0.0
        out = scatter.copy()
        for own, place, root in zip(
            terms, basis.layout.terms, predictor.term_roots(point.components), strict=True
        ):
            out += unseen[place.factor] * np.square(own @ root).sum(axis=1)
        return point.dispersion * out

    own = of_fit(predictor.variances)
    df = predictor.variance_df(lambda point: of_fit(point) + of_observation(point))
    return own, own + of_observation(predictor.variances), np.where(np.isnan(df), np.inf, df)


def group_means(state: RegressionState, new: Any, term: RandomTerm) -> Vector:
    """The means at new rows, with the effects of one grouping factor and of those it is nested in."""
    basis, own_rows = predictor_of(state).basis, state.frame.rows
    rows, estimates, codes = (
        state.design.evaluate(new),
        predictor_of(state).effects.copy(),
        own_rows.codes(term),
    )
    firsts = np.unique(codes, return_index=True)[1]
    for levels, effects in zip(
        basis.level_codes(own_rows), split(estimates, basis.layout.shapes)[0], strict=True
    ):
        effects *= (levels[firsts][codes] == levels).all()
    eta = basis.columns(rows).times(estimates)
    return in_place(rows, state.family.mean(eta if rows.offset is None else eta + rows.offset))
