import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.special import expit, log_ndtr

import formulasmooth as fs
from formulasmooth._engine import maximum, scoring

MTCARS = fs.datasets.load("mtcars")


def simulated(n, seed=0, slope=1.0, levels=3):
    rng = np.random.default_rng(seed)
    x, g = rng.normal(size=n), rng.integers(levels, size=n)
    y, count = rng.random(n) < expit(slope * x + g / levels), rng.poisson(np.exp(x / 2))
    return pd.DataFrame({"x": x, "g": pd.Categorical(g), "y": y, "count": count})


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog", "cauchit"])
def test_complete_separation_is_named_and_gives_no_estimate(link):
    with pytest.warns(fs.FitWarning, match="Complete separation.*no finite estimate for .Intercept., x"):
        fit = fs.glm("y ~ x", {"x": range(1, 9), "y": [0] * 4 + [1] * 4}, link=link)
    assert fit.separated and fit.coef.tolist() == [-np.inf, np.inf]
    assert fit.tidy().drop(columns="estimate").isna().all(axis=None) and fit.confint().isna().all(axis=None)
    assert (fit.deviance, fit.aic) == pytest.approx((0, 4))
    assert fit.predict({"x": [0, 20]}).tolist() == [0, 1]
    assert "SEPARATION" in str(fit.summary())


@pytest.mark.parametrize(("response", "family"), [("y", "binomial"), ("count", "poisson")])
def test_a_level_without_events_leaves_the_other_estimates(response, family):
    data = simulated(90).astype({"y": int})
    data.loc[data["g"] == 2, response] = 0
    with pytest.warns(fs.FitWarning, match="Quasi-complete separation.*estimate for g2[.]"):
        fit = fs.glm(f"{response} ~ x + g", data, family=family)
    rest = fit.update(data=data[data["g"] != 2])
    assert fit.coef["g2"] == -np.inf
    assert_allclose(fit.tidy()[:3], rest.tidy(), rtol=1e-7)
    assert_allclose(fit.confint()[:3], rest.confint(), rtol=1e-5)
    assert_allclose(fit.tidy(cov="HC3")[:3], rest.tidy(cov="HC3"), rtol=1e-7)
    assert_allclose(fit.influence()["hat"][data["g"] != 2], rest.hatvalues, rtol=1e-7)
    assert (fit.deviance, fit.edf) == pytest.approx((rest.deviance, 4))
    bands = fit.predict(data, interval="confidence")
    assert_allclose(bands["fit"], fit.fitted)
    assert bands["se"].isna().equals(data["g"] == 2)


@pytest.mark.parametrize("seed", range(40))
def test_the_separated_rows_are_those_that_a_linear_programme_finds(seed):
    data = simulated(14, seed, slope=2).round(0).assign(t=lambda d: 1e6 + 1e3 * d["x"])
    signed = fs.model_matrix("~ x + g", data).to_numpy() * np.where(data["y"], 1, -1)[:, None]
    n, p = signed.shape
    bounds = [(None, None)] * p + [(0, 1)] * n
    slack = linprog([0] * p + [-1] * n, np.hstack([-signed, np.eye(n)]), np.zeros(n), bounds=bounds).x[p:]
    with warnings.catch_warnings(action="ignore", category=fs.FitWarning):
        fit = fs.glm("y ~ t + g", data, link=("logit", "probit")[seed % 2])
    assert np.isinf(fit.predict(type="link")).tolist() == (slack > 0.5).tolist()


def test_one_overlapping_pair_is_not_separation():
    x = np.arange(2000.0)
    y = (x >= 1000) ^ np.isin(x, (999, 1000))
    fit = fs.glm("y ~ x", {"x": x, "y": y})
    assert not fit.separated and fit.fitted.min() < 1e-100
    assert_allclose([(y - fit.fitted).sum(), (y - fit.fitted) @ (x - 1000)], 0, atol=1e-8)


def test_a_row_deep_in_the_wrong_tail_keeps_its_true_likelihood():
    data = simulated(3000, slope=8)
    data.loc[0, ["x", "y"]] = 5.0, False
    fit = fs.glm("y ~ x", data, link="probit")

    def deviance(a, b):
        return -2 * log_ndtr(np.where(data["y"], 1, -1) * (a + b * data["x"])).sum()

    assert fit.predict(type="link")[0] > 10
    assert fit.deviance == pytest.approx(deviance(*fit.coef))
    assert all(deviance(*(fit.coef + step)) > fit.deviance for step in 1e-4 * np.r_[np.eye(2), -np.eye(2)])


def test_a_first_step_outside_the_range_is_recovered_from():
    data = pd.DataFrame({"x": range(8), "y": [3, 0, 0, 0, 4, 9, 14, 20]})
    fit = fs.glm("y ~ x", data, family="poisson", link="identity")
    assert_allclose((data["y"] / fit.fitted - 1) @ np.c_[np.ones(8), data["x"]], 0, atol=1e-7)


