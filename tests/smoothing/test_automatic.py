"""Default fits on awkward data: isolated and repeated rows, small levels, wild values, correlated noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import formulasmooth as fs
from formulasmooth._numerics.line import tame
from formulasmooth._smoothing import irregular
from formulasmooth._smoothing.irregular import is_correlated

TEXTBOOK = {"knn": ("k", "loocv"), "locpoly": ("bandwidth", "loocv"), "smooth_spline": ("penalty", "gcv")}
MTCARS = fs.datasets.load("mtcars")


def wave(seed, x=None, noise=0.3):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, 150) if x is None else np.asarray(x, dtype=float)
    return pd.DataFrame({"x": x, "y": np.sin(x) + noise * rng.normal(size=len(x))})


def resampled(data, seed):
    return data.sample(frac=1, replace=True, random_state=seed).reset_index(drop=True)


def error(fit, data):
    """The root mean squared distance from the truth, where the rows are dense."""
    return np.sqrt(np.mean((fit.fitted[data.index] - np.sin(data.x))[data.x < 10] ** 2))


def words(fit):
    return " ".join(str(fit.summary()).split())


@pytest.mark.parametrize("terms", ["wt * hp", "wt:hp", "(wt + hp)^2", "wt + wt:hp"])
@pytest.mark.parametrize(("name", "options"), [("loess", {}), ("knn", {}), ("locpoly", {"edf": 6})])
def test_a_product_of_numbers_is_their_surface(name, options, terms):
    product, surface = (getattr(fs, name)(f"mpg ~ {t}", MTCARS, **options) for t in (terms, "wt + hp"))
    new = {"wt": [2.5, 3.5], "hp": [100, 180]}
    assert_array_equal(product.predict(new), surface.predict(new))


def test_a_classifier_reads_a_product_as_a_surface():
    product, surface = (fs.classify(f"am ~ {t}", MTCARS, method="knn", k=5) for t in ("wt:hp", "wt + hp"))
    assert_array_equal(product.predict_proba(MTCARS), surface.predict_proba(MTCARS))


def test_a_product_inside_i_is_one_coordinate():
    own = fs.loess("mpg ~ both", MTCARS.assign(both=MTCARS.wt * MTCARS.hp))
    assert_allclose(fs.loess("mpg ~ I(wt * hp)", MTCARS).fitted, own.fitted)


CLEAN = {
    "uniform": wave(0),
    "normal": wave(1, np.random.default_rng(9).normal(5, 1.5, 150)),
    "replicates": wave(2, np.repeat(np.linspace(0, 10, 40), 4)),
    "precise replicates": wave(3, np.repeat(np.linspace(0, 10, 40), 4), noise=0.03),
    "mcycle": fs.datasets.load("mcycle").set_axis(["x", "y"], axis=1),
    "cars": fs.datasets.load("cars").set_axis(["x", "y"], axis=1),
    "faithful": fs.datasets.load("faithful").set_axis(["x", "y"], axis=1),
}


@pytest.mark.parametrize("data", CLEAN)
@pytest.mark.parametrize("name", TEXTBOOK)
def test_clean_data_get_the_textbook_choice(name, data):
    fit = getattr(fs, name)("y ~ x", CLEAN[data])
    pd.testing.assert_frame_equal(fit.tuning, fit.update(**dict([TEXTBOOK[name]])).tuning)


@pytest.mark.parametrize("far", [[15], [9999], [30, 30.5], [-20, 40]])
def test_isolated_rows_leave_the_bandwidth_as_it_was(far):
    near = wave(0)
    fit = fs.locpoly("y ~ x", pd.concat([near, wave(1, far)], ignore_index=True))
    assert fit.bandwidth == pytest.approx(fs.locpoly("y ~ x", near).bandwidth, rel=0.05)
    assert f"{len(far)} of the rows had too few neighbours" in words(fit)


def test_the_automatic_score_is_the_leave_one_out_error_of_the_other_rows():
    data = pd.concat([wave(0), wave(1, [30])], ignore_index=True)
    fit = fs.locpoly("y ~ x", data, weights=(weights := np.linspace(1, 2, 151)))
    assert fit.tuning["auto"].min() == pytest.approx(
        np.average(fit.loo_residuals[:150] ** 2, weights=weights[:150])
    )
    assert fit.update(bandwidth="loocv").bandwidth > 3 * fit.bandwidth


def test_an_isolated_row_does_not_flatten_a_surface():
    data = wave(0).assign(z=np.random.default_rng(1).uniform(size=150))
    data.loc[0, "x"] = 60
    assert error(fs.locpoly("y ~ x + z", data), data) < 0.15


@pytest.mark.parametrize("seed", range(4))
def test_a_skewed_predictor_gets_nearly_the_best_bandwidth(seed):
    data = wave(seed, np.random.default_rng(seed + 10).lognormal(0, 1.3, 200))
    best = min(error(fs.locpoly("y ~ x", data, bandwidth=h), data) for h in (0.2, 0.3, 0.4, 0.5, 0.7))
    assert error(fs.locpoly("y ~ x", data), data) < 1.5 * best


@pytest.mark.parametrize("small", [[4], [1, 2, 9], [0.5, 1, 2, 2.5, 9]])
@pytest.mark.parametrize(("name", "argument"), [("knn", "k"), ("locpoly", "bandwidth"), ("loess", "span")])
def test_a_small_level_does_not_choose_for_a_large_one(name, argument, small):
    large, model = wave(0), getattr(fs, name)
    data = pd.concat([large.assign(g="a"), wave(1, small).assign(g="b")], ignore_index=True)
    both, alone = model("y ~ x + g", data, **{argument: "auto"}), model("y ~ x", large, **{argument: "auto"})
    assert error(both, large) < 1.15 * error(alone, large) and both.fitted.notna().all()


@pytest.mark.parametrize("name", TEXTBOOK)
def test_rows_given_twice_are_fitted_as_if_given_once(name):
    once, twice = (getattr(fs, name)("y ~ x", pd.concat([wave(0)] * times)) for times in (1, 2))
    assert_allclose(twice.fitted[:150], once.fitted, atol=1e-4)
    assert "150 of the rows were merged" in words(twice) and "chosen automatically" in words(twice)


@pytest.mark.parametrize("digits", [1, 8])
@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_bootstrap_sample_keeps_its_noise(name, digits):
    fits = [getattr(fs, name)("y ~ x", resampled(wave(seed).round(digits), seed)) for seed in range(5)]
    assert np.mean([fit.sigma for fit in fits]) == pytest.approx(0.3, rel=0.15)


def test_replicates_that_share_their_error_are_left_out_together():
    data = pd.concat([wave(0)] * 3, ignore_index=True)
    data["y"] += 0.1 * np.random.default_rng(1).normal(size=450)
    assert error(fs.knn("y ~ x", data), data) < 0.15


def test_independent_replicates_are_seldom_taken_for_copies():
    rng, merged = np.random.default_rng(0), 0
    for _ in range(100):
        x = rng.uniform(0, 10, 200).round(1)
        y = (np.sin(x) + rng.choice([0.05, 0.3, 1]) * rng.normal(size=200)).round(rng.choice([2, 8]))
        merged += irregular.repeats(x[:, None], np.zeros(200, dtype=int), y) is not None
    assert merged <= 2


def test_a_classifier_of_rows_given_twice_is_the_same():
    data = wave(0, noise=1).assign(y=lambda d: d.y > 0)
    once, twice = (fs.classify("y ~ x", pd.concat([data] * times), method="knn") for times in (1, 2))
    assert twice.k == 2 * once.k > 2


def test_the_scikit_learn_adapter_and_cross_validation_tune_automatically():
    adapter = pytest.importorskip("formulasmooth.sklearn")
    data = resampled(wave(0), 0)
    fit = fs.knn("y ~ x", data)
    assert adapter.FormulaRegressor("~ x", model="knn").fit(data[["x"]], data.y).fit_.k == fit.k > 5
    assert fs.cross_validate(fit).mean() == pytest.approx(fit.loocv, rel=0.2)


def test_ridge_counts_copies_once_and_replicates_each():
    rng = np.random.default_rng(0)
    wide = (
        pd.DataFrame(rng.normal(size=(40, 30)))
        .add_prefix("x")
        .eval("y = x0 + x1 + 2 * x29")
        .drop(columns="x29")
    )
    once, twice = (fs.ridge("y ~ .", pd.concat([wide] * times)) for times in (1, 2))
    assert_allclose(twice.coef, once.coef, atol=1e-4)
    g = np.repeat(np.arange(40), 3)
    fit = fs.ridge(
        "y ~ factor(g)", {"g": g, "y": (rng.normal(size=40)[g] + 0.4 * rng.normal(size=120)).round(1)}
    )
    assert fit.edf == pytest.approx(fit.update(penalty="gcv").edf, rel=0.05)


@pytest.mark.parametrize("wild", [[9999], [-999, 9999, 9999], [1e12]])
def test_wild_values_do_not_change_the_neighbours_of_other_rows(wild):
    data = wave(0).assign(z=np.random.default_rng(1).uniform(size=150))
    spoilt = pd.concat([data, data[: len(wild)].assign(x=wild)], ignore_index=True)
    by_hand = spoilt.assign(x=spoilt.x / data.x.std(ddof=0), z=spoilt.z / spoilt.z.std(ddof=0))
    expected = fs.knn("y ~ x + z", by_hand, k=7, scale=False).fitted
    assert_allclose(fs.knn("y ~ x + z", spoilt, k=7).fitted[:150], expected[:150])


def test_tails_and_rare_values_are_not_wild():
    rng = np.random.default_rng(0)
    rare = rng.random(300) < 0.03
    columns = [rng.lognormal(size=300), rng.standard_t(3, 300), 1.0 * rare, rare * rng.lognormal(size=300)]
    for column in [*columns, *MTCARS.select_dtypes("number").to_numpy(float).T]:
        assert_array_equal(tame(column), column)


def series(seed, correlation):
    data = wave(seed, np.linspace(0, 10, 300), noise=0)
    return data.assign(
        y=data.y + lfilter([0.2], [1, -correlation], np.random.default_rng(seed).normal(size=300))
    )


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_fit_that_follows_correlated_noise_names_the_cause_and_the_remedy(name):
    fit = getattr(fs, name)("y ~ x", series(0, 0.8).sample(frac=1, random_state=0))
    assert "serially correlated along x" in words(fit) and 'correlation="ar1(x)"' in words(fit)
    assert "correlated" not in words(fit.update(edf=40))


@pytest.mark.parametrize(("correlation", "fewest", "most"), [(0, 0, 2), (0.6, 45, 50), (1, 45, 50)])
def test_correlated_noise_is_told_from_independent_noise(correlation, fewest, most):
    levels, weights = np.zeros(300, dtype=int), np.ones(300)
    samples = (series(seed, correlation) for seed in range(50))
    assert (
        fewest <= sum(is_correlated(d.x.to_numpy(), levels, d.y.to_numpy(), weights) for d in samples) <= most
    )


@pytest.mark.parametrize("correlation", [0, 0.5])
def test_a_long_series_is_judged_by_its_middle(correlation):
    rng, n = np.random.default_rng(0), 50_000
    x, noise = rng.permutation(n), lfilter([1], [1, -correlation], rng.normal(size=n))
    assert is_correlated(1.0 * x, np.zeros(n, dtype=int), noise[x], np.ones(n)) == (correlation > 0)


@pytest.mark.parametrize("noise", [0, 0.02, 0.2])
def test_a_wiggly_curve_is_not_called_correlated_noise(noise):
    fit = fs.smooth_spline("y ~ x", wave(0, np.linspace(0, 60, 300), noise))
    assert fit.edf > 30 and "correlated" not in words(fit)
