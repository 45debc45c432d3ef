"""The gamma and the inverse Gaussian distribution, for positive amounts."""

import math

import numpy as np
from scipy.special import gammaln

from formulasmooth._base.arrays import Vector
from formulasmooth._families.family import Family, divergence
from formulasmooth._families.links import Identity, Inverse, InverseSquared, Log


class Gamma(Family):
    name, r_name = "gamma", "Gamma"
    variance_power = 2
    links, excludes_zero = (Inverse, Log, Identity), True
    range_rule = 'needs positive values. Drop those rows, or use "tweedie" for zeros or "gaussian".'

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * divergence(np.ones_like(y), y / mu)

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        shape = weights.sum() / deviance
        scaled = shape * y / self.mean(eta)
        return float(weights @ (shape * np.log(scaled) - scaled - np.log(y) - gammaln(shape)))


class InverseGaussian(Family):
    name, r_name = "inverse_gaussian", "inverse.gaussian"
    variance_power = 3
    range_rule = Gamma.range_rule
    links, concave_links, excludes_zero = (InverseSquared, Inverse, Log, Identity), (), True

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return ((y - mu) / mu) ** 2 / y

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        total = weights.sum()
        return -float(total * (math.log(2 * math.pi * deviance / total) + 1) + 3 * weights @ np.log(y)) / 2
