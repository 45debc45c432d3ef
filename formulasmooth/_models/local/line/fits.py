"""Exact local polynomial fits in one predictor, in a time per fit that does not grow with the window.

Neighbouring targets share one short list of points. Rows that enter or leave some of their windows are listed
singly. The rest form pieces, each replaced by its stand-ins. Every fit bounds the error that each piece can
cause, and a piece that could cost digits is split, down to single rows if need be.
"""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, jit, plain
from formulasmooth._models.local.line.bounds import Bounds
from formulasmooth._models.local.line.loops import (
    TERMS,
    choose_centres,
    compact_kernel,
    dot,
    gaussian_kernel,
    gram,
    invert,
    make_row,
)
from formulasmooth._models.local.line.pairs import HAT, MASS, RESPONSES, SPREAD, VARIANCE
from formulasmooth._models.local.line.tree import DEPTH, SumTree, condense, copy_into, tree_scratch
from formulasmooth._numerics.kernels import Kernel
from formulasmooth._numerics.polynomials import EPSILON

FIT_ERROR, VARIANCE_ERROR = 2e-10, 1e-7  # the largest relative error bounds that a fit may have
SINGLES = 192  # rows that a list may hold singly before its targets are too far apart
PIECES = 512
GAUSSIAN_NODES, GAUSSIAN_PIECE = 24, 2.8  # a piece's width, in sd
ROUNDING = 4 * EPSILON  # of a stand-in's weight, relative to its piece

_SIZES = 4  # where a piece's facts go on from its two masses and their errors to its largest terms


class LocalRule(NamedTuple):
    compact: bool
    power: int
    exponent: int
    degree: int
    slope: bool


class _List(NamedTuple):
    """The points that neighbouring targets share. Piece i stands for rows ``cuts[i]:cuts[i + 1]``."""

    d: Vector  # positions from a row near the first target, in a unit near the list's width
    channels: Matrix
    cuts: Positions
    starts: Positions  # where each piece starts in the list; -1 if it is listed singly
    facts: Matrix
    blame: Vector  # each piece's error bound in the last fit, as a share of what is allowed


def nodes_needed(kernel: Kernel, degree: int, variance: bool) -> int:
    """How many stand-ins keep the sums of a fit, and those of its variance."""
    if not kernel.compact:
        return GAUSSIAN_NODES
    return max(kernel.power * kernel.exponent * (1 + variance) + 2 * degree + 1, 4)


@inner
def _block_end(bounds: Bounds, method: LocalRule, first: int, most: int) -> int:
    """The end of the run of targets that can share a list with the first."""
    at, lo, middle, hi, radius, _ = bounds
    few = hi[first] - lo[first] <= SINGLES // 3
    for t in range(first + 1, min(first + most, len(at))):
        moved = (
            abs(lo[t] - lo[first]) + abs(hi[t] - hi[first]) + (middle[t] - middle[first]) * (method.power % 2)
        )
        if method.compact or few:
            if (
                moved > SINGLES
                or at[t] - at[first] > 64 * radius[t]
                or lo[t] < lo[t - 1]
                or hi[t] < hi[t - 1]
            ):
                return t
        elif at[t] - at[first] > GAUSSIAN_PIECE / 2 * radius[t]:
            return t
    return min(first + most, len(at))


@inner
def _first_cuts(x: Vector, bounds: Bounds, method: LocalRule, first: int, last: int, cuts: Positions) -> int:
    """Cut the rows that all these targets see into pieces, and count the pieces."""
    at, lo, middle, hi, radius, nearest = bounds
    start, stop = lo[last], hi[first]
    if stop - start <= SINGLES // 3 and (method.compact or hi[first] - lo[first] <= SINGLES // 3):
        return 0
    if method.compact:
        cuts[0], cuts[1] = start, stop
        if method.power % 2 == 0:
            return 1
        # An odd power has a kink at the target, so the rows among the targets are a piece apart.
        cuts[1], cuts[2], cuts[3] = (
            min(max(middle[first], start), stop),
            min(max(middle[last], start), stop),
            stop,
        )
        return 3
    sd = radius[first]
    reach = (8 + 0.6 * method.degree) * sd  # beyond this, one crude piece on each side will usually do
    below, above = at[first] - np.hypot(reach, nearest[first]), at[last] + np.hypot(reach, nearest[last])
    count, cuts[0], stop = 0, lo[first], max(hi[last], hi[first])
    while cuts[count] < stop:
        start = cuts[count]
        end = x[start] + GAUSSIAN_PIECE * sd
        end = max(end, below) if x[start] <= above and count < PIECES // 2 else np.inf
        count += 1
        cuts[count] = start + np.searchsorted(x[start:stop], end, side="right")
    return count


