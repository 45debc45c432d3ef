"""The covariance of a total of scores, which is the meat of a sandwich, and the Wald test.

Each covariance is returned as a root, a matrix M with ``M M'`` the covariance. Standard errors and tests
from a root lose half as many digits.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, blocks, each, require_memory
from formulasmooth._numerics import column_norms, each_block, run_blocks, stack, triangle_of
from formulasmooth._numerics.group_columns import NARROW, totals_by

RUN_ROWS = 8192  # the scores of so many rows stay in the processor's cache
LEAST_KERNEL_WEIGHT = 1e-7  # R's sandwich ends the lags after the last weight above this
ANDREWS_CONSTANT = 1.3221  # of the quadratic spectral kernel's best bandwidth; Andrews (1991), equation 6.2
SINGULAR = 1e-13  # a direction this short beside the longest is rounding error


class Scores(NamedTuple):
    """Each row's term in a fit's estimating equations. They are made a block of rows at a time."""

    of: Callable[[Any], Matrix]  # from a slice or positions, a row of ``rank`` scores for each
    rank: int
    shape: tuple[int, ...]  # of the matrix that is read to make them, which sets the size of a block
    order: Positions | None = None  # in which the rows are quickest to read
    hat: Callable[[], Vector] | None = None  # if each row is one residual of a weighted least squares fit

    @classmethod
    def held(cls, matrix: Matrix) -> "Scores":
        """Scores that are at hand for all the rows."""
        return cls(lambda rows: matrix[rows].copy(), matrix.shape[1], matrix.shape)

    def triangle(self, scale: Vector | None = None) -> Matrix:
        """The transposed root for independent rows, each of whose scores may be scaled."""

        def of_block(rows: Any) -> Matrix:
            block = self.of(rows)
            return triangle_of(block if scale is None else np.multiply(block, scale[rows, None], out=block))

        return stack(each_block(of_block, self.shape, self.order))

    def whole(self) -> Matrix:
        """All the scores, in Fortran order."""
        out = np.empty((self.shape[0], self.rank), order="F")

        def fill(rows: slice) -> None:
            out[rows] = self.of(rows)

        run_blocks(fill, self.shape)
        return out


def cluster_sums(scores: Scores, codes: Positions, count: int) -> Matrix:
    """The total of the rows' scores in each cluster."""
    require_memory(2 * count * scores.rank, f"A covariance over {count} clusters", "Use fewer clusters.")
    if scores.rank <= NARROW:
        return totals_by(codes, scores.whole(), count)

    def of_block(rows: Any) -> tuple[Positions, Matrix]:
        present, local = np.unique(codes[rows], return_inverse=True)
        return present, totals_by(local, scores.of(rows), len(present))

    sums = np.zeros((count, scores.rank))
    for present, part in each_block(of_block, scores.shape, scores.order):
        sums[present] += part
    return sums


class Run(NamedTuple):
    """A run of consecutive rows' part in Newey and West's covariance. No run sees the others.

    Bartlett's weights for L lags are those of the sums over every window of L + 1 rows. So a run need only
    keep the triangle of its own windows' sums, and its L rows at each end for the windows that cross it.
    """

    lags: int
    head: Matrix
    tail: Matrix
    triangle: Matrix

    @classmethod
    def of(cls, scores: Matrix, lags: int) -> "Run":
        totals = np.vstack([np.zeros((1, scores.shape[1])), scores.cumsum(axis=0)])
        windows = totals[lags + 1 :] - totals[: -lags - 1]
        return cls(lags, scores[:lags].copy(), _last(scores, lags).copy(), triangle_of(windows))

    @classmethod
    def merge(cls, runs: Sequence["Run"]) -> "Run":
        lags, head, tail, triangle = runs[0]
        for run in runs[1:]:
            crossing = cls.of(np.vstack([tail, run.head]), lags)
            head, tail = np.vstack([head, run.head])[:lags], _last(np.vstack([tail, run.tail]), lags)
            triangle = stack([triangle, crossing.triangle, run.triangle])
        return cls(lags, head, tail, triangle)

    def root(self) -> Matrix:
        """The root of the covariance of the total score, if this run is all the rows."""
        nothing = Run.of(np.zeros((self.lags, self.triangle.shape[1])), self.lags)
        return Run.merge([nothing, self, nothing]).triangle.T / np.sqrt(self.lags + 1)


def _last(rows: Matrix, count: int) -> Matrix:
    return rows[max(len(rows) - count, 0) :]


def run_of(scores: Scores, lags: int) -> Run:
    """These rows' part in Newey and West's covariance. R: ``sandwich::NeweyWest(prewhite=FALSE)``."""
    parts = blocks(scores.shape[0], max(RUN_ROWS, 8 * lags))
    return Run.merge(list(each(lambda rows: Run.of(scores.of(rows), lags), parts)))


def andrews(rows: Scores, back: Matrix, edf: float) -> tuple[Matrix, float]:
    """The root and the bandwidth for rows that may be correlated with their neighbours in order.

    The weights are Andrews's (1991) quadratic spectral ones. The scores times ``back`` are those of the
    coefficients that choose the bandwidth. R: ``sandwich::vcovHAC``.
    """
    from scipy.fft import irfft, next_fast_len, rfft

    if not rows.rank:
        return np.empty((0, 0)), 0.0
    require_memory(2 * (n := rows.shape[0]) * rows.rank, "A HAC covariance", "Use fewer rows or terms.")
    scores = rows.whole().T
    bandwidth = _andrews_bandwidth(scores, back)
    kernel = _quadratic_spectral(np.arange(1, n) / bandwidth) * n / (n - edf)
    size = next_fast_len(n + len(kernel), real=True)
    response = 2 * rfft(kernel, size).real - kernel[0]  # of the kernel mirrored about lag 0
    meat = each(lambda row: scores @ irfft(rfft(row, size) * response, size)[:n], list(scores))
    values, vectors = np.linalg.eigh(np.array(list(meat)))
    return vectors * np.sqrt(np.maximum(values, 0)), bandwidth


def _quadratic_spectral(lag: Vector) -> Vector:
    z = 6 * np.pi / 5 * lag
    kernel = np.append(1.0, 3 / z**2 * (np.sin(z) / z - np.cos(z)))
    return kernel[: np.flatnonzero(np.abs(kernel) > LEAST_KERNEL_WEIGHT)[-1] + 1]


def _andrews_bandwidth(scores: Matrix, back: Matrix) -> float:
    """From an AR(1) fit to the score of each coefficient (Andrews 1991, equation 6.4)."""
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
