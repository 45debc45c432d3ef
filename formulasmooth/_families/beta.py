"""The beta distribution, by its mean and its precision (Ferrari and Cribari-Neto 2004)."""

from typing import Any

import numpy as np

from formulasmooth._base import Vector
from formulasmooth._families.binomial import Binomial, beta_distribution
from formulasmooth._families.density import Density, Distribution, Parameter, log_chances
from formulasmooth._families.family import Family
from formulasmooth._families.links import Cauchit, CLogLog, Logit, Probit
from formulasmooth._numerics.log_gamma import log_gamma, trigamma


class Beta(Family):
    """Proportions with the variance ``mu (1 - mu) / (1 + precision)``. R: ``glmmTMB::beta_family``."""

    name, is_exponential = "beta", False
    links, concave_links, safe_link = (Logit, Probit, CLogLog, Cauchit), Binomial.concave_links, Logit.name
    parameters, density_link = (Parameter("precision"),), Logit()
    most, excludes_zero = 1, True
    range_rule = (
        'needs values strictly between 0 and 1. For zeros, add hurdle="~ 1"; for ones, model 1 - y so. For '
        'both, use "quasibinomial", or move the values inwards by (y * (n - 1) + 0.5) / n. Divide '
        "percentages by 100."
    )

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        precision, (mu, rest) = np.exp(eta[1]), map(np.exp, log_chances(eta[0]))
        a, b, logs = precision * mu, precision * rest, (np.log(y), np.log1p(-y))
        of_a, of_b, of_total = log_gamma(a), log_gamma(b), log_gamma(precision)
        in_a, in_b, slope = logs[0] - of_a[1], logs[1] - of_b[1], a * rest
        score = [slope * (in_a - in_b), precision * of_total[1] + a * in_a + b * in_b]
        return Density.of(
            of_total[0] - of_a[0] - of_b[0] + (a - 1) * logs[0] + (b - 1) * logs[1],
            score,
            [slope**2 * (of_a[2] + of_b[2]) - score[0] * (rest - mu)],
            [
                slope * (a * of_a[2] - b * of_b[2]) - score[0],
                a**2 * of_a[2] + b**2 * of_b[2] - precision**2 * of_total[2] - score[1],
            ],
        )

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        return beta_distribution(mu, values[0])

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        return [max(np.mean(mu * (1 - mu)) / np.mean((y - mu) ** 2) - 1, 1)]

    def spread(self, mu: Vector, *values: Vector) -> Vector:
        return mu * (1 - mu) / (1 + values[0])

    def mean_information(self, mu: Vector, *values: Vector) -> Vector:
        return values[0] ** 2 * (trigamma(values[0] * mu) + trigamma(values[0] * (1 - mu)))
