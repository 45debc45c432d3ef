"""The predictions of an additive model that has random terms or absorbed factors."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._formula import DesignRows, Table
from formulasmooth._numerics import BlockColumns
from formulasmooth._state import CombinedPredictor, InMemory, Predictions, Variance, require_seen
from formulasmooth._state.additive import SlopePoints, basis_rates
from formulasmooth._state.intervals import band_rows, canonical_order, posterior_multiple


@dataclass(frozen=True, eq=False)
class CombinedPredictions(Predictions):
    """They allow for the error in the curves and in the groups' effects together."""

    def __post_init__(self) -> None:
        design, variance = self.state.design, self.variance
        if variance is None or variance.is_own or self.type == "terms":
            return
        if design.random and (self.random or self.interval != "confidence" or design.absorbed):
            raise Error(
                "With random terms, a sandwich covariance is that of the coefficients, and says nothing of "
                'the error in a group\'s own effect. Use it with random=False and interval="confidence", in '
                "a fit that absorbs no factor."
            )
        if design.absorbed and self.slope:
            raise Error("With absorbed factors, a slope has no robust interval. Use fs.slopes with cov=.")

    @property
    def _predictor(self) -> CombinedPredictor:
        return cast(CombinedPredictor, self.state.predictor)

    def estimate(self, rows: DesignRows, data: Table | InMemory) -> tuple[Vector, Vector]:
        if self.random and not self.new_levels:
            require_seen(self.state, rows)
        if not self.slope or not (self.variance or Variance()).is_own:
            return super().estimate(rows, data)
        slope, dense, groups = self._gradient(rows)
        return slope, self._predictor.error_variances(dense, groups) if self.variance else np.empty(0)

    def unseen_variances(self, rows: DesignRows) -> Vector:
        of_terms = self._predictor.unseen_variances(rows, self.random)
        return of_terms + super().unseen_variances(rows) if self._predictor.random else of_terms

    def band(self, new: DesignRows | None, robust: bool) -> float:
        """It holds over the data's range and the new rows, under the posterior distribution."""
        parts = band_rows(self.state, canonical_order(self.state.frame.rows), self.state.rows.hat, new)
        found = [self._gradient(replace(own, population=not self.random))[1:] for own in parts if len(own)]
        used = np.flatnonzero(sum(abs(groups.sparse()).sum(axis=0) for _, groups in found))
        gradients = np.block([[own, groups.sparse()[:, used].toarray()] for own, groups in found])
        return posterior_multiple(gradients, self._predictor.joint_root(used), self.level, self.df)

    def _gradient(self, rows: DesignRows) -> tuple[Vector, Matrix, BlockColumns]:
        """The linear predictor or the slope, and its gradients in the dense coefficients and the effects."""
        predictor = self._predictor
        points, groups = predictor.dense.points(rows), predictor.basis.groups(rows)
        [eta] = predictor.linear_predictors(rows, True)
        if not self.slope:
            return eta, points[:], groups
        own = cast(SlopePoints, self.slope.points(rows))
        rates = basis_rates(points, {own.name: np.ones(len(rows))})(slice(None))
        further = predictor.basis.groups(_increased(rows, own.name))  # they are linear in it
        slope = rates @ predictor.dense.estimates
        slope += predictor.grouped_part(further) - predictor.grouped_part(groups)
        first, second = own.link.slopes(eta)[:2] if own.link else (np.ones(len(rows)), 0 * eta)
        changed, here = [], second * slope - first
        for at, there in zip(groups.groups, further.groups, strict=True):
            values = [there.weighted(a, first) + at.weighted(a, here) for a in range(at.width)]
            changed.append(at._replace(values=np.column_stack(values)))
        dense = first[:, None] * rates + (second * slope)[:, None] * points[:]
        return first * slope, dense, replace(groups, groups=tuple(changed))


def _increased(rows: DesignRows, name: str) -> DesignRows:
    """The rows with one variable larger by 1."""
    sources = {source for own in rows.design.variables if own.name == name for source in own.sources}
    for other in (own for term in rows.design.random for own in term.variables):
        if other.name != name and sources & set(other.sources) and not rows.population:
            raise Error(f"{name} cannot vary while the random slope {other.name} is fixed. Use random=False.")
    values, grouped = (
        {key: at + 1 if key == name else at for key, at in own.items()} for own in (rows.values, rows.grouped)
    )
    return replace(rows, values=values, grouped=grouped)
