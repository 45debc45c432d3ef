"""The distributions of a generalised linear model. ``eta`` is the linear predictor and ``mu`` the mean.

A new family is a subclass of ``Family`` with its links, range, deviance and log-likelihood, listed in
``FAMILIES``. See McCullagh and Nelder (1989), chapter 2.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import gammaln, xlogy

from formulasmooth._base.arrays import Mask, Vector, are_whole, dot
from formulasmooth._base.errors import Error, is_number, one_of, positive
from formulasmooth._likelihood import negative_binomial
from formulasmooth._likelihood.derivatives import composition, of_power, product, quotient
from formulasmooth._likelihood.links import (
    EPS,
    Cauchit,
    CLogLog,
    Identity,
    Inverse,
    InverseSquared,
    Link,
    Log,
    Logit,
    Probit,
    Sqrt,
)

# Step-halving stops short of the edge of the range, so a mean this near an edge is taken to be on it.
NEAR_ONE = 1e-8
NEAR_ZERO = 1e-10  # as a share of the average mean
# A negative binomial's deviance grows only as theta * log(mu), so a far row can have a vast mean at the
# maximum. Beyond this logarithm its score is -theta to every digit, and soon its variance overflows.
VAST_LOG_MEAN = 200


class Working(NamedTuple):
    """Each row's contribution to the likelihood, at prior weight 1. Each array has shape (n,)."""

    score: Vector  # the derivative of the log-likelihood with respect to the linear predictor
    information: Vector  # the variance of the score
    deviance: Vector


class Derivatives(NamedTuple):
    """Each row's values at prior weight 1, then their derivatives with respect to the linear predictor."""

    score: list[Vector]  # with three derivatives, the first of which is minus the observed information
    information: list[Vector]  # the expected information, with three derivatives


@dataclass(frozen=True)
class Family(ABC):
    """A distribution with its link. R: ``family``."""

    link: Link

    name: ClassVar[str]
    r_name: ClassVar[str] = ""  # if R spells it otherwise
    links: ClassVar[tuple[type[Link], ...]]  # the first is the default
    # With these links the log-likelihood is concave, and every linear predictor gives a possible mean.
    concave_links: ClassVar[tuple[type[Link], ...]] = (Log,)
    canonical_links: ClassVar[tuple[type[Link], ...]] = ()  # those whose slope is the variance function
    safe_link: ClassVar[str] = Log.name  # a link that cannot leave the range
    known_dispersion: ClassVar[bool] = False  # whether the dispersion is 1, and not estimated
    has_likelihood: ClassVar[bool] = True  # if not, only the mean and the variance are modelled
    estimates_theta = False  # whether the variance function has a parameter that is fitted to the data
    variance_power: ClassVar[int]  # of the mean in the variance function, unless ``variances`` is overridden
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

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """The log-likelihood of a fit with this linear predictor and total deviance. R: ``logLik``."""
        if not self.has_likelihood:
            return math.nan
        if deviance <= 0 and not self.known_dispersion:  # a perfect fit has no dispersion
            return math.inf
        return self._log_likelihood(y, eta, weights, trials, deviance)

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """The formula, which every family that ``has_likelihood`` gives."""
        raise NotImplementedError

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        """The variance function, then its derivatives with respect to the mean, up to this order."""
        return of_power(mu, self.variance_power, order)

    def variance(self, mu: Vector) -> Vector:
        """The variance function."""
        return self.variances(mu, 0)[0]

    @property
    def title(self) -> str:
        """The name as R prints it."""
        return self.r_name or self.name

    @property
    def description(self) -> str:
        """The name, with any parameter that the user has fixed."""
        return self.name

    @property
    def extra_parameters(self) -> int:
        """The number of parameters that are estimated besides the coefficients."""
        return int(not self.known_dispersion) + self.estimates_theta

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

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one, so that Fisher scoring is Newton's method."""
        return isinstance(self.link, self.canonical_links)

    def working(self, y: Vector, eta: Vector) -> Working:
        """The score, information and deviance of each row. The deviance is NaN for an impossible mean."""
        clipped = self._clipped(eta)
        residuals, variance, deviance = self._row_terms(y, clipped)
        if self.is_canonical:
            score, information = residuals, variance
        else:
            slope = self.slope(clipped)
            score, information = residuals * (slope / variance), slope * (slope / variance)
        if (clipped != eta).any():  # beyond the clip the score is constant, so the deviance is linear
            deviance += 2 * np.maximum(score * np.nan_to_num(clipped - eta), 0)
        # A row far out in a tail keeps a tiny weight, so that its columns do not look aliased.
        return Working(score, np.maximum(information, EPS) if self._attains_zero else information, deviance)

    def loss(self, y: Vector, eta: Vector) -> Vector:
        """The error of a prediction of each row, by which cross-validation compares fits."""
        return self.working(y, eta).deviance

    def derivatives(self, y: Vector, eta: Vector) -> Derivatives:
        """The score and the information with their derivatives, for Newton's method on REML."""
        eta = self._clipped(eta)
        residuals, variance, _ = self._row_terms(y, eta)
        slopes = self.link.slopes(eta)
        if self.is_canonical:
            return Derivatives([residuals, *(-slope for slope in slopes[:3])], slopes)
        ratio = quotient(slopes, composition([variance, *self.variances(self.mean(eta))[1:]], slopes))
        return Derivatives(product([residuals, *(-slope for slope in slopes)], ratio), product(slopes, ratio))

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
            return 2 * (_divergence(y, mu) + _divergence(1 - y, complement))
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


