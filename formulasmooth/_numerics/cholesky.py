"""Cholesky factors of dense and of sparse matrices, with the entries of their inverses.

A sparse matrix is eliminated in stages. Each stage takes columns that have few entries and none in common,
as in the multiple minimum degree ordering of Liu (1985), and so is a few operations on whole arrays. What is
left at the end is one dense block. The recursion of Takahashi, Fagan and Chen (1973) runs back through the
stages, and gives the inverse wherever the factor has an entry.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dpstrf, dtrtrs

from formulasmooth._base import Matrix, Positions, Vector, blocks, cached, progress, threaded_blas

REDUNDANT = 1e-10  # a column is redundant if the others leave less than this share of its sum of squares
SPARSE_SHARE = 0.05  # a sparse product costs some 400 times as much for each pair of entries as BLAS does
MOST_PAIRS = 64  # for each entry of a sparse matrix, so that the table of their pairs stays linear in them
LEAST_SAVING = 1e6  # a stage is worth its overhead if it saves the dense block so many multiplications
SOLVED_NUMBERS = 2**22  # entries that a substitution holds at once, for the dense block's columns
NOT_POSITIVE = "The penalised cross-products are not positive definite."


@dataclass(frozen=True, eq=False)
class DenseCholesky:
    """``root`` is the lower factor of the ``kept`` columns, in their order."""

    root: Matrix
    kept: Positions | slice
    size: int

    @classmethod
    def of(cls, matrix: Matrix, squares: Vector | None = None) -> "DenseCholesky":
        """It reads the upper triangle, and overwrites it.

        Given the columns' own sums of squares, it leaves out those that are redundant.
        """
        if not len(matrix):
            return cls(matrix, slice(None), 0)
        if squares is None:
            with threaded_blas(len(matrix) ** 3 / 6):
                root, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
            if failed:
                raise np.linalg.LinAlgError(NOT_POSITIVE)
            return cls(root, slice(None), len(matrix))
        norms = np.sqrt(np.where(squares > 0, squares, 1.0))
        matrix /= np.outer(norms, norms)
        if matrix.diagonal().max() <= REDUNDANT:  # LAPACK always takes the first pivot
            return cls(np.empty((0, 0)), slice(0), len(matrix))
        with threaded_blas(len(matrix) ** 3 / 6):
            root, order, rank, _ = dpstrf(matrix.T, tol=REDUNDANT, lower=True, overwrite_a=True)
        kept = order[:rank].astype(np.intp) - 1
        return cls(np.asfortranarray(np.tril(root[:rank, :rank]) * norms[kept, None]), kept, len(matrix))

    @property
    def pivots(self) -> Vector:
        """Each column's entry on the factor's diagonal, which is zero if the column is redundant."""
        out = np.zeros(self.size)
        out[self.kept] = self.root.diagonal()
        return out

    def leading(self, size: int) -> "DenseCholesky":
        """The factor of the first columns, if none was left out."""
        return DenseCholesky(np.asfortranarray(self.root[:size, :size]), slice(None), size)

    def solve(self, right: Matrix) -> Matrix:
        out = np.zeros(right.shape)
        if len(self.root):
            out[self.kept] = dpotrs(self.root, right[self.kept], lower=True)[0]
        return out

    def root_times(self, right: Matrix) -> Matrix:
        """A root of the inverse, times some columns."""
        out = np.zeros(right.shape)
        if len(self.root):
            out[self.kept] = dtrtrs(self.root, right[: len(self.root)], lower=True, trans=1)[0]
        return out

    def upper_inverse(self) -> Matrix:
        """The upper triangle of the inverse."""
        with threaded_blas(self.size**3 / 3):
            upper = dpotri(self.root, lower=True)[0].T if len(self.root) else self.root
        if len(upper) == self.size and isinstance(self.kept, slice):
            return upper
        out, kept = np.zeros((self.size, self.size)), np.arange(self.size)[self.kept]
        out[np.ix_(kept, kept)] = upper
        return np.triu(out) + np.tril(out, -1).T

    @cached
    def inverse(self) -> Matrix:
        upper = self.upper_inverse()
        return upper + np.triu(upper, 1).T


class PivotStage(NamedTuple):
    """Some columns that are eliminated together, and each pair of entries that one of them has."""

    pivots: slice  # the places of their diagonal
    entries: slice  # and of the entries below it
    below: Any  # the pattern of those entries: a sparse row for each column, with the later columns
    pairs: Any  # a sparse row for each entry, with those of its column up to itself and each pair's place


@dataclass(frozen=True, eq=False)
class Pattern:
    """The order of elimination, and a place in one vector for each entry of the factor.

    That vector has the diagonal of the stages' columns, their other entries, and then the dense block.
    """

    order: Positions
    ends: Positions  # of the stages in that order, from 0
    below: Any  # a sparse row for each of their columns, with the places of its entries

    @classmethod
    def of(cls, graph: Any, first: Positions) -> "Pattern":
        """From a boolean sparse matrix with a full diagonal, whose ``first`` columns must all be stages'."""
        size, budget = graph.shape[0], MOST_PAIRS * graph.nnz
        left, ties, taken, parts = np.arange(size), np.random.default_rng(0).permutation(size), [], []
        while len(left):
            degrees, is_first = np.diff(graph.indptr).astype(np.intp), np.isin(left, first)
            # A column is taken if it has fewer entries than any column that it meets.
            keys = np.where(is_first, 0, degrees) * size + ties[left]
            chosen = keys == np.minimum.reduceat(keys[graph.indices], graph.indptr[:-1])
            chosen &= is_first if is_first.any() else degrees < SPARSE_SHARE * len(left)
            count, budget = int(chosen.sum()), budget - int(degrees[chosen] @ degrees[chosen]) // 2
            is_slow = graph.nnz * len(left) > budget * count  # further stages would each cost as much
            if not is_first.any() and (is_slow or count * len(left) ** 2 < LEAST_SAVING):
                break
            links = graph[chosen][:, ~chosen]
            graph = graph[~chosen][:, ~chosen] + links.T.tocsr() @ links
            taken.append(left[chosen])
            left = left[~chosen]
            numbered = links.data, left[links.indices], links.indptr
            parts.append(scipy.sparse.csr_array(numbered, (links.shape[0], size)))
        order = np.concatenate([*taken, left])
        below = scipy.sparse.vstack(parts, format="csr")[:, order].sorted_indices()
        below.data = below.shape[0] + np.arange(below.nnz)
        return cls(order, np.cumsum([0, *map(len, taken)]), below)

    @cached
    def ranks(self) -> Positions:
        """Where each column is in the order."""
        return np.argsort(self.order)

    @property
    def dense(self) -> int:
        """The number of columns in the dense block."""
        return len(self.order) - self.below.shape[0]

    @property
    def start(self) -> int:
        """The place at which that block starts."""
        return self.below.shape[0] + self.below.nnz

    def places(self, rows: Positions, columns: Positions) -> Positions:
        """Those of some entries of the symmetric matrix, with -1 where the factor has none."""
        i, j = self.ranks[rows], self.ranks[columns]
        return self._ordered_places(np.minimum(i, j).ravel(), np.maximum(i, j).ravel())

    def _ordered_places(self, early: Positions, late: Positions) -> Positions:
        staged = self.below.shape[0]
        out = early * self.dense + (late + (self.start - staged * (self.dense + 1)))
        out = np.where(early < staged, early, out)
        if len(off := np.flatnonzero((early < staged) & (early < late))):
            found = self.below[early[off], late[off]]
            out[off] = np.where(found, found, -1)
        return out

    @cached
    def stages(self) -> list[PivotStage]:
        return [self._stage(slice(*ends)) for ends in pairwise(self.ends.tolist())]

    def _stage(self, pivots: slice) -> PivotStage:
        below = self.below[pivots, pivots.stop :]
        entries, later = np.arange(below.nnz), below.indices.astype(np.intp) + pivots.stop
        counts = entries - np.repeat(below.indptr[:-1], np.diff(below.indptr)) + 1
        ends = np.append(0, np.cumsum(counts))
        partners = np.arange(ends[-1]) - np.repeat(ends[1:] - 1 - entries, counts)
        places = self._ordered_places(later[partners], np.repeat(later, counts))
        pairs = type(below)((places, partners, ends), (below.nnz, below.nnz))
        start = self.below.shape[0] + self.below.indptr[pivots.start]
        return PivotStage(pivots, slice(start, start + below.nnz), below, pairs)

    def factorise(self, values: Vector, singular: bool) -> "SparseCholesky":
        """It overwrites the matrix's entries. If that may be ``singular``, redundant columns are left out."""
        dense = values[self.start :].reshape(self.dense, self.dense)
        squares, pivots, multipliers = dense.diagonal().copy(), values[: self.ends[-1]], []
        least = pivots * (REDUNDANT if singular else 0)  # each stage then lowers the later pivots in place
        for own, entries, below, pairs in self.stages:
            pivots[own][~(pivots[own] > least[own])] = np.inf
            ratios = values[entries] / np.repeat(pivots[own], np.diff(below.indptr))
            products = np.repeat(ratios, np.diff(pairs.indptr))
            products *= values[entries].take(pairs.indices)
            np.subtract.at(values, pairs.data, products)
            multipliers.append(_with_values(below, ratios))
        if not singular and np.isinf(pivots).any():
            raise np.linalg.LinAlgError(NOT_POSITIVE)
        block = DenseCholesky.of(dense, squares if singular else None)
        return SparseCholesky(self, 1 / pivots, multipliers, block)


