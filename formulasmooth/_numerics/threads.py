"""Work in blocks on all cores, with a progress bar once it runs long."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

PROGRESS_AFTER = 2.0  # seconds


def cores() -> int:
    """The number of cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def blocks(n: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` that cover ``range(n)``."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def progress(items: Iterable[T], total: int | None, label: str) -> Iterator[T]:
    """Pass the items on, and show a bar on stderr if they take long: a count, if the total is unknown."""
    began, remaining = time.monotonic(), iter(items)
    for done, item in enumerate(remaining, start=1):
        yield item
        if done != total and time.monotonic() - began > PROGRESS_AFTER:
            from tqdm import tqdm

            yield from tqdm(remaining, desc=label, total=total, initial=done, leave=False)


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy brings its own BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


class _SerialBlas:
    """Holds BLAS to one thread. The setting is process-wide, so the last caller to leave restores it."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.callers = threading.Lock(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self.lock:
            if not self.callers:
                self.limit = _blas().limit(limits=1)
            self.callers += 1
        try:
            yield
        finally:
            with self.lock:
                self.callers -= 1
                if not self.callers:
                    self.limit.restore_original_limits()


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)

_worker = threading.local()


def _mark_worker() -> None:
    _worker.active = True


@contextmanager
def as_worker() -> Iterator[None]:
    """Count this thread as a worker, so that it starts no pool inside another library's."""
    was, _worker.active = getattr(_worker, "active", False), True
    try:
        yield
    finally:
        _worker.active = was


def each(work: Callable[[T], R], items: Sequence[T], label: str = "Fitting") -> Iterator[R]:
    """``map(work, items)`` on a pool of threads, in order, with few results held at once.

    The pool lasts for one call, so it is safe after a fork. Ctrl-C waits only for the items in hand,
    so keep each one short. A call from inside a worker runs in that worker.
    """
    if len(items) < 2 or getattr(_worker, "active", False):
        return map(work, items)
    return progress(_pooled(work, items), len(items), label)


def _pooled(work: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    count = min(cores(), len(items))
    pending: deque[Future[R]] = deque()
    with serial_blas():
        pool = ThreadPoolExecutor(count, initializer=_mark_worker)
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > 2 * count:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def run(work: Callable[[T], object], items: Sequence[T], label: str = "Fitting") -> None:
    """``each``, for work that writes its results in place."""
    deque(each(work, items, label), maxlen=0)
