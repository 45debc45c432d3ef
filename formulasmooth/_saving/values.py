"""The records of Python's and pandas' own values.

pandas can keep values out of sight: under a mask, in an unused category or level, or in the rest of a sliced
buffer. These records hold only what is visible, and need no Arrow to be read. Time zones and frequencies are
names that another machine can read.
"""

import datetime
import decimal
import os
import re
import uuid
import zoneinfo
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.arrays import IntervalArray, PeriodArray
from pandas.tseries.frequencies import to_offset

from formulasmooth._formula.foreign import to_series
from formulasmooth._saving.codec import Record

# Winter, summer, and the weeks in which Europe and America differ. The latest years come first.
INSTANTS = [
    datetime.datetime(year, month, day, 12, tzinfo=datetime.UTC)
    for year in (2025, 2024, *range(2020, 1970, -5))
    for month, day in ((1, 15), (3, 20), (7, 15), (11, 1))
]
RECENT = 8  # of those instants


def zone_name(zone: datetime.tzinfo) -> str | datetime.timedelta:
    """Its name in the time zone database, as zoneinfo, pytz or dateutil has it, or else its offset."""
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or getattr(zone, "_filename", "")
    if known := _in_database(name):
        return known
    if (fixed := zone.utcoffset(None)) is not None:
        return fixed
    # The machine's own zone has no name, so it takes that of a zone with the same offsets.
    offsets = _offsets(zone)
    return _zone_with(offsets, os.environ.get("TZ", "").lstrip(":")) or offsets[0]


@cache
def _in_database(name: str) -> str | None:
    """The key of a zone that is given by its key or by its file."""
    with suppress(KeyError, ValueError, OSError):
        return zoneinfo.ZoneInfo(name.rpartition("zoneinfo/")[2]).key
    return None


def _offsets(zone: datetime.tzinfo) -> tuple[Any, ...]:
    return tuple(instant.astimezone(zone).utcoffset() for instant in INSTANTS)


@cache
def _zone_with(offsets: tuple[Any, ...], likeliest: str) -> str | None:
    """A zone that has had all of these offsets, or else one that has had the recent ones."""
    known = zoneinfo.available_timezones() - {"localtime"}  # that name means another zone elsewhere
    names = map(_in_database, (likeliest, os.path.realpath("/etc/localtime"), *sorted(known)))
    alike = None
    for name in filter(known.__contains__, names):
        if (own := _offsets(zoneinfo.ZoneInfo(str(name)))) == offsets:
            return name
        if alike is None and own[:RECENT] == offsets[:RECENT]:
            alike = name
    return alike


def zone_named(zone: str | datetime.timedelta) -> datetime.tzinfo:
    """The zone that this version of pandas makes of a name, once zoneinfo has checked that it is one."""
    if isinstance(zone, str):
        return pd.DatetimeTZDtype(tz=zoneinfo.ZoneInfo(zone).key).tz
    return datetime.timezone(pd.Timedelta(zone).to_pytimedelta())


def _frequency_named(name: str) -> Any:
    # pandas names weeks that start on any day "W", but reads that name as weeks that start on a Sunday.
    weeks = re.fullmatch(r"(-?\d+)?W", name)
    return pd.offsets.Week(int(weeks[1] or 1)) if weeks else to_offset(name)


def frequency_name(index: pd.Index) -> str | None:
    """The name of the frequency, if that says all of it. The name of a holiday calendar does not."""
    if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) and index.freq is not None:
        with suppress(ValueError):
            if _frequency_named(index.freqstr) == index.freq:
                return index.freqstr
    return None


class AllCategories(NamedTuple):
    """A categorical column whose unused categories count, because the formula reads their positions."""

    values: pd.Categorical


def column(values: pd.Series | pd.Index, scale: bool = False) -> Any:
    """The values, as an array that has a record."""
    if isinstance(values.dtype, pd.ArrowDtype):
        return column(to_series(values.array.__arrow_array__()), scale)
    if isinstance(values.dtype, pd.CategoricalDtype) and scale:
        return AllCategories(pd.Categorical(values))
    plain = isinstance(values.dtype, np.dtype | pd.SparseDtype)
    return np.asarray(values) if plain else values.array


def series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    """A Series that keeps the array's dtype, where pandas would infer another for objects."""
    return pd.Series(values, index, values.dtype, name, copy=False)


def _split_frame(frame: pd.DataFrame) -> tuple[Any, ...]:
    return frame.index, frame.columns, [column(values) for _, values in frame.items()]


def _frame(index: pd.Index, names: pd.Index, columns: list[Any]) -> pd.DataFrame:
    frame = pd.DataFrame(dict(enumerate(map(series, columns))), pd.RangeIndex(len(index)), copy=False)
    return frame.set_axis(index).set_axis(names, axis=1)


def _split_index(own: pd.Index) -> tuple[Any, ...]:
    return column(own), own.name, frequency_name(own)


def _index(values: Any, name: Any, frequency: str | None) -> pd.Index:
    index = pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
    if frequency:
        with suppress(ValueError):  # pandas may not accept the labels and the frequency together
            return type(index)(index, freq=_frequency_named(frequency))
    return index


def _split_levels(index: pd.MultiIndex) -> list[list[pd.Index]]:
    """Each level's labels. They are found without the names, as pandas takes a number for a name first."""
    unnamed = index.set_names([None] * index.nlevels)
    return [[unnamed.get_level_values(at).set_names([name]) for at, name in enumerate(index.names)]]


