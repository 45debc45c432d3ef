"""A Dask frame as a table: passes over its partitions, and lazy results."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NoReturn

from formulasmooth._base import Error, Merge, fieldwise
from formulasmooth._dask.columns import require_matching, with_column, without_rows
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._dask.passes import Task, one_pass
from formulasmooth._formula import LazyColumn, Table, is_dask


def is_partitioned(data: Any) -> bool:
    """Whether this is a Dask frame, or a table of one."""
    return isinstance(data, Partitions) or is_dask(data, "DataFrame")


def refuse_to_collect(*_: Any, **__: Any) -> NoReturn:
    raise Error(
        "This cannot run on partitions: it needs all the rows at once, and the fit is on a Dask frame. "
        "Refit in memory with fit.update(data=frame.compute()), or on frame.sample(frac=0.01).compute()."
    )


class Partitions(Table):
    """A table whose rows are only ever seen one partition at a time.

    With a ``fingerprint``, each pass must read its columns, and is refused if it sees other rows.
    ``given`` has a further column for each argument that is a Dask Series.
    """

    def __init__(
        self, frame: Any, fingerprint: Fingerprint | None = None, given: Mapping[str, Any] | None = None
    ) -> None:
        self._frame, self._fingerprint, self._given = frame.copy(), fingerprint, dict(given or {})
        further = {_column_for(argument): without_rows(each).array for argument, each in self._given.items()}
        self.empty = Table.of(without_rows(frame).assign(**further))
        self.names, self.index = self.empty.names, self.empty.index
        self.known_divisions: bool = frame.known_divisions

    __len__ = _column = take = to_pandas = refuse_to_collect

    def __getstate__(self) -> dict[str, Any]:
        # A worker needs only its own partition, and the frame's recipe can be large.
        return self.__dict__ | {"_frame": None, "_fingerprint": None, "_given": {}}

    def _select(self, positions: list[int]) -> "Partitions":
        return Partitions(self._frame[list(self._frame.columns[positions])])

    def expecting(self, fingerprint: Fingerprint | None) -> "Partitions":
        """The same frame, with this fingerprint to check."""
        return Partitions(self._frame, fingerprint)

    def having(self, argument: str, value: Any) -> tuple["Partitions", str | None]:
        """A table in which the argument's values are a column, and that column's name."""
        value = LazyColumn.of(value)
        if isinstance(value, LazyColumn):
            require_matching(argument, self._frame, value.series)
            given = self._given | {argument: value.series}
            return Partitions(self._frame, self._fingerprint, given), _column_for(argument)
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
        own = self._frame.columns
        frame = self._frame[[own[position] for position in positions if position < len(own)]]
        for position, (argument, series) in enumerate(self._given.items(), len(own)):
            if position in positions:
                frame = with_column(frame, _column_for(argument), series, argument)
        return frame

    def reduce(self, names: Iterable[str | None], work: Callable[[Table], Any], merge: Merge) -> Any:
        """One pass over these columns: ``work`` on each partition, and a tree of merges in row order.

        Empty partitions are skipped, and so are results that are None. With nothing left, this is None.
        """
        frame, expected = self._only(names), self._fingerprint
        if expected is None:
            return one_pass(frame, work, merge)

        def merge_present(results: Sequence[Any]) -> Any:
            present = [result for result in results if result is not None]
            return merge(present) if present else None

        total, result = one_pass(
            frame, lambda table: (expected.checked_total(table), work(table)), fieldwise(sum, merge_present)
        ) or (0, None)
        expected.require_total(total)
        return result

    def lazy(self, names: Iterable[str | None], work: Callable[[Table], Any]) -> Any:
        """The Dask collection of ``work`` on each partition. It runs once now, on no rows, for the dtypes."""
        expected = self._fingerprint

        def checked(table: Table) -> Any:
            if expected is not None:
                expected.checked_total(table)
            return work(table)

        frame, task = self._only(names), Task(checked)
        meta = task.on_frame(without_rows(frame))
        return frame.map_partitions(task.on_frame, meta=meta, enforce_metadata=False)


def _column_for(argument: str) -> str:
    return f"({argument})"
