"""The negative binomial distribution, for overdispersed counts. See Lawless (1987), section 2.

Gamma functions are slow and counts repeat, so they are evaluated only at the distinct counts.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import betaln, digamma, gammaln, polygamma, xlogy

from formulasmooth._base.arrays import Vector, dot
from formulasmooth._families.derivatives import product, quotient
from formulasmooth._families.family import Derivatives, divergence
from formulasmooth._families.links import Log
from formulasmooth._families.poisson import Poisson

LARGE_THETA = 200  # from here, three terms of the digamma function's asymptotic series are exact to rounding
VAST_MEAN = 1e100  # any count or theta is lost in rounding beside this, and its square is still finite
# A negative binomial's deviance grows only as theta * log(mu), so a far row can have a vast mean at the
# maximum. Beyond this logarithm its score is -theta to every digit, and soon its variance overflows.
VAST_LOG_MEAN = 200
FEW_COUNTS = 256  # the first size of the table of distinct counts; pandas would reserve room for every row


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Counts with the variance ``mu + mu**2 / theta``. An infinite theta gives the Poisson distribution."""

    theta: float = 1.0
    estimates_theta: bool = True  # if so, ``theta`` is a starting value until the model has been fitted

    name, canonical_links = "negative_binomial", ()

    @property
    def title(self) -> str:
        return f"Negative Binomial({round(self.theta, 4):.15g})".replace("inf", "Inf")

    @property
    def description(self) -> str:
        return self.name if self.estimates_theta else f"{self.name} (theta={self.theta!r})"

    def at(self, theta: float) -> Self:
        """The same family at another theta."""
        return replace(self, theta=theta)

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        share = mu / self.theta
        return [mu * (1 + share), 1 + 2 * share, np.full_like(mu, 2 / self.theta), 0 * mu][: order + 1]

    def _clipped(self, eta: Vector) -> Vector:
        """Also held where the variance does not overflow, unless the mean itself does."""
        eta = super()._clipped(eta)
        if isinstance(self.link, Log) and math.isfinite(self.theta) and eta.max(initial=0) > VAST_LOG_MEAN:
            return np.where(np.isinf(self.mean(eta)), eta, np.minimum(eta, VAST_LOG_MEAN))
        return eta

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        if math.isinf(self.theta):
            return super().deviance(y, mu)
        # This is the binomial deviance of y successes and theta failures, in which no large terms cancel.
        scale = (y + self.theta) / (mu + self.theta)
        return 2 * (divergence(y, scale * mu) + divergence(np.full_like(mu, self.theta), scale * self.theta))

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        if math.isinf(self.theta):
            return super()._log_likelihood(y, eta, weights, trials, deviance)
        return dot(weights, log_probability(y, self.mean(eta), self.theta))

    def loss(self, y: Vector, eta: Vector) -> Vector:
        """The deviance from a perfect Poisson fit. The family's own would always favour a smaller theta."""
        if math.isinf(self.theta):
            return super().loss(y, eta)
        perfect = xlogy(y, y) - y - gammaln(y + 1)
        return 2 * (perfect - log_probability(y, self.mean(self._clipped(eta)), self.theta))

    def log_theta_derivatives(self, y: Vector, mu: Vector, weights: Vector) -> tuple[float, float]:
        """The log-likelihood's first two derivatives with respect to log(theta), at fixed means."""
        return log_theta_derivatives(y, mu, weights, self.theta)

    def mixed_derivatives(self, y: Vector, eta: Vector) -> tuple[Derivatives, Derivatives]:
        """The first and the second derivative of everything in ``derivatives`` with respect to log(theta)."""
        own, eta = self.derivatives(y, eta), self._clipped(eta)
        mu, slopes = self.mean(eta), self.link.slopes(eta)[:3]
        # Both lists are proportional to 1 / variance, whose logarithm has this derivative in log(theta).
        share = quotient([mu, *slopes], [mu + self.theta, *slopes])
        second = [2 * square - value for square, value in zip(product(share, share), share, strict=True)]
        return (
            Derivatives(product(own.score, share), product(own.information, share)),
            Derivatives(product(own.score, second), product(own.information, second)),
        )

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + (y == 0) / 6  # the choice of MASS, so that the iterations are counted alike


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


def log_probability(y: Vector, mu: Vector, theta: float) -> Vector:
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
