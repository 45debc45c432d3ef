"""A Dask frame as a table: passes over its partitions, and lazy results. The only importer of Dask."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error
from formulasmooth._base.threads import as_worker, blocks, serial_blas
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._formula.table import Table

FAN_IN = 8  # results that one task merges


def _is_dask(value: Any, kind: str) -> bool:
    return type(value).__module__.startswith("dask") and type(value).__name__ == kind


def _without_rows(frame: Any) -> pd.DataFrame:
    """An empty pandas frame with the dtypes that Dask expects. Dask documents this member."""
    return frame._meta  # noqa: SLF001


def is_partitioned(data: Any) -> bool:
    """Whether this is a Dask frame. Asking does not import Dask."""
    return isinstance(data, Partitions) or _is_dask(data, "DataFrame")


def refuse_to_collect(*_: Any, **__: Any) -> NoReturn:
    raise Error(
        "This cannot run on partitions: it needs all the rows at once, and the fit is on a Dask frame. "
        "Refit in memory with fit.update(data=frame.compute()), or on frame.sample(frac=0.01).compute()."
    )


class Elsewhere:
    """Stands in for rows that lie in partitions, so that code which needs them stops with an error."""

    __len__ = __getitem__ = __iter__ = __array__ = __array_ufunc__ = refuse_to_collect

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("__"):  # copy and pickle ask for their hooks
            raise AttributeError(name)
        refuse_to_collect()


@dataclass(frozen=True, repr=False)
class LazyColumn:
    """A Dask Series given as an argument, which a call shows in a few words."""

    series: Any

    @classmethod
    def of(cls, value: Any) -> Any:
        """Any other value is returned as it is."""
        return cls(value.copy()) if _is_dask(value, "Series") else value

    def __repr__(self) -> str:
        return "<Dask Series>"

    def __copy__(self) -> "LazyColumn":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"series": None}  # for the same reason as a whole frame


class Partitions(Table):
    """A table whose rows are only ever seen one partition at a time.

    With a ``fingerprint``, each pass must read its columns, and is refused if it sees other rows.
    """

    def __init__(self, frame: Any, fingerprint: Fingerprint | None = None) -> None:
        self._frame, self._fingerprint = frame.copy(), fingerprint
        self.empty = Table.of(_without_rows(frame))
        self.names, self.index = self.empty.names, self.empty.index

    __len__ = _column = take = to_pandas = refuse_to_collect

    def __getstate__(self) -> dict[str, Any]:
        # A worker needs only its own partition, and the frame's recipe can be large.
        return self.__dict__ | {"_frame": None, "_fingerprint": None}

    def _select(self, positions: list[int]) -> "Partitions":
        return Partitions(self._frame[list(self._frame.columns[positions])])

    def expecting(self, fingerprint: Fingerprint | None) -> "Partitions":
        """The same frame, with this fingerprint to check."""
        return Partitions(self._frame, fingerprint)

    def having(self, argument: str, value: Any) -> tuple["Partitions", str | None]:
        """A table in which the argument's values are a column, and that column's name."""
        value = LazyColumn.of(value)
        if isinstance(value, LazyColumn):
            name = f"({argument})"
            return Partitions(self._frame.assign(**{name: value.series}), self._fingerprint), name
        if isinstance(value, str):
            self._position(value)
        elif value is not None:
            raise Error(
                f"On partitions, {argument} must be a column's name or a Dask Series, "
                f"not a {type(value).__name__}. Add the values to the frame as a column."
            )
        return self, value

    def _only(self, names: Iterable[str | None]) -> Any:
        positions = [self._position(name) for name in dict.fromkeys(names) if name is not None]
        return self._frame[list(self._frame.columns[positions])]

    def reduce(
        self, names: Iterable[str | None], work: Callable[[Table], Any], merge: Callable[[list[Any]], Any]
    ) -> Any:
        """One pass over these columns: ``work`` on each partition, and a tree of merges in row order.

        Empty partitions are skipped, and so are results that are None. With nothing left, this is None.
        """
        expected = self._fingerprint
        if expected is None:
            return self._reduce(names, work, merge)

        def merge_present(results: Sequence[Any]) -> Any:
            present = [result for result in results if result is not None]
            return merge(present) if present else None

        total, result = self._reduce(
            names, lambda table: (expected.checked_total(table), work(table)), fieldwise(sum, merge_present)
        ) or (0, None)
        expected.require_total(total)
        return result

    def _reduce(
        self, names: Iterable[str | None], work: Callable[[Table], Any], merge: Callable[[list[Any]], Any]
    ) -> Any:
        import dask

        on_partition, on_results = dask.delayed(_Task(work)), dask.delayed(_Task(merge))
        level = [dask.delayed(_reduced)(on_partition, part) for part in self._only(names).to_delayed()]
        while len(level) > 1:
            level = [dask.delayed(_merged)(on_results, *level[group]) for group in blocks(len(level), FAN_IN)]
        with serial_blas():  # for the whole pass, or on threads each task would switch it on and off again
            result = level[0].compute()
        if isinstance(result, Error):
            raise result
        return result

    def lazy(self, names: Iterable[str | None], work: Callable[[Table], Any]) -> Any:
        """The Dask collection of ``work`` on each partition. It runs once now, on no rows, for the dtypes."""
        expected = self._fingerprint

        def checked(table: Table) -> Any:
            if expected is not None:
                expected.checked_total(table)
            return work(table)

        frame, task = self._only(names), _Task(checked)
        return frame.map_partitions(
            task.on_frame, meta=task.on_frame(_without_rows(frame)), enforce_metadata=False
        )


@dataclass(frozen=True)
class _Task:
    """A function that Dask carries whole, and runs on one thread: the scheduler shares out the cores."""

    work: Callable[[Any], Any]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def run(self, argument: Any) -> Any:
        with as_worker(), serial_blas():
            return self.work(argument)

    def on_frame(self, partition: pd.DataFrame) -> Any:
        return self.run(Table.of(partition))


def _reduced(task: _Task, partition: pd.DataFrame) -> Any:
    # A refusal travels as a result, so that the user gets the first in row order and no worker's log.
    try:
        return task.on_frame(partition) if len(partition) else None
    except Error as error:
        return error.with_traceback(None)


def _merged(task: _Task, *results: Any) -> Any:
    present = [result for result in results if result is not None]
    for result in present:
        if isinstance(result, Error):
            return result
    return task.run(present) if present else None


def fieldwise(*merges: Callable[[Any], Any]) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """The merge of tuples that has a merge for each field."""
    return lambda parts: tuple(
        merge(values) for merge, values in zip(merges, zip(*parts, strict=True), strict=True)
    )


def union(parts: Sequence[Any]) -> Any:
    """The merge of arrays of distinct numbers."""
    return pd.unique(np.concatenate(parts))
