"""Cubic splines in one variable, evaluated piece by piece. The bases of one variable all take this form.

In ``cr`` and ``cc``, the coefficients are the values at the knots, and the penalty is the squared curvature.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from formulasmooth._base import Error, Matrix, Positions, Vector, blocks, cached, compiling_pays, each, run
from formulasmooth._numerics import Knots, Places, distinct
from formulasmooth._terms.bases.protocol import BLOCK_NUMBERS, Margin, PenalisedBasis, evaluate

DEFAULT_K = 10
SECONDS_PER_ROW = 2e-6  # what NumPy takes over all the passes of a typical fit
CELLS = 2048  # with this many cells, and as many sampled rows, the bounds rule out all but a few cells
BINOMIALS = np.array([1, 3, 3, 1])[:, None]


@dataclass(frozen=True, eq=False)
class Piecewise:
    """Splines on shared knots. Beyond the ends they are straight, or repeat if they are cyclic."""

    knots: Knots
    local: Matrix  # the numbers that fix each interval's cubic, as (interval, 4, function)
    cyclic: bool
    differentiated: bool = False

    @classmethod
    def of(cls, knots: Knots, value: Matrix, slope: Matrix, curvature: Matrix, cyclic: bool) -> "Piecewise":
        """From each function's numbers at the knots, as (knot, function), with x scaled to [0, 1]."""
        count = len(knots) - 1
        local = np.stack([value[:count], slope[:count], curvature[:count], curvature[1:]], axis=1)
        return cls(knots, local, cyclic)

    @cached
    def polynomials(self) -> Matrix:
        """As (piece, term, function)."""
        return self.knots.polynomials(self.differentiated) @ self.local[self.knots.source]

    @cached
    def triples(self) -> Matrix:
        """The polynomials in threes, as (group, piece, function, term). The last function fills any gap.

        One group's numbers stay in a core's cache, even on 2,000 pieces.
        """
        groups = np.minimum(np.arange(0, self.width, 3)[:, None] + np.arange(3), self.width - 1)
        return np.ascontiguousarray(self.polynomials[:, :, groups].transpose(2, 0, 3, 1))

    @property
    def width(self) -> int:
        return self.local.shape[2]

    def locate(self, values: Sequence[Vector]) -> Places:
        [x], first = values, self.knots.at[0]
        if self.cyclic:
            x = np.where((x < first) | (x > self.knots.at[-1]), first + (x - first) % self.knots.span, x)
        if not is_compiled(len(x)):
            return self.knots.locate(x)
        from formulasmooth._terms.bases import loops

        places = Places(np.empty(len(x), np.intp), np.empty(len(x)), np.empty(len(x)))
        x = np.require(x, requirements="C").view()
        x.flags.writeable = False  # numba compiles a loop again for each kind of array
        parts = blocks(len(x), BLOCK_NUMBERS)
        run(lambda rows: loops.locate(self.knots.at, x[rows], *places.take(rows)), parts)
        return places

    def fill(self, located: Places, rows: Any, out: Matrix) -> None:
        places = located.take(rows)
        if is_compiled(len(located.u)):
            from formulasmooth._terms.bases import loops

            loops.fill(self.triples, *places, out.T)
        else:
            out[:] = np.einsum("ti,itf->if", places.terms(), self.polynomials.take(places.piece, axis=0))

    def times(self, matrix: Matrix) -> "Piecewise":
        return replace(self, local=self.local @ matrix)

    def slopes(self, along: int) -> "Piecewise":
        return replace(self, differentiated=True)


def is_compiled(n: int) -> bool:
    """Whether a basis on this many rows uses the compiled loops."""
    return compiling_pays(SECONDS_PER_ROW * n)


def require_distinct(margin: Margin, k: int, found: int, least: int, given: bool = False) -> None:
    """Refuse a ``k`` that is below the basis's least, or above the number of distinct points."""
    names = ", ".join(margin.names)
    if k < least:
        raise Error(f"{margin.term} has k={k}, and its basis needs k={least} or more.")
    if k <= found:
        return
    if given:
        raise Error(f"{margin.term} has k={k}, but knots= gives only {found} distinct points for {names}.")
    call = f"s({names}, k={found})" if margin.term.startswith("s(") else f"k={found}"
    fewer = f"Write {call} or less, or make" if found >= least else "Make"
    raise Error(
        f"{margin.term} has k={k}, but {names} has only {found} distinct values. "
        f"{fewer} {names} an ordinary term."
    )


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
    """A spline basis on many rows, whose sums and norm do not need every function at every row."""

    functions: Piecewise
    located: Places
    moments: Matrix  # for each piece, the sums over its rows of the terms of a cubic and of its square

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


def cubic(margin: Margin, cyclic: bool = False) -> PenalisedBasis:
    """A spline with ``k`` knots, by default at evenly spaced quantiles of the distinct values."""
    at, can_grow = _knots(margin, cyclic)
    knots, k = Knots(at), len(at)
    h = knots.widths[:, None]
    # Each of these maps free numbers to all knots. A cycle's last knot is its first.
    value = np.eye(k - 1)[np.r_[: k - 1, 0]] if cyclic else np.eye(k)
    bent = value if cyclic else value[:, 1:-1]
    left, right, chord = bent[:-1], bent[1:], np.diff(value, axis=0) / h
    # The slope is continuous if ``gram @ curvature`` equals the change in the chords' slopes at each knot.
    gram = left.T @ (h * (left / 3 + right / 6)) + right.T @ (h * (left / 6 + right / 3))
    factor = cholesky(gram)
    root = solve_triangular(factor, (left - right).T @ chord, trans="T")
    curvature = bent @ solve_triangular(factor, root)
    slope = chord - h * (curvature[:-1] / 3 + curvature[1:] / 6)
    functions = Piecewise.of(knots, value, slope, curvature, cyclic)
    return spline_basis(functions, margin.values[0], root, 1 if cyclic else 2, can_grow)


def _knots(margin: Margin, cyclic: bool) -> tuple[Vector, bool]:
    """The knots, and whether there could be more."""
    [x], [name], [given], k = margin.values, margin.names, margin.knots, margin.k or DEFAULT_K
    least = 4 if cyclic else 3
    if given is not None and not (cyclic and len(given) == 2):
        at = distinct(given)
        if not len(given) == len(at) == k:
            ends = ", or the two ends of the cycle" if cyclic else ""
            raise Error(
                f"{margin.term} has k={k}, but knots= gives {len(given)} knots for {name}, {len(at)} of them "
                f"distinct. Give k distinct knots{ends}."
            )
        require_distinct(margin, k, k, least)
        return at, False
    if given is not None:
        if x.min() < given.min() or x.max() > given.max():
            raise Error(
                f"knots= makes the cycle of {name} run from {given.min():g} to {given.max():g}, but {name} "
                f"runs from {x.min():g} to {x.max():g}. Widen the cycle, or take {name} modulo its length."
            )
        x = np.r_[given, x]
    values = distinct(x)
    require_distinct(margin, k, len(values), least)
    rank, part = np.divmod(np.linspace(0, len(values) - 1, k), 1)
    below, above = (values.take(rank.astype(np.intp) + step, mode="clip") for step in (0, 1))
    return below + part * (above - below), k < len(values)
