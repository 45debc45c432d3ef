"""The largest of several absolute t statistics that share one estimate s of their sd.

Its upper tail at q is the mean, over s, of the tail at q s of the largest normal value. Given that tail, any
number of values of q cost one short sum each. The integrand is smooth and vanishes at the ends, where the
trapezoidal rule converges geometrically.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import gammainc, gammaln, log_ndtr, ndtr, ndtri, stdtrit

from formulasmooth._base import Matrix, Vector, blocks

LONGEST_LOG_STEP = 0.04  # in log s. It resolves the fall of the tail for all the pairs of a thousand means
NEGLIGIBLE_LOG = 25.0  # the integral over s ends where the integrand has fallen by this, as a logarithm
NORMAL_DF = 1e8  # with more df, taking s to be 1 is more accurate than the integral
BLOCK = 512  # values of q at a time
NEWTON_STEPS, NEWTON_TOLERANCE, NUDGE = 50, 1e-10, 1e-6  # for the quantile, in log q
WIDEST = 52.0  # a wider range has a probability below 1e-290
TABLE_SIZE = 400  # a quintic spline through so many points gives the tail to about nine digits
REACH, STEP = 9.0, 0.1  # of the integral over the largest value, about half the range
TIED = 1e-12  # two statistics whose correlation is this near to 1 or -1 are one test
# These limit the directions and their memory. Each statistic takes a run of them.
MOST_DIRECTIONS, MOST_NUMBERS, SHORTEST_RUN = 2**15, 2**22, 16
WORK = 2**24  # the residuals to compute, over all the statistics
BITS = 30  # of each coordinate in Sobol's sequence. Adding half of the last keeps it above zero
# The grids of log z and of log M share this step. The first ends at z = 37, where the tail nears underflow.
LOG_STEP, LOG_Z, LOG_M = 0.005, np.arange(-2400, 723), 2400


class LargestT(NamedTuple):
    """The largest of ``size`` statistics. With infinite df, its tail is ``normal_tail``."""

    normal_tail: Callable[[Matrix], Matrix]
    size: float

    def _integral(self, q: Vector, df: Vector) -> Vector:
        """The tail, as an integral over u = log s about the integrand's peak."""
        # The normal tail is near exp(-z**2 / 2), but stays flat for longer when there are many statistics.
        lowest_peak = -np.log1p(q**2 / df) / 2
        highest_peak = np.minimum(0, lowest_peak + np.log1p(2 * math.log(4 * self.size) / df) / 2)
        reach = np.sqrt(NEGLIGIBLE_LOG / df)
        low, high = lowest_peak - reach - NEGLIGIBLE_LOG / df, highest_peak + reach
        count = math.ceil(((high - low) / np.minimum(LONGEST_LOG_STEP, 0.4 / np.sqrt(df))).max())
        u, half = np.linspace(low, high, count + 1), df / 2
        density = 2 * np.exp(half * (np.log(half) - 1) - gammaln(half) + df * (u - np.expm1(2 * u) / 2))
        return (density * self.normal_tail(q * np.exp(u))).sum(axis=0) * (high - low) / count

    def upper_tail(self, q: Vector, df: Vector) -> Vector:
        """The chance of exceeding each q, on its own df."""
        out = np.where(np.isnan(q) | ~(df > 0), np.nan, self.normal_tail(np.nan_to_num(q)))
        estimated = np.flatnonzero(np.isfinite(q) & (df > 0) & (df < NORMAL_DF))
        for block in blocks(len(estimated), BLOCK):
            own = estimated[block]
            out[own] = self._integral(q[own], df[own])
        return np.minimum(out, 1.0)

    def critical_value(self, level: float, df: Vector) -> Vector:
        """The quantile at this level, for each df."""
        distinct, place = np.unique(df, return_inverse=True)
        # Bonferroni's bound is too large, and from there Newton's method in logarithms does not overshoot.
        q = -stdtrit(distinct, (1 - level) / (2 * self.size))
        for _ in range(NEWTON_STEPS):
            here, beside = (np.log(self.upper_tail(q * math.exp(shift), distinct)) for shift in (0, NUDGE))
            step = NUDGE * (math.log1p(-level) - here) / (beside - here)
            q = q * np.exp(step)
            if not (np.abs(step) > NEWTON_TOLERANCE).any():
                break
        return q[place]


@lru_cache(maxsize=8)
def _log_range_tail(k: float) -> Any:
    """The logarithm of the chance that the range exceeds w, as a spline in w.

    The range is that of k standard normal values. The trapezoidal rule integrates over the largest.
    """
    from scipy.interpolate import make_interp_spline

    w = WIDEST * np.linspace(0, 1, TABLE_SIZE) ** 2
    largest = w[:, None] / 2 + np.arange(-REACH, REACH, STEP)
    below = log_ndtr(largest)
    density = k * np.exp((k - 1) * below - largest**2 / 2) / math.sqrt(2 * math.pi)
    with np.errstate(divide="ignore"):  # at w = 0, no other value is within reach of the largest
        all_within = (k - 1) * np.log1p(-np.exp(log_ndtr(largest - w[:, None]) - below))
    return make_interp_spline(w, np.log(STEP * (density * -np.expm1(all_within)).sum(axis=1)), k=5)


