"""A gam on partitions equals the fit in memory, to the tolerance of the search for its penalties."""

import pickle

import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

CASES = {
    "gaussian": ("amount ~ s(x, k=6) + ti(x, z, k=3) + s(g, bs='re')", {"weights": "w", "method": "reml"}),
    "binomial": ("answer ~ s(x, bs='cr', k=6) + g", {"family": "binomial"}),
    "theta": ("count ~ s(x, k=5)", {"family": "negative_binomial"}),
    "gamma": ("amount ~ s(x, k=5)", {"family": "gamma", "link": "log", "method": "reml"}),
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
