"""Polars and Arrow frames and dicts of arrays give what pandas gives, in every model function."""

import pickle
import subprocess
import sys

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
def small(data):
    return data.iloc[::5].reset_index(drop=True)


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
    converted, convert = set(), pl.Series.to_pandas
    monkeypatch.setattr(pl.Series, "to_pandas", lambda self: converted.add(self.name) or convert(self))
    fs.lm("y ~ x", pl.from_pandas(small)).summary()
    assert converted == {"y", "x"}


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
