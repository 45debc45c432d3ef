"""Logistic and ordinal classifiers with smooths and random terms."""

import io
from functools import cache

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.special import expit, logit

import formulasmooth as fs
from tests.support import reference

R = reference("class_terms")
D = pd.DataFrame(R["data"]).assign(high=lambda d: d["y"] > 2, side=lambda d: np.where(d["h"] > 4, "a", "b"))
MIXED, SMOOTH, BOTH = "y ~ x + z + (1 | g)", "y ~ s(x) + z", "y ~ s(x) + z + (1 | g)"


@cache
def fitted(formula, method="ordinal"):
    return fs.classify(formula, D, method=method)


@pytest.mark.parametrize("case", R["mixed"], ids=lambda case: case["formula"])
def test_random_terms_agree_with_clmm(case):
    options = {"weights": case["weights"], "quadrature": case["points"]}
    fit = fs.classify(case["formula"], D, method="ordinal", **options)
    components = fit.variance_components()
    assert_allclose(fit.tidy()[["estimate", "std_error"]].T, [case["estimate"], case["error"]], atol=1e-4)
    assert_allclose(components["sdcor"][components["var2"].isna()], case["sd"], atol=1e-4)
    assert_allclose(fit.random_effects()["g"].iloc[:, 0], case["effects"], atol=1e-4)
    assert_allclose([fit.log_likelihood, fit.aic], [case["log_likelihood"], case["aic"]], rtol=1e-7)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf) and fit.quadrature == case["points"]


@pytest.mark.parametrize("case", R["smooth"], ids=lambda case: case["formula"])
def test_smooths_agree_with_mgcv(case):
    fit = fitted(case["formula"], case["method"])
    assert_allclose(fit.term_edf, case["edf"], rtol=1e-4)
    assert_allclose(fit.smooth_tests()["chisq"], case["chisq"], rtol=0.01)
    assert_allclose(fit.predict_proba(D.head(8)), case["probabilities"], atol=1e-5)
    assert_allclose(fit.predict_proba().head(8), case["probabilities"], atol=1e-5)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf)
    assert f"{fit.term_edf.iloc[-1]:.3f}" in (text := str(fit.summary())) and "s(x).1" not in text


@pytest.mark.parametrize(
    ("formula", "other"),
    [
        ("high ~ s(x) + z * side", lambda formula: fs.gam(formula, D, "binomial", method="reml")),
        ("high ~ x + z * side + (z | g)", lambda formula: fs.glmer(formula, D)),
    ],
)
@pytest.mark.parametrize("method", ["logistic", "ordinal"])
def test_two_classes_give_the_binomial_fit(formula, other, method):
    fit, binomial = fitted(formula, method), other(formula)
    want = binomial.tidy().to_numpy()[:, :2]
    want = want if method == "logistic" else np.vstack([want[1:], want[:1] * [-1, 1]])
    assert_allclose(fit.tidy().iloc[:, :2], want, atol=1e-4)
    assert_allclose(fit.hatvalues, binomial.hatvalues, atol=1e-5)
    assert fit.aic == pytest.approx(binomial.aic, abs=1e-3)
    assert_allclose(
        fs.slopes(fit, "x").iloc[1]["std_error"], fs.slopes(binomial, "x")["std_error"], rtol=1e-3
    )
    robust = [each.tidy(cluster="g")["std_error"].filter(like="z") for each in (fit, binomial)]
    assert_allclose(*robust, rtol=1e-3)
    for type in 1, 2, 3:
        tests = (fs.anova(each, type=type).loc[["z", "side", "z:side"], "chisq"] for each in (fit, binomial))
        assert_allclose(*tests, rtol=1e-3)


def test_a_term_of_several_classes_is_tested_in_all_of_them():
    fit = fitted("kind ~ s(x) + z", "logistic")
    joint = fs.linear_hypothesis(fit, ["1:z = 0", "2:z = 0"])
    assert_allclose(fs.anova(fit).loc["z", ["df", "chisq"]], [2, joint["chisq"].iloc[-1]])


def test_predictions_have_the_effects_that_are_asked_for():
    fit, new = fitted(MIXED), pd.DataFrame({"x": 0.5, "z": 1.0, "g": [3, 99]})
    b, effect = fit.tidy()["estimate"].to_numpy(), fit.random_effects()["g"].loc["3"].item()
    want = expit(b[2:] - (b[0] / 2 + b[1] + np.array([[effect], [0]])))
    assert_allclose(fit.predict_proba(new, new_levels=True).cumsum(axis=1).iloc[:, :-1], want)
    assert_allclose(fit.predict_proba(new[["x", "z"]], random=False).cumsum(axis=1).iloc[0, :-1], want[1])
    assert_allclose(fit.predict_proba(random=False), fit.predict_proba(D, random=False))
    with pytest.raises(fs.Error, match="new_levels=True"):
        fit.predict(new)


