"""Least squares on grouping factors with many levels, with a penalty that may be zero.

A row meets one level of each factor, so the first factor's part of ``C' W C`` is block-diagonal. It is
eliminated level by level, and leaves a dense Schur complement for the other columns. Put the factor with the
most columns first. See Bates, Alday and Kokandakar (2025), "Mixed-model log-likelihood evaluation via a
blocked Cholesky factorization".
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from formulasmooth._base import Matrix, Vector, blocks, cached
from formulasmooth._numerics.cholesky import REDUNDANT, SPARSE_SHARE, DenseCholesky
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, spans_of, split

SMALL_LINK = 2**16  # entries. So small a matrix is quicker dense, however few of them are filled
ROWS_AT_ONCE = 2**15  # their temporary arrays then stay in the processor's cache
LEVELS_PER_COLUMN = 500  # with more, one sparse product is quicker than a small dense one for each level
CHUNK_NUMBERS = 2**18  # entries of the inverse's off-diagonal block that are held at once, to stay in cache


def cross_products(columns: BlockColumns, weights: Vector | None = None) -> "CrossProducts":
    """``C' W C``. Weights of None are ones."""
    first, *others = columns.groups
    weighted = columns.dense if weights is None else columns.dense * weights[:, None]
    filled = len(columns) * first.width * sum(group.width for group in others)
    sparse = first.size * sum(group.size for group in others) > max(SMALL_LINK, filled / SPARSE_SHARE)
    link = link_of(first, others, weights, weighted, sparse)
    rest = dense_block(others, columns.dense, weights, weighted)
    return CrossProducts(columns.shapes, first.squares(weights), link, rest)


def dense_block(groups: Sequence[GroupColumns], x: Matrix, weights: Any, weighted: Matrix) -> Matrix:
    """The cross-products of some factors and the dense columns X. ``weighted`` is ``W X``."""
    end = sum(group.size for group in groups)
    out = np.zeros((end + x.shape[1],) * 2)
    out[end:, end:] = x.T @ weighted
    spans = spans_of([(group.levels, group.width) for group in groups])
    for j, (group, own) in enumerate(zip(groups, spans, strict=True)):
        at = np.arange(own.start, own.stop).reshape(group.levels, group.width)
        out[at[:, :, None], at[:, None, :]] = group.squares(weights)
        out[own, own.stop :] = link_of(group, groups[j + 1 :], weights, weighted)
        out[own.stop :, own] = out[own, own.stop :].T
    return out


def link_of(
    group: GroupColumns, others: Sequence[GroupColumns], weights: Any, weighted: Matrix, sparse: bool = False
) -> Any:
    """One factor's cross-products with some others and the dense columns."""
    parts = [*(_with_group(group, other, weights, sparse) for other in others), _with_dense(group, weighted)]
    if not sparse:
        return _joined([part for part in parts if part.size] or parts, axis=1)
    return scipy.sparse.hstack([scipy.sparse.csr_array(part) for part in parts], format="csr")


def _with_dense(group: GroupColumns, weighted: Matrix) -> Matrix:
    out = np.empty((group.size, weighted.shape[1]))
    for j, column in enumerate(weighted.T):
        out[:, j] = group.sums(column).ravel()
    return out


def _joined(parts: Sequence[Any], axis: int = 0) -> Any:
    """``np.concatenate``, without its copy of a lone part."""
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis)


def _with_group(left: GroupColumns, right: GroupColumns, weights: Vector | None, sparse: bool) -> Any:
    pairs = [(a, b) for a in range(left.width) for b in range(right.width)]
    rows = _joined([left.position(a) for a, _ in pairs])
    columns = _joined([right.position(b) for _, b in pairs])
    weights = np.ones(len(left.codes)) if weights is None else weights
    values = _joined([right.weighted(b, left.weighted(a, weights)) for a, b in pairs])
    if sparse:
        return scipy.sparse.csr_array((values, (rows, columns)), shape=(left.size, right.size))
    return np.bincount(rows * right.size + columns, values, left.size * right.size).reshape(left.size, -1)


