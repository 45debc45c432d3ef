"""The row source of a Dask frame: each sum over the rows is one pass over the partitions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar, cast

import numpy as np

from formulasmooth._base.arrays import Points, Vector
from formulasmooth._base.errors import is_number
from formulasmooth._dask.design import Gaps, frame_with_gaps, learn_design
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._dask.partitions import (
    LazyColumn,
    Partitions,
    fieldwise,
    is_partitioned,
    refuse_to_collect,
)
from formulasmooth._dask.quantiles import exact_quantiles
from formulasmooth._formula import Table
from formulasmooth._formula.frame import frozen_frame
from formulasmooth._formula.magnitude import require_squares
from formulasmooth._numerics.qr import QRFactor, merge, reduce
from formulasmooth._numerics.rank import column_norms
from formulasmooth._state.call import Call
from formulasmooth._state.source import InMemory, RowSource, Totals

R = TypeVar("R")


def call_on_partitions(
    function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
) -> Call:
    """``Call.of``, for a Dask frame."""
    table = data.expecting(None) if isinstance(data, Partitions) else Partitions(data)
    return Call.of(function, formula, table, LazyColumn.of(weights), env, **options)


@dataclass(frozen=True, eq=False)
class Partitioned(RowSource):
    """Rows in the partitions of a Dask frame, with the sums over them that the first pass found."""

    in_memory = False
    weight_totals: Totals
    response: QRFactor  # of a column of ones and the response

    @classmethod
    def with_first_pass(
        cls, call: Call, work: Callable[[InMemory], R], merge_work: Callable[[Any], R]
    ) -> tuple["Partitioned", R]:
        """Learn the design, and count the rows in the pass that does the model's own first work."""
        data = cast(Partitions, call.table)
        design = learn_design(call.formula, data, call.weights, call.env)
        data_with_weights, weights = data.having("weights", call.weights)
        read = [name for name in design.data_columns if name not in design.parsed.subtracted_columns]
        bare = replace(call, table=data.empty, weights=weights, env=design.env)  # small enough for workers

        def of_partition(table: Table) -> tuple[Any, ...]:
            frame, gaps = frame_with_gaps(design, table, weights)
            part = InMemory(replace(bare, table=table), frame)
            columns = np.column_stack([np.ones(part.n), part.response])
            response = reduce(columns, None, frame.weights if frame.weighted else None, intercept=True)
            fingerprint = Fingerprint.of(table, (*read, *filter(None, [weights])))
            return gaps, part.totals, response, fingerprint, work(part)

        merges = fieldwise(Gaps.merge, fieldwise(sum, sum, min, max), merge, Fingerprint.merge, merge_work)
        gaps, totals, response, fingerprint, result = data_with_weights.reduce(
            [*design.data_columns, weights], of_partition, merges
        )
        frame = gaps.frame(design, weights is not None)
        require_squares(design, float(column_norms(response.about(0).triangle)[1]))
        return cls(replace(call, table=data.expecting(fingerprint)), frame, Totals(*totals), response), result

    @property
    def n(self) -> int:
        return self.response.n

    @property
    def totals(self) -> Totals:
        return self.weight_totals

    @property
    def total_squares(self) -> float:
        return float(np.square(self.response.triangle[1:, 1]).sum())

    def smoother_rows(self) -> tuple[Points, Vector, Vector]:
        # The rows refuse to be read. At new rows, a smoother needs only the total of its own rows' weights.
        return self.frame.rows, np.array([self.totals.weight]), np.empty(0)

    def _on_partitions(
        self, work: Callable[..., Any], columns: Sequence[str], arguments: Mapping[str, Any], skip_empty: bool
    ) -> tuple[Partitions, list[str | None], Callable[[Table], Any]]:
        """The frame with a column for each argument, the columns to read, and the work on such a table."""
        design = self.frame.design
        data, weights = cast(Partitions, self.call.table).having("weights", self.call.weights)
        bare, given = replace(self.call, table=data.empty, weights=weights, env=design.env), []
        for name, value in arguments.items():
            data, column = _having(data, name, value)
            given.append(column)

        def of_partition(table: Table) -> Any:
            shown = table.select(columns) if columns and not skip_empty else table
            part = InMemory(replace(bare, table=shown), frozen_frame(design, table, weights))
            return None if skip_empty and not part.n else work(part, *given)

        named = [column for column in given if isinstance(column, str)]
        return data, [*columns, *design.data_columns, weights, *named], of_partition

    def reduce(
        self, work: Callable[..., R], merge: Callable[[Any], Any], *columns: str, **arguments: Any
    ) -> R:
        data, names, of_partition = self._on_partitions(work, columns, arguments, skip_empty=True)
        return data.reduce(names, of_partition, merge)

    def map(self, work: Callable[..., Any], *columns: str, **arguments: Any) -> Any:
        data, names, of_partition = self._on_partitions(work, columns, arguments, skip_empty=False)
        return data.lazy(names, of_partition)

    def map_new(self, work: Callable[[Table, Any], Any], new: Any, weights: Any) -> Any:
        if not is_partitioned(new):
            return super().map_new(work, new, weights)
        design, (data, given) = self.frame.design, _having(Partitions(new), "new weights", weights)
        names = [
            name for part in design.parsed.predictors for name in part.reads if name in design.data_columns
        ]
        return data.lazy(
            [*names, given if isinstance(given, str) else None], lambda table: work(table, given)
        )

    def quartiles(self, work: Callable[[InMemory], list[Vector]], count: int) -> list[list[float]]:
        def one_pass(on_values: Any, merge: Any) -> Any:
            return self.reduce(lambda part: on_values(work(part)), merge)

        return exact_quantiles(one_pass, count, np.linspace(0, 1, 5)).tolist()

    def collect(self) -> InMemory:
        refuse_to_collect()


def _having(data: Partitions, argument: str, value: Any) -> tuple[Partitions, Any]:
    """The frame with an argument's values as a column, and its name. One number for all rows needs none."""
    return (data, value) if is_number(value) else data.having(argument, value)
