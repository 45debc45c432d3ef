"""The approximate test that a smooth is zero. R: ``mgcv::summary.gam``.

The method is that of Wood (2013), "On p-values for smooth components of an extended generalized additive
model": a Wald statistic whose covariance is inverted at a fractional rank.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss
from scipy.special import fdtrc

from formulasmooth._base.arrays import Matrix, Vector

NODES = 32
_ABSCISSAS, _WEIGHTS = leggauss(NODES)


class SmoothTest(NamedTuple):
    statistic: float
    p_value: float


def smooth_test(values: Vector, root: Matrix, rank: float, df: float, compass: Vector) -> SmoothTest:
    """Test a curve whose ``values`` have covariance ``root @ root.T``, with sigma estimated on ``df``.

    The last whole direction is blended with the next, in a way that depends on their signs. The statistic
    takes both to point along ``compass``; the p-value averages over the two choices.
    """
    if not (np.isfinite(root).all() and root.any()):
        return SmoothTest(math.nan, math.nan)
    directions, lengths, _ = np.linalg.svd(root, full_matrices=False)
    usable = int(np.sum(lengths > 1e-7 * lengths[0]))
    rank = min(max(rank, 1), usable)
    z = (np.copysign(1, compass @ directions) * (values @ directions))[:usable] / lengths[:usable]
    whole, part = int(rank), rank % 1
    total = float(z[:whole] @ z[:whole])
    if part == 0:
        return SmoothTest(total / rank, float(fdtrc(rank, df, total / rank)))
    total += part * z[whole] ** 2
    blend = math.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
    p_value = np.mean([tail(total + sign * blend, whole, part, max(1, round(df))) for sign in (1, -1)])
    return SmoothTest((total + blend) / rank, float(p_value))


def tail(statistic: float, whole: int, part: float, df: int) -> float:
    """The chance that the blended statistic exceeds this, if the curve is zero.

    It is a sum of ``whole + 1`` squared normals, of which the last two have unequal weights, over an
    estimated variance. Given the direction of that normal vector it is an F variable. So average F's tail
    over directions, which keeps its relative accuracy however small it is.
    """
    gap = math.sqrt(1 - part**2)
    angles = (np.arange(NODES) + 0.5) * math.pi / NODES
    pair = (1 + part + gap * np.cos(angles)) / 2  # the weight of a direction within the last two
    other = (_ABSCISSAS + 1) / 2  # the length of the direction outside the last two
    if whole > 1:
        weights = _WEIGHTS * other ** (whole - 2)
    else:
        other, weights = np.zeros(1), np.ones(1)
    scale = other[:, None] ** 2 + (1 - other[:, None] ** 2) * pair
    tails = fdtrc(whole + 1, df, max(statistic, 0) / (whole + 1) / scale)
    return float(weights @ tails.mean(axis=1) / weights.sum())
