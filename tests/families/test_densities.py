"""Each family's log density is SciPy's, and its derivatives are those of that density."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from formulasmooth._families.joint import joint
from formulasmooth._families.names import family_named
from formulasmooth._numerics.log_gamma import gamma_rises, log_gamma

COUNTS, AMOUNTS = np.array([0.0, 0, 1, 2, 7, 30]), np.array([0.2, 0.5, 1, 2.5, 7, 3])
RESPONSES = {
    "poisson": COUNTS,
    "negative_binomial": COUNTS,
    "tweedie": COUNTS / 3,
    "gamma": AMOUNTS,
    "inverse_gaussian": AMOUNTS,
    "gaussian": AMOUNTS - 2,
    "student_t": AMOUNTS - 2,
    "beta": AMOUNTS / 7.1,
}
CASES = [
    (name, link.name, zeros)
    for name in RESPONSES
    for link in family_named(name).links
    for zeros in (("", "zero", "hurdle") if family_named(name).least == 0 else ("",))
]


def example(name, link, zeros):
    family, y = joint(family_named(name, link), zeros), RESPONSES[name].copy()
    y[0] *= not zeros
    eta = [family.predictor(np.linspace(0.3, 0.8, 6)), np.linspace(-0.5, 1, 6), np.array([0.3])]
    return family, y, eta[: 1 + len(family.parameters)] + [np.linspace(-2, 1, 6)] * bool(zeros)


@pytest.mark.parametrize("name, link, zeros", CASES)
def test_the_score_and_the_information_are_the_derivatives_of_the_log_density(name, link, zeros):
    family, y, eta = example(name, link, zeros)
    own = family.density(y, eta)
    for k in range(len(eta)):
        up, down = (
            family.density(y, [at + step * (j == k) for j, at in enumerate(eta)]) for step in (1e-5, -1e-5)
        )
        assert_allclose(own.score[k], (up.log - down.log) / 2e-5, rtol=1e-6, atol=1e-7)
        assert_allclose(own.information[k], (down.score - up.score) / 2e-5, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("name, link, zeros", CASES)
def test_the_log_density_is_that_of_the_distribution(name, link, zeros):
    family, y, eta = example(name, link, zeros)
    chances = family.distribution_at(eta).chances
    with np.errstate(all="ignore"):
        below, equal, above = chances(y)
        up, down = chances(y * (1 + 1e-6)), chances(y * (1 - 1e-6))
        slope = np.where(below < above, up[0] - down[0], down[2] - up[2]) / (2e-6 * y)
    assert_allclose(below + equal + above, 1, rtol=1e-10)
    assert_allclose(np.exp(family.density(y, eta).log), np.where(equal > 0, equal, slope), rtol=1e-6)


@pytest.mark.parametrize("name, link, zeros", CASES)
def test_draws_have_the_distribution_function(name, link, zeros):
    family, y, eta = example(name, link, zeros)
    own = family.distribution_at(eta)
    draws = own.draw(np.random.default_rng(0), (5000, len(y)))
    with np.errstate(all="ignore"):
        chances = np.broadcast_arrays(*own.chances(y))
    assert_allclose(np.mean([draws < y, draws == y, draws > y], axis=1), chances, atol=0.03)


def test_the_gamma_functions_are_scipys():
    x = np.geomspace(1e-8, 1e12, 300)
    expected = special.gammaln(x), special.digamma(x), special.polygamma(1, x)
    assert_allclose(log_gamma(x), expected, rtol=2e-13, atol=2e-13)


@pytest.mark.parametrize("x", [0.01, 3.0, 1e4, 1e13])
def test_their_rises_over_whole_steps_are_finite_sums(x):
    terms = x + np.arange(5)
    value, slope, curvature = np.ravel(gamma_rises(np.array([x]), np.array([5.0])))
    assert value == pytest.approx(np.log1p(np.arange(5) / x).sum(), abs=1e-12)
    assert_allclose([slope, curvature], [np.sum(1 / terms), -np.sum(terms**-2)], rtol=1e-11)
