"""The direct plug-in bandwidth of Ruppert, Sheather and Wand (1995), for a Gaussian local linear fit.

The constants are the documented defaults of ``KernSmooth::dpill``. As there, the two pilot fits are made on
linearly binned data, which is part of the rule.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.polynomial import Polynomial

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._numerics.kernels import Kernel

TRIMMED = 0.01  # the share of the rows that is left out at each end
ROWS_PER_BLOCK, MOST_BLOCKS = 20, 5  # of the quartic fits that start the rule
EDGE = 0.05  # the share of the range at each end where the curvature is not trusted
BINS = 401
PILOT_REACH = 4  # the pilot kernels end at this many standard deviations
SINGULAR = 1e-12  # a window with too few bins leaves eigenvalues below this share of the largest
QUARTIC = 5  # coefficients in each block
NO_NOISE = 1e-20  # a residual variance this small a share of the response's is rounding error
ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # the integral of the squared Gaussian kernel
_REMEDY = 'Use bandwidth="auto", or give a number.'


def direct_plug_in(x: Vector, y: Vector) -> float:
    """The bandwidth that minimises an estimate of the asymptotic mean integrated squared error."""
    cut = int(TRIMMED * len(x))
    order = np.argsort(x, kind="stable")[cut : len(x) - cut]
    x, y, n = x[order], y[order], len(order)
    if np.count_nonzero(np.diff(x)) < QUARTIC or not np.ptp(y):
        rule = "The plug-in rule needs six different values of x, and a response that varies."
        raise Error(f"{rule} {_REMEDY}")
    width, u, y = x[-1] - x[0], (x - x[0]) / (x[-1] - x[0]), (y - y.mean()) / y.std()
    block_counts = np.arange(1, max(1, min(n // ROWS_PER_BLOCK, MOST_BLOCKS)) + 1)
    rss, thetas = np.array([_quartics(u, y, count) for count in block_counts.tolist()]).T
    df = n - QUARTIC * block_counts
    if rss[-1] <= NO_NOISE * n:
        raise Error(f"The plug-in rule weighs bias against noise, and these data have no noise. {_REMEDY}")
    best = np.argmin(rss / (rss[-1] / df[-1]) - 2 * df)  # Mallows's Cp
    variance, theta = rss[best] / df[best], thetas[best]
    counts, sums = _binned(u, np.ones(n)), _binned(u, y)
    with np.errstate(all="ignore"):  # a rule that breaks down gives NaN, which is refused below
        pilot = ((3 / 4 if theta < 0 else 15 / 8) * ROUGHNESS * variance / np.abs(theta * n)) ** (1 / 7)
        inner = slice(int(EDGE * BINS), BINS - int(EDGE * BINS))
        curvature = (counts * (2 * _smoother(counts, pilot, 3, 2) @ sums) ** 2)[inner].sum() / n
        constant = 4 * (1 / 2 + 2 * math.sqrt(2) - 4 / 3 * math.sqrt(3)) / math.sqrt(2 * math.pi)
        smoother = _smoother(counts, (constant * (variance / (curvature * n)) ** 2) ** (1 / 9), 1, 0)
        fitted, left = smoother @ sums, n - 2 * counts @ smoother.diagonal() + counts @ smoother**2 @ counts
        variance = (y @ y - 2 * fitted @ sums + counts @ fitted**2) / left
        bandwidth = float(width * (ROUGHNESS * variance / (curvature * n)) ** (1 / 5))
    if not 0 < bandwidth < math.inf:
        raise Error(f"The plug-in rule breaks down here, as its pilot fits have too few rows. {_REMEDY}")
    return bandwidth


def canonical_bandwidth(kernel: Kernel) -> float:
    """Bandwidths in proportion to this smooth alike under any kernel. See Marron and Nolan (1988)."""
    square = replace(kernel, exponent=2 * kernel.exponent)
    roughness = square.volume(1) if kernel.compact else math.sqrt(math.pi)
    return (roughness / (kernel.volume(3) / (2 * math.pi)) ** 2) ** (1 / 5)


def _quartics(u: Vector, y: Vector, count: int) -> tuple[float, float]:
    """The residual sum of squares of quartics in so many blocks, and the mean of their ``m'' m''''``."""
    rss = theta = 0.0
    edges = len(u) // count * np.arange(1, count)
    for own, values in zip(np.split(u, edges), np.split(y, edges), strict=True):
        degree = min(QUARTIC - 1, int(np.count_nonzero(np.diff(own))))
        curve = Polynomial.fit(own, values, degree, domain=None if degree else (0.0, 1.0), full=True)[0]
        rss += float(np.square(values - curve(own)).sum())
        theta += float(curve.deriv(2)(own) @ curve.deriv(4)(own))
    return rss, theta / len(u)


def _binned(u: Vector, values: Vector) -> Vector:
    """Each value shared between the two nearest of the evenly spaced points from 0 to 1."""
    left = np.minimum((u * (BINS - 1)).astype(np.intp), BINS - 2)
    share = u * (BINS - 1) - left
    sums = np.bincount(left, values * (1 - share), BINS) + np.bincount(left + 1, values * share, BINS)
    return sums.astype(float, copy=False)


def _smoother(counts: Vector, bandwidth: float, degree: int, power: int) -> Matrix:
    """The matrix that takes binned sums to one coefficient of the local polynomial at each bin."""
    if not bandwidth > 0:
        return np.full((BINS, BINS), np.nan)
    bandwidth = min(bandwidth, BINS)  # a window this wide is flat, and the fit is a global polynomial
    unit, steps = min(bandwidth, 1), np.arange(1 - BINS, BINS) / (BINS - 1)
    kernel = np.exp(-((steps / bandwidth) ** 2) / 2) * (np.abs(steps) <= PILOT_REACH * bandwidth)
    terms = kernel * (steps / unit) ** np.arange(2 * degree + 1)[:, None]
    terms = np.lib.stride_tricks.sliding_window_view(terms, BINS, axis=1)[:, ::-1]  # by power, target and bin
    moments = (terms @ counts).T[:, np.add.outer(range(degree + 1), range(degree + 1))]
    inverse = np.linalg.pinv(moments, SINGULAR, hermitian=True)[:, power]
    return np.einsum("ik,kij->ij", inverse, terms[: degree + 1]) / unit**power
