"""The smoothing spline on arrays: both solvers against the textbook formula and against their own rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline
from support import reference

from formulasmooth._models.spline import model as spline
from formulasmooth._models.spline.model import TunableSpline, knot_count
from formulasmooth._smoothing.protocol import Smoother, Tunable

SHAPES = {
    "uniform": lambda rng, n: rng.uniform(size=n),
    "skewed": lambda rng, n: np.exp(2 * rng.normal(size=n)),
    "tied": lambda rng, n: rng.integers(12, size=n).astype(float),
    "nearly tied": lambda rng, n: rng.integers(12, size=n) + 1e-5 * rng.normal(size=n),
    "outlier": lambda rng, n: np.append(rng.uniform(size=n - 1), 1e3),
    "timestamps": lambda rng, n: 1.7e9 + rng.integers(5000, size=n),
}


@pytest.fixture(params=["dense", "chain"])
def solver(request, monkeypatch):
    monkeypatch.setattr(spline, "MOST_DENSE", 10**6 if request.param == "dense" else 0)


def test_the_default_knot_count_is_rs():
    want = reference("spline")
    assert [knot_count(int(m)) for m in want["distinct"]] == want["counts"]


def test_with_all_knots_it_minimises_the_penalised_sum_of_squares(solver):
    rng = np.random.default_rng(0)
    x, y, w = np.r_[0, np.sort(rng.uniform(size=28)), 1], rng.normal(size=30), rng.uniform(0.5, 2, 30)
    fit, want = TunableSpline(x[:, None], w, "all").at(1e-4), make_smoothing_spline(x, y, w / w.mean(), 1e-4)
    at = np.linspace(0, 1, 41)
    assert_allclose(fit.apply(y, at[:, None]), want(at), atol=1e-8)
    assert_allclose(fit.derivative().apply(y, at[:, None]), want(at, 1), atol=1e-7)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("knots", [7, "all"])
def test_a_sweep_and_a_score_equal_the_rows(solver, shape, knots):
    rng = np.random.default_rng(1)
    x, y = SHAPES[shape](rng, 60)[:, None], rng.normal(size=(60, 2))
    w, noise = rng.uniform(0.1, 5, (2, 60))
    at = np.linspace(1.5 * x.min() - x.max() / 2, 1.5 * x.max() - x.min() / 2, 9)[:, None]
    family = TunableSpline(x, w, knots)
    fit = family.at(1e-6)
    for smoother, points, hat in [(fit, None, True), (fit, at, False), (fit.derivative(), at, False)]:
        got, want = smoother.sweep(y, points, noise, hat), Smoother.sweep(smoother, y, points, noise, hat)
        assert_allclose(got.values, want.values, atol=1e-9 * np.abs(want.values).max())
        assert_allclose(np.r_[got.variance, got.hat], np.r_[want.variance, want.hat], rtol=1e-7)
    assert_allclose(family.score(1e-6, y, per_row=False)[:2], family.score(1e-6, y)[:2], rtol=1e-9)


def test_runs_of_rows_give_what_one_run_does(monkeypatch):
    rng = np.random.default_rng(2)
    x, y, w = rng.integers(40, size=(500, 1)) ** 2.0, rng.normal(size=500), rng.uniform(1, 2, 500)
    want = TunableSpline(x, w, 9).at(1e-3).sweep(y, row_variance=w, hat=True)
    monkeypatch.setattr("formulasmooth._models.spline.dense.BLOCK_ROWS", 37)
    assert_allclose(TunableSpline(x, w, 9).at(1e-3).sweep(y, row_variance=w, hat=True), want, rtol=1e-9)


def test_a_hundred_thousand_knots_keep_their_digits():
    rng = np.random.default_rng(3)
    x, w = rng.uniform(size=(100_000, 1)), np.ones(100_000)
    y = np.sin(6 * x[:, 0]) + rng.normal(size=len(x))
    every, few = (TunableSpline(x, w, knots).at(1.0) for knots in ("all", 300))
    assert_allclose(every.apply(3 * x[:, 0]), 3 * x[:, 0], atol=1e-10)
    got, want = (fit.sweep(y, row_variance=w, hat=True) for fit in (every, few))
    assert_allclose(got.values, want.values, atol=1e-5)
    assert_allclose([got.hat, got.variance], [want.hat, want.variance], rtol=1e-5)


@pytest.mark.parametrize("penalty", [1e-6, 1e-3, 10])
def test_a_small_search_scores_as_a_whole_fit_does(penalty):
    rng = np.random.default_rng(0)
    x, weights, y = rng.exponential(size=(90, 1)).round(1), rng.uniform(1, 9, 90), rng.normal(7, size=(90, 2))
    tunable = TunableSpline(x, weights)
    assert tunable.score(penalty, y) == pytest.approx(Tunable.score(tunable, penalty, y), rel=1e-8)
