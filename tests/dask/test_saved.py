"""A glm or a gam on partitions is saved without its rows, and loads with all that needs none."""

import pickle

import numpy as np
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

CASES = {
    "cbind": (fs.glm, "cbind(won, lost) ~ x + g + I(2 * x) + offset(z / 5)", {"family": "binomial"}),
    "theta": (fs.glm, "count ~ ns(x, 2)", {"family": "negative_binomial", "weights": "w"}),
    "gaussian": (fs.gam, "amount ~ s(x, bs='cr', k=5) + s(g, bs='re')", {"method": "reml"}),
    "tweedie": (fs.gam, "count ~ s(x, bs='cr', k=5)", {"family": "tweedie", "power": 1.3}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_answers_as_the_saved_one(case, outcomes, parts, passes, tmp_path):
    model, formula, options = CASES[case]
    fit, new, path = model(formula, parts, **options), outcomes.iloc[::20], tmp_path / "fit"
    passes.clear()
    pickled = pickle.loads(pickle.dumps(fit))
    assert not passes
    fit.save(path)
    assert not any(value.tobytes() in path.read_bytes() for value in np.asarray(outcomes["z"]))
    for again in fs.load(path), pickled:
        assert_frame_equal(again.tidy(), fit.tidy(), rtol=1e-9)
        assert_frame_equal(again.vcov(), fit.vcov(), rtol=1e-9)
        assert_frame_equal(*(each.predict(new, interval="confidence") for each in (again, fit)), rtol=1e-9)
        for name in ("aic", "deviance", "null_deviance", "dispersion", "edf", "nobs"):
            assert getattr(again, name) == pytest.approx(getattr(fit, name), rel=1e-12), name
        assert "saved without its rows" in str(again.summary())
        with pytest.raises(fs.Error, match="saved without them"):
            _ = again.residuals
    assert_series_equal(again.predict(parts).compute(), fit.predict(outcomes), rtol=1e-9)
    assert_series_equal(again.update(data=parts).coef, fit.coef, rtol=1e-9)
