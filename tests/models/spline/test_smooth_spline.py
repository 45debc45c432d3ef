"""``fs.smooth_spline`` against R, and its invariances."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs

R = reference("spline")
CYCLE = pd.DataFrame(R["data"]["mcycle"])


@pytest.mark.parametrize("case", R["cases"], ids=lambda case: f"{case['data']}-{case['knots']}")
def test_fits_slopes_and_gcv_are_rs(case):
    # R's penalty matrix takes a third as 0.333, which limits the agreement.
    data, at = pd.DataFrame(R["data"][case["data"]]), {"x": case["at"]}
    fit = fs.smooth_spline("y ~ x", data, weights="w", penalty=case["penalty"], knots=case["knots"])
    assert f"Knots: {case['count']} " in " ".join(str(fit.summary()).split())
    assert fit.edf == pytest.approx(case["edf"], rel=1e-3)
    for got, want in [(fit.predict(at), case["fit"]), (fit.predict(at, derivative=1), case["slope"])]:
        assert_allclose(got, want, atol=2e-3 * np.abs(want).max())
    assert fit.update(edf=case["edf"]).penalty == pytest.approx(case["penalty"], rel=5e-3)
    assert fit.update(penalty="gcv").gcv == pytest.approx(case["gcv"], rel=1e-3)


@pytest.mark.parametrize(("unit", "origin", "edf"), [(1e-9, 0, None), (-1, 0, 12), (1e6, 1.7e9, None)])
def test_the_unit_origin_and_row_order_do_not_matter(unit, origin, edf):
    moved = CYCLE.assign(x=CYCLE.x * unit + origin).sample(frac=1, random_state=0)
    fit, want = (fs.smooth_spline("y ~ x", data, knots="all", edf=edf) for data in (moved, CYCLE))
    assert_allclose(fit.fitted.sort_index(), want.fitted, atol=1e-4)


def test_it_is_a_straight_line_beyond_the_ends():
    fit = fs.smooth_spline("y ~ x", CYCLE)
    for end, step in [(CYCLE.x.min(), -10), (CYCLE.x.max(), 10)]:
        at = {"x": end + step * np.arange(3)}
        slope = fit.predict(at, derivative=1, interval="confidence")
        assert_allclose(slope, slope.iloc[[0, 0, 0]])
        assert_allclose(np.diff(fit.predict(at)) / step, slope["fit"][0])


def test_a_huge_penalty_gives_the_least_squares_line():
    assert_allclose(fs.smooth_spline("y ~ x", CYCLE, penalty=1e30).fitted, fs.lm("y ~ x", CYCLE).fitted)


def test_loocv_beats_every_penalty_on_a_grid():
    fit = fs.smooth_spline("y ~ x", CYCLE, penalty="loocv")
    assert fit.loocv <= min(fit.update(penalty=penalty).loocv for penalty in np.geomspace(1e-8, 10, 19))


def test_one_far_value_does_not_make_gcv_flatten_the_curve():
    data = pd.concat([CYCLE, pd.DataFrame({"x": [99999], "y": [0]})], ignore_index=True)
    fit, without = fs.smooth_spline("y ~ x", data, knots="all"), fs.smooth_spline("y ~ x", CYCLE, knots="all")
    assert_allclose(fit.fitted[:-1], without.fitted, atol=0.1)


def test_a_factor_gives_a_curve_for_each_level():
    data = CYCLE.assign(g=np.where(CYCLE.index % 3, "a", "b"))
    parts = [fs.smooth_spline("y ~ x", part, penalty=1e-3).fitted for _, part in data.groupby("g")]
    assert_allclose(fs.smooth_spline("y ~ x + g", data, penalty=1e-3).fitted, pd.concat(parts).sort_index())


@pytest.mark.parametrize(
    ("formula", "arguments", "says"),
    [
        ("y ~ x + I(x**2)", {}, "fs.gam"),
        ("y ~ round(x / 40)", {}, "at least 4 distinct"),
        ("y ~ x", {"knots": 200}, "94 distinct"),
        ("y ~ x", {"knots": 1}, "knots"),
        ("y ~ x", {"knots": "every"}, "'all'"),
        ("y ~ x", {"penalty": 0}, "positive"),
        ("y ~ x", {"penalty": 1e-40}, "too small"),
        ("y ~ x", {"edf": 1.5}, "at least 2"),
    ],
)
def test_refusals_say_what_to_do(formula, arguments, says):
    with pytest.raises(fs.Error, match=says):
        fs.smooth_spline(formula, CYCLE, **arguments)


def test_rounding_at_tiny_penalties_does_not_fake_a_gcv_minimum():
    x, noise = np.random.default_rng(0).normal(size=(2, 200_000))
    fit = fs.smooth_spline("y ~ x", {"x": x, "y": np.sin(x) + noise}, knots="all")
    assert np.mean((fit.fitted - np.sin(x)) ** 2) < 3e-4
    assert fit.tuning["edf"].is_monotonic_decreasing
