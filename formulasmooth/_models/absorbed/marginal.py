"""Weighted sums of the predictions of a fit with absorbed factors."""

from collections.abc import Mapping
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._base.remedies import Undefined
from formulasmooth._formula import DesignRows
from formulasmooth._models.absorbed.absorber import dummies, largest_first
from formulasmooth._models.absorbed.predictor import AbsorbedPredictor
from formulasmooth._smoothing.relations import RELATION_TOLERANCE
from formulasmooth._state.combined import CombinedPredictor, require_absorbed_levels
from formulasmooth._state.covariance import Sandwich, sandwich
from formulasmooth._state.marginal.sums import LinearForm, OnBasis, Reader
from formulasmooth._state.method import Feature
from formulasmooth._state.regression import RegressionState

CANCELLED = 1e-12  # weights on the levels that add up to less than this in size are rounding error


class OnEffects(LinearForm):
    """The parameters are the coefficients of the centred columns, and then the effect of every level.

    An estimate is the sum of two uncorrelated parts: one from the coefficients, and one from the projection
    onto the dummies. Only the first has a robust covariance, and it is all that a difference needs.
    """

    state: RegressionState
    undetermined_reason = OnBasis.undetermined_reason

    def __init__(self, state: RegressionState, cov: str | None, cluster: Any, lags: int | None) -> None:
        self.predictor = predictor = cast(AbsorbedPredictor, state.predictor)
        self.solved, self.p = predictor.solved, len(predictor.estimates)
        chosen = sandwich(state, cov, cluster, lags) or Sandwich(predictor.root, "", predictor.df)
        self.root, self.covariance_name, self.covariance_df = chosen
        self.parameters = np.r_[predictor.estimates, self.solved.effects]
        super().__init__(state, len(self.parameters))
        groupings, ends = largest_first(state.design.absorbed), self.p + np.cumsum(self.solved.sizes)
        self.absorbed = [
            (each, slice(end - len(each), end)) for each, end in zip(groupings, ends, strict=True)
        ]
        self.entries = self.p + len(groupings)

    def reader(self, rows: DesignRows) -> Reader:
        """Rows with levels are sparse. Those without have only the columns of the coefficients."""
        from scipy.sparse import csr_array

        if not rows.grouped:
            return lambda block: rows[block] - self.solved.centre
        points, starts = self.state.points(rows), [columns.start for _, columns in self.absorbed]

        def read(block: slice) -> Any:
            values = np.ascontiguousarray(points[block])
            columns = np.empty(values.shape, dtype=np.intp)
            columns[:, : self.p], columns[:, self.p :] = np.arange(self.p), values[:, self.p :] + starts
            values[:, self.p :] = 1
            firsts = np.arange(0, values.size + 1, self.entries)
            return csr_array((values.ravel(), columns.ravel(), firsts), (len(values), self.width))

        return read

    def times(self, rows: Matrix) -> Vector:
        return rows @ self.parameters

    def spread(self, rows: Matrix) -> Matrix:
        return (rows[:, : self.p] - rows[:, self.p :] @ self.solved.x_effects) @ self.root

    def _level_covariances(self, rows: Matrix) -> Matrix:
        """The covariance of each level's projection with that part of each row's product."""
        levels = rows[:, self.p :]
        out = np.zeros(levels.shape)
        if (needed := np.abs(levels).sum(axis=1) > CANCELLED).any():
            if self.covariance_name:
                self.state.require(Feature.PREDICTION_COVARIANCE)
            out[needed] = self.state.dispersion * self.solved.elimination.value.solve(levels[needed].T).T
        return out

    def other_variance(self, rows: Matrix) -> Vector:
        return np.einsum("ij,ij->i", rows[:, self.p :], self._level_covariances(rows))

    def covariance(self, rows: Matrix) -> Matrix:
        return super().covariance(rows) + rows[:, self.p :] @ self._level_covariances(rows).T

    def undetermined(self, rows: Matrix) -> Mask:
        if self.predictor.null_direction.value is None:
            return super().undetermined(rows)
        effects, coefficients = self.predictor.null_direction.value
        return ~(np.abs(rows @ np.r_[coefficients, effects]) <= RELATION_TOLERANCE)


class OnGroups(OnEffects):
    """The same for an additive model, whose other grouped terms are eliminated with the absorbed factors."""

    def __init__(self, state: RegressionState, cov: str | None, cluster: Any, lags: int | None) -> None:
        if state.family.is_joint:
            raise Undefined(
                f"The means and slopes of {state.call} combine its parts in each level. Write the factors as "
                "terms, as in 'y ~ x + factor(g)', in place of absorbing them."
            )
        self.own = own = cast(CombinedPredictor, state.predictor)
        self.p, self.spans = len(own.estimates), list(map(own.basis.span, own.basis.layout.absorbed))
        if chosen := sandwich(state, cov, cluster, lags):
            self.root, self.covariance_name, self.covariance_df = chosen
        self.parameters = np.concatenate([own.estimates, *(own.effects[span] for span in self.spans)])
        LinearForm.__init__(self, state, len(self.parameters))
        ends = self.p + np.cumsum(list(map(len, state.design.absorbed)))
        self.absorbed = [
            (at, slice(end - len(at), end)) for at, end in zip(state.design.absorbed, ends, strict=True)
        ]
        self.entries = self.p + len(ends)

    def reader(self, rows: DesignRows) -> Reader:
        from scipy.sparse import csr_array, hstack

        points = self.own.points(rows)
        if not rows.grouped:
            return points.__getitem__
        require_absorbed_levels(rows)
        levels = dummies([rows.codes(at) for at, _ in self.absorbed], [len(at) for at, _ in self.absorbed])
        return lambda block: hstack([csr_array(points[block]), levels[block].sparse()], format="csr")

    def rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Reader:
        """No level's column moves with a variable."""
        read = self.own.basis_rates(rows, rates)
        return lambda block: np.pad(read(block), ((0, 0), (0, self.width - self.p)))

    def _split(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """The gradients in the dense coefficients and in all the grouped effects."""
        dense, q = len(self.own.dense.estimates), len(self.own.dense_effect_root)
        places = [
            self.own.basis.spliced(np.arange(dense), dense + np.arange(q)),
            dense + np.r_[tuple(self.spans)],
        ]
        out = np.zeros((len(rows), dense + q))
        out[:, np.concatenate(places)] = rows
        return out[:, :dense], out[:, dense:]

    def spread(self, rows: Matrix) -> Matrix:
        if self.covariance_name:
            return rows[:, : self.p] @ self.root
        dense, effects = self._split(rows)
        return dense @ self.own.dense.root + effects @ self.own.dense_effect_root

    def _own_covariances(self, rows: Matrix) -> tuple[Matrix, Matrix]:
        """The gradients in the effects, and their product with the effects' own covariance."""
        effects = self._split(rows)[1]
        if not self.covariance_name:
            return effects, self.own.dispersion * self.own.elimination.coefficients(effects.T).T
        if (np.abs(rows[:, self.p :]).sum(axis=1) > CANCELLED).any():
            self.state.require(Feature.PREDICTION_COVARIANCE)
        return effects, 0 * effects

    def other_variance(self, rows: Matrix) -> Vector:
        return np.einsum("ij,ij->i", *self._own_covariances(rows))

    def covariance(self, rows: Matrix) -> Matrix:
        effects, products = self._own_covariances(rows)
        return LinearForm.covariance(self, rows) + effects @ products.T

    def undetermined(self, rows: Matrix) -> Mask:
        return ~(np.abs(self._split(rows)[1] @ self.own.null_direction) <= RELATION_TOLERANCE)
