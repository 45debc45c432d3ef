"""Warnings about rows at which a fit is undefined, undetermined or wildly variable."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Points, Vector, listing, warn
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows
from formulasmooth._smoothing import Smoother
from formulasmooth._state.predictor import Predictor

EXPLODES = 100  # a fit this many times as variable as one observation gets a warning


def warn_if_missing(rows: DesignRows, values: Vector, what: str, reason: str) -> None:
    """Warn of the rows whose value is NaN."""
    if (missing := np.isnan(values)).any():
        warn(f"{what} in rows {listing(rows.index[missing])}: {reason}")


def warn_if_undetermined(
    predictor: Predictor, rows: DesignRows, at: Points, among: Mask | bool = True
) -> None:
    """Warn of new rows whose prediction depends on which of the aliased columns were dropped."""
    loose = predictor.undetermined(at) & among
    if loose.any() and not rows.design.strata:  # a stratum's baseline takes up its own side of a relation
        warn(
            f"The data do not determine a prediction for rows {listing(rows.index[loose])}: they break the "
            "relation that made some columns aliased. The values given treat those coefficients as 0."
        )


def warn_if_exploding(
    smoother: Smoother, index: pd.Index, at: Any, variance: Vector, row_variance: Vector
) -> None:
    """Warn where the squares of a row of S sum to more than ``EXPLODES``."""
    least = row_variance.min()
    suspects = np.flatnonzero(variance > EXPLODES * least)
    if not len(suspects):
        return
    even = row_variance.max() == least > 0
    ones = np.ones(len(row_variance))
    squares = variance[suspects] / least if even else smoother.variance(at[suspects], ones)
    wild = suspects[squares > EXPLODES]
    if not len(wild):
        return
    own = smoother.points[:]
    beyond = ((at[wild] < own.min(axis=0)) | (at[wild] > own.max(axis=0))).any(axis=1)
    reasons = {
        "lie far beyond the data": wild[beyond],
        "lie in gaps, away from the tight clusters of data that decide their fit": wild[~beyond],
    }
    which = "; rows ".join(f"{listing(index[at])} {why}" for why, at in reasons.items() if len(at))
    warn(
        f"The smoother's weights explode: rows {which}. The fit there is up to "
        f"{np.sqrt(np.nanmax(squares)):.3g} times as noisy as one observation. "
        "Do not rely on it; smooth more widely or with a lower degree, or stay near the data."
    )


def within_range(family: Family, eta: Vector, index: pd.Index, what: str = "mean") -> Vector:
    """The linear predictor, made NaN with a warning where it gives no mean in the family's range."""
    if (outside := family.outside(eta)).any():
        warn(
            f"The {what} is NaN in rows {listing(index[outside])}: there the {family.link.name} link "
            f"gives no mean within the {family.name} family's range. "
            f'link="{family.safe_link}" cannot leave the range.'
        )
    return np.where(outside, np.nan, eta)
