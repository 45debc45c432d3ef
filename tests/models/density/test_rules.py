"""Bandwidth rules for densities and for local linear fits."""

import numpy as np
import pytest

import formulasmooth as fs
from tests.support import reference

R = reference("class_inference")
GEYSER = fs.datasets.load("faithful")


@pytest.mark.parametrize(("rule", "want"), [("nrd", R["nrd"]), ("sj-dpi", R["dpi"]), (0.3, 0.3)])
def test_a_density_rule_is_rs_and_adjust_multiplies_it(rule, want):
    fit = fs.density("~ eruptions", GEYSER, bandwidth=rule)
    assert fit.bandwidth == pytest.approx(want, rel=1e-5)
    assert fit.update(adjust=2).predict().equals(fit.update(bandwidth=2 * fit.bandwidth).predict())


@pytest.mark.parametrize("case", R["dpill"], ids=lambda case: case["data"])
def test_the_plug_in_bandwidth_is_kernsmooths(case):
    fit = fs.locpoly(case["formula"], fs.datasets.load(case["data"]), bandwidth="dpill")
    assert fit.bandwidth == pytest.approx(case["bandwidth"], rel=1e-6)


def test_the_plug_in_follows_the_units_and_the_kernel():
    fit = fs.locpoly("waiting ~ eruptions", GEYSER, bandwidth="dpill")
    assert "plug-in rule" in str(fit.summary())
    moved = fit.update("I(1e6 - 3 * waiting) ~ I(1e6 + 60 * eruptions)")
    assert moved.bandwidth == pytest.approx(60 * fit.bandwidth, rel=1e-6)
    assert fit.update(kernel="epanechnikov").bandwidth == pytest.approx(
        fit.bandwidth * (30 * np.pi**0.5) ** 0.2
    )


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("waiting ~ eruptions", {"degree": 2}, "degree=1"),
        ("waiting ~ eruptions", {"weights": "waiting"}, "equal weights"),
        ("waiting ~ eruptions + I(waiting > 70)", {}, "no factor"),
        ("waiting ~ round(eruptions)", {}, "six different"),
        ("I(eruptions^2) ~ eruptions", {}, "no noise"),
    ],
)
def test_the_plug_in_says_what_it_needs(formula, options, message):
    with pytest.raises(fs.Error, match=message):
        fs.locpoly(formula, GEYSER, bandwidth="dpill", **options)
