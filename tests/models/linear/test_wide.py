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
    monkeypatch.setattr(qr, "MOST_INFLATION", 0)  # so that every fit is by reflections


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
