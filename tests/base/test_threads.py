import multiprocessing
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import formulasmooth as fs
from formulasmooth._base import threads
from formulasmooth._numerics import Elimination


def hat_values(model):
    x = np.random.default_rng(0).normal(size=100_000)
    return getattr(fs, model)("y ~ x", pd.DataFrame({"x": x, "y": np.sin(9 * x)})).hatvalues.to_numpy()


@pytest.mark.parametrize("model", ["lm", "loess"])
def test_concurrent_fits_agree_and_leave_blas_as_it_was(model):
    want, before = hat_values(model), threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        for got in pool.map(hat_values, [model] * 8):
            assert_array_equal(got, want)
    assert threadpool_info() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("model", ["lm", "loess"])
def test_a_forked_child_can_fit(model):
    want = hat_values(model)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(hat_values, [model]).get(60), want)


def test_ctrl_c_leaves_the_remaining_work_undone():
    started = []

    def work(item):
        started.append(item)
        if item == 3:
            signal.raise_signal(signal.SIGINT)
        time.sleep(0.01)

    with pytest.raises(KeyboardInterrupt):
        threads.run(work, range(10_000))
    assert len(started) < 1000


@pytest.mark.parametrize(("delay", "shown"), [(0, True), (1e6, False)])
def test_only_long_work_shows_a_bar(delay, shown, monkeypatch, capsys):
    monkeypatch.setattr(threads, "PROGRESS_AFTER", delay)
    assert list(threads.each(abs, range(-20, 0), "Counting")) == list(range(20, 0, -1))
    assert ("Counting" in capsys.readouterr().err) == shown


def test_work_of_unknown_length_shows_a_count_and_no_estimate(monkeypatch, capsys):
    monkeypatch.setattr(threads, "PROGRESS_AFTER", 0)
    assert list(threads.progress(range(5), None, "Counting")) == list(range(5))
    shown = capsys.readouterr().err
    assert "Counting: 1it" in shown and "%" not in shown


def test_long_work_needs_no_stderr(monkeypatch):
    monkeypatch.setattr(threads, "PROGRESS_AFTER", 0)
    monkeypatch.setattr(sys, "stderr", None)
    assert list(threads.progress(range(5), 5, "Counting")) == list(range(5))


def blas_threads(_=None):
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


@pytest.fixture
def two_threads(monkeypatch):
    """A pool of two, and BLAS at two threads with no thread in control of it."""
    monkeypatch.setattr(threads, "cores", lambda: 2)
    before = {library: library.num_threads for library in threads._blas().lib_controllers}
    threads._set_threads(dict.fromkeys(before, 2))
    if not before:
        pytest.skip("this BLAS has no limit to set")
    yield
    threads._set_threads(before)


def test_the_last_of_two_overlapping_holders_restores_blas(two_threads):
    first, second = threads.serial_blas(), threads.serial_blas()
    with ThreadPoolExecutor(1) as other:
        other.submit(first.__enter__).result()
        with second:
            other.submit(first.__exit__).result()
            assert blas_threads() == {1}
        assert blas_threads() == {2}
        with threadpool_limits(1):  # the user can still set a limit, and it outlasts our work
            threads.run(abs, range(4))
            assert blas_threads() == {1}


def test_every_call_and_property_holds_blas(two_threads, monkeypatch):
    data, seen = fs.datasets.load("mtcars"), []
    fit = fs.lmer("mpg ~ wt + (1 | cyl)", data)
    variances = Elimination.unit_variances
    monkeypatch.setattr(
        Elimination, "unit_variances", lambda *own: seen.append(blas_threads()) or variances(*own)
    )
    _ = fit.hatvalues, fit.predict(data, interval="confidence"), fs.compare(fit, fit.update(". ~ . + hp"))
    assert len(seen) > 2 and set.union(*seen) == {1}
    assert blas_threads() == {2}


def test_only_a_large_factorisation_outside_a_pool_gets_the_threads_back(two_threads):
    def during(work):
        with threads.threaded_blas(work):
            return blas_threads()

    with threads.serial_blas():
        assert [during(1e3), during(1e12), blas_threads()] == [{1}, {2}, {1}]
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(during, 1e12).result() == {1}
    assert [during(1e12), blas_threads()] == [{2}, {2}]


def test_ctrl_c_restores_blas_while_its_traceback_lives(two_threads):
    results = threads.each(blas_threads, range(3))
    with pytest.raises(KeyboardInterrupt):
        for seen in results:
            assert seen == {1}
            raise KeyboardInterrupt
    deadline = time.monotonic() + 30
    while blas_threads() != {2} and time.monotonic() < deadline:  # the items in hand are ending
        time.sleep(0.01)
    assert blas_threads() == {2}


def test_a_limit_for_each_thread_is_set_in_each_worker(two_threads, monkeypatch):
    class Mkl(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    mkl = Mkl()
    controller = SimpleNamespace(lib_controllers=[mkl], select=threads._blas().select)
    with monkeypatch.context() as patch:
        patch.setattr(threads, "_blas", lambda: controller)
        with threads.serial_blas():
            assert set(threads.each(lambda _: mkl.num_threads, range(8))) == {1}
    assert mkl.num_threads == 4


@pytest.mark.parametrize("limit", ["1", "1,4"])
def test_a_limit_of_one_thread_starts_no_pool(limit, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", limit)
    assert set(threads.each(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}


@pytest.mark.skipif(sys.platform == "win32", reason="needs pthread_kill")
def test_ctrl_c_stops_a_long_item_between_its_steps(two_threads):
    pytest.importorskip("polars")  # its signal handler resumes a wait that Ctrl-C would have ended
    steps = []

    def work(item):
        for step in threads.progress(range(5000), 5000, "Stepping"):
            steps.append(step)
            if (item, step) == (0, 20):
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        threads.run(work, range(2))
    assert len(steps) < 5000
