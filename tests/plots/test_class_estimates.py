"""The plots of a classifier's estimates."""

import numpy as np
from numpy.testing import assert_allclose

import formulasmooth as fs


def curves(ax):
    return [line for line in ax.lines if line.get_gid() == "curve"]


def test_means_have_a_line_for_each_level_and_class(data):
    fit = fs.classify("g ~ high + z", data, method="logistic")
    ax = fit.plot("means", x="z", by="high", at={"z": [-1, 0, 1]})
    table = fs.means(fit, "z", by="high", at={"z": [-1, 0, 1]})["estimate"].unstack("z")
    assert [line.get_label() for line in curves(ax)] == [", ".join(key) for key in table.index]
    assert_allclose([line.get_ydata() for line in curves(ax)], table)
    colours = [line.get_color() for line in curves(ax)]
    assert colours[:3] == colours[3:] and len(set(colours)) == 3


def test_coefficients_are_named_by_class_and_leave_out_cut_points(data):
    many = fs.classify("g ~ x + z", data, method="logistic")
    ordinal = fs.classify("k ~ x + z", data.assign(k=np.digitize(data["y"], [5, 6])), method="ordinal")
    for fit, names, rows in (
        (many, ["b: x", "b: z", "c: x", "c: z"], [1, 2, 4, 5]),
        (ordinal, ["x", "z"], [0, 1]),
    ):
        ax = fit.plot("coefficients", cov="HC0")
        assert [text.get_text() for text in ax.get_yticklabels()] == names
        table = fit.tidy(level=0.95, cov="HC0").iloc[rows]
        assert_allclose(curves(ax)[0].get_xdata(), table["estimate"])
        assert_allclose([bar[:, 0] for bar in ax.collections[0].get_segments()], table[["lower", "upper"]])


def test_the_axis_says_that_cut_points_are_for_the_lower_classes(data):
    fit = fs.classify("k ~ x + z", data.assign(k=np.digitize(data["y"], [5, 6])), method="ordinal")
    slopes = "Coefficient for log odds of a higher class of k"
    cut_points = "Cut-point for log odds of a lower class of k"
    assert fit.plot("coefficients").get_xlabel() == slopes
    ax = fit.plot("coefficients", intercept=True)
    assert ax.get_xlabel().splitlines() == [slopes, cut_points]
    lowest = fit.predict_proba({"x": [0], "z": [0]}).iloc[0, 0]
    assert_allclose(curves(ax)[0].get_xdata()[2], np.log(lowest / (1 - lowest)))
    assert fit.update("k ~ 1").plot("coefficients", intercept=True).get_xlabel() == cut_points
