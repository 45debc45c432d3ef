"""Compiled loops that locate and evaluate splines on many rows, and multiply a narrow block of their columns.

BLAS spends much of its time copying such a block. These loops read it in place, and use symmetry. Each works
on several columns at once, so that a number that is loaded is used several times. A group of columns that
would run past the last one repeats it, and the repeats meet zeros or are discarded.
"""

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, inner_sums, jit

TILE = 128  # rows that are worked on together: enough to hide the waits for memory, and few enough to cache
CELLS_PER_KNOT = 4  # evenly spread knots then seldom share a cell
STRIP = 512  # rows: enough to make light of starting a loop, and few enough for all columns to stay in cache


@inner
def _cell(share: float, cells: int) -> int:
    """Which of this many equal cells of [0, 1] is nearest."""
    return int(min(share * cells, cells - 1)) if share > 0 else 0


@jit
def locate(at: Vector, x: Vector, piece: Positions, u: Vector, v: Vector) -> None:
    """``Knots.locate``, into the last three arrays. A grid of equal cells narrows each search."""
    count, span, cells = len(at), at[-1] - at[0], CELLS_PER_KNOT * len(at)
    first, most, before = np.zeros(cells, np.intp), 1, 0
    for knot in at[1:-1]:
        cell = _cell((knot - at[0]) / span, cells)
        first[cell] += 1
        most = max(most, first[cell] + 1)
    for cell in range(cells):  # from the number of knots in each cell to the first piece to try there
        first[cell], before = min(before, count - 1 - most), before + first[cell]
    for start in range(0, len(x), TILE):
        own, values, size = piece[start : start + TILE], x[start : start + TILE], most
        for i in range(len(own)):
            own[i] = first[np.uintp(_cell((values[i] - at[0]) / span, cells))]
        while size > 1:  # a binary search without branches, as they could not be predicted
            half = size // 2
            for i in range(len(own)):
                own[i] += half * (at[np.uintp(own[i] + half)] <= values[i])
            size -= half
    for i in range(len(x)):
        left, right = at[np.uintp(piece[i])], at[np.uintp(piece[i] + 1)]
        if x[i] < left:
            piece[i], u[i], v[i] = count - 1, (x[i] - left) / span, 1
        elif x[i] > right:
            piece[i], u[i], v[i] = count, (x[i] - right) / span, 1
        else:
            u[i], v[i] = (x[i] - left) / (right - left), (right - x[i]) / (right - left)


@jit
def fill(triples: Matrix, piece: Positions, u: Vector, v: Vector, out: Matrix) -> None:
    """Evaluate ``Piecewise.triples`` into ``out``, as (function, row)."""
    last = len(out) - 1
    for group in range(len(triples)):
        c, f = triples[group].reshape(-1, 12), 3 * group
        first, second, third = out[f], out[min(f + 1, last)], out[min(f + 2, last)]
        for i in range(len(piece)):
            own, a, b = np.uintp(piece[i]), u[i], v[i]
            t0, t1, t2, t3 = b * b * b, a * b * b, a * a * b, a * a * a
            first[i] = t0 * c[own, 0] + t1 * c[own, 1] + t2 * c[own, 2] + t3 * c[own, 3]
            second[i] = t0 * c[own, 4] + t1 * c[own, 5] + t2 * c[own, 6] + t3 * c[own, 7]
            third[i] = t0 * c[own, 8] + t1 * c[own, 9] + t2 * c[own, 10] + t3 * c[own, 11]


@jit
def add_moments(piece: Positions, u: Vector, v: Vector, out: Matrix) -> None:
    """Add to each piece's row of ``out`` the four terms of a cubic, and then the seven of its square."""
    for i in range(len(piece)):
        own, a, b = np.uintp(piece[i]), u[i], v[i]
        t0, t1, t2, t3 = b * b * b, a * b * b, a * a * b, a * a * a
        terms = (t0, t1, t2, t3, t0 * t0, t0 * t1, t1 * t1, t1 * t2, t2 * t2, t2 * t3, t3 * t3)
        for k in range(len(terms)):
            out[own, k] += terms[k]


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
    for start in range(0, len(weights), STRIP):
        _add_products(x, weights[start : start + STRIP], start, out)


@jit
def add_squared_lengths(x: Matrix, triangle: Matrix, out: Vector) -> None:
    """Add the squared length of each row's product with an upper triangle, padded with three zeros."""
    z0, z1 = np.zeros(STRIP), np.zeros(STRIP)
    for start in range(0, len(out), STRIP):
        own = out[start : start + STRIP]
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
