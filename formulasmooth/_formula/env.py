"""The user's own constants and functions, given as ``env=``."""

import datetime
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._errors import Error
from formulasmooth._formula.columns import read_column
from formulasmooth._formula.values import PER_ROW, Basis, Factor, Times, basis, numbers
from formulasmooth._formula.weights import aligned

_SEQUENCES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)


def used_names(env: Any, names: Iterable[str]) -> dict[str, Any]:
    """A snapshot of the part of ``env`` that a formula names."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise Error(f"env must be a dict of names and values, such as {{'k': 3}}, not {type(env).__name__}.")
    used = {name: env[name] for name in names if name in env}
    return {name: copy(value) if isinstance(value, _SEQUENCES) else value for name, value in used.items()}


def is_column(value: Any, rows: int) -> bool:
    """Whether a value in ``env`` has one entry for each row."""
    return isinstance(value, _SEQUENCES) and getattr(value, "ndim", 1) == 1 and len(value) == rows


def constant(value: Any, name: str) -> Any:
    """A Python object as a formula's constant."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, (*_SEQUENCES, set, frozenset)) and getattr(value, "ndim", 1) == 1:
        return tuple(_scalar(item, name) for item in value)
    return None if value is None else _scalar(value, name)


def _scalar(value: Any, name: str) -> Any:
    if isinstance(value, str):
        return str(value)
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return float(numbers(read_column(pd.Series([value]), name))[0])
    if isinstance(value, Real | Decimal):
        return float(value)
    raise Error(
        f"{name} is a {type(value).__name__}, which a formula cannot use as a value. "
        "It can use numbers, text, dates and flat lists of them. Put anything else in the data, as columns."
    )


def call_own(
    name: str,
    function: Callable[..., Any],
    keywords: Sequence[str | None],
    args: Sequence[Any],
    index: pd.Index,
) -> Any:
    """Call a function from ``env``. It gets each column as a Series of its own."""
    given = [(keyword, _to_python(arg, index)) for keyword, arg in zip(keywords, args, strict=True)]
    try:
        result = function(*(arg for key, arg in given if not key), **{key: arg for key, arg in given if key})
    except Exception as error:
        if not len(index):  # an empty partition has nothing to compute, and np.vectorize refuses it
            return np.empty(0)
        raise Error(f"{name}() from env raised {type(error).__name__}: {error}") from error
    if not isinstance(result, (*_SEQUENCES, pd.DataFrame)) or not any(isinstance(a, PER_ROW) for a in args):
        return constant(result, f"The result of {name}()")
    if getattr(result, "ndim", 1) not in (1, 2) or len(result) != len(index):
        raise Error(
            f"{name}() must return a value for each of the {len(index)} rows, not shape {np.shape(result)}."
        )
    # A result on the default index was made from an array. Any other keeps labels, perhaps in a new order.
    if isinstance(result, pd.Series | pd.DataFrame) and not result.index.equals(pd.RangeIndex(len(index))):
        places = aligned(pd.Series(range(len(index)), result.index), index, f"The result of {name}()")
        result = result.iloc[places.to_numpy()]
    if getattr(result, "ndim", 1) == 1:
        return read_column(pd.Series(result), f"{name}()")
    frame = pd.DataFrame(result)
    if not frame.shape[1]:
        raise Error(f"{name}() returned no columns.")
    matrix = np.column_stack([numbers(read_column(part, f"{name}()")) for _, part in frame.items()])
    return basis(matrix, list(map(str, frame.columns)) if isinstance(result, pd.DataFrame) else ())


def _to_python(value: Any, index: pd.Index) -> Any:
    if isinstance(value, Basis):
        return value.matrix.copy()
    if isinstance(value, Times):
        return pd.Series(value.to_pandas(), index)
    if isinstance(value, Factor) and value.kind == "logical":
        truth = pd.Series(numbers(value), index)
        return truth if truth.hasnans else truth.astype(bool)
    if isinstance(value, Factor):
        series = pd.Series(
            pd.Categorical.from_codes(value.codes, value.levels, value.kind == "ordered"), index
        )
        return series.astype(object) if value.kind == "text" else series
    if isinstance(value, np.ndarray):
        return pd.Series(value, index, copy=True)
    if isinstance(value, tuple):
        return np.array(value)
    # A formula's numbers are all floats, but a count or a position must be an int in Python.
    return int(value) if isinstance(value, float) and value.is_integer() else value
