"""Penalised least squares on a triangular factor: minimise ``|y - X b|**2 + sum(penalty * b**2)``.

Ridge, the smoothing spline and additive models each choose a basis in which their penalty has that
form. ``Path`` serves every value of one penalty from one decomposition. ``solve_penalised`` serves one
value of a penalty that differs by column.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import svd
from scipy.linalg.lapack import dpstrf, dtpqrt, dtrtri

from formulasmooth._base import Matrix, Vector, threaded_blas
from formulasmooth._numerics.qr import invert, triangle_of


@dataclass(frozen=True)
class Path:
    """The Demmler-Reinsch basis, in which ``X'X`` and the penalty are both diagonal.

    Each direction then shrinks on its own. ``axes`` has shape (columns, directions), and ``effects`` has
    shape (directions, responses).
    """

    axes: Matrix  # a column of coefficients per direction
    lengths: Vector  # the norm of ``X @ axes``
    cost: Vector  # the penalty on each direction: 0 or 1
    effects: Matrix  # each response's component along each direction
    unexplained: float  # the sum of squares of the unpenalised fit's residuals

    @classmethod
    def of(cls, x: Matrix, y: Matrix, free: int) -> "Path":
        """The path for an upper triangular ``x`` whose first ``free`` columns go unpenalised."""
        # With the longest columns first, small singular values keep their digits beside large ones.
        order = np.argsort(-np.linalg.norm(x[free:, free:], axis=0))
        with threaded_blas(4 * x.size * min(x.shape)):
            right, lengths, left = svd(x[free:, free:][:, order].T, full_matrices=False, check_finite=False)
        reached = lengths > 0
        right, lengths, left = right[np.argsort(order)][:, reached], lengths[reached], left[reached]
        axes, cost = np.zeros((x.shape[1], free + len(lengths))), np.ones(free + len(lengths))
        axes[:free, :free], axes[free:, free:], cost[:free] = invert(x[:free, :free]), right, 0
        axes[:free, free:] = -axes[:free, :free] @ (x[:free, free:] @ right)
        effects = left @ y[free:]
        unexplained = float(np.sum((y[free:] - left.T @ effects) ** 2))
        return cls(axes, np.append(np.ones(free), lengths), cost, np.vstack([y[:free], effects]), unexplained)

    def above(self, rounding: Vector) -> "Path":
        """The path without the directions that errors of this size in the columns could have made."""
        real = self.lengths > self.cost * (rounding @ np.abs(self.axes))
        unexplained = self.unexplained + float(np.sum(self.effects[~real] ** 2))
        return Path(self.axes[:, real], self.lengths[real], self.cost[real], self.effects[real], unexplained)

    def precision(self, penalty: float) -> Vector:
        """The diagonal of ``X'X + penalty`` along the axes."""
        return self.lengths**2 + penalty * self.cost

    def coordinates(self, penalty: float) -> Matrix:
        """The solution along the axes, with a column per response."""
        return (self.lengths / self.precision(penalty))[:, None] * self.effects

    def edf(self, penalty: float) -> float:
        """The trace of the hat matrix."""
        return float(np.sum(self.lengths**2 / self.precision(penalty)))

    def rss(self, penalty: float) -> float:
        """The residual sum of squares, over all responses."""
        lost = penalty * self.cost / self.precision(penalty)
        return self.unexplained + float(np.sum((lost[:, None] * self.effects) ** 2))


def solve_penalised(triangle: Matrix, penalty: Vector) -> tuple[Matrix, Vector, float]:
    """Least squares on the square triangle of ``[X y]``, with each penalty's root as one more row.

    It gives an upper triangular root of ``inv(X'X + diag(penalty))``, the coefficients and the rss.
    """
    p = len(penalty)
    reduced = dtpqrt(p + 1, min(p + 1, 32), triangle, np.diag(np.sqrt(np.append(penalty, 0))))[0]
    root = dtrtri(reduced[:p, :p])[0] if p else np.empty((0, 0))
    coefficients = root @ reduced[:p, p]
    return root, coefficients, float(np.sum((triangle @ np.append(coefficients, -1)) ** 2))


def square_triangle(a: Matrix) -> Matrix:
    """R of a QR decomposition, with rows of zeros added if that makes it square."""
    triangle = triangle_of(a)
    return np.vstack([triangle, np.zeros((a.shape[1] - len(triangle), a.shape[1]))])


def gram_triangle(gram: Matrix) -> Matrix:
    """A square triangle with these cross-products, which may be singular."""
    norms = np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    triangle, pivots, rank, _ = dpstrf(gram / np.outer(norms, norms))
    return square_triangle(np.triu(triangle)[:rank, np.argsort(pivots)] * norms)