def _with_values(pattern: Any, values: Vector) -> Any:
    return type(pattern)((values, pattern.indices, pattern.indptr), pattern.shape)


@dataclass(frozen=True, eq=False)
class SparseCholesky:
    """``L D L'`` for the stages, and then the factor of the dense block."""

    pattern: Pattern
    reciprocals: Vector  # of D, with zeros for redundant columns
    multipliers: list[Any]  # each stage's entries of L, laid out as its ``below``
    dense: DenseCholesky

    @property
    def pivots(self) -> Vector:
        """As for a dense factor, in the matrix's own order."""
        roots = np.sqrt(np.where(self.reciprocals > 0, self.reciprocals, np.inf))
        return np.append(1 / roots, self.dense.pivots)[self.pattern.ranks]

    def solve(self, right: Matrix) -> Matrix:
        out, staged = right[self.pattern.order], len(self.reciprocals)
        for stage, multipliers in zip(self.pattern.stages, self.multipliers, strict=True):
            out[stage.pivots.stop :] -= multipliers.T @ out[stage.pivots]
        return self._back_substituted((out[:staged].T * self.reciprocals).T, self.dense.solve(out[staged:]))

    def root_times(self, right: Matrix) -> Matrix:
        top, bottom = np.split(right, [len(self.reciprocals)])
        return self._back_substituted(top * np.sqrt(self.reciprocals)[:, None], self.dense.root_times(bottom))

    def _back_substituted(self, top: Matrix, bottom: Matrix) -> Matrix:
        out = np.concatenate([top, bottom])
        for stage, multipliers in zip(self.pattern.stages[::-1], self.multipliers[::-1], strict=True):
            out[stage.pivots] -= multipliers @ out[stage.pivots.stop :]
        return out[self.pattern.ranks]

    @cached
    def inverse(self) -> Vector:
        """Its entries at the factor's places."""
        out = np.append(np.empty(self.pattern.start), self.dense.upper_inverse())
        stages = zip(self.pattern.stages[::-1], self.multipliers[::-1], strict=True)
        for (own, entries, _, pairs), multipliers in stages:
            later, ratios = _with_values(pairs, out.take(pairs.data)), multipliers.data
            out[entries] = later.data[pairs.indptr[1:] - 1] * ratios - later @ ratios - ratios @ later
            out[own] = self.reciprocals[own] - _with_values(multipliers, ratios * out[entries]).sum(axis=1)
        return out

    def inverse_at(self, rows: Positions, columns: Positions) -> Vector:
        """Any of its entries. It is quickest if the columns are those that are eliminated later."""
        places = self.pattern.places(rows, columns)
        out, missing = self.inverse[places], np.flatnonzero(places < 0)
        parts = blocks(len(missing), max(1, SOLVED_NUMBERS // (self.dense.size + 1)))
        for part in progress(parts, len(parts), "Solving"):
            out[missing[part]] = self._by_substitution(rows[missing[part]], columns[missing[part]])
        return out

    def _by_substitution(self, rows: Positions, columns: Positions) -> Vector:
        """Where the factor has no entry, the inverse is a product of two sparse columns of ``inv(L)``."""
        units, out = scipy.sparse.eye_array(len(self.pattern.order), format="csr"), np.zeros(len(rows))
        left, right = units[self.pattern.ranks[rows]], units[self.pattern.ranks[columns]]
        for stage, multipliers in zip(self.pattern.stages, self.multipliers, strict=True):
            count = multipliers.shape[0]
            out += (left[:, :count] * right[:, :count]) @ self.reciprocals[stage.pivots]
            left, right = (own[:, count:] - own[:, :count] @ multipliers for own in (left, right))
        return out + (left * (right @ self.dense.inverse)).sum(axis=1)
