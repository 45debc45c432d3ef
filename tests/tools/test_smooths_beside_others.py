"""The tools on fits whose smooths stand beside classes, parts, random terms or absorbed factors."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from tools_and_models import DATA, fitted

import formulasmooth as fs

CURVED = DATA.assign(y=DATA["y"] + 2 * np.sin(2 * DATA["u"]), x=DATA["x"] + np.sin(2 * DATA["u"]))
CURVED["high"] = CURVED["y"] > 9
ORDINARY = {
    "gam, dispersion=": ["(Intercept)", "x", "gb", "dispersion~(Intercept)"],
    "ordinal gam": ["x", "gb", "low|mid", "mid|top"],
    "multinomial gam": [f"{c}:{name}" for c in ("mid", "top") for name in ("(Intercept)", "x", "gb")],
}


@cache
def beside(groups):
    return fs.gam(f"y ~ x * g + s(u, k=6) {groups}", CURVED)


@pytest.mark.parametrize("model", ORDINARY)
def test_tables_and_draws_have_every_coefficient_but_the_smooths(model):
    shown = fs.coef_table(fitted(model)).to_frame().iloc[1:, 0]
    before_smooths = shown.index[: shown.str.startswith("edf").argmax()]
    assert list(filter(None, before_smooths)) == ORDINARY[model]
    drawn = fs.bootstrap(fitted(model), draws=2).draws.columns
    assert [":".join(np.atleast_1d(name)) for name in drawn] == ORDINARY[model]


def test_two_ordered_classes_have_the_inflation_of_a_logistic_fit():
    formula = "high ~ x + g + s(u, k=6)"
    logistic, ordinal = (fs.classify(formula, CURVED, method=m) for m in ("logistic", "ordinal"))
    assert_allclose(fs.vif(ordinal), fs.vif(logistic), rtol=1e-5)


def test_absorbed_factors_give_the_slopes_bias_and_columns_of_their_dummies():
    absorbed, dummies, new = beside("| id"), beside("+ factor(id)"), CURVED.head(3)
    assert_allclose(*(fs.slopes(fit, ["x", "u"]) for fit in (absorbed, dummies)), rtol=1e-3)
    errors = [fs.bias_variance(fit, lambda d: d["x"], 1, at=new) for fit in (absorbed, dummies)]
    assert_allclose(*errors, atol=1e-5)
    assert_allclose(absorbed.model_matrix(new), dummies.model_matrix(new)[absorbed.coef.index])


def test_type_2_of_a_gam_with_random_terms_is_a_difference_of_wald_statistics():
    fit = beside("+ (1 | id)")
    both, alone = (
        fs.linear_hypothesis(fit, h, test="Chisq").at[2, "chisq"] for h in (["gb", "x:gb"], "x:gb")
    )
    assert_allclose(fs.anova(fit, type=2).at["g", "f"], both - alone, rtol=1e-8)


@pytest.mark.parametrize("tool", [fs.alias, fs.concurvity])
def test_the_overlap_of_columns_is_not_found_by_ignoring_absorbed_factors(tool):
    with pytest.raises(fs.Error, match="absorbed factors"):
        tool(beside("| id"))


def test_a_draw_without_a_reference_level_leaves_out_the_contrasts_of_a_part():
    data = DATA.assign(h=pd.Series(list("bcd") * 40).mask(DATA.index < 3, "a"))
    fit = fs.glm("y ~ x", data, "gaussian", dispersion="~ h")
    with pytest.warns(fs.FitWarning, match="give no value"):
        draws = fs.bootstrap(fit, draws=40).draws
    lacking = draws["dispersion~hb"].isna()
    assert lacking.any()
    assert draws.loc[lacking, ["dispersion~(Intercept)", "dispersion~hc"]].isna().all(axis=None)


def test_a_loaded_fit_knows_which_part_has_each_smooth(tmp_path):
    fit = fs.gam("I(round(y) * (z > 0)) ~ x", DATA, "poisson", zero="~ g + s(u, k=4)")
    fit.save(tmp_path / "parts.fit")
    assert_allclose(fs.load(tmp_path / "parts.fit").predict(DATA), fit.predict(DATA), rtol=1e-12)


def test_clusters_are_drawn_when_the_levels_of_a_random_smooth_are_numbers():
    fit = fs.gam("y ~ x + s(f, bs='re')", DATA.assign(f=pd.Categorical(DATA["id"])))
    assert fs.bootstrap(fit, draws=3, cluster="id").draws.notna().all(axis=None)


def test_drop1_leaves_the_last_term_of_a_part_that_has_no_intercept():
    fit = fs.glm("y ~ x + u", DATA, "gaussian", dispersion="~ 0 + g")
    assert fs.drop1(fit).index.tolist() == ["<none>", "x", "u"]


def test_a_search_that_dropped_every_smooth_of_a_classifier_is_repeated_in_each_fold():
    start = fs.classify("high ~ x + s(u, k=4)", DATA, method="logistic")
    chosen = fs.step(start, criterion=20)
    assert chosen.formula == "high ~ x"
    plain = fs.classify("high ~ x + u", DATA, method="logistic")
    expected = fs.cross_validate(fs.step(plain, criterion=20), 5)
    assert_allclose(fs.cross_validate(chosen, 5), expected)
