"""The degrees of freedom with which additive models are compared. R: ``mgcv::anova.gam``."""

import numpy as np
from scipy.linalg import rq

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.threads import serial_blas
from formulasmooth._models.gam.criterion import Criterion
from formulasmooth._models.gam.smoother import Additive
from formulasmooth._numerics.penalised import solve_penalised

PRIOR_PRECISION = 0.1  # of a log penalty, as in mgcv; it bounds the variance where REML is flat
LEAST_CURVATURE = 1e-10  # below this, the curvature of REML is rounding error


@serial_blas()
def comparison_df(smoother: Additive, method: str, variance: float) -> float:
    """The trace of ``2 F - F F``, where that of F is the edf. After REML, more for the choice of penalties.

    As in mgcv, that allowance is at most the difference between the two traces.
    """
    edf, reference = float(smoother.column_edf.sum()), float(smoother.column_rank.sum())
    if method != "reml" or not len(smoother.penalties) or not variance > 0:
        return reference
    return reference + min(_spent_on_penalties(smoother, variance), reference - edf)


def _spent_on_penalties(smoother: Additive, variance: float) -> float:
    """The edf that the uncertainty of the log penalties adds, through the coefficients and their covariance.

    This is ``tr((V' + V'') X'WX) / variance``, with the two corrections to the covariance from Wood, Pya and
    Säfken (2016), "Smoothing parameter and model selection for general smooth models".
    """
    reduced = smoother.reduced
    hessian = Criterion(reduced, "reml")(np.log(smoother.penalties)).hessian
    precisions, axes = np.linalg.eigh(hessian / 2)
    curved = precisions > LEAST_CURVATURE
    diagonals = reduced.members * smoother.penalties  # a column per curve
    root, coefficients, _ = solve_penalised(reduced.triangle, diagonals.sum(axis=1))
    x = reduced.triangle[:, :-1]

    moves = x @ root @ (root.T @ (diagonals * coefficients[:, None])) @ axes[:, curved]
    total = np.sum(moves**2 / precisions[curved]) / variance

    root = root @ _to_triangle(smoother).T
    fitted = x @ root
    for diagonal, precision in zip((diagonals @ axes).T, precisions * curved, strict=True):
        change = root.T @ (diagonal[:, None] * root)
        # The derivative of an inverse Cholesky factor is minus that factor times this triangle.
        triangle = np.triu(change) - np.diag(change.diagonal()) / 2
        total += np.sum((fitted @ triangle) ** 2) / (precision + PRIOR_PRECISION)
    return float(total)


def _to_triangle(smoother: Additive) -> Matrix:
    """The rotation that makes the covariance's root triangular in mgcv's basis, on which ``V''`` depends."""
    root = smoother.root.copy()
    for curve in smoother.points.curves:
        root[curve.columns] = curve.to_knots @ root[curve.columns]
    return rq(root[np.any(root, axis=1)], mode="economic")[1]
