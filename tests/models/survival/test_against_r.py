"""Survival models beside R: 240 small data sets with ties, weights, strata and late entry, and real data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from tests.support import reference

R = reference("survival")
TIMES = [2, 5, 7]
LUNG = fs.datasets.load("lung").dropna()
FORMULA = "Surv(time, status) ~ age + sex + factor(pmin(ph.ecog, 2)) + ph.karno"


def trials(model, first):
    """A twelfth of the data sets, with R's results for one model."""
    return [(pd.DataFrame(each["data"]), each[model]) for each in R["trial"][20 * first : 20 * first + 20]]


def same(got, want, tolerance=1e-6):
    assert_allclose(np.ravel(got).astype(float), np.ravel(want).astype(float), tolerance, tolerance)


@pytest.mark.parametrize("first", range(12))
def test_cox_agrees_with_coxph(first):
    for data, want in trials("cox", first):
        fit = fs.coxph(want["formula"], data, want["ties"], weights="w")
        errors = fit.tidy()["std_error"]
        same([fit.coef, errors], [want["coef"], want["error"]])
        same([fit.log_likelihood, fit.hatvalues.sum()], [want["log_likelihood"], 3])
        same([fit.residuals[:4], fit.deviance_residuals[:4]], [want["martingale"], want["deviance"]])
        same((fit.dfbetas() * errors)[:2], want["dfbeta"])
        same(fit.schoenfeld_residuals.abs().sum(), want["schoenfeld"])
        same(fit.proportional_hazards()["chisq"], want["zph"])
        same(fit.concordance, want["concordance"][0])
        text = str(fit.summary())
        assert f"(se = {want['concordance'][1]:.3f})" in text
        same(float(text.partition("(logrank) test =")[2].split()[0]), want["score"], 1e-3)
        curve = fit.survival(data[:1], times=TIMES)[["estimate", "std_error"]].dropna()
        width = 1 if (data["w"] % 1).any() else 2  # R's errors are those of the fit that is not robust
        same(curve.iloc[:, :width], np.array(want["curve"])[: len(curve), :width])


@pytest.mark.parametrize("first", range(12))
def test_curves_agree_with_survfit(first):
    for data, want in trials("curves", first):
        fit = fs.survfit(want["formula"], data, weights="w")
        table = fit.survival(TIMES)
        known = table["estimate"] > 0
        same(table.loc[known, "estimate":], np.array(want["survival"])[known])
        if "start" not in want["formula"]:
            same(table["at_risk"], want["at_risk"])
        # R reorders an upper limit that rises again, and with sampling weights gives it 0 where the curve is.
        rises = (fit.survival().groupby("s")["upper"].diff() > 0).any()
        width = 2 if rises or (data["w"] % 1).any() else 3
        same(fit.quantiles([0.25, 0.5]).iloc[:, 2 : 2 + width], np.array(want["quantiles"])[:, :width])
        if table["estimate"].notna().all():
            width = 1 if (data["w"] % 1).any() else 2  # R takes sampling weights for counts there
            same(fit.restricted_mean(6).iloc[:, 2 : 2 + width], np.array(want["mean"])[:, :width])
        risks = fit.update(want["formula"].replace("status", "factor(cause)")).incidence(TIMES)
        known = risks["estimate"].notna()
        same(risks.loc[known, ["estimate", "std_error"]], np.array(want["incidence"])[known])
        if want["logrank"]:
            same(fit.update(". ~ g + strata(s)").logrank()["chisq"], want["logrank"])


@pytest.mark.parametrize("first", range(12))
def test_parametric_models_agree_with_survreg(first):
    for data, want in trials("parametric", first):
        fit = fs.survreg(want["formula"], data, want["distribution"], weights="w")
        same([fit.coef, fit.tidy()["std_error"]], [want["coef"], want["error"]])
        same([fit.scale, fit.hatvalues.sum()], [want["scale"], 4])
        same([-fit._state.statistics.null_deviance / 2, fit.log_likelihood], want["log_likelihood"])
        got = fit.quantiles(0.3, data[:2])
        if want["distribution"] == "gaussian":
            errors = (got["upper"] - got["estimate"]) / 1.959963985
        else:
            errors = got["estimate"] * np.log(got["upper"] / got["estimate"]) / 1.959963985
        same(np.column_stack([got["estimate"], errors]), want["quantile"])
        if "interval2" not in want["formula"]:  # those are held to their definitions instead
            same(fit.tidy(cov="HC0")["std_error"], want["robust"])
            same(fit.deviance_residuals[:4], want["deviance"])


@pytest.mark.parametrize("first", range(12))
def test_matched_sets_agree_with_clogit(first):
    for data, want in trials("matched", first):
        fit = fs.clogit("I(cause == 1) ~ x + s + strata(g)", data)
        same([fit.coef, fit.tidy()["std_error"]], [want["coef"], want["error"]])
        same([fit.log_likelihood, fit.hatvalues.sum()], [want["log_likelihood"], 2])


def test_summary_has_the_lines_of_r():
    ours = ["".join(line.split()) for line in str(fs.coxph(FORMULA, LUNG).summary()).splitlines()]
    theirs = ["".join(line.split()) for line in R["lung"]["printed"]]
    start = theirs.index("exp(coef)exp(-coef)lower.95upper.95")
    assert set(theirs[start:] + theirs[4:7]) <= set(ours)


def test_tools_agree_with_r():
    fit, weibull, want = fs.coxph(FORMULA, LUNG), fs.survreg(FORMULA, LUNG), R["lung"]
    same(fs.anova(fit)["deviance"][1:], want["anova"])
    same(fs.drop1(fit)["aic"], want["drop1"])
    same(fs.anova(weibull)["deviance"][1:], want["weibull_anova"])
    same(fs.drop1(weibull)["aic"], want["weibull_drop1"])
    same([fit.bic, fs.drop1(fit, criterion="bic")["aic"].iloc[0]], [want["bic"]] * 2)
    link = fit.predict(LUNG[:5], type="link", interval="confidence")
    same([link["fit"], link["se"]], [want["link"], want["link_error"]])
    same(fit.quantiles(0.5, LUNG[:1]).loc[:, "estimate":], want["median"])
    clusters = LUNG["inst"].nunique()
    same(fit.tidy(cluster="inst")["std_error"] * np.sqrt(1 - 1 / clusters), want["clustered"])


@pytest.mark.parametrize("want", R["additive"], ids=lambda case: case["formula"])
def test_smooths_and_random_terms_agree_with_mgcv(want):
    fit = fs.coxph(f"Surv(time, status) ~ {want['formula']}", LUNG, "breslow")
    same(fit.tidy().loc["sexmale", ["estimate", "std_error"]], [want["coef"], want["error"]], 1e-4)
    same([fit.edf, fit.hatvalues.sum()], [want["edf"]] * 2, 1e-3)
    same(fit.smooth_tests().iloc[0], want["tests"], 1e-2)
    link = fit.predict(LUNG, type="link")
    same(link - link.mean(), want["link"], 1e-3)
    if "|" in want["formula"]:
        same(fit.variance_components()["sdcor"], want["sd"], 1e-3)
