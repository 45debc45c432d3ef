"""The normal equations of several large factors, solved by conjugate gradients.

The largest factor is eliminated exactly. The Schur complement of the others is too large to hold, so it is
only applied to vectors, with its diagonal as the preconditioner.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, each, progress
from formulasmooth._numerics import BlockColumns, is_nested
from formulasmooth._numerics.elimination import REDUNDANT, block_diagonal, inverse_roots

# The residual at which to stop, as a share of the response. Rounding error leaves about a hundredth of it.
TOLERANCE = 1e-13
STEPS_PER_LEVEL = 10  # one for each level would do in exact arithmetic
PROBES = 4  # random vectors in the first search for redundant levels. Each later search has twice as many
# A probe's part in the null space is about 1, and the error of a solution is far below this.
NULL_SHARE = 1e-5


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