def largest_pair(k: float) -> LargestT:
    """The largest t among all pairs of k means: their studentised range over root 2. R: ``ptukey``."""

    def normal_tail(z: Matrix) -> Matrix:
        w = math.sqrt(2) * np.minimum(z, WIDEST)
        return np.where(w < WIDEST, np.exp(_log_range_tail(k)(np.minimum(w, WIDEST))), 0.0)

    return LargestT(normal_tail, k * (k - 1) / 2)


def largest_t(correlation: Matrix) -> LargestT:
    """The largest of the t statistics with these correlations, which may be singular (Dunnett 1955).

    The tail of the largest normal value is split by which is the largest. Write ``Z = r Z[i] + e``, where
    ``r`` holds the correlations with ``Z[i]`` and the residuals ``e`` are independent of it. A positive
    ``Z[i]`` is the largest in size when it exceeds ``M[i] = max(e / (1 - r), -e / (1 + r))``, so

        P(max |Z| > w) = 2 * (the integral from w of phi(z) * sum(P(M[i] < z)) dz).

    Only the distribution of M is estimated, and so a small tail keeps its relative accuracy. M is the length
    of a standard normal vector, whose chi distribution is known, times a function of its direction. The
    directions come from Sobol's sequence with one fixed scrambling, so every run gives the same numbers.
    """
    distinct = ~np.tril(np.abs(correlation) > 1 - TIED, -1).any(axis=1)
    factor, _, rank, _ = dpstrf(correlation[np.ix_(distinct, distinct)], tol=TIED, lower=True)
    root = np.tril(factor[:, :rank])
    root /= np.linalg.norm(root, axis=1, keepdims=True)
    log_z = LOG_STEP * LOG_Z
    single = 2 * ndtr(-np.exp(log_z))
    tail = single
    if rank > 1:
        tail = np.cumsum((-np.diff(single, append=0) * _chances_of_being_largest(root))[::-1])[::-1]
        tail /= 1 + (tail[0] - 1) * tail / tail[0]  # The whole must be 1. This leaves a small tail as it is.
    ratio = tail / single

    def normal_tail(w: Matrix) -> Matrix:
        with np.errstate(divide="ignore"):
            return 2 * ndtr(-w) * np.interp(np.log(w), log_z, ratio)

    return LargestT(normal_tail, len(root))


def _chances_of_being_largest(root: Matrix) -> Vector:
    """``sum(P(M[i] < z))`` midway along each step of the grid. ``root`` has a unit row for each statistic."""
    count, rank = root.shape
    size = min(MOST_DIRECTIONS, _power_of_two(MOST_NUMBERS / count))
    run = min(size, max(SHORTEST_RUN, _power_of_two(WORK / count**2)))
    values, correlation = root @ _directions(rank, size), root @ root.T
    np.fill_diagonal(correlation, 0)
    correlation = correlation.clip(TIED - 1, 1 - TIED)
    thresholds = np.empty((count, run))
    for i, r in enumerate(correlation[:, :, None]):
        own = values[:, i * run % size :][:, :run]
        e = own - r * own[i]
        e[i] = 0
        thresholds[i] = ((np.abs(e) + r * e) / (1 - r**2)).max(axis=0)
    with np.errstate(divide="ignore"):
        bins = np.rint(np.log(thresholds.ravel()) / LOG_STEP).clip(-LOG_M, LOG_M).astype(np.intp)
    # On a logarithmic grid, multiplying by the length of the vector is a convolution.
    steps = np.arange(LOG_Z[0] - bins.max(), LOG_Z[-1] - bins.min() + 1) + 0.5
    shorter = gammainc(rank / 2, np.exp(2 * LOG_STEP * steps) / 2)
    return np.convolve(shorter, np.bincount(bins - bins.min()) / run, "valid")


def _power_of_two(most: float) -> int:
    """Sobol's points are balanced only in runs of such a length."""
    return 2 ** max(0, math.floor(math.log2(most)))


@lru_cache(maxsize=1)  # the families of one table usually have the same shape
def _directions(rank: int, count: int) -> Matrix:
    """Points spread evenly over the unit sphere, with shape (rank, count)."""
    from scipy.stats import qmc

    normal = ndtri(qmc.Sobol(rank, bits=BITS, seed=0).random(count).T + 0.5 ** (BITS + 1))
    return normal / np.linalg.norm(normal, axis=0)
