"""Compiled loops that locate and evaluate splines on many rows."""

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, jit

TILE = 128  # rows that are worked on together: enough to hide the waits for memory, and few enough to cache
CELLS_PER_KNOT = 4  # evenly spread knots then seldom share a cell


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
