"""Absorbed factors agree with fixest, and with the same model written with dummies."""

import pickle
import warnings
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._models.absorbed import absorber
from tests.support import reference

R = reference("absorbed")
DATA = pd.DataFrame(R["data"])


def panel(n=300, seed=0):
    """No level of it is fitted perfectly."""
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"firm": rng.integers(15, size=n), "year": rng.choice(list("abcde"), n)})
    d = d.assign(x=rng.normal(size=n) + d.firm / 9, z=rng.normal(size=n), g=rng.choice(list("uvw"), n))
    mean = 0.4 * d.x + np.sin(d.firm)
    counts = rng.negative_binomial(3, 3 / (3 + np.exp(mean)))
    return d.assign(y=mean + rng.normal(size=n), k=counts, w=rng.uniform(0.5, 2, n), city=np.arange(n) % 7)


PANEL = panel()


def both(terms, data=PANEL, function=fs.lm, factors=("firm", "year"), **options):
    """A fit with absorbed factors, and the fit with their dummies in front."""
    left, right = terms.split("~")
    dummies = " + ".join(f"factor({name})" for name in factors)
    absorbed = function(f"{terms} | {' + '.join(factors)}", data, **options)
    return absorbed, function(f"{left} ~ {dummies} + {right}", data, **options)


@pytest.fixture(params=["dense", "iterative"])
def solver(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(absorber, "DENSE_LEVELS", 0)


@pytest.mark.parametrize("case", R["absorbed"], ids=lambda case: case["formula"])
def test_fit_agrees_with_fixest_and_with_rs_dummies(case):
    options = {name: case[name] for name in ("family", "link", "weights") if case[name]}
    fit = (fs.glm if case["family"] else fs.lm)(case["formula"], DATA, **options)
    assert fit.fitted.index.tolist() == case["rows"]
    assert (fit.coef.index.tolist(), fit.edf) == (case["names"], case["edf"])
    assert_allclose(fit.coef, case["coef"], rtol=1e-6)
    assert_allclose(fit.tidy()["std_error"], case["std_error"], rtol=1e-6)
    assert_allclose([fit.rss, fit.aic], [case["deviance"], case["aic"]], rtol=1e-8)
    assert_allclose(fit.hatvalues, case["hat"], rtol=1e-5)
    dropped = len(DATA) - 2 - len(case["rows"])
    assert f"({dropped} observations deleted due to a perfect fit by the absorbed" in str(fit.summary())
    for want in case["clustered"]:
        with pytest.warns(fs.FitWarning, match="not positive") if want["fixed"] else nullcontext():
            table = fit.tidy(cluster=want["ways"])
        assert_allclose(table["std_error"], want["std_error"], rtol=1e-5, atol=2e-8)  # fixest's floor is 1e-8
        assert_allclose(table["p_value"], want["p_value"], atol=1e-6)


@pytest.mark.parametrize(
    ("terms", "options"),
    [
        ("y ~ x + z + g", {}),
        ("y ~ x + z + offset(w)", {"weights": "w"}),
        ("k ~ x + z", {"function": fs.glm, "family": "poisson"}),
    ],
)
def test_results_equal_those_of_dummies(terms, options, solver):
    fit, full = both(terms, **options)
    own, new = fit.coef.index, panel(6, seed=1)
    for cov in (None, "HC1", "HC3"):
        assert_allclose(fit.tidy(cov=cov), full.tidy(cov=cov).loc[own], rtol=1e-6)
    assert_allclose(fit.tidy(cov="HAC", lags=2), full.tidy(cov="HAC", lags=2).loc[own], rtol=1e-6)
    assert_allclose(fit.confint(), full.confint().loc[own], rtol=1e-5)
    shared = fit.glance().columns.drop("f_statistic", errors="ignore")
    assert_allclose(fit.glance()[shared], full.glance()[shared], rtol=1e-8)
    for robust in (False, True):
        how = {"interval": "confidence", "robust": robust}
        assert_allclose(fit.predict(new, **how), full.predict(new, **how), rtol=1e-6)
    assert_allclose(fit.smoother_matrix(new), full.smoother_matrix(new), atol=1e-8)
    assert_allclose(fit.dfbetas(), full.dfbetas()[own], atol=1e-7)
    measures = ["hat", "rstudent", "cooks_distance", "dffits", "covratio"]
    assert_allclose(fit.influence()[measures], full.influence()[measures], rtol=1e-6, atol=1e-8)
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), full.predict(new), rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"family": "negative_binomial"},
        {"family": "quasipoisson"},
        {"family": "gamma"},
        {"family": "poisson", "link": "sqrt"},
    ],
)
def test_other_families_equal_those_of_dummies(options):
    fit, full = both("I(k + 1) ~ x + z", function=fs.glm, **options)
    assert_allclose(fit.tidy(), full.tidy().loc[["x", "z"]], rtol=1e-5)
    assert_allclose(fit.deviance, full.deviance, rtol=1e-6)


