"""Loess that resists outliers (Cleveland 1979). R: ``loess(family="symmetric")``."""

from typing import NamedTuple

import numpy as np

from formulasmooth._base import Vector
from formulasmooth._models.local.smoother import LocalSmoother
from formulasmooth._models.local.surface import InterpolatedLoess
from formulasmooth._smoothing import Smoother, altered
from formulasmooth._smoothing.by_level import ByLevel
from formulasmooth._smoothing.reweighting import bisquare, rounding_level

REFITS = 3  # R's default of four iterations counts the first fit.
LEAST_SLOPE = 0.1  # This floor on mean(psi'), usually about 0.75, matters only if the refits do not settle.
BISQUARE_ROUNDING = 0.001  # As in R, a scaled residual this near to 0 or 1 is rounded to it.


class Reweighted(NamedTuple):
    """The last fit, its robustness weights, and the sum that replaces rss in ``sigma**2 = rss / df``."""

    smoother: Smoother
    robustness: Vector
    sum_of_squares: float


def robust_fit(smoother: Smoother, y: Vector) -> Reweighted:
    """Refit, each time multiplying the weights by the bisquare of the last fit's residuals."""
    robustness = np.ones(len(y))
    if isinstance(smoother, ByLevel):
        levels = zip(smoother.parts, smoother.rows_of, strict=True)
        parts, factors, sums = zip(*(robust_fit(part, y[rows]) for part, rows in levels), strict=True)
        robustness[np.concatenate(smoother.rows_of)] = np.concatenate(factors)
        return Reweighted(altered(smoother, parts=parts), robustness, sum(sums))
    assert isinstance(smoother, LocalSmoother | InterpolatedLoess)
    residuals = y - smoother.apply(y)
    rounding = rounding_level(y)
    for _ in range(REFITS):
        median = np.median(np.abs(residuals))
        if median <= rounding:
            break
        robustness = bisquare(_scaled(residuals, median))
        smoother = smoother.reweighted(robustness)
        residuals = y - smoother.apply(y)
        undefined = np.isnan(residuals)
        if undefined.any():
            # Every row near these was rejected. They cannot all be outliers, so they count in full.
            robustness = np.where(undefined, 1.0, robustness)
            smoother = smoother.reweighted(robustness)
            residuals = y - smoother.apply(y)

    # The variance of an M-estimate: mean(psi**2) / mean(psi')**2, with psi = r e.
    median = np.median(np.abs(residuals))
    squared = _scaled(residuals, median) ** 2 if median > rounding else 1 - np.sqrt(robustness)
    slope = max(np.mean(np.sqrt(robustness) * (1 - 5 * squared)), LEAST_SLOPE)
    return Reweighted(smoother, robustness, float(smoother.weights @ (robustness * residuals / slope) ** 2))


def _scaled(residuals: Vector, median: float) -> Vector:
    """The scaled residuals ``u = |e| / (6 median|e|)``, capped at 1."""
    u = np.abs(residuals) / (6 * median)
    return np.where(u > 1 - BISQUARE_ROUNDING, 1, u * (u > BISQUARE_ROUNDING))