@inner
def _add_singles(
    tree: SumTree, lo: int, hi: int, origin: float, unit: float, points: _List, count: int
) -> int:
    x, d = tree.x[lo:hi], points.d[count:]
    for j in range(len(x)):
        d[j] = (x[j] - origin) * unit
    for c in range(len(tree.channels)):
        copy_into(points.channels[c, count:], tree.channels[c, lo:hi])
    return count + len(x)


@inner
def _gaussian_error(half: float, near: float, order: int) -> float:
    """The error of interpolating a Gaussian on a piece, as a share of its largest value there; all in sd."""
    log_factorial = math.lgamma(order + 1)
    derivative = min(log_factorial / 2 + near**2 / 4, order * math.log(near + 2 * half + math.sqrt(order)))
    return min(2 * math.exp(order * math.log(half / 2) + derivative - log_factorial), 4.0)


@inner
def _fill(
    tree: SumTree,
    bounds: Bounds,
    method: LocalRule,
    first: int,
    last: int,
    pieces: int,
    points: _List,
    scratch: Matrix,
) -> tuple[int, int, int, float, float]:
    """Write the list. Returns its length, the rows where it starts and stops, its origin and its scale."""
    x, nodes, cuts, at = tree.x, tree.nodes, points.cuts, bounds.at[first]
    lo, hi = bounds.lo[first], max(bounds.hi[last], bounds.hi[first])
    # Measuring from the nearest row keeps the gaps in a tight cluster, and a power of two scales exactly.
    below, above = x[max(bounds.middle[first] - 1, 0)], x[min(bounds.middle[first], len(x) - 1)]
    origin = below if at - below <= above - at else above
    unit = math.ldexp(1.0, -math.frexp(max(abs(x[lo] - at), abs(x[hi - 1] - at)))[1])
    count, done = plain(0), lo
    for i in range(pieces):
        start, stop = cuts[i], cuts[i + 1]
        kinked = method.power % 2 and start < bounds.middle[last] and stop > bounds.middle[first]
        if stop - start <= len(nodes) or kinked:
            points.starts[i] = -1
            continue
        points.starts[i] = count = _add_singles(tree, done, start, origin, unit, points, count)
        width, offset = x[stop - 1] - x[start], x[start] - origin
        for k in range(len(nodes)):
            points.d[count + k] = (offset + width * nodes[k]) * unit
        condense(tree, start, stop, plain(2**DEPTH), points.channels, count, scratch)
        for c in (MASS, SPREAD):
            error = ROUNDING
            if not method.compact:
                scale = math.sqrt(1 + c) / bounds.radius[first]  # the variance sums the kernel's square
                near = max(x[start] - at, bounds.at[last] - x[stop - 1], 0.0)
                error += _gaussian_error(width * scale / 2, near * scale, len(nodes) - method.degree)
            points.facts[i, c] = abs(points.channels[c, count : count + len(nodes)].sum())
            points.facts[i, 2 + c] = error
        count, done = count + len(nodes), stop
    return _add_singles(tree, done, hi, origin, unit, points, count), lo, hi, origin, unit


@inner
def _measure_terms(points: _List, pieces: int, nodes: int, z: Vector) -> None:
    """Bound each term on each piece."""
    for i in range(pieces):
        start, size = points.starts[i], 1.0
        for k in range(TERMS if start >= 0 else 0):
            points.facts[i, _SIZES + k] = size
            size *= max(abs(points.d[start] - z[k]), abs(points.d[start + nodes - 1] - z[k]))


@inner
def _blame(
    points: _List, pieces: int, nodes: int, at: float, kernel: Vector, g: Matrix, c: Vector, variance: float
) -> float:
    """Bound the error that each piece causes in one fit. Returns the total, where 1 is the most allowed."""
    d, facts, total = points.d, points.facts, 0.0
    for i in range(pieces):
        a, blame = points.starts[i], 0.0
        if a >= 0:
            b = a + nodes - 1
            peak = 1.0 if d[a] < at < d[b] else max(kernel[a], kernel[b])
            cut_off = min(kernel[a], kernel[b]) == 0  # the Gaussian ends inside the piece
            leverage = entry = 0.0
            for k in range(TERMS):
                leverage += facts[i, _SIZES + k] ** 2 * abs(g[k, k])
                entry += facts[i, _SIZES + k] * abs(c[k]) * peak
            blame = peak * leverage * facts[i, MASS] * (facts[i, 2 + MASS] + cut_off) * (1 / FIT_ERROR)
            spread = entry * entry * facts[i, SPREAD] * (facts[i, 2 + SPREAD] + cut_off)
            blame += spread / (VARIANCE_ERROR * abs(variance) + 1e-300)
        points.blame[i] = blame
        total += blame
    return total


