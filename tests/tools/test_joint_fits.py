"""The tools on fits with several linear predictors or further parameters."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logit
from support import reference

import formulasmooth as fs

R = reference("joint_tools")
DATA = pd.DataFrame(R["data"])
DATA["level"] = logit(DATA["share"]) * np.exp(DATA["x"])
NB = "negative_binomial"
FITS = {
    "inflated": lambda: fs.glm(
        "count ~ x + f * h + offset(log(e))", DATA, NB, zero="~ z + f", dispersion="~ z"
    ),
    "offsets": lambda: fs.glm(
        "count ~ x + f", DATA, NB, hurdle="~ z * x + offset(x / e)", dispersion="~ h + offset(log(e))"
    ),
    "hurdle": lambda: fs.glm("count ~ x + f", DATA, "poisson", hurdle="~ z + x"),
    "beta": lambda: fs.glm("share ~ x + f", DATA, "beta"),
    "mixed": lambda: fs.glmer("count ~ x + f + (1 | site)", DATA, "poisson", zero="~ z", quadrature=1),
    "spread": lambda: fs.gam("level ~ s(x, k=5) + f", DATA, dispersion="~ s(x, k=5) + z"),
    "t": lambda: fs.gam("level ~ s(x, k=5) + f + (1 | site)", DATA, "student_t"),
}
BOTH = ["estimate", "std_error"]


@cache
def fitted(name):
    return FITS[name]()


def counts(family, formula="count ~ x", **parts):
    return fs.glm(formula, DATA, family, **parts)


def test_means_and_ratios_equal_emmeans():
    inflated = fitted("inflated")
    assert_allclose(fs.means(inflated, "f", at={"e": 1}, type="link")[BOTH], R["link_means"], rtol=1e-4)
    zero, (logits, errors) = fs.means(inflated, "f", type="zero"), np.transpose(R["zero_means"])
    assert_allclose(logit(zero["estimate"]), logits, rtol=1e-4)
    assert_allclose(logit(zero["upper"]), logits + stats.norm.ppf(0.975) * errors, rtol=1e-3)
    assert_allclose(fs.means(fitted("beta"), "f")[BOTH], R["beta_means"], rtol=1e-4)
    assert_allclose(fs.contrasts(fitted("mixed"), "f", exponentiate=True)[BOTH], R["mixed_ratios"], rtol=1e-4)


@pytest.mark.parametrize(("name", "key"), [("inflated", "overall_slopes"), ("hurdle", "hurdle_slopes")])
def test_slopes_equal_marginaleffects(name, key):
    assert_allclose(fs.slopes(fitted(name), ["x", "z", "f"])[BOTH], R[key], rtol=2e-4)


@pytest.mark.parametrize("type", [None, "conditional", "zero", "dispersion", "link"])
def test_each_type_has_the_means_and_slopes_of_its_predictions(type):
    fit, at = fitted("offsets"), {"x": 0.3, "z": 1, "e": 2, "h": "q"}

    def predict(new, **options):
        return fit.predict(new, type=type or "response", **options)

    expected = predict(pd.DataFrame({"f": list("abc"), **at}), interval="confidence")
    assert_allclose(fs.means(fit, "f", at=at, type=type).drop(columns="df"), expected, rtol=1e-9)
    up, down = (predict(DATA.assign(x=DATA["x"] + step)).mean() for step in (1e-5, -1e-5))
    assert_allclose(fs.slopes(fit, "x", type=type)["estimate"], (up - down) / 2e-5, atol=1e-7)
    moved = predict(DATA.assign(e=2, h="q")) - predict(DATA.assign(e=2, h="p"))
    assert_allclose(fs.slopes(fit, "h", at={"e": 2}, type=type)["estimate"], moved.mean(), atol=1e-10)


@pytest.mark.parametrize(("name", "type"), [("hurdle", None), ("beta", None), ("spread", "dispersion")])
def test_a_derivative_is_the_slope_at_one_row(name, type):
    at = {"x": 0.4, "f": "b"} | ({} if name == "beta" else {"z": 1})
    found = fitted(name).predict(
        pd.DataFrame([at]), type=type or "response", derivative="x", interval="confidence"
    )
    assert_allclose(found[["fit", "se"]], fs.slopes(fitted(name), "x", at=at, type=type)[BOTH], rtol=1e-6)


def test_a_level_with_only_zeros_has_no_limits():
    with pytest.warns(fs.FitWarning):
        fit = counts("poisson", "I(count * (f != 'c')) ~ x + f", zero="~ z")
        table = fs.contrasts(fit, "f")
    assert table["estimate"].iloc[1:].tolist() == [np.inf] * 2
    assert table["std_error"].isna().tolist() == [False, True, True]
    assert fit.predict(interval="confidence")["se"].isna().equals(DATA["f"] == "c")


def test_the_terms_of_each_part_add_up_to_its_linear_predictor():
    fit = fitted("hurdle")
    terms = fit.predict(type="terms")
    assert_allclose(terms.mean(), 0, atol=1e-12)
    assert_allclose(terms[["x", "f"]].sum(axis=1) + terms.attrs["constant"], fit.predict(type="link"))
    zero = terms[["zero~z", "zero~x"]].sum(axis=1) + terms.attrs["zero~constant"]
    assert_allclose(expit(zero), fit.predict(type="zero"))
    assert_allclose(fitted("beta").model_matrix() @ fitted("beta").coef, fitted("beta").predict(type="link"))


def test_a_band_for_a_line_is_scheffes():
    fit = counts("poisson", "count ~ f", zero="~ z")
    band = fit.predict(
        {"f": ["a"] * 601, "z": np.sinh(np.linspace(-6, 6, 601))}, type="zero", interval="simultaneous"
    )
    middle = band.iloc[300]
    multiple = (
        (logit(middle["upper"]) - logit(middle["fit"])) * middle["fit"] * (1 - middle["fit"]) / middle["se"]
    )
    assert multiple == pytest.approx(np.sqrt(stats.chi2.ppf(0.95, 2)), rel=0.02)


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_a_prediction_interval_covers_where_the_spread_is_small_and_where_it_is_large(family):
    rng = np.random.default_rng(0)
    x = rng.random(24_000)
    errors = rng.normal(size=len(x)) if family == "gaussian" else rng.standard_t(4, len(x))
    data = pd.DataFrame({"x": x, "y": x + np.exp(3 * x) * errors})
    limits = fs.glm("y ~ x", data[:4000], family, dispersion="~ x").predict(data, interval="prediction")
    inside = data["y"].between(limits["lower"], limits["upper"])
    assert_allclose(inside.groupby(x > 0.5).mean(), 0.95, atol=0.012)


def test_a_new_group_widens_a_prediction_interval_by_its_variance():
    fit = fs.glmer("level ~ x + (1 | site)", DATA, "gaussian", dispersion="~ x")
    found = fit.predict(new := DATA[:3], interval="prediction", random=False)
    variance = (
        fit.predict(new, type="dispersion") ** 2
        + found["se"] ** 2
        + fit.variance_components()["vcov"].iloc[0]
    )
    assert_allclose(found["upper"] - found["fit"], 1.97 * np.sqrt(variance), rtol=0.015)


def test_tests_of_terms_equal_those_of_car_and_drop1():
    table, deletions = fs.anova(fitted("inflated")), fs.drop1(fitted("inflated"))
    assert list(table.index) == ["x", "f", "h", "f:h", "zero~z", "zero~f", "dispersion~z"]
    assert_allclose(table["chisq"][:6], R["wald"], rtol=2e-4)
    assert_allclose(deletions.loc[["x", "f:h"], "chisq"], R["deletions"], rtol=1e-6)
    smaller = fitted("inflated").update(zero="~ . - f")
    assert deletions.at["zero~f", "aic"] == pytest.approx(smaller.aic)
    assert fs.add1(smaller, "zero ~ . + f").at["zero~f", "aic"] == pytest.approx(fitted("inflated").aic)
    assert list(fs.drop1(smaller, "zero~z").index) == ["<none>", "zero~z"]


def test_a_wald_test_does_not_divide_by_the_dispersion():
    fit = fs.glm("level ~ x", DATA, "student_t")
    assert fs.linear_hypothesis(fit, "x = 0").at[2, "chisq"] == pytest.approx(
        fit.tidy().at["x", "statistic"] ** 2
    )
    with pytest.raises(fs.Error, match="only test is 'Chisq'"):
        fs.linear_hypothesis(fit, "x = 0", test="F")


def test_step_searches_every_part():
    chosen = fs.step(counts(NB, "count ~ x", zero="~ h"), "~ . + f; zero ~ . + z")
    assert set(chosen.steps["step"]) == {"", "+ f", "+ zero~z", "- zero~h"}
    assert list(chosen.coef.index[-2:]) == ["zero~(Intercept)", "zero~z"]
    assert np.isfinite(fs.cross_validate(chosen, 2)).all()


def test_only_a_step_from_a_boundary_halves_its_p_value():
    fits = [counts("poisson"), counts("poisson", zero="~ 1"), counts(NB, zero="~ 1"), counts(NB, zero="~ z")]
    table = fs.anova(*fits)[1:]
    assert_allclose(table["chisq"], 2 * np.diff([fit.log_likelihood for fit in fits]))
    assert_allclose(table["p_value"], stats.chi2.sf(table["chisq"], 1) * [0.5, 0.5, 1])
    leap = fs.anova(fits[0], counts("poisson", zero="~ z")).iloc[1]
    assert_allclose(leap["p_value"], stats.chi2.sf(leap["chisq"], 2))
    given = fs.anova(counts(NB, theta=2, zero="~ 1"), fits[2]).iloc[1]
    assert given["p_value"] == pytest.approx(stats.chi2.sf(given["chisq"], 1))


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ({"zero": "~ 1"}, {"hurdle": "~ z"}),
        ({}, {"hurdle": "~ 1"}),
        ({"zero": "~ x"}, {"zero": "~ z + h"}),
        ({"zero": "~ offset(z)"}, {"zero": "~ x"}),
        ({"dispersion": "~ z"}, {"zero": "~ z + h"}),
    ],
)
def test_models_that_are_not_nested_have_no_test(small, large):
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(counts(NB, **small), counts(NB, **large))


def test_a_gam_is_tested_against_one_with_a_constant_spread():
    constant = fs.gam("level ~ s(x, k=5) + f", DATA)
    row = fs.anova(constant, fitted("spread")).iloc[1]
    assert row["deviance"] == pytest.approx(2 * (fitted("spread").log_likelihood - constant.log_likelihood))
    assert 1.5 < row["df"] < 5 and row["p_value"] == pytest.approx(stats.chi2.sf(row["deviance"], row["df"]))


def test_a_classical_fit_is_compared_at_the_maximum_of_its_likelihood():
    gamma = fs.glm("share ~ x", DATA, "gamma", link="log")
    table = fs.compare(gamma, gamma.update(dispersion="~ 1"))
    assert table["aic"].iloc[0] == table["aic"].iloc[1] < gamma.aic
    weighted = fs.glm("level ~ x", DATA, "gaussian", weights="e")
    with pytest.warns(fs.FitWarning, match="do not compare"):
        fs.compare(weighted, weighted.update(dispersion="~ x"))


def test_update_changes_a_part_from_what_it_was():
    fit = counts(NB, zero="~ z")
    assert list(fit.update(zero="~ . + h").coef.index[2:]) == ["zero~(Intercept)", "zero~z", "zero~hq"]
    assert_allclose(fit.update(hurdle="~ .").coef, counts(NB, hurdle="~ z").coef)
    assert_allclose(fit.update(zero=None).coef, counts(NB).coef)
    assert_allclose(
        fit.update(dispersion="~ x").update(family="poisson").coef, fit.update(family="poisson").coef
    )


def test_cross_validation_scores_the_held_out_likelihood():
    fit, halves = counts("poisson", zero="~ z"), DATA["site"] > 10
    loss = []
    for held in halves, ~halves:
        refit, new = fit.update(data=DATA[~held]), DATA[held]
        y, extra = new["count"], refit.predict(new, type="zero")
        chance = (1 - extra) * stats.poisson.pmf(y, refit.predict(new, type="conditional")) + extra * (y == 0)
        loss += [2 * np.mean(stats.poisson.logpmf(y, y) - np.log(chance))]
    assert_allclose(sorted(fs.cross_validate(fit, 2, groups=halves)), sorted(loss))
    normal, new = fs.glm("level ~ x", DATA[halves], "gaussian", dispersion="~ x"), DATA[~halves]
    loss = -stats.norm.logpdf(
        new["level"], normal.predict(new), normal.predict(new, type="dispersion")
    ).mean()
    assert np.isclose(fs.cross_validate(normal.update(data=DATA), 2, groups=halves), loss).any()


def test_a_fold_may_lack_a_level_that_only_a_part_has():
    fit = fs.glm("count ~ x", DATA.assign(late=DATA["site"] > 15), "poisson", zero="~ late")
    with pytest.warns(fs.FitWarning, match="has not seen their level"):
        assert np.isfinite(fs.cross_validate(fit, 4, groups=(DATA["site"] - 1) // 5).attrs["overall"])


@pytest.mark.parametrize("method", ["rows", "residuals", "wild", "parametric"])
def test_each_bootstrap_finds_about_the_error_of_the_slope(method):
    fit = fs.glm("level ~ x", DATA, "gaussian", dispersion="~ x")
    error = fs.bootstrap(fit, draws=60, method=method).tidy().at["x", "std_error"]
    assert error == pytest.approx(fit.tidy().at["x", "std_error"], rel=0.3)


def test_a_sandwich_has_the_scores_of_the_constants_too():
    fit = fs.glm("share ~ x + f", DATA, "beta", weights="e")
    x, best = fit.model_matrix().to_numpy(), np.append(fit.coef, np.log(fit.precision))

    def rows(at):
        mu, precision = expit(x @ at[:-1]), np.exp(at[-1])
        return DATA["e"].to_numpy() * stats.beta.logpdf(DATA["share"], mu * precision, (1 - mu) * precision)

    def slopes(function, at):
        return np.array([function(at + step) - function(at - step) for step in 1e-4 * np.eye(5)]).T / 2e-4

    errors = slopes(rows, best) @ np.linalg.inv(slopes(lambda at: slopes(rows, at).sum(axis=0), best))[:, :4]
    assert_allclose(fit.vcov(cov="HC0"), errors.T @ errors, rtol=1e-4)
    totals = pd.DataFrame(errors).groupby(DATA["site"]).sum()
    assert_allclose(fit.vcov(cluster="site"), totals.T @ totals * 20 / 19, rtol=1e-4)


def test_a_mixed_models_sandwich_equals_that_of_glmmtmb():
    errors = fitted("mixed").tidy(cluster="site")["std_error"][:4]
    assert_allclose(errors, np.sqrt(20 / 19) * np.array(R["clustered"]), rtol=2e-3)


@pytest.mark.parametrize("options", [{"cov": "HC0"}, {"cluster": "site"}])
def test_a_gams_sandwich_includes_the_variance_of_its_groups(options):
    own, robust = (fs.means(fitted("t"), "f", **each)["std_error"] for each in ({}, options))
    assert_allclose(robust, own, rtol=0.25)


def test_profile_limits_equal_those_of_glmmtmb_and_of_the_definition():
    assert_allclose(fitted("beta").confint(method="profile"), R["profile"], atol=1e-4)
    fit = counts(NB, zero="~ z")
    for limit in fit.confint(method="profile").loc["zero~z"]:
        held = fit.update(zero=f"~ offset({limit} * z)")
        assert 2 * (fit.log_likelihood - held.log_likelihood) == pytest.approx(
            stats.chi2.ppf(0.95, 1), rel=1e-5
        )


def test_dfbetas_are_near_those_of_a_refit():
    fit = fitted("hurdle")
    row = fit.dfbetas()["zero~z"].abs().idxmax()
    exact = (fit.coef - fit.update(data=DATA.drop(row)).coef) / fit.tidy()["std_error"]
    assert_allclose(fit.dfbetas().loc[row], exact, atol=0.03)


def test_collinearity_is_judged_within_each_part():
    zeros = fs.glm("count == 0 ~ z + x", DATA)  # a hurdle's part is this fit
    assert_allclose(fs.vif(fitted("hurdle")).loc[["zero~z", "zero~x"]], fs.vif(zeros), rtol=1e-5)
    aliases = fs.alias(counts(NB, zero="~ x + I(2 * x + 1)")).loc["zero~I(2 * x + 1)"]
    assert aliases[aliases != 0].to_dict() == pytest.approx({"zero~(Intercept)": 1, "zero~x": 2})
    assert fs.concurvity(fitted("spread"))["worst"][1:].max() < 0.05  # though both parts have a smooth of x
