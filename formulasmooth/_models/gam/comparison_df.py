"""The degrees of freedom that choosing an additive model's penalties costs. R: ``edf2`` in mgcv."""

import numpy as np
from scipy.linalg import rq

from formulasmooth._base.threads import serial_blas
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.smoother import Additive

PRIOR_PRECISION = 0.1  # of a log penalty, as in mgcv; it bounds the variance where REML is flat
LEAST_CURVATURE = 1e-10  # below this, the curvature of REML is rounding error


@serial_blas()
def spent_on_penalties(smoother: Additive, minimum: Point, dispersion: float) -> float:
    """The edf that the uncertainty of the log penalties adds, through the coefficients and their covariance.

    This is ``tr((V' + V'') X'WX) / dispersion``, with the two corrections to the covariance from Wood, Pya
    and Säfken (2016), "Smoothing parameter and model selection for general smooth models". As in mgcv, it
    takes the edf no higher than the trace of ``2 F - F F``.
    """
    penalties = smoother.penalties
    estimated = np.ones(len(minimum.logs), dtype=bool)  # log(theta) may follow the log penalties
    estimated[: len(penalties.each)] = penalties.chosen
    if not (estimated.any() and dispersion > 0):
        return 0.0
    precisions, directions = np.linalg.eigh(minimum.criterion.hessian[np.ix_(estimated, estimated)] / 2)
    curved = precisions > LEAST_CURVATURE
    x = smoother.factor.x @ penalties.axes
    derivatives = x @ minimum.jacobian[:, estimated] @ directions[:, curved]
    total = np.sum(derivatives**2 / precisions[curved]) / dispersion

    # V'' depends on the root of the covariance, which is triangular in the model matrix's own columns.
    root = smoother.axis_root @ rq(smoother.root[np.any(smoother.root, axis=1)], mode="economic")[1].T
    fitted = x @ root
    diagonals = np.zeros((len(root), len(estimated)))
    diagonals[:, : len(smoother.sizes)] = penalties.members * smoother.sizes
    along = diagonals[:, estimated] @ directions
    for diagonal, precision in zip(along.T, precisions * curved, strict=True):
        change = root.T @ (diagonal[:, None] * root)
        # The derivative of an inverse Cholesky factor is minus that factor times this triangle.
        triangle = np.triu(change) - np.diag(change.diagonal()) / 2
        total += np.sum((fitted @ triangle) ** 2) / (precision + PRIOR_PRECISION)
    return min(float(total), float(np.sum(smoother.axis_rank - smoother.axis_edf)))
