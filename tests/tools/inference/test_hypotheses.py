"""How hypotheses are read."""

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import formulasmooth as fs
from formulasmooth._tools.inference.linear_hypothesis import equations

NAMES = ["(Intercept)", "x", "x2", "I(x - 1)", "ga", "gb", "ga-gb", "h= 1", "x:gb", "e1", "hNew York"]


@pytest.mark.parametrize(
    ("text", "multiples", "rhs"),
    [
        ("x", {"x": 1}, 0),
        ("x2 == -2x", {"x2": 1, "x": 2}, 0),
        ("-(Intercept) + 1.5e1*x = 2 + x:gb/4", {"(Intercept)": -1, "x": 15, "x:gb": -0.25}, 2),
        ("I(x-1) - -x*3 = 1/2", {"I(x - 1)": 1, "x": 3}, 0.5),
        ("ga - gb", {"ga": 1, "gb": -1}, 0),
        ("ga-gb", {"ga-gb": 1}, 0),
        ("h= 1 = 1", {"h= 1": 1}, 1),
        ("2 e1 + hNew York + e1", {"e1": 3, "hNew York": 1}, 0),
    ],
)
def test_names_may_hold_any_characters(text, multiples, rhs):
    assert equations(text, NAMES).tolist() == [[*(multiples.get(name, 0) for name in NAMES), rhs]]


def test_text_chains_matrices_and_frames_agree(d):
    fit = fs.lm("y ~ x + g", d)
    expected = fs.linear_hypothesis(fit, ["gb = 1", "gc = 1"])
    assert_allclose(fs.linear_hypothesis(fit, "gb = gc = 1"), expected)
    assert_allclose(fs.linear_hypothesis(fit, [[0, 0, 1, 0], [0, 0, 0, 1]], 1), expected)
    assert_allclose(fs.linear_hypothesis(fit, pd.DataFrame({"gc": [1, 0], "gb": [0, 2]}), [1, 2]), expected)


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("gbb = 0", "Did you mean gb"),
        ("print('x')", "coefficient's name"),
        ("x * gb", "not a linear equation"),
        ("1 / x", "not a linear equation"),
        ("x =", "not a linear equation"),
        ("", "not a linear equation"),
        ("x / 0", "divides by zero"),
        ("x = 1e999", "finite"),
        ("1 = 1", "no coefficient"),
        (["x = 0", "2 x = 1"], "repeats or contradicts"),
        ("s", "could not estimate"),
        ([], "empty"),
        ([1, 0], "has 2 columns"),
        ({"x": 1}, "must be equations"),
    ],
)
def test_a_bad_hypothesis_is_explained(d, hypothesis, message):
    with pytest.raises(fs.Error, match=message):
        fs.linear_hypothesis(fs.lm("y ~ x + u + s + g", d), hypothesis)


def test_more_equations_than_clusters_allow_are_refused(d):
    with pytest.raises(fs.Error, match="singular"):
        fs.linear_hypothesis(fs.lm("y ~ x + u + z", d), ["x", "u"], cluster="k")
