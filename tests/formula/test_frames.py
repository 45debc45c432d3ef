"""Polars and Arrow frames and dicts of arrays give what pandas gives, in every model function."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import formulasmooth as fs

KINDS = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "dict": lambda frame: {name: column.to_numpy() for name, column in frame.items()},
}
CALLS = {
    "lm": ("y ~ x + g + flag + day", {}),
    "ridge": ("y ~ x + g", {"penalty": 2}),
    "knn": ("y ~ x + g", {"k": 5}),
    "locpoly": ("y ~ x", {"bandwidth": 1}),
    "loess": ("y ~ x", {}),
    "smooth_spline": ("y ~ x", {"penalty": 0.01}),
    "gam": ("y ~ s(x) + g", {}),
    "glm": ("flag ~ x + g", {}),
    "classify": ("g ~ x + z", {"method": "lda"}),
    "density": ("~ x", {}),
}


@pytest.fixture(scope="module")
def small():
    """A column of each type, with missing values and some zero weights."""
    rng, n = np.random.default_rng(3), 120
    d = pd.DataFrame({"x": rng.uniform(1, 10, n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    d["g"], d["flag"] = rng.choice(["b", "A", "c", "d"], n), rng.random(n) < 0.4
    d["k"], d["firm"] = rng.integers(0, 4, n), rng.integers(0, 25, n)
    d["day"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 400, n), unit="D")
    d["y"] = np.sin(d["x"]) + d["z"] * d["k"] + (d["g"] == "c") + rng.normal(size=n) * d["x"] / 5
    d.loc[40:45, "y"] = d.loc[[3, 70, 99], "x"] = d.loc[8, "w"] = np.nan
    d.loc[[20, 81], "w"] = 0
    return d


@pytest.mark.parametrize("model", CALLS)
def test_every_model_fits_and_predicts_on_every_kind_of_frame(model, small):
    formula, options = CALLS[model]
    expected = getattr(fs, model)(formula, small, weights="w", **options)
    for convert in KINDS.values():
        fit = getattr(fs, model)(formula, convert(small), weights="w", **options)
        assert str(fit.summary()) == str(expected.summary())
        back = pickle.loads(pickle.dumps(fit)).update()
        assert_series_equal(back.predict(convert(small)), expected.predict(small), check_dtype=False)
        if hasattr(expected, "augment"):
            assert_frame_equal(fit.augment(), expected.augment(), check_dtype=False)


@pytest.mark.parametrize("kind", KINDS)
def test_functions_of_a_fit_work_on_every_kind_of_frame(kind, small):
    formula, other = "y ~ x + g + z", KINDS[kind](small)
    assert_frame_equal(fs.model_matrix(formula, other), fs.model_matrix(formula, small))
    for table in (
        lambda fit: fs.cross_validate(fit).to_frame(),
        lambda fit: fs.step(fit).tidy(cluster="firm"),
    ):
        assert_frame_equal(table(fs.lm(formula, other)), table(fs.lm(formula, small)))


def test_columns_that_the_formula_does_not_name_are_not_converted(small, monkeypatch):
    converted, convert = set(), pl.Series.to_numpy
    monkeypatch.setattr(pl.Series, "to_numpy", lambda self: converted.add(self.name) or convert(self))
    fs.lm("y ~ x", pl.from_pandas(small)).summary()
    assert converted == {"y", "x"}


@pytest.mark.parametrize("keys", [["id"], ["id", "visit"]])
def test_the_index_that_pandas_stores_in_an_arrow_table_labels_the_rows(keys, small):
    data = small[["y", "x"]].assign(id=small.index[::-1] * 2, visit=1)[[*keys, "y", "x"]].set_index(keys)
    assert_series_equal(*(fs.lm("y ~ .", d).fitted for d in (pa.Table.from_pandas(data), data)))


def test_a_stored_index_is_no_predictor_in_polars_either(small):
    stored = pa.Table.from_pandas(small[["y", "x"]], preserve_index=True)
    assert fs.lm("y ~ .", pl.from_arrow(stored)).coef.index.tolist() == ["(Intercept)", "x"]


def test_string_views_and_wide_integers_are_read(small):
    data = small[["y", "x", "g"]].assign(k=small.index % 7, g=small.g.astype(str))
    views = pa.table(pl.from_pandas(data))
    views = views.set_column(2, "g", pa.array(views["g"].to_pylist(), pa.string_view()))
    others = [
        views,
        pa.table(pl.from_pandas(data).cast({"g": pl.Categorical})),
        views.to_pandas(types_mapper=pd.ArrowDtype),
        pl.from_pandas(data).cast({"k": pl.Int128}),
    ]
    expected = fs.cross_validate(fs.lm("y ~ .", data))
    for other in others:
        fit = fs.lm("y ~ .", other)
        assert_series_equal(fs.cross_validate(fit), expected)
        assert_series_equal(fit.predict(other).loc[fit.fitted.index], fit.fitted, check_names=False)


def test_polars_needs_no_pyarrow():
    code = """
import sys
sys.modules["pyarrow"] = None
import datetime, pickle, polars as pl, formulasmooth as fs
day = [datetime.date(2024, 1, k * k % 28 + 1) for k in range(9)]
data = pl.DataFrame({"x": [*range(8), None], "g": [*"abbaabab", None], "day": day})
data = data.with_columns(y=2 * pl.col("x") + 3 * (pl.col("g") == "b"))
for dtype in (pl.String, pl.Categorical):
    fit = pickle.loads(pickle.dumps(fs.lm("y ~ x + g + day", data.cast({"g": dtype}))))
    print(fit.coef[["x", "gb"]].round(6).tolist(), fit.nobs)
"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert printed.splitlines() == ["[2.0, 3.0] 8"] * 2


def test_a_lazy_polars_frame_is_not_collected(small):
    with pytest.raises(fs.Error, match=r"call \.collect\(\)"):
        fs.lm("y ~ x", pl.from_pandas(small).lazy())


def test_the_extras_are_not_needed_and_a_missing_one_says_how_to_install_it():
    code = """
import sys
sys.modules.update(dict.fromkeys(["dask", "distributed", "polars", "pyarrow", "sklearn"]))
import formulasmooth as fs
print(fs.lm("dist ~ speed", fs.datasets.load("cars")).summary())
try:
    import formulasmooth.sklearn
except fs.Error as error:
    print(error)
"""
    printed = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    assert "3.9324" in printed
    assert 'pip install ".[sklearn]"' in printed
