"""Least squares: the smoother that projects onto the columns of a model matrix."""

from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, cached
from formulasmooth._numerics import QRFactor, Solution, reduce, solve
from formulasmooth._numerics.rank import DOUBLE_LIMIT
from formulasmooth._smoothing.basis import BasisSmoother, Relations
from formulasmooth._smoothing.covariance import Scores
from formulasmooth._smoothing.protocol import Sweep, Where

MOST_THINNED = 2**24  # entries of a sample of the model matrix, which is held whole; they take 130 MB


class LeastSquares(BasisSmoother):
    """The projection onto the columns that a solution keeps. Aliased columns get a coefficient of 0."""

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Matrix,
        factor: QRFactor,
        solution: Solution,
        order: Positions | None = None,
        total_weight: float | None = None,  # if it does not hold all its rows
    ) -> None:
        root = solution.padded(solution.inverse, len(factor.shift))
        super().__init__(points, weights, response, factor, root, order)
        self.solution = solution
        self.total_weight = weights.sum() if total_weight is None else total_weight

    @cached
    def estimates(self) -> Matrix:
        out = self.solution.padded(self.solution.coefficients(), len(self.root))
        return out.reshape(len(out), *self.response.shape[1:])

    @property
    def relations(self) -> Relations | None:
        return Relations.of(self.factor, self.solution, self.total_weight)

    def trace(self) -> float:
        return self.root.shape[1]

    def model_root(self) -> Matrix:
        return self.root

    def thinned(self, rows: Positions, counts: Vector) -> "LeastSquares":
        if len(rows) * self.points.shape[1] > MOST_THINNED:
            raise Error("The model matrix is too wide to be thinned.")
        weights, shifted = self.weights[rows] * counts, bool(self.factor.shift.any())
        return least_squares(self.points[rows], np.zeros(len(rows)), weights, intercept=shifted)


def least_squares(
    points: Points, y: Matrix, weights: Vector, intercept: bool, limits: Vector | float = DOUBLE_LIMIT
) -> LeastSquares:
    """Fit a matrix to one response or several. R: ``lm.wfit``."""
    factor = reduce(points, y, None if (weights == 1).all() else weights, intercept=intercept)
    return LeastSquares(points, weights, y, factor, solve(factor, limits))


class Oblique(BasisSmoother):
    """A projection onto the model matrix that is not orthogonal: ``S = Z(at) duals'``, with ``duals' Z = I``.

    Generalised least squares has ``duals = inv(V) Z``, and two-stage least squares has Z's weighted fit on
    the instruments. ``root`` is that of the coefficients' covariance. ``plain`` is the least squares fit.
    """

    def __init__(self, plain: LeastSquares, root: Matrix, duals: Matrix, estimates: Vector) -> None:
        rows = plain.points, plain.weights, plain.response
        super().__init__(*rows, plain.factor, root, plain.order, estimates, plain)
        self.duals, self.solution = duals, plain.solution

    trace, model_root = LeastSquares.trace, LeastSquares.model_root

    def matrix(self, at: Matrix) -> Matrix:
        return self.rotated(at) @ self.duals.T

    def coefficients(self, y: Matrix) -> Matrix:
        return self.root @ (self.duals.T @ y)

    def scaled_rows(self, root: Matrix, scale: Vector) -> Scores:
        def of(rows: Any) -> Matrix:
            return self.duals[rows] * (scale[rows] / self.weights[rows])[:, None]

        return Scores(of, self.duals.shape[1], self.duals.shape)

    def _evaluate(
        self, at: Where, coefficients: Matrix | None, row_variance: Vector | None, hat: bool
    ) -> Sweep:
        sweep = super()._evaluate(at, coefficients, row_variance, False)
        if not hat:
            return sweep
        return sweep._replace(hat=np.einsum("ij,ij->i", self.rotated(self.points[:]), self.duals))