@pytest.mark.parametrize(("left", "options"), [("y", {}), ("k", {"function": fs.glm, "family": "poisson"})])
def test_tools_keep_the_factors_in_every_model(left, options):
    fit, full = both(f"{left} ~ x * g + z", **options)
    for tool, kind in ((fs.anova, {}), (fs.anova, {"type": 2}), (fs.anova, {"type": 3}), (fs.drop1, {})):
        table = tool(fit, **kind).drop(index=["(Absorbed)", "(Intercept)"], errors="ignore")
        assert_allclose(table, tool(full, **kind).loc[table.index], rtol=1e-5)
    smaller, plain = fit.update(". ~ x"), fit.update(". ~ x | 0")
    assert_allclose(fs.anova(plain, smaller, fit), fs.anova(plain, smaller, full), rtol=1e-6)
    with pytest.raises(fs.Error, match="not nested"):
        fs.anova(fit.update(". ~ x | city"), fit)
    chosen = fs.step(fit, "~ . + w + I(firm^2)")
    want = fs.step(full, ("~ factor(firm) + factor(year)", "~ . + w + I(firm^2)"))
    assert chosen.formula == want.formula.replace("factor(firm) + factor(year) + ", "") + " | firm + year"
    assert_allclose(chosen.steps["aic"], want.steps["aic"])
    assert_allclose(fs.cross_validate(fit, 3), fs.cross_validate(full, 3), rtol=1e-6)


def test_effects_are_the_coefficients_of_dummies():
    fit, full = both("y ~ x", factors=("year", "firm"))
    effects, coef = fit.absorbed(), full.coef
    assert list(effects) == ["year", "firm"]
    assert effects["firm"].index.tolist() == [str(level) for level in range(15)]
    assert_allclose(effects["year"], coef.iloc[0] + np.r_[0, coef.filter(like="year")])
    assert_allclose(effects["firm"], np.r_[0, coef.filter(like="firm")])
    assert_allclose(fs.lm("y ~ 1 | year", PANEL).absorbed()["year"], PANEL.groupby("year").y.mean())


