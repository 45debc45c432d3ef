"""The families of survival models: parametric times that may be censored, and conditional likelihoods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import log_ndtr, logit, ndtri

from formulasmooth._base import Matrix, Vector
from formulasmooth._families.density import Density, log_chances
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Log
from formulasmooth._formula.functions.survival import EXACT, INTERVAL, LEFT
from formulasmooth._numerics.log_gamma import HALF_LOG_TWO_PI


class ErrorDistribution(NamedTuple):
    """A distribution with its mode at zero."""

    # The cumulative hazard, the hazard, its logarithm and two derivatives of that.
    hazards: Callable[[Vector], tuple[Any, ...]]
    quantile: Callable[[Any], Any]
    likeliest: Callable[[Vector], Vector] = lambda width: width / 2  # the upper end of such an interval


def _extreme(z: Vector) -> tuple[Any, ...]:
    hazard = np.exp(z)
    return hazard, hazard, z, 1.0, 0.0


def _logistic(z: Vector) -> tuple[Any, ...]:
    below, above = log_chances(z)
    return -above, np.exp(below), below, np.exp(above), -np.exp(below + above)


def _normal(z: Vector) -> tuple[Any, ...]:
    above = log_ndtr(-z)
    log = -(z**2) / 2 - HALF_LOG_TWO_PI - above
    hazard = np.exp(log)
    return -above, hazard, log, hazard - z, hazard * (hazard - z) - 1


EXTREME = ErrorDistribution(
    _extreme, lambda p: np.log(-np.log1p(-p)), lambda width: np.log(-width / np.expm1(-width))
)
DISTRIBUTIONS = {
    "weibull": EXTREME,
    "exponential": EXTREME,
    "lognormal": ErrorDistribution(_normal, ndtri),
    "loglogistic": ErrorDistribution(_logistic, logit),
    "gaussian": ErrorDistribution(_normal, ndtri),
}


@dataclass(frozen=True)
class SurvivalFamily(Family):
    """What the tools know of a survival model. Two likelihoods compare only if their ``kind`` is the same."""

    name: str  # type: ignore[misc]
    kind: str
    is_sampled: bool = False  # whether the weights are sampling weights, which make the errors robust
    links, known_dispersion, least = (Log, Identity), True, -np.inf

    @property
    def description(self) -> str:
        return self.kind

    @property
    def extra_parameters(self) -> int:
        return int(self.name in DISTRIBUTIONS and self.name != "exponential")


class CensoredTimes(NamedTuple):
    """The time, or its logarithm, is the first linear predictor plus errors whose log scale is the second.

    The response has the columns of ``Surv`` on that scale. The likelihood is that of the times on it.
    """

    errors: ErrorDistribution

    def density(self, y: Matrix, eta: Sequence[Vector]) -> Density:
        status, scale = y[:, 2], np.exp(eta[1])
        ends = np.flatnonzero(status >= LEFT)
        z, is_exact = (y[:, 1] - eta[0]) / scale, (status == EXACT).astype(float)
        total, hazard, log, slope, curvature = self.errors.hazards(z)
        value = is_exact * (log - eta[1]) - total
        out = _through(z, scale, value, is_exact * slope - hazard, is_exact * curvature - hazard * slope)
        out.score[1] -= is_exact
        if len(ends):
            upper = Density(*(own[..., ends] for own in out))
            out.log[ends], out.score[:, ends], out.information[..., ends] = self._between(
                (y[ends, 0] - eta[0][ends]) / scale, scale, status[ends] == INTERVAL, upper
            )
        return out

    def _between(self, z: Vector, scale: Vector, is_closed: Vector, upper: Density) -> Density:
        """The log of the difference of two survival chances, from the log of that at the upper end."""
        total, hazard, _, slope, _ = self.errors.hazards(z)
        lower = _through(z, scale, -total, -hazard, -hazard * slope).times(is_closed)
        gap, score, information = map(np.subtract, lower, upper)
        ratio = 1 / np.expm1(gap)
        information = ratio * information + (ratio * score) * ((1 + ratio) * score)[:, None]
        log = lower.log + np.log(-np.expm1(-gap))
        return Density(log, lower.score + ratio * score, lower.information + information)


def _through(z: Vector, scale: Vector, value: Vector, slope: Vector, curvature: Vector) -> Density:
    """A function of the standardised time, with its derivatives carried to the two linear predictors."""
    mixed = -(slope + z * curvature)
    score = [slope / -scale, -z * slope]
    return Density.of(value, score, [curvature / -(scale**2)], [mixed / scale, z * mixed])
