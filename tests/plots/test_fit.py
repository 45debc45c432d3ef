import numpy as np
import pandas as pd
import pytest
from matplotlib import dates, pyplot
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs


@pytest.mark.parametrize(
    ("model", "formula"),
    [
        (fs.lm, "y ~ log(x)"),
        (fs.lm, "y ~ poly(x, 3)"),
        (fs.lm, "y ~ cut(x, 3)"),
        (fs.lm, "y ~ x + offset(2 * x)"),
        (fs.ridge, "y ~ x + I(x**2)"),
        (fs.loess, "y ~ sqrt(x)"),
        (fs.knn, "y ~ x"),
        (fs.gam, "y ~ s(x)"),
    ],
)
def test_curve_and_band_are_the_predictions_along_the_data_column(model, formula, data, read):
    fit = model(formula, data)
    ax = fit.plot(level=0.8)
    ((x, y),) = read.curves(ax)
    expected = fit.predict({"x": x}, interval="confidence", level=0.8)
    assert (ax.get_xlabel(), x[0], x[-1]) == ("x", data.x.min(), data.x.max())
    assert_allclose(y, expected["fit"])
    assert_allclose(read.band(ax), [x, expected["lower"], expected["upper"]])
    assert_allclose(read.rows(ax), [data.x, data.y])


def test_transformed_response_is_drawn_and_named_on_the_rows_used(data, read):
    data.loc[3, "x"] = np.nan
    ax = fs.lm("log(y) ~ x", data).plot()
    assert ax.get_ylabel() == "log(y)"
    assert_allclose(read.rows(ax)[1], np.log(data.y.drop(3)))


def test_each_level_has_a_curve_over_its_own_range(data, read):
    data["g"] = pd.Categorical(data.g, ["c", "unused", "a", "b"])
    fit = fs.loess("y ~ x + g", data)
    ax = fit.plot()
    assert read.legend(ax) == ["c", "a", "b"]
    assert len({line.get_linestyle() for line in read.marks(ax, "curve")}) == 3
    for level, (x, y) in zip("cab", read.curves(ax), strict=True):
        assert x[-1] == data.x[data.g == level].max()
        assert_allclose(y, fit.predict({"x": x, "g": [level] * len(x)}))


def test_factor_alone_shows_its_means(data, read):
    data["dose"] = np.resize([10, 2, 5], len(data))
    ax = fs.lm("y ~ factor(dose)", data).plot()
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["2", "5", "10"]
    assert_allclose(read.curves(ax)[0][1], data.groupby("dose").y.mean())


def test_many_levels_get_a_note_in_place_of_a_legend(data, read):
    ax = fs.lm("y ~ x + id", data.assign(id=[f"n{i % 30}" for i in range(90)])).plot()
    assert (len(read.curves(ax)), ax.get_legend()) == (30, None)
    assert "30 levels of id" in read.note(ax)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_show_as_dates(zone, data, read):
    data["day"] = pd.date_range("2021-03-01", periods=len(data), freq="W", tz=zone)
    ax = fs.lm("y ~ day", data).plot()
    assert_allclose(read.rows(ax)[0], dates.date2num(data.day.tolist()), rtol=1e-12)
    assert "2022" in [tick.get_text() for tick in ax.get_xticklabels()]


def test_glm_is_on_the_response_scale(data, read):
    fit = fs.glm("high ~ x", data)
    ax = fit.plot()
    ((x, p),) = read.curves(ax)
    assert ax.get_ylabel() == "P(high = yes)"
    assert_allclose(p, fit.predict({"x": x}))
    assert_allclose(read.rows(ax)[1], data.high == "yes")


def test_exposure_turns_counts_into_rates(data, read):
    fit = fs.glm("count ~ log(x) + offset(log(t))", data, family="poisson")
    ax = fit.plot()
    ((x, rate),) = read.curves(ax)
    assert ax.get_ylabel() == "count / t"
    assert_allclose(rate, fit.predict({"x": x, "t": np.ones(len(x))}))
    assert_allclose(read.rows(ax)[1], data["count"] / data.t, atol=1e-12)


