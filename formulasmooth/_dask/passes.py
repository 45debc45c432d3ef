"""One pass over a Dask frame, on the active scheduler: work on each partition, then a tree of merges."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from formulasmooth._base import Error, Merge, blocks, serial_blas
from formulasmooth._base.threads import as_worker
from formulasmooth._formula import Table

FAN_IN = 8  # results that one task merges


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

    def on_frame(self, partition: pd.DataFrame) -> Any:
        return self.run(Table.of(partition))


@dataclass(frozen=True)
class _Outcome:
    """What a task returned or raised.

    A cluster pickles this whole. It would take a bare dict or tuple apart, and change the types within it.
    An exception travels as a result, so that the user gets the first in row order and no worker's log, and
    so that whatever Dask itself raises is known to come from the source or the cluster.
    """

    value: Any = None
    raised: Exception | None = None

    @classmethod
    def of(cls, work: Callable[[Any], Any], argument: Any) -> "_Outcome":
        try:
            return cls(work(argument) if len(argument) else None)
        except Error as error:
            return cls(raised=error.with_traceback(None))
        except Exception as error:
            return cls(raised=error)

    def __sizeof__(self) -> int:
        from dask.sizeof import sizeof

        return sizeof(self.value)  # a worker manages its memory by this


def _reduced(task: Task, partition: pd.DataFrame) -> _Outcome:
    return _Outcome.of(task.on_frame, partition)


def _merged(task: Task, *outcomes: _Outcome) -> _Outcome:
    for outcome in outcomes:
        if outcome.raised is not None:
            return outcome
    return _Outcome.of(task.run, [outcome.value for outcome in outcomes if outcome.value is not None])


def one_pass(frame: Any, work: Callable[[Table], Any], merge: Merge) -> Any:
    """The results of ``work`` on the partitions that have rows, merged in row order, or None."""
    import dask

    on_partition, on_results = dask.delayed(Task(work)), dask.delayed(Task(merge))
    try:
        _require_connection()
        level = [dask.delayed(_reduced)(on_partition, part) for part in frame.to_delayed()]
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
