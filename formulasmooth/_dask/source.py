"""The row source of a Dask frame: each sum over the rows is one pass over the partitions.

The client holds only a few rows: a random sample, and the responses' extremes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Positions, R, Vector, fieldwise, is_number
from formulasmooth._base.threads import Merge
from formulasmooth._dask.design import learn_design
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._dask.partitions import Partitions, is_partitioned, refuse_to_collect
from formulasmooth._dask.sample import exact_quantiles, likely_brackets, merge_sketches, sketch
from formulasmooth._engine import SmootherRows
from formulasmooth._families.response import without_empty_rows
from formulasmooth._formula import Gaps, LazyColumn, ModelFrame, Table, frozen_frame, require_squares
from formulasmooth._formula.frame import frame_with_gaps, notes_on
from formulasmooth._numerics import QRFactor, column_norms, reduce
from formulasmooth._numerics.qr import merge
from formulasmooth._state.source import Call, InMemory, RowAccount, RowSource, SummarisedSource, Totals

# A fit to so many rows is three steps from that to 1e8, and they bracket a quartile within 2% of the rows.
SAMPLE_ROWS = 2**16
SAMPLE_NUMBERS = 2**22  # a sample of many columns has fewer rows, so that it stays within 32 MB
_BY_ROW = "values", "offset", "part_offsets"


def call_of(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> Call:
    """``Call.of``, for data that may be a Dask frame."""
    if is_partitioned(data):
        data = data.expecting(None) if isinstance(data, Partitions) else Partitions(data)
        weights = LazyColumn.of(weights)
    return Call.of(function, formula, data, weights, env, **options)


def map_any_data(source: RowSource, work: Callable[[Table, Any], Any], new: Any, weights: Any) -> Any:
    """``RowSource.map_new``, which takes a Dask frame too unless the source's own rows are in memory."""
    if source.in_memory or not is_partitioned(new):
        return RowSource.map_new(source, work, new, weights)
    design, (data, given) = source.design, _having(Partitions(new), "new weights", weights)
    names = [name for part in design.parsed.predictors for name in part.reads if name in design.data_columns]
    return data.lazy([*names, given if isinstance(given, str) else None], lambda table: work(table, given))


