"""Mixed models against their definitions by the marginal covariance, and under changes of units."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from support import reference, state

import formulasmooth as fs
from formulasmooth._engine.mixed import descent

DATA = pd.DataFrame(reference("mixed")["data"])
FIT = fs.lmer("y ~ x + b + (x | g)", DATA, weights="w", reml=False)


def marginal(fit, data):
    """The model matrix, and the covariance that the random effects give the rows."""
    a, b, c = fit.variance_components()["vcov"][:3]
    z, g = np.column_stack([np.ones(len(data)), data.x]), data.g.to_numpy()
    return np.column_stack([z, data.b == "odd"]), z @ [[a, c], [c, b]] @ z.T * (g[:, None] == g)


def test_the_fit_is_generalised_least_squares_and_the_best_linear_predictor():
    x, between = marginal(FIT, DATA)
    v = between + np.diag(FIT.sigma**2 / DATA.w)
    covariance = np.linalg.inv(x.T @ np.linalg.solve(v, x))
    fixed = x @ covariance @ np.linalg.solve(v, x).T
    smoother = fixed + between @ np.linalg.solve(v, np.eye(len(v)) - fixed)
    assert_allclose(FIT.vcov(), covariance)
    assert_allclose(FIT.predict(random=False), fixed @ DATA.y)
    assert_allclose(FIT.smoother_matrix(), smoother, atol=1e-10)
    assert FIT.log_likelihood == pytest.approx(stats.multivariate_normal(fixed @ DATA.y, v).logpdf(DATA.y))
    assert FIT.deviance == -2 * FIT.log_likelihood
    moved = DATA.y - FIT.loo_residuals * (DATA.index == 5)
    assert smoother[5] @ moved == pytest.approx(moved[5])


def test_a_glmers_hat_values_are_those_of_its_working_linear_model():
    fit = fs.glmer("count ~ x + (1 | h)", DATA, "poisson")
    c, w = np.column_stack([np.ones(120), DATA.x, pd.get_dummies(DATA.h)]), fit.fitted.to_numpy()
    penalty = np.diag([0, 0, *[1 / fit.variance_components()["vcov"][0]] * 5])
    assert_allclose(fit.hatvalues, w * (c @ np.linalg.solve(c.T * w @ c + penalty, c.T)).diagonal())


def test_a_new_group_is_the_population_and_its_observation_varies_with_the_groups():
    new = DATA[:3].assign(g=[DATA.g[0], 99, 99])
    found = FIT.predict(new, new_levels=True, interval="prediction", level=0.5)
    population = FIT.predict(new.drop(columns="g"), random=False, interval="prediction", level=0.5)
    assert_allclose(found[1:], population[1:])
    assert_allclose(found[:1], FIT.predict(interval="prediction", level=0.5)[:1])
    variance = found.se**2 + FIT.sigma**2 / new.w + marginal(FIT, new)[1].diagonal() * [0, 1, 1]
    assert_allclose((found.upper - found.fit) / np.sqrt(variance), stats.norm.ppf(0.75), rtol=0.04)


def test_balanced_groups_have_the_exact_intervals():
    y = np.random.default_rng(0).normal(size=(4, 6)) + np.array([[0], [3], [-2], [5]])
    fit = fs.lmer("y ~ (1 | g)", {"y": y.ravel(), "g": np.repeat(range(4), 6)})
    want = stats.ttest_1samp(y.mean(axis=1), 0).confidence_interval()
    assert_allclose(fit.confint().iloc[0], want, rtol=1e-5)
    assert_allclose(fit.predict(random=False, interval="confidence").iloc[0, 2:], want, rtol=1e-5)
    between, within = 6 * y.mean(axis=1).var(ddof=1), y.var(axis=1, ddof=1).mean()
    parts = np.array([between * (1 / 24 + 1 / 6), within * 5 / 6])
    half = stats.t.ppf(0.975, parts.sum() ** 2 / (parts**2 / [3, 20]).sum()) * parts.sum() ** 0.5
    assert fit.predict(random=False, interval="prediction").upper[0] == pytest.approx(y.mean() + half, 1e-5)


@pytest.mark.parametrize("size", [1e3, 1e4])
def test_a_huge_variance_between_groups_keeps_its_df(size):
    rng, g = np.random.default_rng(1), np.arange(200) % 20
    fit = fs.lmer("y ~ (1 | g)", {"y": size * rng.normal(size=20)[g] + rng.normal(size=200), "g": g})
    assert fit.tidy()["df"].iloc[0] == pytest.approx(19, abs=0.005)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: fs.lmer("y ~ x + (x | g) + (1 | h)", DATA, weights="w"),
        lambda: fs.lmer("y ~ x + (x | g) + (1 | h)", DATA, reml=False),
        lambda: fs.glmer("cbind(k, w - k) ~ x + (x | g) + (1 | h)", DATA, link="cloglog"),
        lambda: fs.glmer("count ~ x + (x | g)", DATA, "negative_binomial"),
    ],
)
def test_the_gradient_is_the_slope_of_the_criterion(fit, one_search):
    found = state(fit()).workings.own
    away = descent.moved(found.criterion, found.optimum, np.full(len(found.optimum.gradient), 0.2))
    steps = 1e-3 * np.eye(len(away.gradient))
    values = [[descent.moved(found.criterion, away, side * step).value for side in (1, -1)] for step in steps]
    assert_allclose(away.gradient, -np.diff(values)[:, 0] / 2e-3, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("model", [fs.lmer, fs.glmer])
def test_units_change_only_the_units_of_the_answer(model, one_search):
    formula = "y ~ x + (x || g)" if model is fs.lmer else "cbind(k, w - k) ~ x + (x || g)"
    plain, scaled = model(formula, DATA), model(formula, DATA.assign(x=DATA.x * 1e8))
    assert_allclose(scaled.fitted, plain.fitted, rtol=1e-6)
    assert_allclose(scaled.tidy()["p_value"], plain.tidy()["p_value"], rtol=1e-5)
    assert_allclose(scaled.random_effects()["g"] * [1, 1e8], plain.random_effects()["g"], rtol=1e-5)


def test_a_variance_of_zero_gives_the_linear_model_and_is_named():
    data = DATA.assign(y=DATA.y - DATA.groupby("g").y.transform("mean"))
    fit, line = fs.lmer("y ~ (1 | g)", data), fs.lm("y ~ 1", data)
    assert fit.is_singular
    assert fit.variance_components()["vcov"][0] == 0
    assert not fit.random_effects(se=True)["g"].any(axis=None)
    assert_allclose([fit.edf, fit.sigma, fit.tidy()["df"].iloc[0]], [1, line.sigma, line.df_residual])
    assert "the variance of (Intercept) between the levels of g is zero" in " ".join(
        str(fit.summary()).split()
    )


def test_the_best_of_two_maxima_is_found():
    case = reference("mixed")["two_maxima"]
    fit = fs.lmer("y ~ x + z + (x | g)", pd.DataFrame(case["data"]))
    assert fit.log_likelihood == pytest.approx(case["log_likelihood"], abs=1e-4)


def test_simulations_have_the_marginal_covariance():
    draws = FIT.simulate(3000).to_numpy()[:20]
    v = marginal(FIT, DATA[:20])[1] + np.diag(FIT.sigma**2 / DATA.w[:20])
    assert np.abs((np.cov(draws) - v) / np.sqrt(np.outer(v.diagonal(), v.diagonal()))).max() < 0.1