def test_offset_is_taken_out_of_the_rows_and_the_curve(data, read):
    ax, by_hand = fs.lm("y ~ x + offset(z)", data).plot(), fs.lm("I(y - z) ~ x", data).plot()
    assert ax.get_ylabel() == "y − offset(z)"
    assert_allclose(read.curves(ax), read.curves(by_hand))
    assert_allclose(read.rows(ax), read.rows(by_hand))


def test_area_is_proportional_to_weight(data, read):
    (rows,) = read.marks(fs.lm("y ~ x", data, weights="t").plot(), "rows")
    assert_allclose(rows.get_sizes() / rows.get_sizes()[0], data.t / data.t[0])


def test_surface_contours_lie_at_their_heights(data, read):
    fit = fs.lm("y ~ x + z", data)
    (surface,) = read.marks(fit.plot(), "surface")
    middle = len(surface.levels) // 2
    x, z = surface.get_paths()[middle].vertices.T
    heights = fit.predict({"x": x, "z": z})
    assert_allclose([heights.min(), heights.max()], surface.levels[middle - 1 : middle + 1])


def test_local_surface_has_a_panel_per_level(data):
    assert [ax.get_title() for ax in fs.knn("y ~ x + z + g", data).plot()] == ["g = a", "g = b", "g = c"]


def test_x_and_at_choose_a_slice(data, read):
    fit = fs.lm("y ~ x * z + u + g", data)
    ax = fit.plot(x="z", at={"x": 2, "g": "b"})
    ((z, y),) = read.curves(ax)
    new = pd.DataFrame({"z": z, "x": 2, "g": "b", "u": data.u.quantile(interpolation="lower")})
    assert_allclose(y, fit.predict(new))
    assert_allclose(read.rows(ax)[1], data.y[data.g == "b"])
    assert z[-1] == data.z[data.g == "b"].max()
    assert "At x = 2, u = " in read.note(ax)


def test_terms_agree_with_r(read):
    cars, r = fs.datasets.load("mtcars"), reference("plots")
    axes = fs.lm("mpg ~ log(hp) + poly(wt, 2) + qsec + factor(cyl)", cars).plot()
    assert [ax.get_xlabel() for ax in axes] == ["hp", "wt", "qsec", "cyl"]
    for ax, term in zip(axes, r["terms"]["fit"], strict=True):
        assert ax.get_ylabel() == f"Partial for {term}"
        assert_allclose(read.rows(ax)[1], r["terms"]["partial"][term], atol=1e-8)
    for ax, term in zip(axes[:3], r["terms"]["fit"], strict=False):
        upper = np.add(r["terms"]["fit"][term], r["t"] * np.array(r["terms"]["se"][term]))
        assert_allclose(np.interp(cars[ax.get_xlabel()], *read.band(ax)[::2]), upper, atol=1e-8)


def test_gam_panels_are_its_terms_with_their_bands(data, read):
    fit = fs.gam("y ~ s(x) + s(z)", data)
    terms = fit.predict(type="terms", interval="confidence")
    for ax, name in zip(fit.plot(), "xz", strict=True):
        assert_allclose(read.rows(ax)[1], fit.partial_residuals()[f"s({name})"], atol=1e-9)
        assert_allclose(np.interp(data[name], *read.band(ax)[:2]), terms["lower"][f"s({name})"], atol=1e-9)


def test_terms_of_one_column_share_a_panel_and_an_interaction_gives_curves(data, read):
    axes = fs.lm("y ~ x + I(x**2) + z * g + u", data).plot()
    assert [(ax.get_xlabel(), len(read.curves(ax))) for ax in axes] == [("x", 1), ("z", 3), ("u", 1)]


def test_separated_term_says_that_it_has_no_estimate(data, read):
    with pytest.warns(fs.FitWarning, match="separation"):
        fit = fs.glm("high ~ y", data)
    assert "no finite estimate" in read.note(fit.plot("terms"))


