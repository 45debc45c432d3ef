"""Side conditions for nested smooths (Wood 2017, section 5.6.3). R: ``mgcv::gam.side``."""

import numpy as np
from scipy.linalg import qr

from formulasmooth._base.arrays import Matrix, Positions

DEPENDENT = np.finfo(float).eps ** 0.5  # mgcv's limit on what is left of a column, beside the longest


def independent_columns(earlier: Matrix, own: Matrix) -> Positions:
    """The columns of ``own`` to keep, so that it repeats no function in the span of ``earlier``."""
    span, triangle, _ = qr(earlier, mode="economic", pivoting=True)
    limit = DEPENDENT * abs(triangle[0, 0])
    span = span[:, np.abs(triangle.diagonal()) > limit]
    rest, order = qr(own - span @ (span.T @ own), mode="r", pivoting=True)
    rank = min(rest.shape)
    while rank and np.abs(rest[rank - 1 : len(order), rank - 1 :]).mean() < limit:
        rank -= 1
    return np.sort(order[:rank])