def _split_categories(own: pd.Categorical | AllCategories) -> tuple[Any, ...]:
    values = own.values if isinstance(own, AllCategories) else own.remove_unused_categories()
    return values.codes, values.categories, values.ordered


def _split_text(values: Any) -> tuple[Any, ...]:
    codes, distinct = values.factorize()
    return codes, distinct.tolist(), values.dtype.na_value is pd.NA


def _text(codes: Any, distinct: list[str], nullable: bool) -> Any:
    texts = pd.Series(distinct, dtype="string" if nullable else str)
    return column(pd.Series(texts.array.take(codes, allow_fill=True), dtype=texts.dtype))


def _split_nullable(own: Any) -> tuple[Any, Any]:
    return own.to_numpy(own.dtype.numpy_dtype, na_value=own.dtype.type(0)), own.isna()


def _nullable(values: Any, missing: Any) -> Any:
    out = pd.array(values)
    out[missing] = pd.NA
    return out


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _zoned(utc: Any, zone: Any) -> Any:
    return utc.tz_localize("UTC").tz_convert(zone) if zone else utc


def _periods(ordinals: Any, unit: str) -> Any:
    return pd.PeriodIndex.from_ordinals(ordinals, freq=unit).array


def _counted(value: Any) -> tuple[int, str]:
    """A NumPy time, as a count and its unit."""
    return int(value.astype(np.int64)), np.datetime_data(value.dtype)[0]


def _plain(array: Any) -> Any:
    """An array of any other kind, in a form that has a record of its own."""
    converted = column(pd.Series(array))
    return np.asarray(array, dtype=object) if type(converted) is type(array) else converted


def _as_text(tag: str, kind: type, join: Any) -> Record:
    return Record(tag, kind, "text", lambda value: [str(value)], join)


CATEGORICAL = pd.Categorical, AllCategories
TEXTS = pd.arrays.StringArray, pd.arrays.ArrowStringArray
MASKED = pd.arrays.IntegerArray, pd.arrays.FloatingArray, pd.arrays.BooleanArray
# A value takes the first record that suits it, so a subclass comes before its base.
VALUES = [
    Record("missing", type(pd.NA), "", join=lambda: pd.NA),
    Record("missing_time", type(pd.NaT), "", join=lambda: pd.NaT),
    Record(
        "time",
        (datetime.datetime, np.datetime64),
        "count unit zone",
        lambda time: (*_counted(pd.Timestamp(time).to_datetime64()), getattr(time, "tzinfo", None)),
        lambda count, unit, zone: _zoned(pd.Timestamp(np.datetime64(count, unit)), zone),
    ),
    Record(
        "duration",
        (datetime.timedelta, np.timedelta64),
        "count unit",
        lambda length: _counted(pd.Timedelta(length).to_timedelta64()),
        lambda count, unit: pd.Timedelta(np.timedelta64(count, unit)),
    ),
    _as_text("date", datetime.date, datetime.date.fromisoformat),
    _as_text("time_of_day", datetime.time, datetime.time.fromisoformat),
    _as_text("decimal", decimal.Decimal, decimal.Decimal),
    _as_text("uuid", uuid.UUID, uuid.UUID),
    Record("zone", datetime.tzinfo, "zone", lambda zone: [zone_name(zone)], zone_named),
    Record("period", pd.Period, "ordinal freqstr", join=lambda at, unit: pd.Period(ordinal=at, freq=unit)),
    Record("interval", pd.Interval, "left right closed"),
    Record("bytes", bytes, "hex", lambda value: [value.hex()], bytes.fromhex),
    Record("range", range, "start stop step", join=range),
    Record("slice", slice, "start stop", join=slice),
    Record("set", (set, frozenset), "items", lambda items: [sorted(items, key=repr)], frozenset),
    Record("mapping", Mapping, "pairs", lambda mapping: [list(mapping.items())], dict),
    Record("objects", np.ndarray, "shape items", lambda own: (own.shape, own.ravel().tolist()), _objects),
    Record(
        "categorical", CATEGORICAL, "codes categories ordered", _split_categories, pd.Categorical.from_codes
    ),
    Record("texts", TEXTS, "codes texts nullable", _split_text, _text),
    Record("nullable", MASKED, "values missing", _split_nullable, _nullable),
    Record(
        "times",
        pd.arrays.DatetimeArray,
        "utc zone",
        lambda times: (np.asarray(times.tz_convert(None) if times.tz else times), times.tz),
        lambda utc, zone: _zoned(pd.array(utc), zone),
    ),
    Record("periods", PeriodArray, "asi8 freqstr", join=_periods),
    Record("intervals", IntervalArray, "left right closed", join=IntervalArray.from_arrays),
    Record("column", ExtensionArray, "values", lambda own: [_plain(own)], lambda values: values),
    Record("range_index", pd.RangeIndex, "start stop step name"),
    Record("multi_index", pd.MultiIndex, "levels", _split_levels, pd.MultiIndex.from_arrays),
    Record("index", pd.Index, "values name frequency", _split_index, _index),
    Record("series", pd.Series, "values index name", lambda own: (column(own), own.index, own.name), series),
    Record("frame", pd.DataFrame, "index names columns", _split_frame, _frame),
]
