"""Time zones and frequencies, as names that another machine can read."""

import datetime
import os
import re
import zoneinfo
from contextlib import suppress
from functools import cache
from typing import Any

import pandas as pd
from pandas.tseries.frequencies import to_offset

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


def with_frequency(index: pd.Index, name: str | None) -> pd.Index:
    """The index, with this frequency if pandas accepts the two together."""
    if name:
        with suppress(ValueError):
            return type(index)(index, freq=_frequency_named(name))
    return index
