"""Every fast path gives what the rows of S give."""

import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from formulasmooth._base import compiling
from formulasmooth._models.local import surface as loess_surface
from formulasmooth._models.local.locpoly import TunableLocpoly
from formulasmooth._models.local.loess import TunableLoess
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._smoothing.protocol import Tunable

SHAPES = {
    "uniform": lambda rng, size: rng.random(size),
    "skewed": lambda rng, size: rng.lognormal(0, 2, size),
    "heavy-tailed": lambda rng, size: rng.standard_cauchy(size),
    "clustered": lambda rng, size: rng.integers(5, size=size) + 1e-3 * rng.normal(size=size),
    "tied": lambda rng, size: np.round(rng.normal(size=size), 1),
    "mostly zero": lambda rng, size: rng.exponential(size=size) * (rng.random(size) < 0.4),
    "timestamps": lambda rng, size: 1.7e9 + 1e3 * rng.random(size),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@pytest.fixture(params=["numpy", "compiled"])
def path(request, monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", 0 if request.param == "compiled" else np.inf)


@pytest.fixture
def compiled(monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", 0)


def sample(shape, n, d=1):
    """Points, uneven weights, and the width of the middle 80% of the points."""
    rng = np.random.default_rng(n + d)
    x = SHAPES[shape](rng, (n, d))
    return x, rng.lognormal(size=n), np.subtract(*np.quantile(x, [0.9, 0.1]))


def assert_sweep_equals_rows(smoother, tolerance=1e-8):
    """At the extreme rows, some others and new points; for two responses, and very uneven noise."""
    x, rng = smoother.points, np.random.default_rng(0)
    y = rng.normal(size=(len(x), 2)) + 10
    noise = rng.normal(size=len(x)) ** 2 * np.where(x[:, 0] > np.median(x[:, 0]), 1, 1e-6)
    chosen = np.r_[np.argsort(x[:, 0])[[0, 1, 9, -10, -2, -1]], :6]
    new = rng.uniform(*np.quantile(x, [0.001, 0.999], axis=0), (300, x.shape[1]))
    own = smoother.sweep(y, row_variance=noise, hat=True)
    for found, at, which in ((own, x, chosen), (smoother.sweep(y, new, noise), new, np.arange(6))):
        rows = smoother.matrix(at[which])
        size = np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
        assert_allclose(found.values[which] / size, rows @ y / size, rtol=0, atol=tolerance)
        assert_allclose(found.variance[which], rows**2 @ noise, rtol=10 * tolerance)
        if found is own:
            hat = rows[np.arange(len(which)), which]
            assert_allclose(own.hat[which], hat, rtol=10 * tolerance, atol=1e-11 * np.nanmax(size, initial=1))
    if len(defined := new[np.isfinite(found.values[:, 0])][:12]):
        multipliers, rows = rng.normal(size=len(defined)), smoother.matrix(defined)
        errors = smoother.combine(defined, multipliers) - multipliers @ rows
        assert np.abs(errors).sum() <= tolerance * np.abs(rows).sum()


@every_shape
def test_loess_in_one_predictor(shape, compiled):
    x, weights, _ = sample(shape, 5000)
    for span, degree in [(0.002, 2), (0.03, 0), (0.3, 1), (0.75, 2), (3, 2)]:
        smoother = TunableLoess(x, weights, degree).at(span)
        assert_sweep_equals_rows(smoother)
        if degree:
            assert_sweep_equals_rows(smoother.derivative())


@every_shape
@pytest.mark.parametrize("kernel", KERNELS)
def test_locpoly_in_one_predictor(shape, kernel, compiled):
    x, weights, width = sample(shape, 3000)
    for share, degree in [(1e-4, 1), (0.003, 2), (0.05, 0), (0.21, 3), (1e4, 2)]:
        assert_sweep_equals_rows(TunableLocpoly(x, weights, degree, kernel).at(share * width))


@every_shape
def test_nearby_points_sharing_a_basis(shape, path):
    x, weights, width = sample(shape, 600, 2)
    assert_sweep_equals_rows(TunableLoess(x, weights).at(0.3), 1e-7)
    assert_sweep_equals_rows(TunableLocpoly(x, weights, 1, "biweight").at(0.21 * width), 1e-7)
    assert_sweep_equals_rows(TunableLocpoly(x, weights, 0).at(0.01 * width), 1e-7)


@every_shape
def test_a_weighted_sum_of_the_fits_at_every_row(shape, path):
    x, weights, width = sample(shape, 700)
    multipliers, robustness = np.random.default_rng(0).normal(size=700), np.arange(700) % 7 / 6
    loess = TunableLoess(x, weights).at(0.6)
    for smoother in (loess, loess.reweighted(robustness), TunableLocpoly(x, weights).at(width / 4)):
        rows = smoother.matrix(x)
        assert_allclose(smoother.combine(x, multipliers), multipliers @ rows, atol=1e-8 * np.abs(rows).max())


def test_small_windows_among_many_boxes(path):
    x, weights, _ = sample("uniform", 2500, 2)
    assert_sweep_equals_rows(TunableLoess(x, weights, 1).at(0.01))
    assert_sweep_equals_rows(TunableLocpoly(x, weights, 1, "uniform").at([0.02, 0.1]))


def test_aliased_predictors():
    x, weights, _ = sample("uniform", 600)
    assert_sweep_equals_rows(TunableLoess(np.c_[x, 2 * x + 1], weights).at(0.4))


def test_rows_of_zero_robustness(path):
    x, weights, _ = sample("uniform", 600)
    robustness = np.random.default_rng(0).random(600) * (np.abs(x[:, 0] - 0.5) > 0.2)
    for surface in ("direct", "interpolate"):
        smoother = TunableLoess(x, weights, 1, surface).at(0.1).reweighted(robustness)
        assert np.isnan(smoother.apply(weights, np.array([[0.5], [0.1]]))).tolist() == [True, False]
        assert_sweep_equals_rows(smoother)


@pytest.mark.parametrize(("d", "span"), [(1, 0.75), (1, 0.03), (2, 0.1), (3, 0.3)])
@pytest.mark.parametrize("held", [1, 2**22])
def test_interpolated_surface(d, span, held, path, monkeypatch):
    monkeypatch.setattr(loess_surface, "HELD_NUMBERS", held)
    x, weights, _ = sample("skewed", 700, d)
    smoother = TunableLoess(np.log1p(x), weights, 2, "interpolate").at(span)
    assert_sweep_equals_rows(smoother, 1e-7)
    if d == 1:
        assert_sweep_equals_rows(smoother.derivative(), 1e-7)


@pytest.mark.parametrize("shape", ["skewed", "tied"])
def test_score_equals_that_of_the_full_sweep(shape, compiled):
    x, weights, _ = sample(shape, 9000)
    family, y = TunableLoess(x, weights), np.random.default_rng(0).normal(size=(9000, 2))
    assert_allclose(family.score(0.2, y), Tunable.score(family, 0.2, y), rtol=1e-10)


def test_kept_sums_follow_an_edited_response_and_are_not_pickled(compiled):
    x, weights, _ = sample("uniform", 5000)
    smoother, y = TunableLoess(x, weights).at(0.5), np.zeros(5000)
    size = len(pickle.dumps(smoother))
    smoother.apply(y)
    y += x[:, 0]
    assert_allclose(smoother.apply(y), y, atol=1e-12)
    assert len(pickle.dumps(smoother)) == size
    assert_allclose(pickle.loads(pickle.dumps(smoother)).apply(y), y, atol=1e-12)


def test_a_large_fit_is_exact_in_little_memory(compiled):
    x, weights, _ = sample("heavy-tailed", 150_000)
    TunableLoess(x[:5000], weights[:5000]).at(0.75).diagonal()  # compile off the record
    tracemalloc.start()
    smoother = TunableLoess(x, weights).at(0.75)
    smoother.sweep(weights, row_variance=smoother.row_variance, hat=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * len(x)
    assert_sweep_equals_rows(smoother)


@every_shape
def test_one_predictor_without_the_compiler(shape, monkeypatch):
    monkeypatch.setattr(compiling, "WORTH_COMPILING", np.inf)
    x, weights, width = sample(shape, 400)
    smoothers = [TunableLoess(x, weights).at(span) for span in (0.02, 0.3, 3)]
    for kernel in KERNELS:
        for share, degree in [(1e-4, 1), (0.01, 2), (0.05, 0), (0.21, 3), (1e4, 2)]:
            smoothers.append(TunableLocpoly(x, weights, degree, kernel).at(share * width))
    for smoother in smoothers:
        assert_sweep_equals_rows(smoother)
        if smoother.degree:
            assert_sweep_equals_rows(smoother.derivative())


@every_shape
@pytest.mark.parametrize(("d", "degree"), [(1, 0), (1, 2), (2, 2), (3, 1)])
def test_scoring_every_span_at_once_equals_scoring_each(shape, d, degree):
    x, weights, _ = sample(shape, 70, d)
    family, y = TunableLoess(x, weights, degree), 1e3 + np.random.default_rng(0).normal(size=(70, 2))
    table = family.scores(family.steps(), y)
    known = ~np.isnan(table[:, 0])
    assert known.mean() > 0.6 or shape not in ("uniform", "timestamps")
    each = [Tunable.score(family, span, y) for span in family.steps()[known]]
    assert_allclose(table[known], np.reshape(each, (-1, 4)), rtol=1e-8)
