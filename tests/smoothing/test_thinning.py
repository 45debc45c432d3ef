"""Simulations on a sample of the rows give what all the rows give."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.gam.inference import tail
from formulasmooth._smoothing import bands, basis
from formulasmooth._tools.inference import curve_test

N = 70_000
FITS = {
    "loess": lambda data: fs.loess("y ~ x", data, weights="w"),
    "locpoly": lambda data: fs.locpoly("y ~ x", data, bandwidth=1, weights="w"),
    "spline": lambda data: fs.smooth_spline("y ~ x", data, edf=6, weights="w"),
    "knn": lambda data: fs.knn("y ~ x", data, k=9000, weights="w"),
    "by level": lambda data: fs.loess("y ~ x + g", data, span=1, degree=1),
}


def skewed(n=N):
    rng = np.random.default_rng(0)
    x = np.sort(10 * rng.beta(0.7, 6, n))
    columns = {"x": x, "g": np.resize(["a", "b"], n), "w": rng.uniform(1, 2, n)}
    return pd.DataFrame(columns).assign(y=x + rng.normal(size=n))


@pytest.mark.parametrize("name", FITS)
def test_the_sample_has_the_covariance_of_the_fits(name):
    state = FITS[name](skewed())._state
    [thin], order = bands.thinned([state.smoother], np.arange(N), state.rows.hat)
    assert len(order) < N / 2
    at = state.smoother.points[[0, N // 3, N // 2, N - 900, N - 30, N - 1]]
    got, want = ((rows := each.matrix(at)) / each.weights @ rows.T for each in (thin, state.smoother))
    scale = np.sqrt(np.outer(want.diagonal(), want.diagonal()))
    assert_allclose(got / scale, want / scale, atol=0.1)


def test_all_rows_are_kept_where_a_fit_in_a_gap_rests_on_few():
    x = np.r_[np.linspace(0, 1, N), np.linspace(2, 3, N)]
    data = pd.DataFrame({"x": x, "y": np.sin(1e4 * x)})
    state = fs.locpoly("y ~ x", data, bandwidth=0.4, kernel="tricube", degree=0)._state
    arguments = [state.smoother], np.arange(2 * N), state.rows.hat
    assert len(bands.thinned(*arguments)[1]) < N
    assert len(bands.thinned(*arguments, np.array([[1.4 - 5 / N]]))[1]) == 2 * N


@pytest.mark.parametrize("n", [2000, 3000, 4000, 5000, 130_000])
def test_the_p_value_of_a_curve_is_near_the_exact_one_with_the_fewest_probes(n, monkeypatch):
    monkeypatch.setattr(curve_test, "PROBE_WORK", 0)
    data = skewed(n)
    noise = data["y"] - data["x"]
    noise -= fs.smooth_spline("y ~ x", data.assign(y=noise), edf=30).fitted
    bend = fs.lm("sin(x) ~ x", data).residuals
    data["y"] = data["x"] + noise + 4.3 * bend / np.linalg.norm(bend)
    curve = fs.smooth_spline("y ~ x", data, edf=8)
    test = fs.anova(fs.lm("y ~ x", data), curve).iloc[1]
    smoother = curve._state.smoother
    path = smoother.inverse.path
    shrunk = (path.lengths**2 / path.precision(smoother.penalty))[2:]
    ratio, left = test["sum_sq"] / curve.deviance, (1 - shrunk) ** 2
    # Both sums of squares are weighted sums of the same chi-squares.
    exact = tail(0, -np.r_[ratio * left - (1 - left), np.full(n - 2 - len(left), ratio)])
    assert 0.001 < exact < 0.05
    assert_allclose(test["p_value"], exact, rtol=0.25)


def test_a_wide_model_matrix_is_never_held_whole(monkeypatch):
    state = fs.lm("y ~ x + g", skewed())._state
    arguments = [state.smoother], np.arange(N), state.rows.hat
    assert len(bands.thinned(*arguments)[1]) < N
    monkeypatch.setattr(basis, "MOST_THINNED", 2 * bands.FEWEST_KEPT, raising=False)
    assert len(bands.thinned(*arguments)[1]) == N
