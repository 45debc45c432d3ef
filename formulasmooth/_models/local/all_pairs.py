"""Scores of Gaussian bandwidths in several predictors, from one basis that serves the whole search.

A search needs only fits and hat values at the rows themselves. There the kernel matrix is symmetric, and
its product with fixed columns gives every row's normal equations, so no row of S is formed.
"""

from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._base.threads import blocks, each, serial_blas
from formulasmooth._numerics.kernels import GAUSSIAN_REACH
from formulasmooth._numerics.polynomials import EPSILON, Polynomials

TILE_ROWS, TILE_COLUMNS = 96, 512  # A tile of the kernel matrix this size stays in cache.
TASK_PAIRS = 2**20  # A thread is repaid by about this many pairs of rows.
# Up to this squared distance from the centre, in bandwidths, expanding a squared gap keeps eleven digits.
LARGEST_EXPANDED = 1e5
ROUNDING = 4 * EPSILON  # This is the relative error of a sum. As a ridge, it keeps each pivot positive.
LEAST_PIVOT = 100 * ROUNDING  # A smaller pivot, relative to its diagonal entry, may be rounding error.
HAT_ERROR, REST_ERROR = 1e-10, 1e-7  # A hat value may have this error bound, and 1 - h this relative one.
LEAST_GAP = 1e-11  # Rows that differ by less than this share of a predictor's range look tied in the basis.
LEAST_DIAGONAL = 1e-200  # A term that is zero in a whole window gets this sum of squares.


class Fits(NamedTuple):
    """Each row's residuals and hat value, and whether rounding may have spoilt them."""

    residuals: Matrix
    hat: Vector
    doubtful: Mask


class AllPairs:
    """The products of a basis of polynomials with itself and with the response, at each row."""

    @serial_blas()
    def __init__(self, x: Matrix, weights: Vector, degree: int, y: Matrix) -> None:
        self.y, self.x = y, x - np.median(x, axis=0)
        gaps = np.diff(np.sort(x, axis=0), axis=0)
        self.blurred = bool(((gaps > 0) & (gaps < LEAST_GAP * np.ptp(x, axis=0))).any())
        polynomials = Polynomials(x, np.sqrt(weights)[None], degree)
        self.basis = basis = polynomials.weighted[0, polynomials.kept[0]]  # times the root of each weight
        columns = y.reshape(len(y), -1).T
        self.root = np.sqrt(weights)
        self.responses = (columns - columns.mean(axis=1, keepdims=True)) * self.root
        p, both = len(basis), np.vstack([basis, self.responses])
        i, j = np.triu_indices(p, m=len(both))
        self.products = np.ascontiguousarray((basis[i] * both[j]).T)
        self.places = np.empty((p, len(both)), dtype=np.intp)  # Each sum's place in the normal equations.
        self.places[i, j] = np.arange(len(i))
        self.places[j[j < p], i[j < p]] = np.flatnonzero(j < p)

    @serial_blas()
    def fits(self, bandwidths: Vector, scored: Mask | slice) -> Fits:
        """The local fit at every row. ``residuals`` has a column per response."""
        p, sums = len(self.basis), self._kernel_sums(self.x / bandwidths).T[self.places]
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
        # If a scored row decides its own fit, leave-one-out error is undefined, and 1 - h divides nothing.
        allowed = HAT_ERROR if full[scored].any() else np.minimum(HAT_ERROR, REST_ERROR * rest)
        sound = error <= allowed
        if self.blurred:  # Otherwise a lost pivot either shows in the error bound, or comes from true ties.
            sound &= full | (system[own, own] > LEAST_PIVOT * diagonal).all(axis=0)
        return Fits(residuals.T, hat, ~sound)

    def _kernel_sums(self, x: Matrix) -> Matrix:
        """The kernel matrix times ``products``, for x in bandwidths. Each pair is visited once."""
        n, products = len(x), self.products
        halves = 0.5 * np.vecdot(x, x)
        largest, least_log = 2 * halves.max(), -0.5 * GAUSSIAN_REACH**2
        left, right = np.ones((2, x.shape[1] + 2, n))
        left[2:] = right[2:] = x.T
        left[0] = right[1] = -halves

        def kernel(rows: slice, columns: slice) -> Matrix:
            if largest <= LARGEST_EXPANDED:
                logs = left[:, rows].T @ right[:, columns]
            else:
                from scipy.spatial.distance import cdist

                logs = cdist(x[rows], x[columns], "sqeuclidean")
                logs *= -0.5
            if -2 * largest < least_log:  # Underflow is slow, and so small a weight is lost in every sum.
                logs.clip(least_log, 0, out=logs)
            return np.exp(logs, out=logs)

        def of_strips(strips: list[slice]) -> Matrix:
            sums = np.zeros(products.shape)
            for rows in strips:
                for start in range(rows.start, n, TILE_COLUMNS):
                    stop, beyond = start + TILE_COLUMNS, max(start, rows.stop)
                    tile = kernel(rows, slice(start, stop))
                    sums[rows] += tile @ products[start:stop]
                    sums[beyond:stop] += tile[:, beyond - start :].T @ products[rows]
            return sums

        strips = blocks(n, TILE_ROWS)
        tasks = min(1 + n * n // (2 * TASK_PAIRS), len(strips))
        return sum(each(of_strips, [strips[k::tasks] for k in range(tasks)], "Smoothing"), np.zeros(1))
