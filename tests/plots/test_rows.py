from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri
from support import reference

import formulasmooth as fs

CARS = fs.datasets.load("mtcars")


@pytest.mark.parametrize("case", ["weighted", "poisson"])
def test_diagnostics_agree_with_r(case, read):
    r = reference("plots")[case]
    if case == "weighted":
        fit, quantiles = fs.lm("mpg ~ wt + hp", CARS, weights="qsec"), [r["normal"], np.sort(r["standard"])]
    else:
        fit = fs.glm("carb ~ wt + hp", CARS, family="quasipoisson")  # it has no quantile residuals
        r = r | {name: np.divide(r[name], fit.sigma) for name in ("standard", "pearson")}
        quantiles = [ndtri(0.5 + (np.arange(32) + 0.5) / 64), np.sort(np.abs(r["standard"]))]
    axes = fit.plot("diagnostics")
    expected = [r["x"], r["y"]], quantiles, [r["x"], np.abs(r["pearson"]) ** 0.5], [r["hat"], r["pearson"]]
    for ax, points in zip(axes, expected, strict=True):
        assert_allclose(read.rows(ax), points, atol=1e-6)
    assert_allclose(read.curves(axes[0], "trend")[0], [r["trend"]["x"], r["trend"]["y"]], atol=1e-6)


def test_contours_are_where_cooks_distance_is_a_half_and_one(read):
    fit = fs.lm("mpg ~ wt + hp", CARS)
    ax = fit.plot("influence")

    def cooks(hat, standard):
        return standard**2 * hat / (fit.edf * (1 - hat))

    assert_allclose(cooks(*read.rows(ax)), fit.cooks_distance)
    for contour, level in zip(read.curves(ax, "cook"), [0.5, 0.5, 1, 1], strict=True):
        assert_allclose(cooks(*contour), level)
    assert [text.get_text() for text in read.marks(ax, "row label")] == list(
        fit.cooks_distance.nlargest(3).index
    )


def test_labels_of_coincident_rows_do_not_overlap(data, read):
    data.index = [f"a long name {i}" for i in range(len(data))]
    data.loc[data.index[:3], ["x", "y"]] = 6.0, 20.0
    axes = fs.lm("y ~ x", data).plot("diagnostics")
    axes[0].figure.draw_without_rendering()
    for ax in axes:
        labels = read.marks(ax, "row label")
        assert {text.get_text() for text in labels} == set(data.index[:3])
        assert not any(a.overlaps(b) for a, b in combinations([t.get_window_extent() for t in labels], 2))


def test_row_of_leverage_one_is_left_out_with_a_note(data, read):
    data.loc[0, "g"] = "alone"
    assert "Not shown: 1 row" in read.note(fs.lm("y ~ g", data).plot("influence"))


def test_leverage_runs_along_the_predictor_or_else_the_rows(data, read):
    fit = fs.loess("y ~ x", data)
    assert_allclose(read.rows(fit.plot("leverage")), [data.x, fit.hatvalues])
    assert fs.lm("y ~ x + z", data).plot("leverage").get_xlabel() == "Row"


@pytest.mark.parametrize("at", [[2, 4.5], {"x": [2, 4.5]}, pd.DataFrame({"x": [2, 4.5], "other": 0})])
def test_weights_are_rows_of_the_smoother_matrix(at, data, read):
    fit, order = fs.loess("y ~ log(x)", data), np.argsort(data.x)
    ax = fit.plot("weights", at=at)
    assert read.legend(ax) == ["2", "4.5"]
    for (x, weight), row in zip(
        read.curves(ax), fit.smoother_matrix({"x": [2, 4.5]}).to_numpy(), strict=True
    ):
        assert_allclose([x, weight], [data.x[order], row[order]])


def test_matrix_is_s_by_level_and_then_by_predictor(data):
    fit, order = fs.loess("y ~ x + g", data), data.sort_values(["g", "x"]).index
    assert_allclose(
        fit.plot("matrix").images[0].get_array(), fit.smoother_matrix().loc[order, order], atol=1e-14
    )


def test_tuning_shows_the_search_and_the_choice(data, read):
    fit = fs.knn("y ~ x", data)
    ax = fit.plot("tuning")
    edf, loocv = read.curves(ax)[0]
    assert (edf[np.nanargmin(loocv)], np.nanmin(loocv)) == pytest.approx((fit.edf, fit.loocv))
    assert read.marks(ax, "choice")[0].get_xdata()[0] == fit.edf


def test_a_wide_search_has_the_ticks_of_a_logarithmic_axis():
    ax = fs.smooth_spline("accel ~ times", fs.datasets.load("mcycle")).plot("tuning")
    assert [tick for tick in ax.get_xticks() if ax.viewLim.containsx(tick)] == [2, 5, 10, 20, 50]


def test_ridge_path_passes_through_the_standardised_coefficients(data, read):
    fit = fs.ridge("y ~ x + z", data, penalty=30)
    ax = fit.plot("path")
    for name, (edf, path) in zip(read.legend(ax), read.curves(ax), strict=False):
        assert path[np.isclose(edf, fit.edf, rtol=1e-9)] == pytest.approx(
            fit.coef[name] * data[name].std(ddof=0)
        )


@pytest.fixture(scope="module")
def large():
    rng = np.random.default_rng(1)
    d = pd.DataFrame({"x": rng.uniform(size=20_000), "y": rng.normal(size=20_000)})
    d.loc[77, "y"] = 30
    return d


def test_many_rows_are_a_density_that_keeps_a_lone_outlier(large, read):
    ax = fs.lm("y ~ x", large).plot()
    opacity = read.marks(ax, "rows")[0].get_array()[..., 3]
    assert "20,000 rows shown as density" in read.note(ax)
    assert np.count_nonzero(opacity[len(opacity) // 2 :] > 0.2) == 1
    assert ax.get_ylim()[1] > 30


def test_large_diagnostics_keep_the_extremes(large, read):
    fit = fs.lm("y ~ x", large)
    axes = fit.plot("diagnostics")
    assert all(read.marks(ax, "row label")[0].get_text() == "77" for ax in axes)
    assert_allclose(read.rows(axes[1])[1][-100:], np.sort(fit.rstandard)[-100:])


def test_large_kernel_and_matrix_keep_all_of_the_weight(large, read):
    fit = fs.lm("y ~ cut(x, 50)", large)
    assert read.curves(fit.plot("weights", at=0.31))[0][1].sum() == pytest.approx(1)
    digest = fs.lm("y ~ x", large).plot("matrix").images[0].get_array()
    assert_allclose(digest.mean(axis=1) * len(large), 1)


def test_partial_residuals_of_many_rows_span_the_exact_ones(read):
    rng = np.random.default_rng(2)
    d = pd.DataFrame({"x": rng.uniform(1, 9, 70_000), "noise": rng.normal(0, 0.01, 70_000)})
    d["y"] = np.log(d.x) + d.noise
    (image,) = read.marks(fs.lm("y ~ log(x)", d).plot("terms"), "rows")
    assert_allclose(image.get_coordinates()[[0, -1], 0, 1], (d.y - d.y.mean()).agg(["min", "max"]), atol=1e-4)
