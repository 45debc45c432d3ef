"""Proportions of a number of trials."""

import numpy as np
from scipy.special import betainc, gammaln, xlogy

from formulasmooth._base import Vector, are_whole
from formulasmooth._families.density import Distribution
from formulasmooth._families.family import Family, divergence
from formulasmooth._families.links import Cauchit, CLogLog, Identity, Log, Logit, Probit

LEAST_SHAPE = 1e-6  # a beta with so small a total is 0 or 1, but for one draw in 100,000
TINY = 1e-300  # in place of a shape of zero, where a mean is 0 or 1


def beta_distribution(mu: Vector, precision: Vector) -> Distribution:
    """Proportions with the variance ``mu (1 - mu) / (1 + precision)``."""
    a, b = np.maximum(precision * mu, TINY), np.maximum(precision * (1 - mu), TINY)
    return Distribution(
        lambda y: (betainc(a, b, y), 0, betainc(b, a, 1 - y)), lambda rng, shape: rng.beta(a, b, shape)
    )


class Binomial(Family):
    """The response is a proportion, and its prior weight is its number of trials."""

    name = "binomial"
    links = (Logit, Probit, CLogLog, Cauchit, Log, Identity)
    concave_links, canonical_links, safe_link = (Logit, Probit, CLogLog), (Logit,), Logit.name
    known_dispersion, is_proportion, most = True, True, 1
    range_rule = (
        "needs values between 0 and 1. Write cbind(successes, failures) for counts, factor(y) for two other "
        "codes, or choose another family=."
    )

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        return [mu * (1 - mu), 1 - 2 * mu, np.full_like(mu, -2), np.zeros_like(mu)][: order + 1]

    def deviance(self, y: Vector, mu: Vector, complement: Vector | None = None) -> Vector:
        """``complement`` is ``1 - mu``, if that is known more accurately than by subtraction."""
        complement = 1 - mu if complement is None else complement
        if (y * (1 - y)).any():
            return 2 * (divergence(y, mu) + divergence(1 - y, complement))
        return -2 * np.log(y * mu + (1 - y) * complement)

    def _row_terms(self, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
        mu, complement = self.mean(eta), self.link.complement(eta)
        deviance = self.deviance(y, mu, complement)
        deviance[(mu <= 0) | (complement <= 0)] = np.nan
        return y * complement - (1 - y) * mu, mu * complement, deviance

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """A row counts as ``weights / trials`` copies of ``trials`` trials."""
        if not self.has_likelihood:
            return np.nan
        successes, size = np.round(trials * y), np.round(trials)
        if (trials == 1).all() and (successes == y).all():
            return -deviance / 2
        eta, failures = self._clipped(eta), size - successes
        log_choose = gammaln(size + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        logs = log_choose + xlogy(successes, self.mean(eta)) + xlogy(failures, self.link.complement(eta))
        return float(weights / trials @ logs)

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        """Without whole trials it is a beta, whose shapes must add up to the precision less 1."""
        if not (self.has_likelihood and are_whole(precision)):
            return beta_distribution(mu, np.maximum(precision - 1, LEAST_SHAPE))
        n = np.round(precision)
        return Distribution.of_counts(
            lambda k: np.where(k > n, 1, betainc(n - k + 1, k, 1 - mu)),
            lambda k: np.where(k > n, 0, betainc(k, n - k + 1, mu)),
            lambda rng, shape: rng.binomial(n.astype(np.int64), mu, shape),
        ).over(n)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return (weights * y + 0.5) / (weights + 1)

    def nearest_response(self, value: float, trials: float | None) -> float:
        proportion = float(super().nearest_response(value, trials))
        return min(round(proportion * trials) / trials, 1.0) if trials else proportion


class QuasiBinomial(Binomial):
    """The binomial's mean, with its variance multiplied by a dispersion."""

    name, known_dispersion, has_likelihood = "quasibinomial", False, False
