"""The model matrix of an additive model. R: ``mgcv::gam`` with ``bs="cr"``."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Points, Vector
from formulasmooth._base.threads import blocks, each
from formulasmooth._numerics.splines import Knots, Places

BLOCK_ROWS = 2**15


class CurveColumns(NamedTuple):
    """One curve's columns. The first ``free`` are unpenalised, and the rest share a penalty."""

    columns: slice
    free: int
    to_knots: Matrix  # from its coefficients to mgcv's

    @property
    def penalised(self) -> slice:
        return slice(self.columns.start + self.free, self.columns.stop)


def locate(knots: Knots, x: Vector) -> Places:
    """``knots.locate``, on all cores."""
    parts = each(lambda rows: knots.locate(x[rows]), blocks(len(x), BLOCK_ROWS) or [slice(0)])
    return Places(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class SmoothTerm:
    """A natural cubic spline basis whose roughness is the sum of the penalised coefficients' squares."""

    knots: Knots
    polynomials: Matrix  # as (piece, term, function)
    free: int
    to_knots: Matrix  # from coefficients to the values at the knots, in orthonormal coordinates
    levels: Sequence[int] | None  # the codes of a factor that get a curve each

    @classmethod
    def on(cls, knots: Knots, places: Places, centred: bool, levels: Sequence[int] | None) -> "SmoothTerm":
        """A centred basis sums to zero over these places, and has no constant."""
        pieces = knots.polynomials() @ knots.basis(natural=True)[knots.source]
        if centred:

            def total(rows: slice) -> Matrix:
                part = places.take(rows)
                return np.array([np.bincount(part.piece, term, len(pieces)) for term in part.terms()])

            totals = sum(each(total, blocks(len(places.u), BLOCK_ROWS)))
            means = np.einsum("tp,ptf->f", totals, pieces) / len(places.u)
            pieces = (pieces - pieces[:, :, :1] * means)[:, :, 1:]
        # REML's constant depends on the free columns' scale. Orthonormal values at the knots give mgcv's.
        free, starts = 1 if centred else 2, np.r_[: len(knots) - 1, len(knots)]
        pieces[:, :, :free] = pieces[:, :, :free] @ np.linalg.inv(np.linalg.qr(pieces[starts, 0, :free], "r"))
        values = pieces[starts, 0]
        if centred:
            constraint = np.linalg.qr(values, "complete")[0][:, -1:]
            values = np.linalg.qr(constraint, "complete")[0][:, 1:].T @ values
        return cls(knots, np.ascontiguousarray(pieces), free, values, levels)

    @property
    def width(self) -> int:
        """The number of columns in each curve."""
        return self.polynomials.shape[2]

    @property
    def count(self) -> int:
        """The number of curves."""
        return 1 if self.levels is None else len(self.levels)

    def fill(self, places: Places, by: Vector | None, out: Matrix) -> None:
        """Write every curve's columns. ``by`` holds a factor's codes, or numbers to multiply by."""
        basis = np.einsum("ti,itf->if", places.terms(), self.polynomials.take(places.piece, axis=0))
        if self.levels is None or by is None:
            out[:] = basis if by is None else basis * by[:, None]
            return
        out[:] = 0
        for i, level in enumerate(self.levels):
            rows = np.flatnonzero(by == level)
            out[rows, i * self.width : (i + 1) * self.width] = basis[rows]


class AdditivePoints:
    """The model matrix, a block of rows at a time: the parametric columns, then those of each curve."""

    def __init__(
        self, parametric: Points, terms: Sequence[SmoothTerm], inputs: Sequence[tuple[Places, Vector | None]]
    ) -> None:
        self.parametric, self.terms, self.inputs = parametric, terms, inputs
        self.curves: list[CurveColumns] = []
        end = parametric.shape[1]
        for term in terms:
            for _ in range(term.count):
                start, end = end, end + term.width
                self.curves.append(CurveColumns(slice(start, end), term.free, term.to_knots))
        self.shape = len(parametric), end

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> Matrix:
        count = len(range(len(self))[rows]) if isinstance(rows, slice) else len(rows)
        out = np.empty((count, self.shape[1]), order="F")
        self.fill(rows, out)
        return out

    def fill(self, rows: Any, out: Matrix) -> None:
        """The same rows, into a column-major array."""
        end = self.parametric.shape[1]
        out[:, :end] = self.parametric[rows]
        for term, (places, by) in zip(self.terms, self.inputs, strict=True):
            start, end = end, end + term.count * term.width
            term.fill(places.take(rows), None if by is None else by[rows], out[:, start:end])
