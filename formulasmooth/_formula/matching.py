"""Matches weights and ``env`` arrays, which have one value per row, to the rows of other data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error
from formulasmooth._formula.env import is_column
from formulasmooth._formula.table import Table
from formulasmooth._formula.weights import aligned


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


def _for_new_rows(values: Any, old: Table, new: Table, what: str, argument: str) -> Any:
    """An array or a Series of the fit, for other data. It is an error if the rows cannot be matched."""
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


def carried_weights(weights: Any, old: Table, new: Table) -> Any:
    """The ``weights`` of a fit, for an update with other data."""
    if weights is None or isinstance(weights, str):
        return weights
    return _for_new_rows(weights, old, new, "weights", "weights")


def carried_env(env: Mapping[str, Any], used: tuple[str, ...], old: Table, new: Table) -> dict[str, Any]:
    """The ``env`` of a fit, for an update with other data. An unused array that has no match is dropped."""
    out = dict(env)
    for name, value in env.items():
        if not is_column(value, len(old)):
            continue
        del out[name]
        if name in new:
            continue
        try:
            out[name] = _for_new_rows(value, old, new, f"{name!r} in env", "env")
        except Error:
            if name in used:
                raise
    return out
