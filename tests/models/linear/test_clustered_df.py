"""Clustered tests, limits and hypotheses have the number of clusters less one as their df."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import formulasmooth as fs

CLUSTERS = 7


def panel():
    rng = np.random.default_rng(3)
    site = np.arange(140) % CLUSTERS
    x, z, u = rng.normal(size=(3, 140))
    eta = 0.3 * x + 0.4 * rng.normal(size=CLUSTERS)[site]
    responses = {"y": rng.gamma(4, np.exp(eta)), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame({"site": site, "x": x, "z": z, "u": u, **responses})


def on_partitions(d):
    import dask.dataframe as dd

    return fs.lm("y ~ x + z", dd.from_pandas(d, npartitions=3))


MODELS = {
    "lm": lambda d: fs.lm("y ~ x + z", d),
    "ridge": lambda d: fs.ridge("y ~ x + z", d, penalty=2),
    "gam": lambda d: fs.gam("y ~ x + z + s(u)", d),
    "binomial": lambda d: fs.glm("I(count > 0) ~ x + z", d),
    "poisson": lambda d: fs.glm("count ~ x + z", d, family="poisson"),
    "gamma": lambda d: fs.glm("y ~ x + z", d, family="gamma", link="log"),
    "dask": on_partitions,
}


@pytest.mark.parametrize("model", MODELS)
def test_clustered_tests_limits_and_hypotheses_count_the_clusters(model):
    fit, t = MODELS[model](panel()), stats.t(CLUSTERS - 1)
    table = fit.tidy(cluster="site")
    assert_allclose(table["p_value"], 2 * t.sf(table["statistic"].abs()))
    upper = fit.confint(0.9, cluster="site")["upper"]
    assert_allclose(upper, table["estimate"] + t.ppf(0.95) * table["std_error"])
    one = fs.linear_hypothesis(fit, "x", cluster="site").iloc[1]
    assert (one["df_residual"], one["p_value"]) == pytest.approx((CLUSTERS - 1, table.loc["x", "p_value"]))
    text = str(fit.summary(cluster="site"))
    assert "Pr(>|t|)" in text and "with tests on 6 df" in text


def test_the_robust_f_line_counts_the_clusters():
    fit = MODELS["lm"](panel())
    slopes = fit.coef[["x", "z"]]
    f = slopes @ np.linalg.solve(fit.vcov(cluster="site").iloc[1:, 1:], slopes) / 2
    assert f"on 2 and 6 DF,  p-value: {stats.f.sf(f, 2, 6):.4g}" in str(fit.summary(cluster="site"))


def test_a_table_takes_its_stars_from_the_clustered_test():
    fit = MODELS["poisson"](panel())
    row = fit.tidy(cluster="site").loc["z"]
    clustered, normal = (
        sum(2 * law.sf(abs(row["statistic"])) < limit for limit in (0.05, 0.01, 0.001))
        for law in (stats.t(CLUSTERS - 1), stats.norm)
    )
    assert fs.coef_table(fit, cluster="site").to_frame().loc["z"].item().count("*") == clustered < normal


def test_other_robust_tests_of_counts_use_z():
    fit = MODELS["poisson"](panel())
    table = fit.tidy(cov="HC0")
    assert_allclose(table["p_value"], 2 * stats.norm.sf(table["statistic"].abs()), rtol=1e-12)
    assert "Pr(>|z|)" in str(fit.summary(cov="HC0"))


def test_as_many_equations_as_clusters_are_refused_for_a_penalised_fit():
    d = panel()
    with pytest.raises(fs.Error, match="more clusters than equations"):
        fs.linear_hypothesis(MODELS["ridge"](d), ["x", "z"], cluster=d["site"] % 2)
