"""Whether a tuned fit has followed serially correlated noise.

Such a fit leaves no correlation in its residuals, so the evidence must come from the response. Each value is
compared with the line through the values 1, 2 and 4 places to either side. Independent noise gives the same
variance at every lag. A smooth signal adds a part that grows as the fourth power of the lag. Correlated noise
gives a variance that rises at once, and then no faster. A *rise* is the ratio of the variances at two lags.
"""

import math

import numpy as np

from formulasmooth._base import Positions, Vector
from formulasmooth._smoothing.irregular import has_ties, merged, row_codes

FEWEST_SITES = 30  # distinct values of a predictor; fewer cannot show correlation
ENOUGH_SITES = 20_000  # this many from the middle of the range are enough, so the rest are not sorted
CHANCE = 5.0  # CHANCE / sqrt(n) is about 2.5 standard errors of the log rise, for independent noise
LEAST_RISE = 1.15  # the rise from an autocorrelation near 0.1, which does no harm
MOST_RISE = 6.0  # a random walk gives 2 and a smooth curve 16; a greater rise is noise only if it then stops
QUICKENING = 1.8  # a second rise this many times the first comes from the signal
CLIPPED = 0.9  # departures are clipped at this quantile, so that a few jumps or outliers decide nothing
ROUNDING = 1e-9  # of the range of the response; smaller departures are not noise


def is_correlated(x: Vector, levels: Positions, y: Vector, weights: Vector) -> bool:
    """Whether the noise in y is positively correlated between neighbours in x, within each level."""
    if len(x) > ENOUGH_SITES and not has_ties(x):
        low, high = np.quantile(x, 0.5 + np.array([-0.5, 0.5]) * ENOUGH_SITES / len(x))
        middle = np.flatnonzero((low <= x) & (x <= high))
        x, levels, y, weights = x[middle], levels[middle], y[middle], weights[middle]
    first, y, weights = merged(row_codes(levels, x), y, weights)
    departures = [_departures(x[first], levels[first], y, weights / weights.mean(), k) for k in (1, 2, 4)]
    if len(departures[0]) < FEWEST_SITES or not len(departures[-1]):
        return False
    one, two, four = (float(np.minimum(each, np.quantile(each, CLIPPED)).mean()) for each in departures)
    if min(one, two) <= ROUNDING * np.ptp(y):
        return False
    rise, next_rise = (two / one) ** 2, (four / two) ** 2
    least = max(LEAST_RISE, math.exp(CHANCE / math.sqrt(len(departures[0]))))
    return rise > least and next_rise < QUICKENING * (rise if rise < MOST_RISE else 1)


def _departures(x: Vector, levels: Positions, y: Vector, weights: Vector, lag: int) -> Vector:
    """How far each y is from the line through those ``lag`` places away, in sds of independent noise."""
    left = np.flatnonzero(levels[: -2 * lag] == levels[2 * lag :])
    middle, right = left + lag, left + 2 * lag
    share = (x[right] - x[middle]) / (x[right] - x[left])
    variance = share**2 / weights[left] + 1 / weights[middle] + (1 - share) ** 2 / weights[right]
    return np.abs(y[middle] - share * y[left] - (1 - share) * y[right]) / np.sqrt(variance)
