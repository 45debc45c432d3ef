"""Clustering in several ways."""

from contextlib import nullcontext

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from tests.support import reference

R = reference("absorbed")
DATA = pd.DataFrame(R["data"])


@pytest.mark.parametrize("case", R["multiway"], ids=lambda case: f"{case['formula']} {case['ways']}")
def test_covariance_agrees_with_sandwich(case):
    fit = (
        fs.glm(case["formula"], DATA, family=case["family"])
        if case["family"]
        else fs.lm(case["formula"], DATA)
    )
    with pytest.warns(fs.FitWarning, match="not positive") if case["fixed"] else nullcontext():
        assert_allclose(fit.vcov(cluster=case["ways"], cov=case["cov"]), case["vcov"], rtol=1e-6, atol=1e-10)


def test_every_way_to_give_the_clusters_is_the_same():
    fit = fs.lm("y ~ x", DATA)
    want = fit.tidy(cluster=["firm", "city"])
    for given in (
        ("city", "firm"),
        DATA[["firm", "city"]],
        [DATA.firm.to_numpy(), "city"],
        ["firm", "city", "firm"],
    ):
        assert_allclose(fit.tidy(cluster=given), want)
    for given in (["city"], DATA.city.tolist()):
        assert_allclose(fit.tidy(cluster=given), fit.tidy(cluster="city"))
    assert_allclose(fit.vcov(cluster=["firm", "industry"]), fit.vcov(cluster="industry"))  # they are nested
    assert "by firm and city (27 and 9 clusters, HC1), with tests on 8 df" in str(
        fit.summary(cluster=["firm", "city"])
    )


@pytest.mark.parametrize(("function", "options"), [(fs.lm, {}), (fs.ridge, {"penalty": 2})])
def test_partitions_give_the_same_covariance(function, options):
    parts = dd.from_pandas(DATA.assign(city=DATA.city.where(DATA.index < 80, DATA.city + " ")), npartitions=3)
    ways = ["firm", "city"]
    want = function("y ~ x", DATA, **options).tidy(cluster=ways)
    assert_allclose(function("y ~ x", parts, **options).tidy(cluster=ways), want)


@pytest.mark.parametrize(
    ("cluster", "words"),
    [
        ([], "empty list"),
        (["firm", "yaer"], "Did you mean year"),
        (["firm", "one"], "by one gives one cluster"),
    ],
)
def test_bad_clusters_are_explained(cluster, words):
    with pytest.raises(fs.Error, match=words):
        fs.lm("y ~ x", DATA.assign(one=1)).tidy(cluster=cluster)


def test_a_two_way_variance_that_is_negative_is_refused_and_not_reported_as_zero():
    # The scores cancel within each firm and each year, so only the part that is subtracted remains.
    rows = pd.DataFrame({"firm": np.repeat(range(4), 4), "year": np.tile(range(4), 4)})
    rows["y"] = 1 + (-1.0) ** (rows["firm"] + rows["year"])
    with pytest.raises(fs.Error, match="is negative, so it gives no standard errors"):
        fs.lm("y ~ 1", rows).tidy(cluster=["firm", "year"])
