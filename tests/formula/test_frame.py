"""Rows, weights, responses, smooths and env in a model frame."""

import pickle

import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulasmooth as fs
from formulasmooth._formula import model_frame, update_formula
from formulasmooth._formula.frame import frozen_frame

STEPS = np.arange(1.0, 13)
DATA = pd.DataFrame(
    {"y": np.sin(STEPS), "x": STEPS, "z": np.cos(STEPS), "g": list("abc") * 4, "h": list("uuuuuuvvvvuu")},
    index=list("ABCDEFGHIJKL"),
)


def test_zero_weight_equals_dropped_row_in_all_that_is_learnt():
    formula, w = "y ~ poly(x, 2) + cut(x, 2) + scale(z) + g", np.where(DATA.g == "a", 0, STEPS)
    weighted, dropped = model_frame(formula, DATA, weights=w), model_frame(formula, DATA[w > 0])
    assert_array_equal(weighted.rows[:], dropped.rows[:])
    assert weighted.rows.index.equals(dropped.rows.index)
    assert (weighted.n_zero_weight, weighted.n_missing) == (4, 0)


def test_weights_align_by_label_or_by_position():
    for weights in ["x", DATA.x[::-1], STEPS, list(STEPS), DATA.x.astype("Int64")]:
        assert_array_equal(model_frame("y ~ z", DATA, weights=weights).weights, STEPS)
    repeated = DATA.set_axis([0] * 12)
    frame = model_frame("y ~ z", repeated, weights=repeated.x.mask(STEPS == 1))
    assert_array_equal(frame.weights, STEPS[1:])
    assert frame.n_missing == 1


@pytest.mark.parametrize(
    ("weights", "says"),
    [
        (STEPS - 2, "row A has the negative"),
        (STEPS * np.inf, "infinite"),
        (STEPS * 0, "every weight is zero"),
        (STEPS[1:], "each of the 12 rows"),
        (2, "each of the 12 rows"),
        (pd.Series(STEPS), "lacks A, B"),
        ("g", "must be numbers"),
        ("w", "no column 'w'"),
    ],
)
def test_bad_weights_are_refused(weights, says):
    with pytest.raises(fs.Error, match=says):
        model_frame("y ~ x", DATA, weights=weights)


def test_notes_name_rows_lost_to_a_transform_and_units_of_time():
    frame = model_frame(
        "y ~ log(x - 2.5) + t", DATA.assign(t=pd.to_timedelta(STEPS, "h"), x=DATA.x.mask(STEPS == 9))
    )
    assert frame.notes == (
        "log(x - 2.5) is undefined in 2 rows, which were dropped.",
        "t is counted in days.",
    )
    assert frame.n_missing == 3


def test_a_removed_column_drops_rows_at_the_fit_but_is_not_needed_later():
    frame = model_frame("y ~ x + id - id", DATA.assign(id=[None, *map(str, range(11))]))
    assert len(frame.rows) == 11
    assert len(frame.design.evaluate({"x": [1, 2]})) == 2


@pytest.mark.parametrize(
    ("left", "levels"), [("g", ("a", "b", "c")), ("x > 3", (False, True)), ("factor(x %% 2)", (0, 1))]
)
def test_a_class_response_keeps_its_levels_and_their_types(left, levels):
    frame = model_frame(f"{left} ~ z", DATA, response="any")
    assert [(level, type(level)) for level in frame.design.response_levels] == [
        (level, type(level)) for level in levels
    ]
    assert_array_equal(frame.design.evaluate(DATA[-1:], response=True).y, frame.y[-1:])


def test_other_responses_and_offsets():
    assert_array_equal(model_frame("x > 3 ~ z", DATA).y, STEPS > 3)
    frame = model_frame("cbind(x, 20 - x) ~ offset(z) + offset(log(x))", DATA, response="any")
    assert_array_equal(frame.y, np.column_stack([STEPS, 20 - STEPS]))
    assert_allclose(frame.rows.take([3, 1]).offset, (DATA.z + np.log(STEPS)).iloc[[3, 1]])
    with pytest.warns(fs.FitWarning, match="also a term"):
        assert model_frame("y ~ y + x", DATA).design.column_names == ("(Intercept)", "x")


@pytest.mark.parametrize("right", ["x + g", "x * g", "x:g", "g/x"])
def test_a_number_and_a_factor_mean_one_curve_per_level(right):
    names, x, groups, labels = model_frame(f"y ~ {right}", DATA).rows.coordinates()
    assert (names, labels, list(groups)) == (("x",), ("a", "b", "c"), [0, 1, 2] * 4)
    assert_array_equal(x, STEPS[:, None])


def test_a_combination_not_seen_at_the_fit_has_no_group():
    design = model_frame("y ~ x + g + h", DATA[:7]).design
    new = design.evaluate({"x": [1, 1, 1], "g": list("cca"), "h": list("uvv")}).coordinates()
    assert (new.group_labels, list(new.groups)) == (("a:u", "a:v", "b:u", "c:u"), [3, -1, 1])


def test_smooths_stand_apart_from_the_columns():
    design = model_frame("y ~ g + s(x, k=k, by=g, bs='cr') + s(z)", DATA, env={"k": 5}, smooths=True).design
    assert [(smooth.name, smooth.by, smooth.bases, smooth.sizes) for smooth in design.smooths] == [
        ("s(x)", "g", ("cr",), (5,)),
        ("s(z)", None, ("tp",), (None,)),
    ]
    assert design.column_names == ("(Intercept)", "gb", "gc")
    assert update_formula(design, ". ~ . - s(z) - g") == "y ~ s(x, k=k, by=g, bs='cr')"


