"""What a tuned fit reports, and fits within levels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

MCYCLE = fs.datasets.load("mcycle")
X = np.arange(1.0, 41)
LEVELS = pd.DataFrame({"x": X, "y": np.sin(X / 5) + np.sin(X**2) / 3, "g": list("uvv") * 13 + ["u"]})


def words(fit):
    return " ".join(str(fit.summary()).split())


def test_the_summary_gives_the_settings_and_how_they_were_chosen():
    fit = fs.locpoly("accel ~ times", MCYCLE)
    assert "Method: local linear Predictor: times Bandwidth: 1.476 (chosen by leave-one-out error)" in words(
        fit
    )
    assert "linear only given the bandwidth" in words(fit) and "edge" not in words(fit)
    assert "Note" not in words(fit.update(bandwidth=2))


@pytest.mark.parametrize(
    ("name", "y", "end"), [("locpoly", X + (-1) ** X, "smoothest"), ("loess", X**5, "roughest")]
)
def test_the_summary_says_when_the_optimum_is_at_an_edge(name, y, end):
    fit = getattr(fs, name)("y ~ x", {"x": X, "y": y}, **({"span": "loocv"} if name == "loess" else {}))
    assert f"at the edge of the range searched, where the fit is {end}" in words(fit)


def test_edf_and_the_tuning_value_replace_each_other_in_update():
    by_span = fs.loess("accel ~ times", MCYCLE, span=0.3, degree=1)
    by_edf = by_span.update(edf=12)
    assert by_edf.edf == pytest.approx(12, abs=0.3)
    assert repr(by_edf).splitlines()[1] == 'loess("accel ~ times", degree=1, edf=12)'
    assert by_edf.update(span=0.3).edf == by_span.edf
    assert by_edf.update(degree=2).edf == pytest.approx(12, abs=0.3)


def test_the_value_is_the_attribute_of_its_own_name_only():
    fit = fs.knn("accel ~ times", MCYCLE, k=7.0)
    assert fit.k == 7 and type(fit.k) is int and not hasattr(fit, "span")
    assert fit.tuning.to_numpy().tolist() == [[7, fit.edf, fit.loocv, fit.gcv]]


def test_interpolated_fitted_values_do_not_wait_for_hat_values():
    fit = fs.loess("accel ~ times", MCYCLE, surface="interpolate")
    assert fit.fitted.notna().all() and "_sweep" not in vars(fit)


def test_a_robust_fit_names_the_rows_it_rejected():
    fit = fs.loess("y ~ x", LEVELS.assign(y=LEVELS.y.mask(X == 20, 100)), family="symmetric")
    assert fit.robustness[19] == 0
    assert "Rows rejected: 1 (19)" in words(fit) and "given its final weights" in words(fit)


@pytest.mark.parametrize(
    ("name", "argument", "options"),
    [
        ("knn", "k", {}),
        ("locpoly", "bandwidth", {}),
        ("loess", "span", {}),
        ("loess", "span", {"family": "symmetric"}),
    ],
)
def test_levels_are_fitted_apart_with_one_tuning_value(name, argument, options):
    fit = getattr(fs, name)("y ~ x + g", LEVELS, **options, **{argument: "loocv"})
    shared = {argument: getattr(fit, argument)}
    parts = [fit.update("y ~ x", data=part, **shared) for _, part in LEVELS.groupby("g")]
    for result in ("fitted", "hatvalues", "loo_residuals"):
        assert_allclose(
            getattr(fit, result), pd.concat([getattr(part, result) for part in parts]).sort_index()
        )
    assert "Separate fits: 2 levels of g (u, v)" in words(fit)


def test_the_shared_k_minimises_the_error_over_all_levels():
    fit = fs.knn("y ~ x + g", LEVELS)
    assert_allclose(fit.tuning["loocv"][1:], [fit.update(k=k).loocv for k in range(2, 14)])


def test_a_spline_slope_is_the_derivative_of_its_curve():
    fit, at = fs.smooth_spline("accel ~ times", MCYCLE), np.array([10.0, 21.3, 40.0])
    difference = (fit.predict({"times": at + 1e-5}) - fit.predict({"times": at - 1e-5})) / 2e-5
    assert_allclose(fit.predict({"times": at}, derivative=1), difference, rtol=1e-5)
