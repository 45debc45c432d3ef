"""Every route to the neighbours, against the definition."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._base import compiling
from formulasmooth._numerics.line import tame
from formulasmooth._smoothing.knn import TunableKnn

N = 150
SHAPES = {
    "uniform": lambda rng, size: rng.uniform(size=size),
    "heavy tails": lambda rng, size: rng.standard_cauchy(size) ** 3,
    "clusters": lambda rng, size: 1e3 * rng.integers(2, size=(size[0], 1)) + 1e-3 * rng.normal(size=size),
    "lattice": lambda rng, size: 0.1 * rng.integers(12, size=size),
    "few values": lambda rng, size: 1.0 * rng.integers(2, size=size),
    "timestamps": lambda rng, size: 1.7e9 + 60.0 * rng.integers(200, size=size),
    "constant": lambda rng, size: np.full(size, 3.0),
    "huge": lambda rng, size: 1e200 * rng.normal(size=size),
}


@pytest.fixture(params=["all distances", "index"])
def route(request, monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", -1 if request.param == "index" else np.inf)


def definition(x, w, at, k, leave_out=False):
    unit = np.abs(x).max()
    sd = np.array([(tame(column) / unit).std() * unit for column in x.T])
    distance = np.linalg.norm((x - at[:, None]) / np.where(np.ptp(x, axis=0) > 0, sd, 1), axis=2)
    if leave_out:
        np.fill_diagonal(distance, np.inf)
    near = w * (distance <= np.sort(distance)[:, [k - 1]] * (1 + 1e-9))
    return near / near.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("d", [1, 3, 12])
@pytest.mark.parametrize("shape", SHAPES)
def test_sums_and_scores_equal_the_definition(route, shape, d):
    rng = np.random.default_rng(d)
    x, at = np.split(SHAPES[shape](rng, (N + 20, d)), [N])
    w, y, noise = rng.lognormal(size=N), rng.normal(size=(N, 2)), rng.uniform(size=N)
    family = TunableKnn(x, w)
    table = family.scores(family.steps(), y)
    assert_allclose(family.scores(family.steps()[:9], y), table[:9], rtol=1e-12, atol=1e-20)
    for k in (1, 8, 70, N - 1):
        smoother, own, new = family.at(k), definition(x, w, x, k), definition(x, w, at, k)
        fitted, variance, hat = smoother.sweep(y, row_variance=noise, hat=True)
        left_out = y - definition(x, w, x, k, leave_out=True) @ y
        assert_allclose(fitted, own @ y, atol=1e-12)
        assert_allclose([variance, hat], [own**2 @ noise, own.diagonal()], rtol=1e-12)
        assert_allclose(smoother.leave_one_out(y, y - fitted, hat), left_out, atol=1e-12)
        assert_allclose(smoother.leave_one_out(-y, fitted - y, hat), -left_out, atol=1e-12)
        assert_allclose(smoother.apply(y, at), new @ y, atol=1e-12)
        assert_allclose(smoother.variance(at, noise), new**2 @ noise, rtol=1e-12)
        score = [hat.sum(), np.sum(w @ (y - fitted) ** 2), np.sum(w @ left_out**2), hat.max()]
        assert_allclose(table[k - 1], score, rtol=1e-10, atol=1e-20)


@pytest.mark.parametrize("d", [1, 2])
def test_one_huge_value_costs_other_neighbourhoods_no_digits(route, d):
    rng = np.random.default_rng(0)
    x, w, y = rng.uniform(size=(N, d)), np.ones(N), rng.normal(size=N)
    first = x[:, 0].argmin()
    w[first], y[first] = 1e18, 1e25
    smoother = TunableKnn(x, w).at(5)
    fitted, _, hat = smoother.sweep(y, hat=True)
    assert_allclose(fitted, definition(x, w, x, 5) @ y, rtol=1e-11)
    left_out = y - definition(x, w, x, 5, leave_out=True) @ y
    assert_allclose(smoother.leave_one_out(y, y - fitted, hat), left_out, rtol=1e-11)


@pytest.mark.parametrize("d", [1, 2, 12])
def test_a_point_immensely_far_away_ties_with_every_row(route, d):
    x, y = np.random.default_rng(0).uniform(size=(N, d)), np.arange(N, dtype=float)
    at = np.array([[1e300] * d, [-1e14] * d])
    assert_allclose(TunableKnn(x, np.ones(N)).at(3).apply(y, at), y.mean())


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a + b"])
def test_k_of_n_is_the_mean_and_leaves_out_to_the_mean_of_the_rest(route, formula):
    d = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=["a", "b", "y"])
    fit = fs.knn(formula, d, k=40)
    assert_allclose(fit.fitted, d.y.mean())
    assert_allclose(fit.loo_residuals, d.y - (d.y.sum() - d.y) / 39)


@pytest.mark.parametrize("columns", [["a"], ["a", "b"]])
def test_many_rows_on_few_values_get_their_group_means(columns):
    rng = np.random.default_rng(0)
    d = pd.DataFrame(rng.integers(4, size=(100_000, 2)), columns=["a", "b"])
    d["y"] = d.a**2 + d.b + rng.normal(size=len(d))
    fit = fs.knn("y ~ " + " + ".join(columns), d)
    assert_allclose(fit.fitted, d.groupby(columns).y.transform("mean"), atol=1e-10)
    assert fit.edf == pytest.approx(4 ** len(columns))


def test_windows_join_up_across_blocks():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(70_000, 1)).round(4), rng.normal(size=70_000)
    smoother = TunableKnn(x, np.ones(len(y))).at(300)
    some = np.argsort(x[:, 0])[[0, 32_767, 32_768, 65_535, 65_536, -1]]
    assert_allclose(smoother.apply(y)[some], smoother.matrix(x[some]) @ y, atol=1e-13)
