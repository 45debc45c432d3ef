"""A mixed model's predictions, for known groups, new groups and the population."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulasmooth._base import Error, Mask, Vector
from formulasmooth._engine.mixed.uncertainty import Variances
from formulasmooth._families import JointFamily
from formulasmooth._formula import DesignRows, RandomTerm, Table
from formulasmooth._numerics import BlockColumns, is_nested, split
from formulasmooth._state import InMemory, RegressionState, in_place, new_weights, predictor_of, require_seen
from formulasmooth._state.prediction import Predictions, with_limits
from formulasmooth._state.reliability import warn_if_undetermined


@dataclass(frozen=True, eq=False)
class GroupPredictions(Predictions):
    """They allow for the error in the fixed and the random effects together."""

    def __post_init__(self) -> None:
        if self.interval and self.type == "terms":
            raise Error('The terms of a mixed model have no interval. Use fs.means or fit.plot("terms").')
        if self.sandwiched and self.state.design.random and (self.random or self.interval == "prediction"):
            raise Error(
                "A mixed model's sandwich covariance is that of its fixed effects, and says nothing of the "
                'error in a group\'s own effect. Use it with random=False and interval="confidence".'
            )

    @property
    def sandwiched(self) -> bool:
        return self.variance is not None and self.variance.root is not None

    def at(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        if self.sandwiched:
            return super().at(rows, data, weights)
        state, predictor = self.state, predictor_of(self.state)
        if self.random:
            if not self.new_levels:
                require_seen(state, rows)
            at = predictor.basis.columns(rows)
            population = np.all([rows.codes(term) < 0 for term in predictor.basis.terms], axis=0)
        else:
            at = BlockColumns((), predictor.basis.fixed.of(rows))
            population = np.ones(len(rows), dtype=bool)
        fit = at.times(predictor.effects[len(predictor.effects) - at.shape[1] :])
        warn_if_undetermined(predictor, rows, rows, np.isfinite(fit))
        fit = fit if rows.offset is None else fit + rows.offset
        if not self.interval:
            return {"fit": fit}
        scatter = 1 / new_weights(state, rows, data, weights) if self.interval == "prediction" else None
        own, total, df = _variances(state, rows, at, population, scatter)
        return with_limits(fit, own, self.quantile(df) * np.sqrt(total))


def _variances(
    state: RegressionState, rows: DesignRows, at: BlockColumns, population: Mask, scatter: Vector | None
) -> tuple[Vector, Vector, Vector | float]:
    """The variance of the fit, that of the interval, and the df of that.

    ``population`` marks the rows that have no group's effect.
    ``scatter`` is a new observation's variance at dispersion 1. It then also varies with its unseen groups.
    """
    predictor = predictor_of(state)
    grouped = np.flatnonzero(~population)
    if not state.method.additive_errors:
        own = predictor.at(rows, True)[1]
        if len(grouped):
            own[grouped] = predictor.elimination.unit_variances(at[grouped])
        return own, own, np.inf

    def of_fit(point: Variances) -> Vector:
        out = point.of_fixed(at.dense.T)
        if len(grouped):
            factor = predictor.products.value.eliminate(1.0, predictor.basis.layout.scales(point.components))
            out[grouped] = point.dispersion * factor.unit_variances(at[grouped])
        return out

    def of_observation(point: Variances) -> Vector | float:
        if scatter is None:
            return 0.0
        groups = predictor.unseen_variances(rows, not population.all(), point.components)
        if part := rows.parts.get("dispersion"):
            return scatter * np.exp(2 * (part[:] @ np.nan_to_num(point.log_sd) + part.offset_or_zeros()))
        return point.dispersion * (scatter + groups)

    own = of_fit(predictor.variances)
    df = predictor.variance_df(lambda point: of_fit(point) + of_observation(point))
    return own, own + of_observation(predictor.variances), np.where(np.isnan(df), np.inf, df)


def group_means(state: RegressionState, new: Any, term: RandomTerm) -> Vector:
    """The means at new rows, with the effects of one grouping factor and of those it is nested in."""
    predictor, basis = predictor_of(state), predictor_of(state).basis
    estimates = predictor.effects.copy()
    rows, own_rows = state.design.evaluate(new), state.frame.rows
    codes = own_rows.codes(term)
    by_factor = split(estimates, basis.layout.shapes)[0]
    for other, place in zip(basis.terms, basis.layout.terms, strict=True):
        by_factor[place.factor][:, place.columns] *= is_nested(codes, own_rows.codes(other))
    eta = replace(predictor, effects=estimates).linear_predictors(rows, True)
    family = state.family
    means = family.overall_mean(eta) if isinstance(family, JointFamily) else family.mean(eta[0])
    return in_place(rows, means)