@pytest.mark.parametrize(
    ("right", "says"),
    [("s(g)", "by=g"), ("s(x):g", "by=g"), ("s(x, z, bs='cr')", "one variable"), ("s(x, bs='ps')", "'ps'")]
    + [
        ("t2(x, z)", "t2"),
        ("te(x, z, k=c(3, 4, 5))", "one for each"),
        ("s(x, x)", "twice"),
        ("s(x, 4)", "k=4"),
    ]
    + [("te(x, z, sp=1)", "2 numbers"), ("s(x, sp=1, edf=3)", "only one"), ("te(x, g, bs='re')", "margin")]
    + [("s(x, m=1)", "cannot take m"), ("s(x, k=2)", "at least 3"), ("s(x) + s(x, k=4)", "two smooths")],
)
def test_unsupported_smooths_are_refused(right, says):
    with pytest.raises(fs.Error, match=says):
        model_frame(f"y ~ {right}", DATA, smooths=True)


def test_a_frame_pickles_only_what_it_uses():
    data = DATA.assign(note="private remark")
    frame = model_frame("y ~ x + I(k * z)", data, env={"k": 2, "other": "private remark"})
    assert b"private remark" not in pickle.dumps(frame)


def test_chunks_under_a_frozen_design_add_up_to_the_whole():
    data = DATA.assign(w=STEPS % 4, z=DATA.z.mask(STEPS == 2))
    whole = model_frame("y ~ ns(x, 2) + scale(z) + g", data, weights="w")
    chunks = [frozen_frame(whole.design, part, "w") for part in (data[:0], data[:2], data[2:])]
    assert_array_equal(np.vstack([chunk.rows[:] for chunk in chunks]), whole.rows[:])
    assert_array_equal(np.concatenate([chunk.y * chunk.weights for chunk in chunks]), whole.y * whole.weights)


def test_env_gives_constants_functions_and_columns_after_the_data():
    env = {"x": 0, "knots": np.array([4, 8]), "lag": lambda v, by: v.shift(by), "u": STEPS**2, "log": 3}
    got = fs.model_matrix("~ log(x) + ns(x, knots=knots) + lag(x, 1) + u", DATA, env=env)
    spelt = fs.model_matrix("~ log(x) + ns(x, knots=c(4, 8)) + I(x - 1) + I(x^2)", DATA)
    assert_allclose(got, spelt[1:])


def test_a_column_from_env_must_be_in_new_data():
    design = model_frame("y ~ u", DATA, env={"u": STEPS}).design
    assert_array_equal(design.evaluate(DATA)[:][:, 1], STEPS)
    with pytest.raises(fs.Error, match="no column 'u'"):
        design.evaluate(DATA[::-1])


@pytest.mark.parametrize(
    "term",
    ["C(g)", "C(g, Treatment('b'))", "C(g, Treatment(reference=-1))", "C(g, Sum)", "C(g, Sum(omit='a'))"]
    + ["C(g, Helmert)", "C(g, Poly([1, 2, 5]))", "C(g, levels=['c', 'a', 'b'])", "center(x)", "Q('x')"]
    + ["standardize(x)", "standardize(x, ddof=1)", "cr(x, df=4)", "cr(x, df=3, constraints='center')"]
    + ["cc(x, df=3)", "cc(x, df=3, constraints='center')", "cr(x, knots=[4, 6], lower_bound=0)"]
    + ["bs(x, df=5, include_intercept=True)", "np.log(x)", "np.maximum(x, 3)", "np.where(x > 3, z, 0)"]
    + ["I(x % 3 + x // 2)", "I((x > 3) & ~(z > 0))", "I((x - x.mean()) / x.std())", "I((x + z).max() * x)"],
)
def test_patsys_spellings_give_patsys_matrix(term):
    assert_allclose(fs.model_matrix(f"~ {term}", DATA), patsy.dmatrix(term, DATA), atol=1e-12)


def test_colliding_names_stay_as_r_gives_them():
    data = DATA.assign(gb=STEPS, Intercept=DATA.z)
    rows = model_frame("y ~ g + gb + Intercept", data).rows
    assert rows.design.column_names == ("(Intercept)", "gb", "gc", "gb", "Intercept")
    assert_array_equal(patsy.dmatrix(rows.design.design_info(), data), rows[:])


def test_a_factor_keeps_a_slope_for_every_level_whatever_the_order():
    assert list(fs.model_matrix("~ x:z + x:g", DATA)) == ["(Intercept)", "x:z", "x:ga", "x:gb", "x:gc"]


def test_poly_and_mean_skip_missing_values():
    data, formula = DATA.assign(x=DATA.x.mask(STEPS == 2)), "~ poly(x, 2) + I(x - mean(x))"
    assert_allclose(fs.model_matrix(formula, data), fs.model_matrix(formula, data.dropna()))


def test_thousands_of_terms_do_not_overflow_the_stack():
    data = pd.DataFrame(np.eye(2, 1500)).add_prefix("x")
    assert_array_equal(fs.model_matrix("~ . - 1", data), data)
    assert_array_equal(fs.model_matrix(f"~ 0 + I({' + '.join(data)})", data), [[1], [1]])


def test_a_summary_by_a_function_from_env_is_frozen():
    frame = model_frame("y ~ I(x - middle(x))", DATA, env={"middle": np.mean})
    assert_array_equal(frame.design.evaluate(DATA[:2])[:], frame.rows[:2])


def test_the_value_that_made_a_column_text_is_named_though_its_row_is_dropped():
    with pytest.raises(fs.Error, match="row 0 holds 'kg'"):
        model_frame("y ~ x", {"y": ["kg", "1", "2", "3"], "x": [None, 1, 2, 4]})


def test_a_subtracted_variable_does_not_return_through_nesting():
    assert list(fs.model_matrix("~ x %in% (z + y - y)", DATA)) == ["(Intercept)", "x:z"]
