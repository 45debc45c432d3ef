"""Two-stage least squares, against AER, fixest and its definition."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from tests.support import reference

R = reference("instruments")
DATA = pd.DataFrame(R["data"])
WHOLE = DATA.dropna().reset_index(drop=True)
TESTS = ["statistic", "df", "df_residual", "p_value"]


def table(rows):
    return np.array(rows, dtype=float)[:, [2, 0, 1, 3]]


@pytest.mark.parametrize("case", R["aer"], ids=lambda case: case["formula"])
def test_agrees_with_aer(case):
    fit = fs.lm(case["formula"], DATA, weights=case["weights"])
    assert_allclose(fit.coef, case["coef"], rtol=1e-8)
    assert_allclose(
        [fit.sigma, fit.r_squared, fit.f_statistic], [case[k] for k in ("sigma", "r_squared", "f")]
    )
    assert_allclose(fit.vcov(), case["vcov"], rtol=1e-7)
    assert_allclose(fit.vcov(cov="HC1"), case["hc1"], rtol=1e-7)
    assert_allclose(fit.vcov(cluster="firm"), case["clustered"], rtol=1e-7)
    assert_allclose(fit.instrument_tests()[TESTS], table(case["tests"]), rtol=1e-7)
    assert_allclose(fit.instrument_tests(cov="HC1")[TESTS], table(case["robust_tests"]), rtol=1e-7)
    if not case["weights"]:
        assert_allclose(fit.hatvalues, case["hat"], rtol=1e-7)
        assert_allclose(fit.vcov(cov="HC3"), case["hc3"], rtol=1e-7)


@pytest.mark.parametrize("case", R["fixest"], ids=lambda case: case["formula"])
def test_absorbed_factors_and_slopes_agree_with_fixest(case):
    text, names = case["formula"], case["names"]
    fit = fs.glm(text, DATA, case["family"]) if case["family"] else fs.lm(text, DATA, weights=case["weights"])
    assert_allclose(fit.coef[names], case["coef"], rtol=1e-7)
    assert_allclose((DATA[text.split()[0]] - fit.fitted).dropna(), case["residuals"], atol=1e-6)
    for way in "firm", "city":
        assert_allclose(fit.tidy(cluster=way)["std_error"][names], case[f"by_{way}"], rtol=1e-6)


def test_absorbing_equals_dummies():
    absorbed = fs.lm("y ~ x | firm + city | w1 + w2 ~ z1 + z2 + g", DATA, weights="wt")
    dummies = fs.lm("y ~ x + factor(firm) + city | w1 + w2 ~ z1 + z2 + g", DATA, weights="wt")
    for name in "fitted", "hatvalues", "rstandard", "cooks_distance", "loo_residuals", "edf", "r_squared":
        assert_allclose(getattr(absorbed, name), getattr(dummies, name), rtol=1e-7)
    assert_allclose(absorbed.dfbetas(), dummies.dfbetas()[absorbed.coef.index], atol=1e-10)
    assert_allclose(absorbed.smoother_matrix(), dummies.smoother_matrix(), atol=1e-10)
    new = WHOLE.drop(columns=["z1", "z2", "g"])
    for robust in False, True:
        assert_allclose(*(f.predict(new, interval="confidence", robust=robust) for f in (absorbed, dummies)))
    for cov in None, "HC3":
        assert_allclose(*(fit.instrument_tests(cov=cov)[:-1] for fit in (absorbed, dummies)))
    sargan = [fit.instrument_tests().at["Sargan", "statistic"] for fit in (absorbed, dummies)]
    assert_allclose(sargan[0] / sargan[1], (148 - 13 - 8) / 148)


def test_with_one_instrument_leaving_a_row_out_is_exact():
    fit = fs.lm("y ~ x | w1 ~ z1", WHOLE, weights="wt")
    row = fit.hatvalues.idxmin()
    without = fit.update(data=WHOLE.drop(index=row))
    change = fit.coef - without.coef
    assert fit.hatvalues[row] < 0
    assert_allclose(fit.loo_residuals[row], (WHOLE["y"] - without.predict(WHOLE))[row])
    assert_allclose(fit.cooks_distance[row], change @ np.linalg.solve(fit.vcov(), change) / 3)
    assert_allclose(fit.dfbetas().loc[row], change / fit.tidy()["std_error"], rtol=0.01)


def test_first_stages_are_fits_on_the_same_rows():
    data = DATA.assign(y=DATA["y"].mask(DATA.index < 3))
    fit = fs.lm("y ~ x + offset(z2) | firm | w1 + exp(w2 / 9) ~ z1 + z2 + g", data, weights="wt")
    stages = fit.first_stage()
    assert list(stages) == ["w1", "exp(w2 / 9)"]
    assert_allclose(stages["w1"].coef, fs.lm("w1 ~ x + z1 + z2 + g | firm", DATA[3:], weights="wt").coef)
    for name, stage in stages.items():
        own = fs.linear_hypothesis(stage, ["z1 = 0", "z2 = 0", "gb = 0", "gc = 0"], cluster="city")
        assert_allclose(
            fit.instrument_tests(cluster="city").at[f"First stage: {name}", "statistic"], own["f"].iloc[-1]
        )


def test_the_conditional_f_finds_weakness_that_separate_ones_hide():
    data = WHOLE.assign(twin=WHOLE["w1"] + np.random.default_rng(0).normal(size=len(WHOLE)) / 5)
    fit = fs.lm("y ~ x | w1 + twin ~ z1 + z2 + I(z2^2)", data)
    tests = fit.instrument_tests()
    data["left"] = fs.lm("w1 ~ x | twin ~ z1 + z2 + I(z2^2)", data).residuals
    f = fs.anova(fs.lm("left ~ x", data), fs.lm("left ~ x + z1 + z2 + I(z2^2)", data))["f"].iloc[1]
    assert_allclose(tests["conditional_f"].iloc[0], f * 3 / 2)
    assert tests["statistic"].iloc[:2].min() > 10
    assert "weak for w1, twin" in str(fit.summary())
    assert "weak" not in str(fs.lm("y ~ x | w1 ~ z1", data).summary())


def test_a_fit_saved_without_rows_still_shows_its_first_stage():
    fit, file = fs.lm("y ~ x | firm | w1 ~ I(z2 > 2)", DATA), io.BytesIO()
    fit.save(file, rows=False)
    loaded = fs.load(file.getvalue())
    assert_allclose(loaded.instrument_tests(), fit.instrument_tests())
    assert "First stage: w1" in str(loaded.summary()) and "weak" in str(loaded.summary())


def test_a_loaded_fit_keeps_the_knots_of_its_instruments():
    fit, file = fs.lm("y ~ x | w1 ~ ns(z2, 3)", DATA), io.BytesIO()
    fit.save(file)
    loaded = fs.load(file.getvalue())
    assert_allclose(loaded.instrument_tests(cov="HC1"), fit.instrument_tests(cov="HC1"))
    assert_allclose(loaded.first_stage()["w1"].coef, fit.first_stage()["w1"].coef)


def test_order_origin_zero_weights_and_aliased_columns_change_nothing():
    fit = fs.lm("y ~ x | w1 ~ z1 + z2", WHOLE[5:])
    moved = WHOLE.assign(x=WHOLE["x"] + 1e7, z1=WHOLE["z1"] + 1e7, kept=1.0 * (WHOLE.index >= 5))
    other = fs.lm(
        "y ~ x + I(2 * x) | w1 ~ z1 + z2 + I(z2 + x)", moved.sample(frac=1, random_state=0), weights="kept"
    )
    assert_allclose(other.coef[["x", "w1"]], fit.coef[["x", "w1"]], rtol=1e-6)
    assert_allclose(other.instrument_tests(), fit.instrument_tests(), rtol=1e-5)


def test_wu_hausman_drops_a_column_that_the_instruments_and_another_give():
    fit = fs.lm("y ~ x | w1 + I(z2 - w1) ~ z1 + z2", DATA)
    assert fit.instrument_tests().at["Wu-Hausman", "df"] == 1


def test_a_factor_can_be_endogenous_and_the_intercept_left_out():
    fit = fs.lm("y ~ 0 + x | cut(w1, 2) ~ z1 + z2", WHOLE)
    x, z = fit.model_matrix().to_numpy(), WHOLE[["x", "z1", "z2"]].to_numpy()
    assert_allclose(fit.coef, np.linalg.solve(z.T @ x, z.T @ WHOLE["y"]))
    assert list(fit.first_stage()) == list(fit.coef.index[1:])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (". ~ . + g", "y ~ x + g | firm | w1 ~ z1"),
        (". ~ . | 0", "y ~ x | w1 ~ z1"),
        (". ~ . | . ~ . + z2", "y ~ x | firm | w1 ~ z1 + z2"),
        (". ~ . | city | . + x ~ . + z2", "y ~ 1 | city | w1 + x ~ z1 + z2"),
    ],
)
def test_update_keeps_the_instruments(change, expected):
    assert fs.lm("y ~ x | firm | w1 ~ z1", DATA).update(change).formula == expected


@pytest.mark.parametrize("factors", ["", "| firm"])
def test_terms_get_wald_tests(factors):
    fit = fs.lm(f"y ~ x + g {factors} | w1 ~ z1", DATA)
    f, small = fit.tidy()["statistic"] ** 2, fit.update(". ~ . - x", data=WHOLE.set_axis(fit.fitted.index))
    for tests in fs.anova(fit), fs.drop1(fit):
        assert_allclose(tests["f"][["x", "w1"]], f[["x", "w1"]])
    assert_allclose([fs.anova(small, fit)["f"].iloc[1], fs.add1(small, "~ . + x").at["x", "f"]], f["x"])
    assert np.isnan(fit.aic)


def test_the_bootstrap_draws_rows_even_with_small_levels():
    data = WHOLE.assign(pair=WHOLE.index // 6)
    fit = fs.lm("y ~ x | pair | w1 ~ z1", data)
    assert "rows" in str(fs.bootstrap(fit, draws=3))
    for method in "residuals", "wild", "parametric":
        with pytest.raises(fs.Error, match="errors move with its endogenous terms"):
            fs.bootstrap(fit, method=method)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x | w1 + w2 ~ z1", r"2 endogenous columns \(w1, w2\) and 1 instrument\."),
        ("y ~ x | w1 ~ x", "and 0 instruments"),
        ("y ~ x | firm | w1 ~ I(firm^2)", "0 instruments, as the other terms and factors give 1 more"),
        ("y ~ x | w1 ~ unrelated", "do not identify w1"),
        ("y ~ x | I(2 * x) ~ z1", "none is left to instrument"),
        ("y ~ x + w1 | w1 ~ z1", "w1 is endogenous"),
        ("y ~ x + x:w1 | w1 ~ z1", "x:w1 is endogenous"),
        ("y ~ x | w1 ~ w1 + z1", "w1 is endogenous"),
        ("y ~ x | w1 ~ y", "y is endogenous"),
        ("y ~ x | w1 ~ z1^2", r"I\(z1\^2\)"),
        ("y ~ x | w1 ~ z1 - 1", "goes before the bar"),
        ("y ~ x | w1 ~ .", "goes before the bar"),
        ("y ~ x | w1 ~ nothing", "nothing"),
        ("y ~ x + w1 ~ z1", "unless a bar and instruments follow"),
        ("y ~ x | w1 ~ z1 | firm", "not expected"),
    ],
)
def test_bad_formulas_are_refused(formula, message):
    data = WHOLE.assign(unrelated=fs.lm("z1 ~ x + w1", WHOLE).residuals)
    with pytest.raises(fs.Error, match=message):
        fs.lm(formula, data)


def test_only_lm_in_memory_takes_instruments():
    for model in fs.glm, fs.gam, fs.lmer, fs.ridge, fs.rq, fs.loess:
        with pytest.raises(fs.Error, match=r"only fs\.lm takes"):
            model("y ~ x | w1 ~ z1", DATA)
    with pytest.raises(fs.Error, match="only in memory"):
        fs.lm("y ~ x | w1 ~ z1", dd.from_pandas(DATA, 2))
    with pytest.raises(fs.Error, match="has no instruments"):
        fs.lm("y ~ x", DATA).first_stage()
    with pytest.raises(fs.Error, match="write them after a bar"):
        fs.lm("y ~ x | w1 ~ z1", DATA).update(". ~ . - w1")


def test_cr2_has_the_columns_of_the_second_stage_and_the_true_residuals():
    fit = fs.lm("y ~ x | city[year] | w1 ~ z1 + z2", WHOLE)
    second = WHOLE.assign(w1=fit.first_stage()["w1"].fitted)
    second["y"] += fit.coef["w1"] * (second["w1"] - WHOLE["w1"])
    choice = {"cov": "CR2", "cluster": WHOLE["firm"]}
    expected = fs.lm("y ~ x + w1 + city * I(year - 2005)", second).tidy(**choice).loc[["x", "w1"]]
    fit.save(file := io.BytesIO())
    for each in fit, fs.load(file.getvalue()):
        assert_allclose(each.tidy(**choice), expected)
    for choice in {"cov": "CR2", "cluster": "firm"}, {"strata": "g"}, {"cov": "HAC", "lags": 2}:
        own = fs.linear_hypothesis(fit.first_stage()["w1"], ["z1 = 0", "z2 = 0"], **choice).iloc[-1]
        assert_allclose(
            fit.instrument_tests(**choice).iloc[0][["statistic", "p_value"]], own[["f", "p_value"]]
        )