def test_the_limits_of_a_probability_are_those_of_its_mean():
    fit = fitted(BOTH)
    table = fit.predict_proba({"x": [0.2, np.nan], "z": 1.0}, interval="confidence", level=0.8, random=False)
    want = fs.means(fit, "x", at={"x": 0.2, "z": 1.0}, level=0.8)[["estimate", "std_error", "lower", "upper"]]
    assert_allclose(table.iloc[0].to_numpy().reshape(4, -1), want.T)
    assert table.iloc[1].isna().all()


def test_the_error_at_a_group_is_that_of_its_effect_as_a_smooth():
    fits = fitted(BOTH), fitted("y ~ s(x) + z + s(factor(g), bs='re')")
    assert_allclose(*(fit.predict_proba(D.head(30), interval="confidence") for fit in fits), atol=1e-4)
    assert_allclose(*(fit._state.rule.left_out() for fit in fits), atol=1e-3)


def test_the_deletion_step_is_near_the_refit_at_the_same_penalty():
    fit = fs.classify("y ~ s(x, sp=0.05) + z", D, method="ordinal")
    for row in 0, 7, 200:
        change = fit.update(weights=np.where(D.index == row, 1e-9, 1)).predict_scores() - fit.predict_scores()
        assert_allclose(fit._state.rule._deletion[1][row], change.loc[row], rtol=0.05, atol=1e-3)


def test_models_are_tested_on_one_footing():
    plain, mixed, both = fitted("y ~ x + z"), fitted(MIXED), fitted(BOTH)
    assert fs.anova(plain, mixed)["chisq"].iloc[1] == pytest.approx(plain.deviance - mixed.deviance)
    by_reml = mixed.update(reml=True)
    assert fs.anova(mixed, both)["deviance"].iloc[1] == pytest.approx(by_reml.deviance - both.deviance)
    assert fs.drop1(both).loc["s(x)", "aic"] == pytest.approx(by_reml.update(". ~ . - x").aic)
    assert by_reml.update(". ~ x + z").deviance == plain.deviance


@pytest.mark.parametrize("formula", [MIXED, "y ~ x + z + s(factor(g), bs='re')"])
def test_each_simulation_has_new_groups(formula):
    fit = fitted(formula)
    draws, population = fit.simulate(200), fit.predict_proba(random=False)
    own = logit(fit.predict_proba()[1]) - logit(population[1])
    left = draws.mean(axis=1) - population @ fit.classes.to_numpy()
    assert abs(np.corrcoef(own, left)[0, 1]) < 0.4
    assert (draws.sub(draws.mean(axis=1), axis=0).groupby(D["g"]).mean().std(axis=1) > 0.33).all()
    assert "new groups" in str(fs.bootstrap(fit, draws=2))


def test_slopes_are_the_population_s_however_the_groups_are_written():
    fits = fitted("y ~ s(x) + side + (1 | g)"), fitted("y ~ s(x) + side + s(factor(g), bs='re')")
    assert_allclose(*(fs.slopes(fit)[["estimate", "std_error"]] for fit in fits), atol=1e-4)


def test_simulated_classes_have_the_fitted_probabilities():
    fit = fs.classify("Species ~ Sepal.Length", fs.datasets.load("iris"))
    assert_allclose(
        (fit.simulate(400) == "virginica").mean(axis=1), fit.predict_proba()["virginica"], atol=0.1
    )


@pytest.mark.parametrize("model", [(MIXED,), (BOTH,), ("kind ~ s(x) + z", "logistic")])
def test_a_saved_fit_is_the_same_with_rows_or_without(model):
    fit, files = fitted(*model), (io.BytesIO(), io.BytesIO())
    fit.save(files[0])
    fit.save(files[1], rows=False)
    whole, bare = (fs.load(file.getvalue()) for file in files)
    assert str(whole.summary()) == str(fit.summary())
    assert_allclose(*(each.predict_proba(D.head(), interval="confidence") for each in (fit, bare)))
    assert str(fit.summary()).partition("Rows:")[2].partition("Confusion")[0].strip() in str(bare.summary())


def test_the_plot_of_terms_has_each_class_s_log_odds():
    fit = fitted("kind ~ s(x) + z", "logistic")
    ax = fit.plot("terms", x="x", ax=Figure().subplots())
    for k, line in enumerate((line for line in ax.lines if line.get_gid() == "curve"), 1):
        scores = fit.predict_scores({"x": line.get_xdata(), "z": 0.0})[k]
        assert_allclose(scores - line.get_ydata(), fit.coef.loc["(Intercept)", k])
    assert k == 2


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("kind ~ x + (1 | g)", {"method": "logistic"}, "3 unordered classes"),
        ("I(g %% 3) ~ x + (1 | g)", {}, "only one class"),
        ("I(x > 0.5) ~ s(x)", {}, "separation"),
        ("y ~ I(y > 2) + (1 | g)", {}, "separation"),
        ("y ~ x", {"quadrature": 5}, "without a random term"),
        (BOTH, {"quadrature": 5}, "Laplace"),
        ("y ~ s(x, edf=3)", {}, "sp="),
        (SMOOTH, {"reml": False}, "chosen by REML"),
        (SMOOTH, {"method": "lda"}, "gam"),
    ],
)
def test_what_cannot_be_fitted_is_explained(formula, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.classify(formula, D, **{"method": "ordinal"} | options)
