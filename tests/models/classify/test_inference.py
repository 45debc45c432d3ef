"""Coefficients and tests of the logistic and ordinal classifiers, LDA's axes, and out-of-fold predictions."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._engine import maximum
from formulasmooth._models.classify import parametric
from tests.support import reference

R = reference("class_inference")
BIRDS = fs.datasets.load("penguins").dropna()
BIRDS = BIRDS.assign(
    size=np.digitize(BIRDS["body_mass_g"], [0, 3500, 4000, 5000], right=True), w=BIRDS["year"] - 2006
)
CARS = fs.datasets.load("mtcars")
LIKELIHOODS = pytest.mark.parametrize("method", ["logistic", "ordinal"])


@pytest.mark.parametrize("case", R["fits"], ids=lambda case: case["method"])
def test_estimates_and_tests_agree_with_r(case):
    fit = fs.classify(case["formula"], BIRDS, method=case["method"], weights="w")
    assert_allclose(
        fit.tidy()[["estimate", "std_error"]].T, [case["estimate"], case["error"]], rtol=1e-4, atol=1e-6
    )
    assert_allclose([fit.deviance, fit.aic], [case["deviance"], case["aic"]], rtol=1e-9)
    assert_allclose(fit.predict_proba(BIRDS.head(3)), case["probabilities"], atol=1e-6)
    pair = fs.anova(fit.update(". ~ sex"), fit)
    assert_allclose(pair.loc[2, ["df_residual", "df", "deviance"]], case["pair"], rtol=1e-7)
    assert_allclose(fs.anova(fit, type=2)["chisq"], R["type2"][case["method"]], rtol=1e-4, atol=1e-3)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf)
    assert f"{case['deviance']:.2f}" in (text := str(fit.summary())) and "Std. Error" in text
    assert str(pickle.loads(pickle.dumps(fit)).summary()) == text


@LIKELIHOODS
def test_two_classes_give_the_binomial_glm(method):
    formula = "sex ~ I(body_mass_g + 1e6) * species"
    fit, glm = fs.classify(formula, BIRDS, method=method), fs.glm(formula, BIRDS, family="binomial")
    want = glm.tidy().to_numpy()[:, :2]
    want = want if method == "logistic" else np.vstack([want[1:], want[:1] * [-1, 1]])
    assert_allclose(fit.tidy().iloc[:, :2], want, rtol=1e-5)
    for type in 1, 2, 3:
        assert_allclose(fs.anova(fit, type=type)["deviance"], fs.anova(glm, type=type)["deviance"], rtol=1e-5)


@LIKELIHOODS
def test_an_aliased_column_changes_nothing_else(method):
    fit = fs.classify("gear ~ mpg + I(2 * mpg) + hp", CARS, method=method)
    assert_allclose(fit.tidy().dropna(how="all"), fit.update(". ~ mpg + hp").tidy(), rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.vcov())), fit.tidy()["std_error"])


@LIKELIHOODS
def test_the_delta_method_and_the_bootstrap_take_the_estimates(method):
    fit = fs.classify("size ~ bill_length_mm", BIRDS, method=method, weights="w")
    assert_allclose(fs.delta_method(fit, lambda b: b)[["lower", "upper"]], fit.confint(), rtol=1e-6)
    assert_allclose(fs.bootstrap(fit, draws=30).tidy()["std_error"], fit.tidy()["std_error"], rtol=0.45)


def test_ordinal_leave_one_out_equals_refitting():
    fit = fs.classify("gear ~ mpg + hp", CARS, method="ordinal")
    assert (
        fit.augment()["loo_fitted"].tolist()
        == fs.cross_validate(fit, 32, predictions=True)["predicted"].tolist()
    )


def test_the_ordinal_one_step_deletion_is_near_the_refit():
    fit = fs.classify("size ~ bill_length_mm + sex", BIRDS, method="ordinal")
    for row in 0, 7, 200:
        one = BIRDS.iloc[[row]]
        change = fit.update(data=BIRDS.drop(one.index)).predict_scores(one) - fit.predict_scores(one)
        assert_allclose(fit._state.rule._deletion[1][row], change.iloc[0], rtol=0.05, atol=2e-4)


@LIKELIHOODS
@pytest.mark.parametrize("far", [1e6, 1e9, 1e13, -1e9])
def test_a_far_row_that_fits_is_not_separation(method, far):
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"x": rng.random(90), "z": rng.normal(size=90)})
    data["y"] = np.digitize(4 * data["x"] + rng.logistic(size=90), [1, 3])
    near = fs.classify("y ~ x + z", data, method=method)
    fit = near.update(data=pd.concat([pd.DataFrame({"x": [far], "z": 0.0, "y": 2 * (far > 0)}), data]))
    assert_allclose(fit.tidy(), near.tidy(), rtol=1e-4)


@LIKELIHOODS
def test_separation_is_still_found_beside_a_far_row(method):
    data = pd.DataFrame({"x": [*np.linspace(0, 1, 29), 1e9], "y": np.repeat([0, 1, 2], 10)})
    fit = fs.classify("y ~ x", data, method=method)
    assert fit.error_rate == 0 and "separation" in str(fit.summary())
    with pytest.raises(fs.Error, match="separation"):
        fit.tidy()


@pytest.mark.parametrize("far", [1e6, 1e8, 1e11])
def test_a_far_row_that_ties_two_classes_leaves_the_third_separated(far):
    data = pd.DataFrame({"x": [*np.linspace(0, 1, 59), far], "y": np.repeat([0, 1, 2, 1], [20, 19, 20, 1])})
    fit = fs.classify("y ~ x", data, method="logistic")
    assert "separation" in str(fit.summary())
    # The far row allows no slope between the upper classes, so they share their other rows as 19 to 20.
    expected = [[1, 0, 0]] * 20 + [[0, 19 / 39, 20 / 39]] * 39 + [[0, 1, 0]]
    assert_allclose(fit.predict_proba(), expected, atol=1e-4)


@LIKELIHOODS
def test_leave_one_out_refits_few_of_many_rows_and_finds_the_same_classes(method, monkeypatch):
    rng = np.random.default_rng(3)
    data = pd.DataFrame(rng.normal(size=(3000, 3)), columns=list("abc"))
    data["y"] = np.digitize(data.sum(axis=1) / 2 + rng.logistic(size=3000), [-1.5, 0, 1.5])
    fit = fs.classify("y ~ .", data, method=method)
    classes, refits = fit.augment()["loo_fitted"], len(fit._state.rule._doubtful)
    monkeypatch.setattr(parametric, "ERROR_PER_MOVE", np.inf)
    wary = fit.update()
    assert classes.equals(wary.augment()["loo_fitted"]) and refits < len(wary._state.rule._doubtful) / 2


@LIKELIHOODS
def test_running_out_of_steps_is_an_error(method, monkeypatch):
    monkeypatch.setattr(maximum, "MOST_STEPS", 2)
    with pytest.raises(fs.Error, match="did not converge"):
        fs.classify("gear ~ mpg", CARS, method=method)


@pytest.mark.parametrize("case", R["lda"], ids=lambda case: case["formula"])
def test_the_axes_of_lda_are_those_of_mass(case):
    fit = fs.classify(case["formula"], BIRDS, prior=case["prior"])
    signs = np.sign(fit.scaling.iloc[0].to_numpy() * case["scaling"][0])
    assert_allclose(fit.scaling * signs, case["scaling"], rtol=1e-8)
    assert_allclose(fit.discriminants().head(4) * signs, case["scores"], rtol=1e-8)
    assert_allclose(fit.group_means, case["means"])
    assert f"{case['shares'][0]:.4f}" in str(fit.summary())
    assert (
        fit.discriminants(BIRDS.head(2).assign(body_mass_g=np.nan, bill_length_mm=np.nan))
        .isna()
        .all(axis=None)
    )


def test_lda_of_many_predictors_is_drawn_on_its_axes():
    from matplotlib.figure import Figure

    fit = fs.classify("Species ~ .", fs.datasets.load("iris"))
    ax = fit.plot(ax=Figure().subplots())
    image, scores = ax.images[0], fit.discriminants().to_numpy()
    (left, right, low, high), regions = image.get_extent(), image.get_array()
    cells = ((scores - [left, low]) / [right - left, high - low] * len(regions)).astype(int)
    assert ax.get_xlabel().startswith("LD1 (99.1%")
    assert (fit.classes[regions[cells[:, 1], cells[:, 0]]] == fit.fitted.to_numpy()).all()


def test_out_of_fold_predictions_give_the_errors():
    line = fs.lm("mpg ~ wt", CARS)
    assert_allclose(
        CARS["mpg"] - fs.cross_validate(line, 32, predictions=True)["predicted"], line.loo_residuals
    )
    fit = fs.classify("carb ~ wt", CARS, weights="gear")
    table = fs.cross_validate(fit, 4, predictions=True)
    wrong = table["predicted"] != CARS["carb"][table.index]
    assert_allclose(wrong.groupby(table["fold"]).mean(), fs.cross_validate(fit, 4))
    single = fs.cross_validate(fit.update(weights=None), 4, predictions=True)
    assert single.loc["Maserati Bora", "prob_8"] == 0
    assert_allclose(single.filter(like="prob_").sum(axis=1), 1)


def logistic(formula):
    return fs.classify(formula, CARS, method="logistic")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: fs.classify("island ~ sex", BIRDS.astype({"island": str}), method="ordinal"),
            "lowest to highest",
        ),
        (lambda: fs.classify("gear ~ 0 + wt", CARS, method="ordinal"), "intercept"),
        (lambda: fs.classify("gear ~ wt", CARS).tidy(), 'maximum likelihood.*Use method="logistic"'),
        (lambda: logistic("gear ~ mpg").scaling, "belongs to lda"),
        (lambda: fs.anova(logistic("gear ~ mpg"), logistic("gear ~ hp + qsec")), "not nested"),
        (lambda: fs.anova(fs.classify("gear ~ wt", CARS)), "fs.compare"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(fs.Error, match=message):
        call()
