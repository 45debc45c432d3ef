"""One predictor: sorted once with tied rows merged, and its spread."""

from typing import TypeVar

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, cached
from formulasmooth._numerics.kernels import TIE
from formulasmooth._numerics.polynomials import EPSILON

Array = TypeVar("Array", Vector, Positions)

ROUNDING = 4 * EPSILON  # the relative error that a few arithmetic operations leave in a value of x
PACKED_SORT_FROM = 2**15  # values; on fewer, np.argsort is as quick
CLEAR_GAP = 16  # gaps that differ by this many rounding errors are plainly different
COARSE_GAP = 1e10  # at this many rounding errors to a gap, the relative tolerance for ties is enough
OUTLIER_JUMP = 5  # times as far from the median as any ordinary value; a long tail has no such jump
MOST_OUTLIERS = 0.1  # of the rows; more than this are a part of the distribution
INFLATION = 1.5  # far values that raise the sd by less than this factor do no harm


def ordered(values: Vector) -> tuple[Positions, Vector]:
    """``np.argsort`` of finite values, and the values in that order.

    Each position is packed into the low bits of its value, because a plain sort is several times quicker
    than an indirect one. Values that differ only in those bits are then sorted again.
    """
    if len(values) < PACKED_SORT_FROM:
        order = values.argsort()
        return order, values[order]
    low_bits = 2 ** len(values).bit_length() - 1
    with np.errstate(over="ignore"):  # floats that are not negative sort as their bits do
        keys = np.abs(values - values.min()).view(np.int64)
    keys &= ~low_bits
    keys |= np.arange(len(values))
    keys.sort()
    order = keys & low_bits
    x = values.take(order)
    if (x[1:] < x[:-1]).any():
        alike = (keys[1:] ^ keys[:-1]) <= low_bits
        unsure = np.flatnonzero(np.append(alike, False) | np.append(False, alike))
        moved = unsure[np.argsort(x[unsure])]
        order[unsure], x[unsure] = order[moved], x[moved]
    return order, x


def unordered(order: Positions, values: Array) -> Array:
    """Values that run along ``order``, put back in the order of the rows."""
    out = np.empty_like(values)
    out[order] = values
    return out


def distinct(x: Vector) -> Vector:
    """The distinct values, in increasing order. It makes fewer copies than ``np.unique``."""
    rising = np.sort(x)
    is_new = rising[1:] > rising[:-1]
    return rising if is_new.all() else rising[np.r_[True, is_new]]


