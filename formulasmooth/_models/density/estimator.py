"""Kernel density estimates, with reflection at bounds."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, blocks, each
from formulasmooth._models.density.kernel_sums import SortedSums
from formulasmooth._models.local.window import Window
from formulasmooth._numerics import unordered
from formulasmooth._numerics.kernels import Kernel
from formulasmooth._smoothing.protocol import BLOCK_NUMBERS

DIRECT_PAIRS = 200_000  # Up to this many pairs of a row and a point, the direct sum is the quickest.
TILE = 32  # At least this many points share one search for the rows near them.
REFLECTION_REACH = 9  # A reflection of the Gaussian from more than this many sd away is below rounding.
MOST_MIRRORS = 64  # A kernel that spans the bounds more often than this gives a flat estimate.
REACH_FACTOR = 1.01  # Searches look this much beyond a kernel's reach, so that rounding loses no row.
GRID_WASTE = 4  # A grid's matrix product still pays if it has this many nodes for each point wanted.


class KernelEstimator:
    """Weighted points (n, d), sorted by their first coordinate, within ``bounds`` (d, 2)."""

    def __init__(self, x: Matrix, weights: Vector | None, bounds: Matrix) -> None:
        if weights is None and x.shape[1] == 1:
            self.x, self.weights = np.sort(x[:, 0])[:, None], None
        else:
            order = np.argsort(x[:, 0])
            self.x, self.weights = x[order], None if weights is None else weights[order] / weights.max()
        self.total = len(x) if self.weights is None else float(self.weights.sum())
        self.bounds, self.line = bounds, SortedSums(self.x[:, 0], self.weights)

    @property
    def row_weights(self) -> Vector:
        return np.ones(len(self.x)) if self.weights is None else self.weights

    def density(self, at: Matrix, kernel: Kernel, bandwidths: Vector) -> Vector:
        """The estimate at the points (m, d). Mass that a kernel puts beyond a bound is reflected back."""
        inside = ((at >= self.bounds[:, 0]) & (at <= self.bounds[:, 1])).all(axis=1)
        out, reach = np.zeros(len(at)), REACH_FACTOR * kernel.reach * bandwidths
        for images in self.images(at[inside], kernel, bandwidths):
            near = ((images >= self.bounds[:, 0] - reach) & (images <= self.bounds[:, 1] + reach)).all(axis=2)
            if near.any():
                sums = np.zeros(near.shape)
                sums[near] = self._sums(images[near], kernel, bandwidths)
                out[inside] += sums.sum(axis=0)
        return out / self.total / kernel.volume(len(bandwidths)) / bandwidths.prod()

    def images(self, at: Matrix, kernel: Kernel, bandwidths: Vector) -> Iterator[Matrix]:
        """Yield the points (m, d) and their mirror images in the bounds, a few at a time: (images, m, d)."""
        reaches = min(kernel.reach, REFLECTION_REACH) * bandwidths
        mirrors = np.array(list(product(*map(_mirrors, *self.bounds.T, reaches))))[:, None]
        for few in blocks(len(mirrors), 1 + BLOCK_NUMBERS // (1 + len(at))):
            sign, pivot, shift = np.moveaxis(mirrors[few], -1, 0)
            yield np.where(sign > 0, at, pivot + (pivot - at)) + shift

    def _sums(self, at: Matrix, kernel: Kernel, bandwidths: Vector) -> Vector:
        if len(at) * len(self.x) > DIRECT_PAIRS:
            if len(bandwidths) == 1:
                return self.line.at(at[:, 0], kernel, float(bandwidths[0]))
            axes = [np.unique(column, return_inverse=True) for column in at.T]
            if not kernel.compact and len(axes[0][0]) * len(axes[1][0]) <= GRID_WASTE * len(at):
                return self._on_grid(axes[0][0], axes[1][0], kernel, bandwidths)[axes[0][1], axes[1][1]]
        return self._direct(at, Window(kernel, bandwidths))

    def _direct(self, at: Matrix, window: Window) -> Vector:
        """The kernel sums by their definition, for tiles of nearby points and the rows that they reach."""
        size, weights = max(TILE, BLOCK_NUMBERS // len(self.x)), self.row_weights
        reach = REACH_FACTOR * window.kernel.reach * window.scales
        strips = np.argsort(np.argsort(at[:, 0])) // (size * math.ceil(math.sqrt(len(at) / size)))
        order = np.lexsort([at[:, -1], strips])

        def part(block: slice) -> Vector:
            points = at[order[block]]
            low, high = points.min(axis=0) - reach, points.max(axis=0) + reach
            slab = slice(np.searchsorted(self.line.x, low[0]), np.searchsorted(self.line.x, high[0], "right"))
            near = np.flatnonzero((self.x[slab, -1] >= low[-1]) & (self.x[slab, -1] <= high[-1]))
            x, w, total = self.x[slab].T.take(near, axis=1).T, weights[slab][near], np.zeros(len(points))
            for rows in blocks(len(x), 1 + BLOCK_NUMBERS // 4 // len(points)):
                with np.errstate(over="ignore"):  # An infinite distance has weight zero.
                    total += window.kernel(window.squared_distances(points, x[rows])) @ w[rows]
            return total

        return unordered(order, np.concatenate(list(each(part, blocks(len(at), size), "Summing"))))

    def _on_grid(self, across: Vector, down: Vector, kernel: Kernel, bandwidths: Vector) -> Matrix:
        """The Gaussian is a product over coordinates, so its sums on a grid are a matrix product."""
        weights = self.row_weights

        def part(rows: slice) -> Matrix:
            left = kernel(((self.x[rows, 0] - across[:, None]) / bandwidths[0]) ** 2)
            right = kernel(((self.x[rows, 1] - down[:, None]) / bandwidths[1]) ** 2)
            return (left * weights[rows]) @ right.T

        size = max(16, 4 * BLOCK_NUMBERS // (len(across) + len(down)))
        return sum(each(part, blocks(len(self.x), size), "Summing"), np.zeros((len(across), len(down))))


def _mirrors(low: float, high: float, reach: float) -> list[tuple[float, float, float]]:
    """Each image of one coordinate: its sign, the bound that it is mirrored in, and a shift."""
    if math.isinf(high - low):
        return [(1, 0, 0), *((-1, bound, 0) for bound in (low, high) if math.isfinite(bound))]
    spans = reach / (high - low)
    if spans > MOST_MIRRORS:
        problem = f"The bandwidth is far wider than the bounds ({low:g}, {high:g})"
        raise Error(f"{problem}, so the estimate would be flat. Use a bandwidth below {high - low:g}.")
    turns, period = math.ceil(spans / 2), 2 * (high - low)
    shifted = [(1.0, 0.0, k * period) for k in range(-turns, turns + 1)]
    sides = (-1, low), (1, high)
    return shifted + [(-1, bound, way * k * period) for way, bound in sides for k in range(turns)]
