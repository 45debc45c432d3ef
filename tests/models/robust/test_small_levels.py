"""An MM-estimate does not follow the outliers of a small level, whatever the seed."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.robust import estimate, model


def levels(rows, bad, noise=1.0, size=30, count=24):
    """Levels of so many rows. In every other level, the first ``bad`` rows are outliers."""
    rng, place = np.random.default_rng(rows), np.arange(count * rows)
    g, x = place // rows, np.tile(np.linspace(-1, 1, rows), count) + 0.1 * rng.normal(size=len(place))
    mean, outlier = x + 3 * rng.normal(size=count)[g], (place % rows < bad) & (g % 2 == 0)
    y = mean + noise * rng.normal(size=len(place)) + size * outlier
    columns = {"g": pd.Categorical(g), "a": pd.Categorical(g // 4), "b": pd.Categorical(g % 4)}
    return pd.DataFrame(columns).assign(x=x, y=y, mean=mean, outlier=outlier)


@pytest.mark.parametrize(
    ("formula", "data"),
    [
        ("y ~ x + g", levels(3, 1, count=48)),
        ("y ~ x + g", levels(3, 1, size=1e7, count=48)),
        ("y ~ x + g", levels(5, 2)),
        ("y ~ x + a * b", levels(3, 1, count=48)),
        ("y ~ x * g", levels(6, 1, size=100, count=40)),
    ],
)
def test_the_outliers_of_every_level_are_rejected(formula, data):
    fit = fs.rlm(formula, data, method="MM")
    assert not fit.robustness[data["outlier"]].any()
    assert np.abs(fit.fitted - data["mean"]).max() < 6


def test_an_exact_fit_passes_through_every_good_row():
    data = levels(3, 1, noise=0)
    with pytest.warns(fs.FitWarning, match="passes through 60 of the 72 rows"):
        assert_allclose(fs.rlm("y ~ x + g", data, method="MM").fitted, data["mean"], atol=1e-8)


@pytest.mark.parametrize("seed", range(4))
def test_a_level_whose_rows_all_disagree_gets_the_middle_one(seed):
    y = np.r_[np.random.default_rng(0).normal(size=30), -20, 50, 400]
    fit = fs.rlm("y ~ g", {"g": ["a"] * 30 + ["b"] * 3, "y": y}, method="MM", seed=seed)
    assert fit.fitted.iloc[-1] == pytest.approx(50)


@pytest.mark.parametrize("seed", [1, 7, 25])
def test_rows_far_out_in_a_predictor_are_not_brought_back(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(3, 20))
    data = pd.DataFrame(x.T, columns=list("abc")).assign(y=x.sum(axis=0) + rng.standard_t(3, 20))
    data.loc[:3, "a"] += 8
    fit = fs.rlm("y ~ a + b + c", data, method="MM")
    monkeypatch.setattr(model, "exchanged", lambda q, y, found: found)
    assert_allclose(fit.coef, fit.update().coef)
    assert fit.coef["a"] > 0.3


def test_loading_repeats_no_search(tmp_path, monkeypatch):
    data = levels(3, 1).assign(w=np.resize([1, 2.0], 72))
    fit = fs.rlm("y ~ x + I(2 * x) + g", data, weights="w", method="MM")
    fit.save(tmp_path / "mm.fit")
    monkeypatch.delattr(estimate, "s_estimate")
    pd.testing.assert_frame_equal(fs.load(tmp_path / "mm.fit").tidy(), fit.tidy(), rtol=1e-9)
