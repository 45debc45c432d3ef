"""Given its variances, a mixed model is two linear smoothers: one for the groups, one for the population."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Mask, Matrix, Vector, cached
from formulasmooth._engine.mixed.profiled import CorrelatedFit
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, by_factor, split, triangle_of
from formulasmooth._numerics.nested import penalised_products
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Smoother, Sweep, Where
from formulasmooth._state import FittedRows, GroupEffects
from formulasmooth._state.generalised import GlmLikelihood, GlmRows


class GroupSmoother(Smoother):
    """Penalised least squares on the fixed and the random columns. ``estimates`` belong to ``response``."""

    points: BlockColumns

    correlated: CorrelatedFit | None = None  # if so, the weights are not all of the errors' precision

    def __init__(
        self, points: BlockColumns, weights: Vector, scales: list[Matrix], response: Vector, estimates: Vector
    ) -> None:
        super().__init__(points, weights)
        self.scales, self.response, self.estimates = scales, response, estimates

    def weighted(self, values: Matrix) -> Matrix:
        """The errors' precision matrix, times a vector or columns."""
        return self.correlated.errors.solved(values) if self.correlated else (values.T * self.weights).T

    @cached
    def products(self) -> CrossProducts:
        if self.correlated:
            return penalised_products(self.correlated.errors.whitened_columns(self.points), None)
        return penalised_products(self.points, self.weights)

    @cached
    def elimination(self) -> Elimination:
        return self.products.eliminate(1.0, self.scales)

    def solved(self, sums: Matrix) -> Matrix:
        """The coefficients, given ``C' W y``."""
        return self.elimination.coefficients(sums)

    def unit_variances(self, points: BlockColumns) -> Vector:
        """Those of the errors in the fit at these points, at dispersion 1."""
        return self.elimination.unit_variances(points)

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        """The variance is that of the error in predicting a row's mean: the hat value over the weight."""
        hats = self.sweep(hat=True).hat
        variance = self.correlated.sweep.variance if self.correlated else hats * self.row_variance
        return Sweep(self.points.times(self.estimates), variance, hats)

    def row_weights(self, combination: Vector) -> Vector:
        """The weight of each row's response in a linear combination of the coefficients."""
        return self.weighted(self.points.times(self.solved(combination)))

    def matrix(self, at: BlockColumns) -> Matrix:  # type: ignore[override]
        out = np.empty((len(at), len(self.weights)))
        for i in range(len(at)):
            out[i] = self.row_weights(at[i : i + 1].sums(np.ones(1)))
        return out

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        if row_variance is not None or (y is not None and y.ndim > 1):
            return super().sweep(y, at, row_variance, hat)
        points, empty = at if isinstance(at, BlockColumns) else self.points, np.empty(0)
        values = empty if y is None else points.times(self.solved(self.points.sums(self.weighted(y))))
        if hat and self.correlated:
            return Sweep(values, empty, self.correlated.sweep.hat)
        return Sweep(values, empty, self.weights * self.unit_variances(points) if hat else empty)


@dataclass(frozen=True, eq=False)
class GroupedEffects(GroupEffects):
    """The ``RandomEffects`` among some columns. A factor whose scale is zero has none."""

    scales: Sequence[Matrix]
    estimates: Vector

    def predicted(self, rows: FittedRows, nested: Mask) -> Vector:
        random = [scale.any() * np.eye(len(scale)) for scale in self.scales]
        return self.columns.times(by_factor(random, self.columns.shapes, self.estimates * nested))

    def completed(self, root: Matrix, smoother: Any, sigma: float, nested: Mask | None) -> Matrix:
        """An effect b that is not nested moves the fixed effects by their rows' weights times ``Z b``."""
        sums = np.zeros((self.size, len(smoother.row_weights)))
        for j, weights in enumerate(smoother.row_weights):
            sums[:, j] = self.columns.sums(weights)
        if nested is not None:
            sums[nested] = 0
        moves = by_factor([scale.T for scale in self.scales], self.columns.shapes, sums)
        moves = moves[: self.size - self.columns.dense.shape[1]]
        return np.hstack([root, sigma * smoother.axes @ triangle_of(moves).T])

    def redrawn(self, rows: FittedRows, sigma: float, rng: np.random.Generator, count: int) -> Matrix:
        columns = self.columns
        random = np.arange(self.size) < self.size - columns.dense.shape[1]
        changes = np.tile(-self.predicted(rows, random), (count, 1))
        for own in changes:
            for group, scale in zip(columns.groups, self.scales, strict=True):
                own += group.times(sigma * rng.normal(size=(group.levels, group.width)) @ scale.T)
        return changes


class PopulationSmoother(BasisSmoother):
    """Generalised least squares on the model matrix. ``root`` is that of the fixed effects' covariance."""

    def __init__(self, fixed: LeastSquares, groups: GroupSmoother, triangle: Matrix) -> None:
        """``triangle`` is the lower Cholesky factor of the information, in the orthonormal columns."""
        root = solve_triangular(triangle, fixed.root.T, lower=True).T
        super().__init__(
            fixed.points, groups.weights, groups.response, fixed.factor, root, fixed.order, plain=fixed
        )
        self.fixed, self.groups, self.solution = fixed, groups, fixed.solution
        self.axes = fixed.root  # those of the orthonormal columns
        self.estimates = fixed.root @ split(groups.estimates, groups.points.shapes)[1]

    @cached
    def row_weights(self) -> Matrix:
        """The weight of each row in each coefficient of the orthonormal columns, of shape (rank, n)."""
        size, rank = self.groups.points.shape[1], self.fixed.root.shape[1]
        rows = [self.groups.row_weights(own) for own in np.eye(rank, size, size - rank)]
        return np.reshape(rows, (rank, len(self.weights)))


class GroupedGlmRows(GlmRows):
    @property
    def hat(self) -> Vector:
        return self.sweep.hat

    @cached
    def working_residuals(self) -> Vector:
        return self.y + self.likelihood.problem.offset - self.linear_predictor


@dataclass(frozen=True, eq=False)
class GroupedGlmLikelihood(GlmLikelihood):
    """The likelihood given the random effects. ``estimate`` is the fit without them, if there is one."""

    rows_class = GroupedGlmRows
    estimate: Any
    conditional_eta: Vector
    directions = None

    @cached
    def eta(self) -> Vector:
        return self.conditional_eta
