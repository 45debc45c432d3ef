"""The cross-products of any grouping factors, in the form that is quickest to eliminate.

Real groups are seldom exactly nested or randomly crossed, so the block of the factors is often sparse even
after the largest is eliminated. Levels that are all coupled cannot be eliminated one by one, so they are one
dense block after a factor with no levels.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulasmooth._base import Matrix, Vector, cached
from formulasmooth._numerics import elimination
from formulasmooth._numerics.elimination import CrossProducts, Elimination, by_factor, congruent
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, Sparsity, pairs_of, split
from formulasmooth._numerics.qr import each_block


def products_of(columns: BlockColumns, weights: Vector | None) -> CrossProducts:
    """``C' W C``. Weights of None are ones."""
    sparsity = columns.sparsity
    if columns.groups and not sparsity:
        return elimination.cross_products(columns, weights)
    weighted = columns.dense if weights is None else columns.dense * weights[:, None]
    if not sparsity:
        return CoupledProducts.of((), columns.dense.T @ weighted)
    leading, others = columns.groups[: len(sparsity.shapes)], columns.groups[len(sparsity.shapes) :]
    pairs = zip(pairs_of(leading), sparsity.of_rows, sparsity.cells, strict=True)
    first = [GroupColumns(at, cells.shape[1], a.values).squares(weights, b) for (a, b), at, cells in pairs]
    link = np.vstack([elimination.link_of(group, others, weights, weighted) for group in leading])
    rest = elimination.dense_block(others, columns.dense, weights, weighted)
    return SparseProducts(columns.shapes, first, link, rest, sparsity)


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

    def unit_variances(self, rows: BlockColumns) -> Vector:
        return elimination.quadratic_forms(rows.grouped(), rows.dense, self.rest_covariance)


@dataclass(frozen=True, eq=False)
class SparseProducts(CrossProducts):
    """``first`` has the blocks of the leading factors' cells. ``link`` and ``rest`` are dense."""

    sparsity: Sparsity

    def factorise(self, penalty: Vector, scales: tuple[Matrix, ...], singular: bool) -> "SparseElimination":
        sparsity, pattern, lead = self.sparsity, self.sparsity.pattern, len(self.sparsity.shapes)
        values = np.zeros(pattern.start + pattern.dense**2)
        for places, blocks, pair in zip(sparsity.places, self.first, pairs_of(scales[:lead]), strict=True):
            values[places] = congruent(blocks, *pair)
        for places, own in zip(sparsity.own_places, split(penalty, sparsity.shapes)[0], strict=True):
            values[places.diagonal(axis1=1, axis2=2)] += own
        groups, transposed = pattern.factorise(values, singular), [scale.T for scale in scales]
        link = by_factor(transposed[:lead], sparsity.shapes, self.link)
        regression = groups.solve(link) if link.size else link
        rest = self.rest_factor(link.T @ regression, lead, penalty, scales, singular)
        regression = by_factor(transposed[lead:], self.shapes[lead:], regression.T).T
        return SparseElimination(self.shapes, scales, groups, regression, rest, sparsity)


@dataclass(frozen=True, eq=False)
class SparseElimination(Elimination):
    """``own`` is the sparse factor of the leading factors, and ``link`` the others' regression on them."""

    sparsity: Sparsity

    @property
    def pivots(self) -> Vector:
        return np.append(self.own.pivots, self.rest.pivots)

    def solve(self, right: Matrix) -> Matrix:
        top, bottom = np.split(right, [len(self.link)])
        bottom = self.rest.solve(bottom - self.link.T @ top)
        return np.concatenate([self.own.solve(top) - self.link @ bottom, bottom])

    def _back_substituted(self, top: Matrix, bottom: Matrix) -> Matrix:
        return np.vstack([self.own.root_times(top) - self.link @ bottom, bottom])

    @cached
    def _dense_root(self) -> Matrix:
        """A root of what the other columns add to the inverse of the leading factors' block."""
        root = self.rest.root_times(np.eye(self.rest.size))
        return np.vstack([-self.link @ root, root])

    def inverse_blocks(self) -> list[Matrix]:
        out = [np.einsum("lap,lbp->lab", root, root) for root in split(self._dense_root, self.shapes)[0]]
        for blocks, places in zip(out, self.sparsity.own_places, strict=False):
            blocks += self.own.inverse[places]
        return out

    def explained(self) -> list[Matrix]:
        return [(np.eye(own.shape[1]) - own).sum(axis=0) for own in self.inverse_blocks()]

    def unit_variances(self, rows: BlockColumns) -> Vector:
        root, leading = self.scaled(self._dense_root), rows.groups[: len(self.sparsity.shapes)]
        parts = each_block(lambda at: np.square(rows[at].times(root)).sum(axis=1), (len(rows), len(root.T)))
        out = np.concatenate([np.empty(0), *parts])
        values = np.vstack([scale.T @ own.held().T for own, scale in zip(leading, self.scales, strict=False)])
        columns = [at for _, _, at in rows.grouped()[: len(values)]]
        for a, b in pairs_of(range(len(columns))):
            products = values[a] * values[b] * (1 if a == b else 2)
            used = np.flatnonzero(products)  # a row with a new level has no entry to look for
            out[used] += products[used] * self.own.inverse_at(columns[a][used], columns[b][used])
        return out
