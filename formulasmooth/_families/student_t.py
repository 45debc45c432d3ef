"""Student's t distribution, for a fit that resists outliers (Lange, Little and Taylor 1989)."""

from typing import Any

import numpy as np
from scipy.special import stdtr

from formulasmooth._base import Vector
from formulasmooth._families.density import Density, Distribution, Parameter
from formulasmooth._families.family import Family
from formulasmooth._families.gaussian import Gaussian
from formulasmooth._families.links import Identity
from formulasmooth._numerics.log_gamma import HALF_LOG_TWO_PI, gamma_rises

DF = Parameter("df", least=3, has_limit=True)  # the bound is mgcv's, and keeps the variance well defined


class StudentT(Family):
    """``(y - mu) / sigma`` has the t distribution. R: ``mgcv::scat``."""

    name, r_name, is_exponential = "student_t", "Scaled t", False
    links, concave_links, least = Gaussian.links, Gaussian.concave_links, -np.inf
    parameters, density_link = (Parameter("sigma"), DF), Identity()
    resists_outliers = True

    def start(self, y: Vector, weights: Vector) -> Vector:
        """The response, with its outliers drawn in."""
        y = Gaussian(self.link).start(y, weights)
        return y.clip(*np.quantile(y, [0.1, 0.9], method="nearest"))

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        sigma, df = np.exp(eta[1]), DF.value(eta[2])
        z, (constant, first, second) = (y - eta[0]) / sigma, gamma_rises(df / 2, np.array([0.5]))
        total, log = df + z**2, np.log1p(z**2 / df)
        weight, weight_slope = (df + 1) / total, (z**2 - 1) / total**2
        in_df = second / 2 + (1 - weight * z**2) / df**2 + z**2 * (1 / total + weight_slope) / df
        return Density.of(
            constant - HALF_LOG_TWO_PI - eta[1] - (df + 1) / 2 * log,
            [weight * z / sigma, weight * z**2 - 1, (first - log + (weight * z**2 - 1) / df) / 2],
            [weight * (df - z**2) / (total * sigma**2)],
            [2 * weight * df * z / (total * sigma), 2 * weight * df * z**2 / total],
            [-weight_slope * z / sigma, -weight_slope * z**2, -in_df / 2],
        ).through(2, *DF.slopes(eta[2]))

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        sigma, df = values
        return Distribution(
            lambda y: (stdtr(df, (y - mu) / sigma), 0, stdtr(df, (mu - y) / sigma)),
            lambda rng, shape: mu + sigma * rng.standard_t(df, shape),
        )

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        return [float(np.quantile(np.abs(y - mu), 0.8, method="lower")), 6.0]

    def spread(self, mu: Vector, *values: Vector) -> Vector:
        return values[0] ** 2 / (1 - 2 / values[1])

    def mean_information(self, mu: Vector, *values: Vector) -> Vector:
        return (1 - 2 / (values[1] + 3)) / values[0] ** 2
