"""Sums of a kernel over sorted values, in time linear in the values and the targets.

The line is cut into cells whose width is a power of two, so a value's offset in its cell is exact. A kernel
sum then needs only the sums of powers of the offsets in each cell. For the Gaussian, this is the fast Gauss
transform (Greengard and Strain 1991).
"""

import math
from functools import partial

import numpy as np
from numpy.polynomial import Polynomial
from scipy.special import eval_hermitenorm, factorial

from formulasmooth._base import Matrix, Positions, Vector, blocks, each
from formulasmooth._numerics.kernels import GAUSSIAN_REACH, Kernel

TERMS = 20  # Later terms of the Gaussian's series are below rounding, in cells up to 0.71 sd wide.
PAIR_REACH = 11  # Pairs more than this many sd apart are negligible beside each value paired with itself.
BLOCK = 2**15  # One thread takes this many targets at a time, so that its arrays stay in cache.
WIDTH_MARGIN = 1e-6  # It keeps cells strictly wider than half the radius, even after rounding.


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