@dataclass(frozen=True, eq=False)
class Partitioned(SummarisedSource):
    """Rows in the partitions of a Dask frame, with the sums over them that the first pass found."""

    in_memory = False
    response: QRFactor  # of a column of ones and the response
    sample: InMemory  # random rows from every partition, from which to start iterations and find quartiles

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"sample": None}  # only the client uses it

    @classmethod
    def with_first_pass(
        cls, call: Call, work: Callable[[InMemory], R], merge_work: Callable[[Any], R], **how: Any
    ) -> tuple["Partitioned", R]:
        """Learn the design, and count the rows in the pass that does the model's own first work."""
        data = cast(Partitions, call.table)
        design, n = learn_design(call.formula, data, call.weights, call.env, **how)
        sample_size = min(n, SAMPLE_ROWS, SAMPLE_NUMBERS // max(len(design.data_columns), 1))
        data_with_weights, weights = data.having("weights", call.weights)
        read = [name for name in design.data_columns if name not in design.parsed.subtracted_columns]
        bare = replace(call, table=data.empty, weights=weights, env=design.env)  # small enough for workers

        def of_partition(table: Table) -> tuple[Any, ...]:
            frame, gaps = frame_with_gaps(design, table, weights)
            frame = without_empty_rows(frame)
            part = InMemory(replace(bare, table=table), frame)
            columns = np.column_stack([np.ones(part.n), part.response])
            response = reduce(columns, None, frame.weights if frame.weighted else None, intercept=True)
            fingerprint = Fingerprint.of(table, (*read, *filter(None, [weights])))
            result, sample = work(part), sample_of(frame, sample_size / n, fingerprint.total)
            witnesses = witnesses_of(frame)
            return gaps, frame.n_zero_weight, part.totals, response, fingerprint, sample, witnesses, result

        of_totals = fieldwise(sum, sum, min, max)
        merges = Gaps.merge, sum, of_totals, merge, Fingerprint.merge, joined, _merge_witnesses, merge_work
        found = data_with_weights.reduce([*design.data_columns, weights], of_partition, fieldwise(*merges))
        gaps, n_zero, totals, response, fingerprint, sample, witnesses, result = found
        gaps.require_rows()
        tally = RowAccount(weights is not None, gaps.n_missing, n_zero, 0, notes_on(design, gaps))
        if "response" not in how:
            require_squares(design.response, float(column_norms(response.about(0).triangle)[1]))
        call = replace(call, table=data.expecting(fingerprint))
        sample = InMemory(bare, sample, witnessed=witnesses)
        source = cls(call, design, tally, Totals(*totals), response.n, response, sample, witnessed=witnesses)
        return source, result

    @property
    def labels_may_recur(self) -> bool:
        return not cast(Partitions, self.call.table).known_divisions

    @property
    def total_squares(self) -> float:
        return float(np.square(self.response.triangle[1:, 1]).sum())

    @property
    def response_squares(self) -> float:
        return float(np.square(self.response.about(0).triangle[:, 1]).sum())

    def smoother_rows(self) -> SmootherRows:
        return self.sample.frame.rows.take([]), np.empty(0), np.empty(0)  # such a smoother holds no rows

    def _on_partitions(
        self, work: Callable[..., Any], columns: Sequence[str], arguments: Mapping[str, Any], skip_empty: bool
    ) -> tuple[Partitions, list[str | None], Callable[[Table], Any]]:
        """The frame with a column for each argument, the columns to read, and the work on such a table."""
        design, witnesses = self.design, self.witnessed
        data, weights = cast(Partitions, self.call.table).having("weights", self.call.weights)
        bare, given = replace(self.call, table=data.empty, weights=weights, env=design.env), []
        for name, value in arguments.items():
            data, column = _having(data, name, value)
            given.append(column)

        def of_partition(table: Table) -> Any:
            shown = table.select(columns) if columns and not skip_empty else table
            frame = without_empty_rows(frozen_frame(design, table, weights))
            part = InMemory(replace(bare, table=shown), frame, witnessed=witnesses)
            return None if skip_empty and not part.n else work(part, *given)

        named = [column for column in given if isinstance(column, str)]
        return data, [*columns, *design.data_columns, weights, *named], of_partition

    def reduce(
        self, work: Callable[..., R], merge: Merge, *columns: str, with_empty: bool = False, **arguments: Any
    ) -> R:
        data, names, of_partition = self._on_partitions(work, columns, arguments, skip_empty=not with_empty)
        return data.reduce(names, of_partition, merge)

    def map(self, work: Callable[..., Any], *columns: str, **arguments: Any) -> Any:
        data, names, of_partition = self._on_partitions(work, columns, arguments, skip_empty=False)
        return data.lazy(names, of_partition)

    def quartiles(
        self, work: Callable[[InMemory], tuple[list[Vector], Callable[[], R]]], merge: Merge
    ) -> tuple[list[list[float]], R]:
        """The sample brackets each quartile, so the values within the brackets settle it in one pass."""
        probabilities, sampled = np.linspace(0, 1, 5), work(self.sample)[0]
        brackets = likely_brackets(sampled, probabilities)

        def first_pass(part: InMemory) -> tuple[Any, R]:
            columns, beside = work(part)
            return sketch(brackets, columns), beside()

        def further_pass(on_values: Any, merge: Any) -> Any:
            return self.reduce(lambda part: on_values(work(part)[0]), merge)

        sketches, result = self.reduce(first_pass, fieldwise(merge_sketches, merge))
        return exact_quantiles(further_pass, len(sampled), probabilities, (self.n, sketches)).tolist(), result

    map_new = map_any_data
    collect = refuse_to_collect


def _having(data: Partitions, argument: str, value: Any) -> tuple[Partitions, Any]:
    """The frame with an argument's values as a column, and its name. One number for all rows needs none."""
    return (data, value) if is_number(value) else data.having(argument, value)


def sample_of(frame: ModelFrame, share: float, seed: int) -> ModelFrame:
    """This share of the rows, rounded up. The same seed gives a restarted worker the same rows."""
    n = len(frame.rows)
    chosen = np.random.default_rng(seed).choice(n, int(np.ceil(share * n)), replace=False, shuffle=False)
    return joined([_take(frame, np.sort(chosen))])


def witnesses_of(frame: ModelFrame) -> ModelFrame:
    """Rows that show the range of the responses and weights, and whether any of them is not whole."""
    if not len(frame.rows):
        return joined([frame])
    w, y = frame.weights, frame.y.reshape(len(frame.rows), -1)
    first, total = y[:, 0], y.sum(axis=1)
    with np.errstate(all="ignore"):  # only the order of the values matters here
        inside = first * (1 - first)
        measures = [*y.T, *-y.T, inside, *map(_fraction, y.T)]
        if frame.weighted:
            measures += [np.abs(first) * np.sqrt(w), -w, _fraction(w), _fraction(w * first) * (inside > 0)]
        if y.shape[1] > 1:
            measures += [total, first / total, -first / total]
    return joined([_take(frame, np.unique([measure.argmax() for measure in measures]))])


def _merge_witnesses(frames: Sequence[ModelFrame]) -> ModelFrame:
    return witnesses_of(joined(frames))


def _fraction(values: Vector) -> Vector:
    return np.abs(values - np.round(values))


def _take(frame: ModelFrame, rows: Positions) -> ModelFrame:
    return replace(frame, rows=frame.rows.take(rows), y=frame.y[rows], weights=frame.weights[rows])


def joined(frames: Sequence[ModelFrame]) -> ModelFrame:
    """The rows of these frames in one, numbered from 0."""

    def together(arrays: list[Any]) -> Any:
        """Arrays end to end, or the same for each name in dicts of arrays."""
        if isinstance(arrays[0], dict):
            return {name: together([own[name] for own in arrays]) for name in arrays[0]}
        return None if arrays[0] is None else np.concatenate(arrays)

    y = together([frame.y for frame in frames])
    fields = {name: together([getattr(frame.rows, name) for frame in frames]) for name in _BY_ROW}
    rows = replace(frames[0].rows, **fields, input_index=pd.RangeIndex(len(y)), kept=None, y=y)
    return replace(frames[0], rows=rows, y=y, weights=together([frame.weights for frame in frames]))
