"""Choosing a density's bandwidth. Every rule gives the sd of a Gaussian kernel."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import scipy

from formulasmooth._base import Error, Vector, blocks, exhaust, progress
from formulasmooth._base.arrays import sorted_quartiles
from formulasmooth._models.density.estimator import KernelEstimator, SortedSums
from formulasmooth._numerics import KERNELS, Axis, Evaluation, Kernel, Line, minimise, minimise_each

GAUSSIAN = KERNELS["gaussian"]
CACHED_ROWS = 2**14  # A block of this many values stays in cache.
ROOT_XTOL, ROOT_RTOL = 1e-14, 1e-10  # The Sheather-Jones equation is solved to ten digits.
SMOOTH_STEPS = 0.8  # A Gaussian whose sd is this many rounding steps hides the rounding.
SEARCHED = Axis(0.01, 10.0)  # Cross-validation searches these multiples of the nrd0 bandwidth.
SEARCH_TOLERANCE = 0.003  # A smaller relative change of bandwidth makes no visible difference.
EDGE_SHARE = 0.01  # A bandwidth within this share of a limit of the search is at its edge.
# The search has the larger budget of evaluations in one variable with fewer than MANY_POINTS distinct values.
LARGE_BUDGET, SMALL_BUDGET, MANY_POINTS = 80, 20, 1e5
TIE_ALLOWANCE = 1.25  # Ties up to this multiple of the number that rounding predicts are put down to chance.
LARGEST_LOG = 300  # The criterion is exponentiated, and this limit keeps it from overflow and underflow.


def kernel_sd(kernel: Kernel, dimensions: int) -> float:
    """The sd along one coordinate of a kernel of bandwidth 1."""
    return math.sqrt(kernel.volume(dimensions + 2) / kernel.volume(dimensions) / (2 * math.pi))


def _sd_and_iqr(x: Vector) -> tuple[float, float]:
    """The sd and the interquartile range of ascending values."""
    _, low, _, high, _ = sorted_quartiles(x)
    mean, span = x.mean(), x[-1] - x[0]
    # Scaling by the range keeps the squares from overflowing or underflowing.
    centred = ((x[rows] - mean) * (1 / span) for rows in blocks(len(x), CACHED_ROWS))
    squares = sum(np.einsum("i,i", part, part) for part in centred)
    return span * math.sqrt(squares / (len(x) - 1)), high - low


def nrd0(x: Vector) -> float:
    """Silverman's (1986, equation 3.31) rule of thumb, for ascending values. R: ``bw.nrd0``."""
    sd, iqr = _sd_and_iqr(x)
    return 0.9 * (min(sd, iqr / 1.34) or sd) * len(x) ** -0.2


def nrd(x: Vector) -> float:
    """Scott's (1992) normal reference rule, for ascending values. R: ``bw.nrd``."""
    return nrd0(x) * (1.06 / 0.9)


def sheather_jones(x: Vector, direct: bool = False) -> float:
    """Sheather and Jones's (1991) rule, for ascending values. R: ``bw.SJ``, unbinned.

    It solves their equation or, if ``direct``, plugs one estimate of the roughness into it.
    """
    n, (sd, iqr), sums = len(x), _sd_and_iqr(x), SortedSums(x, None)
    scale = min(sd, iqr / 1.349)
    if not scale:
        problem = "The Sheather-Jones rule needs values that vary, and the middle half of these are all equal"
        raise Error(f"{problem}. Use 'nrd0' or give a number.")

    def roughness(pilot: float, order: int) -> float:
        """The integrated square of the density's derivative of this order, in units of ``scale``."""
        total = abs(sums.pairs(pilot * scale, 2 * order))
        return total / (n * (n - 1) * math.sqrt(2 * math.pi) * pilot ** (2 * order + 1))

    # The pilot bandwidths are the paper's normal-reference rules, in units of ``scale``.
    third = roughness(1.23 * n ** (-1 / 9), 3)
    if direct:
        return scale * (2 * math.sqrt(math.pi) * n * roughness((2.394 / (n * third)) ** (1 / 7), 2)) ** -0.2
    factor = 1.357 * (roughness(1.24 * n ** (-1 / 7), 2) / third) ** (1 / 7)

    @cache
    def excess(h: float) -> float:
        return (2 * math.sqrt(math.pi) * n * roughness(factor * h ** (5 / 7), 2)) ** -0.2 - h

    # Rounded data can have several roots, so the range matters. R's documented one ends at the
    # oversmoothed bandwidth and spans a factor of ten.
    high = 1.144 * n**-0.2
    low = high / 10
    while excess(low) * excess(high) > 0:
        low, high = low / 1.2, high * 1.2
    return scale * scipy.optimize.brentq(excess, low, high, xtol=ROOT_XTOL, rtol=ROOT_RTOL)


