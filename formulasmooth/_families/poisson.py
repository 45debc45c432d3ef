"""Counts whose variance is their mean, or is proportional to it."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln

from formulasmooth._base import Vector, are_whole
from formulasmooth._families.density import Density, Distribution, tabulated
from formulasmooth._families.family import Family, divergence
from formulasmooth._families.links import Identity, Link, Log, Sqrt


class Poisson(Family):
    name = "poisson"
    variance_power, is_count = 1, True
    links, known_dispersion = (Log, Identity, Sqrt), True
    canonical_links: ClassVar[tuple[type[Link], ...]] = (Log,)
    range_rule = "needs counts, which are never negative. Use another family."

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * divergence(y, mu)

    def _log_likelihood(self, y: Vector, *fit: Any) -> float:
        return super()._log_likelihood(y, *fit) if are_whole(y) else -np.inf

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        mu, (log_factorial,) = np.exp(eta[0]), tabulated(_log_factorial, y)
        return Density.of(y * eta[0] - mu - log_factorial, [y - mu], [mu])

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        return Distribution.of_counts(
            lambda k: gammaincc(k, mu), lambda k: gammainc(k, mu), lambda rng, shape: rng.poisson(mu, shape)
        )

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        return self.distribution(precision * mu).over(precision)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + 0.1  # R's choice, so that the iterations are counted alike


def _log_factorial(y: Vector) -> list[Vector]:
    return [gammaln(y + 1)]


class QuasiPoisson(Poisson):
    """The Poisson's mean, with its variance multiplied by a dispersion. The response need not be whole."""

    name, known_dispersion, has_likelihood = "quasipoisson", False, False
    range_rule = "needs values that are not negative. Use another family."