def test_gap_without_data_is_a_gap_in_the_curve(data, read):
    data["x"] += 20 * (data.x > 3)
    ax = fs.locpoly("y ~ x", data, kernel="tricube", bandwidth=1, degree=0).plot()
    ((x, y),) = read.curves(ax)
    assert np.isnan(y[(x > 5) & (x < 20)]).all() and np.isfinite(y[x < 3]).all()
    assert "undefined" in read.note(ax)


def test_regions_are_the_predicted_classes(data, read):
    fit = fs.classify("g ~ x + y", data, method="qda")
    (image,) = read.marks(fit.plot(), "regions")
    chosen, (left, right, bottom, top) = image.get_array(), image.get_extent()
    centres = (np.arange(len(chosen)) + 0.5) / len(chosen)
    x, y = np.meshgrid(left + centres * (right - left), bottom + centres * (top - bottom))
    assert list(fit.classes[chosen.ravel()]) == list(fit.predict({"x": x.ravel(), "y": y.ravel()}))


def test_many_predictors_are_sliced_through_the_data(read):
    ax = fs.classify("Species ~ .", fs.datasets.load("iris"), method="qda").plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Petal.Length", "Petal.Width")
    assert set(read.marks(ax, "regions")[0].get_array().ravel()) == {0, 1, 2}


def test_classifier_without_a_plane_shows_probabilities(data, read):
    fit = fs.classify("high ~ x", data, method="logistic")
    (x, no), (_, yes) = read.curves(fit.plot())
    assert_allclose(np.column_stack([no, yes]), fit.predict_proba({"x": x}))
    bars = fs.classify("high ~ g", data, method="lm").plot().patches
    shares = pd.crosstab(data.high, data.g, normalize="columns")
    assert_allclose([bar.get_height() for bar in bars], shares.to_numpy().ravel())


def test_density_has_unit_area_within_its_bounds_and_a_rug(data, read):
    ax = fs.density("~ x", data, bounds=(1, None)).plot()
    ((x, y),) = read.curves(ax)
    assert x[0] == 1 and np.trapezoid(y, x) == pytest.approx(1, abs=1e-3)
    assert_allclose([tick[0, 0] for tick in read.marks(ax, "rug")[0].get_segments()], np.sort(data.x))


def test_density_of_two_variables_has_contours_under_the_rows(data, read):
    fit = fs.density("~ x + z", data)
    (surface,) = read.marks(fit.plot(), "surface")
    x, z = surface.get_paths()[-1].vertices.T
    assert_allclose(fit.predict({"x": x, "z": z}), surface.levels[-2], rtol=0.02)


def test_second_fit_on_the_same_axes_takes_another_colour(data, read):
    ax = pyplot.subplots()[1]
    fs.lm("y ~ x", data).plot(ax=ax, label="line")
    fs.loess("y ~ x", data).plot(ax=ax, label="loess", points=False, interval=None)
    assert read.legend(ax) == ["line", "loess"]
    assert len({line.get_color() for line in ax.lines}) == 2
    assert len(read.marks(ax, "rows")) == len(read.marks(ax, "band")) == 1


def test_a_date_that_is_a_factor_can_be_held(data, read):
    dated = data.assign(day=np.resize(pd.date_range("2020-01-01", periods=3), len(data)))
    ax = fs.lm("y ~ x + factor(day)", dated).plot(x="x", at={"day": dated.day[1]})
    np.testing.assert_array_equal(read.rows(ax)[0], dated.x[1::3])


def test_dates_that_are_a_factor_label_their_own_axis():
    days = pd.to_datetime(["2024-01-01", "2024-02-01", "2024-03-01"]).repeat(4)
    ax = fs.lm("y ~ factor(day)", {"day": days, "y": np.arange(12.0)}).plot()
    assert [text.get_text() for text in ax.get_xticklabels()] == ["2024-01-01", "2024-02-01", "2024-03-01"]
