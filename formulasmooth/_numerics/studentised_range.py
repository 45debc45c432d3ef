"""The studentised range: the range of k standard normal values, over an independent estimate of their sd.

The tail of the range is tabulated once for each k, by the trapezoidal rule over the largest value.
R: ``ptukey`` and ``qtukey``.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import log_ndtr

from formulasmooth._base.arrays import Matrix
from formulasmooth._numerics.studentised import LargestT

WIDEST = 52.0  # a wider range has a probability below 1e-290
TABLE_SIZE = 400  # a quintic spline through so many points gives the tail to about nine digits
REACH, STEP = 9.0, 0.1  # of the integral over the largest value, about half the range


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


def largest_pair(k: float) -> LargestT:
    """The largest t statistic among all pairs of k means, which is their studentised range over root 2."""

    def normal_tail(z: Matrix) -> Matrix:
        w = math.sqrt(2) * np.minimum(z, WIDEST)
        return np.where(w < WIDEST, np.exp(_log_range_tail(k)(np.minimum(w, WIDEST))), 0.0)

    return LargestT(normal_tail, k * (k - 1) / 2)
