import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("glm")
DATA, NEW = pd.DataFrame(R["data"]), pd.DataFrame(R["new"])


@pytest.fixture(scope="module", params=R["cases"])
def pair(request):
    case = R["cases"][request.param]
    options = {name: case[name] for name in ("family", "link", "weights")}
    return fs.glm(case["formula"], DATA, **options), case


def close(ours, theirs, rtol=1e-6):
    assert_allclose(ours, np.array(theirs, dtype=float), rtol=rtol, atol=1e-9)


def test_coefficients_and_their_tests(pair):
    fit, r = pair
    assert list(fit.coef.index) == r["names"]
    close(fit.coef, r["coef"])
    close(fit.tidy().dropna(), r["tests"])


def test_model_numbers(pair):
    fit, r = pair
    assert {name: getattr(fit, name) for name in r["numbers"]} == pytest.approx(r["numbers"], rel=1e-8)


def test_summary_prints_as_r_does(pair):
    fit, r = pair
    quotes = str.maketrans("‘’", "''")
    assert "\n".join(line.rstrip() for line in r["printed"]).translate(quotes) in str(fit.summary())


def test_predictions_and_their_errors_on_both_scales(pair):
    fit, r = pair
    close(fit.predict(NEW, type="link", interval="confidence")[["fit", "se"]], r["link_fit"])
    close(fit.predict(NEW, interval="confidence")[["fit", "se"]], r["response_fit"])
    close(fit.predict(NEW), np.array(r["response_fit"])[:, 0])


def test_robust_errors_equal_those_of_sandwich(pair):
    fit, r = pair
    for kind, errors in r["robust"].items():
        choice = {"cluster": "block"} if kind == "cluster" else {"cov": kind}
        close(fit.tidy(**choice)["std_error"].dropna(), errors)


def test_confint_profiles_the_likelihood(pair):
    fit, r = pair
    gap = (fit.confint() - np.array(r["confint"], dtype=float)).div(fit.tidy()["std_error"], axis=0)
    assert gap.isna().any(axis=1).equals(fit.coef.isna())
    assert gap.abs().max().max() < 0.01  # R interpolates its profile with a spline


@pytest.mark.parametrize("name", [name for name, case in R["cases"].items() if "series" in case])
def test_residuals_and_influence(name):
    r = R["cases"][name]
    fit = fs.glm(r["formula"], DATA, family=r["family"], weights=r["weights"])
    for member, values in r["series"].items():
        close(getattr(fit, member), values)
    for measure, values in r["influence"].items():
        close(fit.influence()[measure], values)
    close(fit.dfbetas(), r["dfbetas"])
