"""Work in blocks on all cores, with a progress bar once it runs long."""

import os
import sys
import threading
import time
from collections import ChainMap, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

T = TypeVar("T")
R = TypeVar("R")
P = ParamSpec("P")
Merge = Callable[[Any], Any]  # makes one result of a sequence of them

PROGRESS_AFTER = 2.0  # seconds
LONGEST_WAIT = 0.1  # seconds: too short a delay to notice after Ctrl-C
THREADED_WORK = 1e9  # multiplications, which take one core about a twentieth of a second

_worker = threading.local()


def cores() -> int:
    """The number of cores that this process may use. joblib sets ``OMP_NUM_THREADS`` in its workers."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()  # one for each level of nesting
    return min(count, int(asked) or count) if asked.isdecimal() else count


def blocks(n: int, size: int) -> list[slice]:
    """Consecutive slices of at most ``size`` that cover ``range(n)``."""
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def progress(items: Iterable[T], total: int | None, label: str) -> Iterator[T]:
    """Pass the items on, and show a bar on stderr if they take long: a count, if the total is unknown."""
    began, remaining = time.monotonic(), while_wanted(items)
    for done, item in enumerate(remaining, start=1):
        yield item
        # A program with no console, as under pythonw, has no stderr.
        if done != total and time.monotonic() - began > PROGRESS_AFTER and sys.stderr is not None:
            from tqdm import tqdm

            yield from tqdm(remaining, desc=label, total=total, initial=done, leave=False)


def while_wanted(items: Iterable[T]) -> Iterator[T]:
    """Pass the items on until this worker's pool is shut down. Ctrl-C itself reaches only the main thread."""
    ended = getattr(_worker, "ended", None)
    for item in items:
        if ended and ended.is_set():
            raise CancelledError
        yield item


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy brings its own BLAS, which must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _set_threads(counts: dict[Any, int]) -> None:
    # threadpoolctl lets only one thread set OpenBLAS, until that thread leaves a `with` block. This block
    # selects no library, so leaving it restores nothing, and frees another thread to do so later.
    if counts:
        with _blas().select().limit():
            for library, count in counts.items():
                library.set_num_threads(count)


class serial_blas:
    """Holds BLAS to one thread, in a ``with`` block or as a decorator.

    OpenBLAS has one limit for the process, unless it is built on OpenMP, so the last holder restores it.
    Another library, such as MKL, may have a limit for each thread, so the holder that lowers it restores it.
    """

    lock: threading.RLock
    holders: set["serial_blas"]
    shared: dict[Any, int] = {}  # the limits to restore, by library

    @classmethod
    def reset(cls) -> None:
        """Start with no holders, as a forked child must: it has none of its parent's other threads."""
        cls.lock, cls.holders = threading.RLock(), set()

    def __init__(self) -> None:
        self.own: dict[Any, int] = {}
        self.thread = threading.get_ident()

    def __enter__(self) -> None:
        try:
            with self.lock:
                self.holders.add(self)
                threaded = [library for library in _blas().lib_controllers if (library.num_threads or 1) > 1]
                for library in threaded:
                    for_all = library.internal_api == "openblas" and library.threading_layer != "openmp"
                    (self.shared if for_all else self.own)[library] = library.num_threads
                _set_threads(dict.fromkeys(threaded, 1))
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        try:
            self._restore()
        except KeyboardInterrupt:
            self._restore()
            raise

    def _restore(self) -> None:
        with self.lock:
            self.holders.discard(self)
            for counts in [self.own] if self.holders else [self.own, self.shared]:
                _set_threads(counts)
                counts.clear()

    def __call__(self, function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def limited(*args: P.args, **kwargs: P.kwargs) -> R:
            hold = serial_blas()
            try:
                with hold:
                    return function(*args, **kwargs)
            except KeyboardInterrupt:  # Ctrl-C during a last matrix product is raised as __exit__ begins
                hold.__exit__()
                raise

        return limited


serial_blas.reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset)


@contextmanager
def _released() -> Iterator[None]:
    with serial_blas.lock:
        alone = all(hold.thread == threading.get_ident() for hold in serial_blas.holders)
        counts = dict(ChainMap(serial_blas.shared, *(hold.own for hold in serial_blas.holders)))
        _set_threads(counts if alone else {})
    try:
        yield
    finally:
        with serial_blas.lock:
            _set_threads(dict.fromkeys(counts, 1) if alone and serial_blas.holders else {})


def threaded_blas(multiplications: float) -> AbstractContextManager[None]:
    """Gives BLAS its threads back for a large factorisation, unless another thread is at work.

    On smaller matrices they wait for one another longer than they work, and far longer on a busy machine.
    """
    return _released() if multiplications > THREADED_WORK else nullcontext()


@contextmanager
def as_worker() -> Iterator[None]:
    """Count this thread as a worker, so that it starts no pool inside another library's."""
    was, _worker.active = getattr(_worker, "active", False), True
    try:
        yield
    finally:
        _worker.active = was


def each(
    work: Callable[[T], R], items: Sequence[T], label: str = "Fitting", pool: bool = True
) -> Iterator[R]:
    """``map(work, items)`` on a pool of threads, in order, with few results held at once.

    The pool lasts for one call, so it is safe after a fork. Ctrl-C waits for the items in hand, so keep
    each one short, or loop in it through ``progress``. A call from inside a worker runs in that worker.
    Work made of many short NumPy calls is quicker without the ``pool``, whose threads would share one lock.
    """
    if len(items) < 2 or getattr(_worker, "active", False):
        return map(work, items)
    # BLAS is held for each item, and not across a yield: a traceback can keep a generator open for ever.
    work, count = serial_blas()(work), min(cores(), len(items)) if pool else 1
    return progress(_pooled(work, items, count) if count > 1 else map(work, items), len(items), label)


def _result(future: Future[R]) -> R:
    """Wait with a short timeout, repeatedly. With Polars loaded, Ctrl-C cannot end an untimed wait."""
    while not future.done():
        wait([future], LONGEST_WAIT)
    return future.result()


def _pooled(work: Callable[[T], R], items: Sequence[T], count: int) -> Iterator[R]:
    pending: deque[Future[R]] = deque()
    ended = threading.Event()
    pool = ThreadPoolExecutor(count, initializer=lambda: vars(_worker).update(active=True, ended=ended))
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > 2 * count:
                yield _result(pending.popleft())
        while pending:
            yield _result(pending.popleft())
    finally:
        ended.set()
        pool.shutdown(cancel_futures=True)


def exhaust(steps: Iterable[object]) -> None:
    """Run an iterator to its end, and discard what it yields."""
    deque(steps, maxlen=0)


def run(work: Callable[[T], object], items: Sequence[T], label: str = "Fitting") -> None:
    """``each``, for work that writes its results in place."""
    exhaust(each(work, items, label))


def fieldwise(*merges: Merge) -> Callable[[Sequence[Any]], tuple[Any, ...]]:
    """The merge of tuples that has a merge for each field."""
    return lambda parts: tuple(
        merge(values) for merge, values in zip(merges, zip(*parts, strict=True), strict=True)
    )
