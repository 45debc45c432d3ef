"""Sums over each point's k nearest rows, where every row tied with the k-th counts."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from formulasmooth._base import Matrix, Positions, T, Vector, blocks, compiling_pays, each
from formulasmooth._numerics.kernels import FARTHEST, TIE_FACTOR
from formulasmooth._numerics.line import Sites, grid_rounding, kth_distance, ordered, unordered

SECONDS_PER_PAIR = 2.5e-8  # of rows, when all distances are taken
FEWEST_SIEVED = 10  # predictors; in fewer, a tree always wins
BLOCK = 2**15  # fewest targets in a block along one predictor
BLOCK_PAIRS = 2**17  # distances that one thread holds at a time, so that they stay in its cache
TREE_WORK, SIEVE_PAIRS = 2**20, 2**22  # distances, or bounds, in one block: it must end soon after Ctrl-C
SIEVE_ABOVE = 0.4  # the share of leaves that a search opens, above which the sieve is quicker than the tree
CLIP = 1e6  # the sieve holds coordinates within this, which can only shorten a distance
SINGLE_EPSILON = float(np.finfo(np.float32).eps)
UNDERFLOW = 1e-30  # more than a squared distance can lose to underflow in single precision

Columns: TypeAlias = Callable[[Positions], Matrix]  # for some rows, each quantity to sum as a vector
# It takes a block of points, and each quantity's sums over their k nearest rows and over their k nearest
# other rows. The last are meaningless unless the points are the rows themselves.
UseSums: TypeAlias = Callable[[Positions, Matrix, Matrix], T]


def is_large(n: int, points: int = 0, copies: float = 1.0) -> bool:
    """Whether to use compiled loops for ``copies`` jobs, each with n rows and so many new points."""
    return compiling_pays(SECONDS_PER_PAIR * n * max(n, points) * copies)


def distances(at: Matrix, x: Matrix, scales: Vector) -> Matrix:
    """Euclidean distances, with shape (points, rows). Subtracting before scaling keeps exact ties exact."""
    squares = np.zeros((len(at), len(x)))
    with np.errstate(over="ignore"):
        for j, scale in enumerate(scales):
            gaps = np.subtract.outer(at[:, j], x[:, j])
            gaps /= scale
            squares += np.square(gaps, out=gaps)
    return np.minimum(np.sqrt(squares, out=squares), FARTHEST, out=squares)


def score_every_k(
    x: Matrix, scales: Vector, tolerance: float, weights: Vector, y: Matrix, count: int
) -> Iterator[Matrix]:
    """Score each k up to ``count`` from all distances, for one block of rows after another.

    Each table has shape (count, 4), and holds that block's edf, rss, press and largest hat value.
    """

    def score(block: slice) -> Matrix:
        distance = distances(x[block], x, scales)
        np.fill_diagonal(distance[:, block], -1)  # so that a row comes before its own ties
        others = np.argsort(distance, axis=1)[:, 1:]
        rising = np.take_along_axis(distance, others, axis=1)
        # Column k: how many other rows are as near as the k-th other row.
        radii = np.column_stack([np.zeros(len(rising)), TIE_FACTOR * rising[:, :count]]) + tolerance
        reached = np.array([row.searchsorted(r, "right") for row, r in zip(rising, radii, strict=True)])
        reached += len(x) * np.arange(len(reached))[:, None]

        def running(values: Matrix) -> Matrix:
            sums = np.zeros(distance.shape)
            np.cumsum(values, axis=1, out=sums[:, 1:])
            return sums.take(reached)

        own, theirs = weights[block], weights[others]
        local_weights = running(theirs)
        squared_sums = np.zeros(local_weights.shape)  # of (residual * neighbourhood's total weight)**2
        for column in y.T:
            squared_sums += running(theirs * (column[others] - column[block, None])) ** 2
        whole = local_weights[:, :-1] + own[:, None]
        hat = own[:, None] / whole
        rss = own @ (squared_sums[:, :-1] / whole**2)
        press = own @ (squared_sums[:, 1:] / local_weights[:, 1:] ** 2)
        return np.column_stack([hat.sum(axis=0), rss, press, hat.max(axis=0)])

    return each(score, blocks(len(x), max(1, BLOCK_PAIRS // len(x))), "Scoring every k")


def _windows(x: Vector, targets: Vector, k: int, tolerance: float) -> tuple[Positions, Positions]:
    """``line.windows``, without a compiler."""
    radius = TIE_FACTOR * kth_distance(x, targets, k) + tolerance
    return x.searchsorted(targets - radius), x.searchsorted(targets + radius, "right")


def _add_window_sums(values: Matrix, starts: Positions, stops: Positions, out: Matrix) -> None:
    """``line.add_window_sums``, without a compiler: each window is summed afresh."""
    padded = np.column_stack([values, np.zeros(len(values))])
    sums = np.add.reduceat(padded, np.column_stack([starts, stops]).ravel(), axis=1)[:, ::2]
    out += np.where(stops > starts, sums, 0)


class SortedLine:
    """One predictor, where neighbourhoods are windows that slide along the sorted rows."""

    def __init__(self, x: Vector, copies: float) -> None:
        (self.order, self.x), self.copies = ordered(x), copies
        self.tolerance = grid_rounding(self.x)
        self.longest_tie = BLOCK * int(np.unique(self.x[::BLOCK], return_counts=True)[1].max())  # roughly

    def visit(self, k: int, columns: Columns, at: Matrix | None, use: UseSums[T]) -> Iterator[T]:
        """Pass ``use`` the sums for one block of points after another; ``at`` defaults to the rows."""
        if is_large(len(self.x), 0 if at is None else len(at), self.copies):
            from formulasmooth._numerics.neighbours.line import add_window_sums, windows
        else:
            windows, add_window_sums = _windows, _add_window_sums
        order, targets = (self.order, self.x) if at is None else ordered(at[:, 0])

        def work(block: slice) -> T:
            starts, stops = wider = windows(self.x, targets[block], k, self.tolerance)
            if at is None:
                wider = windows(self.x, targets[block], min(k + 1, len(self.x)), self.tolerance)
            first = int(wider[0].min())
            values = columns(self.order[first : wider[1].max()])
            near, others = np.zeros((2, len(values), len(starts)))
            add_window_sums(values, starts - first, stops - first, near)
            if at is None:
                own = np.arange(block.start - first, block.stop - first)
                add_window_sums(values, wider[0] - first, own, others)
                add_window_sums(values, own + 1, wider[1] - first, others)
            return use(order[block], near, others)

        # Neighbouring blocks both read the rows of one window, so a block should be no shorter than that.
        size = max(BLOCK, min(k + self.longest_tie, (len(order) + 1) // 2))
        return each(work, blocks(len(order), size), "Smoothing")

    def spread(self, k: int, at: Matrix, values: Vector) -> Vector:
        """For each row, the total value of the points that count it among their k nearest."""
        n, (order, targets) = len(self.x), ordered(at[:, 0])
        edges = _windows(self.x, targets, k, self.tolerance)
        entering, leaving = (np.bincount(ends, values[order], n + 1) for ends in edges)
        return unordered(self.order, np.cumsum(entering - leaving)[:n])


class Sieve:
    """Lower bounds on distances from one matrix product, for dimensions in which a k-d tree prunes little.

    They are in single precision, and only choose the sites whose exact distances are taken. Coordinates have
    a row per predictor.
    """

    def __init__(self, sites: Matrix, scales: Vector) -> None:
        self.centre, self.scales = np.median(sites, axis=1, keepdims=True), scales[:, None]
        z, squares = self._standard(sites)
        self.right = np.vstack([-2 * z, np.ones(len(squares)), squares], dtype=np.float32)

    def _standard(self, points: Matrix) -> tuple[Matrix, Vector]:
        """Centred coordinates, and their sums of squares less all that rounding could add to a distance."""
        with np.errstate(over="ignore"):
            z = ((points - self.centre) / self.scales).clip(-CLIP, CLIP)
        return z, (z * z).sum(axis=0) * (1 - 4 * (len(z) + 4) * SINGLE_EPSILON) - UNDERFLOW

    def bounds(self, targets: Matrix) -> NDArray[Any]:
        """Lower bounds on the squared distances, with shape (targets, sites)."""
        z, squares = self._standard(targets)
        return np.vstack([z, squares, np.ones(len(squares))], dtype=np.float32).T @ self.right


class KdTree:
    """A k-d tree over the distinct rows, called sites, so that heavy ties cost nothing.

    Rows ``order[starts[s]:starts[s + 1]]`` are at site s. Sites are numbered in the tree's order.
    """

    def __init__(self, x: Matrix, scales: Vector, tolerance: float) -> None:
        from formulasmooth._numerics.neighbours.tree import build

        found = Sites(x)
        order, starts, sites = found.order, found.starts, np.ascontiguousarray(found.x.T)
        # With many predictors the tree prunes little, so leaves are made longer: those at least vectorise.
        leaf = np.clip(2 ** (3 + len(scales) / 2.5), 32, 1024)
        depth = max(0, int(np.ceil(np.log2(sites.shape[1] / leaf))))
        moved, bounds = np.arange(sites.shape[1]), np.zeros((2 << depth, 2), np.intp)
        boxes = np.zeros((2 << depth, len(sites), 2))
        build(sites, 1 / scales, moved, bounds, boxes)
        counts = np.diff(starts)[moved]
        self.starts = np.append(0, np.cumsum(counts))
        self.order = order[np.repeat(starts[moved] - self.starts[:-1], counts) + np.arange(len(x))]
        self.counts, self.sites = counts, sites
        self.parts = (sites, counts, bounds, boxes, 1 / scales, tolerance)
        opened = _share_reached(sites, scales, boxes[2**depth :]) if len(scales) >= FEWEST_SIEVED else 0
        self.sieve = Sieve(sites, scales) if opened > SIEVE_ABOVE else None

    def __len__(self) -> int:
        return len(self.counts)

    def _totals(self, values: Matrix) -> Matrix:
        return values if len(self) == len(values) else np.add.reduceat(values, self.starts[:-1])

    def _lower_bounds(self, targets: Matrix) -> Matrix:
        return self.sieve.bounds(targets) if self.sieve else np.empty((targets.shape[1], 0), np.float32)

    def _blocks(self, points: int, k: int) -> list[slice]:
        if self.sieve:
            return blocks(points, min(max(SIEVE_PAIRS // len(self), 16), 256))
        work = min(k, len(self)) + 2 ** min(len(self.sites) + 3, 14)  # roughly, the distances in one search
        return blocks(points, max(16, TREE_WORK // work))

    def visit(self, k: int, columns: Columns, at: Matrix | None, use: UseSums[T]) -> Iterator[T]:
        """Pass ``use`` the sums for one block of points after another; ``at`` defaults to the rows."""
        from formulasmooth._numerics.neighbours.tree import leaves, neighbour_sums

        values = np.ascontiguousarray(columns(self.order).T)
        totals = self._totals(values)
        if at is None:
            order, targets = self.order, self.sites
        else:
            found = np.empty(len(at), np.intp)
            leaves(self.parts, np.ascontiguousarray(at.T), found)
            order = np.argsort(found)
            targets = np.ascontiguousarray(at[order].T)

        def work(block: slice) -> T:
            need = min(k + (at is None), len(values))
            least = self._lower_bounds(targets[:, block])
            near, others = out = np.empty((2, totals.shape[1], len(least)))
            neighbour_sums(self.parts, totals, targets, block, k, need, least, out)
            if at is None and len(self) < len(values):
                counts = self.counts[block]
                near, others = near.repeat(counts, axis=1), others.repeat(counts, axis=1)
                own = totals[block].repeat(counts, axis=0)
                block = slice(*self.starts[[block.start, block.stop]])
                others += (own - values[block]).T
            return use(order[block], near, others)

        return each(work, self._blocks(targets.shape[1], k), "Smoothing")

    def score_every_k(self, weights: Vector, y: Matrix, count: int) -> Iterator[Matrix]:
        """The same tables as the function ``score_every_k``, from one search for ``count`` neighbours."""
        from formulasmooth._numerics.neighbours.tree import score_sites

        rows = np.column_stack([weights, y - np.median(y, axis=0)]).take(self.order, axis=0)
        totals = self._totals(np.hstack([rows[:, :1], rows[:, :1] * rows[:, 1:]]))

        def score(block: slice) -> Matrix:
            least, out = self._lower_bounds(self.sites[:, block]), np.zeros((count, 4))
            score_sites(self.parts, totals, self.starts, rows, block, least, out)
            return out

        return each(score, self._blocks(len(self), count), "Scoring every k")


def _share_reached(sites: Matrix, scales: Vector, leaves: Matrix) -> float:
    """The share of the leaves' boxes that a search for a few neighbours must open, judged at 8 sites."""
    at = sites.T[:: -(-sites.shape[1] // 8)]
    k = min(10, sites.shape[1] - 1)
    radii = np.partition(distances(at, sites.T, scales), k, axis=1)[:, k, None]
    gaps = (at[:, None].clip(leaves[..., 0], leaves[..., 1]) - at[:, None]) / scales
    return float(np.mean(np.linalg.norm(gaps, axis=2) <= radii))
