"""lmer and glmer against lmerTest, lme4 and car, on unbalanced data."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from benchmarks.mixed_trial import trial

R = reference("mixed")
DATA = pd.DataFrame(R["data"])
CASES = R["linear"] + R["general"]


@cache
def fit_of(number):
    call = CASES[number]["call"]
    return (fs.glmer if "family" in call else fs.lmer)(data=DATA, **call)


def close(got, want, tolerance=2e-4):
    assert_allclose(
        np.asarray(got, dtype=float), np.array(want, dtype=float), rtol=tolerance, atol=tolerance / 4
    )


@pytest.mark.parametrize("number", range(len(CASES)))
def test_estimates_and_their_errors_are_lme4s(number):
    fit, want = fit_of(number), CASES[number]
    close(fit.tidy(), want["coefficients"], 5e-4)
    close([fit.log_likelihood, fit.aic, fit.bic, fit.df_residual], want["information"], 1e-7)
    assert fit.is_singular == want["singular"]
    close(fit.fitted[:8], want["fitted"])
    if "family" not in want["call"]:  # lme4's for a glmer leave out the working weights, and can exceed 1
        close(fit.hatvalues[:8], want["hat"])
    close(fit.predict(DATA[:8].drop(columns=["g", "h"]), random=False), want["population"])


@pytest.mark.parametrize("number", range(len(CASES)))
def test_random_effects_and_their_variances_are_lme4s(number):
    fit, want = fit_of(number), CASES[number]
    table, effects = fit.variance_components(), fit.random_effects(se=True)
    for ours, theirs in ("group", "grp"), ("var1", "var1"), ("var2", "var2"):
        assert [None if pd.isna(name) else name for name in table[ours]] == want["components"][theirs]
    close(table[["vcov", "sdcor"]].T, [want["components"]["vcov"], want["components"]["sdcor"]])
    assert list(effects) == want["groups"]
    first = effects[want["groups"][0]]
    assert first.index.tolist() == want["levels"]
    close(first.T.to_numpy().ravel(), want["effects"] + want["effect_sd"])


@pytest.mark.parametrize("number", range(len(R["linear"])))
def test_f_tests_are_lmertests(number):
    fit, want = fit_of(number), CASES[number]
    for type, table in enumerate(want["anova"], 1):
        close(fs.anova(fit, type=type), table)
    close(fs.anova(fit), want["anova"][2])
    close(fs.drop1(fit), want["drop1"])


@pytest.mark.parametrize("number", range(len(R["linear"]), len(CASES)))
def test_wald_tests_are_cars(number):
    close(fs.anova(fit_of(number), type=2), CASES[number]["wald"], 1e-3)


def test_theta_and_the_error_of_a_prediction_are_lme4s():
    close(fit_of(len(CASES) - 1).theta, CASES[-1]["theta"])
    close(fit_of(0).predict(DATA[:8], interval="confidence")["se"], CASES[0]["se"])


def test_likelihood_ratios_and_hypotheses_are_lme4s():
    large = fs.lmer("y ~ x + a + (x | g)", DATA)
    table = fs.anova(large, large.update(". ~ x + (1 | g)"), fs.lm("y ~ x", DATA))
    assert table.index.tolist() == [3, 2, 1]
    close(table, R["ratio"], 1e-6)
    test = fs.linear_hypothesis(large, ["x = 0.1", "aq = ar"]).iloc[1]
    close(test[["df_residual", "f", "p_value"]], R["hypothesis"])
    close(fs.drop1(fs.glmer("count ~ x + a + (1 | g)", DATA, "poisson")), R["drop1"], 1e-6)


def test_the_likelihood_is_never_worse_than_lme4s():
    gain = trial(every=13)["gain"]
    assert gain.min() > -1e-4
    assert (gain < 1e-3).mean() > 0.8  # or a likelihood that is always too high would pass
