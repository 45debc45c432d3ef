"""The largest absolute value of a multivariate t with any correlations, which may be singular (Dunnett 1955).

The tail of the largest normal value is split by which of them is the largest. Write ``Z = r Z[i] + e``, where
``r`` holds the correlations with ``Z[i]`` and the residuals ``e`` are independent of it. A positive ``Z[i]``
is the largest in size when it exceeds ``M[i] = max(e / (1 - r), -e / (1 + r))``, so

    P(max |Z| > w) = 2 * (the integral from w of phi(z) * sum(P(M[i] < z)) dz).

Only the distribution of M is estimated, and so a small tail keeps its relative accuracy. M is the length of a
standard normal vector, whose chi distribution is known, times a function of its direction. The directions
come from Sobol's sequence with one fixed scrambling, so every run gives the same numbers.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.linalg.lapack import dpstrf
from scipy.special import gammainc, ndtr, ndtri

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics.studentised import LargestT

TIED = 1e-12  # two statistics whose correlation is this near to 1 or -1 are one test
# These limit the directions and their memory. Each statistic takes a run of them.
MOST_DIRECTIONS, MOST_NUMBERS, SHORTEST_RUN = 2**15, 2**22, 16
WORK = 2**24  # the residuals to compute, over all the statistics
BITS = 30  # of each coordinate in Sobol's sequence. Adding half of the last keeps it above zero
# The grids of log z and of log M share this step. The first ends at z = 37, where the tail nears underflow.
LOG_STEP, LOG_Z, LOG_M = 0.005, np.arange(-2400, 723), 2400


def largest_t(correlation: Matrix) -> LargestT:
    """The distribution of the largest of the t statistics that have this correlation matrix."""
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
