"""The statistics through which terms learn, each from all partitions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Merge, Positions, Vector, cached, fieldwise
from formulasmooth._dask.quantiles import exact_quantiles
from formulasmooth._formula import Factor, Times, numbers, vector
from formulasmooth._formula.limits import MAX_COLUMNS
from formulasmooth._formula.sample import Sample, observed_numbers
from formulasmooth._formula.untidy import refuse_unparsed
from formulasmooth._formula.values import missing

MOST_DISTINCT = 5_000_000  # the most distinct numbers to collect on the client, which take 40 MB

Pass = Callable[[Callable[[Any], Any], Merge], Any]
Counts = dict[Any, tuple[int, Any]]  # for each level: its number of rows, and the label of the first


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
