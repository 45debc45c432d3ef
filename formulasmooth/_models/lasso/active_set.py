"""The exact minimum of ``b' G b / 2 - c' b + l1 |b| + l2 b' b / 2``, by an active set.

This is the method of Osborne, Presnell and Turlach (2000). With the signs of the active slopes held, the
minimum solves a linear system. A coefficient leaves when it reaches zero on the way there, and one enters
when its gradient exceeds ``l1``. From the solution at a nearby penalty, that takes one or two systems.
"""

import numpy as np
from scipy.linalg.lapack import dposv

from formulasmooth._base import Error, Matrix, Positions, Vector

LEAST_RIDGE = 1e-12  # of the largest variance. Collinear columns then give a long step, on which one leaves
SLACK = 1e-10  # of the largest correlation: a gradient that exceeds l1 by less is rounding error
FEWEST_ENTERING = 4  # at a time; a large active set may also grow by a quarter
STEPS_PER_COLUMN = 100  # even a start from zero takes only a few


class SumOfSquares:
    """A weighted sum of squares, as a function of the slopes once any intercept is at its best.

    ``x`` has shape (n, p), and ``scores`` is the weights times the response. With more rows than columns,
    G is formed once. Otherwise only the active columns are ever weighted.
    """

    def __init__(self, x: Matrix, weights: Vector, scores: Vector, intercept: bool) -> None:
        self.x, self.root = x, np.sqrt(weights)
        total = weights.sum() if intercept else np.inf
        # These are the weighted means of the columns and of the response, or zeros without an intercept.
        self.centre, self.level = weights @ x / total, scores.sum() / total
        self.correlations = (scores - self.level * weights) @ x  # c, of shape (p,)
        self.whole: Matrix | None = None
        if len(x) > x.shape[1]:
            scaled = x - self.centre
            scaled *= self.root[:, None]
            self.whole = scaled.T @ scaled

    def _columns(self, active: Positions) -> Matrix:
        """The active columns, centred and weighted, as the rows of a matrix."""
        return (self.x.T.take(active, axis=0) - self.centre[active, None]) * self.root

    def gram(self, active: Positions, smaller: bool = False) -> Matrix:
        """These rows and columns of G. With ``smaller``, any matrix that has their positive eigenvalues."""
        if self.whole is not None:
            return self.whole.take(active, axis=0).take(active, axis=1)
        columns = self._columns(active)
        return columns.T @ columns if smaller and len(active) > len(self.x) else columns @ columns.T

    def descent(self, active: Positions, slopes: Vector) -> Vector:
        """``c - G b`` for every column, where these are the slopes that are not zero."""
        if self.whole is not None:
            return self.correlations - slopes @ self.whole.take(active, axis=0)
        return self.correlations - (self.root * (slopes @ self._columns(active))) @ self.x

    def solve(self, active: Positions, right: Vector, l2: float) -> Vector:
        """The solution of ``(G + l2 I) b = right`` on the active columns."""
        if len(active) <= 2 * len(self.x) or not l2:
            return _ridge_solve(self.gram(active), right, l2)
        columns = self._columns(active)  # Woodbury's identity leaves a system with an equation for each row
        return (right - columns @ _ridge_solve(columns.T @ columns, right @ columns, l2)) / l2

    def edf(self, active: Positions, l2: float) -> float:
        """The trace of the hat matrix of the active columns (Zou, Hastie and Tibshirani 2007)."""
        if not l2:
            return float(len(active))
        values = np.maximum(np.linalg.eigvalsh(self.gram(active, smaller=True)), 0)
        return float((values / (values + l2)).sum())

    def minimise(self, l1: float, l2: float, start: Vector) -> Vector:
        """The slopes at these penalties, from those at others."""
        c, active = self.correlations, np.flatnonzero(start)
        if not l1:
            return self.solve(np.arange(len(c)), c, l2) if len(c) else start
        slopes, slack = start[active], SLACK * np.abs(c).max(initial=0)
        signs = np.sign(slopes)
        for _ in range(STEPS_PER_COLUMN * (len(c) + 1)):
            target = self.solve(active, c[active] - l1 * signs, l2) if len(active) else slopes
            if (wrong := target * signs <= 0).any():
                shares = np.full(len(active), np.inf)
                shares[wrong] = 0  # where a column that has just entered turns the wrong way
                wrong &= slopes != 0
                shares[wrong] = slopes[wrong] / (slopes[wrong] - target[wrong])
                stay = shares > (share := shares.min())
                active, slopes, signs = active[stay], (slopes + share * (target - slopes))[stay], signs[stay]
                continue
            descent = self.descent(active, slopes := target)
            descent[active] = 0
            entering = np.flatnonzero(np.abs(descent) > l1 + slack)
            if not len(entering):
                out = np.zeros(len(c))
                out[active] = slopes
                return out
            if len(entering) > 1:
                entering = _steepest(entering, np.abs(descent[entering]), slack, len(active))
            active, signs = np.append(active, entering), np.append(signs, np.sign(descent[entering]))
            slopes = np.append(slopes, np.zeros(len(entering)))
        raise Error("The lasso did not converge. Use a larger penalty, or an alpha a little below 1.")


def _steepest(columns: Positions, sizes: Vector, slack: float, active: int) -> Positions:
    """The columns that enter together. Of columns that are copies, only the first does."""
    order = np.argsort(-sizes)
    distinct = np.flatnonzero(np.diff(sizes[order], prepend=np.inf) < -slack)
    return np.minimum.reduceat(columns[order], distinct)[: max(FEWEST_ENTERING, active // 4)]


def _ridge_solve(gram: Matrix, right: Vector, l2: float) -> Vector:
    diagonal = np.einsum("ii->i", gram)
    diagonal += max(l2, LEAST_RIDGE * diagonal.max())
    _, solution, failed = dposv(gram, right)
    return np.asarray(np.linalg.solve(gram, right), dtype=float) if failed else solution
