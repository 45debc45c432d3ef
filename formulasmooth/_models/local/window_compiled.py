"""The rules of ``Window`` as compiled loops: kernel weights, and each window's bounds along sorted x."""

from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, jit, plain
from formulasmooth._models.local.line.loops import compact_kernel, gaussian_kernel
from formulasmooth._models.local.window import Window
from formulasmooth._numerics.kernels import GAUSSIAN_REACH, TIE


class CompiledWindow(Window):
    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        out = np.empty((len(at), len(x)))
        columns = np.require(x.T, requirements=["C", "W"])
        _squared_distances(np.array(at, order="C"), columns, 1 / self.scales, out)
        return out

    def profile(self, squared: Matrix, radius: Vector, nearest: Vector) -> Matrix:
        kernel = self.kernel
        _profile(squared, radius, nearest, kernel.compact, kernel.power, kernel.exponent, kernel.reach)
        return squared


@jit
def _squared_distances(at: Matrix, columns: Matrix, factors: Vector, out: Matrix) -> None:
    for i in range(len(at)):
        total = out[i]
        for k in range(len(columns)):
            x, centre, factor = columns[k], at[i, k], factors[k]
            for j in range(len(x)):
                total[j] = (total[j] if k else 0.0) + ((x[j] - centre) * factor) ** 2


@jit
def _profile(
    squared: Matrix, radius: Vector, nearest: Vector, compact: bool, power: int, exponent: int, reach: float
) -> None:
    d = np.empty(squared.shape[1])
    for i in range(len(squared)):
        row, width = squared[i], np.sqrt(radius[i])
        for j in range(len(d)):
            d[j] = np.sqrt(row[j])
        if compact:
            compact_kernel(d, 0.0, width, power, exponent, row)
            for j in range(len(d)):
                row[j] = row[j] if d[j] <= reach * width else 0.0
        else:
            gaussian_kernel(d, 0.0, 1.0, np.sqrt(nearest[i]), row)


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
    tie_tolerance = window.tie_tolerance * window.scales[0]
    _find(bounds, x, rows, window.count, window.stretch, window.kernel.reach, tie_tolerance)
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
    bounds: Bounds, x: Vector, rows: Vector, count: int, stretch: float, reach: float, tie_tolerance: float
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
        if reach == GAUSSIAN_REACH:
            edge = np.hypot(radius * reach, nearest)
        elif count and nearest >= edge:
            edge, radius = radius * (1 + TIE) + tie_tolerance, np.inf
        lo = _seek(x, lo, at, np.nextafter(-edge, -np.inf))
        middle = _seek(x, middle, at, 0.0)
        hi = _seek(x, hi, at, edge)
        bounds.lo[t], bounds.middle[t], bounds.hi[t] = lo, middle, hi
        bounds.radius[t], bounds.nearest[t] = radius, nearest
