"""Converts a column of any dtype to float64, codes or days."""

import datetime
from dataclasses import replace
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector
from formulasmooth._formula.foreign import to_series
from formulasmooth._formula.values import Factor, Times, as_factor, label, logical, missing, numbers, tidy

Column = Vector | Factor | Times

_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal", "empty")
_SHORT = 500  # rows; so few strings are hashed sooner as objects than by Arrow
_WORDS = {"number": "numbers", "logical": "TRUE or FALSE", "datetime": "dates", "duration": "durations"}


class ColumnType(NamedTuple):
    """What a column was at the fit. New data is converted to match."""

    kind: str  # number, or the kind of a Factor or of Times
    epsilon: float = 0.0  # the machine epsilon of a float narrower than float64
    zone: Any = None
    levels: tuple[Any, ...] = ()  # of an ordered factor


def column_type(series: pd.Series, value: Column) -> ColumnType:
    if isinstance(value, Factor):
        return ColumnType(value.kind, levels=value.levels if value.kind == "ordered" else ())
    if isinstance(value, Times):
        return ColumnType(value.kind, zone=value.zone)
    narrow = narrow_float(series)
    return ColumnType("number", float(np.finfo(narrow).eps) if narrow else 0.0)


def narrow_float(series: pd.Series) -> Any:
    """The column's type if it is a float narrower than float64, or else None."""
    dtype = getattr(series.dtype, "numpy_dtype", getattr(series.dtype, "subtype", series.dtype))
    return dtype.type if dtype.kind == "f" and dtype.itemsize < 8 else None


def read_column(series: pd.Series, name: str) -> Column:
    """The column's values. Contiguous float64 is not copied."""
    value = _read(series, name)
    return tidied(value) if isinstance(value, Factor) else value


def tidied(factor: Factor) -> Factor:
    """The factor with one level for all spellings that differ only in outer spaces or Unicode form."""
    spelt = tuple(tidy(level) if isinstance(level, str) else level for level in factor.levels)
    if spelt == factor.levels:
        return factor
    # A stray space sorts first. Keeping the position of the clean spelling preserves the reference level.
    given = set(factor.levels)
    placed = (new for new, old in zip(spelt, factor.levels, strict=True) if new == old or new not in given)
    position = {level: code for code, level in enumerate(dict.fromkeys(placed))}
    return replace(factor, codes=factor.by_row(map(position.get, spelt), -1), levels=tuple(position))


def with_one_spelling(series: pd.Series) -> pd.Series:
    """The column with each level written in its commonest spelling, which is thus one that the user gave."""
    if series.dtype.kind not in "OU":
        return series
    try:
        codes, distinct = pd.factorize(series)
    except TypeError:  # the caller refuses a column of lists, in its own words
        return series
    merged = tidied(Factor(np.arange(len(distinct)), tuple(distinct.tolist()), "factor"))
    if len(merged.levels) == len(distinct):
        return series
    rarest_first = np.argsort(np.bincount(codes[codes >= 0]), kind="stable")
    commonest = dict(zip(merged.codes[rarest_first], rarest_first, strict=True))
    chosen = np.array([*map(commonest.get, merged.codes), -1]).take(codes)
    return pd.Series(distinct.array.take(chosen, allow_fill=True), series.index, series.dtype, series.name)


def _read(series: pd.Series, name: str) -> Column:
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiu":
        return np.ascontiguousarray(series.values, dtype=np.float64)
    if isinstance(dtype, pd.StringDtype):
        codes, distinct = pd.factorize(series.array if len(series) > _SHORT else np.asarray(series.array))
        return Factor(codes, tuple(np.asarray(distinct).tolist()), "text", name)
    if isinstance(dtype, pd.CategoricalDtype):
        kind: Any = "ordered" if dtype.ordered else "factor"
        return Factor(series.array.codes, tuple(dtype.categories.tolist()), kind, name)
    if isinstance(dtype, pd.PeriodDtype):
        return _times(series.dt.start_time)
    if dtype.kind in "fiu":
        return series.to_numpy(np.float64, na_value=np.nan)
    if dtype.kind == "b":
        return replace(logical(series.to_numpy(bool, na_value=False), series.isna().to_numpy()), column=name)
    if isinstance(dtype, pd.ArrowDtype):
        return _read(to_series(series.array.__arrow_array__()), name)
    if dtype.kind in "mM":
        return _times(series)
    return _objects(series.to_numpy(object), name)


def _times(series: pd.Series) -> Times:
    zone = getattr(series.dtype, "tz", None)
    stamps = (series.dt.tz_convert(None) if zone else series).to_numpy()
    per_day = np.timedelta64(1, "D").astype(f"m8[{np.datetime_data(stamps.dtype)[0]}]").astype(np.int64)
    # Splitting off the whole days makes the result the same in every storage unit.
    whole, rest = np.divmod(stamps.view(np.int64), per_day)
    days = np.where(np.isnat(stamps), np.nan, whole + rest / per_day)
    return Times(days, "duration" if stamps.dtype.kind == "m" else "datetime", zone)


