"""Absorbed models that are biased, that mean something else, or that are hard to solve."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import formulasmooth as fs
from formulasmooth._models.absorbed import absorber
from tests.support import reference


def binary_panel(size, levels=60):
    """The true slope is 1."""
    rng, g = np.random.default_rng(size), np.repeat(np.arange(levels), size)
    x = rng.normal(size=len(g))
    p = expit(x + rng.normal(0, 0.7, levels)[g])
    return pd.DataFrame({"g": g, "x": x, "p": p, "y": rng.binomial(1, p), "k": rng.binomial(2, p)})


def stated_bias(fit):
    found = re.search(r"biased away from zero by about (\d+)%", " ".join(str(fit.summary()).split()))
    return found and int(found[1]) / 100


@pytest.mark.parametrize("family", ["binomial", "quasibinomial"])
@pytest.mark.parametrize(
    ("response", "weights", "trials"),
    [
        ("y", None, 2),
        ("y", np.full(120, 1000), 2),
        ("y", np.linspace(10, 20, 120), 2),
        ("cbind(k, 2 - k)", None, 4),
        ("I(k / 2)", np.full(120, 2), 4),
    ],
)
def test_levels_of_few_trials_are_refused(family, response, weights, trials):
    with pytest.raises(fs.Error, match=f"g average {trials} trials.*bias.*clogit.*glmer"):
        fs.glm(f"{response} ~ x | g", binary_panel(2), family, weights=weights)


def test_counted_trials_give_the_fit_and_the_note_of_single_ones():
    single = binary_panel(8).assign(x=lambda d: np.tile([0, 1], len(d) // 2))
    counted = single.groupby(["g", "x", "y"], as_index=False).size()
    totals = single.groupby(["g", "x"], as_index=False)["y"].sum()
    expected, grouped = fs.glm("y ~ x | g", single), fs.glm("cbind(y, 4 - y) ~ x | g", totals)
    assert_allclose([grouped.coef, fs.glm("y ~ x | g", counted, weights="size").coef], [expected.coef] * 2)
    assert stated_bias(grouped) == stated_bias(expected) == 0.17


@pytest.mark.parametrize("size", [5, 10])
def test_the_stated_bias_is_the_real_one(size):
    fit = fs.glm("y ~ x | g", binary_panel(size, 40_000 // size))
    assert fit.coef["x"] - 1 == pytest.approx(stated_bias(fit), abs=0.04)


def test_large_levels_get_no_note_however_many_single_rows_are_dropped():
    alone = binary_panel(1, 500).assign(g=lambda d: d.g + 100)
    assert stated_bias(fs.glm("y ~ x | g", pd.concat([binary_panel(25, 10), alone]))) is None


def test_fractions_are_judged_by_their_precision():
    d, rng = binary_panel(2, 200), np.random.default_rng(0)
    precise, noisy = (d.assign(y=rng.beta(size * d.p, size * (1 - d.p))) for size in (100, 0.3))
    assert fs.glm("y ~ x | g", precise, "quasibinomial").coef["x"] == pytest.approx(1, abs=0.05)
    with pytest.raises(fs.Error, match="the equivalent of"):
        fs.glm("y ~ x | g", noisy, "quasibinomial")


def test_folds_and_files_of_an_accepted_fit_are_not_refused(tmp_path):
    fit = fs.glm("y ~ x | g", binary_panel(5))
    with pytest.warns(fs.FitWarning, match="left out"):  # a fold fits some levels perfectly
        assert np.isfinite(fs.cross_validate(fit, folds=3)).all()
    fit.save(tmp_path / "fit")
    assert str(fs.load(tmp_path / "fit").summary()) == str(fit.summary())


@pytest.mark.parametrize("after", ["dose", "g:dose", "log(g + 1)"])
def test_fractional_numbers_are_not_absorbed(after):
    with pytest.raises(fs.Error, match=r"fractional numbers.*instruments.*factor\("):
        fs.lm(f"p ~ x | {after}", binary_panel(4).assign(dose=lambda d: d.g / 4))


def test_fractional_numbers_inside_factor_are_absorbed():
    d = binary_panel(4).assign(dose=lambda d: d.g / 4)
    fit = fs.lm("p ~ 1 | factor(dose)", d).update(". ~ . + x")
    assert_allclose(fit.coef, fs.lm("p ~ x | g", d).coef)


@pytest.mark.parametrize("case", reference("absorbed_sparse"))
def test_negative_binomial_with_sparse_factors_agrees_with_fixest(case):
    fit = fs.glm("y ~ x | worker + firm", case["data"], "negative_binomial")
    # fixest keeps the rows that two factors separate together, which moves theta a little.
    tolerance = 1e-4 if fit.nobs == case["nobs"] else 2e-2
    assert_allclose([fit.coef["x"], fit.theta], [case["slope"], case["theta"]], tolerance)


def test_uneven_weights_hide_no_redundant_term(monkeypatch):
    monkeypatch.setattr(absorber, "DENSE_LEVELS", 0)
    rng, g = np.random.default_rng(1), np.repeat(np.arange(2000), 4)
    h = (g // 5 + rng.integers(2, size=len(g)) * (rng.random(len(g)) < 0.3)) % 400
    x, y, w = *rng.normal(size=(2, len(g))), rng.lognormal(0, 4, len(g))
    d = {"g": g, "h": h, "x": x, "y": y, "z": rng.normal(size=2000)[g] + rng.normal(size=400)[h]}
    with pytest.raises(fs.Error, match="explain z"):
        fs.lm("y ~ x + z | g + h", d, weights=w)
    aliased = fs.lm("y ~ x + I(x + z) | g + h", d, weights=w)
    assert_allclose(aliased.coef, [fs.lm("y ~ x | g + h", d, weights=w).coef["x"], np.nan], 1e-6)


@pytest.mark.parametrize("how", [{"cluster": "g"}, {"cluster": ["g", "h"]}, {"cov": "HC3"}, {"cov": "HAC"}])
@pytest.mark.parametrize("function", [fs.lm, fs.glm])
def test_a_fit_with_no_coefficients_has_an_empty_robust_table(function, how):
    fit = function("y ~ 1 | g + h", binary_panel(30, 6).assign(h=np.arange(180) % 4))
    assert fit.vcov(**how).shape == (0, 0)
    assert "Absorbed" in str(fit.summary(**how))
