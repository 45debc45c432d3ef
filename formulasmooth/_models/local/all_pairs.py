"""Scores of Gaussian bandwidths in several predictors, from one basis that serves the whole search.

A search needs only fits and hat values at the rows themselves. There the kernel matrix is symmetric, and
its product with fixed columns gives every row's normal equations, so no row of S is formed.
"""

import numpy as np
import scipy

from formulasmooth._base import Mask, Matrix, Vector, blocks, each
from formulasmooth._numerics import EPSILON, GAUSSIAN_REACH, terms

TILE_ROWS, TILE_COLUMNS = 96, 512  # A tile of the kernel matrix this size stays in cache.
MOST_PRODUCTS = 2**22  # The rows' normal equations may hold this many numbers, which is 32 MB.
MOST_ROWS = 30_000  # With more rows in two predictors, an ordinary fit is quicker.
CLEAR_GAP = 1e-11  # Values that differ by a smaller share of their size or range are left to the definition.
TASK_PAIRS = 2**20  # A thread is repaid by about this many pairs of rows.
# Up to this squared distance from the centre, in bandwidths, expanding a squared gap keeps eleven digits.
LARGEST_EXPANDED = 1e5
ROUNDING = 4 * EPSILON  # This is the relative error of a sum. As a ridge, it keeps each pivot positive.
LEAST_PIVOT = 100 * ROUNDING  # A smaller pivot, relative to its diagonal entry, may be rounding error.
HAT_ERROR, REST_ERROR = 1e-10, 1e-7  # A hat value may have this error bound, and 1 - h this relative one.
# If a scored row decides its own fit, a search skips the candidate, and hat values serve only its edf.
SKIPPED_ERROR = 1e-8
# If distinct values differ by this share of a term's range, a pivot that is lost comes from true ties.
LEAST_GAP = 1e-4
LEAST_DIAGONAL = 1e-200  # A term that is zero in a whole window gets this sum of squares.


def suits(x: Matrix, degree: int) -> bool:
    """Whether the products fit in memory, and distinct values differ by far more than their rounding."""
    products = len(x) * (len(terms(x.shape[1], degree)) + 1) ** 2
    if products > MOST_PRODUCTS or (x.shape[1] == 2 and len(x) > MOST_ROWS):
        return False
    rising = np.sort(x, axis=0)
    gaps, sizes = np.diff(rising, axis=0), np.abs(rising[1:]) + np.ptp(x, axis=0)
    return bool(((gaps == 0) | (gaps > CLEAR_GAP * sizes)).all())


class AllPairs:
    """The products of a basis of polynomials with itself and with the response, at each row."""

    def __init__(self, x: Matrix, weights: Vector, degree: int, y: Matrix) -> None:
        self.y, self.x = y, x - np.median(x, axis=0)
        gaps = np.diff(np.sort(x, axis=0), axis=0)
        unit = np.ptp(x, axis=0)
        self.blurred = bool(((gaps > 0) & (gaps < LEAST_GAP ** (1 / max(degree, 1)) * unit)).any())
        # Unlike orthogonal polynomials, monomials keep their digits at every row, as the error bound assumes.
        self.root = np.sqrt(weights / weights.max())
        monomials = [self.root]
        for parent, k in terms(x.shape[1], degree):
            monomials.append(monomials[parent] * (self.x[:, k] / (unit[k] or 1.0)))
        self.basis = basis = np.array(monomials)
        columns = y.reshape(len(y), -1).T
        self.responses = (columns - columns.mean(axis=1, keepdims=True)) * self.root
        p, both = len(basis), np.vstack([basis, self.responses])
        i, j = np.triu_indices(p, m=len(both))
        self.products = basis[i] * both[j]
        self.places = np.empty((p, len(both)), dtype=np.intp)  # Each sum's place in the normal equations.
        self.places[i, j] = np.arange(len(i))
        self.places[j[j < p], i[j < p]] = np.flatnonzero(j < p)

    def fits(self, bandwidths: Vector, scored: Mask | slice) -> tuple[Matrix, Vector, Mask]:
        """Each row's residual in each response, its hat value, and whether rounding may have spoilt them."""
        p, sums = len(self.basis), self._kernel_sums(self.x / bandwidths)[self.places]
        own = np.arange(p)
        diagonal = np.maximum(sums[own, own], LEAST_DIAGONAL)
        system = np.concatenate([sums[:, :p], self.basis[:, None]], axis=1)
        system[own, own] = diagonal * (1 + ROUNDING)
        least = ROUNDING * diagonal
        with np.errstate(over="ignore", invalid="ignore"):
            for k in range(p):  # This is Gauss-Jordan elimination, for all rows at once.
                row = system[k, k + 1 :] / np.maximum(system[k, k], least[k])
                system[:, k + 1 :] -= system[:, k, None] * row
                system[k, k + 1 :] = row
            coef = system[:, p]
            hat = (coef * self.basis).sum(axis=0)
            residuals = (self.responses - (coef[:, None] * sums[:, p:]).sum(axis=0)) / self.root
            error, rest = ROUNDING * (coef * coef * diagonal).sum(axis=0), np.abs(1 - hat)
        # A ridge lowers a hat value, and none exceeds 1. So one that reaches 1 is right whatever its pivots.
        full = rest <= HAT_ERROR
        allowed = SKIPPED_ERROR if full[scored].any() else np.minimum(HAT_ERROR, REST_ERROR * rest)
        sound = error <= allowed
        if self.blurred:  # The bound does not hold for a term whose pivot is lost.
            sound &= full | (system[own, own] > LEAST_PIVOT * diagonal).all(axis=0)
        return residuals.T, hat, ~sound

    def _kernel_sums(self, x: Matrix) -> Matrix:
        """``products`` times the kernel matrix, for x in bandwidths. Each pair is visited once."""
        n, products = len(x), self.products
        halves = 0.5 * np.vecdot(x, x)
        largest, least_logs = 2 * halves.max(), np.full(TILE_COLUMNS, -0.5 * GAUSSIAN_REACH**2)
        left, right = np.ones((2, x.shape[1] + 2, n))
        left[2:] = right[2:] = x.T
        left[0] = right[1] = -halves

        def kernel(rows: slice, columns: slice) -> Matrix:
            if largest <= LARGEST_EXPANDED:
                logs = left[:, rows].T @ right[:, columns]
            else:
                logs = scipy.spatial.distance.cdist(x[rows], x[columns], "sqeuclidean")
                logs *= -0.5
            if -2 * largest < least_logs[0]:  # Underflow is slow, and so small a weight is lost in every sum.
                np.maximum(logs, least_logs[: logs.shape[1]], out=logs)  # A scalar would not vectorise.
            return np.exp(logs, out=logs)

        def of_strips(strips: list[slice]) -> Matrix:
            sums = np.zeros(products.shape)
            for rows in strips:
                for start in range(rows.start, n, TILE_COLUMNS):
                    stop, beyond = start + TILE_COLUMNS, max(start, rows.stop)
                    tile = kernel(rows, slice(start, stop))
                    sums[:, rows] += products[:, start:stop] @ tile.T
                    sums[:, beyond:stop] += products[:, rows] @ tile[:, beyond - start :]
            return sums

        strips = blocks(n, TILE_ROWS)
        tasks = min(1 + n * n // (2 * TASK_PAIRS), len(strips))
        return sum(each(of_strips, [strips[k::tasks] for k in range(tasks)], "Smoothing"), np.zeros(1))