@inner
def _split(x: Vector, points: _List, pieces: int) -> int:
    """Halve the width of the pieces most to blame. Returns the new count."""
    cuts, worst = points.cuts, 0.0
    for i in range(pieces):
        worst = max(worst, points.blame[i])
    for i in range(pieces - 1, -1, -1):
        if points.blame[i] > worst / 16 and pieces < PIECES:
            run = x[cuts[i] : cuts[i + 1] - 1]
            for j in range(pieces, i, -1):
                cuts[j + 1] = cuts[j]
            cuts[i + 1] = cuts[i] + np.searchsorted(run, (run[0] + x[cuts[i + 1] - 1]) / 2, side="right")
            pieces += 1
    return pieces


@jit
def local_fits(tree: SumTree, bounds: Bounds, method: LocalRule, out: Matrix) -> None:
    """Fit at every target. ``out`` has a row per result and a column per target."""
    nodes, channels = len(tree.nodes), len(tree.channels)
    room = PIECES * nodes + 4 * SINGLES
    points = _List(
        np.empty(room),
        np.empty((channels, room)),
        np.empty(PIECES + 1, np.intp),
        np.empty(PIECES, np.intp),
        np.empty((PIECES, _SIZES + TERMS)),
        np.empty(PIECES),
    )
    scratch, kernel, row = tree_scratch(tree), np.empty(room), np.empty(room)
    z, c, g = np.empty(TERMS), np.empty(TERMS), np.empty((TERMS, TERMS))
    at, lo, _, hi, radius, nearest = bounds
    t, most = plain(0), len(at)
    while t < len(at):
        if hi[t] - lo[t] <= method.slope:
            out[:, t] = np.nan
            t += 1
            continue
        first, last = t, _block_end(bounds, method, t, most) - 1
        pieces = _first_cuts(tree.x, bounds, method, first, last, points.cuts)
        while t == first:
            filled = _fill(tree, bounds, method, first, last, pieces, points, scratch)
            count, start, stop, origin, unit = filled
            while t <= last and hi[t] - lo[t] > method.slope:
                a, b = lo[t] - start, count - (stop - hi[t])
                if pieces and not method.compact:
                    a, b = 0, count
                d, weights, mass = points.d[a:b], kernel[a:b], points.channels[MASS, a:b]
                target, degree = (at[t] - origin) * unit, min(method.degree, hi[t] - lo[t] - 1)
                if method.compact:
                    compact_kernel(d, target, radius[t] * unit, method.power, method.exponent, weights)
                else:
                    gaussian_kernel(d, target, radius[t] * unit, nearest[t] * unit, weights)
                if t == first:
                    choose_centres(d, weights, mass, degree, z)
                    _measure_terms(points, pieces, nodes, z)
                gram(d, weights, mass, degree, z, g)
                condition = invert(g, degree)
                own = _coefficients(g, z, target, unit if method.slope else 0.0, c)
                variance = make_row(d, weights, points.channels[SPREAD, a:b], z, c, row)
                blame = _blame(points, pieces, nodes, target, kernel, g, c, variance)
                if t > first and not blame + condition * (ROUNDING / FIT_ERROR) <= 1:
                    break  # this target starts a list of its own
                if t == first and blame > 0.25:  # with room to spare for the targets that follow
                    before, pieces = pieces, _split(tree.x, points, pieces)
                    if pieces > before:
                        break
                out[HAT, t], out[VARIANCE, t] = own, max(variance, 0.0)
                for k in range(RESPONSES, channels):
                    out[k, t] = dot(points.channels[k, a:b], row)
                t += 1
        most = min(4 * most if t > last else 2 * (t - first), len(at))


@inner
def _coefficients(inverse: Matrix, z: Vector, at: float, slope_unit: float, c: Vector) -> float:
    """The polynomial in the row of S for the value or, given a unit, the slope; and its value at ``at``."""
    a, b, e = at - z[0], at - z[1], at - z[2]
    terms = wanted = (1.0, a, a * b, a * b * e)
    if slope_unit:
        wanted = (0.0, slope_unit, slope_unit * (a + b), slope_unit * (a * b + (a + b) * e))
    own = 0.0
    for k in range(TERMS):
        total = 0.0
        for j in range(TERMS):
            total += inverse[k, j] * wanted[j]
        c[k] = total
        own += total * terms[k]
    return own
