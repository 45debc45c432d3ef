"""The distribution of a response. ``eta`` is the linear predictor and ``mu`` the mean.

A new family is a subclass with its links, range, ``parameters``, ``log_density``, ``distribution`` and
``guess``, listed in ``FAMILIES``. An exponential family also has a deviance and a variance function, and so
can be fitted by Fisher scoring; see McCullagh and Nelder (1989), chapter 2.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from formulasmooth._base import Mask, Vector, blocks, dot
from formulasmooth._families import density as calculus
from formulasmooth._families.density import Density, Distribution, Parameter, composition, product, quotient
from formulasmooth._families.links import EPS, Identity, Link, Log

# Step-halving stops short of the edge of the range, so a mean this near an edge is taken to be on it.
NEAR_ONE = 1e-8
NEAR_ZERO = 1e-10  # as a share of the average mean
LARGEST_LOG = 1e100  # a count times this is finite
CACHED_ROWS = 16384  # a density's temporary arrays for so many stay in the processor's cache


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
class Family:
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
    is_count: ClassVar[bool] = False
    resists_outliers: ClassVar[bool] = False  # if so, the response's average is no estimate of its mean
    has_constant_variance: ClassVar[bool] = False
    # The range of the response, whether its ends are left out of it, and what to tell a user who breaks it.
    least: ClassVar[float] = 0
    most: ClassVar[float] = np.inf
    excludes_zero: ClassVar[bool] = False
    range_rule: ClassVar[str] = ""
    parameters: ClassVar[tuple[Parameter, ...]] = ()  # beside the mean. ``dispersion=`` models the first
    density_link: ClassVar[Link] = Log()
    # Whether Fisher scoring can fit it, with a dispersion that plays no part in the coefficients.
    is_exponential: ClassVar[bool] = True
    is_joint: ClassVar[bool] = False  # whether all the parameters are estimated together, by ``log_density``

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        """The unit deviance of each row. R: ``dev.resids``."""
        raise NotImplementedError

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        """The whole log-likelihood, in the mean under ``density_link`` and then in each parameter's link."""
        raise NotImplementedError

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        """That of one observation, at these values of the parameters."""
        raise NotImplementedError

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        """An exponential family's distribution with the variance ``V / precision``, as of an average."""
        return self.distribution(mu, precision)

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        """A starting value for each parameter, given rough means."""
        return []

    def dispersion(self, *values: Any) -> Any:
        """What multiplies the variance function."""
        return 1.0

    def spread(self, mu: Vector, *values: Vector) -> Vector:
        """The variance of the response."""
        return self.dispersion(*values) * self.variance(mu)

    def mean_information(self, mu: Vector, *values: Vector) -> Vector:
        """The expected information about the mean."""
        return 1 / self.spread(mu, *values)

    @property
    def given(self) -> dict[str, float]:
        """The values of any parameters that the user has fixed."""
        return {}

    @property
    def constants(self) -> Mapping[str, float]:
        """The value of each parameter that is the same in every row, whether it was fixed or estimated."""
        return self.given

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """The log-likelihood of a fit with this linear predictor and total deviance. R: ``logLik``."""
        if not self.has_likelihood:
            return np.nan
        if deviance <= 0 and not self.known_dispersion:  # a perfect fit has no dispersion
            return np.inf
        return self._log_likelihood(y, eta, weights, deviance)

    def _log_likelihood(self, y: Vector, eta: Vector, weights: Vector, deviance: float) -> float:
        """By default a weight counts rows, and any parameter is the inverse of the mean deviance."""
        others = [] if self.known_dispersion else [weights.sum() / deviance]
        return float(self.density_sums(y, eta, weights, *others)[0])

    def density_sums(self, y: Vector, eta: Vector, weights: Vector, *values: float) -> Vector:
        """The log-likelihood at these parameters, and its two derivatives in the logarithm of the last."""
        with np.errstate(divide="ignore"):  # the logarithm of the mean is kept finite even in a separated row
            log = np.maximum(eta if isinstance(self.link, Log) else np.log(self.mean(eta)), -LARGEST_LOG)

        def of_block(rows: slice) -> Vector:
            own = self.log_density(y[rows], log[rows], *np.log(values)[:, None])
            terms = own.log, own.score[-1], -own.information[-1, -1]
            return np.array([dot(weights[rows], each) for each in terms])

        return sum(map(of_block, blocks(len(y), CACHED_ROWS)), start=np.zeros(3))

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        """The variance function, then its derivatives with respect to the mean, up to this order."""
        return calculus.of_power(mu, self.variance_power, order)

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
        return self.name + "".join(f" ({name}={value!r})" for name, value in self.given.items())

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
        if self.is_count and self.known_dispersion:  # a quasi-Poisson response need not be whole
            value = float(round(value))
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
        return (y <= 0) | (y >= self.most) if self.excludes_zero else (y < self.least) | (y > self.most)

    def outside(self, eta: Vector) -> Mask:
        """Where no mean in the family's range has this linear predictor. R: ``validmu`` and ``valideta``."""
        mu = self.mean(eta)
        underflows = np.isin(mu, self.link.asymptotes)
        return self.link.undefined(eta) | (self.impossible(mu) & (mu < np.inf) & ~underflows)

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

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        """The log-likelihood at dispersion 1, less that of a perfect fit."""
        score, information, deviance = self.working(y, eta[0])
        observed = information if self.is_canonical else -self.derivatives(y, eta[0]).score[1]
        return Density(deviance / -2, score[None], observed[None, None])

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


def divergence(a: Vector, b: Vector) -> Vector:
    """``a log(a / b) - (a - b)``, in a form that stays accurate where the two are close."""
    gap = a - b
    return a * np.copysign(np.log1p(np.abs(gap) / (np.abs(np.minimum(a, b)) + (a == 0))), gap) - gap
