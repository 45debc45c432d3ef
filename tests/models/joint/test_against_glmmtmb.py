"""Families with further parameters, and the parts of a model, against glmmTMB and mgcv."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from benchmarks.mixture_trial import SAME, trial

R = reference("joint")
DATA = pd.DataFrame(R["data"])


def named(case):
    return " ".join([case["formula"], *(f"{name}={value}" for name, value in case["options"].items())])


@pytest.mark.parametrize("case", R["glmmTMB"], ids=named)
def test_maximum_likelihood_equals_glmmtmb(case):
    if "|" in case["formula"]:
        fit = fs.glmer(case["formula"], DATA, quadrature=1, **case["options"])
    else:
        fit = fs.glm(case["formula"], DATA, **case["options"])
    assert -1e-6 < fit.log_likelihood - case["log_likelihood"] < 1e-5  # R stops short of a singular fit
    assert_allclose((fit.coef - case["coef"]) / case["se"], 0, atol=1e-4)
    assert_allclose(fit.tidy()["std_error"], case["se"], rtol=1e-4)
    assert_allclose(fit.fitted[:8], case["fitted"], rtol=1e-3)  # R's are from before its last steps


@pytest.mark.parametrize("case", R["mgcv"], ids=named)
def test_smooths_equal_mgcv(case):
    fit = fs.gam(case["formula"], DATA, **case["options"])
    own = fit.predict(DATA.head(8), type="link", interval="confidence")
    assert fit.edf == pytest.approx(case["edf"], rel=1e-3)
    assert_allclose(own["fit"], case["link"], atol=1e-4)
    assert_allclose(own["se"], case["se"], rtol=1e-3)


@pytest.mark.parametrize(
    "chosen",
    [range(0, 300, 17), [54, 262, 274], [250]],
    ids=[
        "a sample",
        "separation overflows theta or a truncated mean",
        "the first start leads to a lower limit",
    ],
)
def test_small_mixtures_reach_a_maximum_as_high_as_glmmtmbs(chosen):
    gains = trial(chosen)["gain"]
    assert gains.notna().all() and gains.min() > -SAME
