"""Robust linear models, against MASS and against their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._models.robust import estimate

CARS = fs.datasets.load("cars")


def contaminated(n=120, share=0.3):
    """The line 1 + 2 x, and a cluster of bad rows far out in x."""
    rng = np.random.default_rng(1)
    x, bad = rng.normal(size=n), np.arange(n) < share * n
    y = 1 + 2 * x + rng.normal(0, 0.3, n)
    return pd.DataFrame({"x": np.where(bad, 8 + x / 5, x), "y": np.where(bad, y / 5 - 10, y), "bad": bad})


@pytest.mark.parametrize("case", reference("course")["rlm"], ids=lambda case: case["formula"])
def test_agrees_with_mass(case):
    fit = fs.rlm(case["formula"], fs.datasets.load(case["data"]), **case["options"])
    tolerance = 1e-7 if case["options"]["method"] == "M" else 2e-4  # MASS leaves its S-estimate unconverged
    assert_allclose(fit.coef, case["coef"], rtol=tolerance)
    assert_allclose(fit.tidy()["std_error"], case["se"], rtol=tolerance)
    assert_allclose(fit.robustness, case["robustness"], atol=tolerance)
    assert fit.sigma == pytest.approx(case["sigma"], rel=tolerance)


@pytest.mark.parametrize("n", [120, 1500])
def test_mm_resists_outliers_in_the_predictor_and_m_does_not(n):
    data = contaminated(n)
    fit = fs.rlm("y ~ x", data, method="MM")
    assert_allclose(fit.coef, [1, 2], atol=0.1)
    assert not fit.robustness[data.bad].any()
    assert not fit.hatvalues[data.bad].any()
    assert fs.rlm("y ~ x", data).coef["x"] < 0


def test_mm_copes_with_rare_levels():
    data = contaminated(share=0.15).assign(g=["a"] * 108 + list("bbbcccdddeee"))
    assert_allclose(fs.rlm("y ~ x + g", data, method="MM").coef[:2], [1, 2], atol=0.1)


def test_the_s_scale_solves_its_equation():
    residuals = np.random.default_rng(0).standard_cauchy(200)
    u = np.minimum(np.abs(residuals) / (1.548 * estimate.m_scale(residuals, 4, 0.0, 1e-13)), 1)
    assert (1 - (1 - u**2) ** 3).sum() == pytest.approx(98, rel=1e-11)


def test_the_fit_and_its_hat_values_are_those_of_least_squares_at_its_weights():
    fit = fs.rlm("dist ~ speed", CARS)
    weighted = fs.lm("dist ~ speed", CARS, weights=fit.robustness)
    assert_allclose(fit.coef, weighted.coef, rtol=1e-9)
    assert_allclose(fit.hatvalues, weighted.hatvalues)
    assert_allclose(fit.cooks_distance * fit.sigma**2, weighted.cooks_distance * weighted.sigma**2, rtol=1e-6)


def test_intervals_use_the_covariance_of_the_coefficients():
    fit, x = fs.rlm("dist ~ speed", CARS), np.column_stack([np.ones(50), CARS.speed])
    want = np.sqrt(np.diag(x @ fit.vcov().to_numpy() @ x.T))
    assert_allclose(fit.predict(interval="confidence")["se"], want)
    assert_allclose(fit.predict(CARS, interval="confidence")["se"], want)
    assert_allclose(fs.means(fit, "speed", at={"speed": [4]})["std_error"], want[0])


@pytest.mark.parametrize("model", [fs.rlm, lambda *given: fs.loess(*given, family="symmetric")])
def test_a_vast_outlier_is_not_taken_for_an_exact_fit(model):
    vast, large = (
        model("dist ~ speed", CARS.assign(dist=CARS.dist.mask(CARS.index == 20, size)))
        for size in (1e13, 1e6)
    )
    assert vast.robustness[20] < 1e-4
    assert_allclose(vast.fitted, large.fitted, rtol=1e-3)


def test_an_aliased_column_is_left_out():
    fit = fs.rlm("dist ~ speed + I(2 * speed)", CARS)
    assert_allclose(fit.tidy().iloc[:2], fs.rlm("dist ~ speed", CARS).tidy())
    assert fit.tidy().iloc[2].isna().all()


@pytest.mark.parametrize("method", ["M", "MM"])
def test_an_exact_fit_of_most_rows_is_found_and_reported(method):
    data = pd.DataFrame({"x": np.arange(20.0), "y": 3 * np.arange(20.0) + 40 * (np.arange(20) % 9 == 4)})
    with pytest.warns(fs.FitWarning, match="passes through 18 of the 20 rows"):
        fit = fs.rlm("y ~ x", data, method=method)
    assert_allclose(fit.coef, [0, 3], atol=1e-7)
    assert "4 (0), 13 (0)" in str(fit.summary())


def test_a_level_whose_rows_are_all_rejected_is_reported():
    data = CARS.assign(g=["b"] * 2 + ["a"] * 48, dist=np.r_[-500, 500, CARS.dist[2:]])
    with pytest.warns(fs.FitWarning, match="Rows 0, 1 are all rejected"):
        fs.rlm("dist ~ speed + g", data, psi="bisquare")


def test_the_summary_names_the_rows_of_least_weight():
    fit = fs.rlm("dist ~ speed", CARS)
    [line] = [line for line in str(fit.summary()).splitlines() if "Least weight" in line]
    assert [word for word in line.split() if word.isdigit()] == [*map(str, fit.robustness.nsmallest(5).index)]


@pytest.mark.parametrize(
    ("ask", "says"),
    [
        (lambda fit: fit.update(psi="hampel"), "psi='hampel'.*'bisquare'"),
        (lambda fit: fit.update(method="MM", psi="huber"), "must reject far rows"),
        (lambda fit: fit.update(seed=-1), "seed must be"),
        (lambda fit: fit.update(". ~ 0"), "needs a coefficient"),
        (lambda fit: fit.update(data=CARS.iloc[1:3]), "more rows than coefficients"),
        (lambda fit: fit.predict(interval="simultaneous"), "no simultaneous interval"),
        (fs.step, "maximises no likelihood.*drop1"),
    ],
)
def test_a_refusal_says_why(ask, says):
    with pytest.raises(fs.Error, match=says):
        ask(fs.rlm("dist ~ speed", CARS))


@pytest.mark.parametrize("psi", ["huber", "bisquare"])
def test_sandwich_errors_agree_with_r(psi):
    fit = fs.rlm("mpg ~ wt + hp", fs.datasets.load("mtcars"), psi=psi)
    want = reference("edge_cases")["rlm"][psi]
    for cov in ("HC0", "HC1", "HC3"):
        assert_allclose(fit.tidy(cov=cov)["std_error"], want[cov], rtol=1e-6)
    assert_allclose(fit.tidy(cluster="carb", cov="HC1")["std_error"], want["clustered"], rtol=1e-6)
    robust, hc3 = (fit.predict(interval="confidence", **how) for how in ({"robust": True}, {"cov": "HC3"}))
    assert_allclose(robust, hc3)


def test_the_sandwich_of_a_weighted_fit_is_that_of_its_scaled_rows():
    weighted = fs.rlm("dist ~ speed", CARS, weights=CARS.speed**-2.0)
    scaled = fs.rlm("I(dist / speed) ~ I(1 / speed)", CARS)
    assert_allclose(weighted.vcov(cov="HC1"), scaled.vcov(cov="HC1").iloc[::-1, ::-1], rtol=1e-6)


def test_a_level_of_two_outliers_has_no_sandwich():
    data = CARS.assign(pair=CARS.index < 2, dist=CARS.dist + 500 * (CARS.index == 0))
    with pytest.raises(fs.Error, match="only outliers decide"):
        fs.rlm("dist ~ speed + pair", data).tidy(cov="HC0")


def test_a_batch_of_scales_solves_each_rows_own_equation():
    residuals = np.random.default_rng(0).standard_cauchy((6, 25)) * np.logspace(-100, 100, 6)[:, None]
    residuals[0, :14] = residuals[1, :13] = 0  # with 3 coefficients, the losses must add up to 11
    scales = estimate.m_scale(residuals, 3, 0.0, 1e-13)
    assert scales[0] == 0
    u = np.minimum(np.abs(residuals[1:]) / (1.548 * scales[1:, None]), 1)
    assert_allclose((1 - (1 - u**2) ** 3).sum(axis=1), 11, rtol=1e-12)
