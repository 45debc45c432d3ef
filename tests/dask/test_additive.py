"""A gam on partitions equals the fit in memory, to the tolerance of the search for its penalties."""

import pickle

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

CASES = {
    "gaussian": ("amount ~ s(x, k=6) + ti(x, z, k=3) + s(g, bs='re')", {"weights": "w", "method": "reml"}),
    "binomial": ("answer ~ s(x, bs='cr', k=6) + g", {"family": "binomial"}),
    "theta": ("count ~ s(x, k=5)", {"family": "negative_binomial"}),
    "gamma": ("amount ~ s(x, k=5)", {"family": "gamma", "link": "log", "method": "reml"}),
    "tweedie": ("count ~ s(x, k=5) + offset(z / 5)", {"family": "tweedie", "power": 1.3, "method": "ml"}),
    "hurdle": ("count ~ s(x, k=5)", {"family": "negative_binomial", "hurdle": "~ s(x, k=4)"}),
    "beta": ("I(amount / (1 + amount)) ~ s(x, k=5)", {"family": "beta"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_fit_is_the_one_in_memory(case, outcomes, parts):
    formula, options = CASES[case]
    ours, expected = (fs.gam(formula, data, **options) for data in (parts, outcomes))
    for name in ("criterion", "null_deviance", "aic", "dispersion", "adj_r_squared"):
        assert getattr(ours, name) == pytest.approx(getattr(expected, name), rel=1e-4), name
    assert_allclose(ours.coef, expected.coef, atol=1e-3)
    assert_allclose(ours.hatvalues.compute(), expected.hatvalues, atol=1e-4)
    new = outcomes.dropna()
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(new), expected.predict(new), rtol=1e-3)
    assert f"n = {expected.nobs}" in str(ours.summary())


def test_separation_is_refused(parts):
    with pytest.raises(fs.Error, match="Separation"):
        fs.gam("I((count > 1) & (g != 'b')) ~ s(x, k=4) + g", parts, "binomial")


@pytest.mark.parametrize(("model", "term"), [(fs.glm, "x"), (fs.gam, "s(x, k=4)")])
def test_sorted_rows_with_a_level_in_one_partition(model, term, outcomes, split, monkeypatch):
    monkeypatch.setattr("formulasmooth._dask.source.SAMPLE_ROWS", 60)
    rare = outcomes.dropna().query("w > 0").nlargest(2, "count").assign(g="rare")
    frame = pd.concat([outcomes.sort_values("count"), rare], ignore_index=True)
    ours, expected = (
        model(f"count ~ {term} + g + offset(z / 5)", data, "negative_binomial", weights="w")
        for data in (split(frame, (0, 100, 100, 590)), frame)
    )
    assert_allclose(ours.coef, expected.coef, atol=1e-4)
    for name in ("theta", "null_deviance", "aic"):
        assert getattr(ours, name) == pytest.approx(getattr(expected, name), rel=1e-4), name
