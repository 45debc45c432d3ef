"""What makes a plot readable: its scales, labels, colours and masks."""

from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.colors import rgb_to_hsv, to_rgb
from numpy.testing import assert_allclose

import formulasmooth as fs

SCHOOLING = ["1. < HS Grad", "2. HS Grad", "3. Some College", "4. College Grad", "5. Advanced Degree"]


def is_filled(ax, read, point):
    (surface,) = read.marks(ax, "surface")
    return any(path.contains_point(point) for path in surface.get_paths() if len(path.vertices))


@pytest.mark.parametrize("model", [fs.lm, fs.rlm, fs.rq])
def test_effects_set_the_scale_and_points_beyond_it_are_counted(model, data, read):
    data["y"] = 3 * data.x + data.u + 200 * (data.index < 2) * (data.index - 0.5)
    ax = model("y ~ x", data).plot("terms", interval=None)
    ((_, effect),) = read.curves(ax)
    assert np.ptp(effect) > np.ptp(ax.get_ylim()) / 4
    assert "Beyond the axis: 2 points." in read.note(ax)


def test_shared_axis_holds_every_effect_and_those_drawn_before(data, read):
    axes = pyplot.subplots(1, 2, sharey=True)[1]
    fs.lm("y ~ x + u", data.assign(y=data.y + 9 * data.x)).plot("terms", ax=axes)
    fs.lm("y ~ x + u", data).plot("terms", ax=axes)
    (_, steep), _ = read.curves(axes[0])
    assert axes[1].get_ylim()[0] < steep.min() < -15 and 15 < steep.max() < axes[1].get_ylim()[1]


def test_null_effect_is_drawn_among_its_residuals(data, read):
    ax = fs.lasso("y ~ x + u", data, penalty=100).plot("terms")[0]
    low, high = ax.get_ylim()
    assert low < np.quantile(read.rows(ax)[1], 0.25) < np.quantile(read.rows(ax)[1], 0.75) < high


@pytest.mark.parametrize(("model", "formula"), [(fs.glm, "rare ~ x"), (fs.gam, "rare ~ s(x, k=4)")])
def test_rare_binary_response_has_a_rug_and_the_scale_of_its_effect(model, formula, data, read):
    data["rare"] = data.x.rank().isin([20, 70, 85, 88, 90])
    ax = model(formula, data, family="binomial").plot("terms")
    assert np.ptp(ax.get_ylim()) < 15
    assert (len(read.marks(ax, "rows")), len(read.marks(ax, "rug")[0].get_segments())) == (0, len(data))


@pytest.mark.parametrize("level", ["a", "c"])
def test_separated_level_is_not_drawn_at_another_levels_effect(level, data, read):
    data["event"] = (data.u > 0) & (data.g != level)
    with pytest.warns(fs.FitWarning, match="separation"):
        fit = fs.gam("event ~ s(x, k=4) + g", data, family="binomial")
    smooth, factor = fit.plot("terms")
    assert np.isfinite(read.curves(smooth)[0][1]).all()
    assert list(np.isnan(read.curves(factor)[0][1])) == [each == level for each in "abc"]
    assert "no finite estimate" in read.note(factor)


def test_panels_follow_the_formula(data):
    axes = fs.gam("y ~ s(t, k=4) + te(x, z, k=3) + g + u", data).plot()
    assert [ax.get_xlabel() for ax in axes] == ["t", "x", "g", "u"]
    dotted = fs.lm("y ~ t + .", data[["z", "y", "x", "t"]]).plot()
    assert [ax.get_xlabel() for ax in dotted] == ["t", "z", "x"]


@pytest.mark.parametrize("levels", [SCHOOLING, [f"Department_of_something_long_{i}" for i in range(5)]])
def test_long_names_leave_the_panel_its_room_and_no_label_is_clipped(levels, data):
    data["highest_qualification"] = np.resize(levels, len(data))
    axes = fs.glm("count ~ highest_qualification + x + z", data, family="poisson").plot()
    figure = axes[0].figure
    figure.draw_without_rendering()
    label = axes[0].yaxis.label.get_window_extent()
    assert axes[0].bbox.height > figure.bbox.height / 2
    assert label.y0 >= 0 and label.y1 <= figure.bbox.height
    assert len({tick.get_text() for tick in axes[0].get_xticklabels()}) == 5


