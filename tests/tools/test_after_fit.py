"""Type III tests, add1, terms, own contrasts, aliases, Box-Cox and the delta method."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chi2

import formulasmooth as fs
from tests.support import reference

R = reference("after_fit")
CARS = fs.datasets.load("mtcars").assign(
    g=lambda d: d["cyl"].astype("category"), h=lambda d: d["am"].astype("category")
)


def fitted(case, formula=None, **options):
    if case["family"] == "lm":
        return fs.lm(formula or case["formula"], CARS, **options)
    return fs.glm(formula or case["formula"], CARS, family=case["family"], **options)


def close(got, want, rtol=1e-6):
    assert_allclose(np.asarray(got, dtype=float), np.array(want, dtype=float), rtol=rtol, atol=1e-10)


@pytest.mark.parametrize("coding", ["g", "C(g, Helmert)", "ordered(g)", "relevel(g, '8')"])
@pytest.mark.parametrize("case", R["type3"])
def test_type_three_is_cars_whatever_the_contrasts(case, coding):
    table = fs.anova(fitted(case, case["formula"].replace("~ g", f"~ {coding}")), type=3)
    close(table[["df", "p_value"]].T, [case["df"], case["p"]])


def test_type_three_names_its_origin_and_refuses_an_empty_cell():
    assert "interacts with wt" in str(fs.anova(fs.lm("mpg ~ g * wt", CARS), type=3))
    with pytest.raises(fs.Error, match="type=2"):
        fs.anova(fs.lm("mpg ~ g * factor(gear)", CARS), type=3)


@pytest.mark.parametrize("case", R["add1"])
def test_add1_agrees_with_r(case):
    table = fs.add1(fitted(case), case["scope"], test=case["test"])
    assert list(table.index) == case["terms"]
    close(table[["df", "aic", "p_value"]].T, [case["df"], case["aic"], case["p"]])


def test_add1_of_counts_by_f_equals_the_test_of_the_two_fits():
    fit = fs.glm("carb ~ wt", CARS, family="poisson")
    want = fs.anova(fit, fit.update(". ~ . + g"), test="F")["p_value"].iloc[1]
    close(fs.add1(fit, ["g", "hp"], test="F").loc["g", "p_value"], want)


@pytest.mark.parametrize("case", R["terms"])
def test_terms_matrix_and_likelihood_agree_with_r(case):
    fit, new = fitted(case, weights="gear"), CARS.head(4)
    table = fit.predict(new, type="terms", interval="confidence")
    close([table["fit"], table["se"]], [case["fit"], case["se"]])
    close(table.attrs["constant"], case["constant"])
    close(fit.model_matrix(new), case["matrix"])
    close([fit.log_likelihood, fit.deviance], [case["log_likelihood"], case["deviance"]])


@pytest.mark.parametrize(
    ("model", "formula"),
    [(fs.ridge, "mpg ~ ns(wt, 3) + g"), (fs.gam, "mpg ~ s(wt) + g"), (fs.lm, "mpg ~ wt + I(2 * wt) + g")],
)
def test_terms_and_the_model_matrix_give_the_predictions(model, formula):
    fit, new = model(formula, CARS), pd.DataFrame({"wt": [2.0, np.nan, 4.0], "g": 6})
    terms = fit.predict(new, type="terms")
    close(terms.sum(axis=1, skipna=False) + terms.attrs["constant"], fit.predict(new))
    close(fit.model_matrix(new) @ fit.coef.fillna(0), fit.predict(new))
    close(fit.model_matrix() @ fit.coef.fillna(0), fit.fitted)


@pytest.mark.parametrize("case", R["contrasts"])
def test_own_contrasts_agree_with_r(case):
    close(fs.lm(case["formula"], CARS).coef, case["coef"])


def test_a_frame_of_contrasts_is_matched_by_level_and_copied():
    own = pd.DataFrame({"a": [-1, 2, -1], "b": [-1, 0, 1]}, index=[8, 4, 6])
    fit = fs.lm("mpg ~ C(g, own) * wt", CARS, env={"own": own})
    assert fit.coef.index[1] == "C(g, own)a"
    as_array = fit.update(env={"own": own.sort_index().to_numpy()})
    own.iloc[0, 0] = 9
    close([fit.coef, fit.update().coef, as_array.coef], [R["contrasts"][0]["coef"]] * 3)


def test_aliases_agree_with_r_and_show_in_the_summary():
    fit = fs.lm("mpg ~ wt + g + I(3 - 2 * wt) + I(cyl + wt)", CARS)
    close(fs.alias(fit), R["alias"])
    assert "I(3 - 2 * wt) = 3 - 2 * wt;" in " ".join(str(fit.summary()).split())
    assert fs.alias(fit.update(". ~ wt")).shape == (0, 2)


def test_a_relation_keeps_small_multiples_and_drops_rounding():
    data = CARS.assign(time=CARS["qsec"] + 1e6, mix=CARS["wt"] + 1e-7 * CARS["hp"])
    row = fs.alias(fs.glm("carb ~ time + wt + hp + mix", data, family="poisson")).loc["mix"]
    assert_allclose(row, [0, 0, 1, 1e-7], rtol=1e-6)


def test_the_box_cox_profile_is_that_of_mass():
    found = fs.boxcox(fs.lm("hp ~ wt + g", CARS), level=0.9)
    close(found.profile(np.linspace(-2, 2, 9)), R["boxcox"])
    top = found.profile(found.power).iloc[0]
    assert (found.profile([found.power - 1e-4, found.power + 1e-4]) < top).all()
    close(2 * (top - found.profile(found.limits)), [chi2.ppf(0.9, 1)] * 2, 1e-5)


def test_box_cox_follows_a_power_beyond_the_usual_range_and_weights():
    fit = fs.lm("hp ~ wt + g", CARS, weights="gear")
    power = fs.boxcox(fit).power
    close(fs.boxcox(fit.update("I(hp^0.02) ~ .")).power, 50 * power, 1e-4)
    repeated = fs.lm("hp ~ wt + g", CARS.loc[CARS.index.repeat(2)], weights="gear")
    close(fs.boxcox(repeated).power, power, 1e-4)


def test_the_delta_method_agrees_with_car():
    table = fs.delta_method(fs.glm("am ~ wt", CARS, family="binomial"), lambda b: -b.iloc[0] / b["wt"])
    close(table.iloc[0, :2], R["delta"])
    robust = fs.delta_method(fs.lm("mpg ~ wt + hp", CARS), lambda b: np.exp(b["wt"]) / b["hp"], cov="HC3")
    close(robust["std_error"], R["delta_robust"])


def test_the_delta_method_of_the_coefficients_is_their_table():
    fit = fs.lm("mpg ~ I(wt + 1e6) + hp + I(2 * hp)", CARS)
    with pytest.warns(fs.FitWarning, match=r"no estimate of I\(2"):
        table = fs.delta_method(fit, lambda b: b, cluster="carb")
    want = fit.tidy(cluster="carb").join(fit.confint(cluster="carb"))
    close(table[want.columns], want)


LINE = fs.lm("mpg ~ wt", CARS)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.add1(LINE, "~ wt"), "no term that the model lacks"),
        (lambda: fs.add1(LINE, 3), "scope must be"),
        (lambda: fs.boxcox(LINE.update("am ~ .")), "positive response"),
        (lambda: fs.boxcox(LINE.update("I(am + 1) ~ .")), "equally well"),
        (lambda: fs.boxcox(LINE.update(". ~ . + offset(hp)")), "offset"),
        (lambda: fs.boxcox(fs.loess("mpg ~ wt", CARS)), "fs.lm"),
        (lambda: fs.delta_method(LINE, lambda b: b["hp"]), "no coefficient 'hp'"),
        (lambda: fs.delta_method(LINE, lambda b: None), "must return a number"),
        (lambda: fs.delta_method(LINE, "wt / 2"), "lambda"),
        (lambda: fs.loess("mpg ~ wt", CARS).predict(type="terms"), "not a sum of terms"),
        (lambda: fs.lm("mpg ~ C(g, c(1, -1))", CARS), "2 rows, but the data have the 3 levels"),
        (lambda: fs.lm("mpg ~ C(g, c(1, 1, 1))", CARS), "is a constant"),
        (lambda: fs.lm("mpg ~ C(g, cbind(c(1, 0, -1), c(1, 2)))", CARS), "one length"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


def test_absorbed_factors_give_what_their_columns_give():
    absorbed, written = fs.lm("mpg ~ wt * h | g", CARS), fs.lm("mpg ~ wt * h + g", CARS)
    for tool in (
        lambda fit: fs.anova(fit, type=3).loc["wt"],
        lambda fit: fs.add1(fit, "hp")["f"],
        lambda fit: fs.boxcox(fit).limits,
        lambda fit: fs.bootstrap(fit, draws=3).draws["wt"],
    ):
        close(tool(absorbed), tool(written), 1e-5)


def test_the_terms_of_a_mixed_model_give_the_population_fit():
    fit = fs.lmer("mpg ~ wt + h + (1 | g)", CARS)
    terms = fit.predict(CARS, type="terms")
    close(terms.sum(axis=1) + terms.attrs["constant"], fit.predict(CARS, random=False))
