"""Given its variances, a mixed model is two linear smoothers: one for the groups, one for the population."""

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Mask, Matrix, Points, Vector
from formulasmooth._base.cached import cached
from formulasmooth._models.mixed.basis import Rotation
from formulasmooth._numerics.elimination import Elimination
from formulasmooth._numerics.group_columns import BlockColumns
from formulasmooth._numerics.nested import penalised_products
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import Smoother, Sweep


class GroupSmoother(Smoother):
    """Penalised least squares on the fixed and the random columns. ``estimates`` belong to ``response``."""

    points: BlockColumns

    def __init__(
        self, points: BlockColumns, weights: Vector, scales: list[Matrix], response: Vector, estimates: Vector
    ) -> None:
        super().__init__(points, weights)
        self.scales, self.response, self.estimates = scales, response, estimates

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "elimination"}

    @cached
    def elimination(self) -> Elimination:
        return penalised_products(self.points, self.weights).eliminate(1.0, self.scales)

    def coefficients(self, y: Vector) -> Vector:
        if y is self.response:
            return self.estimates
        return self.elimination.coefficients(self.points.sums(self.weights * y))

    def row_weights(self, combination: Vector) -> Vector:
        """The weight of each row's response in a linear combination of the coefficients."""
        return self.weights * self.points.times(self.elimination.coefficients(combination))

    def matrix(self, at: BlockColumns) -> Matrix:  # type: ignore[override]
        out = np.empty((len(at), len(self.weights)))
        for i in range(len(at)):
            out[i] = self.row_weights(at[i : i + 1].sums(np.ones(1)))
        return out

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        if row_variance is not None or (y is not None and y.ndim > 1):
            return super().sweep(y, at, row_variance, hat)
        points, empty = at if isinstance(at, BlockColumns) else self.points, np.empty(0)
        values = empty if y is None else points.times(self.coefficients(y))
        return Sweep(values, empty, self.weights * self.elimination.unit_variances(points) if hat else empty)


class PopulationSmoother(BasisSmoother):
    """Generalised least squares on the model matrix. ``root`` is that of the fixed effects' covariance."""

    def __init__(self, fixed: LeastSquares, groups: GroupSmoother, triangle: Matrix) -> None:
        """``triangle`` is the lower Cholesky factor of the information, in the orthonormal columns."""
        root = solve_triangular(triangle, fixed.root.T, lower=True).T
        super().__init__(fixed.points, groups.weights, groups.response, fixed.factor, root, fixed.order)
        self.fixed, self.groups, self.solution = fixed, groups, fixed.solution

    def _orthonormal(self, y: Vector) -> Vector:
        both = self.groups.coefficients(y)
        return both[len(both) - self.fixed.root.shape[1] :]

    def coefficients(self, y: Matrix) -> Matrix:
        return self.fixed.root @ (self._orthonormal(y) if y.ndim == 1 else self._row_weights() @ y)

    def _row_weights(self) -> Matrix:
        """The weight of each row in each coefficient of the orthonormal columns, of shape (rank, n)."""
        size, rank = self.groups.points.shape[1], self.fixed.root.shape[1]
        rows = [self.groups.row_weights(own) for own in np.eye(rank, size, size - rank)]
        return np.reshape(rows, (rank, len(self.weights)))

    def matrix(self, at: Matrix) -> Matrix:
        return Rotation(self.factor.shift, self.fixed.root).of(at) @ self._row_weights()

    def covariance_root(self, row_variance: Vector | None = None) -> Matrix:
        """A root of the coefficients' covariance given the random effects, which are then no part of it."""
        spread = np.sqrt(self.row_variance if row_variance is None else row_variance)
        return self.fixed.root @ triangle_of((self._row_weights() * spread).T).T

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        out = super().sweep(y, at, row_variance)
        if not hat:
            return out
        return out._replace(hat=np.einsum("ij,ji->i", self.groups.points.dense, self._row_weights()))

    def undetermined(self, at: Points) -> Mask:
        return self.fixed.undetermined(at)