def test_legend_beside_the_bars_does_not_crowd_their_labels(data):
    data["status"] = np.repeat(["1. Single", "2. Married", "3. Widowed", "4. Divorced", "5. Separated"], 18)
    data["schooling"] = np.resize(SCHOOLING, len(data))
    ax = fs.classify("schooling ~ status", data, method="logistic").plot()
    ax.figure.draw_without_rendering()
    boxes = [tick.get_window_extent() for tick in ax.get_xticklabels()]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("model", [fs.lm, fs.loess])
def test_surface_is_blank_far_from_the_rows(model, data, read):
    data["z"] = data.x + 0.2 * data.u
    ax = model("y ~ x + z", data).plot()
    assert is_filled(ax, read, (3.5, 3.5)) and not is_filled(ax, read, (2, 5))
    assert "Blank where far" in read.note(ax)


def test_rigid_surface_fills_a_factorial_design(data, read):
    data["x"], data["z"] = np.resize([2, 9], 90), np.repeat([2, 9], 45)
    assert is_filled(fs.lm("y ~ x * z", data).plot(), read, (5, 5))


def test_indicator_gives_two_curves_in_place_of_a_surface(data, read):
    fit = fs.lm("y ~ smoke * x", data.assign(smoke=np.resize([0, 1], 90)))
    for smoke, (x, y) in zip([0, 1], read.curves(fit.plot()), strict=True):
        assert_allclose(y, fit.predict({"x": x, "smoke": np.full(len(x), smoke)}))
    own, slopes = fit.plot("terms")
    assert read.legend(slopes) == ["0", "1"]
    assert not np.any(own.get_xticks() % 1)


@pytest.mark.parametrize(
    ("terms", "scale"),
    [("log(x)", "log"), ("poly(log10(x), 2)", "log"), ("x + log(x)", "linear"), ("log(x + 1)", "linear")],
)
def test_axis_is_logarithmic_if_the_terms_read_only_the_logarithm(terms, scale, data):
    assert fs.lm(f"y ~ {terms}", data).plot().get_xscale() == scale


def test_overlay_is_logarithmic_only_if_every_fit_is(data):
    logged, flat, line = (fs.lm(f"y ~ {terms}", data) for terms in ("log(x)", "1", "x"))
    assert (fs.overlay(logged, flat).get_xscale(), fs.overlay(logged, line).get_xscale()) == ("log", "linear")


def test_regions_on_log_axes_are_the_predicted_classes(data, read):
    fit = fs.classify("high ~ log(x) + log(t)", data, method="qda")
    (mesh,) = read.marks(fit.plot(), "regions")
    corners = mesh.get_coordinates().data
    x, t = np.sqrt(corners[1:, 1:] * corners[:-1, :-1]).reshape(-1, 2).T
    assert list(fit.classes[mesh.get_array().ravel()]) == list(fit.predict({"x": x, "t": t}))


@pytest.mark.parametrize(
    ("terms", "breaks"), [("cut(x, c(0, 2.5, 4.5, 7))", [2.5, 4.5]), ("I(x > 3.2)", [3.2])]
)
def test_steps_are_upright_at_their_breaks(terms, breaks, data, read):
    ((x, y),) = read.curves(fs.lm(f"y ~ {terms}", data.assign(x=data.x.round())).plot())
    before = np.flatnonzero(np.abs(np.diff(y)) > 1e-9)
    assert_allclose([x[before], x[before + 1]], [breaks, breaks], atol=1e-6)


@pytest.mark.parametrize("terms", ["factor(round(x))", "cut(x, c(0, 2.5, 3.5, 5.5, 10))"])
def test_steps_pass_over_a_level_without_rows(terms, data, read):
    data["x"] += 3 * (data.x > 3)
    fit = fs.lm(f"y ~ {terms}", data)
    ((x, y),) = read.curves(fit.plot())
    assert_allclose(y, fit.predict({"x": x}))
    first = np.flatnonzero((x[1:] > 2) & (np.abs(np.diff(y)) > 1e-9))[0]
    assert_allclose(x[first : first + 2], 2.5, atol=1e-6)


