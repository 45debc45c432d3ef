"""Cubic splines in one variable, evaluated piece by piece. The bases of one variable all take this form."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, blocks, cached, compiling_pays, run
from formulasmooth._numerics import Knots, Places
from formulasmooth._terms.bases.protocol import BLOCK_NUMBERS, Margin

DEFAULT_K = 10
SECONDS_PER_ROW = 2e-6  # what NumPy takes over all the passes of a typical fit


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
