"""Random terms and absorbed factors, as the formula reads them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import formulasmooth as fs
from formulasmooth._formula import model_frame, update_formula

DATA = pd.DataFrame(
    {
        "y": [1.0, 3, 2, 5, 4, 7],
        "x": [0.5, 1, 2, 3, 5, 8],
        "z": [2.0, 1, 4, 3, 6, 5],
        "a": ["q", "q", "P", "P", "r", "r"],
        "b": [10, 2, 10, 2, 2, 2],
    }
)


def frame_of(formula, data=DATA):
    return model_frame(formula, data, random=True, absorbed=True)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("(1 | a)", [("a", "(Intercept)")]),
        ("(x | a)", [("a", "(Intercept)", "x")]),
        ("(0 + x | a)", [("a", "x")]),
        ("(x + z || a)", [("a", "(Intercept)"), ("a", "x"), ("a", "z")]),
        ("(1 | a/b)", [("b:a", "(Intercept)"), ("a", "(Intercept)")]),
        ("(1 | a/b/z)", [("z:(b:a)", "(Intercept)"), ("b:a", "(Intercept)"), ("a", "(Intercept)")]),
        ("(1 | a:b)", [("a:b", "(Intercept)")]),
        ("(a | b)", [("b", "(Intercept)", "aq", "ar")]),
        ("(0 + a | factor(b))", [("factor(b)", "aP", "aq", "ar")]),
    ],
)
def test_random_terms_have_lme4s_names(term, expected):
    design = frame_of(f"y ~ {term}").design
    assert [(term.group, *term.column_names) for term in design.random] == expected
    assert design.column_names == ("(Intercept)",)
    assert design.variables == ()


def test_codes_and_columns_at_the_fit_and_at_new_rows():
    frame = frame_of("y ~ x + (log(z) | a:b)")
    design = pickle.loads(pickle.dumps(frame.design))
    (term,) = design.random
    assert term.levels == ("P:2", "P:10", "q:2", "q:10", "r:2")
    assert frame.rows.codes(term).tolist() == [3, 2, 1, 0, 4, 4]
    assert frame.rows.take([2, 0]).codes(term).tolist() == [1, 3]
    np.testing.assert_array_equal(frame.rows.random_columns(term), np.c_[np.ones(6), np.log(DATA.z)])
    new = pd.DataFrame({"x": 1.0, "z": 1.0, "a": ["r", "r", "s", "q", None], "b": [2, 10, 2, 7, 2]})
    assert design.evaluate(new).codes(term).tolist() == [4, -1, -1, -1]
    assert design.evaluate(new[["x"]], groups=False)[:].tolist() == [[1, 1]] * 5


@pytest.mark.parametrize(
    "convert",
    [
        lambda g: g,
        lambda g: g / 7,
        lambda g: g * 10**9,
        lambda g: g.astype("category"),
        lambda g: g.map("id{:06d}".format),
        lambda g: pd.to_datetime(g, unit="D"),
    ],
)
def test_a_group_of_any_type_may_have_more_levels_than_a_model_has_columns(convert):
    ids = pd.Series(np.random.default_rng(0).permutation(20_001))
    data = pd.DataFrame({"y": 1.0, "g": convert(ids)})
    frame = frame_of("y ~ 1 | factor(g)", data)
    (grouping,) = frame.design.absorbed
    np.testing.assert_array_equal(frame.rows.codes(grouping), ids)
    np.testing.assert_array_equal(frame.design.evaluate(data[:5]).codes(grouping), ids[:5])


def test_absorbed_factors_take_the_place_of_the_intercept():
    design = frame_of("y ~ . | b + b^z").design
    assert [grouping.name for grouping in design.absorbed] == ["b", "b:z"]
    assert design.column_names == ("x", "aq", "ar")


def test_a_row_without_a_group_is_dropped():
    frame = frame_of("y ~ x | a", DATA.assign(a=["q", None, "P", "P", "q", "q"]))
    assert frame.n_missing == 1
    assert frame.rows.codes(frame.design.absorbed[0]).tolist() == [1, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("old", "change", "new"),
    [
        ("y ~ x + (x || a/b)", ". ~ . + z", "y ~ x + z + (x || a/b)"),
        ("y ~ x + (1 | a)", ". ~ . * z", "y ~ x + z + x:z + (1 | a)"),
        ("y ~ x + (1 | a) + (1 | b)", ". ~ . - (1|a) - x", "y ~ (1 | b)"),
        ("y ~ x | a + b", "log(.) ~ . + z", "log(y) ~ x + z | a + b"),
        ("y ~ x | a + b", ". ~ . - x | . - a", "y ~ 1 | b"),
        ("y ~ x | a", ". ~ . | 0", "y ~ x"),
        ("y ~ x", ". ~ . | a:b", "y ~ x | a:b"),
    ],
)
def test_update_keeps_the_bars(old, change, new):
    assert update_formula(frame_of(old).design, change) == new


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ x * (1 | a)", "cannot be part of an interaction"),
        ("y ~ (1 | a + b)", "For crossed groups"),
        ("y ~ (0 | a)", "has no columns"),
        ("y ~ (x^2 | a)", r"I\(x\^2\)"),
        ("y ~ (1 | a | b)", "has one bar"),
        ("y ~ x | a | b", r"One \| comes before"),
        ("y ~ x | a * b", r"Join absorbed factors with \+"),
        ("y ~ x | c", "no column 'c'"),
    ],
)
def test_a_bad_bar_is_explained(formula, words):
    with pytest.raises(fs.Error, match=words):
        frame_of(formula)


def test_other_models_say_which_function_fits_a_bar():
    with pytest.raises(fs.Error, match="only fs.lmer, fs.glmer and fs.gam"):
        fs.lm("y ~ x + (1 | a)", DATA)
    with pytest.raises(fs.Error, match="Only fs.lm, fs.glm and fs.gam absorb"):
        fs.ridge("y ~ x | a", DATA)
    with pytest.raises(fs.Error, match=r"needs its brackets, as in 'y ~ x \+ \(1 \| a\)'"):
        model_frame("y ~ x | a", DATA, random=True)


@pytest.mark.parametrize("formula", ["y ~ x + (1 | id)", "y ~ x | id"])
def test_a_group_may_look_like_numbers_when_rows_are_dropped(formula):
    data = DATA.assign(id=["1", "1", "2", "2", "3", "3"], x=DATA.x.where(DATA.x > 0.5))
    rows = frame_of(formula, data).rows
    assert rows.codes((*rows.design.random, *rows.design.absorbed)[0]).tolist() == [0, 1, 1, 2, 2]


def test_a_lone_random_intercept_needs_no_brackets():
    bare, usual = (fs.lmer(formula, DATA) for formula in ("y ~ 1 | a", "y ~ 1 + (1 | a)"))
    assert bare.aic == pytest.approx(usual.aic)
    assert bare.update(". ~ . + x").aic == pytest.approx(usual.update(". ~ . + x").aic)