def test_six_classes_have_one_blue_and_a_legend_clear_of_the_rows(data):
    ax = fs.classify("kind ~ x + z", data.assign(kind=np.resize(list("abcdef"), 90))).plot()
    colours = [rgb_to_hsv(to_rgb(line.get_color())) for line in ax.get_legend().get_lines()]
    hues = [360 * hue for hue, saturation, _ in colours if saturation]
    assert len(colours) == 6 and min(abs(a - b) for a, b in combinations(hues, 2)) > 10
    assert ax.get_legend().get_window_extent().x0 >= ax.bbox.x1


def test_balanced_design_shows_residuals_by_cell(read):
    fit = fs.lm("breaks ~ wool * tension", breaks := fs.datasets.load("warpbreaks"))
    ax = fit.plot("influence")
    (x, y), cells = read.rows(ax), [tick.get_text() for tick in ax.get_xticklabels()]
    assert [cells[round(place)] for place in x] == list(map("{}, {}".format, breaks.wool, breaks.tension))
    assert_allclose(y, fit.residuals / (fit.sigma * np.sqrt(1 - 1 / 9)))
    assert fit.update(data=breaks[1:]).plot("influence").get_xlabel() == "Leverage"


def test_seven_fits_get_a_panel_each_unless_given_one_axes(data, read):
    fits = {f"degree {k}": fs.lm(f"y ~ poly(x, {k})", data) for k in range(1, 8)}
    axes = fs.overlay(**fits)
    assert [ax.get_title() for ax in axes] == list(fits)
    assert len({ax.get_ylim() for ax in axes}) == 1
    for ax, fit in zip(axes, fits.values(), strict=True):
        ((x, y),) = read.curves(ax)
        assert_allclose(y, fit.predict({"x": x}))
    assert read.legend(fs.overlay(**fits, ax=pyplot.subplots()[1])) == list(fits)


def test_array_of_axes_gives_each_classifier_a_panel(data, read):
    fits = {method: fs.classify("high ~ x + z", data, method=method) for method in ("lda", "qda")}
    axes = fs.overlay(**fits, ax=pyplot.subplots(1, 2)[1])
    assert [(ax.get_title(), len(read.marks(ax, "boundary"))) for ax in axes] == [("lda", 1), ("qda", 1)]


def test_probability_map_keeps_the_classes_colours_and_is_paler_than_its_rows(data, read):
    ax, regions = fs.glm("high ~ x + z", data).plot(), fs.classify("high ~ x + z", data).plot()
    (surface,) = read.marks(ax, "surface")
    for own, other, end in zip(read.marks(ax, "rows"), read.marks(regions, "rows"), (0.0, 1.0), strict=True):
        assert_allclose(own.get_facecolors(), other.get_facecolors())
        mark, tint = rgb_to_hsv([own.get_facecolors()[0, :3], surface.to_rgba(end)[:3]])
        assert mark[0] == pytest.approx(tint[0], abs=0.01) and tint[1] < mark[1] / 2
    assert read.legend(ax) == ["no", "yes"]


def test_crowd_of_points_is_paler_than_a_few(data, read):
    few, crowd = (fs.lm("y ~ x", rows).plot() for rows in (data, pd.concat([data] * 40, ignore_index=True)))
    assert (
        read.marks(crowd, "rows")[0].get_facecolors()[0, 3]
        < 0.6 * read.marks(few, "rows")[0].get_facecolors()[0, 3]
    )


@pytest.mark.parametrize("step", [1, 1.01, 1e-8])
def test_long_numbers_along_a_narrow_panel_do_not_touch(step):
    fit = fs.lm("y ~ x", {"x": np.arange(0, 26_001, 1000) * step, "y": np.arange(27) % 5})
    ax = fit.plot(ax=pyplot.figure(figsize=(2.6, 2)).add_axes((0, 0, 1, 1)))
    ax.figure.canvas.draw()
    boxes = [label.get_window_extent() for label in ax.get_xticklabels()]
    assert len(boxes) > 3 and all(left.x1 + 2 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("kind", ["random_effects", "groups"])
def test_a_plot_of_one_grouping_factor_names_the_others(kind):
    ax = fs.lmer("mpg ~ wt + (1 | cyl) + (1 | carb)", fs.datasets.load("mtcars")).plot(kind)
    assert "group= also takes cyl." in " ".join(" ".join(text.get_text().split()) for text in ax.texts)
