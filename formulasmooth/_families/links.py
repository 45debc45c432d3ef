"""The link functions of a generalised linear model. ``eta`` is the linear predictor and ``mu`` the mean.

statsmodels supplies the formulas. A link overrides one only where statsmodels' version loses a tail.
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._families.derivatives import of_power, product

EPS = float(np.finfo(float).eps)
LEAST_LOG_MEAN = -300  # exp(-300) is 5e-131, whose square does not underflow


@cache
def from_statsmodels(link: str) -> Any:
    """statsmodels' link of that class name. The import takes a second, so it waits until now."""
    from statsmodels.genmod import families

    return getattr(families.links, link)()


@dataclass(frozen=True)
class Link:
    """A monotone function from the mean to the linear predictor. R: ``make.link``."""

    name: ClassVar[str]
    statsmodels_name: ClassVar[str]
    exponent: ClassVar[float]  # for a power link, the mean is the linear predictor to this power
    decreasing: ClassVar[bool] = False
    additive: ClassVar[bool] = False  # whether each term adds to the mean
    multiplicative: ClassVar[bool] = False  # whether each term multiplies the mean
    has_units: ClassVar[bool] = False  # whether the linear predictor scales with the response
    # The limits of the mean as eta goes to minus and plus infinity. NaN stands for no such asymptote.
    asymptotes: ClassVar[tuple[float, float]] = (math.nan, math.nan)
    # Between these linear predictors, the distance from the mean to an asymptote does not underflow.
    accurate_range: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def predictor(self, mu: Vector) -> Vector:
        """The link function. R: ``linkfun``."""
        return from_statsmodels(self.statsmodels_name)(mu)

    def mean(self, eta: Vector) -> Vector:
        """The inverse of the link function. R: ``linkinv``."""
        return from_statsmodels(self.statsmodels_name).inverse(eta)

    def slope(self, eta: Vector) -> Vector:
        """The derivative of the mean with respect to the linear predictor. R: ``mu.eta``."""
        return from_statsmodels(self.statsmodels_name).inverse_deriv(eta)

    def slopes(self, eta: Vector) -> list[Vector]:
        """The first four derivatives of the mean with respect to the linear predictor."""
        return of_power(eta, self.exponent, 4)[1:]

    def complement(self, eta: Vector) -> Vector:
        """One minus the mean."""
        return 1 - self.mean(eta)

    def undefined(self, eta: Vector) -> Mask:
        """Where no mean has this linear predictor. R: ``valideta``, negated."""
        return np.zeros(np.shape(eta), dtype=bool)

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        """The least and greatest mean over an interval about ``eta``."""
        return self.mean(lower), self.mean(upper)


class Identity(Link):
    """Least squares uses this link, so it does without statsmodels and its slow import."""

    name, statsmodels_name, has_units, additive = "identity", "Identity", True, True
    exponent = 1

    def predictor(self, mu: Vector) -> Vector:
        return mu

    def mean(self, eta: Vector) -> Vector:
        return eta

    def slope(self, eta: Vector) -> Vector:
        return np.ones_like(eta)


class Log(Link):
    name, statsmodels_name, multiplicative = "log", "Log", True
    asymptotes, accurate_range = (0, math.nan), (LEAST_LOG_MEAN, math.inf)

    def predictor(self, mu: Vector) -> Vector:
        # statsmodels raises any mean below EPS to EPS, which would make a fit depend on its units.
        return np.log(np.where(mu > 0, mu, EPS))

    def slopes(self, eta: Vector) -> list[Vector]:
        return [self.mean(eta)] * 4


class Sqrt(Link):
    name, statsmodels_name, has_units, exponent = "sqrt", "Sqrt", True, 2

    def undefined(self, eta: Vector) -> Mask:
        return eta < 0

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        return self.mean(np.maximum(lower, 0)), self.mean(upper)


class Inverse(Link):
    name, statsmodels_name, has_units, decreasing = "inverse", "InversePower", True, True
    exponent = -1

    def undefined(self, eta: Vector) -> Mask:
        return eta == 0

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        crosses_pole = (lower <= 0) & (upper >= 0)
        return (
            np.where(crosses_pole & (eta < 0), -np.inf, self.mean(upper)),
            np.where(crosses_pole & (eta > 0), np.inf, self.mean(lower)),
        )


class InverseSquared(Link):
    name, statsmodels_name, has_units, decreasing = "1/mu^2", "InverseSquared", True, True
    exponent = -0.5

    def undefined(self, eta: Vector) -> Mask:
        return eta <= 0

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        return self.mean(upper), self.mean(np.maximum(lower, 0))


class Sigmoid(Link):
    """A link whose inverse is a distribution function, by default a symmetric one."""

    asymptotes = (0, 1)

    def complement(self, eta: Vector) -> Vector:
        return self.mean(-eta)  # subtracting from 1 would lose the upper tail

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        """The first three derivatives of the logarithm of ``slope``."""
        raise NotImplementedError

    def slopes(self, eta: Vector) -> list[Vector]:
        out, logarithmic = [self.slope(eta)], self.log_density_slopes(eta)
        for _ in logarithmic:  # the density's derivative is the density times that of its logarithm
            out.append(product(out, logarithmic)[-1])
        return out


class Logit(Sigmoid):
    name, statsmodels_name, accurate_range = "logit", "Logit", (LEAST_LOG_MEAN, -LEAST_LOG_MEAN)

    def slope(self, eta: Vector) -> Vector:
        return super().slope(-np.abs(eta))  # it is even, and statsmodels' formula overflows for large eta

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        first, density = -np.tanh(eta / 2), self.slope(eta)
        return [first, -2 * density, -2 * density * first]


class Probit(Sigmoid):
    name, statsmodels_name, accurate_range = "probit", "Probit", (-26, 26)

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        return [-eta, -np.ones_like(eta), np.zeros_like(eta)]


class Cauchit(Sigmoid):
    name, statsmodels_name, accurate_range = "cauchit", "Cauchy", (-1e15, 1e15)

    def mean(self, eta: Vector) -> Vector:
        return np.arctan2(1, -eta) / np.pi  # 1/2 + arctan(eta) / pi rounds the lower tail to 0

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        square = 1 + eta**2
        return [-2 * eta / square, 2 * (eta**2 - 1) / square**2, 4 * eta * (3 - eta**2) / square**3]


class CLogLog(Sigmoid):
    """The textbook formulas subtract from 1, which rounds a small mean to 0."""

    name, statsmodels_name, accurate_range = "cloglog", "CLogLog", (LEAST_LOG_MEAN, 5.8)

    def predictor(self, mu: Vector) -> Vector:
        return np.log(-np.log1p(-np.where(mu > 0, np.minimum(mu, 1 - EPS), EPS)))

    def mean(self, eta: Vector) -> Vector:
        return -np.expm1(-np.exp(eta))

    def complement(self, eta: Vector) -> Vector:
        return np.exp(-np.exp(eta))

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        return [-np.expm1(eta), -np.exp(eta), -np.exp(eta)]
