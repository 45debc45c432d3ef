"""Means stay in the family's range, and links keep their tails."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._families.names import family_named


def rising():
    rng = np.random.default_rng(1)
    x = rng.uniform(size=200)
    responses = {
        "binomial": rng.binomial(1, 0.3 + 0.3 * x),
        "poisson": rng.poisson(4 + 6 * x),
        "gamma": rng.gamma(9, (1 + x) / 9),
    }
    return pd.DataFrame({"x": x, **responses})


@pytest.mark.parametrize("interval", [None, "confidence", "simultaneous"])
@pytest.mark.parametrize(
    ("family", "link", "x"),
    [
        ("binomial", "log", 30),
        ("binomial", "identity", 30),
        ("binomial", "identity", -30),
        ("poisson", "identity", -30),
        ("poisson", "sqrt", -30),
        ("gamma", "inverse", 30),
        ("gamma", "identity", -30),
    ],
)
def test_a_mean_outside_the_range_is_nan(family, link, x, interval):
    fit = fs.glm(f"{family} ~ x", rising(), family=family, link=link)
    new = pd.DataFrame({"x": [0.5, x, np.nan]}, index=["near", "far", "missing"])
    with pytest.warns(fs.FitWarning, match="NaN in rows far:"):
        found = pd.DataFrame(fit.predict(new, interval=interval))
    assert found.loc["far"].isna().all() and found.loc["near"].notna().all()
    assert found.loc["near", "fit"] == pytest.approx(fit.predict(new[:1]).item())
    assert fit.predict(new, type="link")["far"] == pytest.approx(fit.coef @ [1, x])


def test_a_gaussian_mean_may_be_negative():
    fit = fs.glm("gamma ~ x", rising(), family="gaussian", link="inverse")
    assert fit.predict({"x": [30]}).item() == pytest.approx(1 / (fit.coef @ [1, 30]))


def test_a_left_out_mean_outside_the_range_is_nan():
    d = pd.DataFrame({"x": [1, 2, 3, 4, 5, 6, 14], "y": [12.0, 9.5, 8.2, 6.1, 4.5, 3.1, 1.0]})
    fit = fs.glm("y ~ x", d, family="gamma", link="identity")
    with pytest.warns(fs.FitWarning, match="leave-one-out mean is NaN in rows 6:"):
        assert fit.loo_residuals.isna().tolist() == [False] * 6 + [True]
    assert "a left-out mean is outside" in str(fit.summary())


def test_a_plotted_curve_stops_at_the_edge_of_the_range():
    d = rising().assign(z=lambda d: d["x"] + np.sin(np.arange(200)) / 10)
    fit = fs.glm("poisson ~ x + z", d, family="poisson", link="identity")
    held = -(fit.coef["(Intercept)"] + fit.coef["x"] / 2) / fit.coef["z"]  # the mean is 0 at x = 0.5
    curve = max(fit.plot(x="x", at={"z": held}).lines, key=lambda line: len(line.get_xdata()))
    x, y = curve.get_data()
    assert (np.isnan(y) == (fit.coef["x"] * (x - 0.5) < 0)).all() and np.nanmin(y) >= 0


@pytest.mark.parametrize(
    ("link", "eta", "mean", "slope"),
    [
        ("cloglog", -50, math.exp(-50), math.exp(-50)),
        ("cloglog", -400, math.exp(-400), math.exp(-400)),
        ("cloglog", 6, 1, math.exp(6 - math.exp(6))),
        ("logit", -500, math.exp(-500), math.exp(-500)),
        ("logit", 500, 1, math.exp(-500)),
        ("probit", -30, math.erfc(30 / 2**0.5) / 2, math.exp(-450) / (2 * math.pi) ** 0.5),
        ("probit", 30, 1, math.exp(-450) / (2 * math.pi) ** 0.5),
        ("cauchit", -1e18, 1e-18 / math.pi, 1e-36 / math.pi),
        ("cauchit", 1e18, 1, 1e-36 / math.pi),
        ("log", -500, math.exp(-500), math.exp(-500)),
    ],
)
def test_links_keep_their_tails(link, eta, mean, slope):
    family, at = family_named("binomial", link), np.array([float(eta)])
    assert_allclose([family.mean(at)[0], family.slope(at)[0]], [mean, slope], rtol=1e-10)


def test_a_rare_event_has_a_probability_and_limits_under_cloglog():
    fit, new = fs.glm("binomial ~ x", rising(), link="cloglog"), {"x": [-120]}
    columns = ["fit", "lower", "upper"]
    on_link = fit.predict(new, type="link", interval="confidence")[columns]
    assert on_link.max(axis=None) < -25
    assert_allclose(fit.predict(new, interval="confidence")[columns], np.exp(on_link), rtol=1e-10)


def test_the_log_link_does_not_depend_on_the_unit():
    plain = fs.glm("gamma ~ x", rising(), family="gamma", link="log")
    tiny = plain.update("I(gamma * 1e-30) ~ x")
    assert (tiny.null_deviance, tiny.coef["x"]) == pytest.approx((plain.null_deviance, plain.coef["x"]))
