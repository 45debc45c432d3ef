"""M-estimates and S-estimates. ``q`` has orthonormal columns, with shape (n, p), and ``y`` has shape (n,)."""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector, blocks, progress
from formulasmooth._models.solved import independent_rows, passing_through
from formulasmooth._numerics.qr import BLOCK_ROWS
from formulasmooth._smoothing.reweighting import PSI, Psi, bisquare, median, rounding_level

NORMAL_MAD = 0.6745  # the median absolute value of a standard normal, as MASS rounds it
TOLERANCE = 1e-9  # the iterations stop at a step of this many standard errors
ROUNDING = 16 * np.finfo(float).eps  # the relative error of a fitted value
MOST_STEPS = 2000  # most fits take 10 to 50, and a few small ones creep for hundreds
LEAST_WEIGHT = 1e-12  # a rejected row keeps this, so that the weighted columns keep their rank
UNDECIDED = 100 * LEAST_WEIGHT  # only rejected rows bear on a direction of this weight, so it stays put
STALE = 0.1  # a cross-product is kept until the weights could have changed it by this share

S_CUTOFF = 1.548  # with this bisquare, half of the rows can be outliers
CANDIDATES, FIRST_STEPS, FINALISTS = 500, 2, 5  # as Salibian-Barrera and Yohai (2006) advise
SEARCHED_ROWS, ROWS_PER_COLUMN = 1000, 10  # the candidates are judged on a sample of this size
CANDIDATE_TOLERANCE = 1e-3  # of the scale: enough to rank candidates that are not yet refined
SCALE_TOLERANCE = 1e-13


class MEstimate(NamedTuple):
    """The coefficients of ``q``, the residuals and their scale, which is 0 if most rows fit exactly."""

    coefficients: Vector
    residuals: Vector
    scale: float
    converged: bool = True


def cross_product(q: Matrix, weights: Vector) -> Matrix:
    """``q' W q``, by blocks that stay in the cache."""
    weights = np.maximum(weights, LEAST_WEIGHT)
    parts = blocks(len(q), 2 * BLOCK_ROWS)
    return sum(((q[rows].T * weights[rows]) @ q[rows] for rows in parts), start=np.zeros((q.shape[1],) * 2))


def decided_inverse(product: Matrix) -> tuple[Matrix, float]:
    """A cross-product's inverse along the directions that some kept row decides, and its least eigenvalue."""
    values, vectors = np.linalg.eigh(product)
    return vectors * (values > UNDECIDED) / np.maximum(values, UNDECIDED) @ vectors.T, values[0]


def exact_level(y: Vector) -> float:
    """The size of residual that counts as an exact fit."""
    return rounding_level(y) + ROUNDING * median(np.abs(y))


def m_estimate(q: Matrix, y: Vector, psi: Psi, start: Vector, scale: float | str = "mad") -> MEstimate:
    """Iteratively reweighted least squares (Huber 1981, section 7.8). R: ``MASS::rlm``.

    The scale is held at a number, or is found at each step: ``"mad"`` from the median absolute residual,
    and ``"s"`` as the M-scale.
    """
    coefficients, exact, held, least = start, exact_level(y), np.ones(len(y)), 1.0
    inverse, size, moved = np.eye(len(start)), 0.0, math.inf
    for _ in progress(range(MOST_STEPS), None, "Reweighting"):
        residuals = y - q @ coefficients
        if scale == "s":
            size = m_scale(residuals, len(start), exact, SCALE_TOLERANCE, size)
        else:
            size = scale if isinstance(scale, float) else median(np.abs(residuals)) / NORMAL_MAD
        if size <= exact:
            return MEstimate(coefficients, residuals, 0.0)
        if moved <= TOLERANCE * size + ROUNDING * math.hypot(*coefficients):
            return MEstimate(coefficients, residuals, size)
        weights = psi.weight(residuals / (psi.cutoff * size))
        # Any matrix near the cross-product leads to the same solution, and making it is most of the cost.
        if np.abs(weights - held).max() > STALE * least:
            inverse, least = decided_inverse(cross_product(q, held := weights))
        step = inverse @ ((weights * residuals) @ q)
        coefficients, moved = coefficients + step, math.hypot(*step)
    return MEstimate(coefficients, y - q @ coefficients, size, converged=False)