def _by_level(matrices: Matrix, right: Any) -> Any:
    """The block-diagonal matrix of these (levels, k, k) blocks, times a dense or sparse matrix."""
    levels, k, _ = matrices.shape
    if not isinstance(right, np.ndarray):
        return block_diagonal(matrices).tocsr() @ right
    if k == 1:
        return right * matrices[:, 0]
    if levels > LEVELS_PER_COLUMN * right.shape[1]:
        return block_diagonal(matrices) @ right
    return (matrices @ right.reshape(levels, k, right.shape[1])).reshape(right.shape)


def block_diagonal(matrices: Matrix) -> Any:
    """The sparse matrix with these (levels, k, k) blocks."""
    return scipy.sparse.bsr_array((matrices, np.arange(len(matrices)), np.arange(len(matrices) + 1)))


def as_array(matrix: Any) -> Matrix:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


@dataclass(frozen=True, eq=False)
class CrossProducts:
    """``C' W C`` in three parts. There are m columns after the first factor's."""

    shapes: tuple[tuple[int, int], ...]
    first: Any  # (levels, k, k)
    link: Any  # (levels * k, m): an array, or a sparse one if few of its entries are filled
    rest: Any  # (m, m): an array or, from a saved file, perhaps a sparse one

    def eliminate(
        self, penalty: Vector | float = 0.0, scales: Sequence[Matrix] | None = None
    ) -> "Elimination":
        """Factorise ``M = T' C' W C T + penalty``, where the penalty is on the factors' columns alone.

        T multiplies the k columns of each level by that factor's (k, k) matrix in ``scales``, and by default
        is the identity. With no penalty, redundant columns after the first factor's get a coefficient of 0.
        A penalty for each of the factors' columns may be zero for those that need none to be determined.
        """
        scales = tuple(np.eye(k) for _, k in self.shapes) if scales is None else tuple(scales)
        penalties = np.broadcast_to(penalty, sum(map(math.prod, self.shapes)))
        return self.factorise(penalties, scales, singular=not np.any(penalty))

    def factorise(self, penalty: Vector, scales: tuple[Matrix, ...], singular: bool) -> "Elimination":
        """``eliminate``, with a penalty for each of the factors' columns."""
        size, k = self.link.shape[0], len(scales[0])
        first = congruent(self.first, scales[0], scales[0]) + penalty[:size].reshape(-1, k, 1) * np.eye(k)
        own = inverse_roots(first, REDUNDANT if singular else 0)
        if not own.diagonal(axis1=1, axis2=2).all() and (not singular or self.first[:, 0, 0].min() < 0):
            raise np.linalg.LinAlgError("A level's penalised information is not positive.")
        link = _by_level(own @ scales[0].T, self.link)
        rest = self.rest_factor(as_array(link.T @ link), 1, penalty, scales, singular)
        return Elimination(self.shapes, scales, own, link, rest)

    def rest_factor(
        self, lost: Matrix, lead: int, penalty: Vector, scales: Any, singular: bool
    ) -> DenseCholesky:
        """That of the Schur complement: ``rest``, less what it has ``lost`` to so many leading factors."""
        schur, later = self.rest - lost, penalty[self.link.shape[0] :]
        for side in schur, schur.T:
            _rescale(side, self.shapes[lead:], [scale.T for scale in scales[lead:]])
        schur[np.diag_indices(len(later))] += later
        return DenseCholesky.of(schur, self.rest.diagonal() if singular else None)


def congruent(matrices: Matrix, left: Matrix, right: Matrix) -> Matrix:
    """``left' A right`` for each of a stack of matrices, as one product."""
    both = (left[:, None, :, None] * right[None, :, None, :]).reshape(len(left) * len(right), -1)
    return (matrices.reshape(-1, len(both)) @ both).reshape(matrices.shape)


def inverse_roots(matrices: Matrix, redundant: float = REDUNDANT) -> Matrix:
    """The inverse of each matrix's lower Cholesky factor, by Gram-Schmidt for all the levels at once.

    A column gets zeros if the earlier ones leave no more than the ``redundant`` share of its sum of squares.
    """
    out = np.zeros(matrices.shape)
    for a in range(matrices.shape[1]):
        out[:, a, a], left = 1, matrices[:, a, a]
        for b in range(a):
            along = np.einsum("ij,ij->i", out[:, b], matrices[:, a])
            out[:, a] -= along[:, None] * out[:, b]
            left = left - along**2
        out[:, a] /= np.sqrt(np.where(left > redundant * np.abs(matrices[:, a, a]), left, np.inf))[:, None]
    return out


