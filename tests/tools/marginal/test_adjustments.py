"""P-values and limits for a family of contrasts tell the same story."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

RNG = np.random.default_rng(3)
DATA = pd.DataFrame(
    {"g": RNG.choice(list("abcde"), 70, p=[0.4, 0.1, 0.1, 0.2, 0.2]), "site": np.arange(70) % 7}
)
DATA["y"] = 0.7 * (DATA["g"] > "b") + RNG.normal(size=7)[DATA["site"]] + RNG.normal(size=70)
FIT = fs.lm("y ~ g", DATA)
DEPENDENT = {
    "u": {"a": 1, "b": -1},
    "v": {"b": 1, "d": -1},
    "u + v": {"a": 1, "d": -1},
    "-u": {"a": -2, "b": 2},
}


@pytest.mark.parametrize("method", ["pairwise", "control", "consecutive", DEPENDENT])
@pytest.mark.parametrize("model", [lambda: FIT, lambda: fs.lmer("y ~ g + (1 | site)", DATA)])
def test_by_default_a_limit_touches_zero_at_the_level_of_the_p_value(model, method):
    fit = model()
    p = fs.contrasts(fit, "g", method=method)["p_value"]
    row = fs.contrasts(fit, "g", method=method, level=1 - p.min()).loc[p.idxmin()]
    assert np.abs(row[["lower", "upper"]]).min() < 1e-6 * row["std_error"]


def test_a_contrast_given_twice_is_not_counted_twice():
    table = fs.contrasts(FIT, "g", method={name: DEPENDENT[name] for name in ("u", "-u")})
    alone = fs.contrasts(FIT, "g", method=DEPENDENT["u"])
    assert_allclose(table.iloc[0], alone.iloc[0], rtol=1e-8)


def test_independent_contrasts_with_known_variance_get_sidaks_adjustment():
    fit = fs.glm("I(y > 0) ~ g", DATA, "binomial")
    method = {"u": {"a": 1, "b": -1}, "v": {"c": 1, "d": -1}, "w": {"e": 1}}
    assert_allclose(
        *(fs.contrasts(fit, "g", method=method, adjust=how) for how in (None, "sidak")), rtol=2e-4
    )


def test_absorbed_levels_have_the_correlations_of_their_dummies():
    absorbed, dummies = (fs.lm(text, DATA) for text in ("y ~ g | site", "y ~ g + factor(site)"))
    assert_allclose(*(fs.contrasts(fit, "site", method="control") for fit in (absorbed, dummies)), rtol=5e-4)


def test_contrasts_that_cannot_be_estimated_stay_out_of_the_family():
    fit = fs.lm("y ~ g * factor(site > 2)", DATA.query("g != 'e' or site < 3"))
    with pytest.warns(fs.FitWarning, match="cannot estimate"):
        table = fs.contrasts(fit, "g", method="control")
    assert_allclose(table.dropna(), fs.contrasts(fit, "g", method="control", at={"g": list("abcd")}))


@pytest.mark.parametrize("adjust", ["holm", "fdr"])
def test_an_adjustment_without_limits_says_whose_it_shows(adjust):
    text = " ".join(str(fs.contrasts(FIT, "g", adjust=adjust)).split())
    assert (
        "These are Bonferroni's, which are stricter, so they may hold 0 where the p-value is below 0.05"
        in text
    )
    assert "Bonferroni" not in str(fs.contrasts(FIT, "g", method="control"))


def test_tukeys_adjustment_is_refused_for_other_than_all_pairs():
    with pytest.raises(fs.Error, match="is for all pairs.*multivariate t"):
        fs.contrasts(FIT, "g", method="control", adjust="tukey")