class Poisson(Family):
    name = "poisson"
    variance_power = 1
    links, known_dispersion = (Log, Identity, Sqrt), True
    canonical_links: ClassVar[tuple[type[Link], ...]] = (Log,)
    range_rule = "needs counts, which are never negative. Use another family."

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * _divergence(y, mu)

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        mu = self.mean(eta)
        return float(weights @ (xlogy(y, mu) - mu - gammaln(y + 1))) if are_whole(y) else -math.inf

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + 0.1  # R's choice, so that the iterations are counted alike

    def nearest_response(self, value: float, trials: float | None) -> float:
        return float(max(round(value), 0))


class QuasiBinomial(Binomial):
    """The binomial's mean, with its variance multiplied by a dispersion."""

    name, known_dispersion, has_likelihood = "quasibinomial", False, False


class QuasiPoisson(Poisson):
    """The Poisson's mean, with its variance multiplied by a dispersion. The response need not be whole."""

    name, known_dispersion, has_likelihood = "quasipoisson", False, False
    range_rule = "needs values that are not negative. Use another family."

    def nearest_response(self, value: float, trials: float | None) -> float:
        return max(value, 0.0)


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """Counts with the variance ``mu + mu**2 / theta``. An infinite theta gives the Poisson distribution."""

    theta: float = 1.0
    estimates_theta: bool = True  # if so, ``theta`` is a starting value until the model has been fitted

    name, canonical_links = "negative_binomial", ()

    @property
    def title(self) -> str:
        return f"Negative Binomial({round(self.theta, 4):.15g})".replace("inf", "Inf")

    @property
    def description(self) -> str:
        return self.name if self.estimates_theta else f"{self.name} (theta={self.theta!r})"

    def at(self, theta: float) -> Self:
        """The same family at another theta."""
        return replace(self, theta=theta)

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        share = mu / self.theta
        return [mu * (1 + share), 1 + 2 * share, np.full_like(mu, 2 / self.theta), 0 * mu][: order + 1]

    def _clipped(self, eta: Vector) -> Vector:
        """Also held where the variance does not overflow, unless the mean itself does."""
        eta = super()._clipped(eta)
        if isinstance(self.link, Log) and math.isfinite(self.theta) and eta.max(initial=0) > VAST_LOG_MEAN:
            return np.where(np.isinf(self.mean(eta)), eta, np.minimum(eta, VAST_LOG_MEAN))
        return eta

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        if math.isinf(self.theta):
            return super().deviance(y, mu)
        # This is the binomial deviance of y successes and theta failures, in which no large terms cancel.
        scale = (y + self.theta) / (mu + self.theta)
        return 2 * (
            _divergence(y, scale * mu) + _divergence(np.full_like(mu, self.theta), scale * self.theta)
        )

    def _log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        if math.isinf(self.theta):
            return super()._log_likelihood(y, eta, weights, trials, deviance)
        return dot(weights, negative_binomial.log_density(y, self.mean(eta), self.theta))

    def loss(self, y: Vector, eta: Vector) -> Vector:
        """The deviance from a perfect Poisson fit. The family's own would always favour a smaller theta."""
        if math.isinf(self.theta):
            return super().loss(y, eta)
        perfect = xlogy(y, y) - y - gammaln(y + 1)
        return 2 * (perfect - negative_binomial.log_density(y, self.mean(self._clipped(eta)), self.theta))

    def log_theta_derivatives(self, y: Vector, mu: Vector, weights: Vector) -> tuple[float, float]:
        """The log-likelihood's first two derivatives with respect to log(theta), at fixed means."""
        return negative_binomial.log_theta_derivatives(y, mu, weights, self.theta)

    def mixed_derivatives(self, y: Vector, eta: Vector) -> tuple[Derivatives, Derivatives]:
        """The first and the second derivative of everything in ``derivatives`` with respect to log(theta)."""
        own, eta = self.derivatives(y, eta), self._clipped(eta)
        mu, slopes = self.mean(eta), self.link.slopes(eta)[:3]
        # Both lists are proportional to 1 / variance, whose logarithm has this derivative in log(theta).
        share = quotient([mu, *slopes], [mu + self.theta, *slopes])
        second = [2 * square - value for square, value in zip(product(share, share), share, strict=True)]
        return (
            Derivatives(product(own.score, share), product(own.information, share)),
            Derivatives(product(own.score, second), product(own.information, second)),
        )

    def start(self, y: Vector, weights: Vector) -> Vector:
        return y + (y == 0) / 6  # the choice of MASS, so that the iterations are counted alike


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with exact zeros, whose variance is proportional to ``mu**power``. R: ``statmod::tweedie``."""

    power: float = 1.5

    name, r_name = "tweedie", "Tweedie"
    links, has_likelihood = (Log, Identity, Sqrt, Inverse), False
    range_rule = QuasiPoisson.range_rule

    @property
    def description(self) -> str:
        return f"{self.name} (power={self.power!r})"

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        return of_power(mu, self.power, order)

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        # Written in y / mu with expm1, it stays accurate near a perfect fit and for a power near 1 or 2.
        ratio, a, b = y / mu, 1 - self.power, 2 - self.power
        log = np.log(np.where(y > 0, ratio, 1))
        return 2 * mu**b * np.where(y > 0, ratio * np.expm1(a * log) / a - np.expm1(b * log) / b, 1 / b)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return np.where(y > 0, y, y.mean() / 10)  # a zero starts at a small mean, in the response's own units


class Gamma(Family):
    name, r_name = "gamma", "Gamma"
    variance_power = 2
    links, excludes_zero = (Inverse, Log, Identity), True
    range_rule = 'needs positive values. Drop those rows, or use "tweedie" for zeros or "gaussian".'

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        return 2 * _divergence(np.ones_like(y), y / mu)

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


FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        Binomial,
        QuasiBinomial,
        Poisson,
        QuasiPoisson,
        NegativeBinomial,
        Tweedie,
        Gamma,
        InverseGaussian,
        Gaussian,
    )
}
GAUSSIAN = Gaussian(Identity())


def family_named(
    name: str, link: str | None = None, *, theta: float | None = None, power: float | None = None
) -> Family:
    """The family that a user names, in either case or with R's dots, with the named link or its default."""
    spelt = name.lower().replace(".", "_") if isinstance(name, str) else name
    family = FAMILIES[
        one_of("family", spelt if isinstance(spelt, str) and spelt in FAMILIES else name, FAMILIES)
    ]
    links = {choice.name: choice for choice in family.links}
    if link is not None and not (isinstance(link, str) and link in links):
        raise Error(
            f"link={link!r} does not go with family={name!r}. Choose from {', '.join(map(repr, links))}."
        )
    for argument, value, owner in (("theta", theta, NegativeBinomial), ("power", power, Tweedie)):
        if value is not None and family is not owner:
            raise Error(
                f"{argument}={value!r} belongs to family={owner.name!r}, not to family={name!r}. "
                "Leave it out, or change the family."
            )
    chosen = links[link]() if link else family.links[0]()
    if family is Tweedie:
        return Tweedie(chosen, _tweedie_power(power))
    return family(chosen) if theta is None else NegativeBinomial(chosen, positive("theta", theta), False)


def _tweedie_power(power: float | None) -> float:
    if power is None or not is_number(power) or not 1 < power < 2:
        raise Error(
            f"The tweedie family needs power= strictly between 1 and 2, such as 1.5, not {power!r}. "
            'It is the power of the mean in the variance. For 1, 2 or 3, use "quasipoisson", "gamma" or '
            '"inverse_gaussian".'
        )
    return float(power)


def _divergence(a: Vector, b: Vector) -> Vector:
    """``a log(a / b) - (a - b)``, in a form that stays accurate where the two are close."""
    gap = a - b
    ratio = np.where(a > 0, gap / b, 0)
    log = np.log1p(np.maximum(ratio, -0.5))
    far = (ratio < -0.5) & (b > 0)
    log[far] = np.log(a[far] / b[far])
    return a * log - gap
