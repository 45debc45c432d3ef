"""Adaptive quadrature against lme4 and direct integration, and the choice between it and Laplace's method."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats
from support import reference, state

import formulasmooth as fs
from formulasmooth._engine.mixed import descent, fitting, quadrature

R = reference("quadrature")
DATA = pd.DataFrame(R["data"])
FORMULA = "y ~ x + (1 | g)"
AUTO, LAPLACE = fs.glmer(FORMULA, DATA), fs.glmer(FORMULA, DATA, quadrature=1)


def text_of(shown):
    return " ".join(str(shown).split())


def binary(groups, size, intercept, sd, seed):
    rng, g = np.random.default_rng(seed), np.arange(groups * size) // size
    x, effects = rng.normal(size=len(g)), rng.normal(0, sd, groups)
    y = intercept + x + effects[g] + rng.logistic(size=len(g)) > 0
    return pd.DataFrame({"g": g, "h": np.arange(len(g)) % 7, "x": x, "y": y.astype(int)})


@pytest.mark.parametrize("want", R["fits"], ids=lambda want: str(want["call"]["quadrature"]))
def test_each_number_of_points_gives_lme4s_fit(want):
    fit = fs.glmer(data=DATA, **want["call"])
    assert_allclose(fit.tidy()[["estimate", "std_error"]], want["coefficients"], rtol=5e-4)
    assert_allclose(fit.variance_components()["sdcor"], want["sd"], rtol=2e-4)
    assert_allclose(fit.random_effects(se=True)["g"][:6].T, want["effects"], rtol=1e-3)
    assert_allclose(fit.fitted[:6], want["fitted"], rtol=1e-3)
    assert "Laplace's approximation would" not in text_of(fit.summary())


def test_two_effects_and_theta_maximise_the_directly_integrated_likelihood(one_search):
    rng, g = np.random.default_rng(2), np.arange(120) // 6
    x, w, exposure = rng.normal(size=120), rng.integers(1, 3, 120), rng.uniform(1, 2, 120)
    mean = exposure * np.exp(rng.normal(size=20)[g] + rng.normal(0.3, 0.7, 20)[g] * x)
    y = rng.poisson(mean * rng.gamma(2, 0.5, 120))
    data = {"y": y, "x": x, "g": g, "w": w, "e": exposure}
    fit = fs.glmer("y ~ x + offset(log(e)) + (x | g)", data, "negative_binomial", weights="w", quadrature=15)
    u, v = (axis.reshape(-1, 1) for axis in np.meshgrid(*[np.linspace(-6, 6, 61)] * 2))

    def log_likelihood(p):
        """By the trapezoidal rule, on one grid for all the groups."""
        a, b, first, second, r, theta = p
        mu = exposure * np.exp(a + first * u + (b + second * (r * u + np.sqrt(1 - r**2) * v)) * x)
        logs = y * np.log(mu / (mu + theta)) - theta * np.log1p(mu / theta)
        logs = w * (logs - special.betaln(y + 1, theta) - np.log(y + theta))
        joint = logs.reshape(-1, 20, 6).sum(axis=2) + stats.norm.logpdf(u) + stats.norm.logpdf(v)
        return special.logsumexp(joint, axis=0, b=0.2**2).sum()

    found = np.r_[fit.coef, fit.variance_components()["sdcor"], fit.theta]
    assert fit.log_likelihood == pytest.approx(log_likelihood(found), abs=1e-4)
    assert_allclose(optimize.approx_fprime(found, log_likelihood, 1e-6), 0, atol=2e-3)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("cbind(k, w - k) ~ x + (x | g)", {"link": "cloglog"}),
        ("count ~ x + (x || g)", {"family": "negative_binomial"}),
    ],
)
def test_the_gradient_is_exact_for_a_coarse_rule(formula, options, one_search):
    found = state(fs.glmer(formula, DATA, quadrature=2, **options)).workings.own
    away = descent.moved(found.criterion, found.optimum, np.full(len(found.optimum.gradient), 0.3))
    steps = 1e-3 * np.eye(len(away.gradient))
    values = [[descent.moved(found.criterion, away, side * step).value for side in (1, -1)] for step in steps]
    assert_allclose(away.gradient, -np.diff(values)[:, 0] / 2e-3, atol=1e-3)


def test_the_default_leaves_a_poor_approximation_and_says_so():
    want = R["fits"][0]
    assert_allclose(AUTO.tidy()[["estimate", "std_error"]], want["coefficients"], rtol=5e-3)
    assert AUTO.log_likelihood == pytest.approx(want["log_likelihood"], abs=0.01)
    shown = text_of(AUTO.summary())
    assert f"Quadrature, {AUTO.quadrature} points" in shown
    assert "would move an estimate by over a quarter" in shown


@pytest.mark.parametrize(("size", "switches"), [(5, True), (6, False), (40, False)])
def test_the_default_switches_only_for_a_quarter_of_an_error(size, switches):
    fit = fs.glmer(FORMULA, binary(100, size, -1, 1.2, 0))
    rough, exact = fit.update(quadrature=1), fit.update(quadrature=9)
    assert (fit.quadrature > 1) == switches
    assert fit.coef.equals(rough.coef) != switches
    assert ((fit.coef - exact.coef).abs() < 0.25 * exact.tidy()["std_error"]).all()


def test_a_sample_of_the_groups_forecasts_the_move_that_all_of_them_give():
    fit = state(fs.glmer(FORMULA, binary(3000, 4, -1, 1, 0), quadrature=1)).workings.own
    counts = fitting._sampled_groups(fit.criterion, fit.optimum)
    sampled, whole = (quadrature.corrected(fit.criterion, fit.optimum, 7, own) for own in (counts, None))
    assert np.count_nonzero(counts) < 1000
    moves = [fitting._forecast(fit.optimum, finer) for finer in (sampled, whole)]
    assert moves[0] == pytest.approx(moves[1], rel=0.25)
    assert moves[1] > 1


@pytest.mark.parametrize("formula", [FORMULA, f"{FORMULA} + (1 | h)"])
def test_no_restart_ends_at_a_maximum_that_only_laplace_has(formula, monkeypatch):
    data = binary(120, 2, -3.2, 0.3, 2)
    assert_allclose(fs.glmer(formula, data).coef, fs.glm("y ~ x", data, "binomial").coef, rtol=1e-4)
    monkeypatch.setattr(fitting, "ERROR_MARGIN", 0)
    assert fs.glmer(formula, data, quadrature=1).coef.iloc[0] < -7


def test_a_poor_approximation_is_replaced_where_it_can_be_and_named_elsewhere():
    data = binary(120, 2, -3.2, 0.3, 4)
    rough, fit = fs.glmer(FORMULA, data, quadrature=1), fs.glmer(FORMULA, data)
    assert rough.coef.iloc[0] < -7
    assert_allclose(fit.coef, fit.update(quadrature=40).coef, rtol=2e-3)
    assert "approximation is poor" in text_of(fit.update(". ~ . + (1 | h)").summary())
    assert "approximation is poor" not in text_of(
        fs.glmer("count ~ (1 | g) + (1 | h)", DATA, "poisson").summary()
    )


def test_a_likelihood_with_no_maximum_is_an_error():
    data = {"g": np.arange(24) // 2, "x": np.arange(24) % 2, "y": np.r_[[0] * 12, [1] * 8, [0, 1] * 2]}
    with pytest.raises(fs.Error, match="grow without limit.*quadrature=1"):
        fs.glmer(FORMULA, data)


def test_comparisons_use_one_approximation():
    small = fs.glmer("y ~ (1 | g)", DATA, quadrature=1)
    table = fs.anova(small, AUTO)
    assert table["chisq"].iloc[1] == pytest.approx(R["chisq"], abs=0.01)
    assert "refitted by adaptive quadrature" in text_of(table)
    assert fs.drop1(AUTO)["chisq"].iloc[1] == pytest.approx(table["chisq"].iloc[1])
    assert_allclose(fs.compare(small, AUTO)["aic"], table["aic"])
    crossed = AUTO.update(". ~ . + (1 | h)")
    assert_allclose(fs.anova(AUTO, crossed)["aic"], [LAPLACE.aic, crossed.aic])


def test_a_saved_fit_keeps_its_rule_and_is_not_searched_again(tmp_path, monkeypatch):
    for rows in True, False:
        AUTO.save(tmp_path / f"{rows}.fit", rows=rows)
    monkeypatch.setattr(descent, "_along", None)
    monkeypatch.setattr(fitting, "_checked", None)
    monkeypatch.setattr(fitting, "minimise", None)
    for loaded in *map(fs.load, tmp_path.iterdir()), pickle.loads(pickle.dumps(AUTO)):
        assert (loaded.quadrature, loaded.log_likelihood) == (
            AUTO.quadrature,
            pytest.approx(AUTO.log_likelihood),
        )
        assert_allclose(loaded.tidy(), AUTO.tidy(), rtol=1e-5)
        assert_allclose(*(fit.predict(DATA[:5], interval="confidence") for fit in (loaded, AUTO)), rtol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (FORMULA, {"nAGQ": 5}, "Use quadrature="),
        *[(FORMULA, {"quadrature": bad}, "from 1 to 100") for bad in (0, 2.5, 101, True, None, "laplace")],
        (f"{FORMULA} + (1 | h)", {"quadrature": 5}, r"one grouping factor.*\(1 \| h\)"),
        ("y ~ x + (x + w | g)", {"quadrature": 5}, "one or two effects"),
    ],
)
def test_a_rule_that_cannot_be_used_is_refused(formula, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.glmer(formula, DATA, **options)