# Cross-validation starts from the rule of thumb.
RULES: dict[str, Callable[[Vector], float]] = {
    "nrd0": nrd0,
    "nrd": nrd,
    "sj": sheather_jones,
    "sj-dpi": partial(sheather_jones, direct=True),
    "loocv": nrd0,
}


def cross_validated(kde: KernelEstimator, pilot: Vector) -> tuple[Vector, bool]:
    """Least-squares cross-validation (Rudemo 1982; Bowman 1984). R: ``bw.ucv``.

    ``pilot`` has a bandwidth for each variable. Returns the best bandwidths, and whether one is at the edge
    of the search. Tied rows predict one another perfectly, which would drive the bandwidth to zero. So ties
    count only as often as rounding explains, and the bandwidth stays wide enough to hide the rounding.
    """
    lines = [Line(column) for column in kde.x.T]
    codes = np.ravel_multi_index([line.codes for line in lines], [len(line.x) for line in lines])
    share = kde.row_weights / kde.total
    _, first, codes = np.unique(codes, return_index=True, return_inverse=True)
    points, point_shares = kde.x[first], np.bincount(codes, share)
    own = np.bincount(codes, share**2)  # The chance that two draws are the same row, at each point.
    unbounded_line = len(pilot) == 1 and np.isinf(kde.bounds).all()

    def mean_density(h: Vector) -> float:
        if unbounded_line:
            return kde.line.pairs(h[0]) / kde.total**2 / (GAUSSIAN.volume(1) * h[0])
        return float(point_shares @ kde.density(points, GAUSSIAN, h))

    steps = np.array([np.diff(line.x).min() if line.tied else 0.0 for line in lines])
    typical, ties = mean_density(pilot), (point_shares**2 - own).clip(0)
    if ties.sum() > (explained := TIE_ALLOWANCE * typical * steps.prod()):
        own = own + ties * (1 - explained / ties.sum())
    floor = SMOOTH_STEPS * steps
    if len(pilot) > 1:  # Rows that tie in only one variable would also shrink its bandwidth.
        margins = (KernelEstimator(kde.x[:, [k]], kde.weights, kde.bounds[[k]]) for k in range(len(pilot)))
        alone = [cross_validated(margin, pilot[[k]])[0][0] for k, margin in enumerate(margins)]
        floor = np.maximum(floor, np.array(alone) / 2)
    ceiling = np.maximum(np.ptp(kde.x, axis=0) / 2, floor)
    tried: dict[tuple[float, ...], float] = {}

    def own_density(h: Vector) -> float:
        """The part of the mean density that comes from each row's own kernel and its mirror images."""
        gaps = (np.square((images - points) / h).sum(axis=2) for images in kde.images(points, GAUSSIAN, h))
        total = own.sum() if unbounded_line else sum(GAUSSIAN(squared).sum(axis=0) @ own for squared in gaps)
        return float(total / GAUSSIAN.volume(len(h)) / h.prod())

    def criterion(multiple: Vector | float) -> Evaluation:
        h = np.clip(multiple * pilot, floor, ceiling)
        if (key := tuple(h.tolist())) not in tried:
            left_out = (mean_density(h) - own_density(h)) / (1 - own.sum())
            # Two Gaussians convolve to one, so the square's integral is a mean density too.
            tried[key] = mean_density(math.sqrt(2) * h) - 2 * left_out
        # The search needs a positive criterion.
        return Evaluation(math.exp(np.clip(tried[key] / typical, -LARGEST_LOG, LARGEST_LOG)))

    if len(pilot) > 1:
        stages = minimise_each(criterion, SEARCHED, len(pilot), SMALL_BUDGET, SEARCH_TOLERANCE)
    else:
        budget = LARGE_BUDGET if len(points) < MANY_POINTS else SMALL_BUDGET
        stages = minimise(criterion, SEARCHED, budget, SEARCH_TOLERANCE)
    exhaust(progress(stages, None, "Choosing bandwidth"))
    best = np.array(min(tried, key=tried.__getitem__))
    low, high = np.maximum(SEARCHED.low * pilot, floor), np.minimum(SEARCHED.high * pilot, ceiling)
    return best, bool(((best < (1 + EDGE_SHARE) * low) | (best > (1 - EDGE_SHARE) * high)).any())
