"""loess and locpoly against R, through the public functions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case['formula']} {case['options']}")


def fitted_loess(case):
    """The fit, once its values at old and new points are known to be R's."""
    fit = fs.loess(case["formula"], fs.datasets.load(case["data"]), **case["options"])
    assert_allclose(fit.fitted.iloc[case["rows"]], case["fitted"], rtol=1e-7)
    assert_allclose(fit.predict(pd.DataFrame(case["new"])), case["predicted"], rtol=1e-7)
    return fit


@each(reference("loess")["direct"] + reference("loess")["interpolate"])
def test_loess_has_the_values_and_statistics_of_r(case):
    fit = fitted_loess(case)
    assert fit.edf == pytest.approx(case["edf"], rel=1e-7)
    if "weights" not in case["options"]:  # R leaves weights out of the degrees of freedom
        assert_allclose([fit.df_residual, fit.sigma], [case["df_residual"], case["sigma"]], rtol=1e-7)
        se = fit.predict(pd.DataFrame(case["new"]), interval="confidence")["se"]
        assert_allclose(se, case["se"], rtol=1e-7)


@each(reference("loess")["robust"])
def test_robust_loess_has_the_values_of_r_and_nearly_its_sigma(case):
    fit = fitted_loess(case)
    if "weights" not in case["options"]:  # where sigma is defined as in R
        assert fit.sigma == pytest.approx(case["sigma"], rel=0.02)


@each(reference("locpoly")["exact"])
def test_locpoly_is_a_weighted_regression_at_each_point(case):
    fit = fs.locpoly(case["formula"], fs.datasets.load(case["data"]), **case["options"])
    rows = case["rows"]
    assert_allclose(fit.fitted.iloc[rows], case["fitted"], rtol=1e-8)
    assert_allclose(fit.hatvalues.iloc[rows], case["hat"], rtol=1e-8)
    se = fit.predict(interval="confidence")["se"]
    assert_allclose(se.iloc[rows] / fit.sigma, case["norm"], rtol=1e-8)
    if case["data"] == "mcycle" and case["options"]["degree"]:
        assert_allclose(fit.predict(derivative=1).iloc[rows], case["slope"], rtol=1e-8)


def test_locpoly_is_what_kernsmooth_approximates():
    binned = reference("locpoly")["binned"]
    fit = fs.locpoly("eruptions ~ waiting", fs.datasets.load("faithful"), bandwidth=4)
    assert_allclose(fit.predict(pd.DataFrame({"waiting": np.array(binned["x"])})), binned["y"], rtol=2e-3)
