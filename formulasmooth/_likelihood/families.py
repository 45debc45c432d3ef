"""The distributions of a generalised linear model. ``eta`` is the linear predictor and ``mu`` the mean.

A new family is a subclass of ``Family`` with its links, range, deviance and log-likelihood, listed in
``FAMILIES``. statsmodels supplies its variance function. See McCullagh and Nelder (1989), chapter 2.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from formulasmooth._base.arrays import Mask, Vector, are_whole
from formulasmooth._base.errors import Error, one_of
from formulasmooth._likelihood.links import (
    EPS,
    Cauchit,
    CLogLog,
    Identity,
    Inverse,
    Link,
    Log,
    Logit,
    Probit,
    Sqrt,
    from_statsmodels,
)

# Step-halving stops short of the edge of the range, so a mean this near an edge is taken to be on it.
NEAR_ONE = 1e-8
NEAR_ZERO = 1e-10  # as a share of the average mean


class Working(NamedTuple):
    """Each row's contribution to the likelihood, at prior weight 1. Each array has shape (n,)."""

    score: Vector  # the derivative of the log-likelihood with respect to the linear predictor
    information: Vector  # the variance of the score
    deviance: Vector


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link. R: ``family``."""

    link: Link

    name: ClassVar[str]
    title: ClassVar[str]  # the name as R prints it
    statsmodels_name: ClassVar[str]
    links: ClassVar[tuple[type[Link], ...]]  # the first is the default
    # With these links the log-likelihood is concave, and every linear predictor gives a possible mean.
    concave_links: ClassVar[tuple[type[Link], ...]] = (Log,)
    canonical_links: ClassVar[tuple[type[Link], ...]] = ()  # those whose slope is the variance function
    safe_link: ClassVar[str] = Log.name  # a link that cannot leave the range
    known_dispersion: ClassVar[bool] = False  # whether the dispersion is 1, and not estimated
    is_proportion: ClassVar[bool] = False
    has_constant_variance: ClassVar[bool] = False
    # The range of the response, whether 0 is left out of it, and what to tell a user who breaks it.
    least: ClassVar[float] = 0
    most: ClassVar[float] = math.inf
    excludes_zero: ClassVar[bool] = False
    range_rule: ClassVar[str] = ""

    @abstractmethod
    def deviance(self, y: Vector, mu: Vector) -> Vector:
        """The unit deviance of each row. R: ``dev.resids``."""

    @abstractmethod
    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """The log-likelihood of a fit with this linear predictor and total deviance. R: ``logLik``."""

    def variance(self, mu: Vector) -> Vector:
        """The variance function."""
        return from_statsmodels(self.link.statsmodels_name, self.statsmodels_name).variance(mu)

    def start(self, y: Vector, weights: Vector) -> Vector:
        """The starting means: the response, moved to where the link is finite. R: ``mustart``."""
        return y

    def nearest_response(self, value: float, trials: float | None) -> float:
        """The possible response that is nearest to a value, or the value itself if none is nearest.

        ``trials`` is the denominator of a proportion, or None if any proportion will do.
        """
        return min(max(value, self.least), self.most) if self._attains_zero else value

    @property
    def is_linear(self) -> bool:
        """Whether maximum likelihood is least squares."""
        return self.has_constant_variance and isinstance(self.link, Identity)

    @property
    def concave(self) -> bool:
        """Whether the likelihood has at most one maximum, and no boundary on the way to it."""
        return isinstance(self.link, self.concave_links)

    @property
    def _attains_zero(self) -> bool:
        """Whether the range ends at a possible response of 0, so that a fitted mean may tend to 0."""
        return self.least == 0 and not self.excludes_zero

    def predictor(self, mu: Vector) -> Vector:
        """The link function."""
        with np.errstate(all="ignore"):
            return self.link.predictor(mu)

    def mean(self, eta: Vector) -> Vector:
        """The inverse of the link function."""
        with np.errstate(all="ignore"):
            return self.link.mean(eta)

    def slope(self, eta: Vector) -> Vector:
        """The derivative of the mean with respect to the linear predictor."""
        with np.errstate(all="ignore"):
            return self.link.slope(eta)

    def impossible(self, y: Vector) -> Mask:
        """Where a value is outside the family's range."""
        return (y <= 0 if self.excludes_zero else y < self.least) | (y > self.most)

    def outside(self, eta: Vector) -> Mask:
        """Where no mean in the family's range has this linear predictor. R: ``validmu`` and ``valideta``."""
        mu = self.mean(eta)  # it equals an asymptote only by underflow
        return self.link.undefined(eta) | (self.impossible(mu) & (mu != self.link.asymptotes[0]))

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        """An interval about ``eta``, transformed to the response's scale and cut to the family's range."""
        with np.errstate(all="ignore"):
            low, high = self.link.mean_between(eta, lower, upper)
        return np.clip(low, self.least, self.most), np.clip(high, self.least, self.most)

    def _clipped(self, eta: Vector) -> Vector:
        """The linear predictor, held where the variance does not underflow."""
        return eta.clip(*self.link.accurate_range) if self._attains_zero else eta

    def _row_terms(self, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
        """The residual, variance and deviance of each row."""
        mu = self.mean(eta)
        deviance = self.deviance(y, mu)
        deviance[self.link.undefined(eta) | (mu <= self.least)] = np.nan
        return y - mu, self.variance(mu), deviance

    def working(self, y: Vector, eta: Vector) -> Working:
        """The score, information and deviance of each row. The deviance is NaN for an impossible mean."""
        clipped = self._clipped(eta)
        residuals, variance, deviance = self._row_terms(y, clipped)
        if isinstance(self.link, self.canonical_links):
            score, information = residuals, variance
        else:
            slope = self.slope(clipped)
            score, information = residuals * (slope / variance), slope * (slope / variance)
        if (clipped != eta).any():  # beyond the clip the score is constant, so the deviance is linear
            deviance += 2 * np.maximum(score * np.nan_to_num(clipped - eta), 0)
        # A row far out in a tail keeps a tiny weight, so that its columns do not look aliased.
        return Working(score, np.maximum(information, EPS) if self._attains_zero else information, deviance)

    def side(self, y: Vector) -> Vector:
        """+1 or -1 where only a linear predictor of that infinity fits the response, and 0 elsewhere."""
        lower, upper = self.link.asymptotes
        return (y == upper).astype(float) - (y == lower)

    def on_boundary(self, mu: Vector) -> bool:
        """Whether a mean has reached an end of the range that is not an asymptote of the link."""
        lower, upper = self.link.asymptotes
        return self._attains_zero and bool(
            (upper != self.most and mu.max() > self.most - NEAR_ONE)
            or (lower != self.least and mu.min() < NEAR_ZERO * mu.mean())
        )


class Binomial(Family):
    """The response is a proportion, and its prior weight is its number of trials."""

    name, title, statsmodels_name = "binomial", "binomial", "Binomial"
    links = (Logit, Probit, CLogLog, Cauchit, Log, Identity)
    concave_links, canonical_links, safe_link = (Logit, Probit, CLogLog), (Logit,), Logit.name
    known_dispersion, is_proportion, most = True, True, 1
    range_rule = (
        "needs values between 0 and 1. Write cbind(successes, failures) for counts, factor(y) for two other "
        "codes, or choose another family=."
    )

    def deviance(self, y: Vector, mu: Vector, complement: Vector | None = None) -> Vector:
        """``complement`` is ``1 - mu``, if that is known more accurately than by subtraction."""
        complement = 1 - mu if complement is None else complement
        if (y * (1 - y)).any():
            return 2 * (_divergence(y, mu) + _divergence(1 - y, complement))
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


class Poisson(Family):
    name, title, statsmodels_name = "poisson", "poisson", "Poisson"
    links, canonical_links, known_dispersion = (Log, Identity, Sqrt), (Log,), True
    range_rule = "needs counts, which are never negative. Use another family."

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * _divergence(y, mu)

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        mu = self.mean(eta)
        return float(weights @ (xlogy(y, mu) - mu - gammaln(y + 1))) if are_whole(y) else -math.inf

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + 0.1  # R's choice, so that the iterations are counted alike

    def nearest_response(self, value: float, trials: float | None) -> float:
        return float(max(round(value), 0))


class Gamma(Family):
    name, title, statsmodels_name = "gamma", "Gamma", "Gamma"
    links, excludes_zero = (Inverse, Log, Identity), True
    range_rule = 'needs positive values. Drop those rows, or use "gaussian".'

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * _divergence(np.ones_like(y), y / mu)

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        if deviance <= 0:
            return math.inf
        shape = weights.sum() / deviance
        scaled = shape * y / self.mean(eta)
        return float(weights @ (shape * np.log(scaled) - scaled - np.log(y) - gammaln(shape)))


class Gaussian(Family):
    name, title, statsmodels_name = "gaussian", "gaussian", "Gaussian"
    links, concave_links, canonical_links = (Identity, Log, Inverse), (Identity,), (Identity,)
    has_constant_variance, least = True, -math.inf

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return (y - mu) ** 2

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        if deviance <= 0:
            return math.inf
        return float(np.log(weights).sum() - len(y) * (math.log(2 * math.pi * deviance / len(y)) + 1)) / 2

    def start(self, y: Vector, weights: Vector) -> Vector:
        # The response may be any number, but the link may not take it.
        unlinkable = (y <= self.link.asymptotes[0]) | ~np.isfinite(self.predictor(y))
        return np.where(unlinkable, np.abs(y).mean(), y)


FAMILIES: dict[str, type[Family]] = {family.name: family for family in (Binomial, Poisson, Gamma, Gaussian)}
GAUSSIAN = Gaussian(Identity())


def family_named(name: str, link: str | None = None) -> Family:
    """The family that a user names, in either case, with the named link or its default one."""
    family = FAMILIES[one_of("family", name.lower() if isinstance(name, str) else name, FAMILIES)]
    links = {choice.name: choice for choice in family.links}
    if link is not None and not (isinstance(link, str) and link in links):
        raise Error(
            f"link={link!r} does not go with family={name!r}. Choose from {', '.join(map(repr, links))}."
        )
    return family(links[link]() if link else family.links[0]())


def _divergence(a: Vector, b: Vector) -> Vector:
    """``a log(a / b) - (a - b)``, in a form that stays accurate where the two are close."""
    gap = a - b
    ratio = np.where(a > 0, gap / b, 0)
    log = np.log1p(np.maximum(ratio, -0.5))
    far = (ratio < -0.5) & (b > 0)
    log[far] = np.log(a[far] / b[far])
    return a * log - gap
