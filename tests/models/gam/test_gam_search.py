"""Where the search for a gam's penalties ends on small samples, beside mgcv's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from benchmarks.gam_trial import trial


def test_gcv_ends_as_low_as_mgcvs_and_interpolates_only_where_it_does():
    table = trial("gcv")
    assert table["higher"].mean() <= 0.01
    assert table["lower"].mean() <= 0.05  # the aim is mgcv's minimum, not the lowest
    assert not table["interpolates_alone"].any()


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_weights_in_extreme_units_do_not_strand_the_search(unit):
    data = fs.datasets.load("mcycle")
    scaled = fs.gam("accel ~ s(times, k=30)", data, weights=np.full(len(data), unit))
    assert_allclose(scaled.edf, fs.gam("accel ~ s(times, k=30)", data).edf, rtol=1e-5)


def test_a_fit_that_interpolates_has_no_limits():
    x = np.arange(10.0)
    with pytest.warns(fs.FitWarning, match="passes through all 10 rows"):
        fit = fs.gam("y ~ s(x)", {"x": x, "y": np.sin(x / 2)})
        limits = fit.predict(interval="confidence")[["lower", "upper"]]
    assert fit.df_residual == 0
    assert limits.isna().all(axis=None)
