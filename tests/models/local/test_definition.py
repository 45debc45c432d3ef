"""The rows of S on hard inputs, the kernels, and the refusals."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import formulasmooth as fs
from formulasmooth._models.local.locpoly import TunableLocpoly
from formulasmooth._models.local.loess import TunableLoess, robust_fit
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._numerics.polynomials import local_rows

STEPS = np.arange(1.0, 41)
WAVE = pd.DataFrame({"x": STEPS, "y": np.cos(STEPS / 4) + 0.2 * np.cos(STEPS**2)})


def column(*values):
    return np.array(values, dtype=float).reshape(-1, 1)


def rational_row(x, at, weights, degree):
    """A row of S in exact arithmetic."""
    terms = np.array([[(Fraction(v) - Fraction(at)) ** k for k in range(degree + 1)] for v in x])
    weighted = terms.T * np.array([Fraction(w) for w in weights])
    system = np.c_[weighted @ terms, weighted]
    for k in range(degree, 0, -1):
        system[:k] -= np.outer(system[:k, k] / system[k, k], system[k])
    return (system[0, degree + 1 :] / system[0, 0]).astype(float)


@pytest.mark.parametrize("seed", range(10))
def test_rows_keep_their_digits_when_weights_and_gaps_span_many_orders(seed):
    rng = np.random.default_rng(seed)
    x = 1e6 + np.cumsum(10 ** rng.uniform(-6, 1, 9))
    weights, at = 10 ** rng.uniform(-60, 0, 9), rng.uniform(x[0], x[-1])
    row, exact = (
        local_rows(x[:, None], column(at), weights[None], 3, False)[0],
        rational_row(x, at, weights, 3),
    )
    assert_allclose(row, exact, rtol=0, atol=1e-12 * np.abs(exact).max())


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
def test_volume_is_the_integral_of_the_kernel(kernel):
    def height(u):
        return kernel(np.array([u * u]))[0]

    assert kernel.volume(1) == pytest.approx(2 * quad(height, 0, kernel.reach)[0])
    assert kernel.volume(2) == pytest.approx(2 * np.pi * quad(lambda u: u * height(u), 0, kernel.reach)[0])


def test_too_few_distinct_x_lower_the_degree():
    x, y = column(0, 0, 0, 1, 1, 1), np.array([1.0, 2, 3, 5, 6, 7])
    assert_allclose(TunableLocpoly(x, np.ones(6), 3).at(5).apply(y, column(0.25, 2)), [3, 10])
    # A radius of zero, one that holds no row, and one that ties two groups.
    assert_allclose(TunableLoess(x, np.ones(6)).at(0.4).apply(y, column(0, 0.2, 0.5)), [2, 2, 4])


def test_one_distinct_x_has_no_slope():
    smoother = TunableLoess(column(0, 0, 0, 1, 1, 1), np.ones(6)).at(0.4).derivative()
    assert np.isnan(smoother.apply(np.arange(6.0))).all()


def test_values_that_differ_by_rounding_are_tied():
    x = column(0.3, 0.1 + 0.2, 0.3, 5, 5, 5)
    smoother = TunableLocpoly(x, np.ones(6), 1, "epanechnikov").at(1)
    assert_allclose(smoother.apply(np.array([1.0, 7, 1, 0, 0, 0]))[:3], 3)


@pytest.mark.parametrize("kernel", ["uniform", "tricube"])
def test_rows_on_the_edge_of_a_window_do_not_depend_on_rounding(kernel):
    fits = [
        fs.locpoly("y ~ x", WAVE.assign(x=STEPS * unit + origin), bandwidth=3 * unit, kernel=kernel).fitted
        for unit, origin in [(1, 0), (0.1, 0.7), (1e-150, 0), (1e150, 0), (1, 1.7e15)]
    ]
    assert_allclose(fits[1:], [fits[0]] * 4, atol=1e-12)


def test_a_gaussian_far_from_the_data_does_not_underflow():
    smoother = TunableLocpoly(column(*STEPS), np.ones(40), 1).at(1)
    assert_allclose(smoother.apply(3 * STEPS, column(-60, 140)), [-180, 420])
    assert_allclose(smoother.apply(3 * STEPS, column(1e7)), 120)  # only the nearest row is left


@pytest.mark.parametrize("bandwidth", [1e-300, 1e300])
def test_extreme_bandwidths_give_the_data_or_the_line(bandwidth):
    fitted = TunableLocpoly(column(*STEPS), np.ones(40)).at(bandwidth).apply(WAVE.y.to_numpy())
    assert_allclose(fitted, WAVE.y if bandwidth < 1 else fs.lm("y ~ x", WAVE).fitted)


def test_aliased_terms_drop_out_and_the_rest_are_kept():
    # 1, x, x**2 and their products span the quartics, and x * x is aliased.
    data = WAVE.assign(x=STEPS + 1990, y=(STEPS / 20 - 1) ** 4)
    smoother = TunableLoess(np.c_[data.x, data.x**2], np.ones(40)).at(1e6)
    assert smoother.diagonal().sum() == pytest.approx(5, abs=1e-4)
    assert_allclose(smoother.apply(data.y.to_numpy()), data.y, atol=1e-6)


def test_the_interpolated_surface_is_nan_outside_the_data_and_has_its_own_slope():
    smoother, y = TunableLoess(column(*STEPS), np.ones(40), 2, "interpolate").at(0.5), WAVE.y.to_numpy()
    assert np.isnan(smoother.apply(y, column(0.99, 1, 40, 40.01))).tolist() == [True, False, False, True]
    at = column(3.3, 17.2)
    chord = (smoother.apply(y, at + 1e-5) - smoother.apply(y, at - 1e-5)) / 2e-5
    assert_allclose(smoother.derivative().apply(y, at), chord, rtol=1e-7)


def test_robust_fit_stops_once_most_rows_are_fitted_exactly():
    y = np.where(STEPS == 20, 50, 2 * STEPS)
    fit = robust_fit(TunableLoess(column(*STEPS), np.ones(40), 1).at(0.75), y)
    assert_allclose(fit.smoother.apply(y), 2 * STEPS)
    assert fit.robustness[19] == 0
    assert fit.sum_of_squares == pytest.approx(0, abs=1e-18)


def test_robust_fit_leaves_no_row_without_data():
    x = np.arange(200.0)
    y = np.random.default_rng(0).normal(size=200) * np.where(np.abs(x - 100) < 20, 1e4, 1)
    assert np.isfinite(robust_fit(TunableLoess(x[:, None], np.ones(200)).at(0.05), y).smoother.apply(y)).all()


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (lambda: fs.loess("y ~ x", WAVE, span=0.01), "covers none of the 40 rows"),
        (lambda: fs.loess("y ~ x", WAVE, degree=3), "degree=3"),
        (lambda: fs.loess("y ~ x", WAVE, surface="fast"), "surface='fast'"),
        (lambda: fs.loess("y ~ poly(x, 5)", WAVE, surface="interpolate"), "at most 4 numeric predictors"),
        (lambda: fs.locpoly("y ~ x", WAVE, bandwidth=[1, 2]), "2 values for 1 numeric predictor"),
        (lambda: fs.locpoly("y ~ x + log(x)", WAVE, bandwidth=[1, -2]), "positive number, not -2"),
        (lambda: fs.locpoly("y ~ x", WAVE, kernel="bell"), "kernel='bell'"),
        (lambda: fs.locpoly("y ~ x", WAVE, bandwidth=3, degree=0).predict(derivative=1), "degree=0"),
    ],
)
def test_refusals_name_the_cause(call, says):
    with pytest.raises(fs.Error, match=says):
        call()


@pytest.mark.parametrize("unit", [1e-200, 1e200])
@pytest.mark.parametrize("formula", ["y ~ x", "y ~ x + z"])
def test_interpolated_standard_errors_ignore_the_unit(formula, unit):
    data = WAVE.assign(z=np.cos(STEPS**3))
    want, got = (
        fs.loess(formula, each, surface="interpolate").predict(each, interval="confidence")
        for each in (data, data.assign(x=unit * STEPS))
    )
    assert_allclose(got, want, rtol=1e-9)
