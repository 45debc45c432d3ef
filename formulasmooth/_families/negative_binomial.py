"""The negative binomial distribution, for overdispersed counts. See Lawless (1987), section 2."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import betainc, betaln, gammaln, xlogy

from formulasmooth._base import Vector
from formulasmooth._families import density
from formulasmooth._families.density import Density, Distribution, Parameter, log_chances, product
from formulasmooth._families.family import Derivatives, divergence
from formulasmooth._families.links import Log
from formulasmooth._families.poisson import Poisson
from formulasmooth._numerics.log_gamma import gamma_rises

# A negative binomial's deviance grows only as theta * log(mu), so a far row can have a vast mean at the
# maximum. Beyond this logarithm its score is -theta to every digit, and soon its variance overflows.
VAST_LOG_MEAN = 200
POISSON_RATIO = 1e8  # a theta of more times the mean would round away the digits that its chances need
VAST_COUNT = 1e5  # the log factorial of a larger count has rounding errors of over 1e-10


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
        theta, (log_share, log_rest) = np.exp(eta[1]), log_chances(eta[0] - eta[1])  # of mu in mu + theta
        constant, first, second = density.tabulated(_gamma_terms, y, theta)
        share, rest = np.exp(log_share), np.exp(log_rest)
        expected, log_zero = theta * share, theta * log_rest
        score = y * rest - expected
        in_theta = first + log_zero - score
        log, of_theta = constant + y * log_share + log_zero, -in_theta - second - expected - score * rest
        return Density.of(log, [score, in_theta], [(y + theta) * share * rest], [-score * share, of_theta])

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

    def at(self, theta: float) -> Self:
        return replace(self, theta=theta)

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        share = mu / self.theta
        slopes = [1 + 2 * share, np.full_like(mu, 2 / self.theta), 0 * mu][:order] if order else []
        return [mu * (1 + share), *slopes]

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

    def _log_likelihood(self, y: Vector, eta: Vector, weights: Vector, deviance: float) -> float:
        if math.isinf(self.theta):
            return Poisson(self.link).log_likelihood(y, eta, weights, weights, deviance)
        return float(self.density_sums(y, eta, weights, self.theta)[0])

    def loss(self, y: Vector, eta: Vector) -> Vector:
        """The deviance from a perfect Poisson fit. The family's own would always favour a smaller theta."""
        if math.isinf(self.theta):
            return super().loss(y, eta)
        perfect = self.log_density(y, Log().predictor(y), np.log([self.theta])).log
        return super().loss(y, eta) + 2 * (xlogy(y, y) - y - gammaln(y + 1) - perfect)

    def mixed_derivatives(self, y: Vector, eta: Vector) -> list[Derivatives]:
        """The first and the second derivative of everything in ``derivatives`` with respect to log(theta)."""
        own, eta = self.derivatives(y, eta), self._clipped(eta)
        mu, slopes = self.mean(eta), self.link.slopes(eta)[:3]
        # Both lists are proportional to 1 / variance, whose logarithm has this derivative in log(theta).
        share = density.quotient([mu, *slopes], [mu + self.theta, *slopes])
        second = [2 * square - value for square, value in zip(product(share, share), share, strict=True)]
        return [Derivatives(product(own.score, of), product(own.information, of)) for of in (share, second)]

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + (y == 0) / 6  # the choice of MASS, so that the iterations are counted alike


def _gamma_terms(y: Vector, theta: Vector) -> Sequence[Vector]:
    """The log of ``choose(y + theta - 1, y)``, and its k-th derivative in theta times ``theta**k``."""
    value, slope, curvature = gamma_rises(theta, y)
    value += y * np.log(theta) - gammaln(y + 1)
    if y.max(initial=0) > VAST_COUNT:
        value = np.where(y > np.maximum(theta, VAST_COUNT), -betaln(y + 1, theta) - np.log(y + theta), value)
    return value, theta * slope, theta * (theta * curvature)
