"""gls, gee, correlation= and cov="KR", against nlme, geepack, mgcv and pbkrtest."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("correlated")


def cases(name):
    return pytest.mark.parametrize(
        "case", R[name], ids=lambda case: f"{case['formula']} {case.get('options', '')}"
    )


def frame(name):
    return fs.datasets.load("blues") if name == "blues" else pd.DataFrame(R[name])


def correlations(fit):
    own = fit.correlation
    return own.to_numpy()[np.triu_indices(len(own), 1)] if isinstance(own, pd.DataFrame) else own


@cases("gls")
def test_gls_equals_nlme(case):
    fit = fs.gls(case["formula"], frame(case["data"]), **case["options"])
    assert_allclose([fit.log_likelihood, fit.aic], [case["log_likelihood"], case["aic"]], atol=1e-5)
    assert_allclose(fit.coef, case["coef"], rtol=1e-3, atol=1e-5)
    assert_allclose(fit.tidy()["std_error"], case["error"], rtol=1e-4)
    assert fit.sigma == pytest.approx(case["sigma"], rel=1e-4)
    if case["correlation"]:
        assert_allclose(correlations(fit), case["correlation"], atol=1e-4)
    if "ar1" in case["options"].get("correlation", ""):  # the other structures have a symmetric root
        assert_allclose(fit.normalised_residuals, case["normalised"], atol=1e-3)


@cases("lmer")
def test_lmer_equals_lme(case):
    fit = fs.lmer(case["formula"], frame("gaps"), **case["options"])
    assert fit.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-5)
    assert_allclose(fit.coef, case["coef"], rtol=1e-3, atol=1e-4)
    assert_allclose(fit.tidy()["std_error"], case["error"], rtol=1e-3)
    assert_allclose(correlations(fit), case["correlation"], atol=1e-3)
    assert_allclose(fit.fitted, case["fitted"], atol=2e-3)


@cases("gam")
def test_gam_equals_gamm(case):
    fit = fs.gam(case["formula"], frame("gaps"), **case["options"])
    assert fit.correlation == pytest.approx(case["correlation"], abs=1e-3)
    assert_allclose(fit.fitted, case["fitted"], atol=2e-3)
    assert fit.term_edf.sum() == pytest.approx(case["edf"], abs=1e-2)
    if case["options"]["method"] == "reml":
        assert fit.sigma == pytest.approx(case["sigma"], rel=1e-3)


@cases("gee")
def test_gee_equals_geepack(case):
    options = {name: case[name] for name in ("family", "correlation", "link", "weights")}
    fit = fs.gee(case["formula"], frame(case["data"]), **options)
    assert_allclose(fit.coef, case["coef"], rtol=1e-4, atol=1e-6)
    assert_allclose(fit.tidy()["std_error"], case["error"], rtol=1e-5)
    assert_allclose(correlations(fit), case["alpha"] or 0, rtol=1e-5)
    assert fit.dispersion == pytest.approx(case["dispersion"], rel=1e-5)


@cases("kenward_roger")
def test_kenward_roger_equals_pbkrtest(case):
    d = frame("gaps")
    fit = fs.lmer(case["formula"], d[d["id"] <= case["last"]])
    table = fit.tidy(cov="KR")
    assert_allclose(table["std_error"], case["error"], rtol=1e-4)
    assert_allclose(table["df"], case["df"], rtol=1e-4)
    test = fs.linear_hypothesis(fit, ["armb", "armc"], cov="KR").iloc[1]
    assert_allclose(test[["f", "df_residual"]], [case["f"], case["den_df"]], rtol=1e-4)
