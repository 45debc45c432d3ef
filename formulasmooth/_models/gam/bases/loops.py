"""Compiled loops that locate and evaluate splines on many rows."""

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.jit import jit

TILE = 128  # rows that are worked on together: enough to hide the waits for memory, and few enough to cache


@jit
def locate(at: Vector, x: Vector, piece: Positions, u: Vector, v: Vector) -> None:
    """``Knots.locate``, into the last three arrays."""
    count, span = len(at), at[-1] - at[0]
    for start in range(0, len(x), TILE):
        own, values, size = piece[start : start + TILE], x[start : start + TILE], count - 1
        own[:] = 0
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
def fill(polynomials: Matrix, piece: Positions, u: Vector, v: Vector, out: Matrix) -> None:
    """Evaluate cubics, as (piece, term, function), into ``out``, as (function, row)."""
    tile = np.empty((TILE, len(out)))  # writing straight to many long columns would thrash the cache
    for start in range(0, len(piece), TILE):
        pieces, us, vs = piece[start : start + TILE], u[start : start + TILE], v[start : start + TILE]
        for i in range(len(pieces)):
            own, a, b = np.uintp(pieces[i]), us[i], vs[i]
            t0, t1, t2, t3 = b * b * b, a * b * b, a * a * b, a * a * a
            for f in range(len(out)):
                low = t0 * polynomials[own, 0, f] + t1 * polynomials[own, 1, f]
                tile[i, f] = low + t2 * polynomials[own, 2, f] + t3 * polynomials[own, 3, f]
        for f in range(len(out)):
            column = out[f, start : start + TILE]
            for i in range(len(column)):
                column[i] = tile[i, f]


@jit
def add_moments(piece: Positions, u: Vector, v: Vector, out: Matrix) -> None:
    """Add to each piece's row of ``out`` the four terms of a cubic, and then the seven of its square."""
    for i in range(len(piece)):
        own, a, b = np.uintp(piece[i]), u[i], v[i]
        t0, t1, t2, t3 = b * b * b, a * b * b, a * a * b, a * a * a
        terms = (t0, t1, t2, t3, t0 * t0, t0 * t1, t1 * t1, t1 * t2, t2 * t2, t2 * t3, t3 * t3)
        for k in range(len(terms)):
            out[own, k] += terms[k]
