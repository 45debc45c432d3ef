"""The approximate test that a smooth is zero. R: ``mgcv::summary.gam``.

The method is that of Wood (2013), "On p-values for smooth components of an extended generalized additive
model".
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from formulasmooth._base import Matrix, Vector

USABLE = 1e-7  # a direction whose standard error is a smaller share of the largest is rounding error
MOST_ANGLE = math.pi / 8  # of the path of integration from the vertical, which damps its oscillation
# With so many steps in the logarithm of the path's length, the trapezoid rule has ten digits.
STEPS_PER_ANGLE = 4
LOG_LENGTHS = 22  # the path beyond e**22, and before e**-22, adds nothing to those digits
SADDLE_GRID = 1 / (1 + np.exp(np.arange(-14, 30, 0.2)))  # shares of the distance to the first pole


class SmoothTest(NamedTuple):
    rank: float
    chisq: float
    p_value: float


def smooth_test(values: Vector, root: Matrix, rank: float, df: float, compass: Vector) -> SmoothTest:
    """Test a curve whose ``values`` have covariance ``root @ root.T``, with sigma estimated on ``df``.

    It is a Wald statistic whose covariance is inverted at a fractional rank. The last whole direction is
    blended with the next, in a way that depends on their signs. The statistic takes both to point along
    ``compass``; the p-value averages over the two choices.
    """
    if not (np.isfinite(root).all() and root.any()):
        return SmoothTest(rank, math.nan, math.nan)
    directions, lengths, _ = np.linalg.svd(root, full_matrices=False)
    usable = int(np.sum(lengths > USABLE * lengths[0]))
    rank = min(max(rank, 1), usable)
    z = (np.copysign(1, compass @ directions) * (values @ directions))[:usable] / lengths[:usable]
    whole, part = int(rank), rank % 1
    total = float(z[:whole] @ z[:whole])
    if part == 0:
        p_value = chdtrc(rank, total) if math.isinf(df) else fdtrc(rank, df, total / rank)
        return SmoothTest(rank, total, float(p_value))
    total += part * z[whole] ** 2
    blend, gap = math.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole], math.sqrt(1 - part**2)
    weights = np.r_[np.ones(whole - 1), (1 + part + gap) / 2, (1 + part - gap) / 2]
    p_value = np.mean([tail(total + sign * blend, weights, df) for sign in (1, -1)])
    return SmoothTest(rank, total + blend, float(p_value))


def tail(statistic: float, weights: Vector, df: float) -> float:
    """The chance that a weighted sum of squared normals, over a variance estimated on ``df``, exceeds this.

    The moment generating function is inverted along a path through its saddlepoint, on which little cancels,
    so the chance keeps its relative accuracy however small it is. As in mgcv, ``df`` is rounded.
    """
    if not statistic > 0:
        return 1.0
    statistic = statistic / weights.max()
    weights, counts = np.unique(weights / weights.max(), return_counts=True)
    df = df if math.isinf(df) else max(1, round(df))

    def log_integrand(t: Vector) -> Vector:
        cost = t * statistic if math.isinf(df) else df / 2 * np.log1p(2 * t * statistic / df)
        return -np.log(1 - 2 * np.outer(t, weights)) @ counts / 2 - cost - np.log(t)

    saddle = SADDLE_GRID[log_integrand(SADDLE_GRID / 2).argmin()] / 2
    angle = min(MOST_ANGLE, 2 / math.sqrt(counts.sum()))  # so that the integrand grows by no more than e
    step = angle / STEPS_PER_ANGLE
    steps = 1j * min(saddle, 0.5 - saddle) * np.exp(np.arange(-LOG_LENGTHS, LOG_LENGTHS, step) - 1j * angle)
    return min(float(np.imag(np.exp(log_integrand(saddle + steps)) @ steps)) * step / math.pi, 1.0)
