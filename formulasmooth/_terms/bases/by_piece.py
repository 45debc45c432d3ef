"""The sums and the norm of a spline basis on many rows, without evaluating every function at every row."""

from dataclasses import dataclass

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, blocks, each
from formulasmooth._numerics import Places
from formulasmooth._terms.bases.piecewise import Piecewise, is_compiled
from formulasmooth._terms.bases.protocol import BLOCK_NUMBERS, PenalisedBasis, evaluate

CELLS = 2048  # with this many cells, and as many sampled rows, the bounds rule out all but a few cells
BINOMIALS = np.array([1, 3, 3, 1])[:, None]


def spline_basis(
    functions: Piecewise, x: Vector, root: Matrix, null_dim: int, can_grow: bool
) -> PenalisedBasis:
    """The splines, located at the rows of the fit."""
    places = functions.locate([x])
    if not is_compiled(len(x)):
        return PenalisedBasis(functions, places, len(x), (root,), null_dim, can_grow)
    from formulasmooth._terms.bases import loops

    def moments(rows: slice) -> Matrix:
        out = np.zeros((len(functions.knots) + 1, 11))
        loops.add_moments(*places.take(rows), out)
        return out

    totals = np.sum(list(each(moments, blocks(len(x), BLOCK_NUMBERS))), axis=0)
    return BasisByPiece(functions, places, len(x), (root,), null_dim, can_grow, totals)


@dataclass(frozen=True, eq=False)
class BasisByPiece(PenalisedBasis):
    """A spline basis with, for each piece, the sums over its rows of the terms of a cubic and its square."""

    functions: Piecewise
    located: Places
    moments: Matrix

    def squares(self) -> Vector:
        polynomials = self.functions.polynomials
        products = self.moments[:, 4 + np.indices((4, 4)).sum(axis=0)]
        return np.einsum("ptf,ptf->f", polynomials, products @ polynomials)

    def sums_and_norm(self) -> tuple[Vector, float]:
        parts, places = max(1, CELLS // len(self.moments)), self.located
        sample = np.arange(0, self.n, max(1, self.n // CELLS))
        possible = self._bounds(parts) > (least := self._norm_among(sample))

        def norm(rows: slice) -> float:
            cells = places.piece[rows] * parts + (places.u[rows] * parts).clip(0, parts - 1).astype(np.intp)
            return self._norm_among(rows.start + np.flatnonzero(possible.take(cells)))

        sums = np.einsum("pt,ptf->f", self.moments[:, :4], self.functions.polynomials)
        return sums, max(least, *each(norm, blocks(self.n, BLOCK_NUMBERS)))

    def _norm_among(self, rows: Positions) -> float:
        block = evaluate(self.functions, self.located, rows, len(rows))
        return float(np.abs(block).sum(axis=1).max(initial=0))

    def _bounds(self, parts: int) -> Matrix:
        """For each of this many equal cells in each piece, a bound on the sum of the functions' sizes.

        A function lies within ``max|f''| h**2 / 8`` of its chord, and the chords' sum is greatest at an end.
        """
        polynomials, u = self.functions.polynomials, np.linspace(0, 1, parts + 1)
        ends = np.abs(Places(np.zeros(len(u), np.intp), u, 1 - u).terms().T @ polynomials).sum(axis=2)
        curvature = 6 * np.abs(np.diff(polynomials / BINOMIALS, 2, axis=1)).max(axis=1).sum(axis=1)
        bounds = np.maximum(ends[:, :-1], ends[:, 1:]) + curvature[:, None] / (8 * parts**2)
        bounds[-2:] = np.inf  # the lines beyond the knots have no end
        return bounds
