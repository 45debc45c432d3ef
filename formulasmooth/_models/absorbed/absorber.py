"""Weighted least squares on the dummies of some factors, which takes their effects out of other columns."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, cached, run
from formulasmooth._formula import DesignRows, Grouping
from formulasmooth._models.absorbed.iterative import ConjugateGradients
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, GroupColumns, spans_of
from formulasmooth._numerics.elimination import cross_products

# With more levels than this outside the largest factor, conjugate gradients beat a dense Cholesky factor.
DENSE_LEVELS = 2000
THREADED_ROWS = 50_000  # with fewer rows, starting threads takes longer than they save


def dummies(codes: Sequence[Positions], sizes: Sequence[int]) -> BlockColumns:
    """The dummies of factors with these numbers of levels."""
    return BlockColumns(tuple(map(GroupColumns, codes, sizes)), np.empty((len(codes[0]), 0)))


def largest_first(absorbed: Sequence[Grouping]) -> list[Grouping]:
    """The absorbed factors in the order of their elimination."""
    return sorted(absorbed, key=len, reverse=True)


def dummies_of(rows: DesignRows) -> BlockColumns:
    """The dummies of the absorbed factors."""
    groupings = largest_first(rows.design.absorbed)
    return dummies([rows.codes(grouping) for grouping in groupings], list(map(len, groupings)))


def spread(effects: Matrix, sizes: Sequence[int], codes: Sequence[Positions]) -> Matrix:
    """The sum of the factors' effects at rows with these levels."""
    parts = zip(np.split(effects, np.cumsum(sizes)[:-1]), codes, strict=True)
    first, *others = (own.take(at, axis=0) for own, at in parts)
    for other in others:
        first += other
    return first


class Absorber:
    """The projection onto the dummies C. Effects have a row for each level of each factor in turn."""

    def __init__(self, columns: BlockColumns, weights: Vector | None) -> None:
        self.columns, self.weights = columns, weights
        self.codes = [group.codes for group in columns.groups]
        self.sizes = [group.levels for group in columns.groups]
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
        """For each factor, whether each level has a row."""
        return [np.bincount(group.codes, minlength=group.levels) > 0 for group in self.columns.groups]

    def spread(self, effects: Matrix, codes: Sequence[Positions] | None = None) -> Matrix:
        """``C effects``, at the absorber's own rows or at rows with these levels."""
        return spread(effects, self.sizes, self.codes if codes is None else codes)

    def remove(self, block: Matrix) -> Matrix:
        """Replace each column of an (n, k) Fortran array by its residuals, and return its effects."""
        sums = np.empty((block.shape[1], sum(self.sizes)))

        def add_up(j: int) -> None:
            sums[j] = self.columns.sums(block[:, j] if self.weights is None else block[:, j] * self.weights)

        def subtract(j: int) -> None:
            for own, codes in zip(spans_of(self.columns.shapes), self.codes, strict=True):
                block[:, j] -= effects[own, j].take(codes)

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
        return self.spread(self._effects(sums[:, None], y[:, None])[:, 0])

    def _effects(self, sums: Matrix, block: Matrix) -> Matrix:
        if isinstance(self.solver, Elimination):
            return self.solver.solve(sums)
        return self.solver.solve(sums, self.norms(block))

    def norms(self, block: Matrix) -> Vector:
        """The weighted norm of each column."""
        weighted = block if self.weights is None else block * self.weights[:, None]
        return np.sqrt(np.einsum("ij,ij->j", block, weighted))
