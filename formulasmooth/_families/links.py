"""The link functions of a generalised linear model. ``eta`` is the linear predictor and ``mu`` the mean."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import ndtr, ndtri

from formulasmooth._base import Mask, Vector
from formulasmooth._families.density import of_power, product

EPS = float(np.finfo(float).eps)
LEAST_LOG_MEAN = -300  # exp(-300) is 5e-131, whose square does not underflow


@dataclass(frozen=True)
class Link:
    """A monotone function from the mean to the linear predictor. R: ``make.link``."""

    name: ClassVar[str]
    exponent: ClassVar[float]  # for a power link, the mean is the linear predictor to this power
    least: ClassVar[float] = -math.inf  # no mean has a smaller linear predictor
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
        return np.power(mu, 1 / self.exponent)

    def mean(self, eta: Vector) -> Vector:
        """The inverse of the link function. R: ``linkinv``."""
        return np.power(eta, float(self.exponent))

    def slope(self, eta: Vector) -> Vector:
        """The derivative of the mean with respect to the linear predictor. R: ``mu.eta``."""
        return self.exponent * np.power(eta, self.exponent - 1.0)

    def slopes(self, eta: Vector) -> list[Vector]:
        """The first four derivatives of the mean with respect to the linear predictor."""
        return of_power(eta, self.exponent, 4)[1:]

    def complement(self, eta: Vector) -> Vector:
        """One minus the mean."""
        return 1 - self.mean(eta)

    def undefined(self, eta: Vector) -> Mask:
        """Where no mean has this linear predictor. R: ``valideta``, negated."""
        return np.less(eta, self.least)

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        """The least and greatest mean over an interval about ``eta``."""
        first, last = self.mean(np.maximum(lower, self.least)), self.mean(upper)
        return (last, first) if self.decreasing else (first, last)


class Identity(Link):
    name, has_units, additive, exponent = "identity", True, True, 1

    def predictor(self, mu: Vector) -> Vector:
        return mu

    def mean(self, eta: Vector) -> Vector:
        return eta

    def slope(self, eta: Vector) -> Vector:
        return np.ones_like(eta)


class Log(Link):
    name, multiplicative = "log", True
    asymptotes, accurate_range = (0, math.nan), (LEAST_LOG_MEAN, math.inf)

    def predictor(self, mu: Vector) -> Vector:
        # To raise every mean below EPS to EPS would make a fit depend on its units.
        return np.log(np.where(mu > 0, mu, EPS))

    def mean(self, eta: Vector) -> Vector:
        return np.exp(eta)

    slope = mean

    def slopes(self, eta: Vector) -> list[Vector]:
        return [self.mean(eta)] * 4


class Sqrt(Link):
    name, has_units, exponent, least = "sqrt", True, 2, 0


class Inverse(Link):
    name, has_units, decreasing, exponent = "inverse", True, True, -1

    def undefined(self, eta: Vector) -> Mask:
        return eta == 0

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        crosses_pole = (lower <= 0) & (upper >= 0)
        least = np.where(crosses_pole & (eta < 0), -np.inf, self.mean(upper))
        return least, np.where(crosses_pole & (eta > 0), np.inf, self.mean(lower))


class InverseSquared(Link):
    name, has_units, decreasing, exponent, least = "1/mu^2", True, True, -0.5, 0

    def undefined(self, eta: Vector) -> Mask:
        return eta <= 0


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
    name, accurate_range = "logit", (LEAST_LOG_MEAN, -LEAST_LOG_MEAN)

    def predictor(self, mu: Vector) -> Vector:
        mu = np.clip(mu, EPS, 1 - EPS)
        return np.log(mu / (1 - mu))

    def mean(self, eta: Vector) -> Vector:
        return 1 / (1 + np.exp(-eta))

    def slope(self, eta: Vector) -> Vector:
        odds = np.exp(-np.abs(eta))  # the slope is even, and these odds cannot overflow
        return odds / (1 + odds) ** 2

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        first, density = -np.tanh(eta / 2), self.slope(eta)
        return [first, -2 * density, -2 * density * first]


class Probit(Sigmoid):
    name, accurate_range = "probit", (-26, 26)

    def predictor(self, mu: Vector) -> Vector:
        return ndtri(np.clip(mu, EPS, 1 - EPS))

    def mean(self, eta: Vector) -> Vector:
        return ndtr(eta)

    def slope(self, eta: Vector) -> Vector:
        return np.exp(-(eta**2) / 2) / math.sqrt(2 * math.pi)

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        return [-eta, -np.ones_like(eta), np.zeros_like(eta)]


class Cauchit(Sigmoid):
    name, accurate_range = "cauchit", (-1e15, 1e15)

    def predictor(self, mu: Vector) -> Vector:
        return np.tan(np.pi * (np.clip(mu, EPS, 1 - EPS) - 0.5))

    def slope(self, eta: Vector) -> Vector:
        return 1 / (np.pi * (1 + eta**2))

    def mean(self, eta: Vector) -> Vector:
        return np.arctan2(1, -eta) / np.pi  # 1/2 + arctan(eta) / pi rounds the lower tail to 0

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        square = 1 + eta**2
        return [-2 * eta / square, 2 * (eta**2 - 1) / square**2, 4 * eta * (3 - eta**2) / square**3]


class CLogLog(Sigmoid):
    """The textbook formulas subtract from 1, which rounds a small mean to 0."""

    name, accurate_range = "cloglog", (LEAST_LOG_MEAN, 5.8)

    def predictor(self, mu: Vector) -> Vector:
        return np.log(-np.log1p(-np.where(mu > 0, np.minimum(mu, 1 - EPS), EPS)))

    def mean(self, eta: Vector) -> Vector:
        return -np.expm1(-np.exp(eta))

    def complement(self, eta: Vector) -> Vector:
        return np.exp(-np.exp(eta))

    def slope(self, eta: Vector) -> Vector:
        return np.exp(eta - np.exp(eta))

    def log_density_slopes(self, eta: Vector) -> list[Vector]:
        return [-np.expm1(eta), -np.exp(eta), -np.exp(eta)]
