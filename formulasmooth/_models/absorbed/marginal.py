"""Weighted sums of the predictions of a fit with absorbed factors."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from formulasmooth._base import Mask, Matrix, Vector, cached
from formulasmooth._formula import DesignRows, Grouping, Reader
from formulasmooth._models.absorbed.absorber import dummies, largest_first
from formulasmooth._smoothing.basis import RELATION_TOLERANCE
from formulasmooth._state import CovarianceChoice, Feature, LinearForm, RegressionState, sandwich
from formulasmooth._state.marginal.sums import OnBasis, OnParts
from formulasmooth._state.mixed import CombinedPredictor, require_absorbed_levels

CANCELLED = 1e-12  # weights on the levels that add up to less than this in size are rounding error


class OnEffects(LinearForm):
    """The parameters are the coefficients of the centred columns, and then the effect of every level.

    An estimate is the sum of two uncorrelated parts: one from the coefficients, and one from the projection
    onto the dummies. Only the first has a robust covariance, and it is all that a difference needs.
    """

    state: RegressionState
    predictor: Any
    undetermined_reason = OnBasis.undetermined_reason

    def __init__(self, state: RegressionState, choice: CovarianceChoice) -> None:
        self.predictor = state.linear
        self.p = len(self.predictor.estimates)
        self.chosen = sandwich(state, choice)
        groupings, effects = self._levels()
        self.parameters = np.r_[self.predictor.estimates, effects]
        super().__init__(state, len(self.parameters))
        edges = self.p + np.cumsum([0, *(len(each) * each.width for each in groupings)])
        self.absorbed = list(zip(groupings, map(slice, edges, edges[1:]), strict=True))
        self.entries = self.p + sum(each.width for each in groupings)

    def _levels(self) -> tuple[Sequence[Grouping], Vector]:
        """The factors in the order of the parameters, and their effects."""
        return largest_first(self.predictor.groupings), self.predictor.solved.effects

    def _columns(self, rows: DesignRows) -> Reader:
        """Those of the coefficients."""
        return lambda block: rows[block] - self.predictor.solved.centre

    def reader(self, rows: DesignRows) -> Reader:
        """Rows with levels are sparse. Those without have only the columns of the coefficients."""
        from scipy.sparse import csr_array, hstack

        of_coefficients = self._columns(rows)
        if not rows.grouped:
            return of_coefficients
        require_absorbed_levels(rows)
        levels = dummies([rows.absorbed_columns(each) for each, _ in self.absorbed])
        return lambda block: hstack([csr_array(of_coefficients(block)), levels[block].sparse()], format="csr")

    def times(self, rows: Matrix) -> Vector:
        return rows @ self.parameters

    def spread(self, rows: Matrix) -> Matrix:
        return self._of_coefficients(rows) @ (self.chosen or self.predictor).root

    def df(self, rows: Matrix) -> Vector:
        return super().df(self._of_coefficients(rows) if self.chosen and self.chosen.adjustment else rows)

    def _of_coefficients(self, rows: Matrix) -> Matrix:
        """The gradients in the coefficients, with which the effects move."""
        return rows[:, : self.p] - rows[:, self.p :] @ self.predictor.solved.x_effects

    def _of_effects(self, rows: Matrix) -> Matrix:
        """The gradients in the effects that are eliminated."""
        return rows[:, self.p :]

    def _solved(self, right: Matrix) -> Matrix:
        """Their covariance, at dispersion 1 and given the other coefficients, times a matrix."""
        return self.predictor.solved.elimination.value.solve(right)

    def _effect_covariances(self, rows: Matrix) -> Matrix:
        """The covariance of each of those effects with their part of each row's product."""
        gradients = self._of_effects(rows)
        out = np.zeros(gradients.shape)
        if (needed := np.abs(gradients).sum(axis=1) > CANCELLED).any():
            if self.chosen:
                self.state.require(Feature.PREDICTION_COVARIANCE)
            out[needed] = self.state.dispersion * self._solved(gradients[needed].T).T
        return out

    def other_variance(self, rows: Matrix) -> Vector:
        return np.einsum("ij,ij->i", self._of_effects(rows), self._effect_covariances(rows))

    def covariance(self, rows: Matrix) -> Matrix:
        return super().covariance(rows) + self._of_effects(rows) @ self._effect_covariances(rows).T

    def undetermined(self, rows: Matrix) -> Mask:
        if self.predictor.null_direction.value is None:
            return super().undetermined(rows)
        effects, coefficients = self.predictor.null_direction.value
        return ~(np.abs(rows @ np.r_[coefficients, effects]) <= RELATION_TOLERANCE)


class OnGroups(OnEffects):
    """The same for an additive model, whose other grouped terms are eliminated with the absorbed factors."""

    predictor: CombinedPredictor

    def _levels(self) -> tuple[Sequence[Grouping], Vector]:
        own, basis, self.dense = self.predictor, self.predictor.basis, len(self.predictor.dense.estimates)
        levels = np.r_[tuple(map(basis.span, basis.layout.absorbed))]
        effects = self.dense + np.arange(len(own.dense_effect_root))
        # Where each parameter is, if the dense coefficients precede all the grouped effects.
        self.places = np.append(basis.spliced(np.arange(self.dense), effects), effects[levels])
        return own.groupings, own.effects[levels]

    def _columns(self, rows: DesignRows) -> Reader:
        return self.predictor.points(rows).__getitem__

    def rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Reader:
        """No level's column moves with a variable."""
        read = self.predictor.basis_rates(rows, rates)
        return lambda block: np.pad(read(block), ((0, 0), (0, self.width - self.p)))

    def _placed(self, rows: Matrix) -> Matrix:
        out = np.zeros((len(rows), self.dense + len(self.predictor.dense_effect_root)))
        out[:, self.places] = rows
        return out

    def spread(self, rows: Matrix) -> Matrix:
        if self.chosen:
            return rows[:, : self.p] @ self.chosen.root
        return self._placed(rows) @ np.vstack([self.predictor.dense.root, self.predictor.dense_effect_root])

    def _of_effects(self, rows: Matrix) -> Matrix:
        return super()._of_effects(rows) if self.chosen else self._placed(rows)[:, self.dense :]

    def _solved(self, right: Matrix) -> Matrix:
        return self.predictor.elimination.coefficients(right)

    def undetermined(self, rows: Matrix) -> Mask:
        moved = self._placed(rows)[:, self.dense :] @ self.predictor.null_direction
        return ~(np.abs(moved) <= RELATION_TOLERANCE)


class OnGroupedParts(OnGroups):
    """The same for a joint family, in the manner of ``OnParts``. The effects belong to the mean."""

    constants, offsets, tangents, folded = 0.0, OnParts.offsets, OnParts.tangents, OnParts.folded

    @cached
    def members(self) -> Matrix:
        out = np.pad(self.predictor.members, ((0, self.width - self.p), (0, 0)))
        out[self.p :, 0] = 1
        return out

    def predictors(self, rows: Matrix) -> Matrix:
        return rows @ (self.members * self.parameters[:, None])

    def undetermined(self, rows: Matrix) -> Mask:
        return super().undetermined(rows) | self.predictor.unbounded(rows[:, : self.p])
