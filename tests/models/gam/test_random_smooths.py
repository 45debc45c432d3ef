"""A gam's random effects are random in every tool. ``lmer`` and the definitions are the references."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulasmooth as fs


def grouped(seed=3, groups=16):
    rng = np.random.default_rng(seed)
    g = np.repeat(np.arange(groups), rng.integers(4, 12, groups))
    x = rng.normal(size=len(g))
    y = x + rng.normal(size=groups)[g] + 0.7 * rng.normal(size=groups)[g] * x + 0.6 * rng.normal(size=len(g))
    columns = {
        "g": [f"g{i}" for i in g],
        "school": g // 2,
        "arm": np.where(g % 2, "new", "old"),
        "x": x,
        "y": y,
    }
    return pd.DataFrame(columns | {"count": rng.poisson(np.exp(1 + y / 3))})


DATA = grouped()
GAM = fs.gam('y ~ x + arm + s(g, bs="re")', DATA, method="reml")
LMER = fs.lmer("y ~ x + arm + (1 | g)", DATA)
SLOPED = fs.gam('y ~ x + arm + s(g, bs="re") + s(g, x, bs="re")', DATA, method="reml")
SLOPED_LMER = fs.lmer("y ~ x + arm + (x || g)", DATA)
NEW = pd.DataFrame({"x": [0.5, -1, 2], "arm": ["old", "new", "old"], "g": ["g0", "unseen", None]})


def generalised_least_squares():
    """The weight of each row in each fixed effect, and the groups' columns and their variance."""
    x, z = LMER.model_matrix().to_numpy(), pd.get_dummies(DATA["g"], dtype=float).to_numpy()
    between, within = LMER.variance_components()["vcov"]
    weighted = np.linalg.solve(between * z @ z.T + within * np.eye(len(x)), x).T
    return np.linalg.solve(weighted @ x, weighted), z, between


@pytest.mark.parametrize("cluster", ["g", "school"])
def test_clustered_errors_are_the_sandwich_of_the_marginal_residuals(cluster):
    weights, _, _ = generalised_least_squares()
    marginal = (DATA["y"] - LMER.predict(random=False)).to_numpy()
    scores = pd.DataFrame((weights * marginal).T).groupby(DATA[cluster]).sum().to_numpy()
    want = scores.T @ scores * len(scores) / (len(scores) - 1)
    assert_allclose(GAM.vcov(cluster=cluster, cov="HC0").iloc[:3, :3], want, rtol=1e-3)


def test_errors_robust_to_unequal_variances_add_the_groups_variance():
    weights, z, between = generalised_least_squares()
    variances = ((GAM.residuals / (1 - GAM.hatvalues)) ** 2).to_numpy()
    want = weights @ (np.diag(variances) + between * z @ z.T) @ weights.T
    assert_allclose(GAM.vcov(cov="HC3").iloc[:3, :3], want, rtol=1e-3)
    robust, same = (
        GAM.predict(NEW[:1], interval="confidence", **how) for how in ({"robust": True}, {"cov": "HC3"})
    )
    assert_allclose(robust, same)


def test_a_known_groups_clustered_interval_allows_for_the_error_in_its_effect():
    own, clustered = (GAM.predict(interval="confidence", cluster=each)["se"] for each in (None, "g"))
    assert np.median(clustered / own) == pytest.approx(1, abs=0.25)


def test_clustered_errors_on_partitions_equal_those_in_memory():
    fit = GAM.update(data=dd.from_pandas(DATA, npartitions=3))
    assert_allclose(fit.vcov(cluster="school"), GAM.vcov(cluster="school"), rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize(
    "tool", [lambda f: fs.means(f, "arm", at={"x": 2}), lambda f: fs.contrasts(f, "arm"), fs.slopes]
)
def test_marginal_estimates_are_the_populations(tool):
    ours, theirs = (tool(fit)[["estimate", "std_error"]] for fit in (SLOPED, SLOPED_LMER))
    assert ours.index.equals(theirs.index)
    assert_allclose(ours, theirs, rtol=1e-3)


def test_a_named_group_keeps_its_effects():
    want = SLOPED.predict({"x": [1.0], "arm": ["old"], "g": ["g4"]}).iloc[0]
    assert fs.means(SLOPED, "g", at={"x": 1, "arm": "old"}).loc["g4", "estimate"] == pytest.approx(want)
    own = SLOPED_LMER.coef["x"] + SLOPED_LMER.random_effects()["g"].loc["g4", "x"]
    assert fs.slopes(SLOPED, "x", by="g").loc[("x", "g4"), "estimate"] == pytest.approx(own, rel=1e-3)


def test_the_plot_of_means_is_the_populations():
    line = SLOPED.plot("means").lines[0]
    assert_allclose(line.get_ydata(), fs.means(SLOPED_LMER, "arm")["estimate"], rtol=1e-3)


@pytest.mark.parametrize("how", [{"random": False}, {"new_levels": True}])
def test_predictions_for_new_groups_are_lmers(how):
    ours, theirs = (fit.predict(NEW[:2], interval="prediction", **how) for fit in (SLOPED, SLOPED_LMER))
    assert_allclose(ours[["fit", "se"]], theirs[["fit", "se"]], rtol=1e-3)
    between, slope, within = SLOPED_LMER.variance_components()["vcov"]
    half = (ours["upper"] - ours["fit"]).iloc[1] / stats.t.ppf(0.975, SLOPED.df_residual)
    assert half**2 == pytest.approx(ours["se"].iloc[1] ** 2 + between + slope + within, rel=1e-3)


def test_the_population_needs_no_groups_and_a_missing_group_is_new():
    population = GAM.predict(NEW.drop(columns="g"), random=False)
    assert_allclose(GAM.predict(NEW, new_levels=True)[1:], population[1:])
    assert_allclose(GAM.predict(random=False), LMER.predict(random=False), atol=1e-4)
    with pytest.raises(fs.Error, match="new level"):
        GAM.predict(NEW)


def test_numbered_groups_may_be_new_too():
    fit = fs.gam('y ~ x + s(factor(school), bs="re")', DATA)
    assert fit.predict({"x": [0], "school": [99]}, new_levels=True).iloc[0] == pytest.approx(fit.coef.iloc[0])


@pytest.mark.parametrize("how", [{"random": False}, {"new_levels": True}])
def test_a_fit_without_random_effects_refuses_their_arguments(how):
    with pytest.raises(fs.Error, match="has none"):
        fs.gam('y ~ x + s(g, bs="re", fx=TRUE) - 1', DATA).predict(**how)


def test_each_simulation_has_new_groups():
    draws = GAM.simulate(4000).sub(GAM.predict(random=False), axis=0)
    between, within = LMER.variance_components()["vcov"]
    assert_allclose(np.cov(draws.iloc[[0, 1, -1]])[0], [between + within, between, 0], atol=0.12)


def test_cross_validation_predicts_held_out_groups_by_the_population():
    assert_allclose(*(fs.cross_validate(fit, 4, groups="g") for fit in (GAM, LMER)), rtol=1e-3)
    test = DATA.assign(g="other")
    assert_allclose(*fs.compare(GAM, LMER, test=test)["test_error"], rtol=1e-3)


@pytest.mark.parametrize(("group", "cluster"), [("g", "g"), ("factor(school)", "school")])
def test_a_group_that_is_drawn_twice_counts_as_two(group, cluster):
    fit = fs.gam(f'y ~ x + s({group}, bs="re")', DATA)
    sizes = fs.bootstrap(fit, lambda refit: len(refit.coef), draws=3, cluster=cluster).draws
    assert (sizes == len(fit.coef)).all(axis=None)
