"""Takes the absorbed factors out of a model's columns. By Frisch and Waugh (1933), what is left suffices.

The largest factor is eliminated exactly. The Schur complement of the others is too large to hold, so it is
only applied to vectors, with its diagonal as the preconditioner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, cached, each, listing, progress, require_memory, run, warn
from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._formula import Design, DesignRows, Grouping
from formulasmooth._numerics import REDUNDANT, CrossProducts, Elimination, QRFactor, products_of, reduce
from formulasmooth._numerics.elimination import block_diagonal, cross_products, inverse_roots
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns, is_nested, split
from formulasmooth._numerics.rank import Solution, column_norms, solve

# The residual at which to stop, as a share of the response. Rounding error leaves about a hundredth of it.
TOLERANCE = 1e-13
STEPS_PER_LEVEL = 10  # one for each level would do in exact arithmetic
PROBES = 4  # random vectors in the first search for redundant levels. Each later search has twice as many
# A probe's part in the null space is about 1, and the error of a solution is far below this.
NULL_SHARE = 1e-5
# With more levels than this outside the largest factor, conjugate gradients beat a dense Cholesky factor.
DENSE_LEVELS = 2000
FEW_LINKS = 4  # of ``Sparsity.links``. With fewer, a sparse factor leaves a small share of the levels
THREADED_ROWS = 50_000  # with fewer rows, starting threads takes longer than they save
# The effects come from normal equations, whose error can reach this share of a column's spread.
EXPLAINED = 1e-8
# Very uneven weights make that error larger, so a column with less than this share left is judged again.
DOUBTFUL = 1e-4
ALIASED = 1.001  # the limit of a column that other columns explain, though the factors alone do not
NEVER_KEPT = 0.5  # ``rank.solve`` drops any column whose limit is below 1
COPIES = 3  # of the model matrix, that a fit may hold at once


class ConjugateGradients:
    """Solves ``C' W C u = right``, for a right side that has a solution."""

    def __init__(self, columns: BlockColumns, weights: Vector | None) -> None:
        from scipy.sparse import csr_array

        self.columns, groups = columns, columns.groups
        first, rest = (replace(columns, groups=own).sparse() for own in (groups[:1], groups[1:]))
        if weights is not None:
            first, rest = (own * np.sqrt(weights)[:, None] for own in (first, rest))
        self.own = block_diagonal(inverse_roots(groups[0].squares(weights))).tocsr()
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
        # A sparse factor cannot pivot, and without that it misjudges which of the later slopes are redundant.
        sparsity = columns.sparsity if all(k == 1 for _, k in columns.shapes[1:]) else None
        # With many links, finding a sparse order would take longer than a solve, and leave as large a block.
        few_links = bool(sparsity and sparsity.links() < FEW_LINKS)
        self.iterative = columns.dense_size(few_links) > DENSE_LEVELS
        self.is_sparse = few_links or bool(sparsity and self.iterative)

    def products(self) -> CrossProducts:
        return (products_of if self.is_sparse else cross_products)(self.columns, self.weights)

    @cached
    def elimination(self) -> Elimination:
        """The factor of ``C' W C``. If the fit is iterative, only hat values and variances need it."""
        if self.iterative:
            self.columns.require_memory(
                "Hat values and the variances of predictions need it, but coefficients and their standard "
                "errors do not. Leave those out, or absorb fewer levels.",
                self.is_sparse,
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


class Within(NamedTuple):
    """The residuals of p columns and some responses on the factors, and their triangular factor."""

    absorber: Absorber
    x: Matrix  # (n, p)
    y: Matrix  # (n, k)
    centre: Vector  # (p,), what was subtracted from each column first
    x_effects: Matrix  # (levels, p), of the centred columns
    y_effects: Matrix  # (levels, k)
    factor: QRFactor
    limits: Vector  # for ``rank.solve``

    def solve(self) -> Solution:
        return solve(self.factor, self.limits)

    def solve_on(self, kept: Positions) -> Solution:
        """The solution on columns that other weights have shown not to be aliased."""
        limits = np.full(len(self.limits), NEVER_KEPT)
        limits[kept] = np.inf
        return solve(self.factor, limits)

    @property
    def explained(self) -> Positions:
        """The columns that the factors alone explain."""
        return np.flatnonzero(self.limits <= 1)


def within(absorber: Absorber, points: Points, y: Matrix, limits: Vector) -> Within:
    """Take the factors out of the points and of the (n, k) responses. ``limits`` are the points' own."""
    (n, p), weights = points.shape, absorber.weights
    what = f"A model of {n:,} rows and {p:,} columns beside its absorbed factors"
    require_memory(COPIES * n * p, what, "Absorb its largest factors too, by moving them after the |.")
    block = np.empty((n, p + y.shape[1]), order="F")
    if isinstance(points, DesignRows):
        points.fill(slice(None), block[:, :p])
    else:
        block[:, :p] = points[:]
    block[:, p:] = y
    total = n if weights is None else weights.sum()
    centre = (block.sum(axis=0) if weights is None else np.einsum("i,ij", weights, block)) / total
    block -= centre
    x = block[:, :p]
    spread = absorber.norms(x)
    effects = absorber.remove(block)
    effects[: absorber.sizes[0] : absorber.columns.groups[0].width, p:] += centre[p:]
    factor = reduce(x, block[:, p:], weights)
    rounding = np.maximum(EXPLAINED * spread, np.hypot(spread, np.sqrt(total) * centre[:p]) / limits)
    own = np.maximum(column_norms(factor.x) / np.where(rounding > 0, rounding, 1), NEVER_KEPT)
    left = np.abs(factor.x.diagonal())  # of each column, by the factors and the columns before it
    doubtful = (left > rounding[: len(left)]) & (left < DOUBTFUL * spread[: len(left)])
    if weights is not None and len(absorber.sizes) > 1 and doubtful.any():
        # Which columns are redundant does not depend on the weights.
        unweighted = within(Absorber(absorber.columns, None), points, y[:, :0], limits)
        lost = np.setdiff1d(np.arange(p), unweighted.solve().kept)
        own[lost] = np.minimum(own, unweighted.limits).clip(max=ALIASED)[lost]
    factor.x[:, own <= 1] = 0  # what is left of these columns is rounding error
    return Within(absorber, x, block[:, p:], centre[:p], effects[:, :p], effects[:, p:], factor, own)


def refuse_explained(design: Design, columns: Positions) -> None:
    """Refuse a term that has no column left. The margin of an interaction only gets a warning."""
    lost = [term for term in design.terms if np.isin(np.r_[term.columns], columns).all()]
    margins = [term for term in lost if any(term.variables < other.variables for other in design.terms)]
    factors = " + ".join(grouping.name for grouping in design.absorbed)
    if refused := [term.name for term in lost if term not in margins]:
        raise Error(
            f"The absorbed factors ({factors}) explain {listing(refused)}: nothing varies once their effects "
            "are taken out, so there is no coefficient to estimate. Drop the term, or absorb fewer factors. "
            "To estimate the effect of something that is constant within a group, use fs.lmer or fs.glmer."
        )
    if margins:
        warn(
            f"The absorbed factors ({factors}) explain {listing([term.name for term in margins])}, whose "
            "coefficients are NaN. Write the interaction alone, with : in place of *."
        )


def refuse_explained_smooths(rows: DesignRows) -> None:
    """Refuse a smooth whose variables are all constant within the levels of an absorbed factor."""
    for grouping, smooth in product(rows.design.absorbed, rows.design.smooths):
        names = filter(None, (*smooth.variables, smooth.by))
        if all(is_nested(rows.codes(grouping), rows.values[name]) for name in names):
            raise Error(
                f"The absorbed factor {grouping.name} explains {smooth.name}, which is constant within its "
                f"levels. Drop the smooth, or write (1 | {grouping.name}) in place of the factor."
            )


@dataclass(frozen=True, eq=False)
class CodedRows:
    """Rows as the smoother takes them: the centred columns, each factor's level, and any slopes' columns."""

    rows: DesignRows
    centre: Vector

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.centre) + sum(each.width for each in self.rows.design.absorbed)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Any) -> Matrix:
        groups = dummies_of(self.rows).take(which).groups
        slopes = (group.values[:, 1:] for group in groups if group.values is not None)
        return np.column_stack([self.rows[which] - self.centre, *(group.codes for group in groups), *slopes])
