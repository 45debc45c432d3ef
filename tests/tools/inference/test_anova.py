"""What anova, drop1 and vif refuse, and how their tables behave."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


def test_the_table_is_a_frame_that_survives_pickling_slicing_and_editing(d):
    table = fs.anova(fs.lm("y ~ x + g", d))
    assert list(table.columns) == ["df", "sum_sq", "mean_sq", "f", "p_value"]
    assert repr(pickle.loads(pickle.dumps(table))) == repr(table)
    assert type(table * 2) is type(table[["df"]]) is type(table.head(1)) is pd.DataFrame
    table["remark"] = ["one", None, "three"]
    assert "three" in repr(table) and "three" in table._repr_html_()


def test_labels_are_escaped_in_html(d):
    html = fs.anova(fs.lm("`<i>y` ~ `<b>x`", d.rename(columns={"x": "<b>x", "y": "<i>y"})))._repr_html_()
    assert "&lt;b&gt;x" in html and "<b>" not in html and "<i>" not in html


@pytest.mark.parametrize(("formula", "df"), [("y ~ 0", 90), ("y ~ 1", 89)])
def test_a_model_without_terms_has_only_its_residuals(d, formula, df):
    fit = fs.lm(formula, d)
    assert fs.anova(fit)["df"].to_dict() == fs.anova(fit, type=2)["df"].to_dict() == {"Residuals": df}
    assert list(fs.drop1(fit).index) == ["<none>"]
    assert fs.step(fit).formula == formula


def test_a_large_origin_changes_no_table(d):
    near = fs.lm("y ~ z + x + g", d)
    with pytest.warns(fs.FitWarning, match="R would drop"):
        far = fs.lm("y ~ z + x + g", d.assign(z=d.z + 2.0**31))
    for table in (fs.anova, fs.drop1, fs.vif, fs.specification_tests, lambda fit: fs.anova(fit, type=2)):
        assert_allclose(table(far), table(near), rtol=1e-8)
    assert_allclose(fs.anova(near.update(". ~ z"), far), fs.anova(near.update(". ~ z"), near), rtol=1e-8)


@pytest.mark.parametrize(
    "formulas",
    [
        ("y ~ x", "y ~ z"),
        ("y ~ x", "y ~ z + u"),
        ("y ~ x + offset(o)", "y ~ x + z"),
        ("y ~ 1", "y ~ 0 + x + z"),
        ("y ~ I(x + 1e-4 * v)", "y ~ x + z"),
        ("y ~ x", "y ~ 1", "y ~ z + u"),
    ],
)
def test_models_that_are_not_nested_are_refused(d, formulas):
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(*(fs.lm(formula, d) for formula in formulas))


def test_the_same_name_for_other_values_is_not_nested(d):
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(fs.lm("y ~ x", d), fs.lm("y ~ x + z", d.assign(x=d.u)))


def test_other_links_are_not_nested(d):
    with pytest.raises(fs.Error, match="families differ"):
        fs.anova(fs.glm("hit ~ x", d), fs.glm("hit ~ x + z", d, link="probit"))


def test_other_responses_weights_and_rows_are_refused(d):
    fit = fs.lm("y ~ x", d)
    others = {
        "responses": fs.lm("time ~ x + z", d),
        "weights": fit.update(weights="w"),
        "rows": fit.update(data=d[1:]),
    }
    for word, other in others.items():
        with pytest.raises(fs.Error, match=f"different {word}"):
            fs.anova(fit, other)


def test_repeated_labels_do_not_hide_different_rows(d):
    d.loc[:1, "y"], d.index = 1.0, np.zeros(len(d), dtype=int)
    gaps = d.assign(x=np.r_[np.nan, d.x[1:]], z=np.r_[1, np.nan, d.z[2:]])
    for small, large in (
        (("y ~ x", gaps), ("y ~ z", gaps)),
        (("y ~ u", d[1:]), ("y ~ u + v", d.iloc[np.r_[0, 2:90]])),
    ):
        with pytest.raises(fs.Error, match="different rows"):
            fs.anova(fs.lm(*small), fs.lm(*large))


def test_the_same_rows_under_new_labels_are_accepted(d):
    d.loc[3, "z"] = np.nan
    large, complete = fs.lm("y ~ x + z", d), d.dropna().reset_index(drop=True)
    assert_allclose(
        fs.anova(fs.lm("y ~ x", complete), large)["f"].iloc[1], large.tidy()["statistic"]["z"] ** 2
    )


@pytest.mark.parametrize("function", ["anova", "drop1", "step", "vif"])
def test_the_terms_of_a_smoother_are_refused_with_a_remedy(d, function):
    with pytest.raises(fs.Error, match="fs.compare"):
        getattr(fs, function)(fs.knn("y ~ x", d, k=9))
    with pytest.raises(fs.Error, match="takes fitted models"):
        getattr(fs, function)(d)


def test_drop1_takes_named_terms_and_bic(d):
    fit = fs.lm("y ~ x * k", d)
    table = fs.drop1(fit, ["x"], criterion="bic")
    assert table.loc["x", "f"] == pytest.approx(fit.tidy().loc["x", "statistic"] ** 2)
    change = fs.drop1(fit, criterion="bic")["aic"].diff().iloc[1]
    assert change == pytest.approx(fit.update(". ~ x + k").bic - fit.bic)
    with pytest.raises(fs.Error, match="no term 'z'"):
        fs.drop1(fit, "z")


def test_vif_leaves_out_aliased_columns(d):
    table = fs.vif(fs.lm("y ~ x + u + s + g", d))
    assert table.loc["s"].tolist() == [np.inf, 0, np.inf]
    assert_allclose(table.drop("s"), fs.vif(fs.lm("y ~ x + u + g", d)))
    assert_allclose(table.loc["g", "adjusted"], table.loc["g", "gvif"] ** 0.25)


def test_a_perfect_fit_warns(d):
    fit = fs.lm("s ~ x + u + z", d)
    for function in (fs.anova, fs.drop1):
        with pytest.warns(fs.FitWarning, match="perfect"):
            function(fit)
    with pytest.raises(fs.Error, match="perfect"):
        fs.specification_tests(fit)


def test_specification_tests_that_a_model_leaves_undefined_are_blank(d):
    assert fs.specification_tests(fs.lm("y ~ g", d))["p_value"].isna().tolist() == [False, False, True, False]
    assert fs.specification_tests(fs.lm("y ~ 1", d))["p_value"].isna().tolist() == [True, False, True, False]


def test_separation_is_noted_and_has_no_wald_test(d):
    with pytest.warns(fs.FitWarning, match="eparat"):
        fit = fs.glm("hit ~ x + g", d.assign(hit=d.hit.where(d.g != "c", 1)))
    assert "separation" in repr(fs.drop1(fit)) and "Inf" in repr(fs.coef_table(fit))
    for refused in (fs.vif, lambda fit: fs.linear_hypothesis(fit, "gc")):
        with pytest.raises(fs.Error, match="separation"):
            refused(fit)


def test_a_smoother_among_the_fits_gets_the_curve_test_after_the_same_checks(d):
    line, curve = fs.lm("y ~ x", d), fs.smooth_spline("y ~ x", d, edf=5)
    table = fs.anova(line, curve)
    assert_allclose(table["rss"], [line.rss, curve.rss])
    assert 0 < table["p_value"].iloc[1] < 1
    with pytest.raises(fs.Error, match="different rows"):
        fs.anova(line.update(data=d[1:]), curve)


@pytest.mark.parametrize(
    ("terms", "rows"),
    [
        ("hp : wt", ["wt:hp"]),
        ("~ wt + factor( am )", ["wt", "factor(am)"]),
        (". ~ .", ["wt", "hp", "factor(am)", "wt:hp"]),
    ],
)
def test_drop1_takes_a_formula_and_any_spelling_of_a_term(terms, rows):
    fit = fs.lm("mpg ~ wt * hp + factor(am)", fs.datasets.load("mtcars"))
    table = fs.drop1(fit, terms)
    assert list(table.index) == ["<none>", *rows]
    assert table["f"].iloc[1:].tolist() == pytest.approx(
        fit.tidy()["statistic"].rename({"factor(am)1": "factor(am)"})[rows].to_numpy() ** 2
    )
