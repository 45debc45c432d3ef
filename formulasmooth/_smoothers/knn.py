"""The weighted mean of the k nearest rows. As in R's ``class::knn``, every row tied with the k-th counts."""

from functools import cached_property
from typing import Any

import numpy as np

from formulasmooth._errors import Error, one_of, whole
from formulasmooth._numerics import compiling
from formulasmooth._numerics.arrays import Matrix, Points, Positions, Vector
from formulasmooth._numerics.neighbours import SortedLine, Tree, distances, nearest, score_every_k
from formulasmooth._numerics.threads import blocks, run
from formulasmooth._smoothers.family import Family
from formulasmooth._smoothers.protocol import BLOCK_NUMBERS, Smoother, Sweep

SECONDS_PER_PAIR = 2.5e-8  # of rows, when all distances are taken
EVERY_K = 5000  # up to this many rows, the search scores every k


class KnnFamily(Family):
    """Nearest neighbours among fixed points, for any k."""

    argument = "k"
    refits = True

    def __init__(self, x: Matrix, weights: Vector, scale: bool = True) -> None:
        self.x, self.weights = np.asarray(x, dtype=float), weights
        ranges = np.ptp(self.x, axis=0)
        ranges[ranges == 0] = ranges.max() or 1.0
        # A common scale changes no neighbourhood, and keeps squares from overflowing.
        self.scales = np.full(len(ranges), ranges.max())
        if one_of("scale", scale, (True, False)) and len(ranges) > 1:
            spread = ((self.x - self.x[0]) / ranges).std(axis=0)
            self.scales = np.where(spread > 0, spread * ranges, ranges)

    def at(self, value: Any) -> "Knn":
        k, n = whole("k", value), len(self.weights)
        if k > n:
            raise Error(f"k={k} is more than the number of rows, {n:,}. Choose k from 1 to {n:,}.")
        return Knn(self, k)

    def limits(self) -> tuple[float, float]:
        return 1, max(len(self.weights) - 1, 1)

    def steps(self) -> Vector:
        return np.arange(1.0, self.limits()[1] + 1)

    def is_large(self, points: int = 0) -> bool:
        """Whether to search an index, and not take every distance, for the rows and so many new points."""
        n = len(self.weights)
        return compiling.compiling_pays(SECONDS_PER_PAIR * n * max(n, points))

    @cached_property
    def tree(self) -> Tree:
        return Tree(self.x, self.scales)

    @cached_property
    def index(self) -> SortedLine | Tree:
        return SortedLine(self.x[:, 0]) if len(self.scales) == 1 else self.tree

    def cost(self, per_row: bool) -> float:
        # A sliding window is far cheaper than a local fit, and a tree's work is by the distinct row.
        return len(self.weights) / 100 if len(self.scales) == 1 or not self.is_large() else len(self.tree)

    def batch(self) -> int:
        n = len(self.weights)
        if n <= EVERY_K:
            return n - 1
        return (
            0 if len(self.scales) == 1 else min(n - 1, max(2**24 // len(self.tree), 48 * n // len(self.tree)))
        )

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        y = y.reshape(len(y), -1)
        if self.is_large():
            return self.tree.score_every_k(self.weights, y, len(values))
        return score_every_k(self.x, self.scales, self.weights, y, len(values))


class Knn(Smoother):
    """Nearest neighbours for one k."""

    def __init__(self, family: KnnFamily, k: int) -> None:
        super().__init__(family.x, family.weights)
        self.family, self.k = family, k
        # The search that fits a response also finds its leave-one-out residuals; these are the last pair.
        self._left_out = np.empty(0), np.empty(0)

    def rows(self, at: Matrix) -> Matrix:
        rows = self.weights * nearest(distances(at, self.family.x, self.family.scales), self.k)
        rows /= rows.sum(axis=1, keepdims=True)
        return rows

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        noise: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        m = len(self.points if at is None else at)
        if not (m and self.family.is_large(m)):
            return super().sweep(y, at, noise, hat)
        responses = np.empty((len(self.weights), 0)) if y is None else y.reshape(len(y), -1)
        end = 1 + responses.shape[1]

        def columns(rows: Positions) -> Matrix:
            values = np.empty((len(rows), end + (noise is not None)))
            values[:, 0] = weights = self.weights.take(rows)
            values[:, 1:end] = responses.take(rows, axis=0) * weights[:, None]
            if noise is not None:
                values[:, end] = weights * (weights * noise.take(rows))
            return values

        targets = None if at is None else np.asarray(at[:], dtype=float)
        near, others = self.family.index.sums(self.k, columns, end + (noise is not None), targets)
        mass, values = near[:, 0], np.empty(0)
        if y is not None:
            values = (near[:, 1:end] / mass[:, None]).reshape(m, *y.shape[1:])
            if at is None:
                self._left_out = y.copy(), y - _mean(others[:, 1:end], others[:, 0]).reshape(y.shape)
        variance = np.empty(0) if noise is None else near[:, end] / mass / mass
        return Sweep(values, variance, self.weights / mass if hat else np.empty(0))

    def leave_one_out(self, y: Matrix, residuals: Matrix, hat: Vector) -> Matrix:
        """Residuals from the k nearest other rows. ``e / (1 - h)`` would score the (k - 1)-neighbour fit."""
        if self.family.is_large():
            known, left_out = self._left_out
            if np.array_equal(known, y):
                return left_out
            again = Knn(self.family, self.k)  # its own memory, so that threads cannot swap answers
            again.sweep(y)
            return again._left_out[1]
        n, x = len(y), self.family.x
        out = np.empty(y.shape)

        def fill(block: slice) -> None:
            rows = self.weights * nearest(distances(x[block], x, self.family.scales), min(self.k + 1, n))
            np.fill_diagonal(rows[:, block], 0)
            out[block] = y[block] - _mean(rows @ y, rows.sum(axis=1))

        run(fill, blocks(n, max(1, BLOCK_NUMBERS // n)), "Smoothing")
        return out


def _mean(totals: Matrix, mass: Vector) -> Matrix:
    """Totals over their weights, and NaN where there are no rows."""
    return (totals.T / np.where(mass > 0, mass, np.nan)).T
