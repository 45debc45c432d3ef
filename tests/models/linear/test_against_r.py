import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs


def close(got, want):
    want = np.array(want, dtype=float)
    assert_allclose(np.asarray(got, dtype=float), want, rtol=1e-8, atol=1e-11 * np.nanmax(np.abs(want)))


def estimated(vcov):
    return vcov.dropna(how="all").dropna(axis=1)


@pytest.fixture(params=reference("linear"), ids=lambda case: case["formula"], scope="module")
def case(request):
    return request.param


@pytest.fixture(scope="module")
def data(case):
    return fs.datasets.load(case["data"]).reset_index(drop=True).loc[case["rows"]]


@pytest.fixture(scope="module")
def fit(case, data):
    return fs.lm(case["formula"], data, weights=case["weights"])


def test_coefficients_and_their_tests(case, fit):
    assert list(fit.coef.index) == case["names"]
    close(fit.tidy().dropna(), case["tidy"])
    close(fit.confint(0.9), case["confint"])
    close(fit.vcov(), case["vcov"])


def test_series_and_numbers(case, fit):
    for name, want in (case["series"] | case["numbers"]).items():
        close(getattr(fit, name), want)


def test_influence_measures_and_flags(case, fit):
    table = fit.influence()
    for name, want in case["influence"].items():
        close(table[name], want)
    close(fit.dfbetas().head(8), case["dfbetas"])


def test_intervals(case, fit, data):
    new, columns = data.loc[case["new"]], ["fit", "lower", "upper"]
    close(fit.predict(new, interval="confidence", level=0.9)[columns], case["confidence"])
    close(fit.predict(new, interval="prediction", weights=[1, 2, 4])[columns], case["prediction"])


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC3", "HAC"])
def test_robust_covariances_equal_sandwich(case, fit, cov):
    close(estimated(fit.vcov(cov=cov)), case["robust"][cov])


def test_newey_west_and_clusters_equal_sandwich(case, fit):
    close(estimated(fit.vcov(cov="HAC", lags=3)), case["newey_west"])
    close(estimated(fit.vcov(cluster=case["cluster"])), case["clustered"])
    close(estimated(fit.vcov(cluster=case["cluster"], cov="HC0")), case["clustered_hc0"])


def test_robust_summary_names_its_covariance_and_tests_with_it(case, fit):
    close(fit.tidy(cov="HC3")["p_value"].dropna(), case["robust_p"])
    text = str(fit.summary(cov="HC3"))
    assert "Standard errors: heteroskedasticity-consistent (HC3)" in text
    if case["robust_f"]:
        assert f"{case['robust_f']:.4g} on" in text


def assert_prints(fit, printed):
    want = "\n".join(line.rstrip() for line in printed).strip()
    text = str(fit.summary())
    assert text.split("\n\n", 1)[1].split("\n\nEffective degrees")[0] == want


def test_summary_is_rs_to_the_character(case, data):
    labelled_as_in_r = data.set_axis(data.index + 1)
    assert_prints(fs.lm(case["formula"], labelled_as_in_r, weights=case["weights"]), case["printed"])


def test_numbers_of_every_magnitude_print_as_in_r():
    for case in reference("printing"):
        data = pd.DataFrame(case["data"])
        assert_prints(fs.lm(case["formula"], data.set_axis(data.index + 1)), case["printed"])
