"""Estimated curves that are constant between times, and the tables that are read from them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from formulasmooth._base import Error, Matrix, Vector, proportion, require_memory
from formulasmooth._formula import read_column, vector
from formulasmooth._models.survival.risk_sets import SAME_TIME
from formulasmooth._report import printed

ESTIMATES = ("estimate", "std_error", "lower", "upper")
QUANTILES = ("p", "estimate", "lower", "upper")


def multiple_of(level: float) -> float:
    """The standard errors from an estimate to each of its limits."""
    return float(ndtri(0.5 + proportion("level", level) / 2))


def read_times(name: str, times: Any) -> Vector:
    """One or more times. Dates and durations count in days, as they do in the formula."""
    try:
        values = vector(read_column(pd.Series(times if pd.api.types.is_list_like(times) else [times]), name))
    except ValueError:
        values = np.empty(0)
    if not (len(values) and np.isfinite(values).all()):
        raise Error(f"{name} must be one or more finite numbers, dates or durations, not {times!r}.")
    return values


def read_shares(p: Any) -> Vector:
    """The argument ``p`` of ``quantiles``."""
    shares = list(p) if pd.api.types.is_list_like(p) else [p]
    if not shares or isinstance(p, pd.DataFrame | dict):
        raise Error("p gives the shares with an event, as in p=[0.25, 0.5]. Any new rows come second.")
    return np.array([proportion("p", each) for each in shares])


def with_limits(chances: Vector, relative_errors: Vector, level: float) -> Matrix:
    """The ``ESTIMATES`` of chances, side by side. As in R, limits are made on the log scale, and cut at 1."""
    return np.stack([chances, chances * relative_errors, *_limits(chances, relative_errors, level)], axis=-1)


def _limits(chances: Vector, relative_errors: Vector, level: float) -> tuple[Vector, Vector]:
    with np.errstate(over="ignore", invalid="ignore"):
        ratio = np.exp(multiple_of(level) * relative_errors)
        return chances / ratio, np.minimum(chances * ratio, 1, out=ratio)


class StepCurve(NamedTuple):
    """A chance from each of some times on. It is known up to the last of them, where follow-up ends."""

    times: Vector
    chances: Matrix  # it may have a row for each of several curves
    relative_errors: Matrix  # the standard errors of their logarithms
    start: float = 1.0  # the chance before the first time
    is_final: bool = False  # whether all have had an event by the last time, so that nothing changes after it

    def at(self, times: Vector, level: float) -> Matrix:
        """The ``ESTIMATES`` at these times."""
        slack = SAME_TIME * np.abs(times)
        places = self.times.searchsorted(times + slack, "right") - 1
        chances = np.where(places < 0, self.start, self.chances[..., places])
        chances[..., (times - slack > self.times[-1]) & (not self.is_final)] = np.nan
        return with_limits(chances, np.where(places < 0, 0, self.relative_errors[..., places]), level)

    def quantiles(self, shares: Vector, level: float) -> Matrix:
        """The times at which the curve and its limits fall to ``1 - shares``. R: ``quantile.survfit``."""
        curves = self.chances, *_limits(self.chances, self.relative_errors, level)
        return np.array([[self._crossing(curve, 1 - share) for curve in curves] for share in shares])

    def _crossing(self, curve: Vector, height: float) -> float:
        """Where the curve is level at that very height, this is the middle of that stretch."""
        reached, passed = curve <= height + SAME_TIME, curve < height - SAME_TIME
        if not reached.any():
            return math.nan
        return (self.times[reached.argmax()] + self.times[passed.argmax() if passed.any() else -1]) / 2


def require_table(rows: float) -> None:
    """Refuse a table of curves that the memory cannot hold."""
    require_memory(16 * rows, f"A table of {rows:,.0f} chances", "Give fewer rows, or a few times=.")


def table_of(labels: pd.DataFrame, blocks: Sequence[Any], columns: Sequence[str]) -> pd.DataFrame:
    """Each row of the labels, repeated beside the rows of its own block of numbers."""
    left = labels.iloc[np.repeat(np.arange(len(labels)), list(map(len, blocks)))]
    left = left.rename(columns=lambda name: f".{name}" if name in columns else name)
    numbers = np.vstack([np.empty((0, len(columns))), *blocks])
    return printed(left.assign(**dict(zip(columns, numbers.T, strict=True))))
