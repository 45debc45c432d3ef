"""Exact local polynomial fits in one predictor, in a time per fit that does not grow with the window.

Neighbouring targets share one short list of points. Rows that enter or leave some of their windows are listed
singly. The rest form pieces, each replaced by its stand-ins. Every fit bounds the error that each piece can
cause, and a piece that could cost digits is split, down to single rows if need be.
"""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import inner, jit, plain
from formulasmooth._models.local.line import HAT, RESPONSES, VAR_WEIGHT, VARIANCE, WEIGHT, loops
from formulasmooth._models.local.line.loops import TERMS
from formulasmooth._models.local.line.tree import DEPTH, SumTree, condense, copy_into, spread, tree_scratch
from formulasmooth._models.local.window_compiled import Bounds
from formulasmooth._numerics import EPSILON, Kernel

FIT_ERROR, VARIANCE_ERROR = 2e-10, 1e-7  # These are the largest relative error bounds that a fit may have.
SINGLES = 192  # Targets that need more single rows than this are too far apart to share a list.
FEW_ROWS = SINGLES // 3  # A window with no more rows than this gains nothing from stand-ins.
MOST_RADII = 64  # Targets further apart than this many radii would lose digits by sharing an origin.
PIECES = 512  # Splitting stops at this many pieces, which fixes the size of the working arrays.
# This many nodes interpolate the Gaussian to about 13 digits on a piece this many sd wide.
GAUSSIAN_NODES, GAUSSIAN_PIECE = 24, 2.8
# Beyond this many sd, and so many more per degree, one wide piece on each side is usually accurate enough.
TAIL_START, TAIL_PER_DEGREE = 8, 0.6
ROUNDING = 4 * EPSILON  # This bounds the rounding of a stand-in's weight, relative to its piece's weight.
FIRST_SHARE = 0.25  # A list's first target may use this share of the allowed error, leaving room for others.
SPLIT_SHARE = 1 / 16  # Each round splits every piece whose error bound exceeds this share of the largest.
TINY = 1e-300  # It keeps a variance of zero from being a divisor.

# A piece's row of ``table`` has the totals of the two weight channels. Their relative errors start at
# the first of these columns, and the largest size of each term at the second.
_ERRORS, _SIZES = 2, 4


class LocalRule(NamedTuple):
    """The kernel's shape, the local degree, and whether the slope is wanted in place of the value."""

    compact: bool
    power: int
    exponent: int
    degree: int
    slope: bool


class _Points(NamedTuple):
    """The points that neighbouring targets share. Piece i stands for rows ``cuts[i]:cuts[i + 1]``."""

    d: Vector  # Offsets from a row near the first target, in a unit near the list's width.
    channels: Matrix
    cuts: Positions
    starts: Positions  # Where each piece starts in the list, or -1 if its rows are listed singly.
    table: Matrix
    errors: Vector  # Each piece's error bound in the last fit, as a share of what is allowed.


def nodes_needed(kernel: Kernel, degree: int, variance: bool) -> int:
    """The number of stand-ins per run that preserves the sums of a fit and, if asked, of its variance."""
    if not kernel.compact:
        return GAUSSIAN_NODES
    return max(kernel.power * kernel.exponent * (1 + variance) + 2 * degree + 1, 4)


@inner
def _block_end(bounds: Bounds, rule: LocalRule, first: int, most: int) -> int:
    """The end of the run of targets that can share a list with the first."""
    at, lo, middle, hi, radius, _ = bounds
    few = hi[first] - lo[first] <= FEW_ROWS
    for t in range(first + 1, min(first + most, len(at))):
        moved = abs(lo[t] - lo[first]) + abs(hi[t] - hi[first])
        moved += (middle[t] - middle[first]) * (rule.power % 2)
        if rule.compact or few:
            far = moved > SINGLES or at[t] - at[first] > MOST_RADII * radius[t]
            if far or lo[t] < lo[t - 1] or hi[t] < hi[t - 1]:
                return t
        elif at[t] - at[first] > GAUSSIAN_PIECE / 2 * radius[t]:
            return t
    return min(first + most, len(at))


@inner
def _first_cuts(x: Vector, bounds: Bounds, rule: LocalRule, first: int, last: int, cuts: Positions) -> int:
    """Cut the rows that all these targets see into pieces, and count the pieces."""
    at, lo, middle, hi, radius, nearest = bounds
    start, stop = lo[last], hi[first]
    if stop - start <= FEW_ROWS and (rule.compact or hi[first] - lo[first] <= FEW_ROWS):
        return 0
    if rule.compact:
        cuts[0], cuts[1] = start, stop
        if rule.power % 2 == 0:
            return 1
        # An odd power has a kink at the target, so the rows among the targets form a separate piece.
        cuts[1] = min(max(middle[first], start), stop)
        cuts[2], cuts[3] = min(max(middle[last], start), stop), stop
        return 3
    sd = radius[first]
    reach = (TAIL_START + TAIL_PER_DEGREE * rule.degree) * sd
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
    tree: SumTree, lo: int, hi: int, origin: float, unit: float, points: _Points, count: int
) -> int:
    x, d = tree.x[lo:hi], points.d[count:]
    for j in range(len(x)):
        d[j] = (x[j] - origin) * unit
    for c in range(len(tree.channels)):
        copy_into(points.channels[c, count:], tree.channels[c, lo:hi])
    return count + len(x)


