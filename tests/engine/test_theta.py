"""Theta and the coefficients are found together, from a sample's fit if the rows are many."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._engine import rows
from formulasmooth._engine.scoring import Scoring
from formulasmooth._models.absorbed.scoring import ProfiledScoring


def counts(n, theta=2):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=n), np.arange(n) // 3
    y = rng.poisson(rng.gamma(theta, np.exp(5 + x / 2) / theta))
    return pd.DataFrame({"y": y, "x": x, "g": g, "w": rng.integers(1, 4, n), "rare": np.arange(n) == 1})


def spy(monkeypatch, owner):
    """The number of rows in each pass of Newton's method."""
    sizes, original = [], owner.with_theta
    monkeypatch.setattr(
        owner, "with_theta", lambda own, *more: sizes.append(own.rows.totals.n) or original(own, *more)
    )
    return sizes


@pytest.mark.parametrize(
    "right", ["x + offset(x / 4)", "x + I(2 * x)", "x + rare", "I(x + 300) + I((x + 300)**2)"]
)
def test_a_sample_changes_only_the_speed(right, monkeypatch):
    data = counts(6000)
    want = fs.glm(f"y ~ {right}", data, "negative_binomial", weights="w")
    monkeypatch.setattr(rows, "PILOT_ROWS", 1000)
    sizes = spy(monkeypatch, Scoring)
    got = fs.glm(f"y ~ {right}", data, "negative_binomial", weights="w")
    assert 1000 in sizes and sizes.count(6000) <= 4
    assert got.theta == pytest.approx(want.theta, rel=1e-8)
    assert ((got.coef - want.coef).abs() / want.tidy()["std_error"].to_numpy()).max() < 2e-7
    assert str(got.summary()) == str(want.summary())


def test_absorbed_effects_move_with_theta_so_that_few_steps_are_needed(monkeypatch):
    data, sizes = counts(150), spy(monkeypatch, ProfiledScoring)
    absorbed = fs.glm("y ~ x | g", data, "negative_binomial")
    assert 0 < len(sizes) <= 6
    dummies = fs.glm("y ~ x + factor(g)", data, "negative_binomial")
    assert_allclose([absorbed.theta, absorbed.coef["x"]], [dummies.theta, dummies.coef["x"]], rtol=1e-7)


def test_counts_with_no_overdispersion_stop_short_of_an_infinite_theta(monkeypatch):
    data = counts(150).assign(y=np.random.default_rng(1).binomial(8, 0.4, 150))
    passes = spy(monkeypatch, Scoring)
    with pytest.warns(fs.FitWarning, match="theta is infinite"):
        fit = fs.glm("y ~ x", data, "negative_binomial")
    assert_allclose(fit.coef, fs.glm("y ~ x", data, "poisson").coef, rtol=1e-10)
    assert 0 < len(passes) <= 9