def _objects(objects: Any, name: str) -> Column:
    if pd.api.types.infer_dtype(objects, skipna=True) in _NUMBERS:
        try:
            return np.where(pd.isna(objects), np.nan, objects).astype(np.float64)
        except OverflowError:
            raise Error(f"Column {name!r} holds a number too large for float64. Rescale it.") from None
    try:
        codes, distinct = pd.factorize(objects)
    except TypeError as error:
        raise Error(f"Column {name!r} must hold one number or label in each row ({error}).") from None
    factor = Factor(codes, tuple(distinct.tolist()), "text", name)
    kinds = set(map(type, factor.levels))

    def all_are(*classes: type) -> bool:
        return all(issubclass(kind, classes) for kind in kinds)

    if kinds == {str}:
        return factor
    if all_are(bool, np.bool_):
        return replace(logical(factor.by_row(distinct, False), codes < 0), column=name)
    if all_are(datetime.timedelta, np.timedelta64):
        return _times(pd.Series(pd.to_timedelta(objects)))
    if all_are(Real, Decimal, np.bool_):
        return factor.by_row(map(float, distinct), np.nan)
    if all_are(datetime.date, np.datetime64):
        zoned = any(getattr(time, "tzinfo", None) for time in distinct)
        times = _times(pd.Series(pd.to_datetime(distinct, utc=zoned)))
        return replace(times, days=factor.by_row(times.days, np.nan))
    if any(issubclass(kind, complex) for kind in kinds):
        raise Error(f"Column {name!r} holds complex numbers. Use their real part or their modulus.")
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else label(item) for item in distinct]
    return text_factor(factor.codes, texts, name)


def text_factor(codes: Any, texts: list[str], name: str | None = None) -> Factor:
    """A text factor from codes into a list of strings. Equal strings become one level."""
    position: dict[str, int] = {}
    merged = [position.setdefault(str(text), len(position)) for text in texts]
    return Factor(np.array([*merged, -1]).take(codes), tuple(position), "text", name)


def parse_times(texts: Any, kind: str = "datetime", zone: Any = None) -> Times:
    """Dates written year first, or durations such as "3 days". Those without a zone are in ``zone``."""
    try:
        if kind == "duration":
            return _times(pd.Series(pd.to_timedelta(list(texts))))
        times = pd.to_datetime(list(texts), format="ISO8601")
        return _times(pd.Series(times if times.tz else times.tz_localize(zone)))
    except (ValueError, OverflowError):
        form = '"3 days"' if kind == "duration" else '"2024-01-31"'
        raise Error(f"A {kind} in text must be written like {form}, but there is {texts[0]!r}.") from None


def conform(value: Column, fitted: ColumnType, name: str) -> Column:
    """A column of new data as the type that it had at the fit."""
    kind = value.kind if isinstance(value, Factor | Times) else "number"
    if fitted.kind in ("text", "factor", "ordered"):
        factor = replace(as_factor(value), column=name) if kind == "text" else as_factor(value)
        if fitted.kind == "ordered":
            codes = factor.codes_in(tuple(map(label, fitted.levels)), repr(name))
            return Factor(codes, fitted.levels, "ordered", name)
        if fitted.kind == "text" and kind != "text":
            return text_factor(factor.codes, list(factor.labels), name)
        return factor if fitted.kind == "text" else Factor(factor.codes, factor.levels, "factor", name)
    if kind == fitted.kind:
        if isinstance(value, Times) and (value.zone is None) != (fitted.zone is None):
            had = f"the time zone {fitted.zone}" if fitted.zone else "no time zone"
            raise Error(f"Column {name!r} had {had} at the fit. Make it match with .dt.tz_localize(...).")
        return replace(value, zone=fitted.zone) if isinstance(value, Times) else value
    try:
        return _converted(value, fitted)
    except (ValueError, TypeError, KeyError):
        here = f"{_WORDS.get(kind, 'text')}, such as {_first_misfit(value, fitted)!r}"
        fault = f"Column {name!r} held {_WORDS[fitted.kind]} at the fit, but here it holds {here}."
        raise Error(f"{fault} Convert it to match.") from None


def _first_misfit(value: Column, fitted: ColumnType) -> Any:
    """The value that an error message should show, for a column that cannot be converted."""
    wrong = ~missing(value)
    if not isinstance(value, Factor):
        return float(numbers(value)[wrong.argmax()])
    if fitted.kind == "number":
        read = pd.to_numeric(np.array(value.labels, dtype=object), errors="coerce")
        unread = value.by_row(pd.isna(read), False)
        wrong = unread if unread.any() else wrong
    return value.levels[value.codes[wrong.argmax()]]


def _converted(value: Column, fitted: ColumnType) -> Column:
    factor = as_factor(value)
    if isinstance(value, Times) and factor.levels:
        raise TypeError
    if fitted.kind == "number":
        return factor.by_row(map(float, factor.levels), np.nan)
    if fitted.kind == "logical":
        truth = [{"TRUE": 1, "1": 1, "FALSE": 0, "0": 0}[text.upper()] for text in factor.labels]
        return Factor(factor.by_row(truth, -1), (False, True), "logical")
    if any(isinstance(level, Real) for level in factor.levels):
        raise TypeError
    times = parse_times(factor.labels, fitted.kind, fitted.zone)
    return Times(factor.by_row(times.days, np.nan), times.kind, fitted.zone)
