"""Reads the ``weights`` argument, and others that have a value for each row."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector, listing
from formulasmooth._formula.columns import read_column
from formulasmooth._formula.foreign import library_of
from formulasmooth._formula.table import Table
from formulasmooth._formula.untidy import refuse_unparsed
from formulasmooth._formula.values import Factor, Times, numbers


def is_dask(value: Any, kind: str) -> bool:
    """Whether this is Dask's class of that name. Asking does not import Dask."""
    return library_of(value) == "dask" and type(value).__name__ == kind


@dataclass(frozen=True, repr=False)
class LazyColumn:
    """A Dask Series given as an argument, which a call shows in a few words."""

    series: Any

    @classmethod
    def of(cls, value: Any) -> Any:
        """Any other value is returned as it is."""
        return cls(value.copy()) if is_dask(value, "Series") else value

    def __repr__(self) -> str:
        return "<Dask Series>"

    def __copy__(self) -> "LazyColumn":
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {"series": None}  # for the same reason as a whole frame


def aligned(values: Any, index: pd.Index, what: str) -> pd.Series:
    """One value for each row: a Series by its labels, and anything else by position."""
    if isinstance(LazyColumn.of(values), LazyColumn):
        raise Error(
            f"{what} is a Dask Series, and cannot be matched with rows in memory. Make it a column of the "
            "Dask frame before calling .compute(), and give that column's name."
        )
    if not isinstance(values, pd.Series):
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        shape = np.shape(values) if hasattr(values, "shape") else np.array(values, dtype=object).shape
        if shape != (len(index),):
            raise Error(
                f"{what} must be a column's name, or one value for each of the {len(index)} rows, "
                f"not {f'an array of shape {shape}' if shape else repr(values)}."
            )
        return pd.Series(values, index)
    if values.index.equals(index):
        return values
    by_position = "To match by position, pass .to_numpy()."
    if not (values.index.is_unique and index.is_unique):
        raise Error(
            f"{what} cannot be aligned with the data, as the labels differ and some repeat. {by_position}"
        )
    comparable = values.index.nlevels == index.nlevels
    positions = values.index.get_indexer(index) if comparable else np.full(len(index), -1)
    if (positions < 0).any():
        lacking = listing(index[positions < 0])
        raise Error(f"{what} cannot be aligned with the data: its index lacks {lacking}. {by_position}")
    return values.iloc[positions]


def read_weights(weights: Any, table: Table) -> Vector:
    """A weight for every row of the table, with NaN where it is missing."""
    if isinstance(weights, str):
        if weights not in table and re.search(r"[-+*/^()]", weights):
            raise Error(
                f"weights={weights!r} is not the name of a column, and it is not evaluated as a formula "
                'is. Pass the values, as in weights=1 / data["x"], or add them to the data as a column.'
            )
        return as_weights(table.raw(weights), weights)
    return as_weights(aligned(weights, table.index, "weights"), "weights")


def as_weights(series: pd.Series, name: str) -> Vector:
    """The values as floats, if none is negative or infinite."""
    value = read_column(series, name)
    if isinstance(value, Factor):
        refuse_unparsed(value, series.index)
    if isinstance(value, Times) or (isinstance(value, Factor) and value.kind != "logical"):
        raise Error(f"weights must be numbers, but {name!r} has dtype {series.dtype}.")
    w = numbers(value).copy()
    for wrong, kind in ((w < 0, "negative"), (np.isinf(w), "infinite")):
        if wrong.any():
            row = wrong.argmax()
            raise Error(
                f"weights must be finite and zero or more, but row {series.index[row]} has the {kind} "
                f"weight {w[row]:g}. To leave a row out, give it weight 0."
            )
    return w
