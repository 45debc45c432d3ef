"""Kernel density estimates, with reflection at bounds.

In one variable, the line is cut into cells whose width is a power of two, so a value's offset in its cell is
exact. A kernel sum then needs only the sums of powers of the offsets in each cell. For the Gaussian, this is
the fast Gauss transform (Greengard and Strain 1991).
"""

import math
from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import eval_hermitenorm, factorial

from formulasmooth._base import Error, Matrix, Positions, Vector, blocks, each
from formulasmooth._models.local.window import Window
from formulasmooth._numerics import GAUSSIAN_REACH, Kernel, unordered
from formulasmooth._smoothing import BLOCK_NUMBERS

TERMS = 20  # Later terms of the Gaussian's series are below rounding, in cells up to 0.71 sd wide.
PAIR_REACH = 11  # Pairs more than this many sd apart are negligible beside each value paired with itself.
BLOCK = 2**15  # One thread takes this many targets at a time, so that its arrays stay in cache.
WIDTH_MARGIN = 1e-6  # It keeps cells strictly wider than half the radius, even after rounding.
DIRECT_PAIRS = 200_000  # Up to this many pairs of a row and a point, the direct sum is the quickest.
TILE = 32  # At least this many points share one search for the rows near them.
REFLECTION_REACH = 9  # A reflection of the Gaussian from more than this many sd away is below rounding.
MOST_MIRRORS = 64  # A kernel that spans the bounds more often than this gives a flat estimate.
REACH_FACTOR = 1.01  # Searches look this much beyond a kernel's reach, so that rounding loses no row.
GRID_WASTE = 4  # A grid's matrix product still pays if it has this many nodes for each point wanted.


def _cells(x: Vector, width: float) -> tuple[Vector, Vector]:
    """Each value's cell, and its distance from the cell's centre, in widths."""
    place = x * (1 / width)
    cell = np.rint(place)
    return cell, np.subtract(place, cell, out=place)


def _starts(cell: Vector) -> Positions:
    return np.append(0, np.flatnonzero(cell[1:] != cell[:-1]) + 1)