def by_factor(scales: Sequence[Matrix], shapes: Sequence[tuple[int, int]], matrix: Matrix) -> Matrix:
    """A vector or a matrix, with each level's rows multiplied by its factor's scale."""
    return _rescale(matrix.copy(), shapes, scales)


def _rescale(matrix: Matrix, shapes: Sequence[tuple[int, int]], scales: Sequence[Matrix]) -> Matrix:
    """Multiply each level's rows by its factor's scale, in place."""
    for own, (levels, k), scale in zip(spans_of(shapes), shapes, scales, strict=True):
        if k == 1:
            matrix[own] *= scale[0, 0]
        elif matrix.ndim == 1:
            matrix[own] = (matrix[own].reshape(levels, k) @ scale.T).ravel()
        else:
            matrix[own] = (scale @ matrix[own].reshape(levels, k, matrix.shape[1])).reshape(matrix[own].shape)
    return matrix


@dataclass(frozen=True, eq=False)
class Elimination:
    """The block Cholesky factor of M. Its unknowns u give the coefficients of C as ``T u``."""

    shapes: tuple[tuple[int, int], ...]
    scales: tuple[Matrix, ...]
    own: Any  # (levels, k, k): the inverse of each level's lower Cholesky factor
    link: Any  # ``own T' link``, with its columns not yet scaled
    rest: DenseCholesky  # of the Schur complement

    @property
    def pivots(self) -> Vector:
        """The diagonal of the Cholesky factor, with zeros for redundant columns."""
        own = self.own.diagonal(axis1=1, axis2=2)
        return np.append(1 / np.where(own > 0, own, np.inf), self.rest.pivots)

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.pivots))

    def log_determinant(self) -> float:
        """``log det M``. It needs a penalty."""
        return 2 * float(np.log(self.pivots).sum())

    def without_last(self, count: int) -> "Elimination":
        """The factor of M without some of the dense columns, from the end. It needs a penalty."""
        size = self.rest.size - count
        return replace(self, link=self.link[:, :size], rest=self.rest.leading(size)) if count else self

    def scaled(self, u: Matrix, transposed: bool = False) -> Matrix:
        """``T u`` or ``T' u``."""
        return by_factor([scale.T if transposed else scale for scale in self.scales], self.shapes, u)

    def solve(self, right: Matrix) -> Matrix:
        """``inv(M) right``, for a vector or a matrix."""
        size, columns = self.link.shape[0], right[:, None] if right.ndim == 1 else right
        top = _by_level(self.own, columns[:size])
        transposed = [scale.T for scale in self.scales[1:]]
        rest = columns[size:] - _rescale(self.link.T @ top, self.shapes[1:], transposed)
        return self._back_substituted(top, self.rest.solve(rest)).reshape(right.shape)

    def root_times(self, right: Matrix) -> Matrix:
        """A root of ``T inv(M) T'``, times some columns. It needs a penalty."""
        top, bottom = np.split(right, [self.link.shape[0]])
        return self.scaled(self._back_substituted(top, self.rest.root_times(bottom)))

    def _back_substituted(self, top: Matrix, bottom: Matrix) -> Matrix:
        if len(bottom):
            top = top - self.link @ by_factor(self.scales[1:], self.shapes[1:], bottom)
        return np.vstack([_by_level(self.own.mT, top), bottom])

    def coefficients(self, sums: Matrix) -> Matrix:
        """The coefficients of C, given ``C' W y``."""
        return self.scaled(self.solve(self.scaled(sums, transposed=True)))

    @cached
    def rest_covariance(self) -> Matrix:
        """The (m, m) block of ``T inv(M) T'`` for the columns after the first factor's."""
        out = self.rest.inverse.copy()
        for side in out, out.T:
            _rescale(side, self.shapes[1:], self.scales[1:])
        return out

    def _first_rows(self, numbers: int = 0) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Some levels of the first factor, their diagonal blocks of ``inv(M)``, and the rest of their rows.

        That rest has its columns scaled by T, and the shape (levels, k, m).
        """
        (levels, k), m = self.shapes[0], self.link.shape[1]
        for part in blocks(levels, max(1, max(numbers, CHUNK_NUMBERS) // max(1, k * m))):
            own = self.own[part]
            link = _by_level(own.mT, self.link[part.start * k : part.stop * k])
            across = -(link @ self.rest_covariance).reshape(len(own), k, m)
            yield part, own.mT @ own - across @ as_array(link).reshape(across.shape).mT, across

    def inverse_blocks(self) -> list[Matrix]:
        """For each factor, the diagonal blocks of ``inv(M)``, of shape (levels, k, k)."""
        return [np.concatenate([own for _, own, _ in self._first_rows()]), *self._later_blocks()]

    @property
    def inverse_diagonal(self) -> Vector:
        """The diagonal of those blocks."""
        return np.concatenate([own.diagonal(axis1=1, axis2=2).ravel() for own in self.inverse_blocks()])

    def explained(self) -> list[Matrix]:
        """For each factor, the sum over its levels of the identity less that level's block of ``inv(M)``.

        With a penalty of 1, the trace is the factor's effective degrees of freedom.
        """
        k = self.shapes[0][1]
        first = (np.eye(k) - np.einsum("lca,lcb->lab", self.own, self.own, order="F")).sum(axis=0)
        later = [(np.eye(own.shape[1]) - own).sum(axis=0) for own in self._later_blocks()]
        link = _by_level(self.own.mT, self.link)
        rows = [link] if k == 1 else [link[a::k] for a in range(k)]
        for a in range(k):
            for b in range(a + 1):
                first[a, b] -= np.vdot(as_array(rows[a].T @ rows[b]).T, self.rest_covariance)
                first[b, a] = first[a, b]
        return [first, *later]

    def _later_blocks(self) -> list[Matrix]:
        positions, _ = split(np.arange(self.link.shape[1]), self.shapes[1:])
        return [self.rest.inverse[at[:, :, None], at[:, None, :]] for at in positions]  # type: ignore[index]

    def unit_variances(self, rows: BlockColumns) -> Vector:
        """``c' T inv(M) T' c`` for each row c, old or new. Times the weights, these are the hat values."""
        first, scale, out = rows.groups[0], self.scales[0], np.zeros(len(rows))
        order = None
        for part, own, across in self._first_rows(3 * len(rows)):  # one part spares sorting the rows
            tables = part.start, congruent(own, scale.T, scale.T), 2 * scale @ across
            pieces: list[Any] = blocks(len(rows), ROWS_AT_ONCE)
            if part.stop - part.start < first.levels:
                order = np.argsort(first.codes) if order is None else order
                pieces = [order[slice(*np.searchsorted(first.codes, [part.start, part.stop], sorter=order))]]
            for which in pieces:
                out[which] = self._variances(*tables, rows[which])
        return out

    def _variances(self, start: int, own: Matrix, across: Matrix, rows: BlockColumns) -> Vector:
        """Those of rows whose first levels have these blocks of the covariance, from the level ``start``."""
        (first, *others), dense = rows.groups, rows.dense
        first = first._replace(codes=first.codes - start)
        entries = BlockColumns(tuple(others), dense).grouped()
        out, end = quadratic_forms(entries, dense, self.rest_covariance), self.rest.size - dense.shape[1]
        for a in range(first.width):
            total = first.times(own[:, a])
            for j, column in enumerate(dense.T):
                total += across[:, a, end + j].take(first.codes) * column
            for group, b, at in entries:
                total += group.weighted(b, across[first.codes, a, at])
            out += first.weighted(a, total)
        return out


def quadratic_forms(entries: Sequence[Any], dense: Matrix, covariance: Matrix) -> Vector:
    """``c' V c`` for each row c of some ``grouped`` columns and some dense ones."""
    end = len(covariance) - dense.shape[1]
    out = np.einsum("ij,ij->i", dense @ covariance[end:, end:], dense)
    for j, (group, a, at) in enumerate(entries):
        total = 2 * np.einsum("ij,ij->i", covariance[at, end:], dense)
        for other, b, theirs in entries[:j]:
            total += 2 * other.weighted(b, covariance[at, theirs])
        out += group.weighted(a, total + group.weighted(a, covariance.diagonal()[at]))
    return out
