"""Residual degrees of freedom, GCV and the Gaussian deviance of a whole fit."""

import math

INTERPOLATES = 1e-8  # residual df below this share of n are rounding error


def residual_df(n: int, edf: float, total_variance: float) -> float:
    """The trace of ``(I - S)'(I - S)``, from the total variance ``sum(w v)``. R's loess: ``one.delta``."""
    df = n - 2 * edf + total_variance
    return 0.0 if df < INTERPOLATES * n else df


def ratio(top: float, bottom: float) -> float:
    """``top / bottom``, or NaN if the denominator is not positive."""
    return top / bottom if bottom > 0 else math.nan


def gcv(rss: float, total_weight: float, edf: float, n: int) -> float:
    """Generalised cross-validation: leave-one-out error with every hat value set to their mean."""
    rest = 1 - edf / n
    return rss / total_weight / rest**2 if rest > INTERPOLATES else math.nan


def gaussian_deviance(rss: float, n: int, total_log_weight: float) -> float:
    """Minus twice the normal log-likelihood at its best sigma. R: ``-2 * logLik``."""
    return n * (math.log(2 * math.pi * rss / n) + 1) - total_log_weight if rss != 0 else -math.inf
