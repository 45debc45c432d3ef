"""Model matrices of grouping factors, held without their zeros, and which of their levels share a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations_with_replacement, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import scipy

from formulasmooth._base import Matrix, Positions, Vector, cached, require_memory
from formulasmooth._numerics.cholesky import MOST_PAIRS, SPARSE_SHARE, Pattern

MANY_COLUMNS = 120  # with fewer after the first factor's, their dense block is quicker than sparse products
DENSE_LINK = 1  # so it is if the first factor's table with them has no more entries than this for each row
DENSE_SHARE = 0.05  # a last factor is held dense if the rows could fill so much of its table with the first
DENSE_COPIES = 6  # of the dense block: the products, their scaled copy, the factor, its inverse and scratch
NARROW = 8  # so few columns are quicker to add up one at a time than by a sparse product
FIRST_ROWS = 2000  # so many rows are usually enough to show that two factors are crossed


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
        pairs = zip(pairs_of(self.shapes), self.cells, strict=True)
        extra = sum(cells.shape[1] - levels for ((levels, _), _), cells in pairs)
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


def is_nested(inner: Positions, outer: Positions) -> bool:
    """Whether all the rows of each level of ``inner`` have one level of ``outer``."""
    if inner is outer:
        return True
    of_level = np.empty(int(inner.max()) + 1, dtype=outer.dtype)
    for rows in slice(FIRST_ROWS), slice(None):
        of_level[inner[rows]] = outer[rows]
        if not np.array_equal(of_level.take(inner[rows]), outer[rows]):
            return False
    return True


def totals_by(codes: Positions, values: Matrix, count: int) -> Matrix:
    """The total of the rows of ``values`` for each of ``count`` codes."""
    if values.shape[1] <= NARROW:
        totals = [np.bincount(codes, column, count) for column in values.T]
        return np.array(totals, float).reshape(-1, count).T
    n = len(codes)
    return scipy.sparse.csc_array((np.ones(n), codes, np.arange(n + 1)), (count, n)) @ values


class GroupColumns(NamedTuple):
    """The k columns that each level of a grouping factor has. A row is zero outside its own level's."""

    codes: Positions  # (n,), from 0 up
    levels: int
    values: Matrix | None = None  # (n, k), best in Fortran order. None is one column of ones

    @property
    def width(self) -> int:
        return 1 if self.values is None else self.values.shape[1]

    @property
    def size(self) -> int:
        return self.levels * self.width

    def held(self) -> Matrix:
        """The (n, k) values, even if they are ones."""
        return np.ones((len(self.codes), 1)) if self.values is None else self.values

    def weighted(self, column: int, by: Vector | None) -> Any:
        """One of the k columns times a vector. None stands for ones, here and in the result."""
        if self.values is None:
            return by
        return self.values[:, column] if by is None else self.values[:, column] * by

    def position(self, column: int) -> Positions:
        """Where each row has that column among all the factor's, which run level by level."""
        return self.codes if self.width == 1 else self.codes * self.width + column

    def sums(self, y: Vector | None) -> Matrix:
        """``Z' y``, of shape (levels, k)."""
        sums = [np.bincount(self.codes, self.weighted(a, y), self.levels) for a in range(self.width)]
        return np.stack(sums, axis=1, dtype=float)

    def times(self, effects: Matrix) -> Vector:
        """``Z b``, for effects of shape (levels, k) or (levels, k, m)."""
        out = self.weighted(0, effects[:, 0].take(self.codes, axis=0).T)
        for a in range(1, self.width):
            out += self.weighted(a, effects[:, a].take(self.codes, axis=0).T)
        return out.T

    def squares(self, weights: Vector | None, other: "GroupColumns | None" = None) -> Matrix:
        """The diagonal blocks of ``Z' W Z``, of shape (levels, k, k), or those with another's values."""
        right = other or self
        out = np.empty((self.levels, self.width, right.width))
        for a in range(self.width):
            left = self.weighted(a, weights)
            for b in range(right.width):
                if other is None and b < a:  # the blocks are then symmetric
                    out[:, a, b] = out[:, b, a]
                else:
                    out[:, a, b] = np.bincount(self.codes, right.weighted(b, left), self.levels)
        return out

    def take(self, rows: Any) -> "GroupColumns":
        return GroupColumns(self.codes[rows], self.levels, None if self.values is None else self.values[rows])


