"""Fewer rows for a simulation, where they do as well as all of them.

A band's critical value and the test of a curve are simulated, and depend on a smoother only through the
covariance of its fits. That hardly changes if one row, with their weight, stands for several of low leverage.
The time saved buys more draws, so the result is more precise.
"""

import math
from collections.abc import Sequence

import numpy as np

from formulasmooth._base import Error, Points, Positions, Vector
from formulasmooth._smoothing.protocol import Smoother

FEWEST_KEPT = 30_000  # rows; a simulation on so many is quick
MOST_LEVERAGE = 0.005  # of a row that stands for others, so that a fit still averages 200 rows or more
EVEN_PER_UNEVEN = 30  # rows kept evenly for each one kept for its leverage, so that spans keep their meaning
LARGEST_SHARE = 0.5  # keeping more of the rows would save too little
CHECKED = 500  # rows at which the variance of the fit is checked
VARIANCE_TOLERANCE = 1 / 3  # relative; about three times the error to be expected of a variance from 200 rows
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall evenly, and never in step with a design's own period


def thinned(
    smoothers: Sequence[Smoother], order: Positions, hat: Vector, at: Points | None = None
) -> tuple[Sequence[Smoother], Positions]:
    """The smoothers on a sample of their rows, taken along ``order``, and the order of that sample.

    They are returned as they are unless each fit keeps its variance, at some of the rows and at ``at``.
    """
    n = len(order)
    if n * LARGEST_SHARE < FEWEST_KEPT:
        return smoothers, order
    # Each row's chance of being kept is what its leverage needs, and at least ``least``.
    needed = np.nan_to_num(hat[order] / MOST_LEVERAGE, nan=1).clip(max=1)
    least = max(FEWEST_KEPT / n, float(needed.mean()))
    while least < LARGEST_SHARE and least < EVEN_PER_UNEVEN * (needed - least).clip(0).mean():
        least *= math.sqrt(2)
    if least >= LARGEST_SHARE:
        return smoothers, order
    chances = np.maximum(needed, least)
    kept = np.arange(n) * GOLDEN % 1 < chances
    # The rows to check are spaced evenly in cumulative leverage, so most lie where the fit is least sure.
    rows, running = order[kept], np.cumsum(needed[kept] / chances[kept])
    checked = rows[running.searchsorted(np.linspace(0, running[-1], CHECKED))]
    found = {}
    for whole in dict.fromkeys(smoothers):
        points = whole.points[checked] if at is None else np.vstack([whole.points[checked], at[:]])
        try:
            found[whole] = whole.thinned(rows, 1 / chances[kept])
        except Error:  # the method cannot be thinned, or too few distinct values are left
            return smoothers, order
        variances = found[whole].variance(points), whole.variance(points)
        if not np.allclose(*variances, rtol=VARIANCE_TOLERANCE, atol=0, equal_nan=True):
            return smoothers, order
    return [found[whole] for whole in smoothers], np.arange(len(rows))
