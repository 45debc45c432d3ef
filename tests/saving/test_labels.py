"""Row labels of every kind come back from a file as they were."""

import io
import os
import time

import numpy as np
import pandas as pd
import pytest
from dateutil import tz
from pandas import offsets
from pandas.testing import assert_series_equal
from saved_cases import FOLDER

import formulasmooth as fs

N = 12
NAMES = [None, "day", "", 0, 1, 2, -1, 2.5, True, ("a", 1)]
ZONES = [None, None, "UTC", "Europe/London", "America/Sao_Paulo", "Australia/Lord_Howe", "+05:45"]
NAMED_STEPS = [
    offsets.Week(), offsets.Week(2), offsets.Week(-1), offsets.Week(weekday=2), offsets.Day(-3),
    offsets.Hour(24), offsets.Minute(90), offsets.Milli(7), offsets.MonthBegin(), offsets.MonthEnd(2),
    offsets.BDay(), offsets.QuarterBegin(startingMonth=2), offsets.YearEnd(month=6), offsets.SemiMonthEnd(),
    offsets.WeekOfMonth(week=1, weekday=3), offsets.BusinessHour(), offsets.Day(),
]  # fmt: skip
OTHER_STEPS = [
    offsets.DateOffset(months=1, days=2), offsets.CustomBusinessDay(weekmask="Mon Thu"), offsets.Easter(),
    offsets.BusinessHour(start="07:00"), offsets.MonthBegin(normalize=True), offsets.Week(normalize=True),
]  # fmt: skip


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def times(rng):
    start = pd.Timestamp("2015-01-01 12:00") + pd.Timedelta(days=int(rng.integers(4000)))
    step, unit = pick(rng, NAMED_STEPS + OTHER_STEPS), pick(rng, ["ms", "us", "ns"])
    zone = None if getattr(step, "normalize", False) else pick(rng, ZONES)  # some days have no midnight
    index = pd.date_range(start, periods=N + 2, freq=step, tz=zone, unit=unit)[:N]
    return index.tz_convert(pick(rng, ZONES)) if zone and rng.random() < 0.3 else index


def flat(rng):
    codes = rng.integers(4, size=N)
    makers = [
        *[lambda: times(rng)] * 6,
        lambda: pd.timedelta_range("1h", periods=N, freq=pick(rng, ["D", "90min", "-2s"])),
        lambda: pd.period_range("2020", periods=N, freq=pick(rng, ["W-WED", "2M", "Q-FEB", "Y-JUN", "3h"])),
        lambda: pd.RangeIndex(50, 50 - 3 * N, -3),
        lambda: pd.Index(codes.astype(pick(rng, ["int8", "uint64", "float32", "bool", "str"]))),
        lambda: pd.Index(np.where(codes == 0, np.nan, codes / 3)),
        lambda: pd.Index(pd.array([2**60 + 1, 2, 3, 4], "Int64").take(codes)),
        lambda: pd.Index(["a", 2, (3, "b"), 4.5], dtype=object, tupleize_cols=False)[codes],
        lambda: pd.Index(["é", "", None, "NA"])[codes],
        lambda: pd.CategoricalIndex(pd.cut(codes, 2)),
        lambda: pd.interval_range(pd.Timestamp("2024-03-25", tz=pick(rng, ZONES)), periods=N),
        lambda: pd.DatetimeIndex(times(rng), freq=None).where(codes > 0),
        lambda: pd.Index(times(rng).date),
    ]
    return pick(rng, makers)().set_names([pick(rng, NAMES)])


def saved_and_loaded(fit):
    fit.save(stream := io.BytesIO())
    return fs.load(stream.getvalue())


def frame(index):
    x, y = np.random.default_rng(0).normal(size=(2, len(index)))
    return pd.DataFrame({"x": x, "y": y}, index)


def described(index):
    """Each level's name, kind and labels. pandas takes a level's number for a name if it can."""
    unnamed = index.set_names([None] * index.nlevels)
    levels = map(unnamed.get_level_values, range(index.nlevels))
    return repr(index.names), [(str(own.dtype), list(map(repr, own))) for own in levels]


@pytest.mark.parametrize("seed", range(6))
def test_random_indexes_survive_a_round_trip(seed):
    rng = np.random.default_rng(seed)
    for _ in range(25):
        levels = [flat(rng) for _ in range(pick(rng, [1, 1, 2, 3]))]
        data = frame(pd.MultiIndex.from_arrays(levels) if len(levels) > 1 else levels[0])
        if rng.random() < 0.3:
            data.iloc[pick(rng, [0, 5]), 0] = np.nan
        fit = fs.lm("y ~ x", data, weights=pick(rng, [None, data["y"].abs()]))
        again = saved_and_loaded(fit)
        assert described(again.fitted.index) == described(fit.fitted.index)
        assert str(again.summary()) == str(fit.summary())


@pytest.mark.parametrize("step", NAMED_STEPS, ids=repr)
def test_a_frequency_that_has_a_name_is_kept(step):
    index = pd.date_range("2024-01-03 10:00", periods=N, freq=step)
    assert saved_and_loaded(fs.lm("y ~ x", frame(index))).fitted.index.freq == step


@pytest.mark.parametrize("names", [[1, 0], [1, 2], [0, 0], ["a", 0], ["a", "a"]])
def test_levels_keep_their_places_whatever_their_names(names):
    index = pd.MultiIndex.from_arrays([np.arange(N) % 3, np.arange(N)], names=names)
    after = saved_and_loaded(fs.lm("y ~ x", frame(index))).fitted.index
    assert after.tolist() == index.tolist() and after.names == names


@pytest.fixture
def local_zone():
    before = os.environ.get("TZ")

    def set_to(name):
        os.environ.pop("TZ", None)
        os.environ.update({"TZ": name} if name else {})
        time.tzset()

    yield set_to
    set_to(before)


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="It sets the machine's time zone.")
@pytest.mark.parametrize("name", ["Europe/Berlin", "Asia/Kolkata", "EST5EDT,M3.2.0,M11.1.0"])
def test_the_local_zone_keeps_its_clock_times_on_another_machine(name, local_zone):
    local_zone(name)
    index = pd.date_range("2024-03-05", periods=30, tz=tz.tzlocal())
    fit = fs.lm("y ~ x + factor(day)", frame(index).assign(day=index[[0, 28] * 15]))
    fit.save(stream := io.BytesIO())
    clock, coef = list(map(str, index)), fit.coef
    local_zone("Asia/Tokyo")
    again = fs.load(stream.getvalue())
    assert list(map(str, again.fitted.index)) == clock
    assert_series_equal(again.coef, coef)


def test_earlier_files_with_a_frequency_that_pandas_refuses_have_their_labels():
    weekly = fs.load(FOLDER / "index_weeks_from_wednesday.fit").fitted.index
    assert weekly.tolist() == pd.date_range("2024-01-03", periods=30, freq="7D").tolist()
    local = fs.load(FOLDER / "index_local_zone.fit").fitted.index
    assert local.tolist() == pd.date_range("2024-03-01", periods=30, tz="America/New_York").tolist()
