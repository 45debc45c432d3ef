"""Refinement of least squares coefficients, with residuals and their gradient in extended precision.

Numbers are cut into slices of 21 bits on a common grid. The product of two slices has 42 bits, so
BLAS adds up 2,048 of them without rounding.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Points, Positions, Vector, blocks
from formulasmooth._numerics.qr import each_block, occupied
from formulasmooth._numerics.rank import Solution, column_norms, unshift

REFINE_ABOVE = 100  # a smaller condition number loses too few digits to be worth refining
BITS = 21
EXACT_TERMS = 2 ** (53 - 2 * BITS)
MOST_STEPS = 8  # each step gains several digits, so more would not help
CONVERGED = 1e-3  # the error left after a step, in rounding errors of the coefficients, that ends refinement

Pair = tuple[Vector, Vector]  # a high and a low part, whose exact sum is the value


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
        step = np.zeros_like(start)
        step[kept] = root @ move
        best = exact_sum([*best, step])
        # A step leaves a share of about eps * condition of the error in the fitted values.
        if solution.condition**2 * np.abs(move).max() <= CONVERGED * np.abs(norms * best[0][kept]).max():
            break
    return best[0]
