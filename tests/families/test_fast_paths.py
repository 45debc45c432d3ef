"""The tables and the shortened series of the densities equal their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammaln, log_expit, logsumexp
from scipy.stats import nbinom

import formulasmooth as fs
from formulasmooth._engine import objective
from formulasmooth._families.density import log_chances
from formulasmooth._families.names import family_named
from formulasmooth._families.tweedie import POWER


@pytest.mark.parametrize("y", [[0, 1, 1, 7, 8, 64], [0, 1, 2.5, 7, 8, 64]])
def test_a_constant_theta_gives_the_density_of_one_for_each_row(y):
    family, y, eta = family_named("negative_binomial"), np.array(y, dtype=float), np.linspace(-2, 5, 6)
    for log_theta in -3.0, 0.5, 20.0:
        constant, each = (family.log_density(y, eta, np.full(n, log_theta)) for n in (1, 6))
        for got, want in zip(constant, each, strict=True):
            assert_allclose(got, want, rtol=1e-13, atol=1e-13)


def test_a_vast_count_keeps_the_digits_of_its_density():
    y = np.array([3, 1e12])
    got = family_named("negative_binomial").log_density(y, np.log(y), np.log([2.0])).log
    assert_allclose(got, nbinom.logpmf([3, 0], 2, 2 / (2 + y)) + [0, np.log(1e12 + 1) - 2], rtol=1e-11)


def test_the_logarithms_of_chances_hold_in_both_tails():
    logit = np.array([-np.inf, -800, -40, -1, 0, 1e-9, 40, 800, np.inf])
    assert_allclose(log_chances(logit), [log_expit(logit), log_expit(-logit)], rtol=1e-15)


@pytest.mark.parametrize("options", [{"family": "beta"}, {"family": "negative_binomial", "zero": "~ x"}])
def test_blocks_of_rows_change_only_the_speed(options, monkeypatch):
    rng = np.random.default_rng(0)
    x, counts = rng.normal(size=300), rng.negative_binomial(2, 0.3, 300) * (rng.random(300) < 0.7)
    data = {"x": x, "y": counts if "zero" in options else rng.beta(2, 3, 300), "w": rng.integers(1, 4, 300)}

    def numbers():
        fit = fs.glm("y ~ x", data, weights="w", **options)
        return np.r_[fit.coef, fit.hatvalues, fit.residuals, fit.log_likelihood]

    want = numbers()
    monkeypatch.setattr(objective, "BLOCK_ROWS", 64)
    monkeypatch.setattr(objective, "WHOLE_ROWS", 64)
    assert_allclose(numbers(), want, rtol=1e-7)


@pytest.mark.parametrize("power", [1.02, 1.3, 1.7, 1.98])
def test_the_tweedie_series_is_whole_for_any_number_of_amounts(power):
    amounts, y, b = np.r_[np.geomspace(1e-3, 3000, 60), 7.9, 15.9, 19, 31.9, 128], 2.5, 2 - power
    log_phi, j = np.log(y**b / b / amounts), np.arange(1, 4000)[:, None]

    def definition(log_phi, link):
        p = POWER.value(link)
        rate, scale = y ** (2 - p) / (2 - p) / np.exp(log_phi), np.exp(log_phi) * (p - 1) * y ** (p - 1)
        shapes = j * (2 - p) / (p - 1)
        logs = j * np.log(rate) - gammaln(j + 1) + shapes * np.log(y / scale) - gammaln(shapes)
        return logsumexp(logs, axis=0) - rate - y / scale - np.log(y)

    def density(log_phi, link):
        ys = np.full(len(amounts), y)
        return family_named("tweedie").log_density(ys, np.log(ys), log_phi, np.array([link]))

    at, h = (log_phi, POWER.predictor(power)), 1e-4
    own = density(*at)
    assert_allclose(own.log, definition(*at), atol=1e-9)
    for k, (one, other) in enumerate(h * np.eye(2), start=1):
        up, down = (density(at[0] + sign * one, at[1] + sign * other) for sign in (1, -1))
        assert_allclose(own.score[k], (up.log - down.log) / (2 * h), rtol=1e-4, atol=1e-4)
        assert_allclose(own.information[k], (down.score - up.score) / (2 * h), rtol=1e-3, atol=1e-2)
