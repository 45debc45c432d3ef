"""The bootstrap and simulated responses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

CARS = fs.datasets.load("mtcars")
LINE = fs.lm("mpg ~ wt", CARS)


@pytest.mark.parametrize("how", [{}, {"cluster": "carb"}, {"method": "residuals"}, {"method": "parametric"}])
def test_the_closed_form_equals_refitting(how):
    data = CARS.assign(mpg=CARS["mpg"].mask(CARS["hp"] == 110))
    fit = fs.lm("log(mpg) ~ poly(wt, 2) + hp + I(2 * hp) + offset(drat / 9)", data, weights="gear")
    fast, slow = (fs.bootstrap(fit, statistic, 8, **how).draws for statistic in (None, lambda f: f.coef))
    assert_allclose(fast, slow, rtol=1e-7)
    assert fast["hp"].nunique() > 4


def test_a_draw_is_least_squares_on_resampled_rows_of_the_model_matrix():
    fit = fs.lm("mpg ~ ns(wt, 2)", CARS)
    x, y = fit.model_matrix().to_numpy(), CARS["mpg"].to_numpy()
    want = [
        np.linalg.lstsq(x[i], y[i], rcond=None)[0]
        for i in np.random.default_rng(4).integers(32, size=(39, 32))
    ]
    result = fs.bootstrap(fit, draws=39, seed=4)
    assert_allclose(result.draws, want)
    assert_allclose(result.tidy(0.9)[["lower", "upper"]].T, np.sort(want, axis=0)[[1, -2]])


@pytest.mark.parametrize("method", ["residuals", "parametric"])
def test_model_based_draws_give_the_classical_errors(method):
    fit = LINE.update(weights="hp")
    assert_allclose(
        fs.bootstrap(fit, draws=4000, method=method).tidy()["std_error"], fit.tidy()["std_error"], rtol=0.05
    )


def test_a_draw_without_the_reference_level_gives_no_contrast_another_meaning():
    fit = fs.lm("mpg ~ wt + g", CARS.assign(g=["a"] + ["b"] * 15 + ["c"] * 16))
    with pytest.warns(fs.FitWarning, match=r"draws give no value of \(Intercept\), gb, gc"):
        draws = fs.bootstrap(fit, draws=20).draws
    lacking = ~(np.random.default_rng(0).integers(32, size=(20, 32)) == 0).any(axis=1)
    assert (draws["gc"].isna() == lacking).all() and draws["wt"].notna().all()


def test_counted_observations_are_drawn_singly():
    table = pd.DataFrame({"y": [0, 1, 0, 1], "x": [0, 0, 1, 1], "n": [300, 100, 200, 200]})
    fit = fs.glm("y ~ x", table, family="binomial", weights="n")
    assert_allclose(fs.bootstrap(fit, draws=60).tidy()["std_error"], fit.tidy()["std_error"], rtol=0.25)


def test_separated_draws_count_in_the_limits():
    with pytest.warns(fs.FitWarning, match="infinite value"):
        row = fs.bootstrap(fs.glm("am ~ wt", CARS.iloc[::2], family="binomial"), draws=20).tidy().loc["wt"]
    assert row["lower"] == -np.inf and row["std_error"] == np.inf


def test_a_tuning_value_is_held():
    fit = fs.knn("mpg ~ wt", CARS, k="loocv")
    assert (fs.bootstrap(fit, lambda f: f.k, draws=4).draws == fit.k).all(axis=None)


@pytest.mark.parametrize(
    ("formula", "options", "variance"),
    [
        ("mpg ~ wt", {"family": "gaussian"}, lambda mu: mu**0),
        ("mpg ~ wt", {"family": "gamma"}, lambda mu: mu**2),
        ("mpg ~ wt", {"family": "inverse_gaussian", "link": "log"}, lambda mu: mu**3),
        ("mpg ~ wt", {"family": "tweedie", "power": 1.3}, lambda mu: mu**1.3),
        ("carb ~ wt", {"family": "poisson"}, lambda mu: mu),
        ("carb ~ wt", {"family": "negative_binomial", "theta": 2}, lambda mu: mu + mu**2 / 2),
        ("vs ~ drat", {"family": "binomial"}, lambda mu: mu * (1 - mu)),
    ],
)
def test_simulated_responses_have_the_familys_mean_and_variance(formula, options, variance):
    fit = fs.glm(formula, CARS, weights="gear", **options)
    spread = np.sqrt(fit.dispersion * variance(fit.fitted) / CARS["gear"])
    z = fit.simulate(3000).sub(fit.fitted, axis=0).div(spread, axis=0).to_numpy()
    assert_allclose([z.mean(), z.std()], [0, 1], atol=0.015)


def test_the_seed_fixes_the_simulation():
    assert LINE.simulate(2, seed=1).equals(LINE.simulate(2, seed=1)) and not LINE.simulate(2, 1).equals(
        LINE.simulate(2)
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.bootstrap(fs.loess("mpg ~ wt", CARS)), "Give a statistic"),
        (lambda: fs.bootstrap(LINE, "wt"), "function of a fit"),
        (lambda: fs.bootstrap(LINE, draws=1), "at least 2"),
        (lambda: fs.bootstrap(LINE, method="residuals", cluster="cyl"), "cluster= goes with"),
        (lambda: fs.bootstrap(LINE, cluster=np.ones(32)), "one cluster"),
        (lambda: fs.bootstrap(fs.glm("am ~ wt", CARS, family="binomial"), method="residuals"), "parametric"),
        (lambda: fs.glm("carb ~ wt", CARS, family="quasipoisson").simulate(), "no distribution"),
        (lambda: LINE.simulate(10**12), "fewer draws"),
    ],
)
def test_bad_input_is_explained(call, message):
    with pytest.raises(fs.Error, match=message):
        call()


def test_the_lasso_keeps_its_penalty():
    fit = fs.lasso("mpg ~ wt + hp", CARS)
    assert (fs.bootstrap(fit, lambda f: f.penalty, draws=3).draws == fit.penalty).all(axis=None)


def test_a_value_for_each_drawn_row_is_refused_with_a_remedy():
    with pytest.raises(fs.Error, match=r"32 cannot be matched to them.*f\.predict\(new\)"):
        fs.bootstrap(LINE, lambda refit: refit.predict(), 3)
