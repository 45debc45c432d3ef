import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose

import formulasmooth as fs


def test_each_fit_has_its_curve_over_one_set_of_rows(data, read):
    fits = fs.lm("y ~ 1", data), fs.lm("y ~ log(x)", data), fs.knn("y ~ x", data, k=9)
    ax = fs.overlay(*fits)
    assert read.legend(ax) == ['lm("y ~ 1")', 'lm("y ~ log(x)")', 'knn("y ~ x", k=9)']
    assert_allclose(read.rows(ax), [data.x, data.y])
    for fit, (x, y) in zip(fits, read.curves(ax), strict=True):
        assert_allclose(y, fit.predict({"x": x}))


def test_shared_formula_is_left_out_of_the_legend(data, read):
    assert read.legend(fs.overlay(fs.lm("y ~ x", data), fs.knn("y ~ x", data, k=9))) == ["lm", "knn(k=9)"]


def test_keyword_labels_its_fit_and_a_mistyped_option_is_refused(data, read):
    line, nearest = fs.lm("y ~ x", data), fs.knn("y ~ x", data, k=9)
    assert read.legend(fs.overlay(line, nearest=nearest)) == ["lm", "nearest"]
    with pytest.raises(fs.Error, match="no option 'point'"):
        fs.overlay(line, point=False)


def test_flexible_fit_is_drawn_finely_enough_to_show_its_bends(read):
    x = np.linspace(0, 1, 3000)
    fit = fs.lm("y ~ ns(x, 100)", {"x": x, "y": np.sin(200 * x)})
    (drawn,) = read.curves(fs.overlay(fit))
    assert_allclose(np.interp(x, *drawn), fit.fitted, atol=0.02)


def test_with_levels_colour_tells_the_level_and_dashes_the_fit(data, read):
    lines = read.marks(fs.overlay(fs.lm("y ~ x + g", data), fs.loess("y ~ x + g", data)), "curve")
    assert [line.get_color() for line in lines[:3]] == [line.get_color() for line in lines[3:]]
    assert [line.get_linestyle() for line in lines] == ["-"] * 3 + ["--"] * 3


def test_classifiers_are_drawn_as_their_boundaries(data, read):
    fits = [fs.classify("high ~ x + z", data, method=method) for method in ("lda", "logistic")]
    for fit, boundary in zip(fits, read.marks(fs.overlay(*fits), "boundary"), strict=True):
        x, z = boundary.get_paths()[0].vertices.T
        assert_allclose(fit.predict_proba({"x": x, "z": z}), 0.5, atol=1e-3)


def test_true_mean_is_drawn_for_each_level(data, read):
    fits = fs.lm("y ~ 1", data), fs.lm("y ~ x + g", data)
    ax = fs.overlay(*fits, truth=lambda d: np.sin(d.x) + (d.g == "a"))
    for shift, (x, y) in zip([1, 0, 0], read.curves(ax, "truth"), strict=True):
        assert_allclose(y, np.sin(x) + shift)
    assert read.legend(ax)[:3] == ["truth: a", "truth: b", "truth: c"]


def test_true_mean_loses_its_offset_as_the_fit_does(data, read):
    ax = fs.overlay(fs.glm("count ~ x + offset(log(t))", data, family="poisson"), truth=lambda d: d.t * d.x)
    ((x, y),) = read.curves(ax, "truth")
    assert_allclose(y, x)


@pytest.mark.parametrize("columns", [lambda p: p, lambda p: np.column_stack([1 - p, p])])
def test_true_probabilities_give_the_bayes_boundary(data, read, columns):
    fit = fs.classify("high ~ x + z", data)
    ax = fs.overlay(fit, truth=lambda d: columns(1 / (1 + np.exp(d.x - 3 - d.z))))
    x, z = read.marks(ax, "boundary")[0].get_paths()[0].vertices.T
    assert_allclose(x - z, 3, atol=1e-3)
    assert "Bayes boundary" in read.legend(ax)


@pytest.mark.parametrize(
    ("truth", "message"),
    [(3, "must be a function"), (lambda d: [1, 2], "for each of the"), (lambda d: d["z"], "holds only x")],
)
def test_unusable_truth_is_refused(data, truth, message):
    with pytest.raises(fs.Error, match=message):
        fs.overlay(fs.lm("y ~ x", data), truth=truth)


def test_densities_of_the_same_rows_share_a_rug(data, read):
    ax = fs.overlay(fs.density("~ x", data), fs.density("~ x", data, bandwidth=1), labels=["_a", "b"])
    assert (read.legend(ax), len(read.marks(ax, "rug"))) == (["_a", "b"], 1)


def test_sweep_shows_bias_and_variance_then_training_and_test_error(data, read):
    sweep = fs.bias_variance(fs.knn("y ~ x", data, k=5), lambda d: np.sin(d.x), 0.5, k=[40, 10, 2])
    left, right = fs.overlay(sweep)
    columns = ["squared_bias", "variance", "train_error", "test_error"]
    expected = [[sweep["edf"], sweep[column]] for column in columns]
    assert_allclose(read.curves(left) + read.curves(right), expected)
    assert_allclose(read.curves(fs.overlay(sweep, ax=pyplot.subplots()[1])), expected)


def test_fits_that_cannot_share_axes_are_refused(data):
    line = fs.lm("y ~ x", data)
    refusals = {
        "at least one": (),
        "different responses": (line, fs.lm("log(y) ~ x", data)),
        "different scales": (line, fs.lm("y ~ x + offset(z)", data)),
        "not a mix": (line, fs.density("~ x", data)),
        "without the column 'x'": (line, fs.lm("y ~ 1", data[["y"]])),
        "for a sweep": (data,),
    }
    for message, fits in refusals.items():
        with pytest.raises(fs.Error, match=message):
            fs.overlay(*fits)
    with pytest.raises(fs.Error, match="a name for each of the 2 fits"):
        fs.overlay(line, line, labels=["one"])


def test_levels_line_up_between_fits_to_different_rows(data, read):
    ax = fs.overlay(fs.lm("y ~ g", data[data.g != "a"]), fs.lm("y ~ g", data))
    ticks, means = [tick.get_text() for tick in ax.get_xticklabels()], data.groupby("g").y.mean()
    for x, y in read.curves(ax):
        assert_allclose(y, means[[ticks[round(place)] for place in x]])
