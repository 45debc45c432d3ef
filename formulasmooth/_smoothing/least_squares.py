"""Least squares: the smoother that projects onto the columns of a model matrix."""

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._base.errors import Error
from formulasmooth._numerics.qr import QRFactor, each_block, reduce
from formulasmooth._numerics.rank import DOUBLE_LIMIT, Solution, column_norms, solve
from formulasmooth._smoothing.basis import BasisSmoother

RELATION_TOLERANCE = 1e-5  # of the size of its terms. Rounded data keep a relation only so well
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
    ) -> None:
        root = np.zeros((len(factor.shift), solution.rank))
        root[solution.kept] = solution.inverse
        super().__init__(points, weights, response, factor, root, order)
        self.solution = solution

    def coefficients(self, y: Matrix) -> Matrix:
        if y is not self.response:
            return super().coefficients(y)
        out = np.zeros((len(self.root), self.factor.y.shape[1]))
        out[self.solution.kept] = self.solution.coefficients()
        return out.reshape(len(out), *y.shape[1:])

    def model_root(self) -> Matrix:
        return self.root

    def thinned(self, rows: Positions, counts: Vector) -> "LeastSquares":
        if len(rows) * self.points.shape[1] > MOST_THINNED:
            raise Error("The model matrix is too wide to be thinned.")
        weights, shifted = self.weights[rows] * counts, bool(self.factor.shift.any())
        return least_squares(self.points[rows], np.zeros(len(rows)), weights, intercept=shifted)

    def undetermined(self, at: Points) -> Mask:
        """Whether each point breaks a linear relation that held among the columns at the fit."""
        x = self.factor.x
        aliased = np.setdiff1d(np.arange(x.shape[1]), self.solution.kept)
        if not (len(aliased) and len(at)):
            return np.zeros(len(at), dtype=bool)
        relations = -self.root @ ((x @ self.root).T @ x[:, aliased])
        relations[aliased, np.arange(len(aliased))] = 1
        typical = column_norms(x) / np.sqrt(self.weights.sum())

        def breaks(rows: slice) -> Mask:
            block = self.centred(at[rows])
            return (
                np.abs(block @ relations) > RELATION_TOLERANCE * (np.abs(block) + typical) @ np.abs(relations)
            ).any(axis=1)

        return np.concatenate(list(each_block(breaks, at.shape)))


def least_squares(
    points: Points,
    y: Matrix,
    weights: Vector,
    *,
    intercept: bool = False,
    limits: Vector | float = DOUBLE_LIMIT,
    order: Positions | None = None,
) -> LeastSquares:
    """Fit a matrix to one response or several. R: ``lm.wfit``."""
    factor = reduce(points, y, None if (weights == 1).all() else weights, intercept=intercept, order=order)
    return LeastSquares(points, weights, y, factor, solve(factor, limits), order)
