"""Many nearly orthogonal columns are reduced by their cross-products, as accurately as by reflections."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._numerics import qr
from formulasmooth._numerics.rank import solve, unshift

N, P = 2200, 260


def columns(correlation=0.0):
    rng = np.random.default_rng(0)
    x = (1 - correlation) ** 0.5 * rng.normal(size=(N, P)) + correlation**0.5 * rng.normal(size=(N, 1))
    x = (x + 3) * 10.0 ** rng.integers(-3, 4, P)
    x[:, 0] = 1
    return x, x @ (rng.normal(size=P) / x.max(axis=0)), rng


@pytest.fixture
def taken(monkeypatch):
    """Whether each reduction was by cross-products."""
    found, inner = [], qr._by_cross_products

    def watched(*arguments):
        factor = inner(*arguments)
        found.append(factor is not None)
        return factor

    monkeypatch.setattr(qr, "_by_cross_products", watched)
    return found


@pytest.mark.parametrize(("correlation", "noise"), [(0, 1), (0.6, 1), (0.5, 1e-7)])
def test_cross_products_are_as_accurate_as_reflections(correlation, noise, taken):
    x, mean, rng = columns(correlation)
    y, w = mean + noise * rng.normal(size=N), rng.uniform(0.5, 2, N)
    quick, plain = (solve(qr.reduce(x, y, w, intercept=True, order=rows)) for rows in (None, np.arange(N)))
    assert taken == [True]
    terms = [unshift(fit.coefficients(), fit.factor.shift)[:, 0] * x.max(axis=0) for fit in (quick, plain)]
    assert_allclose(*terms, rtol=0, atol=5e-13)
    assert_allclose(quick.rss, plain.rss, rtol=1e-14 / noise)
    assert_allclose(*(np.square(fit.inverse).sum(axis=1) for fit in (quick, plain)), rtol=2e-14)


@pytest.mark.parametrize(
    "fault", ["aliased", "collinear later", "nearly constant sum", "huge", "tiny", "huge response"]
)
def test_other_columns_are_left_to_reflections(fault, taken):
    x, y, _ = columns()
    if fault == "aliased":
        x[:, 9] = x[:, 3] - x[:, 4]
    if fault == "collinear later":
        x[-1, 3:5] = 1e6 * x[:, 3:5].max(axis=0)
    if fault == "nearly constant sum":  # no one column is well predicted by the others
        z = (x[:, 1:] - x[:, 1:].mean(axis=0)) / x[:, 1:].std(axis=0)
        x[:, 1:] = z - 0.94 * z.mean(axis=1, keepdims=True)
    x[:, 7] *= {"huge": 1e170, "tiny": 1e-170}.get(fault, 1)
    factor = qr.reduce(x, y * (1e170 if fault == "huge response" else 1), intercept=True)
    assert taken == [False]
    assert np.isfinite(factor.triangle).all()


def test_a_wide_fit_has_the_hat_values_and_sums_of_squares_of_its_definition(taken):
    x, mean, rng = columns(0.3)
    y = mean + rng.normal(size=N)
    fit = fs.lm("y ~ .", pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=y))
    q = np.linalg.qr(x)[0]
    assert taken == [True]
    assert_allclose(fit.hatvalues, np.square(q).sum(axis=1), rtol=1e-12)
    assert_allclose(fs.anova(fit)["sum_sq"].iloc[:-1], (y @ q[:, 1:]) ** 2, rtol=1e-8)
