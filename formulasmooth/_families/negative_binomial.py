"""The negative binomial distribution, for overdispersed counts. See Lawless (1987), section 2.

Gamma functions are slow and counts repeat, so they are evaluated only at the distinct counts.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import betainc, betaln, gammaln, xlogy

from formulasmooth._base.arrays import Vector, dot
from formulasmooth._families.density import Density, Parameter
from formulasmooth._families.derivatives import product, quotient
from formulasmooth._families.distribution import Distribution
from formulasmooth._families.family import Derivatives, divergence
from formulasmooth._families.links import Log
from formulasmooth._families.poisson import Poisson
from formulasmooth._numerics.log_gamma import gamma_rises

VAST_MEAN = 1e100  # any count or theta is lost in rounding beside this, and its square is still finite
# A negative binomial's deviance grows only as theta * log(mu), so a far row can have a vast mean at the
# maximum. Beyond this logarithm its score is -theta to every digit, and soon its variance overflows.
VAST_LOG_MEAN = 200
POISSON_RATIO = 1e8  # a theta of more times the mean would round away the digits that its chances need
FEW_COUNTS = 256  # the first size of the table of distinct counts; pandas would reserve room for every row


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Counts with the variance ``mu + mu**2 / theta``. An infinite theta gives the Poisson distribution."""

    theta: float = 1.0
    estimates_theta: bool = True  # if so, ``theta`` is a starting value until the model has been fitted

    name, canonical_links = "negative_binomial", ()
    parameters = (Parameter("theta", has_limit=True),)

    @property
    def given(self) -> dict[str, float]:
        return {} if self.estimates_theta else {"theta": self.theta}

    @property
    def constants(self) -> Mapping[str, float]:
        return {"theta": self.theta}

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        theta, odds = np.exp(eta[1]), np.exp(eta[0] - eta[1])
        (constant, first, second), log = _of_counts(y, theta), np.log1p(odds)
        total, share = y + theta, odds / (1 + odds)
        score, information, rise = y - total * share, total * share / (1 + odds), theta * (first - log)
        mixed = theta * share - information
        return Density.of(
            constant + y * eta[0] - total * log,
            [score, rise - score],
            [information],
            [mixed, -rise - theta * (theta * second + share) - mixed],
        )

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        theta = np.minimum(values[0], POISSON_RATIO * np.maximum(mu, 1))
        return Distribution.of_counts(
            lambda k: betainc(theta, k, theta / (theta + mu)),
            lambda k: betainc(k, theta, mu / (theta + mu)),
            lambda rng, shape: rng.poisson(rng.gamma(theta, mu / theta, shape)),
        )

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        if math.isinf(self.theta):
            return Poisson(self.link).averaged(mu, precision)
        return self.distribution(precision * mu, precision * self.theta).over(precision)

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        return [1.0]

    def spread(self, mu: Vector, *values: Vector) -> Vector:
        return mu + mu**2 / values[0]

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


def _of_counts(y: Vector, theta: Vector) -> Sequence[Vector]:
    """``gamma_rises`` from theta, the first less the logarithm of each count's factorial."""
    codes, counts = pd.factorize(y, size_hint=FEW_COUNTS) if len(theta) == 1 else (slice(None), y)
    value, slope, curvature = gamma_rises(theta, counts)
    return (value - gammaln(counts + 1))[codes], slope[codes], curvature[codes]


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
    rises = gamma_rises(np.array([theta]), counts)[1:]
    first = dot(totals, rises[0]) + dot(weights, gap - _log_ratio(mu, theta))
    second = dot(totals, rises[1]) + dot(weights, mu / size / theta - gap / size)
    return theta * first, theta * first + theta**2 * second
