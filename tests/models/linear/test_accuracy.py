"""Ill-conditioned problems against their exact solutions, and the rule for aliased columns."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.linear import lm
from formulasmooth._numerics import qr

exactly = np.vectorize(Fraction, otypes=[object])


def exact_inverse(a):
    a = np.hstack([a, exactly(np.eye(len(a)))])
    for j in range(len(a)):
        a[j] /= a[j, j]
        for i in set(range(len(a))) - {j}:
            a[i] -= a[i, j] * a[j]
    return a[:, len(a) :]


def exact_fit(x, y, w):
    """Coefficients and hat values of the float64 problem, in rational arithmetic."""
    x, y, w = exactly(x), exactly(y), exactly(w)
    gain = exact_inverse((x.T * w) @ x) @ (x.T * w)
    return (gain @ y).astype(float), (x * gain.T).sum(axis=1).astype(float)


def powers(degree):
    return "y ~ " + " + ".join(f"I(x**{k})" for k in range(1, degree + 1))


@pytest.mark.filterwarnings("ignore:R would drop")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("block", [2048, 1])
@pytest.mark.parametrize(
    ("low", "high", "degree", "noise"),
    [(0, 20, 5, 1e7), (1, 3, 7, 1.0), (1990, 2020, 3, 1e-3), (-9, -3, 10, 1e-2), (100, 101, 4, 10.0)],
)
def test_ill_conditioned_polynomials_get_fourteen_digits(
    low, high, degree, noise, block, weighted, monkeypatch
):
    monkeypatch.setattr(qr, "BLOCK_ROWS", block)
    rng = np.random.default_rng(degree)
    x = rng.uniform(low, high, 60)
    d = pd.DataFrame({"x": x, "y": np.polyval(np.ones(degree + 1), x) + noise * rng.normal(size=60)})
    w = rng.uniform(0.1, 5, 60) if weighted else np.ones(60)
    want, _ = exact_fit(fs.model_matrix(powers(degree), d).to_numpy(), d.y.to_numpy(), w)
    assert_allclose(fs.lm(powers(degree), d, weights=w).coef, want, rtol=1e-14)


def test_a_well_conditioned_fit_is_not_refined(monkeypatch):
    monkeypatch.setattr(lm, "gradient", lambda *_, **__: pytest.fail("refined"))
    assert fs.lm("mpg ~ wt + hp", fs.datasets.load("mtcars")).coef["wt"] == pytest.approx(-3.87783074)


def test_a_timestamp_keeps_its_column_and_its_digits():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"t": 1.7e9 + rng.integers(0, 50, 30), "y": rng.normal(size=30)})
    with pytest.warns(fs.FitWarning, match="R would drop t"):
        fit = fs.lm("y ~ t", d)
    coefficients, hat = exact_fit(np.c_[np.ones(30), d.t], d.y.to_numpy(), np.ones(30))
    assert_allclose(fit.coef, coefficients, rtol=1e-14)
    assert_allclose(fit.hatvalues, hat, rtol=1e-12)


@pytest.mark.filterwarnings("ignore:R would drop")
def test_a_difference_of_large_columns_is_aliased():
    rng = np.random.default_rng(1)
    start, duration = 1.7e9 + rng.uniform(0, 1e6, 200), rng.uniform(0, 60, 200)
    d = pd.DataFrame(
        {"start": start, "end": start + duration, "duration": duration, "y": rng.normal(size=200)}
    )
    assert fs.lm("y ~ start + end + duration", d).coef.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("dtype", ["float32", "Float32", "float32[pyarrow]"])
def test_single_precision_inputs_are_judged_by_their_own_rounding(dtype):
    rng = np.random.default_rng(2)
    d = pd.DataFrame(rng.uniform(1, 9, (500, 3)), columns=["a", "b", "y"])
    d = d.assign(total=d.a + d.b).astype(dtype)
    assert fs.lm("y ~ a + b + total", d).coef.isna().tolist() == [False, False, False, True]


@pytest.mark.parametrize("seed", range(20))
def test_the_later_of_dependent_columns_is_dropped(seed):
    rng = np.random.default_rng(seed)
    x, dependent = np.empty((40, 9)), np.append(False, rng.random(8) < 0.4)
    for j in range(9):
        mix = x[:, :j] @ rng.integers(-2, 3, j)
        x[:, j] = mix if dependent[j] else rng.normal(size=40) + rng.choice([0, 100])
    d = pd.DataFrame(x * 10.0 ** rng.integers(-30, 30, 9)).add_prefix("x").assign(y=rng.normal(size=40))
    fit, without = fs.lm("y ~ .", d), fs.lm("y ~ .", d.loc[:, [*~dependent, True]])
    assert fit.coef.isna().tolist() == [False, *dependent]
    assert_allclose(fit.tidy().dropna(), without.tidy(), rtol=1e-7)
    assert_allclose(fit.hatvalues, without.hatvalues, rtol=1e-8)


def test_a_wide_factor_in_many_blocks_equals_the_dense_solution():
    rng = np.random.default_rng(3)
    n = 9000
    g = rng.integers(150, size=n)
    d = pd.DataFrame({"x": rng.normal(2000, 3, n), "g": pd.Categorical(g), "region": pd.Categorical(g // 50)})
    d = d.assign(y=g / 10 + d.x + rng.normal(size=n), w=rng.uniform(1, 3, n))
    fit = fs.lm("y ~ x + g + region", d, weights="w")
    root = np.sqrt(d.w.to_numpy())
    q, r = np.linalg.qr(fs.model_matrix("~ x + g", d).to_numpy() * root[:, None])
    assert list(fit.coef.index[fit.coef.isna()]) == ["region1", "region2"]
    assert_allclose(fit.coef.dropna(), np.linalg.solve(r, q.T @ (root * d.y.to_numpy())), atol=1e-7)
    assert_allclose(fit.hatvalues, (q**2).sum(axis=1), rtol=1e-8)
    gain = np.linalg.solve(r, q.T * (root * fit.residuals.to_numpy()))
    assert_allclose(fit.tidy(cov="HC0")["std_error"].dropna(), np.linalg.norm(gain, axis=1), rtol=1e-7)


def test_factors_of_parts_merge_into_that_of_the_whole():
    rng = np.random.default_rng(4)
    x, y = np.c_[np.ones(90), 1e6 + np.sort(rng.normal(size=90)), rng.normal(size=90)], rng.normal(size=90)
    parts = [qr.reduce(x[rows], y[rows], intercept=True) for rows in np.split(np.arange(90), [0, 2, 50])]
    whole = qr.reduce(x, y, intercept=True)
    merged = qr.merge(parts).about(whole.shift)
    assert merged.n == 90
    assert_allclose(np.abs(merged.triangle), np.abs(whole.triangle), atol=1e-12)


@pytest.mark.filterwarnings("ignore:R would drop")
@pytest.mark.parametrize(("low", "high", "degree"), [(0, 20, 5), (1, 3, 7), (1990, 2020, 3)])
def test_a_few_rows_of_the_hat_matrix_are_as_accurate_as_its_diagonal(low, high, degree):
    rng = np.random.default_rng(degree)
    d = pd.DataFrame({"x": rng.uniform(low, high, 40), "y": rng.normal(size=40)})
    x = exactly(fs.model_matrix(powers(degree), d).to_numpy())
    want = (x @ exact_inverse(x.T @ x) @ x.T).astype(float)
    fit = fs.lm(powers(degree), d)
    diagonal_error = np.abs(fit.hatvalues - want.diagonal()).max()
    assert_allclose(fit.smoother_matrix(d[:3]), want[:3], rtol=0, atol=min(3 * diagonal_error, 1e-8))
