"""The search against brute force, and what it must not depend on."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import state

import formulasmooth as fs
from formulasmooth._models.local.locpoly import TunableLocpoly
from formulasmooth._models.local.loess import TunableLoess
from formulasmooth._numerics.search import Axis, Evaluation, descend_to, minimise, minimise_each
from formulasmooth._smoothing import knn, tuning

ARGUMENTS = {
    "knn": "k",
    "locpoly": "bandwidth",
    "loess": "span",
    "smooth_spline": "penalty",
    "ridge": "penalty",
}
every_method = pytest.mark.parametrize("name", ARGUMENTS)


def two_scales(seed, n=36):
    """A slow wave and a fast one, so that a criterion has a basin for each."""
    rng = np.random.default_rng(seed)
    x = [rng.uniform(size=n), rng.lognormal(size=n) / 4, rng.uniform(size=n).round(2)][seed % 3]
    y = (
        np.sin(6 * x)
        + rng.uniform() * np.sin(rng.uniform(20, 50) * x)
        + rng.normal(0, rng.uniform(0.1, 0.6), n)
    )
    return pd.DataFrame({"x": x, "z": rng.normal(size=n), "y": y, "w": rng.uniform(0.5, 2, n)})


def criteria(smoother, y):
    """LOOCV and GCV from the whole smoother matrix."""
    s, w = smoother.matrix(smoother.points), smoother.weights
    e, h = y - s @ y, s.diagonal()
    if not (1 - h >= 1e-8).all():
        return np.inf, np.inf
    return w @ (e / (1 - h)) ** 2 / w.sum(), w @ e**2 / w.sum() / (1 - h.mean()) ** 2


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("kernel", "degree"), [("gaussian", 1), ("epanechnikov", 0), ("tricube", 2)])
def test_no_bandwidth_on_a_fine_grid_is_better(kernel, degree, seed):
    d = two_scales(seed)
    family = TunableLocpoly(d[["x"]].to_numpy(), d.w.to_numpy(), degree, kernel)
    least = np.min([criteria(family.at(h), d.y.to_numpy()) for h in np.geomspace(1e-3, 5, 150)], axis=0)
    goal = ["loocv", "gcv"][seed % 2]
    fit = fs.locpoly("y ~ x", d, weights="w", bandwidth=goal, degree=degree, kernel=kernel)
    assert getattr(fit, goal) <= least[seed % 2] * (1 + 1e-6)


@pytest.mark.parametrize("seed", range(6))
def test_no_span_is_better(seed):
    d = two_scales(seed)
    family = TunableLoess(d[["x"]].to_numpy(), d.w.to_numpy())
    spans = [*np.arange(1, 37) / 36, 1.1, 1.5, 3, 10]
    least = np.min([criteria(family.at(span), d.y.to_numpy()) for span in spans], axis=0)
    for goal, want in zip(["loocv", "gcv"], least, strict=True):
        assert getattr(fs.loess("y ~ x", d, weights="w", span=goal), goal) <= want * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_no_pair_of_bandwidths_on_a_grid_is_better(seed):
    d = two_scales(seed)
    family, y = TunableLocpoly(d[["x", "z"]].to_numpy(), np.ones(36)), d.y.to_numpy()
    grid = np.geomspace(0.03, 30, 16)
    least = min(criteria(family.at(family.scales * [a, b]), y)[0] for a in grid for b in grid)
    fit = fs.locpoly("y ~ x + z", d)
    assert fit.loocv <= least * (1 + 1e-6)
    assert list(fit.tuning) == ["bandwidth[x]", "bandwidth[z]", "edf", "loocv", "gcv"]
    assert_allclose(fit.update(bandwidth=fit.bandwidth[::-1]).fitted, fit.fitted)


def test_an_idle_predictor_does_not_hold_back_the_other_bandwidth():
    d = two_scales(0, 60)
    assert fs.locpoly("y ~ x + z", d, degree=0).loocv <= fs.locpoly("y ~ x", d, degree=0).loocv * 1.001


def test_a_narrow_basin_beats_a_broad_one_that_looks_lower_on_the_grid():
    def criterion(value):
        t = np.log(value)
        return Evaluation(3 - np.exp(-((t - 4) ** 2) / 8) - 1.2 * np.exp(-((t + 3.4) ** 2) / 0.2))

    best = min(minimise(criterion, Axis(1e-3, 1e3), 40, 1e-4), key=criterion)
    assert np.log(best) == pytest.approx(-3.4, abs=1e-3)


@pytest.mark.parametrize("centre", np.linspace(-6, 6, 7))
def test_a_tight_budget_is_kept(centre):
    def criterion(value):
        t = np.log(value) - centre
        return Evaluation(1 + 1e-3 * (np.exp(-t) + np.exp(min(4 * t, 8)) / 4))

    tried = list(minimise(criterion, Axis(1e-4, 1e4), 20, 0.04))
    assert len(tried) <= 24 and np.log(min(tried, key=criterion)) == pytest.approx(centre, abs=0.04)


def test_matching_never_visits_the_dear_end_without_need():
    tried = list(descend_to(50, lambda k: 1e6 / k, Axis(1, 1e6, np.arange(1.0, 1e6 + 1))))
    assert 20_000 in tried and max(tried) < 50_000 and len(tried) < 8


def test_the_search_for_k_widens_until_the_best_is_inside(monkeypatch):
    d = two_scales(0, 400).assign(y=lambda d: d.x + 2 * np.sin(1e4 * d.w))
    want = fs.knn("y ~ x + z", d)
    monkeypatch.setattr(knn.TunableKnn, "batch", lambda self: 8)
    got = fs.knn("y ~ x + z", d)
    assert len(got.tuning) > 16 and got.k < len(got.tuning) / 1.5
    assert_allclose(got.tuning, want.tuning.head(len(got.tuning)))


@every_method
@pytest.mark.parametrize("goal", ["loocv", "gcv"])
def test_the_choice_ignores_units_origin_and_row_order(name, goal):
    d = two_scales(2, 50)
    fit = getattr(fs, name)("y ~ x", d, weights="w", **{ARGUMENTS[name]: goal})
    other = fit.update(data=d.assign(x=3e7 * d.x - 5e7, y=1e-8 * d.y).sample(frac=1, random_state=0))
    assert_allclose(1e8 * other.fitted.sort_index(), fit.fitted, atol=1e-4)
    assert getattr(fit, goal) == pytest.approx(fit.tuning[goal].min())
    assert list(fit.tuning) == [ARGUMENTS[name], "edf", "loocv", "gcv"]


@pytest.mark.parametrize(("name", "edf"), [("locpoly", 7.5), ("locpoly", 2), ("smooth_spline", 7.5)])
def test_edf_is_met_where_the_value_is_continuous(name, edf):
    assert getattr(fs, name)("y ~ x", two_scales(0), edf=edf).edf == pytest.approx(edf, abs=1e-6)


@pytest.mark.parametrize("edf", [4.2, 6, 9.7, 12])
@pytest.mark.parametrize(("name", "values"), [("knn", range(2, 37)), ("loess", np.arange(6, 37) / 36)])
def test_edf_takes_the_nearest_where_the_value_is_discrete(name, values, edf):
    fit = getattr(fs, name)("y ~ x", two_scales(2), edf=edf)
    nearest = min(abs(fit.update(**{ARGUMENTS[name]: value}).edf - edf) for value in values)
    assert abs(fit.edf - edf) == pytest.approx(nearest)


def test_edf_takes_a_common_multiple_of_the_sds():
    d = two_scales(0)
    fit = fs.locpoly("y ~ x + z", d, edf=9)
    assert fit.edf == pytest.approx(9)
    assert fit.bandwidth["x"] / d.x.std() == pytest.approx(fit.bandwidth["z"] / d.z.std())


@pytest.mark.parametrize("family", [knn.TunableKnn, TunableLocpoly, TunableLoess])
def test_several_responses_add_their_criteria(family):
    d = two_scales(0)
    family, y = family(d[["x"]].to_numpy(), d.w.to_numpy()), np.eye(3)[np.digitize(d.y, [-0.4, 0.4])]
    tuned = tuning.tune(family, y, "loocv")
    press = sum(family.score(tuned.value, column).press for column in y.T)
    assert np.nanmin(tuned.search.loocv) == pytest.approx(press / d.w.sum())


def test_an_exact_line_gets_the_smoothest_fit():
    fit = fs.locpoly("y ~ x", two_scales(0).assign(y=lambda d: 3 + 2 * d.x))
    assert fit.edf == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("edf", [3.001, 3.05, 3.3])
def test_edf_is_met_above_a_span_of_one(edf):
    fit = fs.loess("y ~ x", two_scales(0), edf=edf)
    assert fit.span > 1 and fit.edf == pytest.approx(edf, abs=1e-6)


@pytest.mark.parametrize("more", ["", " + species"])
def test_no_span_is_better_on_tied_rows(more):
    fit = fs.loess("body_mass_g ~ flipper_length_mm" + more, fs.datasets.load("penguins"), span="loocv")
    others = [fit.update(span=count / 342).loocv for count in range(100, 343, 3)]
    assert fit.loocv <= np.nanmin(others) * (1 + 1e-9)
    assert fit.loocv == pytest.approx(fit.tuning.loocv.min(), rel=1e-9)


def test_many_small_levels_are_judged_as_one_large_job():
    rng = np.random.default_rng(0)
    d = pd.DataFrame({"x": rng.random(40_000), "y": rng.random(40_000), "g": np.arange(40_000) % 20})
    fit, alone = fs.loess("y ~ x + factor(g)", d), fs.loess("y ~ x", d[d.g == 7])
    assert (
        all(part.sample._large for part in state(fit).smoother.parts)
        and not state(alone).smoother.sample._large
    )
    assert_allclose(fit.fitted[d.g == 7], alone.fitted, rtol=1e-9)


def test_small_searches_and_many_tied_rows_do_not_load_the_compiler():
    code = """
