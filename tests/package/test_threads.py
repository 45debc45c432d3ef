import multiprocessing
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info

import formulasmooth as fs
from formulasmooth._numerics import threads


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
