"""Every dtype and every kind of frame gives the same matrix, at the fit and on new data."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import formulasmooth as fs
from formulasmooth._formula import Table, model_frame

X = pd.Series([1, 2, None, 100, 7], dtype=float)
DAYS = pd.Timestamp("1970-01-01") + pd.to_timedelta(X, "D")
TEXT = pd.Series(["b", "a", None, "c", "a"], dtype=object)
DATA = pd.DataFrame({"y": [1.0, 3, 2, 5, 4], "x": X, "g": TEXT})


def design(formula, **columns):
    return model_frame(formula, columns, response="none").design


@pytest.mark.parametrize(
    "x",
    [
        *(X.astype(dtype) for dtype in ["float16", "float32", "Int8", "UInt8", "Float32", "object"]),
        *(X.astype(dtype) for dtype in ["int8[pyarrow]", "double[pyarrow]", "Sparse[float]"]),
        X.astype("Int64").astype(object),
        X.map(Decimal),
        pd.Series([Decimal(1), 2, pd.NA, 100.0, np.int8(7)]),
        X.map(Decimal, na_action="ignore").astype(pd.ArrowDtype(pa.decimal128(5, 1))),
        *(DAYS.dt.as_unit(unit) for unit in ["s", "ms", "us", "ns"]),
        DAYS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        DAYS.dt.date,
        DAYS.astype(object),
        DAYS.dt.to_period("D"),
        DAYS.astype("timestamp[us][pyarrow]"),
        DAYS.astype("date32[pyarrow]"),
        pd.to_timedelta(X, "D"),
        pd.to_timedelta(X, "D").astype(object),
        pd.to_timedelta(X, "D").astype("duration[s][pyarrow]"),
    ],
    ids=lambda x: str(x.dtype),
)
def test_numbers_and_times_of_any_dtype_become_float64(x):
    matrix = fs.model_matrix("~ 0 + I(x^9) + I(x > 5)", {"x": x})
    assert list(matrix.index) == [0, 1, 3, 4]
    assert_allclose(matrix, np.column_stack([X**9, X <= 5, X > 5])[[0, 1, 3, 4]], rtol=1e-14)


@pytest.mark.parametrize(
    "dtype",
    ["object", "string[python]", "string[pyarrow]", "category", pd.ArrowDtype(pa.string())]
    + [pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))],
    ids=str,
)
def test_text_of_any_dtype_becomes_a_factor(dtype):
    matrix = fs.model_matrix("~ 0 + g", {"g": TEXT.sort_values().astype(dtype)})
    assert matrix.idxmax(axis=1).to_dict() == {0: "gb", 1: "ga", 3: "gc", 4: "ga"}


@pytest.mark.parametrize("dtype", ["object", "boolean", "bool[pyarrow]"])
def test_booleans_keep_their_gaps(dtype):
    matrix = fs.model_matrix("~ b", {"b": pd.Series([True, None, False], dtype=dtype)})
    assert matrix["bTRUE"].to_dict() == {0: 1, 2: 0}


@pytest.mark.parametrize("x", [[1j, 2j], [[1], [2]], [{}, {}]])
def test_values_that_are_not_numbers_or_labels_are_refused(x):
    with pytest.raises(fs.Error, match="Column 'x'"):
        fs.model_matrix("~ x", pd.DataFrame({"x": x}))


@pytest.mark.parametrize(
    "data",
    [pl.from_pandas(DATA), pa.table(DATA), pa.record_batch(DATA), DATA.to_dict("list")]
    + [pl.from_pandas(DATA).cast({"g": pl.Categorical})],
)
def test_other_frames_give_the_pandas_matrix(data):
    expected = fs.model_matrix("y ~ x * g", DATA)
    pd.testing.assert_frame_equal(fs.model_matrix("y ~ x * g", data), expected)
    assert_array_equal(model_frame("y ~ x * g", DATA).design.evaluate(data)[:], expected)
    part = pickle.loads(pickle.dumps(Table.of(data).select(["x"]).take(np.array([4, 0]))))
    assert part.to_pandas().to_dict() == {"x": {4: 7, 0: 1}}


def test_an_arrow_table_keeps_the_labels_that_pandas_wrote():
    labelled = DATA.set_axis(list("pqrst"))
    pd.testing.assert_frame_equal(
        fs.model_matrix("y ~ .", pa.table(labelled)), fs.model_matrix("y ~ .", labelled)
    )


def test_lazy_frames_are_refused_and_never_collected():
    import dask.dataframe as dd

    for lazy, remedy in [(pl.from_pandas(DATA).lazy(), "collect"), (dd.from_pandas(DATA, 2), "compute")]:
        with pytest.raises(fs.Error, match=f"cannot run on partitions.*{remedy}"):
            Table.of(lazy)


def test_names_that_are_not_text_are_read_as_text():
    assert list(fs.model_matrix("`0` ~ .", pd.DataFrame(np.eye(3)))) == ["(Intercept)", "`1`", "`2`"]


def test_duplicate_names_are_refused_only_if_used():
    data = DATA.set_axis(["y", "x", "x"], axis=1)
    assert fs.model_matrix("~ y", data).shape == (5, 2)
    with pytest.raises(fs.Error, match="2 columns are named 'x'"):
        fs.model_matrix("y ~ .", data)


@pytest.mark.parametrize(
    ("formula", "data", "says"),
    [
        (DATA, "y ~ x", "formula comes first"),
        ("y ~ x", np.eye(2), "not ndarray"),
        ("y ~ x", {"y": [1], "x": [1, 2]}, "one length"),
        ("y ~ x", pd.concat({"a": DATA}, axis=1), "several levels"),
    ],
)
def test_data_of_the_wrong_shape_is_refused(formula, data, says):
    with pytest.raises(fs.Error, match=says):
        fs.model_matrix(formula, data)


@pytest.mark.parametrize(
    ("term", "fitted", "new", "expected"),
    [
        ("v", pd.Categorical(list("cab"), list("cab")), pd.Categorical(["b"], list("zb")), [0, 1]),
        ("v", pd.Categorical([4, 6, 8]), [6.0], [1, 0]),
        ("factor(v)", [4, 6, 8], ["8"], [0, 1]),
        ("factor(v)", ["4", "6", "8"], [8], [0, 1]),
        ("as.numeric(v)", pd.Categorical(list("cab"), list("cab")), ["b"], [3]),
        ("I(v > 'hi')", pd.Categorical(["lo", "hi"], ["lo", "hi"], ordered=True), ["lo"], [0]),
        ("v", [True, False], [1], [1]),
        ("v", [1.0, 2.0], pd.Categorical([5]), [5]),
        ("v", DAYS, ["1970-01-03 12:00"], [2.5]),
        ("v", DAYS, [datetime.date(1970, 1, 3)], [2]),
        ("I(v > '1970-01-05')", DAYS, DAYS[3:4], [1]),
    ],
)
def test_new_data_may_have_another_dtype_or_other_levels(term, fitted, new, expected):
    fit = design(f"~ {term}", v=fitted)
    assert_array_equal(fit.evaluate({"v": new})[:], [[1, *expected]])
    assert len(fit.evaluate({"v": [None]})) == 0


@pytest.mark.parametrize(
    ("term", "fitted", "new", "says"),
    [
        ("v", list("ab"), {"v": ["c"]}, "new level 'c'"),
        ("factor(v)", [1, 2], {"v": [3]}, "new level '3'"),
        ("v", [1, 2], {"V": [1]}, "no column 'v'.*Did you mean V"),
        ("v", [1, 2], {"v": ["many"]}, "held numbers.*'many'"),
        ("v", [1, 2], {"v": [np.inf]}, "infinite"),
        ("v", DAYS, {"v": [3]}, "held dates"),
        ("v", DAYS.dt.tz_localize("UTC"), {"v": DAYS}, "time zone"),
    ],
)
def test_new_data_that_does_not_match_is_refused(term, fitted, new, says):
    with pytest.raises(fs.Error, match=says):
        design(f"~ {term}", v=fitted).evaluate(new)


@pytest.mark.parametrize(
    ("values", "says"),
    [
        (["1", "2", "?", "4"], r"3 of its 4 values are numbers; row 2 holds '\?'"),
        (["1", "2", "3", ""], "row 3 holds ''"),
        ([1, 2.5, "n/a", 4], "'n/a'"),
        (["1,5", "2,5", "3"], "'1,5'.*\n.*decimal="),
        (["1,200", "13,000.5", "7"], "thousands="),
        (["$5", "-$6.50", "(7.00)"], r"'\$5'"),
        (["5 €", "1 200 €"], "numbers"),
        (["5%", "12.5 %"], "numbers"),
        ([f"{i}.5 mm" for i in range(12)], "'0.5 mm'"),
        (["-"] * 30 + [str(i) for i in range(12)], "'-'"),
        *(([text, text, "soon"], "dates") for text in ["2024-03-01", "1/3/24", "01.03.2024", "1 Mar 2024"]),
        *(([text, text, "soon"], "dates") for text in ["March 1, 2024", "2024-03-01T10:00:00Z", "10:30"]),
    ],
)
def test_text_that_is_mostly_numbers_or_dates_is_refused_unless_in_factor(values, says):
    data = {"u": pd.Series(values, dtype=object)}
    for formula in ["~ u", "~ log(u)", "~ poly(u, 1)", "~ I(u > 1)"]:
        with pytest.raises(fs.Error, match=says):
            fs.model_matrix(formula, data)
    assert fs.model_matrix("~ factor(u)", data).shape[1] == len(set(values))


@pytest.mark.parametrize(
    "values", [["18-24", "25-34", "65+"], ["Q1", "Q2"], ["1st", "2nd"], ["May", "June"], ["5 mg", "10 mg"]]
)
def test_labels_with_digits_or_months_are_still_groups(values):
    assert fs.model_matrix("~ u", {"u": values}).shape[1] == len(values)


@pytest.mark.parametrize("cell", ["14.6 9", "14 69", "1.2.3", "1,2,3"])
def test_a_cell_of_several_numbers_is_not_counted_as_a_number(cell):
    with pytest.raises(fs.Error, match=f"3 of its 4 values are numbers; row 1 holds '{cell}'"):
        fs.model_matrix("~ u", {"u": ["1.5", cell, "2.5", "3"]})


@pytest.mark.parametrize("cell", ["1 234,5", "1,234,567.8", "12,34,567", "1'234", "1.234,50"])
def test_grouped_digits_are_counted_as_a_number(cell):
    with pytest.raises(fs.Error, match="4 of its 4 values are numbers"):
        fs.model_matrix("~ u", {"u": ["1.5", cell, "2.5", "3"]})


@pytest.mark.parametrize(
    "term", ["I(u > 0.1)", "I(0.7 == u)", "I(u %in% c(0.1, 0.7))", "cut(u, c(0, 0.1, 1))"]
)
def test_a_float32_equals_the_number_that_was_typed(term):
    data = pd.DataFrame({"u": [0.05, 0.1, 0.3, 0.7]})
    assert fs.model_matrix(f"~ {term}", data.astype("float32")).equals(fs.model_matrix(f"~ {term}", data))


def test_spaces_around_a_name_are_named_as_the_cause():
    with pytest.raises(fs.Error, match="Remove the spaces around the names"):
        fs.model_matrix("~ u", {" u": [1, 2]})
