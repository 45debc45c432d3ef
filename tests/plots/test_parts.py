"""The plots of fits with several linear predictors, and of discrete responses."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs


@pytest.fixture
def zeros(data):
    return data.assign(count=data["count"] * (data.z + data.u < 0.5))


def test_the_diagnostics_of_counts_show_quantile_residuals(zeros, read):
    fit = fs.glm("count ~ x", zeros, "poisson", zero="~ z")
    z, axes = fit.quantile_residuals, fit.plot("diagnostics")
    for ax, expected in zip(axes, [z, np.sort(z), np.abs(z) ** 0.5], strict=False):
        assert_allclose(read.rows(ax)[1], expected)
        assert "Quantile residuals" in ax.get_ylabel()


def test_each_part_has_its_own_terms_on_its_own_scale(zeros, read):
    fit = fs.glm("count ~ x", zeros, "negative_binomial", hurdle="~ x + z")
    axes = fit.plot("terms")
    for ax, name in zip(axes, ["x", "zero~x", "zero~z"], strict=True):
        [(x, y)] = read.curves(ax)
        assert_allclose(y, fit.coef[name] * (x - zeros[name[-1]].mean()), atol=1e-9)
        assert ("logit" in ax.get_ylabel()) == ("~" in name)
    assert axes[0].get_ylim() != axes[1].get_ylim() == axes[2].get_ylim()
    assert len(fit.plot("terms", x="x")) == 2


def test_the_coefficients_of_every_part_are_drawn(zeros, read):
    fit = fs.gam("count ~ s(x) + t", zeros, "poisson", zero="~ z")
    assert_allclose(read.curves(fit.plot("coefficients"))[0][0], fit.coef[["t", "zero~z"]])


def test_the_fit_is_the_overall_mean_however_many_predictors_there_are(zeros, read):
    fit = fs.glm("count ~ x + t", zeros, "poisson", zero="~ z")
    [(z, y)] = read.curves(fit.plot()[2])
    typical = zeros[["x", "t"]].quantile(0.5, interpolation="lower")
    assert_allclose(y, fit.predict({"z": z, **{name: np.full(len(z), at) for name, at in typical.items()}}))


def test_each_group_has_its_overall_mean(zeros, read):
    fit = fs.glmer(
        "count ~ x + (1 | g)",
        zeros.assign(count=zeros["count"] * (1 + (zeros.g == "a"))),
        "poisson",
        hurdle="~ x",
    )
    x, y = read.curves(fit.plot("groups"))[0]
    assert_allclose(y, fit.predict({"x": x, "g": ["a"] * len(x)}))


def test_a_surface_is_a_map_in_whichever_part_it_is(data):
    axes = fs.gam("y ~ te(x, z, k=3)", data, dispersion="~ te(u, t, k=3)").plot("terms")
    assert [(ax.get_xlabel(), ax.get_ylabel()) for ax in axes] == [("x", "z"), ("u", "t")]


@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_a_level_with_no_finite_estimate_is_blank_in_each_part(zeros, read):
    fit = fs.glm("I(count * (g != 'c')) ~ g", zeros, "poisson", hurdle="~ g")
    for ax in fit.plot("terms"):
        assert np.isfinite(read.curves(ax)[0][1]).tolist() == [True, True, False]
