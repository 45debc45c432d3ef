"""The entries of docs/departures.md that no test of their own area holds."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs

STEPS = np.arange(1.0, 61)
DATA = pd.DataFrame(
    {"y": np.sin(STEPS / 9) + 0.3 * np.sin(STEPS**2), "x": STEPS, "z": np.cos(STEPS), "g": list("abc") * 20}
)


@pytest.mark.parametrize(
    ("term", "names"),
    [
        ("ifelse(x > 1, factor(g), 'none')", ["b", "c", "none"]),
        ("relevel(g, 'c')", ["a", "b"]),
        ("relevel(x %% 3, '2')", ["0", "1"]),
        ("I(x/1e3)", [""]),
    ],
)
def test_labels_and_spellings_are_kept(term, names):
    assert list(fs.model_matrix(f"~ {term}", DATA))[1:] == [term + name for name in names]


@pytest.mark.parametrize(
    ("term", "says"),
    [
        ("x * 1", "not arithmetic"),
        ("x - offset(z)", "cannot be subtracted"),
        ("I(g > 1)", "needs numbers"),
        ("bs(x, knots=100)", "outside the boundary"),
        ("bs(x, df=2)", "at least 3"),
    ],
)
def test_what_r_would_quietly_reinterpret_is_refused(term, says):
    with pytest.raises(fs.Error, match=says):
        fs.lm(f"y ~ {term}", DATA)


def test_a_product_with_an_empty_dot_is_refused():
    with pytest.raises(fs.Error, match="stands for none"):
        fs.lm("y ~ 1", DATA).update(". ~ . * x")


def test_a_robust_covariance_has_nan_for_an_aliased_column():
    got = fs.lm("y ~ x + I(2 * x)", DATA).vcov(cov="HC1")
    assert got["I(2 * x)"].isna().all()
    assert_allclose(got.iloc[:2, :2], fs.lm("y ~ x", DATA).vcov(cov="HC1"))


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_a_covariance_that_divides_by_zero_is_refused(cov):
    with pytest.raises(fs.Error, match="hat value is 1 in rows 4"):
        fs.lm("y ~ I(x == 5)", DATA).tidy(cov=cov)


@pytest.mark.parametrize("direction", ["forward", "both"])
@pytest.mark.parametrize("start", ["y ~ g:x", "y ~ x:g"])
def test_step_judges_a_new_main_effect_with_the_interaction_still_in(start, direction):
    data = DATA.assign(y=DATA.y + 5 * DATA.z + DATA.x * (DATA.g == "a"))
    chosen = fs.step(fs.lm(start, data), "~ x + z + g:x", direction=direction)
    assert chosen.steps["step"].tolist() == ["", "+ z"]
    assert chosen.rss == pytest.approx(fs.lm("y ~ z + g:x", data).rss)


def test_a_gams_criteria_are_those_of_every_other_method():
    fit = fs.gam("y ~ s(x)", DATA, weights="x")
    assert fit.gcv == pytest.approx(fit.rss / STEPS.sum() / (1 - fit.edf / 60) ** 2)
    deviance = 60 * (np.log(2 * np.pi * fit.rss / 60) + 1) - np.log(STEPS).sum()
    assert fit.aic == pytest.approx(deviance + 2 * (fit.edf + 1))


def test_in_a_gam_the_later_term_gives_up_what_it_shares():
    assert np.isnan(fs.gam("y ~ z + I(2 * z) + s(x)", DATA).coef["I(2 * z)"])
    alone, shared = fs.gam("y ~ s(x)", DATA), fs.gam("y ~ x + s(x)", DATA)
    assert shared.term_edf["s(x)"] == pytest.approx(alone.term_edf["s(x)"] - 1, abs=1e-3)


def test_a_splines_gcv_is_the_least_of_all_penalties():
    fit = fs.smooth_spline("y ~ x", DATA)
    assert fit.gcv <= min(fit.update(edf=edf).gcv for edf in range(3, 45, 3)) * (1 + 1e-9)
