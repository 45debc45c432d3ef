"""Every table against stats, car, lmtest and mgcv."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference, state

import formulasmooth as fs

R = reference("workflow")
NAMES = {
    "df": ["Df"],
    "sum_sq": ["Sum Sq", "Sum of Sq"],
    "mean_sq": ["Mean Sq"],
    "rss": ["RSS"],
    "aic": ["AIC"],
    "f": ["F", "F value"],
    "chisq": ["Chisq", "LRT", "LR Chisq", "scaled dev."],
    "p_value": ["Pr(>F)", "Pr(>Chi)", "Pr(>Chisq)"],
    "df_residual": ["Res.Df", "Resid. Df"],
    "deviance": ["Deviance"],
    "residual_deviance": ["Resid. Dev"],
}
OURS = {title: name for name, titles in NAMES.items() for title in titles}


def cases(kind, having=None):
    chosen = [case for case in R[kind] if having is None or having in case]
    return pytest.mark.parametrize("case", chosen, ids=[case["model"]["formula"] for case in chosen])


def tolerance(case):
    """R stops a glm's iterations early, and takes its dispersion from the step before the last."""
    return 1e-8 if case["model"]["family"] is None else 1e-4


def check(table, expected, rtol, blank_without_df=False):
    assert [str(label) for label in table.index] == expected["rows"]
    for title, values in expected["columns"].items():
        ours, theirs = table[OURS[title]].to_numpy(float), np.array(values, dtype=float)
        # Where a term has no df, R shows a blank in some tables and 0 in others.
        compared = table["df"].to_numpy() != 0 if blank_without_df and title != "Df" else slice(None)
        assert_allclose(ours[compared], theirs[compared], rtol=rtol, atol=1e-9, err_msg=title)


@cases("tables")
def test_sequential_table_is_rs(case, fitted):
    check(fs.anova(fitted(case["model"])), case["anova"], tolerance(case))


@cases("tables")
def test_type_2_table_is_cars(case, fitted):
    check(fs.anova(fitted(case["model"]), type=2), case["type2"], tolerance(case), blank_without_df=True)


@cases("tables")
def test_drop1_is_rs(case, fitted):
    check(fs.drop1(fitted(case["model"])), case["drop1"], tolerance(case), blank_without_df=True)


@cases("tables", "other")
def test_the_other_test_of_a_glm_is_rs(case, fitted):
    fit, other = fitted(case["model"]), case["other"]
    check(fs.anova(fit, test="Chisq"), other["anova"], tolerance(case))
    check(fs.drop1(fit, test="Chisq"), other["drop1"], tolerance(case))
    assert_allclose(
        fs.anova(fit, type=2, test="F")["p_value"], other["type2"]["columns"]["Pr(>F)"][:-1], 1e-4
    )


@cases("tables")
def test_tables_print_as_in_r(case, fitted):
    fit = fitted(case["model"])
    for name, table in {"anova": fs.anova(fit), "drop1": fs.drop1(fit)}.items():
        ours, theirs = repr(table).splitlines(), case[name]["text"]
        if fit.coef.isna().any() or tolerance(case) > 1e-8:
            # Last digits and the blanks of aliased terms may differ, so compare down to the column titles.
            end = next(i for i, line in enumerate(theirs) if " Df " in line) + 1
            ours, theirs = ([line.split() for line in lines[:end]] for lines in (ours, theirs))
        assert ours == theirs


@cases("tables", "vif")
def test_vif_is_cars(case, fitted):
    assert_allclose(fs.vif(fitted(case["model"]))["gvif"], case["vif"], rtol=tolerance(case))


@cases("nested")
def test_nested_models_give_rs_table(case, fitted):
    table = fs.anova(*(fitted(case["model"], formula) for formula in case["formulas"]))
    check(table, case["table"], tolerance(case))
    if case["model"]["family"] != "gamma" and (table["df"] != 0).all():
        assert repr(table).splitlines() == case["table"]["text"]


@cases("searches")
def test_step_takes_rs_path(case, fitted):
    scope = (case["lower"], case["upper"]) if case["lower"] else case["upper"]
    chosen = fs.step(fitted(case["model"]), scope, direction=case["direction"], criterion=case["criterion"])
    path, steps = dict(case["path"]), chosen.steps
    if steps["aic"].diff().iloc[-1] > 1e-7:  # R takes a last step that turns out worse, but does not list it
        steps = steps[:-1]
    assert steps["step"].tolist() == path.pop("Step")
    for title, values in path.items():
        assert_allclose(steps[OURS[title]], np.array(values, dtype=float), tolerance(case), 1e-9)
    assert [term.name for term in state(chosen).design.terms] == case["terms"]
    assert chosen.rss == pytest.approx(case["deviance"], rel=1e-8)


@cases("hypotheses")
def test_linear_hypothesis_is_cars(case, fitted):
    table = fs.linear_hypothesis(
        fitted(case["model"]), case["text"], cov=case["cov"], cluster=case["cluster"]
    )
    check(table, case["table"], tolerance(case))
    assert list(table.columns) == [OURS[title] for title in case["table"]["columns"]]


@cases("specifications")
def test_specification_tests_are_lmtests(case, fitted, d):
    data = pd.concat([d.head(case["rows"])] * case["copies"])
    table = fs.specification_tests(fitted(case["model"], data=data))
    assert_allclose(table["statistic"], case["statistic"], rtol=1e-8)
    assert_allclose(table["p_value"], case["p_value"], rtol=1e-5)  # dwtest integrates to about 5 digits


def test_the_terms_of_a_gam_are_tested_as_in_mgcv(d):
    table = fs.anova(fs.gam("y ~ g + x + s(z)", d))
    assert list(table.index) == ["g", "x", "s(z)"]
    assert_allclose(table[["df", "f", "p_value"]], R["additive"], rtol=5e-3)
