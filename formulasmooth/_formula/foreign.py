"""Copies of the user's columns that share no memory with them, whichever library holds them."""

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._formula.values import collation_key

_NAMELESS_INDEX = "__index_level_"  # how pandas names the column in which it stores an index without a name
# pandas copies separate columns twice, the second time to join them. From this many rows on, it is faster
# to build a new frame from the columns.
_LONG = 20_000


def library_of(value: Any) -> str:
    """The package that defines the value's type."""
    return type(value).__module__.partition(".")[0].removesuffix("_expr")


def arrow_columns(table: Any) -> tuple[tuple[str, ...], list[Any], pd.Index]:
    """The names, columns and row labels. An index that pandas stored as columns is not a predictor."""
    stored = (table.schema.pandas_metadata or {}).get("index_columns", [])
    names = table.column_names
    labels = [name for name in names if name in stored or name.startswith(_NAMELESS_INDEX)]
    index = table.select(labels).to_pandas().index if stored or labels else pd.RangeIndex(table.num_rows)
    kept = [position for position, name in enumerate(names) if name not in labels]
    return tuple(names[at] for at in kept), [table.column(at) for at in kept], index


def polars_columns(frame: Any) -> tuple[tuple[str, ...], list[Any], pd.Index]:
    """The names, columns and row labels. A nameless index that pandas stored is left out."""
    names = tuple(name for name in frame.columns if not name.startswith(_NAMELESS_INDEX))
    return names, list(map(frame.get_column, names)), pd.RangeIndex(frame.height)


def copy_column(column: Any) -> Any:
    """A deep copy of a column. Only numbers, times and codes can share memory with a NumPy array."""
    if library_of(column) == "polars":
        shares = column.dtype.is_numeric() or column.dtype.is_temporal() or column.dtype.is_nested()
        # Polars has no deep copy, but appending a row and rechunking forces it to allocate new memory.
        return column.clone().append(column[:1]).rechunk()[: len(column)] if shares else column.clone()
    import pyarrow

    if not (pyarrow.types.is_primitive(column.type) or pyarrow.types.is_dictionary(column.type)):
        return column
    chunks = column.chunks if isinstance(column, pyarrow.ChunkedArray) else [column]
    return pyarrow.chunked_array([pyarrow.concat_arrays([chunk]) for chunk in chunks], column.type)


def to_series(column: Any) -> pd.Series:
    """A Polars or Arrow column in pandas, on the default index."""
    if library_of(column) == "polars":
        return _from_polars(column)
    import pyarrow

    kind = column.type
    if pyarrow.types.is_dictionary(kind):  # Polars writes unsigned codes, and pandas takes signed ones
        column = column.cast(pyarrow.dictionary(pyarrow.int64(), kind.value_type, kind.ordered))
    return column.to_pandas()


def _from_polars(column: Any) -> pd.Series:
    import polars

    dtype = column.dtype
    if dtype in (polars.String, polars.Categorical, polars.Enum):
        return _from_polars_labels(column)
    if dtype.is_nested():
        return pd.Series(column.to_list(), dtype=object)
    if dtype.is_integer() and str(dtype).endswith("128"):  # NumPy has no integers this wide
        narrow = column.cast(polars.Int64, strict=False)
        column = narrow if narrow.null_count() == column.null_count() else column.cast(polars.Float64)
    series = pd.Series(column.to_numpy(), copy=False)
    zone = getattr(dtype, "time_zone", None)
    return series.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else series


def _from_polars_labels(column: Any) -> pd.Series:
    """Text goes through codes, so that Python makes one string for each level and not for each row."""
    import polars

    dtype = column.dtype
    if dtype != polars.Enum:
        column = column.cast(polars.String)
        levels = column.drop_nulls().unique().to_list()
        if dtype == polars.Categorical:  # its codes follow the order of the rows, which means nothing
            levels.sort(key=collation_key)
        column = column.cast(polars.Enum(levels))
    codes = column.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
    categories = pd.Index(column.dtype.categories.to_list())
    if dtype == polars.String:
        return pd.Series(categories.array.take(codes, allow_fill=True), dtype=categories.dtype)
    return pd.Series(pd.Categorical.from_codes(codes, categories, ordered=dtype == polars.Enum))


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
