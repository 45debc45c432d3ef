"""What a basis of a smooth term provides, and what is done alike to every basis."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from formulasmooth._base import Matrix, R, Vector, blocks, each
from formulasmooth._formula import DesignRows

BLOCK_NUMBERS = 2**17  # a block of this many numbers stays in a core's cache


class Functions(Protocol):
    """Some functions of one or more variables."""

    @property
    def width(self) -> int:
        """The number of functions."""

    def locate(self, values: Sequence[Vector]) -> Any:
        """The part of evaluating the functions at these points that is worth doing only once."""

    def fill(self, located: Any, rows: Any, out: Matrix) -> None:
        """Write the functions at some of the located points into a column-major array."""

    def times(self, matrix: Matrix) -> "Functions":
        """A linear combination of the functions for each column. What was located stays valid."""

    def slopes(self, along: int) -> "Functions":
        """The functions' derivatives in the variable at this position. Points must be located anew."""


class RowsElsewhere(Protocol):
    """Rows that are not in memory, with each variable's mean."""

    @property
    def means(self) -> Mapping[str, float]: ...

    def __len__(self) -> int: ...

    def values(self, names: tuple[str, ...]) -> tuple[Vector, ...]:
        """Values of these variables from which their knots follow as they would from all the rows."""

    def each(self, work: Callable[[DesignRows], list[Any]]) -> list[Any]:
        """One pass, which joins the lists that ``work`` gives for the partitions."""


class Margin(NamedTuple):
    """What one basis is built from."""

    term: str  # the smooth's name, for messages
    names: tuple[str, ...]
    values: tuple[Vector, ...]  # of each variable: numbers, or a factor's codes
    levels: tuple[int | None, ...]  # the number of levels of each variable that is a factor
    k: int | None
    knots: tuple[Vector | None, ...]  # the user's, for each variable
    elsewhere: RowsElsewhere | None = None  # the rows, if ``values`` only stand for them


def evaluate(functions: Functions, located: Any, rows: Any, count: int) -> Matrix:
    """The functions at ``count`` of the located points."""
    out = np.empty((count, functions.width), order="F")
    functions.fill(located, rows, out)
    return out


@dataclass(frozen=True, eq=False)
class PenalisedBasis:
    """Functions, the ``n`` rows of the fit located among them, and the measures of their roughness."""

    functions: Functions
    located: Any
    n: int
    roots: tuple[Matrix, ...]  # each penalty is ``root' root``
    null_dim: int  # the dimension of the functions that no penalty reaches
    can_grow: bool  # whether the data allow a larger k

    def over_rows(self, work: Callable[[Matrix], R]) -> list[R]:
        """``work`` of each block of rows of the basis."""

        def one(rows: slice) -> R:
            return work(evaluate(self.functions, self.located, rows, rows.stop - rows.start))

        return list(each(one, blocks(self.n, max(1, BLOCK_NUMBERS // self.functions.width))))

    def squares(self) -> Vector:
        """Each column's sum of squares."""
        return np.sum(self.over_rows(lambda block: np.einsum("ij,ij->j", block, block)), axis=0)

    def sums_and_norm(self) -> tuple[Vector, float]:
        """Each column's sum, and the greatest sum of absolute values in a row."""
        sums, sizes = zip(*self.over_rows(_sums_and_norm), strict=True)
        return np.sum(sums, axis=0), max(sizes)

    def times(self, matrix: Matrix) -> "PenalisedBasis":
        """The basis in other coordinates, with the same penalty on each function."""
        roots = tuple(root @ matrix for root in self.roots)
        return replace(self, functions=self.functions.times(matrix), roots=roots)

    def standardised(self, centre: bool) -> "PenalisedBasis":
        """With penalties on the scale of the columns, and if asked, with only functions that sum to zero.

        As in mgcv, each penalty's 1-norm is the square of the model matrix's infinity norm, and a
        Householder reflection absorbs the constraint (Wood 2017, section 1.8.1).
        """
        sums, norm = self.sums_and_norm()
        roots = tuple(root * norm / np.sqrt(np.linalg.norm(root.T @ root, 1)) for root in self.roots)
        scaled = replace(self, roots=roots)
        if not centre:
            return scaled
        free = np.linalg.qr(sums[:, None], "complete")[0][:, 1:]
        return replace(scaled.times(free), null_dim=self.null_dim - 1)


@dataclass(frozen=True, eq=False)
class BasisElsewhere(PenalisedBasis):
    """A basis of these variables, whose sums over the rows each take a pass."""

    names: tuple[str, ...]
    rows: RowsElsewhere

    def over_rows(self, work: Callable[[Matrix], R]) -> list[R]:
        functions, names = self.functions, self.names

        def of_rows(rows: DesignRows) -> list[R]:
            located = functions.locate([rows.values[name] for name in names])
            return PenalisedBasis(functions, located, len(rows), (), 0, False).over_rows(work)

        return self.rows.each(of_rows)


def on_rows(basis: PenalisedBasis, names: tuple[str, ...], rows: RowsElsewhere | None) -> PenalisedBasis:
    """The basis, with its sums taken over these rows if there are any."""
    if rows is None:
        return basis
    penalty = basis.roots, basis.null_dim, basis.can_grow
    return BasisElsewhere(basis.functions, None, len(rows), *penalty, names, rows)


def _sums_and_norm(block: Matrix) -> tuple[Vector, float]:
    return block.sum(axis=0), float(np.abs(block, out=block).sum(axis=1).max())