def m_scale(residuals: Vector, p: int, exact: float, tolerance: float, guess: float = 0.0) -> float:
    """The scale at which the bisquare losses, each at most 1, add up to ``(n - p) / 2``."""
    sizes, target = np.abs(residuals) / S_CUTOFF, (len(residuals) - p) / 2
    if np.count_nonzero(np.abs(residuals) > exact) <= target:
        return 0.0
    scale, low, high = guess or median(sizes[sizes > 0]) * S_CUTOFF / NORMAL_MAD, 0.0, math.inf
    while True:  # Newton's method on the logarithm, within a bracket
        squared = np.minimum(sizes / scale, 1) ** 2
        rest = (1 - squared) ** 2
        excess, slope = len(sizes) - rest @ (1 - squared) - target, 6 * (squared @ rest)
        low, high = (scale, high) if excess > 0 else (low, scale)
        step = excess / max(slope, abs(excess), ROUNDING)
        if abs(step) <= tolerance or high - low <= tolerance * scale:
            return scale * math.exp(step)
        scale = new if low < (new := scale * math.exp(step)) < high else (low + high) / 2


def s_estimate(q: Matrix, y: Vector, seed: int) -> MEstimate:
    """The coefficients with the least M-scale, by the search of Salibian-Barrera and Yohai (2006).

    Each candidate passes through p random rows. They are drawn to be independent (Koller and Stahel 2017),
    as few sets would be by chance if a factor has a rare level.
    """
    (n, p), rng, psi = q.shape, np.random.default_rng(seed), PSI["bisquare"]._replace(cutoff=S_CUTOFF)
    rows = np.argsort(y, kind="stable")  # so that the order of the rows does not matter
    size = max(SEARCHED_ROWS, ROWS_PER_COLUMN * p)
    if sampled := n > size:
        rows = np.r_[rng.choice(rows, size, replace=False), independent_rows(q)]
    triangle = np.linalg.qr(q[rows], mode="r")
    to_whole = np.linalg.inv(triangle)
    x, z, exact = q[rows] @ to_whole, y[rows], exact_level(y)
    unit = x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), ROUNDING)
    # Elimination takes the row that is longest once the earlier ones are removed, so lengths set the order.
    lengths = np.arange(1.0, len(x) + 1)[:, None] ** -2
    candidates = []
    for _ in progress(range(CANDIDATES), CANDIDATES, "Searching"):
        through = independent_rows(unit * rng.permutation(lengths))
        candidates.append(_improved(x, z, passing_through(x, z, through), exact))
    candidates.sort(key=lambda each: each.scale)
    finalists = [m_estimate(x, z, psi, each.coefficients, "s") for each in candidates[:FINALISTS]]
    finalists.sort(key=lambda each: each.scale)
    # A sample can rank two different minima wrongly, so all the rows judge the finalists.
    starts = [to_whole @ each.coefficients for each in finalists]
    if sampled:
        starts.sort(key=lambda start: m_scale(y - q @ start, p, exact, SCALE_TOLERANCE))
    return m_estimate(q, y, psi, starts[0], "s")


def _improved(q: Matrix, y: Vector, coefficients: Vector, exact: float) -> MEstimate:
    """A candidate after its first steps of reweighting."""
    residuals = y - q @ coefficients
    scale = m_scale(residuals, q.shape[1], exact, CANDIDATE_TOLERANCE)
    for _ in range(FIRST_STEPS):
        if scale:
            weights = bisquare(residuals / (S_CUTOFF * scale))
            coefficients = coefficients + np.linalg.solve(cross_product(q, weights), weights * residuals @ q)
            residuals = y - q @ coefficients
            scale = m_scale(residuals, q.shape[1], exact, CANDIDATE_TOLERANCE, scale)
    return MEstimate(coefficients, residuals, scale)
