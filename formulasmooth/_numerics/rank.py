"""Least squares on a triangular factor: which columns are aliased, the solution, and its refinement.

For the refinement, numbers are cut into slices of 21 bits on a common grid. The product of two slices has 42
bits, so BLAS adds up 2,048 of them without rounding.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.lapack import dlarfg, dtrtrs

from formulasmooth._base import Matrix, Points, Positions, Vector, blocks, progress
from formulasmooth._numerics.qr import QRFactor, each_block, invert, occupied

# With columns of norm 1, the 1-norm of a column of inv(R) is the factor by which rounding errors in the data
# are magnified in that column's residual on the earlier ones. Past these limits, for data in double and in
# single precision, the residual is only rounding error.
DOUBLE_LIMIT = 1e13
SINGLE_LIMIT = 5e6
R_TOLERANCE = 1e-7  # R drops a column when its residual on the earlier ones is below this share of it
REFINE_ABOVE = 100  # a smaller condition number loses too few digits to be worth refining
BITS = 21
EXACT_TERMS = 2 ** (53 - 2 * BITS)
MOST_STEPS = 8  # each step gains several digits, so more would not help
CONVERGED = 1e-3  # the error left after a step, in rounding errors of the coefficients, that ends refinement

Pair = tuple[Vector, Vector]  # a high and a low part, whose exact sum is the value


@dataclass(frozen=True)
class Solution:
    """A factor with its aliased columns taken out."""

    kept: Positions
    factor: QRFactor  # of the kept columns and the responses
    inverse: Matrix  # of the shifted columns' triangle
    condition: float  # the most that collinearity multiplies a coefficient's error
    doubtful: Positions  # kept columns that R would drop

    @property
    def rank(self) -> int:
        return len(self.kept)

    @property
    def effects(self) -> Matrix:
        """``Q'y``, with shape (rank, responses). Its squares are the sequential sums of squares."""
        return self.factor.y[: self.rank]

    @property
    def rss(self) -> Vector:
        """The residual sum of squares of each response."""
        return np.square(self.factor.y[self.rank :]).sum(axis=0)

    def coefficients(self) -> Matrix:
        """The coefficients of the shifted columns, with a column per response."""
        return dtrtrs(self.factor.x[: self.rank], self.effects)[0] if self.rank else self.effects

    def padded(self, values: Matrix, columns: int, fill: float = 0.0) -> Matrix:
        """Rows for the kept columns, among rows of ``fill`` for the aliased ones of so many columns."""
        out = np.full((columns, *values.shape[1:]), fill)
        out[self.kept] = values
        return out

    def null_space(self, x: Matrix, aliased: Positions) -> Matrix:
        """For these columns of the whole triangle, the combinations with the kept ones that are zero."""
        combinations = -self.inverse @ ((x[:, self.kept] @ self.inverse).T @ x[:, aliased])
        out = self.padded(combinations, x.shape[1])
        out[aliased, np.arange(len(aliased))] = 1
        return out


def unshift(coefficients: Matrix, shift: Vector) -> Matrix:
    """Coefficients of X, from those of ``X - shift``. Only the intercept changes."""
    out = coefficients.copy()
    out[:1] -= shift @ coefficients
    return out


def column_norms(a: Matrix) -> Vector:
    """The norm of each column, without overflow."""
    return np.hypot.reduce(a, axis=0, initial=0.0)


def solve(factor: QRFactor, limits: Vector | float = DOUBLE_LIMIT) -> Solution:
    """Drop each column that is a linear combination of earlier ones, to within rounding error.

    ``limits`` is one limit on the magnification of that error, or one for each column.
    """
    p = len(factor.shift)
    plain = factor.about(0) if factor.shift.any() else factor
    norms = column_norms(plain.x)
    rounding = norms / limits
    kept, inverse = np.arange(p), None
    if len(factor.x) >= p and (np.abs(factor.x.diagonal()) > rounding).all():
        inverse = invert(factor.x[:p])
    if inverse is None or not (rounding @ np.abs(unshift(inverse, factor.shift)) < 1).all():
        kept, factor = _without_aliased(factor, rounding)
        inverse = invert(factor.x[: len(kept)])
    scaled = unshift(inverse, factor.shift) * norms[kept, None]
    condition = float(np.sqrt(np.square(scaled).sum(axis=1).max(initial=1.0)))
    doubtful = kept[np.abs(factor.x.diagonal()) < R_TOLERANCE * norms[kept]]
    return Solution(kept, factor, inverse, condition, doubtful)


