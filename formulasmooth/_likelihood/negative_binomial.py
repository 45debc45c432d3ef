"""The negative binomial's log-likelihood as a function of theta. See Lawless (1987), section 2."""

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, polygamma, xlogy

from formulasmooth._base.arrays import Vector, dot


def _tally(y: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """The distinct counts and the total weight of each. Gamma functions are slow, and counts repeat."""
    codes, distinct = pd.factorize(y)
    return distinct, np.bincount(codes, weights).astype(float)


def log_likelihood(y: Vector, mu: Vector, weights: Vector, theta: float) -> float:
    """The log-likelihood at a finite theta. R: ``dnbinom(y, size=theta, mu=mu, log=TRUE)``, summed."""
    counts, totals = _tally(y, weights)
    coefficients = -betaln(counts + 1, theta) - np.log(counts + theta)
    return dot(totals, coefficients) + dot(
        weights, xlogy(y, mu / (mu + theta)) - theta * np.log1p(mu / theta)
    )


def log_theta_derivatives(y: Vector, mu: Vector, weights: Vector, theta: float) -> tuple[float, float]:
    """The log-likelihood's first two derivatives with respect to log(theta), with the means held fixed."""
    counts, totals = _tally(y, weights)
    size = mu + theta
    gap = (mu - y) / size
    first = dot(totals, digamma(counts + theta) - digamma(theta)) + dot(weights, gap - np.log1p(mu / theta))
    second = dot(totals, polygamma(1, counts + theta) - polygamma(1, theta))
    second += dot(weights, (mu / theta - gap) / size)
    return theta * first, theta * first + theta**2 * second
