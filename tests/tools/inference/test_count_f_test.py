"""F tests of Poisson and binomial fits, against R's quasi-families."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("count_f_test")


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["family"])
def test_f_tests_of_counts_use_pearsons_dispersion(case):
    data = pd.DataFrame(R["data"])
    fit = fs.glm(f"{case['response']} ~ x + g", data, family=case["family"], weights="trials")
    for table, expected in [
        (fs.anova(fit, test="F"), case["sequential"]),
        (fs.anova(fit.update(". ~ x"), fit, test="F"), case["deletions"][1:]),
        (fs.anova(fit, type=2, test="F"), case["deletions"]),
        (fs.drop1(fit, test="F"), case["deletions"]),
    ]:
        assert_allclose(table[["f", "p_value"]].dropna(), expected, rtol=1e-6)
        assert "Pearson's estimate of the dispersion" in str(table)


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: case["family"])
def test_a_wald_f_test_of_counts_uses_pearsons_dispersion_unless_the_covariance_is_robust(case):
    data = pd.DataFrame(R["data"])
    fit = fs.glm(f"{case['response']} ~ x + g", data, family=case["family"], weights="trials")
    table = fs.linear_hypothesis(fit, "x = 0", test="F")
    assert_allclose(table[["f", "p_value"]].iloc[1], case["wald"], rtol=1e-6)
    assert "Pearson's estimate of the dispersion" in str(table)
    for test, cov in [("Chisq", None), ("F", "HC0")]:
        table = fs.linear_hypothesis(fit, "x = 0", test=test, cov=cov)
        assert table[test.lower()].iloc[1] == pytest.approx(fit.tidy(cov=cov)["statistic"]["x"] ** 2)
        assert "Pearson" not in str(table)
