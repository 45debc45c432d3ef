import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import state

import formulasmooth as fs
from benchmarks.band_error import percent_error
from benchmarks.coverage import simulate
from formulasmooth._smoothing import bands

MCYCLE, MTCARS = fs.datasets.load("mcycle"), fs.datasets.load("mtcars")
FITS = {
    "lm": lambda data: fs.lm("mpg ~ wt + hp + I(2 * wt)", data),
    "knn": lambda data: fs.knn("mpg ~ wt", data, k=6),
    "by level": lambda data: fs.loess("mpg ~ wt + factor(am)", data, span=1.5, degree=1),
    "spline": lambda data: fs.smooth_spline("mpg ~ wt", data, edf=4),
    "gam": lambda data: fs.gam("mpg ~ s(wt, k=5) + hp", data),
}


def multiple(fit, new=None, **options):
    band = fit.predict(new, interval="simultaneous", **options).iloc[0]
    return (band["upper"] - band["fit"]) / band["se"]


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_a_line_over_all_x_gets_the_working_hotelling_multiple(level):
    fit = fs.lm("mpg ~ wt", MTCARS)
    everywhere = {"wt": 3.2 + np.tan(np.linspace(-1.57, 1.57, 300))}
    assert multiple(fit, everywhere, level=level) == pytest.approx(
        np.sqrt(2 * stats.f.ppf(level, 2, 30)), rel=0.02
    )


def test_independent_means_with_known_variance_get_the_sidak_multiple():
    fit = fs.glm("carb ~ factor(cyl)", MTCARS, family="poisson")
    assert multiple(fit, type="link") == pytest.approx(stats.norm.ppf(0.5 + 0.95 ** (1 / 3) / 2), rel=0.003)


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("robust", [False, True])
def test_band_is_wider_than_pointwise_and_ignores_row_order(name, robust):
    fit, shuffled = FITS[name](MTCARS), FITS[name](MTCARS.sample(frac=1, random_state=0))
    found = multiple(fit, robust=robust)
    assert found > 1.1 * stats.t.ppf(0.975, fit.df_residual)
    assert multiple(shuffled, robust=robust) == pytest.approx(found, rel=1e-5)


def test_one_new_row_gets_the_band_of_the_whole_curve():
    fit = fs.loess("accel ~ times", MCYCLE, span=0.3)
    assert multiple(fit, {"times": [20]}) == pytest.approx(multiple(fit), rel=0.015)


def test_band_for_the_slope_holds_it_as_often_as_stated():
    fit, rng = fs.locpoly("accel ~ times", MCYCLE, bandwidth=3, degree=2), np.random.default_rng(0)
    noise = rng.normal(size=(133, 4000))
    rows = state(fit).smoother.derivative().matrix(np.linspace(2.4, 57.6, 200)[:, None])
    sigma = np.sqrt(((noise - fit.smoother_matrix().to_numpy() @ noise) ** 2).sum(axis=0) / fit.df_residual)
    largest = np.abs(rows @ noise / np.linalg.norm(rows, axis=1)[:, None]).max(axis=0) / sigma
    assert np.mean(largest <= multiple(fit, derivative=1)) == pytest.approx(0.95, abs=0.012)


def test_the_robust_multiple_for_many_rows_is_near_the_fully_simulated_one(monkeypatch):
    rng = np.random.default_rng(0)
    fit = fs.loess("y ~ x", {"x": rng.uniform(size=500), "y": rng.normal(size=500)}, span=0.4)
    full = multiple(fit, robust=True)
    monkeypatch.setattr(bands, "STUDENTISED_SIZE", 0)
    assert multiple(fit, robust=True) == pytest.approx(full, rel=0.03)


def test_robust_prediction_intervals_follow_the_local_variance():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=6000)
    data = pd.DataFrame({"x": x, "y": x + (0.1 + 2 * x) * rng.normal(size=6000)})
    new = data.iloc[2000:]
    band = fs.lm("y ~ x", data.iloc[:2000]).predict(new, interval="prediction", robust=True)
    held = new["y"].between(band["lower"], band["upper"]).groupby(pd.cut(new["x"], 3), observed=True).mean()
    np.testing.assert_allclose(held, 0.95, atol=0.025)


def test_bands_cover_and_the_test_of_a_line_has_its_size():
    table = simulate(120, 2000, ["knn", "locpoly, degree 0", "loess", "smooth_spline"])
    assert table.drop(columns="size").stack().between(93, 97).all(), table
    assert table["size"].between(3.5, 6.5).all(), table


def test_a_gam_band_has_bayesian_errors_and_holds_the_expected_fit_as_often_as_stated():
    fit, rng = fs.gam("accel ~ s(times, k=30)", MCYCLE), np.random.default_rng(0)
    grid, noise = {"times": np.linspace(2.4, 57.6, 200)}, rng.normal(size=(133, 6000))
    se = fit.predict(grid, interval="simultaneous")["se"]
    assert se.equals(fit.predict(grid, interval="confidence")["se"])
    sigma = np.sqrt(((noise - fit.smoother_matrix().to_numpy() @ noise) ** 2).sum(axis=0) / fit.df_residual)
    errors = fit.smoother_matrix(grid).to_numpy() @ noise / np.outer(se / fit.sigma, sigma)
    assert np.mean(np.abs(errors).max(axis=0) <= multiple(fit)) == pytest.approx(0.95, abs=0.012)


@pytest.mark.parametrize("slope", [False, True])
def test_a_splines_error_root_gives_the_covariance_of_its_rows(slope):
    weights = np.random.default_rng(0).uniform(1, 9, len(MCYCLE))
    smoother = state(fs.smooth_spline("accel ~ times", MCYCLE, weights=weights, edf=9)).smoother
    smoother, at = smoother.derivative() if slope else smoother, np.linspace(-5, 70, 30)[:, None]
    root, rows = smoother.error_root(at), smoother.matrix(at)
    assert root @ root.T == pytest.approx(rows / weights @ rows.T, abs=1e-12)


@pytest.mark.parametrize(("method", "predictor"), [("loess", "normal"), ("locpoly by level", "skewed")])
def test_the_critical_value_from_a_sample_of_the_rows_is_within_one_percent(method, predictor):
    assert abs(percent_error(method, predictor, 60_000, draws=60_000)) < 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("df", [0.015, 0.02, 0.05, 0.2])
def test_the_working_hotelling_multiple_holds_on_a_fraction_of_a_df(df):
    smoother = state(fs.lm("mpg ~ wt", MTCARS)).smoother
    at = np.column_stack([np.ones(300), 3.2 + np.tan(np.linspace(-1.57, 1.57, 300))])
    found = bands.critical_value(smoother, [at], np.arange(32), 0.95, df, posterior=False)
    assert found == pytest.approx(np.sqrt(df * (0.05 ** (-2 / df) - 1)), rel=0.1)  # sqrt(2 F(2, df))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edf", [11.7, 11.88])
def test_a_fit_through_nearly_every_row_has_a_band_wider_than_its_interval(edf):
    x = np.linspace(0, 1, 12)
    fit = fs.smooth_spline("y ~ x", {"x": x, "y": np.random.default_rng(0).normal(size=12)}, edf=edf)
    assert fit.df_residual < 0.02
    band, interval = (fit.predict({"x": [0.5]}, interval=kind) for kind in ("simultaneous", "confidence"))
    assert 2 < band["upper"].item() / interval["upper"].item() < 5
