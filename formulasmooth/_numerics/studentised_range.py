"""The studentised range: the range of k standard normal values, over an independent estimate of their sd.

Its upper tail at q is the mean, over that estimate s, of the range's own upper tail at q s. That tail is
tabulated once for each k, so any number of values of q then cost one short sum each. Both integrands are
smooth and vanish at the ends, where the trapezoidal rule converges geometrically.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammaln, log_ndtr, stdtrit

from formulasmooth._base.arrays import Vector
from formulasmooth._base.threads import blocks

WIDEST = 52.0  # a wider range has a probability below 1e-290
TABLE_SIZE = 400  # a quintic spline through so many points gives the tail to about nine digits
REACH, STEP = 9.0, 0.1  # of the integral over the largest value, about half the range
LONGEST_LOG_STEP = 0.04  # in log s. It resolves the fall of the tail for a thousand means
NEGLIGIBLE_LOG = 25.0  # the integral over s ends where the integrand has fallen by this, as a logarithm
NORMAL_DF = 1e8  # with more df, taking s to be 1 is more accurate than the integral
BLOCK = 512  # values of q at a time
NEWTON_STEPS, NEWTON_TOLERANCE, NUDGE = 50, 1e-10, 1e-6  # for the quantile, in log q


@lru_cache(maxsize=8)
def _log_range_tail(k: float) -> Any:
    """The logarithm of the chance that the range exceeds w, as a spline in w."""
    from scipy.interpolate import make_interp_spline

    w = WIDEST * np.linspace(0, 1, TABLE_SIZE) ** 2
    largest = w[:, None] / 2 + np.arange(-REACH, REACH, STEP)
    below = log_ndtr(largest)
    density = k * np.exp((k - 1) * below - largest**2 / 2) / math.sqrt(2 * math.pi)
    with np.errstate(divide="ignore"):  # at w = 0, no other value is within reach of the largest
        all_within = (k - 1) * np.log1p(-np.exp(log_ndtr(largest - w[:, None]) - below))
    return make_interp_spline(w, np.log(STEP * (density * -np.expm1(all_within)).sum(axis=1)), k=5)


def _range_tail(w: Any, k: float) -> Any:
    return np.where(w < WIDEST, np.exp(_log_range_tail(k)(np.minimum(w, WIDEST))), 0.0)


def _integral(q: Vector, k: float, df: Vector) -> Vector:
    """The tail, as an integral over u = log s about the integrand's peak."""
    # The range's tail is near exp(-w**2 / 4), but stays flat for longer when there are many means.
    lowest_peak = -np.log1p(q**2 / (2 * df)) / 2
    highest_peak = np.minimum(0, lowest_peak + np.log1p(4 * math.log(k) / df) / 2)
    reach = np.sqrt(NEGLIGIBLE_LOG / df)
    low, high = lowest_peak - reach - NEGLIGIBLE_LOG / df, highest_peak + reach
    count = math.ceil(((high - low) / np.minimum(LONGEST_LOG_STEP, 0.4 / np.sqrt(df))).max())
    u, half = np.linspace(low, high, count + 1), df / 2
    density = 2 * np.exp(half * (np.log(half) - 1) - gammaln(half) + df * (u - np.expm1(2 * u) / 2))
    return (density * _range_tail(q * np.exp(u), k)).sum(axis=0) * (high - low) / count


def upper_tail(q: Vector, k: float, df: Vector) -> Vector:
    """The chance of exceeding each q, on its own df. R: ``ptukey(lower.tail=FALSE)``."""
    out = np.where(np.isnan(q) | ~(df > 0), np.nan, _range_tail(np.nan_to_num(q), k))
    estimated = np.flatnonzero(np.isfinite(q) & (df > 0) & (df < NORMAL_DF))
    for block in blocks(len(estimated), BLOCK):
        own = estimated[block]
        out[own] = _integral(q[own], k, df[own])
    return np.minimum(out, 1.0)


def critical_value(level: float, k: float, df: Vector) -> Vector:
    """The quantile at this level, for each df. R: ``qtukey``."""
    distinct, place = np.unique(df, return_inverse=True)
    # Bonferroni's bound is too large, and from that side Newton's method in logarithms does not overshoot.
    q = -math.sqrt(2) * stdtrit(distinct, (1 - level) / (k * (k - 1)))
    for _ in range(NEWTON_STEPS):
        here, beside = (np.log(upper_tail(q * math.exp(shift), k, distinct)) for shift in (0, NUDGE))
        step = NUDGE * (math.log1p(-level) - here) / (beside - here)
        q = q * np.exp(step)
        if not (np.abs(step) > NEWTON_TOLERANCE).any():
            break
    return q[place]
