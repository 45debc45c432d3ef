"""``cov=``, ``cluster=``, ``lags=`` and ``exponentiate=`` beyond least squares, against R and definitions."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import expit, logsumexp
from support import reference

import formulasmooth as fs


def grouped(groups=24):
    rng = np.random.default_rng(5)
    g = np.repeat(np.arange(groups), np.r_[1, rng.integers(5, 12, groups - 1)])
    x, effect = rng.normal(size=len(g)), rng.normal(size=groups)[g] + rng.normal(size=groups)[g // 2]
    y = x + effect + 0.5 * x * rng.normal(size=groups)[g] + rng.normal(size=len(g))
    columns = {"g": g, "school": g // 2, "item": np.arange(len(g)) % 7, "arm": g % 2, "x": x, "y": y}
    columns |= {"w": rng.uniform(0.5, 2, len(g)), "b": (rng.random(len(g)) < expit(x + effect)) * 1}
    return pd.DataFrame(columns | {"k": np.digitize(y, [-1, 1]), "size": np.exp(y)})


DATA = grouped()
CHOICES = [{"cov": "HC0"}, {"cov": "HC3"}, {"cov": "HAC", "lags": 2}, {"cov": "HC0", "cluster": "school"}]


def clustered(moves):
    """The covariance, from how far each cluster moves the estimates."""
    return moves.T @ moves * len(moves) / (len(moves) - 1)


@pytest.mark.filterwarnings("ignore:.*not positive semi-definite")
@pytest.mark.parametrize(
    ("name", "choice"),
    [
        ("HC0", {"cov": "HC0"}),
        ("HC1", {"cov": "HC1"}),
        ("batch", {"cluster": "batch"}),
        ("batch_HC1", {"cluster": "batch", "cov": "HC1"}),
        ("two_way", {"cluster": ["batch", "turn"]}),
        ("lags", {"cov": "HAC", "lags": 3}),
    ],
)
def test_an_ordinal_fits_sandwiches_agree_with_r(name, choice):
    data = fs.datasets.load("penguins").dropna()
    size = np.digitize(data["body_mass_g"], [3500, 4000, 5000], right=True)
    data = data.assign(size=size, batch=np.arange(len(data)) // 10, turn=np.arange(len(data)) % 25)
    fit = fs.classify("size ~ I(bill_length_mm - 44) + sex", data, method="ordinal")
    assert_allclose(fit.vcov(**choice), reference("sandwiches")[name], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("choice", [*CHOICES, {"cov": "HC1"}, {"cov": "HAC"}, {"cluster": ["g", "item"]}])
def test_two_classes_have_the_sandwiches_of_the_glm(choice):
    data = DATA.assign(x=DATA["x"].mask(DATA.index == 3) + 1000, w=DATA.index % 3)
    formula = "b ~ x + I(2 * x) + arm"
    got = fs.classify(formula, data, method="logistic", weights="w").tidy(level=0.9, **choice)
    assert_allclose(got, fs.glm(formula, data, weights="w").tidy(level=0.9, **choice), rtol=1e-4)


@pytest.mark.parametrize("method", ["logistic", "ordinal"])
def test_a_clusters_score_is_what_more_weight_on_it_does(method):
    def fitted(weights):
        return fs.classify("k ~ x + arm", DATA, method=method, weights=weights)

    fit, step = fitted("w"), 1e-5
    more = [fitted(DATA["w"] * (1 + step * (DATA["item"] == each))).tidy()["estimate"] for each in range(7)]
    moves = (np.array(more) - fit.tidy()["estimate"].to_numpy()) / step
    assert_allclose(fit.vcov(cluster="item"), clustered(moves), rtol=1e-3, atol=1e-6)
    text = str(fit.summary(cluster="item"))
    assert "t value" in text and "clustered by item (7 clusters, HC0), with tests on 6 df" in text


@pytest.mark.parametrize("choice", [*CHOICES, {"cov": "HC1"}, {"cov": "HC0", "cluster": "item"}])
def test_lmer_has_the_sandwiches_of_a_gam_with_the_same_random_effects(choice):
    mixed = fs.lmer("y ~ x + arm + (x || g)", DATA, weights="w")
    smooths = 's(factor(g), bs="re") + s(factor(g), x, bs="re")'
    additive = fs.gam(f"y ~ x + arm + {smooths}", DATA, weights="w", method="reml")
    assert_allclose(mixed.vcov(**choice), additive.vcov(**choice).iloc[:3, :3], rtol=2e-3, atol=1e-5)


def test_lmer_clusters_the_marginal_residuals():
    fit = fs.lmer("y ~ x + arm + offset(w) + (1 | school / g)", DATA)
    inner, outer, residual = fit.variance_components()["vcov"]
    g, school, x = DATA["g"].to_numpy(), DATA["school"].to_numpy(), fit.model_matrix().to_numpy()
    v = inner * (g == g[:, None]) + outer * (school == school[:, None]) + residual * np.eye(len(g))
    weighted = np.linalg.solve(v, x)
    moves = (
        weighted @ np.linalg.inv(x.T @ weighted) * (DATA["y"] - DATA["w"] - x @ fit.coef).to_numpy()[:, None]
    )
    want = clustered(pd.DataFrame(moves).groupby(school).sum().to_numpy()) * (len(g) - 1) / (len(g) - 3)
    assert_allclose(fit.vcov(cluster="school"), want, rtol=1e-6)
    assert fit.tidy(cluster="school")["df"].tolist() == [11, 11, 11]
    band = fit.predict(DATA[["x", "arm", "w"]], interval="confidence", random=False, cluster="school")
    assert_allclose(band["fit"], fit.predict(random=False))
    assert_allclose(band["upper"] - band["fit"], stats.t.ppf(0.975, 11) * np.sqrt((x @ want * x).sum(axis=1)))


def by_laplace(y, eta, z):
    u = np.zeros(z.shape[1])
    for _ in range(12):
        p = expit(eta + z @ u)
        information = z.T * (p * (1 - p)) @ z + np.eye(len(u))
        u = u + np.linalg.solve(information, z.T @ (y - p) - u)
    return np.log(np.where(y, p, 1 - p)).sum() - (u @ u + np.linalg.slogdet(information)[1]) / 2


def by_a_grid(y, eta, z):
    u = np.linspace(-8, 8, 161)
    return logsumexp(np.log(expit((2 * y - 1) * (eta + np.outer(u, z)))).sum(axis=1) - u**2 / 2)


@pytest.mark.parametrize(
    ("groups", "points", "integral"), [(["g"], 25, by_a_grid), (["g", "school"], 1, by_laplace)]
)
def test_glmer_has_the_sandwich_of_its_marginal_likelihood(groups, points, integral):
    terms = " + ".join(f"(1 | {name})" for name in groups)
    fit = fs.glmer(f"b ~ x + {terms}", DATA, quadrature=points)
    parts = [
        (own["b"].to_numpy(), own["x"].to_numpy(), [pd.get_dummies(own[g]).to_numpy(float) for g in groups])
        for _, own in DATA.groupby(groups[-1])
    ]

    def log_likelihoods(at):
        scaled = lambda z: np.hstack([sd * own for sd, own in zip(at[2:], z, strict=True)])  # noqa: E731
        return np.array([integral(y, at[0] + at[1] * x, scaled(z)) for y, x, z in parts])

    def slopes(function, at):
        return np.array([function(at + step) - function(at - step) for step in 1e-3 * np.eye(len(at))]) / 2e-3

    estimates = np.r_[fit.coef, fit.variance_components()["sdcor"]]
    hessian = slopes(lambda at: slopes(log_likelihoods, at).sum(axis=1), estimates)
    moves = np.linalg.solve(hessian, slopes(log_likelihoods, estimates))[:2].T
    assert not fit.is_singular
    assert_allclose(fit.vcov(cluster=groups[-1]), clustered(moves), rtol=1e-3)


def test_a_quantiles_rows_move_it_by_their_signs_over_the_density():
    fit, x, w = (
        fs.rq("y ~ x", DATA, weights="w"),
        np.c_[np.ones(len(DATA)), DATA["x"]],
        DATA[["w"]].to_numpy(),
    )
    residuals, width = fit.residuals.to_numpy(), (1.5 * 1.959964**2 / (2 * np.pi * len(x))) ** (1 / 3)
    reach = 2 * stats.norm.ppf(0.5 + width) * min(residuals.std(ddof=1), stats.iqr(residuals) / 1.34)
    near, on, signs = np.abs(residuals) <= reach, np.abs(residuals) < 1e-9, np.sign(residuals) / 2
    signs[on] = np.linalg.solve((w * x)[on].T, -signs[~on] @ (w * x)[~on])
    moves = w * x * signs[:, None] @ np.linalg.inv((w * x)[near].T @ x[near] / (2 * reach))
    want = clustered(pd.DataFrame(moves).groupby(DATA["g"]).sum().to_numpy())
    assert_allclose(fit.vcov(cluster="g", cov="HC0"), want, rtol=1e-6)


@pytest.mark.parametrize("choice", [{"cov": "HC1"}, {"cov": "HAC"}, {"cluster": "g"}])
def test_a_quantiles_sandwich_is_the_same_upside_down(choice):
    upper = fs.rq("y ~ x + I(2 * x) + arm", DATA, weights="w", tau=0.7)
    lower = fs.rq("I(-y) ~ x + I(2 * x) + arm", DATA, weights="w", tau=0.3)
    assert_allclose(upper.vcov(**choice), lower.vcov(**choice))
    assert upper.tidy(**choice)["std_error"].isna().tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    "make",
    [
        lambda: fs.lm("log(size) ~ x", DATA),
        lambda: fs.rlm("log(size) ~ x", DATA),
        lambda: fs.rq("log(size) ~ x", DATA),
        lambda: fs.gam("b ~ arm + s(x, k=4)", DATA, "binomial"),
        lambda: fs.classify("k ~ x", DATA, method="logistic"),
        lambda: fs.classify("k ~ x", DATA, method="ordinal"),
    ],
)
def test_only_the_estimates_and_their_limits_are_exponentiated(make):
    fit = make()
    plain, ratios = (fit.tidy(level=0.9, cluster="g", exponentiate=each) for each in (False, True))
    assert_allclose(ratios, plain.assign(**np.exp(plain[["estimate", "lower", "upper"]])))
    assert_allclose(fit.confint(0.9, cluster="g", exponentiate=True), ratios[["lower", "upper"]])


def test_a_lasso_has_ratios_without_errors():
    fit = fs.lasso("b ~ x + arm", DATA, family="binomial", penalty=0.01)
    assert_allclose(fit.tidy(exponentiate=True), np.exp(fit.coef.to_frame()))


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda: fs.classify("k ~ x", DATA, method="ordinal").tidy(cov="HC3"), 'not one such.*"HC1"'),
        (lambda: fs.classify("k ~ x", DATA).summary(cluster="g"), "maximum likelihood"),
        (lambda: fs.rq("y ~ x", DATA).tidy(cov="HC2"), 'not one such.*"HC1"'),
        (lambda: fs.rq("I(0 + (y > 3)) ~ 1", DATA).tidy(cov="HC0"), "density of the errors"),
        (lambda: fs.glmer("b ~ x + (1 | g)", DATA).tidy(cov="HC0"), "whole groups"),
        (lambda: fs.glmer("b ~ x + (1 | g)", DATA).tidy(cluster=["g", "item"]), "whole groups"),
        (lambda: fs.glmer("b ~ x + (1 | g) + (1 | item)", DATA).tidy(cluster="g"), "Crossed groups"),
        (lambda: fs.lmer("y ~ (1 | g)", DATA).predict(interval="confidence", cluster="g"), "random=False"),
    ],
)
def test_a_sandwich_that_has_no_meaning_is_refused(ask, says):
    with pytest.raises(fs.Error, match=says):
        ask()


def test_an_lmer_summary_names_satterthwaite_only_for_its_own_errors():
    fit = fs.lmer("y ~ x + (1 | g)", DATA)
    assert "fit by REML. t-tests use Satterthwaite's method\n" in str(fit.summary())
    assert "Linear mixed model fit by REML\n" in str(fit.summary(cluster="school"))


@pytest.mark.filterwarnings("ignore:.*may not be unique")
def test_a_quantile_fits_sandwich_warns_of_a_response_with_ties():
    fit = fs.rq("k ~ arm", DATA)
    with pytest.warns(fs.FitWarning, match="the response has ties"):
        fit.tidy(cluster="g")


def footnotes(ax):
    return " ".join(" ".join(text.get_text().split()) for text in ax.figure.findobj(Text))


def test_the_plot_of_coefficients_against_the_quantile_takes_a_sandwich():
    fit, ax = fs.rq("y ~ x", DATA), Figure().subplots()
    fit.plot("coefficients", ax=ax, tau=[0.3, 0.6], terms="x", cluster="g", level=0.9)
    limits = [fit.update(tau=tau).confint(0.9, cluster="g").loc["x"] for tau in (0.3, 0.6)]
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert_allclose(np.unique(band), np.unique(limits))
    assert "90% confidence intervals, clustered by g (24 clusters" in footnotes(ax)


def test_the_plot_of_means_names_its_covariance():
    ax = fs.lm("y ~ x + arm", DATA).plot("means", ax=Figure().subplots(), cluster="g")
    assert "95% limits, clustered by g (24 clusters" in footnotes(ax)


def test_a_classifier_without_its_rows_says_that_a_sandwich_needs_them(tmp_path):
    fs.classify("k ~ x", DATA, method="ordinal").save(tmp_path / "fit", rows=False)
    with pytest.raises(fs.Error, match="saved without them"):
        fs.load(tmp_path / "fit").tidy(cov="HAC")


def test_the_df_of_an_lmers_robust_errors_do_not_grow_with_a_predictors_origin():
    fit = fs.lmer("y ~ x + (1 | g)", DATA.assign(x=DATA["x"] + 100))
    at_the_mean = fs.means(fit, "x")["df"].item()
    assert at_the_mean < 30
    assert_allclose(fit.tidy(cov="HC1")["df"], at_the_mean)
