"""Fits from the kernel matrix in pieces of low rank equal the definition."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from formulasmooth._base import compiling
from formulasmooth._models.local import shared_basis, sums
from formulasmooth._models.local.locpoly import TunableLocpoly
from formulasmooth._models.local.loess import TunableLoess
from formulasmooth._models.local.window import Box, Window
from formulasmooth._numerics.kernels import KERNELS

SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "skewed": lambda rng, size: rng.lognormal(size=size),
    "heavy-tailed": lambda rng, size: rng.standard_cauchy(size),
    "clustered": lambda rng, size: (
        rng.normal(size=(4, size[1]))[rng.integers(4, size=size[0])] + 0.01 * rng.normal(size=size)
    ),
    "tied": lambda rng, size: np.round(20 * rng.normal(size=size)) / 20,
    "outliers": lambda rng, size: rng.normal(size=size) + 1e9 * (np.arange(size[0]) < 2)[:, None],
    "timestamps": lambda rng, size: 1.7e9 + rng.integers(4000, size=size) / 1000,
}


@pytest.fixture
def skeletons(monkeypatch):
    """Makes a few thousand rows enough for pieces, and lists the skeletons that are used."""
    monkeypatch.setattr(shared_basis, "TASKS", 8)
    monkeypatch.setattr(shared_basis, "cores", lambda: 1)
    monkeypatch.setattr(shared_basis, "FEWEST_PAIRS", 2**16)
    monkeypatch.setattr(shared_basis, "PAIRS_PER_RANK", 100)
    monkeypatch.setattr(sums, "FEW_PAIRS", 0)
    monkeypatch.setattr(sums, "NARROW", 0)
    monkeypatch.setattr(compiling, "WORTH_COMPILING", np.inf)
    found, find = [], shared_basis.KernelMatrix._skeleton

    def recorded(*arguments):
        if skeleton := find(*arguments):
            found.append(skeleton)
        return skeleton

    monkeypatch.setattr(shared_basis.KernelMatrix, "_skeleton", recorded)
    return found


def sample(shape, n, d):
    rng = np.random.default_rng(n + d)
    return SHAPES[shape](rng, (n, d)), rng.lognormal(size=n)


def assert_equals_definition(smoother, new=None):
    """For two responses and uneven noise, at the extreme points and many others."""
    rng, n = np.random.default_rng(0), len(smoother.weights)
    y, noise, at = (
        rng.normal(10, size=(n, 2)),
        rng.normal(size=n) ** 2,
        smoother.points if new is None else new,
    )
    found = smoother.sweep(y, new, noise, hat=new is None)
    which = np.r_[at.argmin(axis=0), at.argmax(axis=0), 2:40]
    rows = smoother.matrix(at[which])
    size = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
    assert_allclose(found.values[which] / size, rows @ y / size, rtol=0, atol=1e-7)
    assert_allclose(found.variance[which], rows**2 @ noise, rtol=1e-7)
    if new is None:
        assert_allclose(found.hat[which], rows[np.arange(len(which)), which], rtol=1e-7)
    return found, y


@pytest.mark.parametrize("shape", SHAPES)
def test_two_predictors(shape, skeletons):
    x, weights = sample(shape, 4000, 2)
    assert_equals_definition(TunableLoess(x, weights).at(0.75))
    assert skeletons
    skeletons.clear()
    assert_equals_definition(TunableLocpoly(x, weights).at(0.8))
    assert skeletons


@pytest.mark.parametrize("kernel", ["epanechnikov", "triangular", "uniform"])
def test_other_kernels_on_a_grid_whose_rows_tie_with_the_edge(kernel, skeletons):
    x, weights = sample("tied", 4000, 2)
    assert_equals_definition(TunableLocpoly(x, weights, 1, kernel).at(2.5))
    assert skeletons


def test_three_predictors(skeletons):
    x, weights = sample("normal", 3000, 3)
    assert_equals_definition(TunableLoess(x, weights, 1).at(5))
    assert_equals_definition(TunableLocpoly(x, weights, 2).at(4))
    assert skeletons


@pytest.mark.parametrize("shape", SHAPES)
def test_one_predictor_and_its_slope(shape, skeletons):
    x, weights = sample(shape, 1500, 1)
    for smoother in (TunableLoess(x, weights).at(0.4), TunableLocpoly(x, weights, 3).at(0.3)):
        assert_equals_definition(smoother)
        assert_equals_definition(smoother.derivative(), x[2:])


def test_robust_weights_new_points_outside_the_data_and_a_weighted_sum(skeletons, monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", 0)
    monkeypatch.setattr(shared_basis, "TASKS", 2)
    x, weights = sample("skewed", 2500, 2)
    rng = np.random.default_rng(1)
    robust = TunableLoess(x, weights).at(0.75).reweighted(rng.random(2500) * (np.abs(x[:, 0] - 1) > 0.2))
    new, multipliers = np.vstack([x[:1500] - 0.3, [[-5, 30]]]), rng.normal(size=1501)
    for smoother in (robust, TunableLocpoly(x, weights, 2).at(1.0)):
        found, y = assert_equals_definition(smoother, new)
        skeletons.clear()
        assert_allclose(smoother.combine(new, multipliers) @ y, multipliers @ found.values, rtol=1e-7)
        assert skeletons


def test_an_average_slope_by_differences(skeletons, monkeypatch):
    x, weights = sample("skewed", 2500, 2)
    smoother, y = TunableLocpoly(x, weights).at(0.8), np.sin(x[:, 0]) + weights
    sides, multipliers = np.vstack([x + [1e-5, 0], x - [1e-5, 0]]), np.repeat([1, -1], 2500) / (2e-5 * 2500)
    found = [smoother.combine(sides, multipliers) @ y, multipliers @ smoother.apply(y, sides)]
    assert skeletons
    monkeypatch.setattr(shared_basis, "MOST_PREDICTORS", 0)
    assert_allclose(found, multipliers @ smoother.apply(y, sides), rtol=0, atol=1e-9)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_point_whose_distances_overflow_leaves_the_others_their_fits():
    x, weights = sample("normal", 600, 2)
    smoother, new = TunableLocpoly(x, weights).at(0.5), np.vstack([x[:99], [[0, 1e200]]])
    assert_allclose(smoother.apply(weights, new), np.r_[smoother.matrix(x[:99]) @ weights, np.nan])


def test_fits_from_poor_skeletons_are_made_again(skeletons, monkeypatch):
    monkeypatch.setattr(shared_basis, "TOLERANCE", 1e-3)
    x, weights = sample("normal", 4000, 2)
    assert_equals_definition(TunableLoess(x, weights).at(0.75))
    assert skeletons


@pytest.mark.parametrize("shape", SHAPES)
def test_the_distance_to_the_kth_row(shape):
    x, _ = sample(shape, 2000, 2)
    window = Window(KERNELS["tricube"], np.array([1.0, 3.0]))
    rising = np.sort(window.squared_distances(x, x), axis=1)
    for k in (1, 30, 1500, 2000):
        assert np.array_equal(Box.around(window, x).kth(x.T, k), rising[:, k - 1])


def test_the_kernel_weights_taken_grow_far_more_slowly_than_the_pairs(monkeypatch):
    monkeypatch.setattr(shared_basis, "cores", lambda: 1)
    taken, weights = [], Box.weights

    def counted(box, x):
        taken.append(len(box) * x.shape[1])
        return weights(box, x)

    monkeypatch.setattr(Box, "weights", counted)
    totals = []
    for n in (6000, 24_000):
        TunableLoess(np.random.default_rng(0).random((n, 2)), np.ones(n), 1).at(0.75).diagonal()
        totals.append(sum(taken) - sum(totals))
    assert 0 < totals[1] < 9 * totals[0]
