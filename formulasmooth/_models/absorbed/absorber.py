"""Weighted least squares on the dummies of some factors, which takes their effects out of other columns."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from formulasmooth._base import Mask, Matrix, Vector, cached, run
from formulasmooth._formula import DesignRows, Grouping
from formulasmooth._models.absorbed.iterative import ConjugateGradients
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, GroupColumns, split
from formulasmooth._numerics.elimination import cross_products

# With more levels than this outside the largest factor, conjugate gradients beat a dense Cholesky factor.
DENSE_LEVELS = 2000
THREADED_ROWS = 50_000  # with fewer rows, starting threads takes longer than they save


def dummies(groups: Sequence[GroupColumns]) -> BlockColumns:
    """The columns of these factors, with no others."""
    return BlockColumns(tuple(groups), np.empty((len(groups[0].codes), 0)))


def largest_first(absorbed: Sequence[Grouping]) -> list[Grouping]:
    """The absorbed factors in the order of their elimination."""
    return sorted(absorbed, key=len, reverse=True)


def dummies_of(rows: DesignRows) -> BlockColumns:
    """The dummies of the absorbed factors, with any slopes."""
    return dummies(list(map(rows.absorbed_columns, largest_first(rows.design.absorbed))))


class Absorber:
    """The projection onto the dummies C. Effects have a row for each column of each factor in turn."""

    def __init__(self, columns: BlockColumns, weights: Vector | None) -> None:
        self.columns, self.weights = columns, weights
        self.sizes = [group.size for group in columns.groups]
        self.iterative = sum(self.sizes[1:]) > DENSE_LEVELS

    def products(self) -> CrossProducts:
        return cross_products(self.columns, self.weights)

    @cached
    def elimination(self) -> Elimination:
        """The factor of ``C' W C``. If the fit is iterative, only hat values and variances need it."""
        self.columns.require_memory(
            "Hat values and the variances of predictions need it, but coefficients and their standard "
            "errors do not. Leave those out, or absorb fewer levels."
        )
        return self.products().eliminate()

    @cached
    def solver(self) -> Elimination | ConjugateGradients:
        return ConjugateGradients(self.columns, self.weights) if self.iterative else self.elimination

    @cached
    def rank(self) -> int:
        """The number of effects that the rows determine."""
        return self.solver.rank

    @cached
    def used(self) -> list[Mask]:
        """For each factor, whether each of each level's k columns has a row that is not zero."""
        return [group.sums(None) > 0 for group in self.columns.groups]

    def remove(self, block: Matrix) -> Matrix:
        """Replace each column of an (n, k) Fortran array by its residuals, and return its effects."""
        sums = np.empty((block.shape[1], sum(self.sizes)))

        def add_up(j: int) -> None:
            sums[j] = self.columns.sums(block[:, j] if self.weights is None else block[:, j] * self.weights)

        def subtract(j: int) -> None:
            parts = split(effects[:, j], self.columns.shapes)[0]
            for group, own in zip(self.columns.groups, parts, strict=True):
                block[:, j] -= group.times(own)

        if not len(sums):
            return sums.T
        # The factorisation does not need the sums, so one thread makes it while the others add up.
        self._run([lambda: self.solver, *(partial(add_up, j) for j in range(len(sums)))])
        effects = np.asfortranarray(self._effects(sums.T, block))
        self._run([partial(subtract, j) for j in range(len(sums))])
        return effects

    def _run(self, tasks: Sequence[Callable[[], object]]) -> None:
        if len(self.columns) > THREADED_ROWS:
            run(lambda task: task(), tasks, "Absorbing")
        else:
            for task in tasks:
                task()

    def fitted(self, y: Vector) -> Vector:
        """The projection of one column."""
        sums = self.columns.sums(y if self.weights is None else y * self.weights)
        return self.columns.times(self._effects(sums[:, None], y[:, None])[:, 0])

    def _effects(self, sums: Matrix, block: Matrix) -> Matrix:
        if isinstance(self.solver, Elimination):
            return self.solver.solve(sums)
        return self.solver.solve(sums, self.norms(block))

    def norms(self, block: Matrix) -> Vector:
        """The weighted norm of each column."""
        weighted = block if self.weights is None else block * self.weights[:, None]
        return np.sqrt(np.einsum("ij,ij->j", block, weighted))
