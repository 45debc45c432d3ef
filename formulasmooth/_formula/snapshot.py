"""Copies of the user's arrays that share no memory with them, so that later edits change no fit."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._formula.foreign import copy_column, library_of, to_series

# pandas copies separate columns twice, the second time to join them. From this many rows on, it is faster
# to build a new frame from the columns.
_LONG = 20_000


def snapshot(value: Any) -> Any:
    """A copy of an array, Series, frame, index or list. Any other value is returned as it is."""
    if library_of(value) in ("polars", "pyarrow") and type(value).__name__.endswith(("Series", "Array")):
        return to_series(copy_column(value)).array
    if isinstance(value, pd.Series):  # without its attrs, which are those of the whole frame
        return pd.Series(snapshot(value.array), snapshot(value.index), value.dtype, copy=False)
    if isinstance(value, pd.DataFrame):
        return snapshot_frame(value)
    if isinstance(value, list) and value and isinstance(value[0], list):
        return list(map(snapshot, value))
    if isinstance(value, pd.Index):
        if isinstance(value.dtype, pd.ArrowDtype):
            return pd.Index(snapshot(value.array), name=value.name)
        return value.copy(deep=True)
    if isinstance(value, pd.api.extensions.ExtensionArray):
        if not isinstance(value.dtype, pd.ArrowDtype):
            return value.copy()
        # pandas assumes that Arrow's memory is immutable, and never copies it.
        column = value.__arrow_array__()
        if "string_view" in str(column.type):  # pandas cannot take rows of these
            return to_series(column).array
        return pd.arrays.ArrowExtensionArray(copy_column(column))
    return copy.copy(value) if isinstance(value, np.ndarray | list | set) else value


def snapshot_weights(weights: Any) -> Any:
    """A copy of the ``weights`` argument, which may also be an iterator or another library's array."""
    if isinstance(weights, Iterator):
        return list(weights)
    taken = snapshot(weights)
    return copy.copy(weights) if taken is weights else taken


def snapshot_frame(frame: pd.DataFrame) -> pd.DataFrame:
    """A copy of a frame and of its index."""
    if len(frame) < _LONG:
        out = frame.copy()
    else:
        columns = dict(enumerate(column for _, column in frame.items()))
        out = pd.DataFrame(columns, frame.index, copy=True)
        out.columns, out.attrs = frame.columns, copy.deepcopy(frame.attrs)
    for position, dtype in enumerate(out.dtypes.tolist()):
        if isinstance(dtype, pd.ArrowDtype):
            out.isetitem(position, snapshot(out.iloc[:, position].array))
    if not isinstance(frame.index, pd.RangeIndex):
        out.index = snapshot(frame.index)
    return out
