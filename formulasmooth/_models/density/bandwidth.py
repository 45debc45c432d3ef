"""Choosing a density's bandwidth. Every rule gives the sd of a Gaussian kernel."""

import math
from collections import deque
from functools import cache

import numpy as np

from formulasmooth._base.arrays import Vector, sorted_quartiles
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import blocks, progress
from formulasmooth._models.density.estimator import KernelEstimator
from formulasmooth._models.density.kernel_sums import SortedSums
from formulasmooth._numerics.kernels import KERNELS, Kernel
from formulasmooth._numerics.line import Line
from formulasmooth._numerics.search import Axis, Evaluation, minimise
from formulasmooth._numerics.search_box import minimise_each

GAUSSIAN = KERNELS["gaussian"]
SMOOTH_STEPS = 0.8  # a Gaussian of this many rounding steps hides the steps
SEARCHED = Axis(0.01, 10.0)  # in multiples of nrd0


def kernel_sd(kernel: Kernel, dimensions: int) -> float:
    """The sd along one coordinate of a kernel of bandwidth 1."""
    return math.sqrt(kernel.volume(dimensions + 2) / kernel.volume(dimensions) / (2 * math.pi))


def _spreads(x: Vector) -> tuple[float, float]:
    """The sd and the interquartile range of ascending values."""
    _, low, _, high, _ = sorted_quartiles(x)
    mean, span = x.mean(), x[-1] - x[0]
    # Scaled, so that the squares neither overflow nor vanish; in blocks, which stay in the cache.
    centred = ((x[rows] - mean) * (1 / span) for rows in blocks(len(x), 2**14))
    squares = sum(np.einsum("i,i", part, part) for part in centred)
    return span * math.sqrt(squares / (len(x) - 1)), high - low


def nrd0(x: Vector) -> float:
    """Silverman's rule of thumb, for ascending values. R: ``bw.nrd0``."""
    sd, iqr = _spreads(x)
    return 0.9 * (min(sd, iqr / 1.34) or sd) * len(x) ** -0.2


def sheather_jones(x: Vector) -> float:
    """Sheather and Jones's (1991) solve-the-equation rule, for ascending values. R: ``bw.SJ``, unbinned."""
    from scipy.optimize import brentq

    n, (sd, iqr), sums = len(x), _spreads(x), SortedSums(x, None)
    scale = min(sd, iqr / 1.349)
    if not scale:
        raise Error(
            "bandwidth='sj' needs values that vary, and the middle half of these are all equal. "
            "Use 'nrd0' or give a number."
        )

    def roughness(pilot: float, order: int) -> float:
        """The integrated square of the density's derivative of this order, in units of ``scale``."""
        total = abs(sums.pairs(pilot * scale, 2 * order))
        return total / (n * (n - 1) * math.sqrt(2 * math.pi) * pilot ** (2 * order + 1))

    factor = 1.357 * (roughness(1.24 * n ** (-1 / 7), 2) / roughness(1.23 * n ** (-1 / 9), 3)) ** (1 / 7)

    @cache
    def excess(h: float) -> float:
        return (2 * math.sqrt(math.pi) * n * roughness(factor * h ** (5 / 7), 2)) ** -0.2 - h

    # Rounded data can have several roots, so the range matters. R's documented one ends at the
    # oversmoothed bandwidth and spans a factor of ten.
    high = 1.144 * n**-0.2
    low = high / 10
    while excess(low) * excess(high) > 0:
        low, high = low / 1.2, high * 1.2
    return scale * brentq(excess, low, high, xtol=1e-14, rtol=1e-10)


def cross_validated(cloud: KernelEstimator, pilot: Vector) -> tuple[Vector, bool]:
    """The bandwidths of least estimated integrated squared error, and whether one is at the search's edge.

    R: ``bw.ucv``. Tied rows predict one another perfectly, which would drive the bandwidth to zero. So ties
    count only as often as rounding explains, and the bandwidth stays wide enough to hide the rounding.
    """
    lines = [Line(column) for column in cloud.x.T]
    codes = np.ravel_multi_index([line.codes for line in lines], [len(line.x) for line in lines])
    share = cloud.mass / cloud.total
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    points, masses = cloud.x[first], np.bincount(codes, share)
    own = np.bincount(codes, share**2)  # the chance that two draws are this one row
    free = len(pilot) == 1 and np.isinf(cloud.bounds).all()

    def mean_density(h: Vector) -> float:
        if free:
            return cloud.line.pairs(h[0]) / cloud.total**2 / (GAUSSIAN.volume(1) * h[0])
        return float(masses @ cloud.density(points, GAUSSIAN, h))

    steps = np.array([np.diff(line.x).min() if line.tied else 0.0 for line in lines])
    typical, ties = mean_density(pilot), (masses**2 - own).clip(0)
    if ties.sum() > (explained := 1.25 * typical * steps.prod()):
        own = own + ties * (1 - explained / ties.sum())
    floor = SMOOTH_STEPS * steps
    if len(pilot) > 1:  # rows tied in one variable only would also shrink its bandwidth
        margins = (
            KernelEstimator(cloud.x[:, [k]], cloud.weights, cloud.bounds[[k]]) for k in range(len(pilot))
        )
        alone = [cross_validated(margin, pilot[[k]])[0][0] for k, margin in enumerate(margins)]
        floor = np.maximum(floor, np.array(alone) / 2)
    ceiling = np.maximum(np.ptp(cloud.x, axis=0) / 2, floor)
    tried: dict[tuple[float, ...], float] = {}

    def from_itself(h: Vector) -> float:
        """The part of the mean density that each row owes to itself and its mirror images."""
        gaps = (np.square((images - points) / h).sum(axis=2) for images in cloud.images(points, GAUSSIAN, h))
        total = own.sum() if free else sum(GAUSSIAN(squared).sum(axis=0) @ own for squared in gaps)
        return float(total / GAUSSIAN.volume(len(h)) / h.prod())

    def criterion(multiple: Vector | float) -> Evaluation:
        h = np.clip(multiple * pilot, floor, ceiling)
        if (key := tuple(h.tolist())) not in tried:
            left_out = (mean_density(h) - from_itself(h)) / (1 - own.sum())
            # Two Gaussians convolve to one, so the square's integral is a mean density too.
            tried[key] = mean_density(math.sqrt(2) * h) - 2 * left_out
        return Evaluation(math.exp(np.clip(tried[key] / typical, -300, 300)))  # a height must be positive

    budget = 80 if len(pilot) == 1 and len(points) < 1e5 else 20
    stages = (
        minimise(criterion, SEARCHED, budget, 0.003)
        if len(pilot) == 1
        else minimise_each(criterion, SEARCHED, len(pilot), budget, 0.003)
    )
    deque(progress(stages, None, "Choosing bandwidth"), maxlen=0)
    best = np.array(min(tried, key=tried.__getitem__))
    low, high = np.maximum(SEARCHED.low * pilot, floor), np.minimum(SEARCHED.high * pilot, ceiling)
    return best, bool(((best < 1.01 * low) | (best > 0.99 * high)).any())
