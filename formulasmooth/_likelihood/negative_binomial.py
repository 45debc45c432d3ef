"""The negative binomial's log-likelihood as a function of theta. See Lawless (1987), section 2.

Gamma functions are slow and counts repeat, so they are evaluated only at the distinct counts.
"""

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, polygamma, xlogy

from formulasmooth._base.arrays import Vector, dot

LARGE_THETA = 200  # from here, three terms of the digamma function's asymptotic series are exact to rounding
VAST_MEAN = 1e100  # any count or theta is lost in rounding beside this, and its square is still finite
FEW_COUNTS = 256  # the first size of the table of distinct counts; pandas would reserve room for every row


def _digamma_rises(counts: Vector, theta: float) -> tuple[Vector, Vector]:
    """The changes in the digamma function and in its derivative, from theta to theta plus each count."""
    if theta < LARGE_THETA:
        return digamma(counts + theta) - digamma(theta), polygamma(1, counts + theta) - polygamma(1, theta)
    # Subtraction would lose the few digits in which a nearly Poisson likelihood depends on theta.
    log = np.log1p(counts / theta)

    def rise(power: int) -> Vector:
        return np.expm1(-power * log) * theta**-power

    return (
        log - rise(1) / 2 - rise(2) / 12 + rise(4) / 120,
        rise(1) + rise(2) / 2 + rise(3) / 6 - rise(5) / 30,
    )


def _log_ratio(mu: Vector, theta: float) -> Vector:
    """``log(1 + mu / theta)``, where the quotient itself may overflow."""
    if mu.max(initial=0) <= VAST_MEAN:
        return np.log1p(mu / theta)
    return np.log1p(np.minimum(mu, VAST_MEAN) / theta) + np.log(np.maximum(mu / VAST_MEAN, 1))


def log_density(y: Vector, mu: Vector, theta: float) -> Vector:
    """The log-probability of each count at a finite theta. R: ``dnbinom(y, theta, mu=mu, log=TRUE)``."""
    codes, counts = pd.factorize(y, size_hint=FEW_COUNTS)
    coefficients = -betaln(counts + 1, theta) - np.log(counts + theta)
    return coefficients[codes] + xlogy(y, mu / (mu + theta)) - theta * _log_ratio(mu, theta)


def log_theta_derivatives(y: Vector, mu: Vector, weights: Vector, theta: float) -> tuple[float, float]:
    """The log-likelihood's first two derivatives with respect to log(theta), with the means held fixed."""
    codes, counts = pd.factorize(y, size_hint=FEW_COUNTS)
    totals = np.bincount(codes, weights).astype(float)
    size = mu + theta
    gap = (mu - y) / size
    rises = _digamma_rises(counts, theta)
    first = dot(totals, rises[0]) + dot(weights, gap - _log_ratio(mu, theta))
    second = dot(totals, rises[1]) + dot(weights, mu / size / theta - gap / size)
    return theta * first, theta * first + theta**2 * second
