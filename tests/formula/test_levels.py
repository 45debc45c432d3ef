"""Spellings of one level are merged, and spellings that may be several levels are refused."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame(RNG.normal(size=(60, 2)), columns=["y", "x"]).assign(g=["thé", "café", "a b"] * 20)
STRAYS = {0: " thé", 1: "cafe\u0301", 2: "a\u00a0b", 5: "ａ ｂ", 57: "thé\u00a0", 58: "\ufeffcafé\t"}
UNTIDY = CLEAN.assign(g=[STRAYS.get(row, level) for row, level in enumerate(CLEAN.g)])
CASED = CLEAN.assign(g=["AA", "Aa", "b"] * 20)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
@pytest.mark.parametrize(
    "term", ["g", "factor(g)", "relevel(g, 'thé ')", "I(g == 'thé')", "I(g %in% 'café')"]
)
def test_outer_spaces_and_unicode_form_make_no_level(term, dtype):
    expected, data = fs.lm(f"y ~ {term}", CLEAN), UNTIDY.astype({"g": dtype})
    assert_series_equal(fs.lm(f"y ~ {term}", data).coef, expected.coef)
    assert_allclose(expected.predict(data), expected.fitted)


@pytest.mark.parametrize("ordered", [None, False, True])
def test_partitions_merge_the_same_levels(ordered):
    data = UNTIDY if ordered is None else UNTIDY.assign(g=pd.Categorical(UNTIDY.g, ordered=ordered))
    fit = fs.lm("y ~ g", dd.from_pandas(data, npartitions=3))
    assert len(fit.coef) == 3
    assert_series_equal(fit.coef, fs.lm("y ~ g", data).coef)


def test_classes_and_clusters_are_merged_too():
    assert_series_equal(*(fs.classify("g ~ x", d, method="lda").predict(CLEAN) for d in (UNTIDY, CLEAN)))
    assert_frame_equal(*(fs.lm("y ~ x", d).vcov(cluster="g") for d in (UNTIDY, CLEAN)))


@pytest.mark.parametrize("given", [UNTIDY.g, UNTIDY.g.to_numpy(), UNTIDY.g.astype("category")])
def test_clusters_given_as_values_are_merged_too(given):
    fit = fs.lm("y ~ x", CLEAN)
    assert_frame_equal(fit.vcov(cluster=given), fit.vcov(cluster="g"))


def test_predicted_classes_keep_the_spelling_of_the_data():
    padded = CLEAN.assign(g=" " + CLEAN.g)
    fit = fs.classify("g ~ x", padded, method="lda")
    assert (fit.predict(padded) != padded.g).mean() == pytest.approx(fit.error_rate)


@pytest.mark.parametrize("other", ["Aa", "AA.", "Aᴬ"])
@pytest.mark.parametrize(
    "term", ["g", "x:g", "relevel(g, 'b')", "interaction(g, x > 0)", "I(g == 'AA')", "I(g %in% 'AA')"]
)
def test_text_levels_that_differ_in_case_or_a_final_dot_are_refused(term, other):
    with pytest.raises(fs.Error, match=r"write factor\(g\)"):
        fs.lm(f"y ~ {term}", CLEAN.assign(g=["AA", other, "b"] * 20))


def test_such_classes_are_refused():
    with pytest.raises(fs.Error, match=r"write factor\(g\)"):
        fs.classify("g ~ x", CASED)


def test_a_factor_says_that_such_levels_are_meant():
    means = CASED.groupby("g").y.transform("mean")
    assert_allclose(fs.lm("y ~ factor(g)", CASED).fitted, means)
    assert_allclose(fs.lm("y ~ g", CASED.astype({"g": "category"})).fitted, means)


@pytest.mark.parametrize(
    ("model", "formula"),
    [(fs.lm, "y ~ x | {}"), (fs.lm, "y ~ x | h:{}"), (fs.lmer, "y ~ (1 | {})"), (fs.lmer, "y ~ (1 | {}/h)")],
)
def test_groups_that_differ_in_case_are_refused_unless_they_are_a_factor(model, formula):
    cased = CASED.assign(h=np.arange(60) % 2, y=CLEAN.y + np.arange(60) % 6)
    with pytest.raises(fs.Error, match=r"'Aa' and 'AA'(?s:.*)write factor\(g\)"):
        model(formula.format("g"), cased)
    expected = model(formula.format("g"), cased.assign(g=CLEAN.g)).fitted
    assert_allclose(model(formula.format("factor(g)"), cased).fitted, expected, rtol=1e-5)
    assert_allclose(model(formula.format("g"), cased.astype({"g": "category"})).fitted, expected, rtol=1e-5)


@pytest.mark.parametrize("partitioned", [False, True])
def test_clusters_that_differ_in_case_are_refused_unless_they_are_categorical(partitioned):
    def covariance(g):
        data = CLEAN.assign(g=g)
        return fs.lm("y ~ x", dd.from_pandas(data, npartitions=3) if partitioned else data).vcov(cluster="g")

    cased = np.repeat(["AA", "Aa", "b"], 20)  # no partition holds both spellings
    with pytest.raises(fs.Error, match=r"cluster has levels(?s:.*)'AA' and 'Aa'(?s:.*)categorical"):
        covariance(cased)
    assert_frame_equal(covariance(pd.Categorical(cased)), covariance(np.repeat([1, 2, 3], 20)))
