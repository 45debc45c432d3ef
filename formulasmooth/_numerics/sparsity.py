"""Which levels of some grouping factors share a row, and so where their cross-products have entries."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from math import prod
from typing import Any

import numpy as np
import scipy

from formulasmooth._base import Positions, cached
from formulasmooth._numerics.cholesky import MOST_PAIRS, SPARSE_SHARE, Pattern

MANY_COLUMNS = 120  # with fewer after the first factor's, their dense block is quicker than sparse products
DENSE_LINK = 1  # so it is if the first factor's table with them has no more entries than this for each row
DENSE_SHARE = (
    0.05  # a last factor is best held dense if the rows could fill so much of its table with the first
)


def pairs_of(factors: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Each factor with itself and with each later one."""
    return list(combinations_with_replacement(factors, 2))


@dataclass(frozen=True, eq=False)
class Sparsity:
    """A cell is a pair of levels that share a row. Each of the ``pairs_of`` the factors has its own."""

    shapes: tuple[tuple[int, int], ...]
    cells: list[Positions]  # of shape (2, count)
    of_rows: Sequence[Positions] = ()  # each row's cell

    @classmethod
    def of(cls, shapes: tuple[tuple[int, int], ...], codes: Sequence[Positions]) -> "Sparsity | None":
        """That of the leading factors, unless the first one's levels meet too many others to be sparse."""
        if len(shapes) > 2 and DENSE_SHARE * shapes[0][0] * shapes[-1][0] <= len(codes[0]):
            return cls.of(shapes[:-1], codes[:-1])
        later = sum(map(prod, shapes[1:]))
        if later < MANY_COLUMNS or shapes[0][0] * later <= DENSE_LINK * len(codes[0]):
            return None
        found = cls.among(shapes, pairs_of(codes))
        met = found.met.clip(0)
        most = min((SPARSE_SHARE * later) ** 2, 2 * MOST_PAIRS * float(np.mean(met)))
        return found if np.mean(met**2) <= most else None

    @classmethod
    def among(cls, shapes: tuple[tuple[int, int], ...], meetings: Sequence[Any]) -> "Sparsity":
        """From two arrays of levels for each pair of factors."""
        cells, of_rows = [], []
        for (a, b), (left, right) in zip(pairs_of(range(len(shapes))), meetings, strict=True):
            if a == b:
                cells.append(np.tile(np.arange(shapes[a][0]), (2, 1)))
                of_rows.append(left)
            else:
                table = scipy.sparse.csr_array((np.ones(len(left), dtype=bool), (left, right)))
                table.data = np.arange(table.nnz)
                cells.append(np.array(table.tocoo().coords, dtype=np.intp))
                of_rows.append(table[left, right])
        return cls(shapes, cells, of_rows)

    @cached
    def met(self) -> Positions:
        """The later columns that each level of the first factor meets, or -1 for a hub, such as "unknown"."""
        others = zip(self.cells[1:], self.shapes[1:], strict=False)
        met: Any = sum(k * np.bincount(cells[0], minlength=self.shapes[0][0]) for cells, (_, k) in others)
        return np.where(met**2 > MOST_PAIRS * met.sum(), -1, met)

    def links(self) -> float:
        """The cells that nested factors would not have, for each level after the first factor's."""
        extra = sum(
            cells.shape[1] - a[0] for (a, _), cells in zip(pairs_of(self.shapes), self.cells, strict=True)
        )
        return extra / sum(levels for levels, _ in self.shapes[1:])

    def entries(self) -> list[tuple[Positions, ...]]:
        """The row and the column of each entry of each cell's block."""
        sizes = list(map(prod, self.shapes))
        columns = map(np.reshape, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), self.shapes)
        pairs = zip(pairs_of(list(columns)), self.cells, strict=True)
        return [np.broadcast_arrays(left[i, :, None], right[j, None]) for (left, right), (i, j) in pairs]

    @cached
    def pattern(self) -> Pattern:
        rows, columns = (np.concatenate(each, axis=None) for each in zip(*self.entries(), strict=True))
        half = scipy.sparse.csr_array((np.ones(len(rows), dtype=bool), (rows, columns)))
        return Pattern.of(half + half.T, np.flatnonzero(np.repeat(self.met >= 0, self.shapes[0][1])))

    @cached
    def places(self) -> list[Positions]:
        """Where the pattern has those entries, with the shape (cells, k, k) for each pair of factors."""
        return [self.pattern.places(rows, columns).reshape(rows.shape) for rows, columns in self.entries()]

    @cached
    def own_places(self) -> list[Positions]:
        """Those of each factor with itself."""
        pairs = zip(pairs_of(range(len(self.shapes))), self.places, strict=True)
        return [places for (left, right), places in pairs if left == right]
