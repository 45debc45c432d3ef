"""A Dask frame as a table: passes over its partitions, Series that are matched to them, and lazy results.

Dask's own alignment is never used. Unless both have known divisions it shuffles on the index, and where
labels repeat, as they do after ``read_csv``, that gives rows the values of other rows.
"""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

import pandas as pd

from formulasmooth._base import Error, blocks, fieldwise, listing
from formulasmooth._base.threads import Merge, as_worker, serial_blas
from formulasmooth._dask.fingerprint import Fingerprint
from formulasmooth._formula import LazyColumn, Table, is_dask

FAN_IN = 8  # results that one task merges


def without_rows(collection: Any) -> Any:
    """An empty pandas object with the dtypes that Dask expects. Dask documents this member."""
    return collection._meta  # noqa: SLF001


def _same_source(frame: Any, series: Any) -> bool:
    """Whether both are made from the same partitions, by steps that each keep to one partition."""
    from dask.base import tokenize
    from dask.dataframe.dask_expr._expr import are_co_aligned

    # Dask counts reads of different columns of one dataset as aligned, but may then divide them differently.
    steps = (each.expr.walk() for each in (frame, series))
    ours, theirs = ({tokenize(step) for step in own if not step.dependencies()} for own in steps)
    return bool(ours & theirs) and are_co_aligned(frame.expr, series.expr)


def require_matching(argument: str, frame: Any, series: Any) -> None:
    """Refuse a Series unless each of its partitions is known to go with the frame's at the same position."""
    if series.npartitions != frame.npartitions:
        counts = f"it has {series.npartitions} partitions where the frame has {frame.npartitions}"
        raise _unmatched(argument, counts)
    same_labels = frame.npartitions == 1 or (frame.known_divisions and frame.divisions == series.divisions)
    if not (same_labels or _same_source(frame, series)):
        raise _unmatched(argument, "it is not computed from this frame, nor has it the same known divisions")


def with_column(frame: Any, name: str, series: Any, argument: str) -> Any:
    """The frame with a Series that has passed ``require_matching`` as a further column."""
    import dask
    import dask.dataframe as dd

    same_source = _same_source(frame, series)
    join = partial(_joined, name, argument, same_source)
    meta = join(without_rows(frame), without_rows(series))
    if same_source:
        return frame.map_partitions(join, series, meta=meta, enforce_metadata=False)
    # Dask's full optimisation may merge the partitions of one and not of the other.
    parts = (each.simplify().to_delayed(optimize_graph=False) for each in (frame, series))
    joined = [dask.delayed(join)(*pair) for pair in zip(*parts, strict=True)]
    return dd.from_delayed(joined, meta, frame.divisions, verify_meta=False)


def _joined(name: str, argument: str, same_source: bool, rows: pd.DataFrame, values: pd.Series) -> Any:
    """One partition with its values. Those from the same source are missing where a step dropped the row."""
    # Rows that share a label may come in another order from another source, even if the indexes are equal.
    if len(rows) and not (same_source and values.index.equals(rows.index)):
        if not (values.index.is_unique and rows.index.is_unique):
            raise _unmatched(argument, "labels repeat within a partition")
        if not same_source and len(lacking := rows.index.difference(values.index, sort=False)):
            raise _unmatched(argument, f"its index lacks {listing(lacking)}")
        values = values.reindex(rows.index)
    return rows.assign(**{name: values.array[: len(rows)]})


def _unmatched(argument: str, reason: str) -> Error:
    return Error(
        f"The Dask Series given as {argument} cannot be matched with the frame's rows: {reason}. Give the "
        'name of a column, or compute the Series from the very frame that you pass, as in 1 / frame["v"], '
        "after any persist() or repartition()."
    )


@dataclass(frozen=True)
class Task:
    """A function that Dask carries whole, and runs on one thread: the scheduler shares out the cores."""

    work: Callable[[Any], Any]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    def run(self, argument: Any) -> Any:
        with as_worker(), serial_blas():
            return self.work(argument)


@dataclass(frozen=True)
class _Outcome:
    """What a task returned or raised.

    A cluster pickles this whole. It would take a bare dict or tuple apart, and change the types within it.
    An exception travels as a result, so that the user gets the first in row order and no worker's log, and
    so that whatever Dask itself raises is known to come from the source or the cluster.
    """

    value: Any = None
    raised: Exception | None = None

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return sizeof(self.value)  # a worker manages its memory by this


def _attempt(task: Task, argument: Any) -> _Outcome:
    """The task's outcome for a partition or a list of results. It has no value if that is empty."""
    try:
        return _Outcome(task.run(argument) if len(argument) else None)
    except Error as error:
        return _Outcome(raised=error.with_traceback(None))
    except Exception as error:
        return _Outcome(raised=error)


def _merged(task: Task, *outcomes: _Outcome) -> _Outcome:
    for outcome in outcomes:
        if outcome.raised is not None:
            return outcome
    return _attempt(task, [outcome.value for outcome in outcomes if outcome.value is not None])


def one_pass(frame: Any, work: Callable[[Table], Any], merge: Merge) -> Any:
    """On the active scheduler, ``work`` on each partition with rows, merged in row order, or None."""
    import dask

    on_partition = dask.delayed(Task(lambda partition: work(Table.of(partition))))
    on_results = dask.delayed(Task(merge))
    try:
        _require_connection()
        level = [dask.delayed(_attempt)(on_partition, part) for part in frame.to_delayed()]
        while len(level) > 1:
            level = [dask.delayed(_merged)(on_results, *level[group]) for group in blocks(len(level), FAN_IN)]
        with serial_blas():  # for the whole pass, or on threads each task would switch it on and off again
            outcome = level[0].compute()
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise Error(
            "Dask could not give the frame's rows, as happens when its files or the cluster that held it are "
            "gone. Check that frame.compute() works, or pass a new frame, as in fit.update(data=frame). "
            f"Dask raised {type(error).__name__}: {error}"
        ) from error
    if outcome.raised is not None:
        raise outcome.raised
    return outcome.value


def _require_connection() -> None:
    """A client that has lost its scheduler would hold the pass for as long as it tries to reconnect."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if getattr(client, "status", "running") != "running":
        raise Error(
            "The Dask client has lost its cluster, so the frame's rows cannot be read. Close the client or "
            "connect a new one. If the frame was persisted, make it again and call fit.update(data=frame)."
        )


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

    __len__ = _column = _select = take = to_pandas = refuse_to_collect

    def __getstate__(self) -> dict[str, Any]:
        # A worker needs only its own partition, and the frame's recipe can be large.
        return self.__dict__ | {"_frame": None, "_fingerprint": None, "_given": {}}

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

        def checked(partition: pd.DataFrame) -> Any:
            table = Table.of(partition)
            if expected is not None:
                expected.checked_total(table)
            return work(table)

        frame, task = self._only(names), Task(checked)
        return frame.map_partitions(task.run, meta=task.run(without_rows(frame)), enforce_metadata=False)


def _column_for(argument: str) -> str:
    return f"({argument})"