@dataclass(frozen=True, eq=False)
class BlockColumns:
    """``C = [Z_1, ..., Z_J, X]``, which is never formed. Coefficients come in that order."""

    groups: tuple[GroupColumns, ...]
    dense: Matrix  # (n, p), best in Fortran order; p may be 0
    like: "BlockColumns | None" = None  # columns with the same levels in each row, whose sparsity is shared

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Each factor's numbers of levels and of columns for a level."""
        return tuple((group.levels, group.width) for group in self.groups)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), sum(group.size for group in self.groups) + self.dense.shape[1]

    def take(self, rows: Any) -> "BlockColumns":
        return BlockColumns(tuple(group.take(rows) for group in self.groups), self.dense[rows])

    __getitem__ = take  # so that a smoother can take these as its points

    def times(self, coefficients: Matrix) -> Matrix:
        """``C b``, for a vector or a matrix."""
        effects, fixed = split(coefficients, self.shapes)
        out = self.dense @ fixed
        for group, own in zip(self.groups, effects, strict=True):
            out += group.times(own)
        return out

    def sums(self, y: Vector) -> Vector:
        """``C' y``."""
        return np.concatenate([*(group.sums(y).ravel() for group in self.groups), y @ self.dense])

    @cached
    def sparsity(self) -> Sparsity | None:
        """That of the factors' cross-products, if it is worth using."""
        codes = [own.codes for own in self.groups]
        return self.like.sparsity if self.like else Sparsity.of(self.shapes, codes)

    def dense_size(self, sparse: bool = True) -> int:
        """The columns that the elimination leaves in dense blocks, with any ``sparse`` factor or without."""
        sparsity = self.sparsity if sparse else None
        lead, left = (len(sparsity.shapes), sparsity.pattern.dense) if sparsity else (1, 0)
        return left + sum(group.size for group in self.groups[lead:]) + self.dense.shape[1]

    def require_memory(self, remedy: str, sparse: bool = True) -> None:
        """Refuse, before any factorisation, columns whose dense block cannot be held."""
        size = self.dense_size(sparse)
        what = f"A dense block of {size:,} columns outside the largest grouping factor"
        require_memory(DENSE_COPIES * size**2, what, remedy)

    def grouped(self) -> list[tuple[GroupColumns, int, Positions]]:
        """Each factor with each of its k columns, and where every row has that column in C."""
        groups = zip(self.groups, spans_of(self.shapes), strict=True)
        return [(own, a, span.start + own.position(a)) for own, span in groups for a in range(own.width)]

    def entries(self) -> tuple[Positions, Positions]:
        """Each pair of a row and an effect of its groups."""
        effects = [at for _, _, at in self.grouped()]
        return np.tile(np.arange(len(self)), len(effects)), np.concatenate(effects)

    def sparse(self) -> Any:
        """C itself."""
        (n, p), size = self.dense.shape, self.shape[1]
        places = [at for _, _, at in self.grouped()]
        values = [group.held() for group in self.groups]
        columns = np.column_stack([*places, np.broadcast_to(np.arange(size - p, size), (n, p))])
        starts, entries = np.arange(n + 1) * columns.shape[1], np.column_stack([*values, self.dense])
        return scipy.sparse.csr_array((entries.ravel(), columns.ravel(), starts), (n, size))


def spans_of(shapes: Sequence[tuple[int, int]]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate((levels * k for levels, k in shapes), initial=0))]


def split(coefficients: Matrix, shapes: Sequence[tuple[int, int]]) -> tuple[list[Matrix], Matrix]:
    """Views of each factor's part, of shape (levels, k, ...), and of the dense columns' part."""
    spans, others = spans_of(shapes), coefficients.shape[1:]
    effects = [coefficients[own].reshape(*shape, *others) for own, shape in zip(spans, shapes, strict=True)]
    return effects, coefficients[spans[-1].stop if spans else 0 :]
