"""Matches ``weights``, and other arguments that have a value for each row, to the rows of some data."""

import re
from collections.abc import Mapping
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

SEQUENCES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def is_column(value: Any, rows: int) -> bool:
    """Whether a value in ``env`` has one entry for each row."""
    return isinstance(value, SEQUENCES) and getattr(value, "ndim", 1) == 1 and len(value) == rows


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
        remedy = "Make it a column of the Dask frame before calling .compute(), and give that column's name."
        raise Error(f"{what} is a Dask Series, and cannot be matched with rows in memory. {remedy}")
    if not isinstance(values, pd.Series):
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(float), np.nan)
        shape = np.shape(values) if hasattr(values, "shape") else np.array(values, dtype=object).shape
        if shape != (len(index),):
            wanted = f"a column's name, or one value for each of the {len(index)} rows"
            given = f"an array of shape {shape}" if shape else repr(values)
            raise Error(f"{what} must be {wanted}, not {given}.")
        return pd.Series(values, index)
    if values.index.equals(index):
        return values
    unaligned = f"{what} cannot be aligned with the data"
    remedy = "To match by position, pass .to_numpy()."
    if not (values.index.is_unique and index.is_unique):
        raise Error(f"{unaligned}, as the labels differ and some repeat. {remedy}")
    comparable = values.index.nlevels == index.nlevels
    positions = values.index.get_indexer(index) if comparable else np.full(len(index), -1)
    if (positions < 0).any():
        raise Error(f"{unaligned}: its index lacks {listing(index[positions < 0])}. {remedy}")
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
            fault = f"row {series.index[wrong][0]} has the {kind} weight {w[wrong][0]:g}"
            remedy = "To leave a row out, give it weight 0."
            raise Error(f"weights must be finite and zero or more, but {fault}. {remedy}")
    return w


def carried(values: pd.Series, old: Table, new: Table) -> pd.Series | None:
    """The values of the old rows, matched to the new rows, or None if the match cannot be confirmed.

    Rows are paired by label. But ``reset_index`` and Polars number any rows from 0, so the columns must
    confirm the pairing in one of three ways: all are unchanged; only one has new values, as a simulated
    response does; or the unchanged columns determine each row's value.
    """
    if not new.index.equals(old.index):
        try:
            places = aligned(pd.Series(np.arange(len(old)), old.index), new.index, "").to_numpy()
        except Error:
            return None
        old, values = old.take(places), values.iloc[places]
    shared = [name for name in old.names if old.names.count(name) == new.names.count(name) == 1]
    same = [name for name in shared if _equal(old.raw(name), new.raw(name))]
    if old.names and not same:
        return None
    changed = [name for name in shared if name not in same]
    replaced = len(changed) == 1 and not new.raw(changed[0]).isin(old.raw(changed[0])).all()
    if changed and not replaced:
        keys = pd.DataFrame({at: old.raw(name).array for at, name in enumerate(same)})
        try:
            if keys.duplicated().sum() > keys.assign(value=values.array).duplicated().sum():
                return None
        except TypeError:  # a column of lists cannot be compared
            return None
    return values.set_axis(new.index)


def _equal(a: pd.Series, b: pd.Series) -> bool:
    a, b = a.reset_index(drop=True), b.reset_index(drop=True)
    if a.dtype != b.dtype:
        a, b = (side.astype(object).where(side.notna(), None) for side in (a, b))
    return a.equals(b)


def for_new_rows(values: Any, old: Table, new: Table, what: str, argument: str) -> Any:
    """A fit's argument, for an update with other data. It is an error if its rows cannot be matched."""
    if values is None or isinstance(values, str):
        return values
    numbered = new.index.equals(pd.RangeIndex(len(new)))
    if isinstance(values, pd.Series) and not (numbered and new.index.isin(old.index).all()):
        return aligned(values, new.index, what)
    found = carried(aligned(values, old.index, what), old, new)
    if found is None:
        raise Error(
            f"{what} gave one value for each row of the old data, and the rows of the new data cannot be "
            f"matched with those. Pass {argument}= again for the new rows, or make the values a column."
        )
    return found if isinstance(values, pd.Series) else found.array


def carried_env(env: Mapping[str, Any], used: tuple[str, ...], old: Table, new: Table) -> dict[str, Any]:
    """The ``env`` of a fit, for an update with other data. An unused array that has no match is dropped."""
    out = {name: value for name, value in env.items() if not is_column(value, len(old))}
    for name in [name for name in env if name not in out and name not in new]:
        try:
            out[name] = for_new_rows(env[name], old, new, f"{name!r} in env", "env")
        except Error:
            if name in used:
                raise
    return out