class SortedSums:
    """Kernel sums over ascending values ``x``. Without ``weights`` each counts once."""

    def __init__(self, x: Vector, weights: Vector | None) -> None:
        self.x, self.weights = x, weights
        self._last: tuple[float, Vector, Matrix] = math.nan, np.empty(0), np.empty((0, TERMS))

    def at(self, targets: Vector, kernel: Kernel, bandwidth: float) -> Vector:
        """``sum(weights * kernel((x - target) / bandwidth))`` for each target."""
        order = np.argsort(targets)
        reach = 2 * kernel.reach * bandwidth
        order = order[(targets[order] >= self.x[0] - reach) & (targets[order] <= self.x[-1] + reach)]
        out = np.zeros(len(targets))
        if len(order):
            sums = partial(self._compact, kernel=kernel) if kernel.compact else self._gaussian
            out[order] = sums(targets[order], bandwidth)
        return out.clip(0)

    def pairs(self, sd: float, derivative: int = 0) -> float:
        """The sum over all pairs, each value with itself too, of an even derivative of ``exp(-u**2 / 2)``."""
        _, cells, moments = self._moments(sd)

        def part(rows: slice) -> float:
            return float(np.vdot(self._series(cells[rows], sd, derivative, PAIR_REACH), moments[rows]))

        return sum(each(part, blocks(len(cells), BLOCK), "Summing"))

    def _moments(self, sd: float) -> tuple[float, Vector, Matrix]:
        """The cell width for this sd, the occupied cells, and their sums of powers (cells, TERMS)."""
        width, last = 2.0 ** round(math.log2(sd / 2)), self._last
        if last[0] == width:
            return last

        def part(rows: slice) -> tuple[Vector, Matrix]:
            cell, offset = _cells(self.x[rows], width)
            starts = _starts(cell)
            power = np.ones(len(cell)) if self.weights is None else self.weights[rows].copy()
            sums = np.empty((TERMS, len(starts)))
            for row in sums:
                np.add.reduceat(power, starts, out=row)
                power *= offset
            return cell[starts], sums.T

        parts = each(part, blocks(len(self.x), 8 * BLOCK), "Summing")
        cells, sums = map(np.concatenate, zip(*parts, strict=True))
        starts = _starts(cells)  # A cell may span two blocks.
        last = self._last = width, cells[starts], np.add.reduceat(sums, starts)
        return last

    def _series(
        self, wanted: Vector, sd: float, derivative: int = 0, within: float = GAUSSIAN_REACH
    ) -> Matrix:
        """The Taylor coefficients of the Gaussian sum about the centres of these ascending cells."""
        width, cells, moments = self._moments(sd)
        step, k = width / sd, np.arange(TERMS)
        reach = math.ceil(within / step)
        gaps = np.arange(-reach, reach + 1)
        u = gaps[:, None] * step
        derivatives = eval_hermitenorm(np.arange(2 * TERMS - 1) + derivative, u) * np.exp(-u * u / 2)
        scale = step**k / factorial(k)
        both = np.outer(scale * (-1.0) ** k, scale)
        out = np.zeros((len(wanted), TERMS))
        position = np.searchsorted(cells, wanted - reach)
        for gap, term in zip(gaps, derivatives, strict=True):
            found = np.flatnonzero(cells.take(position, mode="clip") - wanted == gap)
            if len(found):
                out[found] += moments[position[found]] @ (term[k[:, None] + k] * both)
                position[found] += 1
        return out

    def _gaussian(self, targets: Vector, sd: float) -> Vector:
        width = self._moments(sd)[0]

        def part(rows: slice) -> Vector:
            cell, offset = _cells(targets[rows], width)
            starts = _starts(cell)
            counts, total = np.diff(starts, append=len(cell)), np.zeros(len(cell))
            for coefficient in self._series(cell[starts], sd).T[::-1]:
                total *= offset
                total += np.repeat(coefficient, counts)
            return total

        return np.concatenate(list(each(part, blocks(len(targets), BLOCK), "Summing")))

    def _compact(self, targets: Vector, radius: float, kernel: Kernel) -> Vector:
        """The sums of a compact kernel, which is a polynomial over at most three cells on each side."""
        x, width = self.x, 2.0 ** math.ceil(math.log2(radius / 2) + WIDTH_MARGIN)
        shape = (1 - Polynomial.basis(kernel.power)) ** kernel.exponent
        derivatives = [shape.deriv(k) / math.factorial(k) for k in range(shape.degree() + 1)]
        cell, offset = _cells(x, width)
        running = np.zeros((len(derivatives), len(x) + 1))
        power = np.ones(len(x)) if self.weights is None else self.weights.copy()
        for row in running:
            np.cumsum(power, out=row[1:])
            power *= offset
        step, reach = width / radius, kernel.reach * radius

        def part(rows: slice) -> Vector:
            at, total = targets[rows], np.zeros(rows.stop - rows.start)
            own, place = _cells(at, width)
            middle = np.searchsorted(x, at)
            first, last = np.searchsorted(x, at - reach), np.searchsorted(x, at + reach, "right")
            for side, edge in (-1, first), (1, last):
                inner = middle
                for gap in range(3):
                    outer = np.searchsorted(cell, own + side * gap, "right" if side > 0 else "left")
                    outer = np.minimum(outer, edge) if side > 0 else np.maximum(outer, edge)
                    u = (gap - side * place) * step
                    for k, (row, term) in enumerate(zip(running, derivatives, strict=True)):
                        total += (row[outer] - row[inner]) * term(u) * (side * (side * step) ** k)
                    inner = outer
            return total

        return np.concatenate(list(each(part, blocks(len(targets), BLOCK), "Summing")))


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
