"""Factors that are nested or nearly so have a sparse factor, which gives the fit of one dense block."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._numerics import BlockColumns, GroupColumns, group_columns, products


def pupils(schools, movers):
    rng = np.random.default_rng(0)
    room = rng.integers(3 * schools, size=12 * schools)
    school, x = room // 3, rng.normal(size=len(room))
    school[:movers] = rng.integers(schools, size=movers)
    mean = x * rng.normal(1, 0.5, schools)[school] + rng.normal(size=schools)[school] + np.sin(room)
    columns = {"room": room, "school": school, "x": x, "y": mean + rng.normal(size=len(room))}
    return pd.DataFrame(columns).assign(passed=lambda data: data["y"] > 0)


def numbers(fit, new):
    effects = [table.to_numpy().ravel() for table in fit.random_effects(se=True).values()]
    limits = fit.predict(new, interval="confidence", new_levels=True).to_numpy().ravel()
    return np.concatenate([fit.tidy().to_numpy().ravel(), [fit.edf, fit.aic], limits, *effects])


@pytest.mark.parametrize(
    "model",
    [
        lambda data: fs.lmer("y ~ x + (1 | school / room)", data),
        lambda data: fs.lmer("y ~ x + (x | school) + (1 | room)", data, reml=False),
        lambda data: fs.glmer("passed ~ x + (1 | school) + (1 | room)", data, "binomial"),
    ],
)
@pytest.mark.parametrize("movers", [0, 60])
def test_the_fit_is_that_of_the_dense_block_and_is_saved(model, movers, monkeypatch, tmp_path):
    data = pupils(130, movers)
    new = data.head(6).assign(school=[0, 1, 2, 3, 999, 5])
    fit = model(data)
    assert isinstance(fit._state.smoother.elimination, products.SparseElimination)
    got, hat = numbers(fit, new), fit.hatvalues
    fit.save(tmp_path / "fit", rows=False)
    how = {"interval": "confidence", "new_levels": True}
    assert_allclose(fs.load(tmp_path / "fit").predict(new, **how), fit.predict(new, **how), rtol=1e-9)
    monkeypatch.setattr(group_columns, "MANY_COLUMNS", np.inf)
    dense = model(data)
    assert_allclose(got, numbers(dense, new), rtol=1e-5, atol=1e-8)
    assert_allclose(hat, dense.hatvalues, rtol=1e-6)


@pytest.mark.parametrize("movers", [0, 500])
def test_memory_is_linear_in_the_outer_levels(movers):
    data = pupils(4000, movers)
    tracemalloc.start()
    str(fs.lmer("y ~ x + (1 | school) + (1 | room)", data).summary())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 4000**2 / 2


def test_a_band_beside_many_groups_has_the_limit_of_direct_simulation():
    data = pupils(130, 60)
    fit = fs.gam("y ~ s(x) + (1 | school) + (1 | room)", data)
    band, limits = (fit.predict(interval=kind) for kind in ("simultaneous", "confidence"))
    found = (band["upper"] - band["fit"]) / (limits["upper"] - limits["fit"]) * 1.96
    predictor, rows = fit._state.predictor, fit._state.frame.rows
    groups = predictor.basis.groups(rows).sparse().toarray()
    root = np.hstack([predictor.dense.points(rows)[:], groups]) @ predictor.joint_root(
        np.arange(groups.shape[1])
    )
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    largest = np.abs(root @ np.random.default_rng(0).normal(size=(root.shape[1], 3000))).max(axis=0)
    assert_allclose(found, np.quantile(largest, 0.95), rtol=0.025)


def test_a_factor_that_every_group_meets_leaves_the_others_sparse():
    room, item = np.divmod(np.arange(600 * 140), 140)
    groups = GroupColumns(room, 600), GroupColumns(room // 2, 300), GroupColumns(item, 140)
    assert BlockColumns(groups, np.empty((len(room), 0))).dense_size() == 140


def test_kenward_and_rogers_adjustment_is_refused_without_fixed_effects():
    with pytest.raises(fs.Error, match="fixed effects, and this fit has none"):
        fs.lmer("y ~ 0 + (1 | school)", pupils(10, 0)).tidy(cov="KR")
