"""Compiled products of a long, narrow block of the model matrix, which is given as (column, row).

BLAS spends much of its time copying such a block. These loops read it in place, and use symmetry. Each works
on several columns at once, so that a number that is loaded is used several times. A group of columns that
would run past the last one repeats it, and the repeats meet zeros or are discarded.
"""

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._base.jit import inner, inner_sums, jit

TILE = 512  # rows: enough to make light of starting a loop, and few enough for all columns to stay in cache


@inner
def _four(x: Matrix, first: int, start: int) -> tuple[Vector, Vector, Vector, Vector]:
    """Four consecutive columns, from this row on."""
    last = len(x) - 1
    second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return x[first, start:], x[second, start:], x[third, start:], x[fourth, start:]


@inner_sums
def _add_products(x: Matrix, weights: Vector, start: int, out: Matrix) -> None:
    for j in range(0, len(x), 4):
        a0, a1, a2, a3 = _four(x, j, start)
        for k in range(0, min(j + 4, len(x)), 2):
            b0, b1 = x[k, start:], x[min(k + 1, len(x) - 1), start:]
            s00 = s01 = s10 = s11 = s20 = s21 = s30 = s31 = 0.0
            for i in range(len(weights)):
                c0, c1 = b0[i] * weights[i], b1[i] * weights[i]
                s00, s10, s20, s30 = s00 + a0[i] * c0, s10 + a1[i] * c0, s20 + a2[i] * c0, s30 + a3[i] * c0
                s01, s11, s21, s31 = s01 + a0[i] * c1, s11 + a1[i] * c1, s21 + a2[i] * c1, s31 + a3[i] * c1
            for place, total in enumerate((s00, s01, s10, s11, s20, s21, s30, s31)):
                out[j + place // 2, k + place % 2] += total


@jit
def add_gram(x: Matrix, weights: Vector, out: Matrix) -> None:
    """Add X'WX to the lower triangle of ``out``, which has three spare rows and columns."""
    for start in range(0, len(weights), TILE):
        _add_products(x, weights[start : start + TILE], start, out)


@jit
def add_squared_lengths(x: Matrix, triangle: Matrix, out: Vector) -> None:
    """Add the squared length of each row's product with an upper triangle, padded with three zeros."""
    z0, z1 = np.zeros(TILE), np.zeros(TILE)
    for start in range(0, len(out), TILE):
        own = out[start : start + TILE]
        for j in range(0, len(triangle) - 3, 2):
            r, q = triangle[j], triangle[j + 1]
            for k in range(j, len(x), 4):
                a0, a1, a2, a3 = _four(x, k, start)
                r0, r1, r2, r3 = r[k], r[k + 1], r[k + 2], r[k + 3]
                q0, q1, q2, q3 = q[k], q[k + 1], q[k + 2], q[k + 3]
                for i in range(len(own)):
                    b0, b1, b2, b3 = a0[i], a1[i], a2[i], a3[i]
                    z0[i] += r0 * b0 + r1 * b1 + r2 * b2 + r3 * b3
                    z1[i] += q0 * b0 + q1 * b1 + q2 * b2 + q3 * b3
            for i in range(len(own)):
                own[i] += z0[i] * z0[i] + z1[i] * z1[i]
                z0[i] = z1[i] = 0
