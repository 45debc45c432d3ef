"""The automatic choice on small samples: it follows curves, and not noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from benchmarks.default_trial import outcomes

pytestmark = pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")


def sample(seed, n=20, noise=0.4, cycles=1):
    rng = np.random.default_rng([n, seed])
    x = rng.uniform(size=n)
    return pd.DataFrame({"x": x, "y": np.sin(2 * np.pi * cycles * x) + noise * rng.normal(size=n)})


def corrected(model, n=20, **options):
    """The first fit whose choice departs from the criterion's."""
    fits = (model("y ~ x", sample(seed, n), **options) for seed in range(100))
    return next(fit for fit in fits if "auto" in fit.tuning and fit.tuning["gcv"].notna().any())


@pytest.mark.parametrize(("method", "n"), [("smooth_spline", 20), ("smooth_spline", 40), ("knn", 20)])
def test_noise_is_not_interpolated(method, n):
    table = outcomes(method, n, "sine", 0.4, range(40)).groupby("choice")
    assert table["edf"].max()["auto"] < 0.7 * n < table["edf"].max()["textbook"]
    assert table["error"].mean()["auto"] < table["error"].mean()["textbook"]


def test_the_corrected_penalty_is_the_reml_estimate():
    data = pd.concat([sample(2, 9).assign(g="a"), sample(4, 11).assign(g="b")], ignore_index=True)
    weights = np.resize([1.0, 2, 3], 20) * np.where(data["g"] == "a", 1, 4)
    rng = np.random.default_rng(0)
    noisy = (data.assign(y=np.sin(6 * data["x"]) + 0.4 * rng.normal(size=20)) for _ in range(200))
    fits = ((fs.smooth_spline("y ~ x + g", each, weights=weights), each["y"]) for each in noisy)
    fit, y = next(pair for pair in fits if "auto" in pair[0].tuning)

    def criterion(penalty):
        left = np.eye(20) - fit.update(penalty=penalty).smoother_matrix().to_numpy()
        return np.log(weights * y @ left @ y) - np.log(np.sort(np.linalg.eigvals(left).real)[4:]).mean()

    assert criterion(fit.penalty) < min(criterion(fit.penalty * 1.04), criterion(fit.penalty / 1.04))
    row = fit.tuning.set_index("penalty").loc[fit.penalty]
    assert_allclose([row["auto"], row["edf"]], [np.exp(criterion(fit.penalty)) / 16, fit.edf], rtol=1e-6)


@pytest.mark.parametrize(("n", "period"), [(10, 6), (20, 4), (20, 6), (40, 4), (40, 9)])
def test_a_fast_wave_without_noise_is_followed(n, period):
    x = np.arange(float(n))
    fit = fs.smooth_spline("y ~ x", {"x": x, "y": np.sin(2 * np.pi * x / period)})
    assert np.abs(fit.residuals).max() < 0.01


@pytest.mark.parametrize("model", [fs.knn, fs.locpoly])
def test_local_fits_follow_a_wave_without_noise(model):
    assert model("y ~ x", {"x": np.arange(20.0), "y": np.sin(np.arange(20) * np.pi / 5)}).edf > 18


def test_a_local_line_does_not_swing_out_in_a_gap():
    worst = outcomes("locpoly", 40, "sine", 0.4, range(25, 75)).groupby("choice")["error"].max()
    assert worst["auto"] < 0.45 < 1 < worst["textbook"]


def test_the_gap_before_an_outlier_does_not_flatten_the_curve():
    data = sample(1, 60, noise=0.2, cycles=2)
    far = pd.concat([data, pd.DataFrame({"x": [5.0], "y": [0.0]})], ignore_index=True)
    assert_allclose(fs.locpoly("y ~ x", far).bandwidth, fs.locpoly("y ~ x", data).bandwidth, rtol=0.2)


@pytest.mark.parametrize("model", [fs.smooth_spline, fs.knn, fs.locpoly])
def test_a_correction_is_reported_and_ignores_row_order_and_units(model, tmp_path):
    fit = corrected(model)
    data = pd.DataFrame({"x": fit._state.smoother.points[:, 0], "y": fit.fitted + fit.residuals})
    assert_allclose(model("y ~ x", 1000 * data[::-1] + 7).edf, fit.edf, rtol=1e-3)
    assert "chosen automatically" in str(fit.summary())
    assert_allclose(fit.tuning["edf"][fit.tuning["auto"].idxmin()], fit.edf)
    fit.save(tmp_path / "saved.fit")
    assert_allclose(fs.load(tmp_path / "saved.fit").fitted, fit.fitted)
