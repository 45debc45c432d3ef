"""The package holds back its own warnings without touching the process's filters."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import formulasmooth as fs
from formulasmooth._base.errors import held_warnings, warn
from formulasmooth._base.threads import run


def test_another_thread_still_warns_while_one_holds_its_warnings():
    with held_warnings() as held, ThreadPoolExecutor(1) as pool, pytest.warns(fs.FitWarning, match="theirs"):
        warn("ours")
        pool.submit(warn, "theirs").result()
    assert held == ["ours"]


def test_the_warnings_of_workers_are_held_too():
    with held_warnings() as held:
        run(warn, ["a", "b", "c"])
    assert sorted(held) == ["a", "b", "c"]


def test_only_warnings_with_the_given_start_are_held():
    with held_warnings() as outer, held_warnings("The fit") as inner:
        warn("The fit is odd.")
        warn("Another thing.")
    assert (inner, outer) == (["The fit is odd."], ["Another thing."])


def test_overlapping_bootstraps_leave_the_filters_as_they_were():
    """The first to start ends first, which is the order that leaves ``catch_warnings`` switched on."""
    fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def bootstrap(began, awaited):
        def statistic(refit):
            if refit is not fit:
                began.set()
                assert awaited.wait(30)
            return refit.sigma

        return fs.bootstrap(fit, statistic, draws=2).draws

    fs.bootstrap(fit, lambda refit: refit.sigma, draws=2)  # any import that adds a filter happens here
    before = list(warnings.filters)
    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(bootstrap, first_began, second_began)
        assert first_began.wait(30)
        second = pool.submit(bootstrap, second_began, first_ended)
        draws = first.result()
        first_ended.set()
        np.testing.assert_array_equal(second.result(), draws)
    assert warnings.filters == before
