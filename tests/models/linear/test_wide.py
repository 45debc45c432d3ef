"""A wide fit works in short steps, which show progress and let Ctrl-C through."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._base import threads
from formulasmooth._numerics import qr


@pytest.fixture
def short_steps(monkeypatch):
    monkeypatch.setattr(qr, "LONGEST_CALL", 100)
    monkeypatch.setattr(qr, "PANEL", 4)


@pytest.mark.parametrize("shape", [(60, 41), (40, 40), (9, 41), (3, 21)])
def test_panels_give_the_triangle(shape, short_steps):
    a = np.random.default_rng(0).normal(size=shape)
    a[:, 5] = 0
    assert_allclose(qr.triangle_of(a.copy()), np.linalg.qr(a, "r"), atol=1e-12)


def test_a_wide_fit_shows_progress(short_steps, monkeypatch, capsys):
    monkeypatch.setattr(threads, "PROGRESS_AFTER", 0)
    d = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 30))).add_prefix("x")
    fit, x = fs.lm("x0 ~ 0 + .", d), d.to_numpy()[:, 1:]
    assert_allclose(fit.coef, np.linalg.lstsq(x, d.x0)[0])
    assert_allclose(fit.vcov(), fit.sigma**2 * np.linalg.inv(x.T @ x), atol=1e-14)
    shown = capsys.readouterr().err
    assert "Factorising" in shown and "Inverting" in shown


def test_a_wide_fit_has_the_hat_values_and_sums_of_squares_of_its_definition():
    rng, n = np.random.default_rng(0), 2500
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 270)) + rng.normal(size=(n, 1))])
    y = x @ rng.normal(size=271) + rng.normal(size=n)
    fit = fs.lm("y ~ .", pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=y))
    q = np.linalg.qr(x)[0]
    assert_allclose(fit.hatvalues, np.square(q).sum(axis=1), rtol=1e-12)
    assert_allclose(fs.anova(fit)["sum_sq"].iloc[:-1], (y @ q[:, 1:]) ** 2, rtol=1e-8)
