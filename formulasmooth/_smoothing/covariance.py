"""Sandwich covariances of coefficients, and the Wald test.

Each covariance is returned as a root, a matrix M with ``M M'`` the covariance of the smoother's
coefficients. Standard errors and tests from a root lose half as many digits.
"""

from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector, require_memory
from formulasmooth._base.threads import blocks, each
from formulasmooth._numerics.qr import each_block, run_blocks
from formulasmooth._numerics.rank import column_norms, unshift
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.newey_west import Run

HC_TYPES = ("HC0", "HC1", "HC2", "HC3")
NARROW = 8  # so few columns of scores are held for all the rows, and added up one column at a time
RUN_ROWS = 8192  # the scores of so many rows stay in the processor's cache
LEAST_KERNEL_WEIGHT = 1e-7  # R's sandwich ends the lags after the last weight above this
ANDREWS_CONSTANT = 1.3221  # of the quadratic spectral kernel's best bandwidth; Andrews (1991), equation 6.2
SINGULAR = 1e-13  # a direction this short beside the longest is rounding error


def _scores(smoother: BasisSmoother, residuals: Vector, rows: Any) -> Matrix:
    return smoother.rotated(smoother.points[rows]) * (smoother.weights[rows] * residuals[rows])[:, None]


def totals_by(codes: Positions, values: Matrix, count: int) -> Matrix:
    """The total of the rows of ``values`` for each of ``count`` codes."""
    if values.shape[1] <= NARROW:
        return (
            np.array([np.bincount(codes, column, count) for column in values.T], float).reshape(-1, count).T
        )
    from scipy.sparse import csc_array

    return csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)), (count, len(codes))) @ values


def cluster_sums(smoother: BasisSmoother, residuals: Vector, codes: Positions, count: int) -> Matrix:
    """The total of the rows' scores in each cluster."""
    rank = smoother.root.shape[1]
    require_memory(2 * count * rank, f"A covariance over {count} clusters", "Use fewer clusters.")
    if rank <= NARROW:
        scores = np.empty((len(codes), rank), order="F")

        def fill(rows: slice) -> None:
            scores[rows] = _scores(smoother, residuals, rows)

        run_blocks(fill, smoother.points.shape)
        return totals_by(codes, scores, count)

    def of_block(rows: Any) -> tuple[Positions, Matrix]:
        present, local = np.unique(codes[rows], return_inverse=True)
        return present, totals_by(local, _scores(smoother, residuals, rows), len(present))

    sums = np.zeros((count, rank))
    for present, part in each_block(of_block, smoother.points.shape, smoother.order):
        sums[present] += part
    return sums


def run_of(smoother: BasisSmoother, residuals: Vector, lags: int) -> Run:
    """These rows' part in Newey and West's covariance. R: ``sandwich::NeweyWest(prewhite=FALSE)``."""
    parts = blocks(len(residuals), max(RUN_ROWS, 8 * lags))
    return Run.merge(list(each(lambda rows: Run.of(_scores(smoother, residuals, rows), lags), parts)))


def andrews(smoother: BasisSmoother, residuals: Vector, intercept: bool) -> tuple[Matrix, float]:
    """The root and the bandwidth for rows that may be correlated with their neighbours in order.

    The weights are Andrews's (1991) quadratic spectral ones. R: ``sandwich::vcovHAC``.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    n, rank = len(residuals), smoother.root.shape[1]
    if not rank:
        return smoother.root, 0.0
    require_memory(2 * n * rank, "A HAC covariance", "Use fewer rows or terms.")
    scores = np.empty((rank, n))

    def fill(rows: slice) -> None:
        scores[:, rows] = _scores(smoother, residuals, rows).T

    run_blocks(fill, smoother.points.shape)
    bandwidth = _andrews_bandwidth(smoother, scores, intercept)
    edf = np.square(smoother.factor.x @ smoother.root).sum()
    kernel = _quadratic_spectral(np.arange(1, n) / bandwidth) * n / (n - edf)
    size = next_fast_len(n + len(kernel), real=True)
    response = 2 * rfft(kernel, size).real - kernel[0]  # of the kernel mirrored about lag 0
    meat = np.array(
        list(each(lambda row: scores @ irfft(rfft(row, size) * response, size)[:n], list(scores)))
    )
    values, vectors = np.linalg.eigh(meat)
    return smoother.root @ (vectors * np.sqrt(np.maximum(values, 0))), bandwidth


def _quadratic_spectral(lag: Vector) -> Vector:
    z = 6 * np.pi / 5 * lag
    kernel = np.append(1.0, 3 / z**2 * (np.sin(z) / z - np.cos(z)))
    return kernel[: np.flatnonzero(np.abs(kernel) > LEAST_KERNEL_WEIGHT)[-1] + 1]


def _andrews_bandwidth(smoother: BasisSmoother, scores: Matrix, intercept: bool) -> float:
    """From an AR(1) fit to the score of each of the model's own columns, the intercept aside."""
    kept = smoother.root.any(axis=1)
    root = unshift(smoother.root, smoother.factor.shift)[kept]
    scale = column_norms(root.T)
    back = np.linalg.pinv(root / scale[:, None]) / scale  # a ridge fit's root need not be square
    back = back[:, 1:] if intercept and len(back) > 1 else back
    before, after = scores[:, :-1], scores[:, 1:]

    def covariance(a: Matrix, b: Matrix) -> Vector:
        cross = a @ b.T - np.outer(a.sum(axis=1), b.mean(axis=1))
        return np.sum(back * (cross @ back), axis=0)

    lagged = covariance(before, after)
    rho = lagged / covariance(before, before)
    innovation = covariance(after, after) - rho * lagged
    share = (innovation / innovation.max() / (1 - rho) ** 2) ** 2
    curvature = np.sum(share * 4 * rho**2 / (1 - rho) ** 4) / np.sum(share)
    return float(ANDREWS_CONSTANT * (scores.shape[1] * curvature) ** 0.2)


def wald(estimate: Vector, root: Matrix) -> float:
    """``estimate' inv(root root') estimate``, and NaN if that covariance is singular."""
    scale = column_norms(root.T)
    if root.shape[1] < len(estimate) or not (np.isfinite(scale) & (scale > 0)).all():
        return np.nan
    vectors, lengths, _ = np.linalg.svd(root / scale[:, None], full_matrices=False)
    if lengths[-1] < SINGULAR * lengths[0]:
        return np.nan
    return float(np.sum((vectors.T @ (estimate / scale) / lengths) ** 2))
