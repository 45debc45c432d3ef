"""The null distribution of the Durbin-Watson statistic. R: ``lmtest::dwtest``.

The statistic is ``|D e|**2 / |e|**2``, where D takes differences and e is normal noise less its
projection on ``basis``, a matrix with orthonormal columns.
"""

import math

import numpy as np
from scipy.linalg import null_space, svdvals
from scipy.special import ndtr

from formulasmooth._base import Matrix, Vector

EXACT_BELOW = 100  # rows; lmtest's rule
UPPER_LIMIT = 60  # of the integral over u, where the integrand has fallen to about exp(-60)


def lower_tail(statistic: float, basis: Matrix) -> float:
    """The chance of so small a statistic: the p-value against positive autocorrelation."""
    n, rank = basis.shape
    if n < EXACT_BELOW:
        residual_space = null_space(basis.T) if rank else np.eye(n)
        differences = np.diff(residual_space, axis=0, append=residual_space[-1:])
        return chance_negative(svdvals(differences) ** 2 - statistic)
    # With A = D'D and M the residual projection, the moments need only the traces of MA and its square.
    differences = np.diff(basis, axis=0)
    cross = differences.T @ differences
    a_basis_square = 2 * (cross.trace() - np.einsum("ij,ij", differences[:-1], differences[1:]))
    first = 2 * (n - 1) - cross.trace()
    second = 2 * (3 * n - 4) - 2 * a_basis_square + np.square(cross).sum()
    df = n - rank
    variance = 2 * (second - first**2 / df) / (df * (df + 2))
    return float(ndtr((statistic - first / df) / math.sqrt(variance)))


def chance_negative(weights: Vector) -> float:
    """The chance that a weighted sum of chi-squares, each of one df, is below zero.

    This inverts the moment generating function along the vertical line through its saddle point. The
    integrand hardly oscillates there, so a tiny probability keeps its relative accuracy.
    """
    from scipy.integrate import quad
    from scipy.optimize import minimize_scalar

    if weights.min() >= 0 or weights.max() <= 0:
        return float(weights.max() <= 0)

    def log_integrand(s: complex) -> complex:
        return -np.log(1 - s * weights / weights.min()).sum() / 2 - np.log(s)

    saddle = minimize_scalar(log_integrand, bounds=(0, 1), method="bounded").x
    peak = log_integrand(saddle).real

    def integrand(u: float) -> float:  # at sinh(u) up the line, which makes the tail short
        return np.exp(log_integrand(saddle + 1j * math.sinh(u)) - peak).real * math.cosh(u)

    area = quad(integrand, 0, UPPER_LIMIT, points=(0.1, 1, 5), limit=200)[0]
    return min(1.0, math.exp(peak) * area / math.pi)
