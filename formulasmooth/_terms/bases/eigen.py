"""The leading eigenvectors of a symmetric matrix that is known by its products."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dgeqrf, dorgqr

from formulasmooth._base import Matrix, Vector

BLOCK = 4  # a block finds an eigenvalue that repeats this often, as on a regular grid in three variables
CONVERGED = 1e-14  # a residual this small beside the largest eigenvalue is near the products' rounding error
GROWTH = 1.3  # the space grows by this factor between checks, so that together they cost about two of them


def leading_eigenvectors(product: Callable[[Matrix], Matrix], n: int, k: int) -> tuple[Vector, Matrix]:
    """The ``k`` eigenvalues of largest magnitude, in decreasing order, and their (n, k) vectors.

    This is the block Lanczos method with full reorthogonalisation (Golub and Van Loan 2013, section 10.3).
    """
    size = 2 * k + 4 * BLOCK
    space = images = np.empty((n, 0))
    block = np.sin(np.outer(np.arange(1, n + 1) ** 2, np.arange(1, BLOCK + 1)))  # as good as random
    while 2 * size < n:
        while space.shape[1] < size:
            for _ in range(2):  # the second pass removes what rounding left of the earlier directions
                block = dorgqr(*dgeqrf(block - space @ (space.T @ block))[:2])[0]
            space, block = np.vstack([space.T, block.T]).T, product(block)
            images = np.vstack([images.T, block.T]).T
        values, vectors = _largest(space.T @ images, k)
        if np.abs(images @ vectors - space @ vectors * values).max() <= CONVERGED * np.abs(values).max():
            return values, space @ vectors
        size = int(GROWTH * space.shape[1])
    return _largest(product(np.eye(n)), k)


def _largest(matrix: Matrix, k: int) -> tuple[Vector, Matrix]:
    values, vectors = np.linalg.eigh(matrix)
    chosen = np.sort(np.argsort(np.abs(values))[-k:])[::-1]
    return values[chosen], vectors[:, chosen]