@inner
def _gaussian_error(half: float, near: float, order: int) -> float:
    """A bound on the error of interpolating a Gaussian on a piece, relative to its largest value there.

    ``half`` is half the piece's width and ``near`` is its distance from the target, both in sd.
    """
    log_factorial = math.lgamma(order + 1)
    derivative = min(log_factorial / 2 + near**2 / 4, order * math.log(near + 2 * half + math.sqrt(order)))
    return min(2 * math.exp(order * math.log(half / 2) + derivative - log_factorial), 4.0)


@inner
def _fill(
    tree: SumTree,
    bounds: Bounds,
    rule: LocalRule,
    first: int,
    last: int,
    pieces: int,
    points: _Points,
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
        kinked = rule.power % 2 and start < bounds.middle[last] and stop > bounds.middle[first]
        if stop - start <= len(nodes) or kinked:
            points.starts[i] = -1
            continue
        points.starts[i] = count = _add_singles(tree, done, start, origin, unit, points, count)
        width, offset = x[stop - 1] - x[start], x[start] - origin
        for k in range(len(nodes)):
            points.d[count + k] = (offset + width * nodes[k]) * unit
        condense(tree, start, stop, plain(2**DEPTH), points.channels, count, scratch)
        for c in (WEIGHT, VAR_WEIGHT):
            error = ROUNDING
            if not rule.compact:
                scale = math.sqrt(1 + c) / bounds.radius[first]  # The variance sums the kernel's square.
                near = max(x[start] - at, bounds.at[last] - x[stop - 1], 0.0)
                error += _gaussian_error(width * scale / 2, near * scale, len(nodes) - rule.degree)
            points.table[i, c] = abs(points.channels[c, count : count + len(nodes)].sum())
            points.table[i, _ERRORS + c] = error
        count, done = count + len(nodes), stop
    return _add_singles(tree, done, hi, origin, unit, points, count), lo, hi, origin, unit


@inner
def _measure_terms(points: _Points, pieces: int, nodes: int, z: Vector) -> None:
    """Record a bound on the size of each polynomial term on each piece."""
    for i in range(pieces):
        start, size = points.starts[i], 1.0
        for k in range(TERMS if start >= 0 else 0):
            points.table[i, _SIZES + k] = size
            size *= max(abs(points.d[start] - z[k]), abs(points.d[start + nodes - 1] - z[k]))


@inner
def _bound_errors(
    points: _Points, pieces: int, nodes: int, at: float, kernel: Vector, g: Matrix, c: Vector, variance: float
) -> float:
    """Bound the error that each piece causes in one fit. Returns the total, where 1 is the most allowed."""
    d, table, total = points.d, points.table, 0.0
    for i in range(pieces):
        a, error = points.starts[i], 0.0
        if a >= 0:
            b = a + nodes - 1
            peak = 1.0 if d[a] < at < d[b] else max(kernel[a], kernel[b])
            cut_off = min(kernel[a], kernel[b]) == 0  # The Gaussian is cut off inside the piece.
            leverage = entry = 0.0
            for k in range(TERMS):
                leverage += table[i, _SIZES + k] ** 2 * abs(g[k, k])
                entry += table[i, _SIZES + k] * abs(c[k]) * peak
            error = peak * leverage * table[i, WEIGHT] * (table[i, _ERRORS] + cut_off) * (1 / FIT_ERROR)
            lost = entry * entry * table[i, VAR_WEIGHT] * (table[i, _ERRORS + VAR_WEIGHT] + cut_off)
            error += lost / (VARIANCE_ERROR * abs(variance) + TINY)
        points.errors[i] = error
        total += error
    return total


@inner
def _split(x: Vector, points: _Points, pieces: int) -> int:
    """Halve the pieces with the largest error bounds. Returns the new number of pieces."""
    cuts, worst = points.cuts, 0.0
    for i in range(pieces):
        worst = max(worst, points.errors[i])
    for i in range(pieces - 1, -1, -1):
        if points.errors[i] > worst * SPLIT_SHARE and pieces < PIECES:
            run = x[cuts[i] : cuts[i + 1] - 1]
            for j in range(pieces, i, -1):
                cuts[j + 1] = cuts[j]
            cuts[i + 1] = cuts[i] + np.searchsorted(run, (run[0] + x[cuts[i + 1] - 1]) / 2, side="right")
            pieces += 1
    return pieces


@inner
def _hand_back(
    totals: SumTree, points: _Points, pieces: int, start: int, stop: int, sums: Vector, scratch: Matrix
) -> None:
    """Move ``sums``, which has a value for each point of a list, to the rows that the points stand for."""
    count = 0
    for i in range(pieces + 1):
        if i == pieces or points.starts[i] >= 0:
            for row in range(start, points.cuts[i] if i < pieces else stop):
                totals.channels[0, row] += sums[count]
                count += 1
            if i < pieces:
                start = points.cuts[i + 1]
                spread(totals, points.cuts[i], start, plain(2**DEPTH), sums[count:], scratch)
                count += len(totals.nodes)
    sums[:count] = 0


@jit
def local_fits(tree: SumTree, bounds: Bounds, rule: LocalRule, out: Matrix, totals: SumTree | None) -> None:
    """Fit at every target. ``out`` has a row per result and a column per target.

    Given ``totals``, ``out`` has instead one row of multipliers. Each target's row of S, per unit of weight,
    is then added to that tree times its multiplier.
    """
    nodes, channels = len(tree.nodes), len(tree.channels)
    room = PIECES * nodes + 4 * SINGLES
    cuts, starts = np.empty(PIECES + 1, np.intp), np.empty(PIECES, np.intp)
    table, errors = np.empty((PIECES, _SIZES + TERMS)), np.empty(PIECES)
    points = _Points(np.empty(room), np.empty((channels, room)), cuts, starts, table, errors)
    scratch, kernel, row = tree_scratch(tree), np.empty(room), np.empty(room)
    z, c, g = np.empty(TERMS), np.empty(TERMS), np.empty((TERMS, TERMS))
    at, lo, _, hi, radius, nearest = bounds
    t, most = plain(0), len(at)
    if totals is not None:
        sums, spare = np.zeros(room), tree_scratch(totals)
    while t < len(at):
        if hi[t] - lo[t] <= rule.slope:
            out[:, t] = np.nan
            t += 1
            continue
        first, last = t, _block_end(bounds, rule, t, most) - 1
        pieces = _first_cuts(tree.x, bounds, rule, first, last, points.cuts)
        while t == first:
            count, start, stop, origin, unit = _fill(tree, bounds, rule, first, last, pieces, points, scratch)
            while t <= last and hi[t] - lo[t] > rule.slope:
                a, b = lo[t] - start, count - (stop - hi[t])
                if pieces and not rule.compact:
                    a, b = 0, count
                d, weights, local_weights = points.d[a:b], kernel[a:b], points.channels[WEIGHT, a:b]
                target, degree = (at[t] - origin) * unit, min(rule.degree, hi[t] - lo[t] - 1)
                if rule.compact:
                    loops.compact_kernel(d, target, radius[t] * unit, rule.power, rule.exponent, weights)
                else:
                    loops.gaussian_kernel(d, target, radius[t] * unit, nearest[t] * unit, weights)
                if t == first:
                    loops.choose_centres(d, weights, local_weights, degree, z)
                    _measure_terms(points, pieces, nodes, z)
                loops.gram(d, weights, local_weights, degree, z, g)
                condition = loops.invert(g, degree)
                own = _coefficients(g, z, target, unit if rule.slope else 0.0, c)
                variance = loops.make_row(d, weights, points.channels[VAR_WEIGHT, a:b], z, c, row)
                error = _bound_errors(points, pieces, nodes, target, kernel, g, c, variance)
                if t > first and not error + condition * (ROUNDING / FIT_ERROR) <= 1:
                    break  # This target starts a list of its own.
                if t == first and error > FIRST_SHARE:
                    before, pieces = pieces, _split(tree.x, points, pieces)
                    if pieces > before:
                        break
                if totals is not None:
                    for j in range(b - a):
                        sums[a + j] += out[0, t] * row[j]
                else:
                    out[HAT, t], out[VARIANCE, t] = own, max(variance, 0.0)
                    for k in range(RESPONSES, channels):
                        out[k, t] = loops.dot(points.channels[k, a:b], row)
                t += 1
        if totals is not None:
            _hand_back(totals, points, pieces, start, stop, sums, spare)
        most = min(4 * most if t > last else 2 * (t - first), len(at))


@inner
def _coefficients(inverse: Matrix, z: Vector, at: float, slope_unit: float, c: Vector) -> float:
    """Write into ``c`` the polynomial factor of the row of S, and return its value at ``at``.

    The row is that of the slope if ``slope_unit`` is not zero, and otherwise that of the fitted value.
    """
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
