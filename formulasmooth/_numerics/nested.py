"""The Cholesky factor and the inverse of a matrix whose leading part may be block-diagonal.

Eliminating a factor that is nested in the next one links no two levels of that next one. Their part is then
factorised level by level, so the time grows with the square of their number and not with its cube.
``shapes`` gives each factor's numbers of levels and of columns for a level.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from formulasmooth._base.arrays import Matrix, Positions

MANY_COLUMNS = 150  # with fewer, one call to LAPACK is quicker than looking for the blocks

Shapes = Sequence[tuple[int, int]]


def _diagonal_blocks(matrix: Matrix, shapes: Shapes) -> tuple[Positions, Positions] | None:
    """The index of the first factor's (levels, k, k) blocks, if they are many and all that its part has."""
    levels, k = shapes[0] if shapes else (0, 0)
    size = levels * k
    if size < MANY_COLUMNS or matrix[k:size, 0].any():
        return None
    at = np.arange(size).reshape(levels, k)
    blocks = at[:, :, None], at[:, None, :]
    return blocks if np.count_nonzero(matrix[:size, :size]) == np.count_nonzero(matrix[blocks]) else None


def _times(blocks: Matrix, right: Matrix) -> Matrix:
    return (blocks @ right.reshape(*blocks.shape[:2], right.shape[1])).reshape(right.shape)


def cholesky(matrix: Matrix, shapes: Shapes) -> Matrix:
    """The lower factor of a symmetric matrix, in Fortran order. It may overwrite the matrix."""
    if not len(matrix):
        return matrix
    if (blocks := _diagonal_blocks(matrix, shapes)) is None:
        root, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if failed:
            raise np.linalg.LinAlgError("The penalised cross-products are not positive definite.")
        return root
    size, root, own = blocks[0].size, matrix.T, np.linalg.cholesky(matrix[blocks])
    link = _times(np.linalg.inv(own), matrix[:size, size:])
    root[size:, size:] = cholesky(matrix[size:, size:] - link.T @ link, shapes[1:])
    root[blocks], root[size:, :size], root[:size, size:] = own, link.T, 0
    return root


def inverse(root: Matrix, shapes: Shapes) -> Matrix:
    """The inverse of the matrix that has this lower factor."""
    if (blocks := _diagonal_blocks(root, shapes)) is None:
        out = dpotri(root, lower=True)[0] if len(root) else root
        out = out + out.T
        out[np.diag_indices(len(out))] /= 2
        return out
    size, own = blocks[0].size, np.asarray(np.linalg.inv(root[blocks]), dtype=float)
    link = np.vstack([-_times(own.mT, root[size:, :size].T), np.eye(len(root) - size)])
    out = link @ inverse(root[size:, size:], shapes[1:]) @ link.T
    out[blocks] += own.mT @ own
    return out
