"""The weighted mean of the k nearest rows. As in R's ``class::knn``, every row tied with the k-th counts."""

import math
from functools import partial, reduce
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, blocks, cached, exhaust, one_of, run, whole
from formulasmooth._numerics import grid_rounding, sd, tame
from formulasmooth._numerics.kernels import TIE_FACTOR
from formulasmooth._numerics.neighbours import sums
from formulasmooth._smoothing import protocol
from formulasmooth._smoothing.protocol import Score, Smoother, Sweep, Tunable, Where

EVERY_K = 5000  # up to this many rows, the search scores every k
WINDOW_GAIN = 45  # a row costs a sliding window about this many times less than it costs a local fit
BATCH_PAIRS, LEAST_BATCH = 2**24, 48  # a tree's first batch of k: pairs of rows, or at least so many sites


class TunableKnn(Tunable):
    """Nearest neighbours among fixed points, for any k."""

    argument = "k"
    refits = True

    def __init__(self, x: Matrix, weights: Vector, scale: bool = True) -> None:
        super().__init__(np.asarray(x, dtype=float), weights)
        ranges = np.ptp(self.x, axis=0)
        ranges[ranges == 0] = ranges.max() or 1.0
        # A common scale changes no neighbourhood, and keeps squares from overflowing.
        self.scales = np.full(len(ranges), ranges.max())
        if one_of("scale", scale, (True, False)) and len(ranges) > 1:
            sds = np.array([sd(tame(column), ddof=0) for column in self.x.T])
            self.scales = np.where(sds > 0, sds, ranges)

    def at(self, value: Any) -> "Knn":
        k, n = whole("k", value), len(self.weights)
        if k > n:
            raise Error(f"k={k} is more than the number of rows, {n:,}. Choose k from 1 to {n:,}.")
        return Knn(self, k)

    def limits(self) -> tuple[float, float]:
        return 1, max(len(self.weights) - 1, 1)

    def within_reach(self, values: Any) -> Any:
        return np.minimum(values, self.limits()[1])

    def steps(self) -> Vector:
        return np.arange(1.0, self.limits()[1] + 1)

    def uses_index(self, points: int = 0) -> bool:
        """Whether to find neighbours by sorting or a tree, and not from all pairwise distances."""
        return len(self.scales) == 1 or sums.is_large(len(self.weights), points, self.copies)

    @cached
    def tie_tolerance(self) -> float:
        """How far rounding of x can separate two equal distances. It adds to the relative ``TIE_FACTOR``."""
        return math.hypot(*[grid_rounding(np.sort(column)) for column in self.x.T] / self.scales)

    def nearest(self, at: Matrix, k: int) -> Matrix:
        """For each point, the weights of its k nearest rows and their ties, and 0 for the other rows."""
        distance = sums.distances(at, self.x, self.scales)
        radius = TIE_FACTOR * np.partition(distance, k - 1, axis=1)[:, k - 1, None] + self.tie_tolerance
        return self.weights * (distance <= radius)

    @cached
    def tree(self) -> sums.KdTree:
        return sums.KdTree(self.x, self.scales, self.tie_tolerance)

    @cached
    def index(self) -> sums.SortedLine | sums.KdTree:
        return sums.SortedLine(self.x[:, 0], self.copies) if len(self.scales) == 1 else self.tree

    def cost(self, per_row: bool) -> float:
        if len(self.scales) == 1 or not self.uses_index():
            return len(self.weights) / WINDOW_GAIN
        return len(self.tree)  # a tree's work depends on the number of distinct rows

    def batch(self) -> int:
        n = len(self.weights)
        if n <= EVERY_K:
            return n - 1
        return 0 if len(self.scales) == 1 else min(n - 1, max(BATCH_PAIRS, LEAST_BATCH * n) // len(self.tree))

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        if not self.uses_index():
            return super().score(value, y)

        def part(points: Positions, near: Matrix, others: Matrix) -> list[float]:
            w, own = self.weights.take(points), y.take(points, axis=0)
            rss, press = (np.sum(w @ (own - _means(s, y)) ** 2) for s in (near, others))
            hat = w / near[0]
            return [hat.sum(), rss, press, hat.max()]

        parts = self.index.visit(int(value), partial(_summands, self.weights, y, None), None, part)
        return Score(*protocol.total_score(np.array(list(parts))).tolist())

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        y, count, places = y.reshape(len(y), -1), int(values[-1]), values.astype(np.intp) - 1
        if sums.is_large(len(y), copies=self.copies):
            parts = self.tree.score_every_k(self.weights, y, count)
        else:
            parts = sums.score_every_k(self.x, self.scales, self.tie_tolerance, self.weights, y, count)
        return reduce(lambda total, part: protocol.total_score(np.array([total, part])), parts)[places]


class Knn(Smoother):
    """Nearest neighbours for one k."""

    def __init__(self, tunable: TunableKnn, k: int) -> None:
        super().__init__(tunable.x, tunable.weights)
        self.tunable, self.k = tunable, k
        # The search that fits a response also finds its leave-one-out residuals; these are the last pair.
        self.last_left_out = np.empty(0), np.empty(0)

    def matrix(self, at: Matrix) -> Matrix:
        rows = self.tunable.nearest(at, self.k)
        rows /= rows.sum(axis=1, keepdims=True)
        return rows

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        m = len(self.points if at is None else at)
        if not (m and self.tunable.uses_index(m)):
            return super().sweep(y, at, row_variance, hat)
        out = Sweep.empty(m, y, row_variance, hat)
        left_out = np.empty(y.shape if y is not None and at is None else 0)

        def fill(points: Positions, near: Matrix, others: Matrix) -> None:
            if y is not None:
                out.values[points] = _means(near, y)
            if len(left_out):
                left_out[points] = _means(others, left_out)
            if row_variance is not None:
                out.variance[points] = near[-1] / near[0] / near[0]
            if hat:
                out.hat[points] = self.weights.take(points) / near[0]

        targets = None if at is None else np.asarray(at[:], dtype=float)
        summands = partial(_summands, self.weights, y, row_variance)
        exhaust(self.tunable.index.visit(self.k, summands, targets, fill))
        if y is not None and at is None:
            self.last_left_out = y.copy(), np.subtract(y, left_out, out=left_out)
        return out

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        if at.shape[1] > 1 or not isinstance(line := self.tunable.index, sums.SortedLine):
            return super().combine(at, multipliers)
        shares = np.array(multipliers, dtype=float)
        columns = partial(_summands, self.weights, None, None)
        for points, totals in line.visit(self.k, columns, at, lambda points, near, _: (points, near[0])):
            shares[points] /= totals
        return self.weights * line.spread(self.k, at, shares)

    def thinned(self, rows: Positions, counts: Vector) -> "Knn":
        tunable = TunableKnn(self.tunable.x[rows], self.weights[rows] * counts, scale=False)
        tunable.scales = self.tunable.scales
        return tunable.at(math.ceil(self.k / counts.max()))

    def leave_one_out(self, y: Matrix, residuals: Matrix, hat: Vector) -> Matrix:
        """Residuals from the k nearest other rows. ``e / (1 - h)`` would score the (k - 1)-neighbour fit."""
        if self.tunable.uses_index():
            known, left_out = self.last_left_out
            if np.array_equal(known, y):
                return left_out
            again = Knn(self.tunable, self.k)  # a new object, so that threads share no stored result
            again.sweep(y)
            return again.last_left_out[1]
        n, x = len(y), self.tunable.x
        out = np.empty(y.shape)

        def fill(block: slice) -> None:
            rows = self.tunable.nearest(x[block], min(self.k + 1, n))
            np.fill_diagonal(rows[:, block], 0)
            out[block] = y[block] - _means(np.vstack([rows.sum(axis=1), (rows @ y).T]), y)

        run(fill, blocks(n, max(1, protocol.BLOCK_NUMBERS // n)), "Smoothing")
        return out


def _summands(weights: Vector, y: Matrix | None, row_variance: Vector | None, rows: Positions) -> Matrix:
    """The quantities to sum, with a column per row: ``w``, ``w * y`` and ``w**2 * row_variance``."""
    w = weights.take(rows)
    responses = [] if y is None else [y.take(rows, axis=0).T * w]
    variances = [] if row_variance is None else [w * (w * row_variance.take(rows))]
    return np.ascontiguousarray(np.vstack([w, *responses, *variances]))


def _means(totals: Matrix, like: Matrix) -> Matrix:
    """Weighted means from totals of ``_summands``, shaped like a response. NaN where there are no rows."""
    with np.errstate(invalid="ignore"):
        return (totals[1 : 1 + like[0].size] / totals[0]).T.reshape(-1, *like.shape[1:])
