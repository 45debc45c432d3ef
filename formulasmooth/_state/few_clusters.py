"""Bell and McCaffrey's (2002) covariance for few clusters, with the tests of Pustejovsky and Tipton (2018).

A cluster's whitened orthonormal columns are ``U diag(s) V'``. Its block of ``I - H`` differs from the
identity only along U, so all that is needed is its ``loadings``, ``diag(s) V'``, and no n by n matrix.
"""

from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, blocks, progress, require_memory
from formulasmooth._numerics import Series, triangle_of
from formulasmooth._state.clusters import clusters_of, named_by, one_way
from formulasmooth._state.equations import Equations, Sandwich

FITTED_EXACTLY = 1e-10  # an eigenvalue of I - H below this is zero, and the pseudo-inverse leaves it out
HEAVY = 100  # a cluster whose residuals are inflated by more would swamp the others in a sum over clusters
BATCH_NUMBERS = 2**20


def bias_reduced(equations: Equations, cluster: Any) -> Sandwich:
    """The covariance behind ``cov="CR2"``. R: ``clubSandwich::vcovCR``."""
    state = equations.state
    way = one_way(state, cluster, 'cov="CR2"')
    codes, labels = clusters_of(state.source.collect(), "cluster", way)
    if len(labels) < 2:
        raise Error(f"Clustering{named_by([way])} gives one cluster. Clustered errors need at least two.")
    columns, residuals = equations.whitened(codes)
    stacks, scores = [], []
    for rows in Series(codes, np.zeros(len(codes))).stacks():
        left, lengths, right = np.linalg.svd(columns[rows], full_matrices=False)
        rest = 1 - lengths[:, :, None] ** 2
        kept = rest > FITTED_EXACTLY
        loadings, inflation = kept * lengths[:, :, None] * right, np.where(kept, rest, 1) ** -0.5
        scores.append(np.sum(loadings * inflation * (left.mT @ residuals[rows, None]), axis=1))
        stacks.append((loadings, inflation))
    root = equations.root @ triangle_of(np.vstack(scores)[:, : equations.root.shape[1]]).T
    tests = Hotelling(stacks, state.predictor.reported(equations.root))
    df = np.fmin.reduce(tests.combination_df(np.eye(len(tests.root))), initial=len(labels))
    name = f"clustered{named_by([way])} ({len(labels)} clusters, CR2), with Bell and McCaffrey's df"
    return Sandwich(root, name, df, tests)


class Hotelling:
    """The df of the Wishart distribution that has the covariance's mean and variance in the working model."""

    def __init__(self, stacks: list[tuple[Matrix, Matrix]], root: Matrix) -> None:
        # The covariance's mean is a projection, which omits what lies in one cluster, such as its own dummy.
        values, vectors = np.linalg.eigh(sum(np.tensordot(z, z, ((0, 1), (0, 1))) for z, _ in stacks))
        axes = vectors[:, values > 0.5]
        self.stacks = [(loadings @ axes, inflation) for loadings, inflation in stacks]
        self.root, self.axes = root, axes[: root.shape[1]]
        self.heavy = np.concatenate([np.any(inflation > HEAVY, axis=(1, 2)) for _, inflation in stacks])
        self.heavy |= len(self.heavy) < axes.shape[1]  # so few clusters are quicker to take in pairs

    def combination_df(self, matrix: Matrix) -> Vector:
        size = 1 + BATCH_NUMBERS // (1 + len(self.heavy) * self.axes.shape[1])
        parts = progress(blocks(len(matrix), size), -(-len(matrix) // size), "Finding the df")
        return np.concatenate([np.empty(0), *(self._df(matrix[part, None]) for part in parts)])

    def hypothesis(self, matrix: Matrix) -> tuple[float, float]:
        [wishart] = self._df(matrix[None])
        df = wishart - len(matrix) + 1
        return df, df / wishart

    def _df(self, matrices: Matrix) -> Vector:
        """For m hypotheses of q equations each, in the shape (m, q, coefficients), Hotelling's df.

        Clusters g and h have a q by q covariance M of their adjusted scores, which is ``-b[g] @ b[h].T``
        unless g is h. The total variance of the estimated covariance is the sum of ``tr(M M) + tr(M)**2``.
        """
        (m, q, _), heavy, k = matrices.shape, self.heavy, self.axes.shape[1]
        numbers = 3 * m * q * len(heavy) * (k + q + q * heavy.sum())
        require_memory(numbers, f"A test of {q} equations under CR2", "Absorb large factors, with |.")
        if q > k:
            return np.full(m, np.nan)
        whole = np.linalg.qr((matrices @ self.root).mT).Q.mT
        _, lengths, standard = np.linalg.svd(whole @ self.axes, full_matrices=False)
        total, parts = np.zeros(m), []
        for loadings, inflation in self.stacks:
            along = np.einsum("mqk,grk->mgqr", standard, loadings, optimize=True)
            total += _spread(along @ along.mT)
            parts.append(along @ (inflation * loadings))
        b = np.concatenate(parts, axis=1)
        light = b[:, ~heavy]
        # A pair with a heavy cluster is taken singly, and the other pairs through their sum over clusters.
        pairs = np.einsum("mgsk,mhtk->mghst", b[:, heavy], b, optimize=True)
        pairs[:, np.arange(heavy.sum()), heavy] = 0
        total += _spread(pairs) + _spread(pairs[:, :, ~heavy]) - _spread(light @ light.mT)
        for s in progress(range(0 if heavy.all() else q), q, "Finding the df"):
            sums = (light[:, :, s].mT @ light.reshape(m, -1, q * k)).reshape(m, k, q, k)
            total += np.sum(sums * (sums + sums.swapaxes(1, 3)), axis=(1, 2, 3))
        return np.where(lengths[:, -1] ** 2 > FITTED_EXACTLY, q * (q + 1) / total, np.nan)


def _spread(blocks: Matrix) -> Vector:
    """The total of ``tr(M M) + tr(M)**2`` over the square blocks M of each hypothesis."""
    each = np.einsum("...st,...ts->...", blocks, blocks) + np.einsum("...ss->...", blocks) ** 2
    return each.reshape(len(each), -1).sum(axis=1)