def test_a_maximum_on_the_boundary_is_refused():
    with pytest.raises(fs.Error, match="did not converge.*boundary"):
        fs.glm("am ~ wt", MTCARS, link="log")


def test_running_out_of_steps_is_refused(monkeypatch):
    monkeypatch.setattr(maximum, "MOST_STEPS", 2)
    with pytest.raises(fs.Error, match="did not converge"):
        fs.glm("am ~ wt", MTCARS)


@pytest.mark.parametrize("link", ["inverse", "log", "identity"])
@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_units_and_origins_change_no_fit(link, unit):
    plain = fs.glm("mpg ~ hp", MTCARS, family="gamma", link=link)
    moved = plain.update(data=MTCARS.assign(mpg=MTCARS["mpg"] * unit, hp=MTCARS["hp"] + 1e8))
    assert_allclose(moved.fitted / unit, plain.fitted, rtol=1e-8)
    assert moved.tidy()["statistic"]["hp"] == pytest.approx(plain.tidy()["statistic"]["hp"])


@pytest.mark.parametrize(("n", "levels"), [(9000, 3), (2500, 70)])
def test_the_fast_paths_equal_one_plain_qr(n, levels, monkeypatch):
    data = simulated(n, levels=levels)
    fast = fs.glm("y ~ x + g", data)
    monkeypatch.setattr(scoring, "GRAM_CONDITION", 0)
    monkeypatch.setattr("formulasmooth._engine.rows.HELD_NUMBERS", 0)
    plain = fast.update()
    assert_allclose(fast.tidy(), plain.tidy(), rtol=1e-8)
    x, mu = fs.model_matrix("~ x + g", data).to_numpy(), fast.fitted.to_numpy()
    assert_allclose((data["y"] - mu) @ x, 0, atol=1e-7)
    assert_allclose(fast.vcov(), np.linalg.inv(x.T * (mu * (1 - mu)) @ x), atol=1e-11)


def test_a_saturated_table_keeps_its_standard_errors():
    fit = fs.glm("cbind(s, f) ~ g", {"s": [10, 20], "f": [30, 15], "g": ["a", "b"]})
    assert fit.df_residual == 0 and "Residual deviance" in str(fit.summary())
    assert fit.tidy()["std_error"]["gb"] == pytest.approx(np.sqrt(1 / 10 + 1 / 20 + 1 / 30 + 1 / 15))


@pytest.mark.parametrize("seed", range(5))
def test_a_wild_offset_is_climbed_out_of(seed):
    data = simulated(30, seed).assign(wild=np.random.default_rng(seed).permutation(np.linspace(-60, 60, 30)))
    fit = fs.glm("y ~ x + offset(wild)", data)
    assert_allclose((data["y"] - fit.fitted) @ np.c_[np.ones(30), data["x"]], 0, atol=1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + g + count + I(2 * x)", {}),
        ("y ~ x + g + count", {"link": "cloglog"}),
        ("count ~ x + g + y + offset(x / 3)", {"family": "poisson"}),
        ("I(count + 0.5) ~ x + g + y", {"family": "gamma", "link": "log"}),
    ],
)
def test_submodels_started_from_the_whole_fit_equal_fresh_fits(formula, options):
    fit = fs.glm(formula, simulated(400, slope=3.0), **options)
    for term, row in fs.drop1(fit).iloc[1:].iterrows():
        fresh = fit.update(f". ~ . - {term}")
        assert (row["df"], row["deviance"]) == pytest.approx((fit.edf - fresh.edf, fresh.deviance), rel=1e-11)


def test_a_null_model_that_cannot_be_fitted_leaves_the_summary_standing():
    fit = fs.glm("y ~ x + offset(x)", {"x": range(6), "y": [1, 0, 1, 0, 1, 0]}, link="identity")
    with pytest.warns(fs.FitWarning, match="null_deviance is NaN"):
        assert "Residual deviance" in str(fit.summary())
    assert np.isnan(fit.null_deviance) and np.isnan(fit.r_squared)


def test_a_constant_response_has_no_r_squared():
    fit = fs.glm("I(0 * wt + 3) ~ wt", MTCARS, family="poisson")
    assert fit.null_deviance == 0 and np.isnan(fit.r_squared)


@pytest.mark.parametrize(("weight", "noted"), [(0.5, True), (2, False)])
def test_the_summary_says_when_the_aic_rounds_the_weights(weight, noted):
    fit = fs.glm("am ~ wt", MTCARS, weights=np.full(32, weight))
    assert ("not whole numbers of trials" in str(fit.summary())) == noted
