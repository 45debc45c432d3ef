"""Slopes against closed forms, where x is wild, skewed or far from zero."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import formulasmooth as fs
from formulasmooth._formula.rates import DERIVATIVES

RNG = np.random.default_rng(1)
BULK, Z, NOISE = RNG.uniform(1, 9, 120), RNG.uniform(1, 2, 120), RNG.normal(0, 0.2, 120)
XS = {"wild": np.r_[5e6, BULK[1:]], "skewed": np.exp(3 * (BULK - 5)), "timestamps": 1.7e9 + 10 * BULK}
PLAIN = pd.DataFrame({"x": BULK, "z": Z, "g": list("ab") * 60, "y": np.sin(BULK) + 0.3 * BULK + NOISE})
TWO = ["estimate", "std_error"]
each_x = pytest.mark.parametrize("data", [PLAIN.assign(x=x) for x in XS.values()], ids=list(XS))


def by_differences(fit, data, step):
    """The slope at each row, with a step that is known to suit it."""
    above, below = data["x"] + step, data["x"] - step
    return (fit.predict(data.assign(x=above)) - fit.predict(data.assign(x=below))) / (above - below)


def inner_points(data):
    """Three values of x in the bulk of the data, and a short step at each."""
    near = np.sort(data["x"])[[[25, 55, 85], [26, 56, 86]]]
    return pd.DataFrame({"x": near.mean(axis=0), "z": 1.5, "g": "b"}), (near[1] - near[0]) / 1e4


def slopes_at(fit, points):
    at = {"x": points["x"]} | {
        name: points[name][0] for name in "zg" if name in fit.formula.replace("log", "")
    }
    return fs.slopes(fit, "x", at=at)["estimate"]


@each_x
@pytest.mark.parametrize(
    ("term", "derivative"),
    [
        ("log(x)", lambda x: 1 / x),
        ("log(x, 3)", lambda x: 1 / (x * np.log(3))),
        ("sqrt(x)", lambda x: 0.5 / np.sqrt(x)),
        ("I(-1 / x)", lambda x: x**-2),
        ("I(x^3)", lambda x: 3 * x**2),
        ("I((x - mean(x))^3)", lambda x: 3 * (x - x.mean()) ** 2),
        ("I(x^z)", lambda x: Z * x ** (Z - 1)),
        ("I(z^log(x))", lambda x: Z ** np.log(x) * np.log(Z) / x),
        ("scale(log(x))", lambda x: 1 / (x * np.log(x).std())),
        ("x:log(x):z", lambda x: Z * (np.log(x) + 1)),
    ],
)
def test_a_slope_is_exact(data, term, derivative):
    fit = fs.lm(f"y ~ 0 + {term}", data)
    rate = derivative(data["x"]).mean()
    assert_allclose(fs.slopes(fit, "x")[TWO].iloc[0], fit.tidy()[TWO].iloc[0] * [rate, abs(rate)], rtol=1e-9)


@each_x
def test_a_function_of_ones_own_gets_a_step_that_stays_in_its_domain(data):
    own, known = (fs.lm("y ~ 0 + log(x)", data, env=env) for env in ({"log": lambda x: np.log(x)}, None))
    assert_allclose(fs.slopes(own, by="x")[TWO], fs.slopes(known, by="x")[TWO], rtol=1e-4)


@pytest.mark.parametrize("name", DERIVATIVES)
def test_each_rule_is_the_derivative_of_its_function(name):
    call = f"{'np.' * (name.startswith('arc') or name in ('cbrt', 'square'))}{name}(x / 10)"
    fit = fs.lm(f"y ~ x:z + {call}", PLAIN)
    assert_allclose(fs.slopes(fit, "x")["estimate"], by_differences(fit, PLAIN, 1e-5).mean(), rtol=1e-7)


@pytest.mark.parametrize(
    "terms",
    [
        "poly(x, 4) * g", "poly(x, 1)", "poly(x, 3, raw=TRUE)", "poly(x, z, degree=2)", "ns(x, 1)",
        "bs(x, 6) * z", "bs(x, 4, degree=1)", "bs(x, knots=c(3, 3), degree=2, Boundary.knots=c(2, 8))",
        "ns(log(x), 4, Boundary.knots=c(1, 2))", "0 + cr(x, 4)",
        "ifelse(g == 'a', log(x), x)", "x * I(x^2) | g",
    ],
)  # fmt: skip
def test_a_basis_has_the_slope_of_its_predictions(terms):
    fit = fs.lm(f"y ~ {terms}", PLAIN)
    assert_allclose(fs.slopes(fit, "x")["estimate"], by_differences(fit, PLAIN, 1e-5).mean(), rtol=1e-6)


@each_x
@pytest.mark.parametrize(
    "model",
    [
        lambda data: fs.lm("y ~ ns(x, 5)", data),
        lambda data: fs.lm("y ~ bs(x, 7) + g", data),
        lambda data: fs.gam("y ~ s(x, bs='cr', by=g) + g", data, method="reml"),
        lambda data: fs.gam("y ~ s(x, bs='cr', fx=TRUE) + s(z, by=log(x), k=4, fx=TRUE)", data),
        lambda data: fs.gam("exp(y) ~ te(log(x), z, k=4, fx=TRUE)", data, family="gamma", link="log"),
        lambda data: fs.smooth_spline("y ~ x + g", data, edf=12),
        lambda data: fs.loess("y ~ x", data, span=0.3),
        lambda data: fs.loess("y ~ x + z", data, span=0.5, degree=1),
        lambda data: fs.locpoly("y ~ x", data, bandwidth=np.ptp(data["x"].quantile([0.4, 0.6]))),
    ],
)
@pytest.mark.filterwarnings("ignore::formulasmooth.FitWarning")
def test_a_curve_has_its_own_slope_in_the_bulk_of_the_data(data, model):
    fit, (points, step) = model(data), inner_points(data)
    if isinstance(fit, fs.AdditiveFit):
        step *= 2e3  # Such predictions have too few digits for a short step, but they have no corners.
    want = (4 * by_differences(fit, points, step) - by_differences(fit, points, 2 * step)) / 3  # Richardson
    assert_allclose(slopes_at(fit, points), want, rtol=2e-4)


@each_x
def test_a_local_fit_of_a_line_has_that_slope_at_every_row(data):
    fit = fs.loess("y ~ x", data.assign(y=3 * (data["x"] - data["x"].min())), span=0.4, degree=1)
    assert_allclose(fs.slopes(fit, by="x")["estimate"], 3, rtol=1e-5)


@each_x
@pytest.mark.parametrize(
    "model",
    [
        lambda data: fs.smooth_spline("y ~ x", data, edf=6),
        lambda data: fs.gam("exp(y) ~ s(x, bs='cr', k=5, fx=TRUE)", data, family="gamma", link="log"),
    ],
)
def test_slopes_and_predict_share_an_exact_derivative(data, model):
    fit, (points, _) = model(data), inner_points(data)
    want = fit.predict(points, derivative=1, interval="confidence")[["fit", "se"]]
    assert_allclose(fs.slopes(fit, at={"x": points["x"]})[TWO], want, rtol=1e-8)


@pytest.mark.parametrize("name", ["wild", "skewed"])
def test_a_link_and_an_offset_enter_by_the_chain_rule(name):
    x = XS[name]
    fit = fs.glm("I(y > 1.5) ~ log(x) * z + offset(log1p(x) / 9)", PLAIN.assign(x=x), "binomial")
    eta, b = fit.predict(type="link"), fit.coef
    want = expit(eta) * expit(-eta) * ((b["log(x)"] + b["log(x):z"] * Z) / x + 1 / (9 + 9 * x))
    assert_allclose(fs.slopes(fit, "x")["estimate"], want.mean(), rtol=1e-10)


@pytest.mark.parametrize("term", ["I(x^2)", "pmax(x - 5, 0)", "I(x^1.5)", "sqrt(pmax(x - 5, 0))"])
def test_a_curve_that_is_flat_at_the_chosen_value_has_slope_zero(term):
    assert fs.slopes(fs.lm(f"y ~ {term}", PLAIN), at={"x": 0})["estimate"].iloc[0] == 0
