"""The gamma and the inverse Gaussian distribution, for positive amounts."""

import math
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, log_ndtr, ndtr

from formulasmooth._base import Vector
from formulasmooth._families.density import Density, Distribution, Parameter
from formulasmooth._families.family import Family, divergence
from formulasmooth._families.links import Identity, Inverse, InverseSquared, Log
from formulasmooth._numerics.log_gamma import HALF_LOG_TWO_PI, log_gamma


class Gamma(Family):
    name, r_name = "gamma", "Gamma"
    variance_power = 2
    links, excludes_zero = (Inverse, Log, Identity), True
    range_rule = 'needs positive values. Drop those rows or, for zeros, add hurdle="~ 1" or use "tweedie".'
    parameters = (Parameter("shape"),)

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        shape, log_y = np.exp(eta[1]), np.log(y)
        (value, first, second), log_ratio = log_gamma(shape), log_y - eta[0]
        excess = np.expm1(log_ratio)
        kernel = eta[1] + log_ratio - excess
        score = [shape * excess, shape * (kernel - first)]
        own = shape * (shape * second - 1) - score[1]
        return Density.of(shape * (kernel - 1) - log_y - value, score, [score[0] + shape], [-score[0], own])

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        a, scale = values[0], mu / values[0]
        return Distribution(
            lambda y: (gammainc(a, y / scale), 0, gammaincc(a, y / scale)),
            lambda rng, shape: rng.gamma(a, scale, shape),
        )

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        return [1 / self.deviance(y, mu).mean()]

    def dispersion(self, *values: Any) -> Any:
        return 1 / values[0]

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * divergence(np.ones_like(y), y / mu)


class InverseGaussian(Family):
    name, r_name = "inverse_gaussian", "inverse.gaussian"
    variance_power = 3
    range_rule = Gamma.range_rule
    links, concave_links, excludes_zero = (InverseSquared, Inverse, Log, Identity), (), True
    parameters, guess, dispersion = Gamma.parameters, Gamma.guess, Gamma.dispersion

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        precision, ratio = np.exp(eta[1]) / y, y * np.exp(-eta[0])
        misfit, score = precision * (ratio - 1) ** 2 / 2, precision * ratio * (ratio - 1)
        log = eta[1] / 2 - 1.5 * np.log(y) - HALF_LOG_TWO_PI - misfit
        return Density.of(log, [score, 0.5 - misfit], [precision * ratio * (2 * ratio - 1)], [-score, misfit])

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        def chances(y: Vector) -> tuple[Vector, float, Vector]:
            root = np.sqrt(values[0] / y)
            z = np.where(y > 0, root * (y / mu - 1), -np.inf)
            reflected = np.exp(2 * values[0] / mu + log_ndtr(-root * (y / mu + 1)))
            return ndtr(z) + reflected, 0, np.maximum(ndtr(-z) - reflected, 0)

        return Distribution(chances, lambda rng, shape: rng.wald(mu, values[0], shape))

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return ((y - mu) / mu) ** 2 / y

    def _log_likelihood(self, y: Vector, eta: Vector, weights: Vector, deviance: float) -> float:
        """R's formula. It differs from the density's sum where a ``gam`` supplies its own dispersion."""
        total = weights.sum()
        return -float(total * (math.log(2 * math.pi * deviance / total) + 1) + 3 * weights @ np.log(y)) / 2
