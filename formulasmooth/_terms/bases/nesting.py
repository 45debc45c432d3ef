"""Side conditions for nested smooths (Wood 2017, section 5.6.3). R: ``mgcv::gam.side``."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr

from formulasmooth._base import Matrix, Positions, Vector

DEPENDENT = np.finfo(float).eps ** 0.5  # mgcv's limit on what is left of a column, beside the longest


def independent_columns(
    triangle: Matrix, sizes: Vector, roots: Sequence[tuple[slice, Matrix]], width: int
) -> Positions:
    """Which of the last ``width`` columns to keep, so that the data and the penalties determine them.

    ``triangle`` is the columns' triangular factor, and ``sizes`` are their mean absolute values. Each
    penalty's root joins the data as more rows, on the scale of the columns that it applies to.
    """
    rows = [triangle]
    for columns, root in roots:
        rows.append(np.zeros((len(root), len(sizes))))
        rows[-1][:, columns] = root * sizes[columns].mean() / np.sqrt(np.abs(root.T @ root).mean())
    earlier, own = np.hsplit(np.vstack(rows), [-width])
    span, triangle, _ = qr(earlier, mode="economic", pivoting=True)
    limit = DEPENDENT * abs(triangle[0, 0])
    span = span[:, np.abs(triangle.diagonal()) > limit]
    rest, order = qr(own - span @ (span.T @ own), mode="r", pivoting=True)
    rank = min(rest.shape)
    while rank and np.abs(rest[rank - 1 : len(order), rank - 1 :]).mean() < limit:
        rank -= 1
    return np.sort(order[:rank])
