"""Families and links agree with their definitions, and refuse what they cannot fit."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.stats import nbinom

import formulasmooth as fs
from formulasmooth._families.gaussian import GAUSSIAN
from formulasmooth._families.joint import joint
from formulasmooth._families.names import FAMILIES, family_named

MTCARS = fs.datasets.load("mtcars")
EVERY = [family(link()) for family in FAMILIES.values() for link in family.links]
EVERY = [family for family in EVERY if family.is_exponential]
every_family = pytest.mark.parametrize("family", EVERY, ids=lambda f: f"{f.name}, {f.link.name}")


def named(name, link=None):
    return family_named(name, link, power=1.5 if name == "tweedie" else None)


def differenced(function, at, h=1e-4):
    near, far = (np.subtract(function(at + step), function(at - step)) for step in (h, 2 * h))
    return (8 * near - far) / (12 * h)


@every_family
def test_each_derivative_is_the_slope_of_the_one_before(family):
    y, mu = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.2, 0.6])
    eta = family.predictor(mu)
    found = family.derivatives(y, eta)
    assert_allclose([found.score[0], found.information[0]], family.working(y, eta)[:2])
    for function, at in [
        (family.variances, mu),
        (lambda eta: [family.mean(eta), *family.link.slopes(eta)], eta),
        (lambda eta: family.derivatives(y, eta).score, eta),
        (lambda eta: family.derivatives(y, eta).information, eta),
    ]:
        assert len(function(at)) >= 4
        assert_allclose(function(at)[1:], differenced(function, at)[:-1], rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("link", ["log", "sqrt", "identity"])
def test_the_negative_binomial_has_its_density_and_the_derivatives_in_log_theta(link):
    y, mu, weights = np.array([0.0, 3, 3, 40]), np.array([0.5, 2, 7, 20]), np.array([1.0, 2, 3, 1])
    family = family_named("negative_binomial", link, theta=1.7)
    eta, at = family.predictor(mu), np.log(1.7)

    def totals(log_theta):
        moved = family.at(np.exp(log_theta))
        slopes = moved.density_sums(y, eta, weights, moved.theta)[1:]
        return moved.log_likelihood(y, eta, weights, weights, 0), *slopes

    def rows(log_theta):
        moved = family.at(np.exp(log_theta))
        return np.array([moved.derivatives(y, eta), *moved.mixed_derivatives(y, eta)])

    assert totals(at)[0] == pytest.approx(weights @ nbinom.logpmf(y, 1.7, 1.7 / (1.7 + mu)))
    for function in (totals, rows):
        assert_allclose(function(at)[1:], differenced(function, at)[:-1], rtol=1e-6, atol=1e-8)


@every_family
def test_the_working_values_follow_from_the_variance_function(family):
    y, mu, h = np.array([0.1, 0.5, 0.9]), np.array([0.3, 0.2, 0.6]), 1e-6
    eta = family.predictor(mu)
    slope = (family.mean(eta + h) - family.mean(eta - h)) / (2 * h)
    score, information, deviance = family.working(y, eta)
    assert_allclose(family.mean(eta), mu)
    assert_allclose(family.slope(eta), slope)
    assert_allclose(score, (y - mu) * slope / family.variance(mu))
    assert_allclose(information, slope**2 / family.variance(mu))
    for a, b, found in zip(y, mu, deviance, strict=True):
        integral = quad(lambda t, a: (a - t) / family.variance(np.array([t]))[0], b, a, args=(a,))[0]
        assert found == pytest.approx(2 * integral)
    assert family.link.decreasing == (slope < 0).all()


@every_family
def test_a_family_is_a_value(family):
    assert pickle.loads(pickle.dumps(family)) == named(family.name, family.link.name)
    assert EVERY.count(family) == 1
    assert family.is_linear == (family == GAUSSIAN)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_safe_link_cannot_leave_the_range(name):
    family = named(name, named(name).safe_link)
    assert not family.outside(np.array([-np.inf, -1e4, -1, 0, 1, 1e4, np.inf])).any()


@pytest.mark.parametrize(
    ("name", "value", "trials", "nearest"),
    [
        ("binomial", 0.6, 1, 1),
        ("binomial", 0.5, 1, 0),
        ("binomial", 0.6, 4, 0.5),
        ("binomial", 0.6, None, 0.6),
        ("binomial", 1.7, None, 1),
        ("binomial", 1.7, 1.5, 1),
        ("binomial", -0.7, 4, 0),
        ("poisson", 2.6, None, 3),
        ("poisson", -2.6, None, 0),
        ("quasipoisson", 2.6, None, 2.6),
        ("quasipoisson", -2.6, None, 0),
        ("gamma", 2.6, None, 2.6),
        ("gaussian", -2.6, None, -2.6),
    ],
)
def test_the_nearest_response_is_a_possible_one(name, value, trials, nearest):
    assert family_named(name).nearest_response(value, trials) == nearest


@pytest.mark.parametrize("zeros", ["", "zero", "hurdle"])
@pytest.mark.parametrize("name", ["poisson", "negative_binomial"])
def test_the_nearest_count_is_whole_in_a_joint_family(name, zeros):
    assert joint(family_named(name), zeros).nearest_response(4.3, None) == 4


def test_the_gaussian_identity_family_does_not_import_statsmodels():
    lines = [
        "import sys, numpy as np",
        "from formulasmooth._families.gaussian import GAUSSIAN as g",
        "[f(np.ones(2)) for f in (g.mean, g.predictor, g.slope, g.outside)], g.is_linear, g.link.name",
        "print('statsmodels' in sys.modules)",
    ]
    assert subprocess.check_output([sys.executable, "-c", "\n".join(lines)], text=True).strip() == "False"


@pytest.mark.parametrize("family", ["gaussian", "gamma"])
@pytest.mark.parametrize(("unit", "size"), [(1e-170, "small"), (1e170, "large")])
def test_a_response_whose_squares_cannot_be_held_is_refused(family, unit, size):
    with pytest.raises(fs.Error, match=f"mpg is too {size} for float64.*Change its units"):
        fs.glm("mpg ~ wt", MTCARS.assign(mpg=MTCARS["mpg"] * unit), family=family)
