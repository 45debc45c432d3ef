"""Model matrices, names and updated formulas equal R's."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from support import reference

import formulasmooth as fs
from formulasmooth._formula import model_frame, update_formula

R = reference("formulas")


def frame(columns):
    data = pd.DataFrame(columns)
    return data.assign(
        f=pd.Categorical(data.f, ["r", "unused", "p", "q"]),
        dose=pd.Categorical(data.dose, ["low", "mid", "high"], ordered=True),
    )


DATA, NEW = frame(R["data"]), frame(R["new"])


def digest(matrix):
    rows = np.arange(1, len(matrix) + 1)
    return (np.transpose(matrix) @ np.column_stack([np.sin(rows), np.sqrt(rows)])).ravel()


def rows_of(formula):
    return model_frame(formula, DATA, response="ignored").rows


def assert_equals_r(case):
    rows = rows_of(case["formula"])
    assert list(rows.design.column_names) == case["names"], case["formula"]
    assert len(rows) == case["rows"], case["formula"]
    assert_allclose(digest(rows[:]), case["digest"], rtol=1e-8, atol=1e-9, err_msg=case["formula"])
    return rows


@pytest.mark.parametrize("case", R["chosen"], ids=lambda case: case["formula"])
def test_chosen_formula_gives_rs_matrix_at_the_fit_and_beyond_its_range(case):
    rows = assert_equals_r(case)
    if "new" in case:
        assert_allclose(digest(rows.design.evaluate(NEW)[:]), case["new"], rtol=1e-8, atol=1e-9)
    few = rows.design.evaluate(DATA.loc[rows.index[[5, 2]]])
    assert_allclose(few[:], rows[[5, 2]], atol=1e-12)
    assert rows.design.evaluate(DATA[:0])[:].shape == (0, rows.shape[1])


def test_random_formulas_give_rs_matrix():
    cases = [case for case in R["random"] if not case["departs"]]
    assert len(cases) >= 500
    for case in cases:
        assert_equals_r(case)


def test_where_r_loses_columns_the_matrix_has_more():
    cases = [case for case in R["random"] if case["departs"]]
    assert cases
    for case in cases:
        rows = rows_of(case["formula"])
        names = list(rows.design.column_names)
        assert set(names) > set(case["names"]), case["formula"]
        shared = rows[:][:, [names.index(name) for name in case["names"]]]
        assert_allclose(digest(shared), case["digest"], rtol=1e-8, atol=1e-9, err_msg=case["formula"])


def test_the_fast_fill_equals_patsys_matrix(monkeypatch):
    monkeypatch.setattr("formulasmooth._formula.design.PATSY_ROWS", -1)
    for case in R["chosen"] + R["random"]:
        rows = rows_of(case["formula"])
        expected = rows.patsy_matrix
        assert_allclose(rows[:], expected, rtol=1e-14, err_msg=case["formula"])
        out = np.full((7, rows.shape[1] + 1), np.nan, order="F")
        rows.fill(slice(3, 10), out[:, :-1])
        assert_allclose(out[:, :-1], expected[3:10], rtol=1e-14)


@pytest.mark.parametrize("case", R["updates"], ids=lambda case: f"{case['old']} | {case['change']}")
def test_update_writes_what_r_writes(case):
    assert update_formula(model_frame(case["old"], DATA).design, case["change"]) == case["new"]


def test_text_sorts_as_in_rs_english_locale():
    matrix = fs.model_matrix("~ 0 + factor(g)", {"g": sorted(R["sorted"])})
    levels = [name.removeprefix("factor(g)") for name in matrix]
    assert levels == [level for level in R["sorted"] if level != " z"]  # here, " z" is "z"


def test_numbers_are_labelled_as_in_r():
    values = [float(text) for text in R["numbers"]["values"]]
    matrix = fs.model_matrix("~ 0 + factor(x)", {"x": values})
    assert [name.removeprefix("factor(x)") for name in matrix.idxmax(axis=1)] == R["numbers"]["labels"]