class Line:
    """The distinct values ``x`` in order. Rows ``order[starts[k]:starts[k + 1]]`` are at ``x[k]``.

    Values that differ only by rounding, such as 0.3 and 0.1 + 0.2, are one value.
    """

    def __init__(self, values: Vector) -> None:
        self.order, x = ordered(values)
        rounding = min(ROUNDING * max(-x[0], x[-1]), TIE * (x[-1] - x[0]))
        close = (x[1:] - x[:-1] <= rounding).nonzero()[0]
        if len(close):
            first = np.ones(len(x) + 1, dtype=bool)
            first[_ties(x, close) + 1] = False
            self.starts = np.flatnonzero(first)
            self.x = x[self.starts[:-1]]
        else:
            self.starts, self.x = np.arange(len(x) + 1), x
        self.tied = len(self.x) < len(x)
        self.rounded = self.tied and not np.array_equal(self.x, x[self.starts[1:] - 1])

    @cached
    def codes(self) -> Positions:
        """Each row's position in ``x``."""
        return unordered(self.order, np.repeat(np.arange(len(self.x)), np.diff(self.starts)))

    def rows(self, block: slice) -> slice:
        """The sorted rows at a block of the distinct x."""
        return slice(self.starts[block.start], self.starts[block.stop])

    def repeat(self, values: Matrix, block: slice = slice(None)) -> Matrix:
        """From a column per distinct x, or per x in a block, to a column per sorted row."""
        if not self.tied:
            return values
        return np.repeat(values, self.starts[1:][block] - self.starts[:-1][block], axis=-1)

    def totals(self, values: Matrix) -> Matrix:
        """From a column per sorted row to their sum at each distinct x."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1) if self.tied else values


class Sites(Line):
    """The distinct rows ``x`` (sites, d) of several predictors, in no useful order.

    It sorts one hash, several times quicker than every column. A collision only splits a site.
    """

    def __init__(self, x: Matrix) -> None:
        hashes = np.zeros(len(x), dtype=np.uint64)
        for column in x.T:
            hashes = (hashes ^ (column + 0.0).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(29)
        self.order = order = np.argsort(hashes)
        same = np.flatnonzero(np.diff(hashes[order]) == 0)
        first = np.ones(len(x) + 1, dtype=bool)
        first[same + 1] = (x[order[same]] != x[order[same + 1]]).any(axis=1)
        self.starts, self.x = np.flatnonzero(first), x[order[first[:-1]]]
        self.tied, self.rounded = len(self.x) < len(x), False


def kth_distance(rows: Vector, at: Vector, k: int) -> Vector:
    """The distance from each point to its k-th nearest sorted row, by bisection for the first of the k."""
    above = rows.searchsorted(at)
    if k == 1:
        return np.minimum(*(np.abs(rows.take(j, mode="clip") - at) for j in (above - 1, above)))
    first, gained = np.maximum(above - k, 0), np.concatenate([rows[k:], [np.inf]])
    for bit in reversed(range(min(k, len(rows) - k).bit_length())):
        lost = first + (2**bit - 1)
        first += (gained.take(lost, mode="clip") - at < at - rows.take(lost, mode="clip")) << bit
    return np.maximum(at - rows[first], rows[first + (k - 1)] - at)


def grid_rounding(x: Vector) -> float:
    """How far rounding can part two equal distances along sorted x, if the values lie on a grid; else 0.

    Far from zero, as with seconds counted in days, that is more than a relative tolerance allows. Only on a
    grid, where gaps are either equal or plainly different, can such a difference be told from a real one.
    """
    rounding = ROUNDING * max(-x[0], x[-1])
    gaps = x[1:] - x[:-1]
    if len(x) < 2 or gaps.min() > COARSE_GAP * rounding:
        return 0.0
    gaps = gaps[gaps > ROUNDING * np.abs(x[1:])]
    at_risk = len(gaps) and CLEAR_GAP * rounding < gaps.min() < COARSE_GAP * rounding
    if not at_risk or (x == np.rint(x)).all():
        return 0.0
    gaps = np.sort(gaps[:: 1 + len(gaps) // 4096])
    unclear = gaps.searchsorted(gaps + CLEAR_GAP * rounding) > gaps.searchsorted(gaps + rounding, "right")
    return 0.0 if unclear.any() else float(rounding)


def _ties(x: Vector, close: Positions) -> Positions:
    """Those of the gaps ``close`` that are ties. A long run of tiny gaps is data, not rounding."""
    gaps = x[close + 1] - x[close]
    if not gaps.any():
        return close
    rounding = ROUNDING * np.abs(x[close])
    tiny = gaps <= rounding
    close, gaps, rounding = close[tiny], gaps[tiny], rounding[tiny]
    run = np.cumsum(np.diff(close, prepend=-2) > 1)
    return close[(gaps == 0) | (np.bincount(run, gaps)[run] <= rounding)]


def sd(column: Vector, ddof: int = 1) -> float:
    """The standard deviation, in any unit without overflow; 0 for a constant."""
    width = np.ptp(column)
    return float(width and width * np.std((column - column[0]) / width, ddof=ddof))


def tame(column: Vector) -> Vector:
    """The column without its gross outliers: a few values far beyond all others that inflate the sd."""
    distance, most = np.abs(column - np.median(column)), max(1, MOST_OUTLIERS * len(column))
    if np.count_nonzero(distance >= distance.max() / OUTLIER_JUMP) > most:
        return column  # the usual case, which needs no sort
    rising, counts = np.unique(distance, return_counts=True)
    beyond = len(column) - np.cumsum(counts)[:-1]
    jumps = (rising[1:] / OUTLIER_JUMP > rising[:-1]) & (beyond <= most)
    # Where most rows share one value, the others hold all the information, and so are not outliers.
    jumps[: max(len(rising) // 2 - 1, 0)] = False
    for reach in rising[:-1][jumps]:
        kept = column[distance <= reach]
        if 0 < INFLATION * sd(kept) < sd(column):
            return kept
    return column
