"""The normal distribution."""

import math
from typing import Any

import numpy as np
from scipy.special import ndtr

from formulasmooth._base import Vector
from formulasmooth._families.density import Density, Distribution, Parameter
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Inverse, Log
from formulasmooth._numerics.log_gamma import HALF_LOG_TWO_PI


class Gaussian(Family):
    name = "gaussian"
    variance_power = 0
    links, concave_links, canonical_links = (Identity, Log, Inverse), (Identity,), (Identity,)
    has_constant_variance, least = True, -math.inf
    parameters, density_link = (Parameter("sigma"),), Identity()

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        sigma = np.exp(eta[1])
        z = (y - eta[0]) / sigma
        log = -(z**2) / 2 - eta[1] - HALF_LOG_TWO_PI
        return Density.of(log, [z / sigma, z**2 - 1], [sigma**-2], [2 * z / sigma, 2 * z**2])

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        [sigma] = values
        return Distribution(
            lambda y: (ndtr((y - mu) / sigma), 0, ndtr((mu - y) / sigma)),
            lambda rng, shape: mu + sigma * rng.standard_normal(shape),
        )

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        return self.distribution(mu, precision**-0.5)

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        return [float(np.mean((y - mu) ** 2)) ** 0.5]

    def dispersion(self, *values: Any) -> Any:
        return values[0] ** 2

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return (y - mu) ** 2

    def _log_likelihood(self, y: Vector, eta: Vector, weights: Vector, deviance: float) -> float:
        return float(np.log(weights).sum() - len(y) * (math.log(2 * math.pi * deviance / len(y)) + 1)) / 2

    def start(self, y: Vector, weights: Vector) -> Vector:
        # The response may be any number, but the link may not take it.
        unlinkable = (y <= self.link.asymptotes[0]) | ~np.isfinite(self.predictor(y))
        return np.where(unlinkable, np.abs(y).mean(), y)


GAUSSIAN = Gaussian(Identity())