@pytest.mark.parametrize("seed", range(6))
def test_rank_is_exact_for_sparse_nested_and_disconnected_factors(seed, solver):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame({"a": rng.integers(40, size=130), "x": rng.normal(size=130), "y": rng.normal(size=130)})
    d["b"] = d.a // 10 * 6 + rng.integers(6, size=130)
    d = d.assign(c=d.a // 20 * 3 + rng.integers(3, size=130), nest=d.a // 5, age=d.a % 3 + d.b % 4)
    fit = fs.lm("y ~ x | a + b + c + nest + age", d)
    used = d.loc[fit.fitted.index]
    x = np.column_stack([used.x, *(pd.get_dummies(used[name]) for name in ("a", "b", "c", "nest", "age"))])
    assert fit.edf == np.linalg.matrix_rank(x)
    assert_allclose(fit.fitted, x @ np.linalg.lstsq(x, used.y)[0], atol=1e-8)


def test_a_large_origin_and_large_effects_cost_no_accuracy():
    moved = PANEL.assign(x=PANEL.x + 1e7, y=PANEL.y + 1e6 * PANEL.firm)
    assert_allclose(
        fs.lm("y ~ x | firm + year", moved).tidy(), fs.lm("y ~ x | firm + year", PANEL).tidy(), 1e-6
    )


def test_a_term_that_the_factors_explain_is_refused(solver):
    d = PANEL.assign(size=np.sqrt(PANEL.firm), age=PANEL.firm + PANEL.year.map(ord) / 3, one=0.1)
    for name in ("size", "age", "one"):
        with pytest.raises(fs.Error, match=rf"\(firm \+ year\) explain {name}: .* Drop the term"):
            fs.lm(f"y ~ x + {name} | firm + year", d)
    with pytest.raises(fs.Error, match="explain age"):
        fs.glm("k ~ x + age | firm + year", d, family="poisson")
    with pytest.warns(fs.FitWarning, match="explain size, whose coefficients are NaN"):
        fit = fs.lm("y ~ x * size | firm + year", d)
    assert_allclose(fit.coef.dropna(), fs.lm("y ~ x + x:size | firm + year", d).coef)
    assert fs.lm("y ~ x + I(x + age) | firm + year", d).coef.isna().tolist() == [False, True]


def test_predictions_that_the_data_do_not_give_are_flagged(solver):
    d = PANEL.assign(city=PANEL.city % 2 + 2 * (PANEL.firm > 7))
    fit = fs.lm("y ~ x | firm + city", pd.concat([d, d[:1].assign(firm=99)], ignore_index=True))
    with pytest.raises(fs.Error, match="firm has a new level in rows 1"):
        fit.predict({"x": [0, 0], "firm": [1, 50], "city": [0, 0]})
    with pytest.warns(fs.FitWarning, match="NaN in rows 0: the fit dropped"):
        assert fit.predict({"x": [0, 0], "firm": [99, 1], "city": [0, 0]}).isna().tolist() == [True, False]
    with pytest.warns(fs.FitWarning, match="do not determine a prediction for rows 1:"):
        fit.predict({"x": [0, 0], "firm": [1, 1], "city": [0, 3]})


def test_rows_that_two_factors_separate_together_are_dropped():
    d = PANEL.assign(city=PANEL.city % 2 + 2 * (PANEL.firm > 7))
    links = d[d.firm < 3][:4].assign(city=3, k=0)  # only zeros join the two halves, and all in one direction
    fit = fs.glm("k ~ x | firm + city", pd.concat([d, links], ignore_index=True), family="poisson")
    assert fit.nobs == len(d)
    assert_allclose(fit.tidy(), fs.glm("k ~ x | firm + city", d, family="poisson").tidy(), rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("k ~ x + I((k == 0 & z > 1) + firm) | firm", "poisson"),
        ("I(x > firm / 9) ~ x | firm", "binomial"),
    ],
)
def test_separation_by_a_predictor_is_refused(formula, family):
    with pytest.raises(fs.Error, match="separate"):
        fs.glm(formula, PANEL, family=family)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda fit: fit.update(". ~ . | factor(z)"), "fit all 300 rows perfectly"),
        (lambda fit: fit.predict(interval="simultaneous"), "no simultaneous interval"),
        (lambda fit: fit.predict(interval="confidence", cluster="firm"), "no covariance of its predictions"),
        (lambda fit: fs.means(fit, "x", cluster="firm"), "Write the factors as terms"),
        (fs.subsets, "use fs.step"),
        (fs.specification_tests, "Write the factors as terms"),
        (lambda fit: fit.to_statsmodels(), "Write the factors as terms"),
        (lambda fit: fs.cross_validate(fit, 3, groups="firm"), "No held-out row can be predicted"),
    ],
)
def test_what_cannot_be_done_says_why(call, words):
    with pytest.raises(fs.Error, match=words):
        call(fs.lm("y ~ x | firm", PANEL))


def test_cross_validation_leaves_out_levels_that_a_fold_dropped():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        errors = fs.cross_validate(fs.lm("y ~ x | firm + year", DATA), 3)
    assert np.isfinite(errors).all()
    assert ["are left out of the error" in str(each.message) for each in caught] == [True]


def test_two_huge_factors_need_no_dense_block(monkeypatch):
    rng, n = np.random.default_rng(0), 30_000
    d = pd.DataFrame(
        {"a": rng.integers(6000, size=n), "b": rng.integers(5000, size=n), "x": rng.normal(size=n)}
    )
    monkeypatch.setattr("formulasmooth._base.memory.free_memory", lambda: 2e8)
    fit = fs.lm("y ~ x | a + b", d.assign(y=2 * d.x + np.sin(d.a) + np.cos(d.b)))
    assert_allclose(fit.coef, 2)
    assert "Hat values are left out" in str(fit.summary(cluster="a"))
    with pytest.raises(fs.Error, match=r"dense block of [\d,]+ columns outside .* needs .* GB"):
        _ = fit.hatvalues
