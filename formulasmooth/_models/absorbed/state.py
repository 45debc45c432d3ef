"""The predictor and the state of a fit with absorbed factors."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Mask, Matrix, Points, Positions, Vector, listing, warn
from formulasmooth._base.memory import require_memory
from formulasmooth._formula import DesignRows, Grouping
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, dummies, dummies_of, largest_first
from formulasmooth._models.absorbed.marginal import OnEffects
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother, AbsorbedSolution
from formulasmooth._numerics import is_nested, split
from formulasmooth._smoothing.basis import RELATION_TOLERANCE
from formulasmooth._state import BasisPredictor, Coefficients, Feature, Method, SmootherEquations, Workings
from formulasmooth._state.fit import RegressionState, predictor_fields, state_of, statistics_of
from formulasmooth._state.mixed import require_absorbed_levels, with_first_levels_zero

NO_ROWS = "the fit dropped all the rows of their level, which the absorbed factors fit perfectly."
AS_DUMMIES = "Write the factors as terms, as in 'y ~ x + factor(g)', in place of absorbing them."
ALIASED = 1e-10  # an eigenvalue of the cross-products of dummies of length 1 that is zero but for rounding
LACKS = {
    Feature.SIMULTANEOUS_INTERVAL: f"It would have to hold for the effect of every level. {AS_DUMMIES}",
    Feature.PREDICTION_COVARIANCE: (
        f"The absorbed effects have no rows in it. For intervals, use predict(robust=True). {AS_DUMMIES}"
    ),
    Feature.SPECIFICATION_TESTS: f"They need a column for each level. {AS_DUMMIES}",
    Feature.STATSMODELS_FORM: f"statsmodels needs a column for each level. {AS_DUMMIES}",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedPredictor(BasisPredictor):
    """It predicts as the model with dummies does. The coefficients are those of its other columns."""

    groupings: tuple[Grouping, ...]  # in the formula's order
    solved: AbsorbedSolution
    dispersion: float
    null_direction: Deferred[tuple[Vector, Vector] | None]  # as ``AbsorbedSmoother`` gives it

    def points(self, rows: DesignRows) -> Points:
        require_absorbed_levels(rows)
        if (lost := self.solved.without_effect(dummies_of(rows))).any():
            warn(f"The fit is NaN in rows {listing(rows.index[lost])}: {NO_ROWS}")
        return CodedRows(rows, self.solved.centre)

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        values, unit = self.solved.at(points, bool(variance))
        return values, self.dispersion * unit

    def undetermined(self, at: Points) -> Mask:
        """Whether each point joins levels that no rows link, or breaks a relation among the columns."""
        if self.null_direction.value is None:
            return np.zeros(len(at), dtype=bool)
        (effects, coefficients), block, p = self.null_direction.value, at[:], len(self.estimates)
        moved = self.solved.columns(block).times(effects)
        return np.abs(moved + block[:, :p] @ coefficients) > RELATION_TOLERANCE

    def table_rows(self) -> dict[str, str | float]:
        used = dict(zip(largest_first(self.groupings), self.solved.used, strict=True))
        names = {own: own.name + (f"[{', '.join(own.origins)}]" if own.origins else "") for own in used}
        return {f"Absorbed {names[own]}": f"{used[own][:, 0].sum():,} levels" for own in self.groupings}

    def absorbed_effects(self) -> dict[str, pd.Series]:
        solved, order, found, slopes = self.solved, largest_first(self.groupings), {}, {}
        effects = split(solved.effects, [used.shape for used in solved.used])[0]
        for grouping in self.groupings:
            own, used = effects[order.index(grouping)], solved.used[order.index(grouping)]
            levels, at_zero = pd.Index(grouping.levels, name=grouping.name), own[:, 0]
            for a, (name, origin) in enumerate(grouping.origins.items(), 1):
                at_zero = at_zero - own[:, a] * origin
                slope = pd.Series(own[:, a], levels, name="slope").where(used[:, a])
                slopes[f"{grouping.name}[[{name}]]"] = slope[used[:, 0]]
            found[grouping.name] = pd.Series(at_zero, levels, name="effect")[used[:, 0]]
        return with_first_levels_zero(found, -float(solved.centre @ self.estimates)) | slopes


class AbsorbedEquations(SmootherEquations):
    def whitened(self, clusters: Positions) -> tuple[Matrix, Vector]:
        """A factor that is nested in the clusters changes nothing, once it is taken out of the others."""
        columns, residuals = super().whitened(clusters)
        groups, weights = dummies_of(self.state.frame.rows).groups, self.basis.weights
        nested = tuple(each for each in groups if is_nested(each.codes, clusters))
        crossed = tuple(each for each in groups if not is_nested(each.codes, clusters))
        if not crossed:
            return columns, residuals
        levels = sum(each.size for each in crossed)
        require_memory(5 * len(clusters) * levels, f"CR2 with {levels:,} crossed levels", 'Use cov="HC1".')
        block = dummies(crossed).sparse().toarray(order="F")
        block /= np.sqrt(np.where(block.any(axis=0), weights @ block**2, 1))
        if nested:
            Absorber(dummies(nested), weights).remove(block)
        block *= np.sqrt(weights)[:, None]
        values, vectors = np.linalg.eigh(block.T @ block)
        kept = values > ALIASED
        return np.hstack([columns, block @ (vectors[:, kept] / np.sqrt(values[kept]))]), residuals


def absorbing(method: Method, form: type[OnEffects] = OnEffects) -> Method:
    """What the shared code must know of this model, once it has absorbed factors."""
    equations = AbsorbedEquations if form is OnEffects else method.equations
    return replace(method, no_data=NO_ROWS, form=form, equations=equations, lacks={**LACKS, **method.lacks})


def absorbed_state(workings: Workings, estimates: Vector, **given: Any) -> RegressionState:
    """The smoother is that of the model with dummies. ``given`` are the fit's statistics."""
    smoother, design = cast(AbsorbedSmoother, workings.smoother), workings.source.design
    workings = replace(workings, method=absorbing(workings.method), of_coefficients=smoother.slopes)
    statistics = statistics_of(workings, quick_hat_values=not smoother.absorber.iterative, **given)
    predictor = AbsorbedPredictor(
        **predictor_fields(statistics, Coefficients(design.column_names, estimates), relations=None),
        groupings=design.absorbed,
        solved=smoother.solved,
        dispersion=statistics.dispersion,
        null_direction=Deferred(smoother.null_direction),
    )
    return state_of(statistics, predictor)
