"""The statistics through which terms learn, each from all partitions. The quantiles are exact.

A pass thins the numbers to a sketch with a known bound on its error in rank. That brackets each wanted rank
between two values, and the next pass sketches only the numbers between them. A sketch that needed no
thinning is exact. The idea is that of Munro and Paterson (1980). Brackets from a random sample, as in Floyd
and Rivest (1975), nearly always spare the first pass.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, fieldwise
from formulasmooth._base.threads import Merge
from formulasmooth._formula import MAX_COLUMNS, Sample, observed_numbers, refuse_unparsed
from formulasmooth._formula.values import Factor, Times, missing, numbers, vector

SKETCH_SIZE = 2**15  # values in a sketch: half a megabyte, and usually enough to finish in two passes
LIKELY_SIZE = 2**21  # the same within a bracket from a sample: 32 MB, and enough for 1e8 rows in one pass
STANDARD_ERRORS = 4.5  # a bracket so wide misses its quantile, and costs more passes, once in 150,000 times
ROUNDING = 1e-9  # a bracket is widened by this share, as tied values may round differently in a partition
MOST_DISTINCT = 5_000_000  # the most distinct numbers to collect on the client, which take 40 MB

Pass = Callable[[Callable[[Any], Any], Merge], Any]
Counts = dict[Any, tuple[int, Any]]  # for each level: its number of rows, and the label of the first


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


@dataclass(frozen=True)
class Tally(Factor):
    """A factor with one row for each level that occurs, and the count of that level in all partitions."""

    totals: tuple[int, ...] = ()
    first_rows: pd.Index = field(default_factory=lambda: pd.Index([]))

    def counts(self) -> Positions:
        return np.array(self.totals, dtype=np.intp)

    def refuse_unparsed(self, classes: bool = False) -> None:
        try:
            refuse_unparsed(self, self.first_rows, classes)
        except Error as error:
            cut_short = f"\nThose counts cover only the first {len(self.codes):,} different values."
            raise Error(f"{error}{cut_short * (len(self.codes) > MAX_COLUMNS)}") from None

    def whole(self) -> "Tally":
        """This tally. It is an error if counting stopped at the limit on levels."""
        if len(self.codes) > MAX_COLUMNS:
            self.refuse_unparsed()
            raise _too_many()
        return self


def count_levels(factor: Factor, index: pd.Index) -> Counts:
    """Count one partition's levels, stopping just past the limit on a model's columns to save memory."""
    first = pd.Series(factor.codes).drop_duplicates()
    first = first[first >= 0].iloc[: MAX_COLUMNS + 1]
    counts = factor.counts()
    labels = index[first.index.to_numpy()]
    return {factor.levels[code]: (int(counts[code]), row) for code, row in zip(first, labels, strict=True)}


def merge_counts(parts: Sequence[Counts]) -> Counts:
    out: Counts = {}
    for part in parts:
        for level, (count, row) in part.items():
            before, first = out.get(level, (0, row))
            out[level] = before + count, first
    return dict(islice(out.items(), MAX_COLUMNS + 1))


def tally(like: Factor, counts: Counts) -> Tally:
    """The counts as a factor. ``like``, the factor on any rows, orders the levels unless it is text."""
    levels = tuple(counts) if like.kind == "text" else tuple(dict.fromkeys([*like.levels, *counts]))
    totals = tuple(counts.get(level, (0,))[0] for level in levels)
    rows = pd.Index([row for _, row in counts.values()], tupleize_cols=False)
    position = {level: code for code, level in enumerate(levels)}
    codes = np.array([position[level] for level in counts], dtype=np.intp)
    return Tally(codes, levels, like.kind, like.column, like.contrast, totals, rows)


def _too_many() -> Error:
    return Error(
        f"As a factor this has more than {MAX_COLUMNS:,} levels, the limit on a model's columns. "
        "Leave it out if it identifies rows, or merge its levels."
    )


class PartitionedSample(Sample):
    """A sample over all partitions, of which ``value`` holds only a few rows.

    ``one_pass(work, merge)`` calls ``work`` on each partition's values, and merges the results.
    """

    def __init__(self, value: Any, one_pass: Pass, count: Callable[[], Tally] | None = None) -> None:
        super().__init__(value)
        self.one_pass, self.count = one_pass, count

    def map(self, function: Callable[[Any], Any]) -> Sample:
        one_pass = self.one_pass
        return PartitionedSample(
            function(self.value), lambda work, merge: one_pass(lambda value: work(function(value)), merge)
        )

    def _over_numbers(self, work: Callable[[Any], Any], merge: Merge) -> Any:
        numbers(self.value)  # text is refused here, where its cause can be traced
        result = self.one_pass(
            lambda value: None if missing(value).all() else work(observed_numbers(numbers(value))), merge
        )
        return observed_numbers(np.empty(0)) if result is None else result

    @cached
    def _overview(self) -> tuple[int, Any, float, float]:
        merge = fieldwise(sum, sum, min, max)
        return self._over_numbers(lambda x: (len(x), x.sum(axis=0), x.min(), x.max()), merge)

    def moments(self) -> tuple[int, Any]:
        n, total, _, _ = self._overview
        return n, total / n

    def extremes(self) -> tuple[float, float]:
        return float(self._overview[2]), float(self._overview[3])

    def quantiles(self, probabilities: Any) -> Vector:
        if not np.size(probabilities):
            return np.empty(0)
        found = exact_quantiles(
            lambda work, merge: self._over_numbers(lambda x: work([x]), merge), 1, np.ravel(probabilities)
        )
        return found.reshape(np.shape(probabilities))

    def distinct(self, enough: int | None = None) -> Vector:
        at_hand = pd.Series(vector(self.value)).dropna().unique()
        if enough and len(at_hand) >= enough:
            return at_hand
        first = partial(_first_distinct, enough or MOST_DISTINCT + 1)
        found = self._over_numbers(lambda x: first([x]), first)
        if len(found) > MOST_DISTINCT:
            raise Error(
                f"These knots are quantiles of the distinct values, and the partitions hold more than "
                f"{MOST_DISTINCT:,} of those. Give knots=, or use ns() or bs()."
            )
        return found

    def used_levels(self) -> Factor:
        if isinstance(self.value, Factor) and self.count:
            return Sample(self.count().whole()).used_levels()
        vector(self.value)
        first = partial(_first_distinct, MAX_COLUMNS + 1)
        found = self.one_pass(lambda value: first([numbers(value)[~missing(value)]]), first)
        if len(found) > MAX_COLUMNS:
            raise _too_many()
        distinct = replace(self.value, days=found) if isinstance(self.value, Times) else found
        return Sample(distinct).used_levels()


def _first_distinct(most: int, parts: Sequence[Vector]) -> Vector:
    return pd.unique(np.concatenate(parts))[:most].copy()