def _without_aliased(factor: QRFactor, rounding: Vector) -> tuple[Positions, QRFactor]:
    """Go through the columns in order, and restore the triangle after each one that is kept."""
    a, shift = factor.triangle.copy(), factor.shift
    inverse = np.zeros((min(a.shape),) * 2)
    kept: list[int] = []

    def reflect(row: int, column: int) -> None:
        below = a[row : column + 1, column:]
        if len(below) > 1:
            top, tail, tau = dlarfg(len(below), below[0, 0], below[1:, 0])
            v = np.r_[1.0, tail]
            below -= np.outer(tau * v, v @ below)
            below[0, 0], below[1:, 0] = top, 0

    for j in progress(range(len(shift)), len(shift), "Finding aliased columns"):
        k = len(kept)
        combination = np.append(-inverse[:k, :k] @ a[:k, j], 1.0)
        columns = [*kept, j]
        if column_norms(a[k:, j]) > rounding[columns] @ np.abs(unshift(combination, shift[columns])):
            reflect(k, j)
            inverse[: k + 1, k] = combination / a[k, j]
            kept.append(j)
    responses = range(len(shift), a.shape[1])
    for row, column in enumerate(responses, start=len(kept)):
        reflect(row, column)
    columns = [*kept, *responses]
    return np.array(kept, dtype=np.intp), QRFactor(a[: len(columns), columns], shift[kept], factor.n)


def exact_sum(parts: Iterable[Vector]) -> Pair:
    """Add vectors, and keep what each addition rounds away (Knuth's two-sum)."""
    high: Any = 0.0
    low: Any = 0.0
    for part in parts:
        total = high + part
        taken = total - high
        low = low + ((high - (total - taken)) + (part - taken))
        high = total
    total = high + low
    return total, low - (total - high)


def _power_above(largest: Any) -> Any:
    return np.ldexp(1.0, np.frexp(largest)[1])


def _slices(a: Matrix, bound: Any) -> list[Matrix]:
    """Three arrays that add up to ``a``, whose entries are below ``bound``, a power of two."""
    out = []
    for _ in range(2):
        bound = bound * 2.0**-BITS
        rounder = bound * 1.5 * 2.0**52
        head = a + rounder
        head -= rounder
        out.append(head)
        a = a - head
    return [*out, a]


def _times(matrix: list[Matrix], vector: Pair) -> list[Vector]:
    """Terms that add up to the product of a sliced matrix and a vector."""
    pieces = np.array(_slices(vector[0], _power_above(np.abs(vector[0]).max(initial=0.0))))
    pieces[2] += vector[1]
    first, second, third = (pieces @ part.T for part in matrix)
    small = first[2] + second[1] + second[2] + third.sum(axis=0)
    return [first[0], first[1], second[0], small]


def gradient(
    points: Points, y: Vector, weights: Vector | None, coefficients: Pair, order: Positions | None = None
) -> Pair:
    """``X' W (y - X b)``, to about 28 digits of its terms."""

    def of_block(rows: Any) -> Matrix:
        block, response = points[rows], y[rows]
        used = occupied(block)
        block = block[:, used]
        scale = _power_above(np.maximum(block.max(axis=0), -block.min(axis=0)))
        x = _slices(block / scale, 1.0)
        minus_b = (-coefficients[0][used] * scale, -coefficients[1][used] * scale)
        residual = exact_sum([response, *_times(x, minus_b)])
        if weights is not None:
            w = weights[rows]
            left, right = (_slices(v, _power_above(np.abs(v))) for v in (w, residual[0]))
            residual = exact_sum([*(a * b for a in left for b in right), w * residual[1]])
        terms = []
        for part in blocks(len(response), EXACT_TERMS):
            terms += _times([piece[part].T for piece in x], (residual[0][part], residual[1][part]))
        out = np.zeros((2, points.shape[1]))
        out[:, used] = np.array(exact_sum(terms)) * scale
        return out

    return exact_sum(half for pair in each_block(of_block, points.shape, order, "Refining") for half in pair)


def refine(solution: Solution, start: Vector, gradient_at: Callable[[Pair], Pair]) -> Vector:
    """Improve the coefficients of X until the next step could not change them.

    This is Björck's refinement of residuals and coefficients together. The residuals are exact, so
    the first block of his augmented system holds by construction and R alone solves the second.
    """
    if solution.condition <= REFINE_ABOVE:
        return start
    kept = solution.kept
    root = unshift(solution.inverse, solution.factor.shift)
    norms = column_norms(solution.factor.about(0).x)
    best = (start, np.zeros_like(start))
    for _ in range(MOST_STEPS):
        move = gradient_at(best)[0][kept] @ root
        best = exact_sum([*best, solution.padded(root @ move, len(start))])
        # A step leaves a share of about eps * condition of the error in the fitted values.
        if solution.condition**2 * np.abs(move).max() <= CONVERGED * np.abs(norms * best[0][kept]).max():
            break
    return best[0]
