"""The distributions and links of a generalised linear model. statsmodels supplies links and variances."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, xlogy

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error, one_of

EPS = float(np.finfo(float).eps)

LINKS = {  # the first of each is the default
    "binomial": ("logit", "probit", "cloglog", "cauchit", "log", "identity"),
    "poisson": ("log", "identity", "sqrt"),
    "gamma": ("inverse", "log", "identity"),
    "gaussian": ("identity", "log", "inverse"),
}
_STATSMODELS_NAMES = {"cloglog": "CLogLog", "cauchit": "Cauchy", "inverse": "InversePower"}
# Within these linear predictors, neither outcome's probability underflows.
_SIGMOID = {"logit": (-300, 300), "probit": (-26, 26), "cloglog": (-300, 5.8), "cauchit": (-1e15, 1e15)}


class Working(NamedTuple):
    """Each row's part in the likelihood, at prior weight 1."""

    score: Vector  # the log-likelihood's derivative by the linear predictor
    information: Vector  # the score's variance
    deviance: Vector


@dataclass(frozen=True)
class Family:
    """A distribution with its link. ``eta`` is the linear predictor and ``mu`` the mean. R: ``family``."""

    name: str
    link: str

    @classmethod
    def of(cls, name: str, link: str | None) -> "Family":
        links = LINKS[one_of("family", name.lower() if isinstance(name, str) else name, LINKS)]
        if link is not None and not (isinstance(link, str) and link in links):
            raise Error(
                f"link={link!r} does not go with family={name!r}. Choose from {', '.join(map(repr, links))}."
            )
        return cls(name.lower(), link or links[0])

    @cached
    def _supplied(self) -> Any:
        from statsmodels.genmod import families

        link = getattr(families.links, _STATSMODELS_NAMES.get(self.link, self.link.title()))()
        return getattr(families, self.name.title())(link, check_link=False)

    @property
    def known_dispersion(self) -> bool:
        """Whether the response is a count, whose dispersion is 1 and not estimated."""
        return self.name in ("binomial", "poisson")

    @property
    def concave(self) -> bool:
        """Whether the likelihood has one peak at most, and no boundary on the way to it."""
        if self.name == "gaussian":
            return self.link == "identity"
        return self.link in (("logit", "probit", "cloglog") if self.name == "binomial" else ("log",))

    @property
    def has_units(self) -> bool:
        """Whether the linear predictor scales with the response."""
        return self.link in ("identity", "inverse", "sqrt")

    def predictor(self, mu: Vector) -> Vector:
        """The link function."""
        with np.errstate(all="ignore"):
            # statsmodels raises a mean below 2e-16 to that, and its cloglog rounds 1 - mu.
            if self.link == "log":
                return np.log(np.where(mu > 0, mu, EPS))
            if self.link == "cloglog":
                return np.log(-np.log1p(-np.where(mu > 0, np.minimum(mu, 1 - EPS), EPS)))
            return self._supplied.link(mu)

    def mean(self, eta: Vector) -> Vector:
        """The inverse of the link function."""
        with np.errstate(all="ignore"):
            # The textbook forms, 1 - exp(-exp(eta)) and 1/2 + arctan(eta) / pi, round the lower tail to 0.
            if self.link == "cloglog":
                return -np.expm1(-np.exp(eta))
            if self.link == "cauchit":
                return np.arctan2(1, -eta) / np.pi
            return self._supplied.link.inverse(eta)

    def outside(self, eta: Vector) -> Mask:
        """Where no mean in the family's range has this linear predictor. R: ``validmu`` and ``valideta``."""
        if self.name == "gaussian":
            return (eta == 0) & (self.link == "inverse")
        below = (eta <= 0 if self.name == "gamma" else eta < 0) & self.has_units
        above = eta > {"log": 0, "identity": 1}.get(self.link, np.inf)
        return below | (above & (self.name == "binomial"))

    def mean_between(self, eta: Vector, lower: Vector, upper: Vector) -> tuple[Vector, Vector]:
        """An interval about ``eta``, carried to the response's scale and cut to the family's range."""
        if self.link == "sqrt":
            lower = np.maximum(lower, 0)
        low, high = self.mean(lower), self.mean(upper)
        if self.link == "inverse":  # it falls, and passes through infinity at zero
            crosses = (lower <= 0) & (upper >= 0)
            low, high = (
                np.where(crosses & (eta < 0), -np.inf, high),
                np.where(crosses & (eta > 0), np.inf, low),
            )
        least, most = -np.inf if self.name == "gaussian" else 0, 1 if self.name == "binomial" else np.inf
        return np.clip(low, least, most), np.clip(high, least, most)

    def slope(self, eta: Vector) -> Vector:
        """The derivative of the mean by the linear predictor."""
        with np.errstate(all="ignore"):
            # The logit's slope is even, and statsmodels' formula for it overflows in the upper tail.
            return self._supplied.link.inverse_deriv(-np.abs(eta) if self.link == "logit" else eta)

    def _clipped(self, eta: Vector) -> Vector:
        if self.link in _SIGMOID:
            return eta.clip(*_SIGMOID[self.link])
        return np.maximum(eta, -300) if self.link == "log" and self.known_dispersion else eta

    def _chances(self, eta: Vector) -> tuple[Vector, Vector]:
        """The probabilities of success and of failure. ``1 - mu`` would lose the upper tail."""
        mu = self.mean(eta)
        if self.link == "cloglog":
            return mu, np.exp(-np.exp(eta))
        return mu, self.mean(-eta) if self.link in _SIGMOID else 1 - mu

    def working(self, y: Vector, eta: Vector) -> Working:
        """The score, information and deviance of each row. The deviance is NaN for an impossible mean."""
        beyond, eta = eta, self._clipped(eta)
        if self.name == "binomial":
            mu, rest = self._chances(eta)
            gap, variance, possible = y * rest - (1 - y) * mu, mu * rest, (mu > 0) & (rest > 0)
            if (y * (1 - y)).any():
                deviance = 2 * (_divergence(y, mu) + _divergence(1 - y, rest))
            else:
                deviance = -2 * np.log(y * mu + (1 - y) * rest)
        else:
            mu = self.mean(eta)
            gap, variance = y - mu, self._supplied.variance(mu)
            possible = ((eta if self.link == "sqrt" else mu) > 0) | (self.name == "gaussian")
            if self.name == "gaussian":
                deviance = gap**2
            else:
                deviance = 2 * (
                    _divergence(y, mu) if self.known_dispersion else _divergence(np.ones_like(y), y / mu)
                )
        deviance[~possible] = np.nan
        if (
            self.known_dispersion and self.link == LINKS[self.name][0]
        ):  # a canonical link's slope is the variance
            score, information = gap, variance
        else:
            slope = self._supplied.link.inverse_deriv(eta)
            score, information = gap * (slope / variance), slope * (slope / variance)
        if (eta != beyond).any():  # past the clip the score is constant, and the deviance must agree with it
            deviance += 2 * np.maximum(score * np.nan_to_num(eta - beyond), 0)
        # Far out in a tail a row keeps a trace of weight, so that its columns stay in the model.
        return Working(
            score, np.maximum(information, EPS) if self.known_dispersion else information, deviance
        )

    def start(self, y: Vector, weights: Vector) -> Vector:
        """First means: the response, moved off the ends of its range."""
        if self.name == "binomial":
            return (weights * y + 0.5) / (weights + 1)
        if self.name == "poisson":
            return y + 0.1
        linkable = y > 0 if self.link == "log" else y != 0 if self.link == "inverse" else True
        return np.where(linkable, y, np.abs(y).mean())

    def side(self, y: Vector) -> Vector:
        """+1 or -1 where only that infinite linear predictor fits the response exactly, and 0 elsewhere."""
        upper = (y == 1) & (self.link in _SIGMOID)
        lower = (y == 0) & (self.link in (*_SIGMOID, "log"))
        return upper.astype(float) - lower

    def on_boundary(self, mu: Vector) -> bool:
        """Whether a mean has come to an end of its range that the link can step over."""
        if not self.known_dispersion or self.link in _SIGMOID:
            return False
        upper = self.name == "binomial" and mu.max() > 1 - 1e-8
        return bool(upper or self.link != "log" and mu.min() < 1e-10 * mu.mean())

    def log_likelihood(
        self, y: Vector, eta: Vector, weights: Vector, trials: Vector, deviance: float
    ) -> float:
        """R: ``logLik``. A binomial row is ``weights / trials`` copies of ``trials`` trials."""
        if self.name == "binomial":
            won, size = np.round(trials * y), np.round(trials)
            if (trials == 1).all() and (won == y).all():
                return -deviance / 2
            mu, rest = self._chances(self._clipped(eta))
            ways = gammaln(size + 1) - gammaln(won + 1) - gammaln(size - won + 1)
            return float(weights / trials @ (ways + xlogy(won, mu) + xlogy(size - won, rest)))
        mu = self.mean(eta)
        if self.name == "poisson":
            return float(weights @ (xlogy(y, mu) - mu - gammaln(y + 1))) if are_whole(y) else -math.inf
        if deviance <= 0:
            return math.inf
        if self.name == "gamma":
            shape = weights.sum() / deviance
            scaled = shape * y / mu
            return float(weights @ (shape * np.log(scaled) - scaled - np.log(y) - gammaln(shape)))
        return float(np.log(weights).sum() - len(y) * (math.log(2 * math.pi * deviance / len(y)) + 1)) / 2


def _divergence(a: Vector, b: Vector) -> Vector:
    """``a log(a / b) - (a - b)``, in a form that keeps its digits where the two are close."""
    gap = a - b
    ratio = np.where(a > 0, gap / b, 0)
    log = np.log1p(np.maximum(ratio, -0.5))
    far = (ratio < -0.5) & (b > 0)
    log[far] = np.log(a[far] / b[far])
    return a * log - gap


def are_whole(values: Vector, tolerance: float = 1e-7) -> bool:
    """Whether all the values are whole numbers, but for rounding."""
    return bool((np.abs(values - np.round(values)) <= tolerance + 4 * EPS * values).all())
