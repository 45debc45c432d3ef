"""Exact quantiles of numbers in partitions, in about two passes over them.

A pass thins the numbers to a sketch with a known bound on its error in rank. That brackets each wanted rank
between two values, and the next pass sketches only the numbers between them. A sketch that needed no
thinning is exact. The idea is that of Munro and Paterson (1980). Brackets from a random sample, as in Floyd
and Rivest (1975), nearly always spare the first pass.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector

SKETCH_SIZE = 2**15  # values in a sketch: half a megabyte, and usually enough to finish in two passes
LIKELY_SIZE = 2**21  # the same within a bracket from a sample: 32 MB, and enough for 1e8 rows in one pass
STANDARD_ERRORS = 4.5  # a bracket so wide misses its quantile, and costs more passes, once in 150,000 times
ROUNDING = 1e-9  # a bracket is widened by this share, as tied values may round differently in a partition


class Bracket(NamedTuple):
    """A range of one column's values that holds a wanted rank, perhaps at one of its ends."""

    column: int
    low: float = -np.inf
    high: float = np.inf
    likely: bool = False  # whether it comes from a sample, and so may miss the rank


class Sketch(NamedTuple):
    """Sorted values from inside a bracket. Each represents ``counts`` values up to and including it."""

    values: Vector
    counts: Positions
    rank_error: int  # the most by which the counts up to any value fall short of its rank
    before: int  # the number of values up to the bracket's low end

    @property
    def size(self) -> int:
        return int(self.counts.sum())

    def thinned(self, bracket: Bracket) -> "Sketch":
        if len(self.values) <= SKETCH_SIZE:
            return self
        ranks = self.counts.cumsum()
        if bracket.likely and not self.rank_error:
            last = np.r_[self.values[1:] > self.values[:-1], True]  # of each run of tied values
            if last.sum() <= LIKELY_SIZE:
                return Sketch(self.values[last], np.diff(ranks[last], prepend=0), 0, self.before)
        step = -(-int(ranks[-1]) // SKETCH_SIZE)
        kept = np.unique(np.searchsorted(ranks, np.r_[step : ranks[-1] : step, ranks[-1]]))
        return Sketch(self.values[kept], np.diff(ranks[kept], prepend=0), self.rank_error + step, self.before)

    def narrow(self, bracket: Bracket, rank: int) -> Bracket:
        """A smaller bracket for this rank, counted from 0. Its ends meet once the value is known."""
        rank, ranks = rank - self.before, self.counts.cumsum()
        if not 0 <= rank < self.size:
            end = bracket.low if rank < 0 else bracket.high
            return bracket._replace(low=end, high=end)
        high = self.values[np.searchsorted(ranks, rank + 1)]
        last = np.searchsorted(ranks, rank - self.rank_error, side="right") - 1
        low = high if not self.rank_error else self.values[last] if last >= 0 else bracket.low
        return Bracket(bracket.column, float(low), float(high))


Sketches = dict[Bracket, Sketch]
SketchingPass = Callable[[Any, Any], Sketches]


def likely_brackets(samples: Sequence[Vector], probabilities: Vector) -> list[Bracket]:
    """For a random sample of each column, ranges that nearly always hold these quantiles of the whole."""
    out = []
    for column, sample in enumerate(samples):
        n, ordered = len(sample), np.r_[-np.inf, np.sort(sample), np.inf]
        reach = STANDARD_ERRORS * np.sqrt(n * probabilities * (1 - probabilities)) + 2
        places = n * probabilities + 1 + np.array([-reach, reach])
        low, high = ordered.take(places.astype(np.intp), mode="clip")
        margin = ROUNDING * np.median(np.abs(sample)) + np.finfo(float).tiny
        out += [Bracket(column, a - margin, b + margin, True) for a, b in zip(low, high, strict=True)]
    return out


def sketch(brackets: Sequence[Bracket], columns: Sequence[Vector]) -> Sketches:
    """One piece's values within each bracket."""
    ordered, out = [np.sort(column) for column in columns], {}
    for bracket in brackets:
        x = ordered[bracket.column]
        start, stop = np.searchsorted(x, bracket.low, side="right"), np.searchsorted(x, bracket.high)
        inside = x[start:stop].copy()  # a view would keep the whole column alive
        out[bracket] = Sketch(inside, np.ones(len(inside), np.intp), 0, int(start)).thinned(bracket)
    return out


def merge_sketches(parts: Sequence[Sketches]) -> Sketches:
    out = {}
    for bracket in parts[0]:
        values, counts, rank_error, before = zip(*(part[bracket] for part in parts), strict=True)
        joined = np.concatenate(values)
        order = np.argsort(joined, kind="stable")
        merged = Sketch(joined[order], np.concatenate(counts)[order], sum(rank_error), sum(before))
        out[bracket] = merged.thinned(bracket)
    return out


def exact_quantiles(
    one_pass: SketchingPass, columns: int, probabilities: Vector, begun: tuple[int, Sketches] | None = None
) -> Matrix:
    """The quantiles of finite numbers, with shape (columns, len(probabilities)). R: ``quantile``.

    ``one_pass(work, merge)`` calls ``work`` on each piece of the data, which is a list of its columns, and
    merges the results. ``begun`` has the number of rows, and the sketches of a pass that is already made.
    """
    whole = [Bracket(column) for column in range(columns)]
    sketches = begun[1] if begun else one_pass(partial(sketch, whole), merge_sketches)
    places = ((begun[0] if begun else sketches[whole[0]].size) - 1) * probabilities
    below, above = np.floor(places).astype(np.intp), np.ceil(places).astype(np.intp)
    found = {(start.column, int(rank)): start for start in whole for rank in (*below, *above)}
    for column, rank in found:
        for bracket, known in sketches.items():
            if bracket.column == column and 0 <= rank - known.before < known.size:
                found[column, rank] = bracket
    while True:
        for key, bracket in found.items():
            if bracket.low < bracket.high and bracket in sketches:
                found[key] = sketches[bracket].narrow(bracket, key[1])
        if not (unsettled := {bracket for bracket in found.values() if bracket.low < bracket.high}):
            break
        sketches = one_pass(partial(sketch, list(unsettled)), merge_sketches)
    values = np.array([[found[column, rank].low for rank in (*below, *above)] for column in range(columns)])
    low, high = np.hsplit(values, 2)
    return low + (places - below) * (high - low)
