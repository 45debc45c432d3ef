"""Keeps hidden data out of a pickle: pandas can retain values from rows that a fit was never given."""

import io
import pickle
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._formula.foreign import library_of, to_series

_CONTAINERS = (dict, list, tuple)


def without_remnants(state: dict[str, Any], scales: Collection[str], whole: type) -> dict[str, Any]:
    """A copy of a fit's state in which every pandas object, however deep, holds only its visible values.

    The columns named in ``scales`` keep their unused categories. Instances of ``whole`` are not entered.
    Pickle itself walks the package's objects, and every other object is passed by reference.
    """
    outside: dict[int, tuple[Any, Any]] = {}  # each object stays alive, so that its id is not used again

    class Writer(pickle.Pickler):
        def persistent_id(self, obj: Any) -> int | None:
            own = library_of(obj) == "formulasmooth" and not isinstance(obj, whole)
            if own or type(obj) in _CONTAINERS:
                return None
            if id(obj) not in outside:
                outside[id(obj)] = obj, _visible(obj, scales)
            return id(obj)

    class Reader(pickle.Unpickler):
        def persistent_load(self, pid: int) -> Any:
            return outside[pid][1]

    stream = io.BytesIO()
    Writer(stream).dump(state)
    stream.seek(0)
    return Reader(stream).load()


def _visible(value: Any, scales: Collection[str] = ()) -> Any:
    if isinstance(value, pd.DataFrame):
        columns = {
            position: column.array if str(name) in scales else _visible(column.array)
            for position, (name, column) in enumerate(value.items())
        }
        dtypes = {at: object for at, dtype in enumerate(value.dtypes) if dtype == np.dtype(object)}
        frame = pd.DataFrame(columns, pd.RangeIndex(len(value)), copy=False).astype(dtypes)
        return frame.set_axis(_visible(value.index)).set_axis(_visible(value.columns), axis=1)
    if isinstance(value, pd.Series):
        array = _visible(value.array)
        return pd.Series(array, _visible(value.index), array.dtype, value.name, copy=False)
    if isinstance(value, pd.MultiIndex):
        used = value.remove_unused_levels()
        return pd.MultiIndex([_visible(level) for level in used.levels], used.codes, names=used.names)
    if isinstance(value, pd.Index):
        array = value if isinstance(value.dtype, np.dtype) else value.array
        visible = array if array is value else _visible(array)
        return value if visible is array else pd.Index(visible, name=value.name)
    if isinstance(value, pd.Categorical):
        return value.remove_unused_categories()
    if isinstance(value, pd.api.extensions.ExtensionArray):
        return _visible_array(value)
    return value


def _visible_array(array: Any) -> Any:
    """Nullable and Arrow arrays keep values under their mask, and an Arrow slice keeps its buffer."""
    if isinstance(array.dtype, pd.ArrowDtype) and str(array.dtype).startswith("dictionary"):
        return _visible(to_series(array.__arrow_array__()).array)
    if isinstance(array, pd.arrays.NumpyExtensionArray | pd.arrays.DatetimeArray | pd.arrays.TimedeltaArray):
        return array
    return array.take(np.where(array.isna(), -1, np.arange(len(array))), allow_fill=True)
