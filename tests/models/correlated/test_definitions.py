"""Fits with correlated errors, against dense matrices built from the definitions."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

DATA = pd.DataFrame(reference("correlated")["gaps"])
SAME = np.equal.outer(*[DATA["id"].to_numpy()] * 2)
Y = DATA["y"].to_numpy()
MODELS = {
    "ar1": lambda d: fs.gls("y ~ x + arm", d, "ar1(visit | id)", weights="w"),
    "uneven": lambda d: fs.gls("y ~ x + arm", d, "ar1(time | id)", "~ log(x)"),
    "exchangeable": lambda d: fs.gls("y ~ x + arm", d, "exchangeable(id)"),
    "unstructured": lambda d: fs.gls("y ~ x + arm", d, "unstructured(visit | id)", "~ factor(visit)"),
    "lmer": lambda d: fs.lmer(
        "y ~ x + arm + (1 | site) + (0 + visit | id)", d, correlation="ar1(visit | id)"
    ),
    "gam": lambda d: fs.gam("y ~ s(x) + visit", d, correlation="ar1(visit | id)", weights="w"),
    "gamm": lambda d: fs.gam("y ~ s(x) + visit + (1 | site)", d, correlation="ar1(visit | id)"),
    "gee": lambda d: fs.gee("count ~ x + arm", d, "poisson", "unstructured(visit | id)"),
}
GLS = ["ar1", "uneven", "exchangeable", "unstructured"]


@cache
def fitted(name):
    return MODELS[name](DATA)


def error_covariance(name, correlation=None, log_sd=None):
    fit = fitted(name)
    rho = fit.correlation if correlation is None else correlation
    if name == "exchangeable":
        matrix = np.where(np.eye(len(DATA)), 1, rho)
    elif name in ("unstructured", "gee"):
        matrix = np.asarray(rho)[np.ix_(DATA["visit"] - 1, DATA["visit"] - 1)]
    else:
        time = DATA["time" if name == "uneven" else "visit"].to_numpy()
        matrix = rho ** np.abs(np.subtract.outer(time, time))
    sd = np.full(len(DATA), fit.sigma) / (np.sqrt(DATA["w"]) if name in ("ar1", "gam") else 1)
    if name in ("uneven", "unstructured"):
        columns = fs.model_matrix("~ log(x)" if name == "uneven" else "~ factor(visit)", DATA).to_numpy()
        sd = np.exp(columns @ (fit.dispersion_coef if log_sd is None else log_sd))
    return SAME * matrix * np.outer(sd, sd)


def random_covariance(name):
    if name != "lmer":
        return 0
    by = fitted(name).variance_components().set_index("group")["vcov"]
    sites = np.equal.outer(*[DATA["site"].to_numpy()] * 2)
    return by["site"] * sites + by["id"] * SAME * np.outer(DATA["visit"], DATA["visit"])


def solved(x, v, y):
    precision = np.linalg.inv(v)
    covariance = np.linalg.inv(x.T @ precision @ x)
    return covariance @ x.T @ precision @ y, covariance


@pytest.mark.parametrize("name", [*GLS, "lmer"])
def test_the_fit_and_its_hat_matrix_are_generalised_least_squares(name):
    fit, random = fitted(name), random_covariance(name)
    x, v = fit.model_matrix().to_numpy(), error_covariance(name) + random
    weights, covariance = solved(x, v, np.eye(len(x)))
    hat = x @ weights + random * np.ones(v.shape) @ np.linalg.solve(v, np.eye(len(x)) - x @ weights)
    assert_allclose(fit.coef, weights @ Y, rtol=1e-8)
    assert_allclose(fit.vcov(), covariance, rtol=1e-7)
    assert_allclose(fit.smoother_matrix(), hat, atol=1e-8)
    assert_allclose(fit.hatvalues, hat.diagonal(), atol=1e-8)
    assert_allclose(fit.fitted, hat @ Y, atol=1e-8)


@pytest.mark.parametrize("name", ["gam", "gamm"])
def test_an_additive_fit_is_its_smoother_matrix_times_the_response(name):
    fit = fitted(name)
    hat = fit.smoother_matrix().to_numpy()
    assert_allclose(hat @ Y, fit.fitted, atol=1e-8)
    assert_allclose(hat.diagonal(), fit.hatvalues, atol=1e-8)
    assert fit.hatvalues.sum() == pytest.approx(fit.edf)
    errors = np.sqrt((hat @ error_covariance(name)).diagonal())
    assert_allclose(fit.predict(interval="confidence")["se"], errors, rtol=1e-6)
    assert_allclose(fit.predict(DATA, interval="confidence")["se"], errors, rtol=1e-6)


def test_an_additive_fit_without_smooths_has_the_errors_of_gls():
    fit = fs.gam("y ~ x + arm", DATA, correlation="ar1(visit | id)", weights="w")
    assert_allclose(fit.vcov(), fitted("ar1").vcov(), rtol=1e-4)
    assert_allclose(fit.vcov(cluster="id"), fitted("ar1").vcov(cluster="id"), rtol=1e-4)


@pytest.mark.parametrize("name", GLS)
def test_influence_is_that_of_a_refit_at_the_same_covariance(name):
    fit = fitted(name)
    x, v = fit.model_matrix().to_numpy(), error_covariance(name)
    for i in 0, 17, int(np.flatnonzero(DATA["id"] == 7)[0]):
        rest = np.arange(len(x)) != i
        coef, _ = solved(x[rest], v[np.ix_(rest, rest)], Y[rest])
        move = coef - fit.coef.to_numpy()
        assert fit.loo_residuals.iloc[i] == pytest.approx(Y[i] - x[i] @ coef)
        assert fit.cooks_distance.iloc[i] == pytest.approx(move @ np.linalg.solve(fit.vcov(), move) / 4)
    assert_allclose(fit.rstandard, fit.residuals / np.sqrt((v - x @ fit.vcov().to_numpy() @ x.T).diagonal()))


@pytest.mark.parametrize("name", MODELS)
def test_the_order_of_the_rows_changes_nothing(name):
    fit, other = fitted(name), MODELS[name](DATA.sample(frac=1, random_state=1))
    assert_allclose(other.correlation, fit.correlation, atol=1e-5)
    for member in "fitted", "hatvalues", "normalised_residuals", "cooks_distance":
        assert_allclose(getattr(other, member).sort_index(), getattr(fit, member), atol=1e-4)


def test_an_exchangeable_fit_is_that_of_a_random_intercept():
    fit, mixed = fitted("exchangeable"), fs.lmer("y ~ x + arm + (1 | id)", DATA)
    assert fit.log_likelihood == pytest.approx(mixed.log_likelihood)
    for options in {}, {"cov": "KR"}, {"cov": "CR2", "cluster": "site"}:
        assert_allclose(fit.tidy(**options), mixed.tidy(**options), rtol=1e-4)
    assert_allclose(fs.anova(fit), fs.anova(mixed), rtol=1e-4)


def test_without_a_correlation_or_a_dispersion_it_is_least_squares():
    fit, plain = fs.gls("y ~ x + arm", DATA, weights="w"), fs.lm("y ~ x + arm", DATA, weights="w")
    assert_allclose(fit.tidy().drop(columns="df"), plain.tidy())
    assert_allclose(fit.tidy(cov="KR"), fit.tidy())
    assert_allclose(fit.influence()[["hat", "cooks_distance"]], plain.influence()[["hat", "cooks_distance"]])


@pytest.mark.parametrize("cov", [None, "KR"])
def test_the_mmrm_of_complete_visits_is_a_t_test_at_each(cov):
    whole = pd.DataFrame(reference("correlated")["whole"]).query("arm != 'c'")
    fit = fs.gls("y ~ arm * factor(visit)", whole, "unstructured(visit | id)", "~ factor(visit)")
    table = fs.contrasts(fit, "arm", by="visit", cov=cov)
    each = [fs.contrasts(fs.lm("y ~ arm", own), "arm") for _, own in whole.groupby("visit")]
    assert_allclose(table, pd.concat(each), rtol=1e-4)


@pytest.mark.parametrize("name", ["uneven", "lmer"])
def test_kenward_roger_follows_its_definition(name):
    fit, v = fitted(name), error_covariance(name) + random_covariance(name)
    rho, x = fit.correlation, fit.model_matrix().to_numpy()
    slopes = [(error_covariance(name, rho + 1e-6) - error_covariance(name, rho - 1e-6)) / 2e-6]
    if name == "lmer":
        sites = np.equal.outer(*[DATA["site"].to_numpy()] * 2)
        slopes += [error_covariance(name), sites, SAME * np.outer(DATA["visit"], DATA["visit"])]
    else:
        slopes += [v, v * np.add.outer(*[np.log(DATA["x"].to_numpy())] * 2)]
    w, phi = np.linalg.inv(v), fit.vcov().to_numpy()
    residual = w - w @ x @ phi @ x.T @ w
    inverse = np.linalg.inv([[np.trace(residual @ a @ residual @ b) / 2 for a in slopes] for b in slopes])
    moves = np.array([a @ w @ x @ phi for a in slopes])
    adjusted = phi + 2 * np.einsum("jk,jap,ab,kbq->pq", inverse, moves, residual, moves, optimize=True)
    gradients = np.einsum("pa,jap->jp", phi @ x.T @ w, moves)
    assert_allclose(fit.vcov(cov="KR"), adjusted, rtol=1e-6)
    df = 2 * phi.diagonal() ** 2 / np.einsum("jp,jk,kp->p", gradients, inverse, gradients)
    assert_allclose(fit.tidy(cov="KR")["df"], df, rtol=1e-6)


@pytest.mark.parametrize("name", ["ar1", "unstructured", "lmer"])
def test_clustered_errors_are_those_of_the_whitened_rows(name):
    fit = fitted(name)
    values, vectors = np.linalg.eigh(error_covariance(name) + random_covariance(name))
    whitening = vectors / np.sqrt(values) @ vectors.T
    rows = pd.DataFrame(whitening @ fit.model_matrix().to_numpy(), columns=list("abcd")).assign(
        y=whitening @ Y
    )
    plain, sites = fs.lm("y ~ 0 + .", rows), DATA["site"].to_numpy()
    for cov in "HC0", "CR2":
        assert_allclose(fit.confint(cov=cov, cluster=sites), plain.confint(cov=cov, cluster=sites), rtol=1e-6)


def test_a_gee_with_independent_rows_is_a_clustered_glm():
    fit, plain = (
        fs.gee("event ~ x + arm", DATA, "binomial", "independence(id)"),
        fs.glm("event ~ x + arm", DATA),
    )
    assert_allclose(fit.vcov(), plain.vcov(cluster="id") * 35 / 36, rtol=1e-6)
    assert_allclose(fit.tidy(cov="CR2", cluster="id"), plain.tidy(cov="CR2", cluster="id"), rtol=1e-6)
    assert_allclose(fit.hatvalues, plain.hatvalues, rtol=1e-6)
    assert_allclose(fit.loo_residuals, plain.loo_residuals, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family", "variance"),
    [
        ("count ~ x", "negative_binomial", lambda mu, fit: mu + mu**2 / fit.theta),
        ("count ~ x + offset(log(w))", "quasipoisson", lambda mu, _: mu),
        ("I(amount * event) ~ x", "tweedie", lambda mu, fit: mu**fit.power),
        ("amount ~ x", "inverse_gaussian", lambda mu, _: mu**3),
    ],
)
def test_a_gee_solves_its_equations(formula, family, variance):
    fit = fs.gee(formula, DATA, family, "exchangeable(id)", link="log", weights="w")
    mu = fit.fitted.to_numpy()
    sd = np.sqrt(variance(mu, fit) / DATA["w"].to_numpy())
    working = SAME * np.where(np.eye(len(mu)), 1, fit.correlation) * np.outer(sd, sd)
    terms = np.linalg.solve(working, fit.model_matrix().mul(mu, axis=0)).T * (
        fit.pearson_residuals.to_numpy() * sd
    )
    assert_allclose(terms.sum(axis=1), 0, atol=1e-5 * np.abs(terms).max())


@pytest.mark.parametrize("name", ["ar1", "unstructured", "lmer"])
def test_simulated_responses_have_the_fitted_covariance(name):
    values, vectors = np.linalg.eigh(error_covariance(name) + random_covariance(name))
    whitened = (vectors / np.sqrt(values)).T @ fitted(name).simulate(4000).to_numpy()
    assert_allclose(np.cov(whitened), np.eye(len(DATA)), atol=0.09)


def test_a_prediction_interval_has_the_variance_of_its_own_row():
    table = fitted("unstructured").predict(DATA, interval="prediction")
    multiples = (table["upper"] - table["fit"]) / np.sqrt(
        table["se"] ** 2 + error_covariance("unstructured").diagonal()
    )
    assert multiples.between(1.97, 2.15).all()
