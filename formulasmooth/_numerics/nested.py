"""The elimination of factors that are nested in one another, or whose levels are all coupled.

Coupled levels cannot be eliminated one by one, so they are one dense block after a factor with no levels.
If each level of the first factor lies within one level of the next, eliminating it links no two of the
latter. The Schur complement then has the form of the cross-products themselves, and is eliminated in turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulasmooth._base import Matrix, Vector, blocks, cached
from formulasmooth._numerics import elimination
from formulasmooth._numerics.elimination import CrossProducts, Elimination, as_array, block_diagonal
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, is_nested

MANY_COLUMNS = 120  # with fewer in the outer factor, its dense block is quicker than sparse products


class CoupledProducts(CrossProducts):
    """All of it is in ``rest``."""

    @classmethod
    def of(cls, shapes: tuple[tuple[int, int], ...], block: Matrix) -> "CoupledProducts":
        return cls(shapes, np.empty((0, 1, 1)), np.empty((0, len(block))), block)

    def eliminate(self, penalty: Vector | float = 0.0, scales: Sequence[Matrix] | None = None) -> Elimination:
        padded = CrossProducts(((0, 1), *self.shapes), self.first, self.link, self.rest)
        eliminated = padded.eliminate(penalty, None if scales is None else [np.eye(1), *scales])
        return CoupledElimination(**vars(eliminated))


class CoupledElimination(Elimination):
    """What it gives for each factor leaves out that first one."""

    def inverse_blocks(self) -> list[Matrix]:
        return self._later_blocks()

    def explained(self) -> list[Matrix]:
        return super().explained()[1:]

    def covariance_root(self) -> Matrix:
        """A root of ``T inv(M) T'``."""
        return self.scaled(dtrtri(self.root, lower=True)[0].T)

    def unit_variances(self, rows: BlockColumns) -> Vector:
        first = GroupColumns(np.empty(0, dtype=np.intp), 0)
        return super().unit_variances(BlockColumns((first, *rows.groups), rows.dense))


def _nests(columns: BlockColumns) -> bool:
    groups = columns.groups
    return len(groups) > 1 and groups[1].size >= MANY_COLUMNS and is_nested(groups[0].codes, groups[1].codes)


def outermost(columns: BlockColumns) -> BlockColumns:
    """The columns without each leading factor that is nested in the next. These decide the memory needed."""
    return outermost(BlockColumns(columns.groups[1:], columns.dense)) if _nests(columns) else columns


def penalised_products(columns: BlockColumns, weights: Vector | None) -> CrossProducts:
    """``cross_products``, for an elimination that will have a penalty."""
    if not columns.groups:
        weighted = columns.dense if weights is None else columns.dense * weights[:, None]
        return CoupledProducts.of((), columns.dense.T @ weighted)
    if not _nests(columns):
        return elimination.cross_products(columns, weights)
    rest = penalised_products(BlockColumns(columns.groups[1:], columns.dense), weights)
    weighted = columns.dense if weights is None else columns.dense * weights[:, None]
    link = elimination.first_link(columns, weights, weighted, sparse=True)
    return NestedProducts(columns.shapes, columns.groups[0].squares(weights), link, rest)


@dataclass(frozen=True, eq=False)
class NestedProducts(CrossProducts):
    """Cross-products whose ``rest`` is cross-products too."""

    def for_reuse(self) -> CrossProducts:
        return self

    def eliminate(self, penalty: Vector | float = 0.0, scales: Any = None) -> "NestedElimination":
        scales, own, link = self.eliminate_first(penalty, scales)
        inner = _less(self.rest, (link.T @ link).tocsr()).eliminate(self.later_penalty(penalty), scales[1:])
        return NestedElimination(self.shapes, scales, own, link, inner.root, None, inner=inner)


def _less(products: Any, matrix: Any) -> Any:
    """Cross-products, or their dense block, less a sparse matrix that has no entries where they have none."""
    if not isinstance(products, CrossProducts):
        return products - matrix.toarray()
    (levels, k), first = products.shapes[0], products.first.copy()
    size = levels * k
    for a in range(k):
        for b in range(a + 1):
            first[:, b, a] -= matrix.diagonal(a - b)[b:size:k]
            first[:, a, b] = first[:, b, a]
    link = matrix[:size, size:]
    link = products.link - (link.toarray() if isinstance(products.link, np.ndarray) else link)
    return replace(products, first=first, link=link, rest=_less(products.rest, matrix[size:, size:]))


@dataclass(frozen=True, eq=False, kw_only=True)
class NestedElimination(Elimination):
    """``inner`` is the elimination of the Schur complement, and ``root`` is that of the last dense block."""

    inner: Elimination

    def _later_log_pivots(self) -> Vector:
        return self.inner.log_pivots()

    def without_last(self, count: int) -> "NestedElimination":
        inner = self.inner.without_last(count)
        return replace(self, link=self.link[:, : self.link.shape[1] - count], root=inner.root, inner=inner)

    def solve_rest(self, right: Matrix) -> Matrix:
        return self.inner.solve(right)

    @cached
    def _stages(self) -> list[tuple[Any, Elimination]]:
        """This elimination and each that follows it, with the sparse matrix of its ``T own'``."""
        factors: list[Elimination] = [self]
        while isinstance(last := factors[-1], NestedElimination):
            factors.append(last.inner)
        return [(block_diagonal(each.scales[0] @ each.own.mT), each) for each in factors]

    def _covariances(self, left: Any, right: Any, skipped: int = 0) -> Vector:
        """The diagonal of ``left T inv(M) T' right'``, by forward substitution on these sparse rows.

        They have no columns for the first ``skipped`` factors.
        """
        out, same = np.zeros(left.shape[0]), right is left
        for to_unit, stage in self._stages[skipped:]:
            size = to_unit.shape[0]
            first = left[:, :size] @ to_unit
            second = first if same else right[:, :size] @ to_unit
            out += (first * second).sum(axis=1)
            left = left[:, size:] - first @ stage.link
            right = left if same else right[:, size:] - second @ stage.link
        return out + np.einsum("ij,ij->i", as_array(left @ stage.rest_covariance), as_array(right))

    def _chunks(self, count: int) -> list[slice]:
        return blocks(count, max(1, elimination.CHUNK_NUMBERS // (len(self.root) + len(self.shapes))))

    def inverse_blocks(self) -> list[Matrix]:
        out, k = self.own.mT @ self.own, self.shapes[0][1]
        link = block_diagonal(self.own.mT) @ self.link
        for part in self._chunks(len(out)):
            rows = [link[part.start * k + a : part.stop * k : k] for a in range(k)]
            for a in range(k):
                for b in range(a + 1):
                    out[part, a, b] += self._covariances(rows[a], rows[b], skipped=1)
                    out[part, b, a] = out[part, a, b]
        return [out, *self.inner.inverse_blocks()]

    def explained(self) -> list[Matrix]:
        return [(np.eye(own.shape[1]) - own).sum(axis=0) for own in self.inverse_blocks()]

    def unit_variances(self, rows: BlockColumns) -> Vector:
        parts = (rows[part].sparse() for part in self._chunks(len(rows)))
        return np.concatenate([np.empty(0), *(self._covariances(part, part) for part in parts)])
