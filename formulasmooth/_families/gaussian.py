"""The normal distribution."""

import math

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Inverse, Log


class Gaussian(Family):
    name = "gaussian"
    variance_power = 0
    links, concave_links, canonical_links = (Identity, Log, Inverse), (Identity,), (Identity,)
    has_constant_variance, least = True, -math.inf

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return (y - mu) ** 2

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        return float(np.log(weights).sum() - len(y) * (math.log(2 * math.pi * deviance / len(y)) + 1)) / 2

    def start(self, y: Vector, weights: Vector) -> Vector:
        # The response may be any number, but the link may not take it.
        unlinkable = (y <= self.link.asymptotes[0]) | ~np.isfinite(self.predictor(y))
        return np.where(unlinkable, np.abs(y).mean(), y)


GAUSSIAN = Gaussian(Identity())
