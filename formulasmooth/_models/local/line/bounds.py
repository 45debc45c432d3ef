"""Where each window starts and stops along sorted x, by the same rules as ``Window.weights``."""

from typing import NamedTuple

import numpy as np

from formulasmooth._base import Positions, Vector
from formulasmooth._base.jit import inner, jit, plain
from formulasmooth._models.local.window import Window
from formulasmooth._numerics.kernels import TIE


class Bounds(NamedTuple):
    """The window at ``at[t]`` holds points ``lo[t]:hi[t]``, and ``middle[t]`` is the first above it."""

    at: Vector
    lo: Positions
    middle: Positions
    hi: Positions
    radius: Vector  # It is infinite where the rows share the weight equally.
    nearest: Vector  # The distance to the nearest row.


def find_bounds(window: Window, at: Vector, x: Vector, rows: Vector) -> Bounds:
    """The windows at the increasing points ``at``.

    ``rows`` is every row's x in order, and ``x`` is the distinct values that have positive weight.
    """
    lo, middle, hi = np.empty((3, len(at)), dtype=np.intp)
    bounds = Bounds(at, lo, middle, hi, np.full(len(at), window.scales[0]), np.empty(len(at)))
    kernel, tie_tolerance = window.kernel, window.tie_tolerance * window.scales[0]
    _find(bounds, x, rows, window.count, window.stretch, kernel.reach, kernel.compact, tie_tolerance)
    return bounds


@inner
def _seek(x: Vector, j: int, at: float, gap: float) -> int:
    """The first position where ``x - at > gap``, by exponential search from the guess j."""
    lo, hi, step = j, j, 1
    while hi < len(x) and x[hi] - at <= gap:
        lo, hi, step = hi + 1, min(hi + step, len(x)), 2 * step
    while lo > 0 and x[lo - 1] - at > gap:
        lo, hi, step = max(lo - step, 0), lo - 1, 2 * step
    while lo < hi:
        j = (lo + hi) // 2
        if x[j] - at > gap:
            hi = j
        else:
            lo = j + 1
    return lo


@jit
def _find(
    bounds: Bounds,
    x: Vector,
    rows: Vector,
    count: int,
    stretch: float,
    reach: float,
    compact: bool,
    tie_tolerance: float,
) -> None:
    n = len(rows)
    lo = middle = hi = above = first = plain(0)
    for t, at in enumerate(bounds.at):
        above = _seek(rows, above, at, 0.0)
        nearest = min(abs(at - rows[max(above - 1, 0)]), abs(rows[min(above, n - 1)] - at))
        radius = bounds.radius[t]
        if count:
            step = 1
            # Slide the nearest rows along for as long as the row gained is nearer than the one lost.
            while step:
                lost = first + step - 1
                if lost + count < n and rows[lost + count] - at < at - rows[lost]:
                    first, step = first + step, 2 * step
                else:
                    step //= 2
            radius = stretch * max(at - rows[first], rows[first + count - 1] - at)
        edge = radius * reach + (tie_tolerance if reach > 1 else -tie_tolerance)
        if not compact:
            edge = np.hypot(radius * reach, nearest)
        elif count and nearest >= edge:
            edge, radius = radius * (1 + TIE) + tie_tolerance, np.inf
        lo = _seek(x, lo, at, np.nextafter(-edge, -np.inf))
        middle = _seek(x, middle, at, 0.0)
        hi = _seek(x, hi, at, edge)
        bounds.lo[t], bounds.middle[t], bounds.hi[t] = lo, middle, hi
        bounds.radius[t], bounds.nearest[t] = radius, nearest
