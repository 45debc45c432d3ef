"""Weighted least squares on the dummies of some factors, which takes their effects out of other columns.

The largest factor is eliminated exactly. The Schur complement of the others is too large to hold, so it is
only applied to vectors, with its diagonal as the preconditioner.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached, each, progress, run
from formulasmooth._formula import DesignRows, Grouping
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, GroupColumns, is_nested, split
from formulasmooth._numerics.elimination import REDUNDANT, block_diagonal, cross_products, inverse_roots

# The residual at which to stop, as a share of the response. Rounding error leaves about a hundredth of it.
TOLERANCE = 1e-13
STEPS_PER_LEVEL = 10  # one for each level would do in exact arithmetic
PROBES = 4  # random vectors in the first search for redundant levels. Each later search has twice as many
# A probe's part in the null space is about 1, and the error of a solution is far below this.
NULL_SHARE = 1e-5
# With more levels than this outside the largest factor, conjugate gradients beat a dense Cholesky factor.
DENSE_LEVELS = 2000
THREADED_ROWS = 50_000  # with fewer rows, starting threads takes longer than they save


class ConjugateGradients:
    """Solves ``C' W C u = right``, for a right side that has a solution."""

    def __init__(self, columns: BlockColumns, weights: Vector | None) -> None:
        from scipy.sparse import csr_array

        self.columns, groups = columns, columns.groups
        first, rest = (replace(columns, groups=own).sparse() for own in (groups[:1], groups[1:]))
        if weights is not None:
            first, rest = (own * np.sqrt(weights)[:, None] for own in (first, rest))
        self.own = block_diagonal(inverse_roots(groups[0].squares(weights)))
        self.link: Any = csr_array(self.own @ (first.T @ rest))
        self.rest: Any = csr_array(rest.T @ rest)
        diagonal = self.rest.diagonal() - self.link.power(2).sum(axis=0)
        # A factor that only groups the levels of an earlier one adds no intercepts, which are left out.
        codes = [group.codes for group in groups]
        adds = [not any(is_nested(inner, codes[j]) for inner in codes[:j]) for j in range(1, len(codes))]
        free = np.repeat(adds, [group.size for group in groups[1:]])
        free |= np.concatenate([np.arange(group.size) % group.width > 0 for group in groups[1:]])
        free &= diagonal > REDUNDANT * self.rest.diagonal()
        self.scale = np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(free)), where=free)

    def _schur(self, u: Vector) -> Vector:
        return self.rest @ u - self.link.T @ (self.link @ u)

    def _solve_rest(self, right: Vector, norm: float) -> Vector:
        from scipy.sparse.linalg import LinearOperator, cg

        m, scale = len(right), self.scale
        size = norm * (scale * np.sqrt(self.rest.diagonal())).max()
        scaled = LinearOperator((m, m), lambda u: scale * self._schur(scale * u), dtype=float)
        most = STEPS_PER_LEVEL * m
        u, failed = cg(scaled, scale * right, rtol=TOLERANCE, atol=TOLERANCE * size, maxiter=most)
        if failed:
            raise Error(
                "The effects of the absorbed factors did not converge, as few rows link their levels or the "
                "weights differ vastly. Absorb fewer factors, or fit each connected part of the data alone."
            )
        return scale * u

    def _solve_one(self, right: Vector, norm: float) -> Vector:
        top, bottom = self.own @ right[: self.own.shape[0]], right[self.own.shape[0] :]
        rest = self._solve_rest(bottom - self.link.T @ top, norm)
        return np.concatenate([self.own.T @ (top - self.link @ rest), rest])

    def solve(self, right: Matrix, norms: Vector) -> Matrix:
        """One solution for each column ``C' W y``. The weighted norms of the y set the rounding error."""
        solved = each(lambda j: self._solve_one(right[:, j], norms[j]), range(len(norms)), "Absorbing")
        return np.column_stack(list(solved))

    @property
    def rank(self) -> int:
        """Two factors lose one effect in each connected part (Abowd, Creecy and Kramarz 2002)."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        first, second = self.columns.groups[:2]
        if first.width > 1 or second.width > 1:
            free = np.flatnonzero(self.scale)
            return int(np.count_nonzero(self.own.diagonal())) + len(free) - self._redundant(free)
        levels = first.levels + second.levels
        edges = (np.ones(len(first.codes), bool), (first.codes, first.levels + second.codes))
        parts = connected_components(csr_array(edges, shape=(levels, levels)), directed=False)[0]
        later = second.levels + np.flatnonzero(self.scale[second.levels :])
        return levels - parts + len(later) - self._redundant(later)

    def _redundant(self, later: Positions) -> int:
        """How many of these columns, of the factors after the first, add nothing to the others.

        A random vector less the solution for its own image lies in the null space. Enough of them span it.
        """
        rng, probes, found = np.random.default_rng(0), np.empty((0, len(later))), 0
        while found == len(probes) and found < len(later):
            count = max(PROBES, len(probes))
            for _ in progress(range(count), count, "Counting the effects"):
                u = rng.normal(size=len(self.scale)) * self.scale
                null = u - self._solve_rest(self._schur(u), float(np.sqrt(u @ (self.rest @ u))))
                probes = np.vstack([probes, null[later] / self.scale[later]])
            found = int(np.linalg.matrix_rank(probes, NULL_SHARE))
        return found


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
