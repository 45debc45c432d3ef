"""The user's own constants and functions, given as ``env=``."""

import datetime
import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error
from formulasmooth._formula.blocks import own_contrasts
from formulasmooth._formula.columns import read_column
from formulasmooth._formula.foreign import snapshot
from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.values import PER_ROW, Basis, Factor, Times, basis, missing, numbers, take
from formulasmooth._formula.weights import SEQUENCES, aligned

_ROUNDING_ERROR = 1e-12  # the relative error allowed between two results that sum in different orders


def used_names(env: Any, names: Iterable[str]) -> dict[str, Any]:
    """A snapshot of the part of ``env`` that a formula names."""
    if env is None:
        return {}
    if not isinstance(env, Mapping):
        raise Error(f"env must be a dict of names and values, such as {{'k': 3}}, not {type(env).__name__}.")
    return {name: snapshot(env[name]) for name in names if name in env}


def constant(value: Any, name: str) -> Any:
    """A Python object as a formula's constant."""
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, pd.DataFrame):  # only C() takes a matrix
        axes = value.columns, value.index
        labels = (() if isinstance(axis, pd.RangeIndex) else axis.tolist() for axis in axes)
        return own_contrasts(value, *labels)
    if getattr(value, "ndim", 1) == 2 or (isinstance(value, list) and value and isinstance(value[0], list)):
        return own_contrasts(value)
    if isinstance(value, (*SEQUENCES, set, frozenset)) and getattr(value, "ndim", 1) == 1:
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


def call_own(call: Node, function: Callable[..., Any], args: Sequence[Any], index: pd.Index) -> Any:
    """Call a function from ``env``. Each column is passed as a Series that the function may change."""
    name = call.value
    given = [(keyword, _to_python(arg, index)) for keyword, arg in zip(call.keywords, args, strict=True)]
    try:
        result = function(*(arg for key, arg in given if not key), **{key: arg for key, arg in given if key})
    except Exception as error:
        if len(index):
            raise Error(f"{name}() from env raised {type(error).__name__}: {error}") from error
        result = np.empty(0)  # an empty partition has nothing to compute, and np.vectorize refuses it
    if not isinstance(result, (*SEQUENCES, pd.DataFrame)) or not any(isinstance(a, PER_ROW) for a in args):
        return constant(result, f"The result of {name}()")
    if getattr(result, "ndim", 1) not in (1, 2) or len(result) != len(index):
        shape = np.shape(result)
        raise Error(f"{name}() must return a value for each of the {len(index)} rows, not shape {shape}.")
    if not isinstance(result, pd.Series | pd.DataFrame) or result.index.equals(index):
        return _from_python(result, name)
    default = pd.RangeIndex(len(index))
    if not result.index.equals(default):
        places = aligned(pd.Series(range(len(index)), result.index), index, f"The result of {name}()")
        return _from_python(result.iloc[places.to_numpy()], name)
    if not (index.nlevels == 1 and index.is_unique and index.isin(default).all()):
        return _from_python(result, name)  # it was made from an array, and has no labels
    # On shuffled rows, the index 0, 1, 2, ... may mean labels or positions. On sorted rows the two agree,
    # so a second call on sorted rows shows which was meant.
    labels = default.get_indexer(index)
    order = np.argsort(labels)
    in_order = [take(arg, order) if isinstance(arg, PER_ROW) else arg for arg in args]
    expected = take(call_own(call, function, in_order, default), labels)
    for reading in (result.iloc[labels], result):
        if alike(expected, value := _from_python(reading, name)):
            return value
    raise Error(
        f"{name}() returned the index 0, 1, 2, ..., which could be the labels of these shuffled rows or "
        "their positions. Return a Series on the index of its argument, or an array in the same order."
    )


def _from_python(result: Any, name: str) -> Any:
    if getattr(result, "ndim", 1) == 1:
        return read_column(snapshot(pd.Series(result)), f"{name}()")
    frame = pd.DataFrame(result)
    if not frame.shape[1]:
        raise Error(f"{name}() returned no columns.")
    matrix = np.column_stack([numbers(read_column(part, f"{name}()")) for _, part in frame.items()])
    return basis(matrix, list(map(str, frame.columns)) if isinstance(result, pd.DataFrame) else ())


def alike(a: Any, b: Any) -> bool:
    """Whether two results have the same value in each row, and the same levels unless ``a`` is text."""
    if not isinstance(b, PER_ROW):
        return False
    if isinstance(a, Factor) or isinstance(b, Factor):
        if missing(a).all() and missing(b).all():
            return True
        if not (isinstance(a, Factor) and isinstance(b, Factor)):
            return False
        same = np.array_equal(a.by_row(a.labels, ""), b.by_row(b.labels, ""))
        return same and (a.kind == "text" or a.levels == b.levels)
    x, y = numbers(a), numbers(b)
    return np.shape(x) == np.shape(y) and np.allclose(x, y, rtol=_ROUNDING_ERROR, atol=0, equal_nan=True)


def fingerprint(args: Sequence[Any]) -> bytes:
    """A digest of the columns among a function's arguments."""
    digest = hashlib.sha256()
    for arg in args:
        if isinstance(arg, Factor):
            hashes = pd.util.hash_array(np.array(arg.labels, dtype=object))
            digest.update(arg.by_row(hashes, np.uint64(0)).tobytes())
        elif isinstance(arg, PER_ROW):
            digest.update(numbers(arg).tobytes())
    return digest.digest()


def _to_python(value: Any, index: pd.Index) -> Any:
    if isinstance(value, Basis):
        return value.matrix.copy()
    if isinstance(value, Times):
        return pd.Series(value.to_pandas(), index)
    if isinstance(value, Factor) and value.kind == "logical":
        truth = pd.Series(numbers(value), index)
        return truth if truth.hasnans else truth.astype(bool)
    if isinstance(value, Factor):
        values = pd.Categorical.from_codes(value.codes, value.levels, value.kind == "ordered")
        return pd.Series(values, index).astype(object) if value.kind == "text" else pd.Series(values, index)
    if isinstance(value, np.ndarray):
        return pd.Series(value, index, copy=True)
    if isinstance(value, tuple):
        return np.array(value)
    # A formula's numbers are all floats, but a count or a position must be an int in Python.
    return int(value) if isinstance(value, float) and value.is_integer() else value