import sys, numpy as np, formulasmooth as fs
x = np.random.default_rng(0).uniform(size=50_000)
small, tied = {"x": x[:700], "y": x[700:1400]}, {"x": x.round(2), "y": x[::-1]}
for data in small, tied:
    fs.locpoly("y ~ x", data), fs.loess("y ~ x", data, span="loocv")
fs.knn("y ~ x", small)
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_narrow_dip_that_a_far_row_cuts_in_a_smooth_criterion_is_found():
    rng = np.random.default_rng(220)
    x = np.r_[rng.uniform(size=59), 30]
    data = pd.DataFrame({"x": x, "y": np.sin(5 * x) + 0.3 * rng.normal(size=120)[60:]})
    fit = fs.smooth_spline("y ~ x", data, penalty="loocv")
    assert fit.loocv <= fs.smooth_spline("y ~ x", data, edf=6.3).loocv
    assert_allclose(fit.edf, 6.3, atol=0.05)


def test_values_smaller_than_a_skipped_one_are_still_tried():
    """The default choice reads their GCV, to tell whether an isolated row has decided the search."""
    tried = {}

    def criterion(values):
        logs = np.log10(values)
        height = 2 - logs.sum() / 100
        if logs.max() < 5:
            height = np.inf if logs.max() > 4 else min(3, 1 + np.square(logs - [0.8, 3.2]).sum())
        tried[tuple(logs)] = height
        return Evaluation(height)

    list(minimise_each(criterion, Axis(1, 1e6, smooth=True), 2, 240, 1e-4))
    assert_allclose(min(tried, key=tried.get), [0.8, 3.2], atol=0.01)
