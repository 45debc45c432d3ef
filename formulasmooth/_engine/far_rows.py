"""Orthonormal columns on which to maximise a likelihood, chosen so that a far row does no harm."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base import Matrix, Points, Positions, Vector
from formulasmooth._engine.rows import Submatrix
from formulasmooth._numerics import each_block
from formulasmooth._smoothing import LeastSquares

FAR = 1e3  # a row this many spreads from a column's median costs the information about six digits
SAMPLE_ROWS = 500  # enough to place a column's median and its spread


@dataclass(frozen=True, eq=False)
class NewtonBasis:
    """``(X[:, kept] - shift) @ root`` is orthonormal under the weights' shares. Any intercept stays first.

    A far row would squeeze all the others together, although it has no information once it is fitted well.
    So in the choice of the basis, such a row counts as if it lay at the distance ``FAR``.
    """

    width: int  # of X
    kept: Positions
    shift: Vector
    root: Matrix
    farthest: float  # the greatest distance of a value from its column's median, in spreads
    far_row: int | None = None  # the row at that distance, if it is far

    @classmethod
    def of(cls, fit: LeastSquares, intercept: bool) -> "NewtonBasis":
        """From least squares on the same points and weights, which has found the aliased columns."""
        points, kept, weights = fit.points, fit.solution.kept, fit.weights / fit.weights.sum()
        sample = points[np.arange(0, len(points), max(1, len(points) // SAMPLE_ROWS))][:, kept]
        centre = np.quantile(sample, 0.5, axis=0, method="lower") * intercept
        centre[: int(intercept)] = 0
        spreads = np.array([_spread(np.abs(column)) for column in (sample - centre).T])
        x = Submatrix(points, centre, kept)
        distances = np.concatenate(list(each_block(partial(_distances, x, spreads), x.shape)))
        if (farthest := float(distances.max())) <= FAR:
            shift, root = fit.factor.shift[kept], fit.root[kept] * np.sqrt(fit.weights.sum())
            return cls(points.shape[1], kept, shift, root, farthest)
        # The columns in which that row is far go last, or the root would mix its size into the others.
        row = int(distances.argmax())
        order = np.argsort(np.abs(x[[row]][0]) > FAR * spreads, kind="stable")
        x, root = Submatrix(points, centre[order], kept[order]), np.empty((len(kept),) * 2)
        triangle = x.factor(None, weights / np.maximum(distances / FAR, 1) ** 2).triangle
        root[order] = solve_triangular(triangle, np.eye(len(kept)))
        return cls(points.shape[1], kept, centre, root, farthest, row)

    def columns(self, points: Points) -> Matrix:
        """The points in this basis, of shape (n, rank)."""
        x, z = Submatrix(points, self.shift, self.kept), np.empty((len(points), len(self.kept)), order="F")
        for rows, block in each_block(lambda rows: (rows, x[rows] @ self.root), x.shape):
            z[rows] = block
        return z

    def column_shift(self) -> Vector:
        """The shift of every column of X."""
        return np.bincount(self.kept, self.shift, self.width).astype(float)

    def column_root(self) -> Matrix:
        """The map from coefficients in this basis to those of the shifted X. An aliased column's are 0."""
        out = np.zeros((self.width, len(self.kept)))
        out[self.kept] = self.root
        return out


def _spread(deviations: Vector) -> float:
    """The median of the deviations that are not zero, so that an indicator's spread is 1."""
    return float(np.quantile(deviations[deviations > 0], 0.5, method="lower")) if deviations.any() else np.inf


def _distances(x: Submatrix, spreads: Vector, rows: slice) -> Vector:
    return (np.abs(x[rows]) / spreads).max(axis=1, initial=1.0)
