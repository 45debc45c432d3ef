"""Proportions of a number of trials."""

import numpy as np
from scipy.special import gammaln, xlogy

from formulasmooth._base.arrays import Vector
from formulasmooth._families.family import Family, divergence
from formulasmooth._families.links import Cauchit, CLogLog, Identity, Log, Logit, Probit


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

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """A row counts as ``weights / trials`` copies of ``trials`` trials."""
        successes, size = np.round(trials * y), np.round(trials)
        if (trials == 1).all() and (successes == y).all():
            return -deviance / 2
        eta, failures = self._clipped(eta), size - successes
        log_choose = gammaln(size + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        logs = log_choose + xlogy(successes, self.mean(eta)) + xlogy(failures, self.link.complement(eta))
        return float(weights / trials @ logs)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return (weights * y + 0.5) / (weights + 1)

    def nearest_response(self, value: float, trials: float | None) -> float:
        proportion = float(super().nearest_response(value, trials))
        return min(round(proportion * trials) / trials, 1.0) if trials else proportion


class QuasiBinomial(Binomial):
    """The binomial's mean, with its variance multiplied by a dispersion."""

    name, known_dispersion, has_likelihood = "quasibinomial", False, False
