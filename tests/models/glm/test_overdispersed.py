"""The quasi, negative binomial, inverse Gaussian and Tweedie families, and the note on overdispersion."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import nbinom, poisson
from support import reference

import formulasmooth as fs

R = reference("families")
DATA = pd.DataFrame(R["data"])
NB = "negative_binomial"
DERIVED = {
    "std_error": lambda fit: fit.tidy()["std_error"],
    "p_value": lambda fit: fit.tidy()["p_value"],
    "cooks_distance": lambda fit: fit.cooks_distance[:5],
    "anova": lambda fit: fs.anova(fit)["p_value"],
    "pair": lambda fit: fs.anova(fit.update(". ~ . - g"), fit)["p_value"],
    "drop1": lambda fit: fs.drop1(fit)["p_value"],
    "drop1_chisq": lambda fit: fs.drop1(fit, test="Chisq")["p_value"],
    "drop1_aic": lambda fit: fs.drop1(fit)["aic"],
    "hc3": lambda fit: fit.tidy(cov="HC3")["std_error"],
    "clustered": lambda fit: fit.tidy(cluster="block")["std_error"],
    "confint": lambda fit: fit.confint(),
}
every_case = pytest.mark.parametrize("case", R["cases"].values(), ids=R["cases"])


def words(printed):
    return " ".join(str(printed).split())


@every_case
def test_the_fit_and_its_tests_agree_with_r(case):
    fit = fs.glm(case["formula"], DATA, **case["options"])
    for name, want in case["want"].items():
        found = DERIVED[name](fit) if name in DERIVED else getattr(fit, name)
        tolerance = 1e-4 if name in ("confint", "theta_std_error") else 1e-5  # R only approximates these
        assert_allclose(found, np.array(want, dtype=float), rtol=tolerance, err_msg=name)
    assert ("aic" in fs.drop1(fit)) == ("drop1_aic" in case["want"])


def test_the_summary_of_a_negative_binomial_has_the_lines_of_mass():
    printed = words(fs.glm("count ~ x + g", DATA, NB).summary())
    assert [line for line in R["printed"] if words(line) not in printed and "Signif" not in line] == []


def test_a_given_theta_is_not_charged_for_and_the_dispersion_stays_one():
    fit = fs.glm("count ~ x + g", DATA, NB, theta=3)
    assert_allclose(fit.tidy()["std_error"], R["given"]["std_error"], rtol=1e-6)
    assert (fit.theta, fit.aic) == (3, pytest.approx(R["given"]["aic"]))
    assert np.isnan(fit.theta_std_error)
    assert fit.update(family="poisson").deviance == fs.glm("count ~ x + g", DATA, "poisson").deviance


def test_step_estimates_theta_again_at_each_step_as_r_does():
    steps = fs.step(fs.glm("count ~ x * z + g + w", DATA, NB)).steps
    assert steps["step"].tolist() == R["path"]["step"]
    for name in ("deviance", "aic"):
        assert_allclose(steps[name], np.array(R["path"][name], dtype=float), rtol=1e-5)


def test_step_scores_a_quasi_family_at_the_largest_models_dispersion():
    full = fs.glm("count ~ x + z + g + w", DATA, "quasipoisson")
    for chosen in (fs.step(full), fs.step(full.update(". ~ 1"), full)):
        assert set(chosen.coef.index) == {"(Intercept)", "x", "z"}
        assert chosen.steps["aic"].iloc[-1] == pytest.approx(chosen.deviance / full.dispersion + 2 * 3)
        assert "QAIC" in str(chosen.steps)


@pytest.mark.parametrize("seed", range(12))
def test_no_other_theta_is_more_likely(seed):
    rng = np.random.default_rng(seed)
    n, theta, level = rng.choice([12, 200]), 10 ** rng.uniform(-1, 1), 10 ** rng.uniform(1, 6)
    x = rng.normal(size=n)
    data = {"x": x, "y": rng.negative_binomial(theta, theta / (theta + level * np.exp(x)))}
    fit = fs.glm("y ~ x", data, NB)
    for factor in (0.1, 0.999, 1.001, 10):
        assert fit.update(theta=fit.theta * factor).log_likelihood < fit.log_likelihood


def test_a_nearly_poisson_sample_has_the_theta_of_its_moments():
    counts = np.arange(30)
    weights = 1e9 * nbinom.pmf(counts, 5000, 5000 / 5003)
    assert fs.glm("y ~ 1", {"y": counts}, NB, weights=weights).theta == pytest.approx(5000, rel=1e-6)


def test_counts_without_overdispersion_give_the_poisson_fit():
    cars = fs.datasets.load("mtcars")
    with pytest.warns(fs.FitWarning, match="theta is infinite"):
        fit = fs.glm("carb ~ hp", cars, NB)
    plain = fs.glm("carb ~ hp", cars, "poisson")
    assert_allclose(fit.tidy(), plain.tidy())
    assert (fit.theta, fit.aic) == (np.inf, pytest.approx(plain.aic + 2))
    assert "Theta: Inf" in words(fit.summary())


@pytest.mark.parametrize(
    "options", [{"family": NB}, {"family": "quasipoisson"}, {"family": "tweedie", "power": 1.5}]
)
def test_a_level_of_zeros_is_separated_and_leaves_the_other_estimates(options):
    data = DATA.assign(count=DATA["count"] * (DATA["g"] != "c"))
    with pytest.warns(fs.FitWarning, match="separation.*gc"):
        fit = fs.glm("count ~ x + g", data, **options)
    assert_allclose(fit.coef, [*fs.glm("count ~ x + g", data[data["g"] != "c"], **options).coef, -np.inf])
    assert "SEPARATION" in str(fit.summary())


def test_cross_validation_scores_a_negative_binomial_on_the_poisson_scale():
    data = DATA[:12]
    losses = []
    for row, y in data["count"].items():
        refit = fs.glm("count ~ 1", data.drop(row), NB)
        theta, mu = refit.theta, refit.fitted.iloc[0]
        losses.append(2 * (poisson.logpmf(y, y) - nbinom.logpmf(y, theta, theta / (theta + mu))))
    assert fs.cross_validate(fs.glm("count ~ 1", data, NB), 12).mean() == pytest.approx(np.mean(losses))


@pytest.mark.parametrize(
    ("first", "second"),
    [({"theta": 1}, {"theta": 2}), ({"theta": 1}, {}), ({"family": "quasipoisson"}, {})],
)
def test_fits_with_different_variance_functions_are_not_nested(first, second):
    fit = fs.glm("count ~ x + g", DATA, NB)
    with pytest.raises(fs.Error, match="families differ"):
        fs.anova(fit.update(". ~ x", **first), fit.update(**second))


@pytest.mark.parametrize(
    ("formula", "options", "says"),
    [
        ("count ~ x", {"family": NB, "theta": 0}, "theta must be a positive number, not 0"),
        ("count ~ x", {"family": "poisson", "theta": 2}, "theta=2 belongs to family='negative_binomial'"),
        ("count ~ x", {"family": NB, "power": 1.5}, "power=1.5 belongs to family='tweedie'"),
        ("claim ~ x", {"family": "tweedie", "power": 2}, "not 2.*gamma"),
        ("x ~ z", {"family": "tweedie", "power": 1.5}, "outside the family's range.*not negative"),
        ("x ~ z", {"family": NB}, "outside the family's range.*never negative"),
        ("claim ~ x", {"family": "inverse_gaussian"}, "holds 0.*tweedie"),
        ("count ~ x", {"family": "quasibinomial"}, "between 0 and 1"),
        ("count ~ x", {"family": NB, "link": "logit"}, "does not go with"),
    ],
)
def test_bad_input_is_refused_by_name(formula, options, says):
    with pytest.raises(fs.Error, match=says):
        fs.glm(formula, DATA, **options)


def test_only_a_family_with_a_likelihood_asks_for_whole_counts():
    assert "AIC: NA" in str(fs.glm("claim ~ x", DATA, "quasipoisson").summary())
    with pytest.warns(fs.FitWarning, match="not whole.*quasipoisson"):
        fs.glm("claim ~ x", DATA, NB)


@pytest.mark.parametrize(
    ("formula", "family"), [("count ~ x", "poisson"), ("cbind(s, size - s) ~ x", "binomial")]
)
def test_the_summary_names_overdispersion_and_its_remedy(formula, family):
    printed, quasi = words(fs.glm(formula, DATA, family).summary()), fs.glm(formula, DATA, f"quasi{family}")
    assert f"dispersion is {quasi.dispersion:.3g}," in printed
    assert f'use family="quasi{family}"' in printed
    assert "overdispersed" not in str(quasi.summary())


@pytest.mark.parametrize("seed", range(5))
def test_a_model_that_holds_is_not_called_overdispersed(seed):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.integers(0, 3, 300), "z": rng.normal(size=300)})
    data = data.assign(y=rng.poisson(1 + data["x"]), rare=rng.poisson(np.exp(2 * data["z"] - 4)))
    tallied = data.value_counts(["x", "y"]).reset_index()
    for fit in (
        fs.glm("rare ~ z", data, "poisson"),
        fs.glm("y ~ factor(x)", tallied, "poisson", weights="count"),
        fs.glm("I(y > 1) ~ factor(x)", tallied, weights="count"),
    ):
        assert "overdispersed" not in str(fit.summary())


@every_case
def test_each_family_is_drawn_and_cross_validated(case):
    plt = pytest.importorskip("matplotlib.pyplot")
    fit = fs.glm(case["formula"].partition("~")[0] + "~ x", DATA, **case["options"])
    x, y = max((line.get_data() for line in fit.plot().lines), key=lambda curve: len(curve[0]))
    assert_allclose(y, fit.predict({"x": x}))
    plt.close("all")
    assert fs.cross_validate(fit, 3).attrs["overall"] > fit.deviance / DATA["w"].sum()


def test_add1_scales_a_quasi_deviance_by_the_fits_own_dispersion():
    small = fs.glm("count ~ x", DATA, "quasipoisson")
    saved = small.deviance - small.update(". ~ . + z").deviance
    table = fs.add1(small, "~ . + z + g", test="Chisq")
    assert table.loc["z", "chisq"] == pytest.approx(saved / small.dispersion)
