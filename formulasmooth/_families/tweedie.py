"""The Tweedie distribution: a Poisson number of gamma amounts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, xlogy

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._families.density import Density, Parameter
from formulasmooth._families.derivatives import of_power
from formulasmooth._families.distribution import Distribution, Draw
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Inverse, Log, Sqrt
from formulasmooth._families.poisson import Poisson, QuasiPoisson
from formulasmooth._numerics.log_gamma import log_gamma

POWER = Parameter("power", 1.01, 1.99, has_limit=True)  # as in mgcv; at 1 the likelihood can be unbounded
SERIES_REACH, SERIES_TERMS = 8, 32  # the most standard deviations, and terms, on each side of the largest


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with exact zeros, whose variance is proportional to ``mu**power``. R: ``statmod::tweedie``."""

    power: float = 1.5  # it is NaN if it is to be estimated

    name, r_name = "tweedie", "Tweedie"
    links, has_likelihood = (Log, Identity, Sqrt, Inverse), False
    range_rule = QuasiPoisson.range_rule
    parameters = (Parameter("phi"), POWER)

    @property
    def is_exponential(self) -> bool:
        return not math.isnan(self.power)

    @property
    def given(self) -> dict[str, float]:
        return {"power": self.power} if self.is_exponential else {}

    @property
    def description(self) -> str:
        return f"{self.name} (power={self.power!r})" if self.given else self.name

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        """A series plus ``(y mu**a / a - mu**b / b) / dispersion``, with a = 1 - power and b = a + 1."""
        log_mu, log_dispersion = eta[:2]
        power = self.power if self.given else float(POWER.value(eta[2][0]))
        out = Density(np.zeros(len(y)), np.zeros((3, len(y))), np.zeros((3, 3, len(y))))
        for factor, c in (y, 1 - power), (-1, 2 - power):
            term = factor * np.exp(c * log_mu - log_dispersion) / c
            slopes = np.stack(np.broadcast_arrays(c, -1, 1 / c - log_mu))  # of the term's logarithm
            curvature = np.array([[0, 0, -1], [0, 0, 0], [-1, 0, c**-2]])[:, :, None]
            out.log[:] += term
            out.score[:] += term * slopes
            out.information[:] -= term * (slopes * slopes[:, None] + curvature)
        rows = np.flatnonzero(y)
        series = _log_series(y[rows], np.broadcast_to(log_dispersion, y.shape)[rows], power)
        out.log[rows] += series.log
        out.score[1:, rows] += series.score
        out.information[1:, 1:, rows] += series.information
        return out.through(2, *POWER.slopes(eta[2]))

    def distribution(self, mu: Vector, *values: Any) -> Distribution:
        """The number of amounts, their shape and their scale are those of Jørgensen (1987)."""
        phi, power = values[0], float(np.ravel(values[1])[0])
        rate, a = mu ** (2 - power) / (phi * (2 - power)), (2 - power) / (power - 1)
        scale, number = phi * (power - 1) * mu ** (power - 1), Poisson(self.link).distribution(rate)

        def chances(y: Vector) -> tuple[Any, Any, Any]:
            upper, none, some = y > mu, np.exp(-rate), -np.expm1(-rate)
            tail = _tail(y / scale, upper, rate, a, y ** (2 - power) / (phi * (2 - power)))
            below = np.where(upper, 1 - tail, none + tail)
            return (y > 0) * below, (y == 0) * none, np.where(upper, tail, some - tail)

        def amounts(count: Any) -> Draw:
            return lambda rng, shape: rng.gamma(a * count(rng, shape), scale)

        return Distribution(chances, amounts(number.draw), amounts(number.draw_positive))

    def averaged(self, mu: Vector, precision: Vector) -> Distribution:
        return self.distribution(mu, 1 / precision, self.power)

    def guess(self, y: Vector, mu: Vector) -> list[float]:
        start = self if self.given else replace(self, power=1.5)
        return [start.deviance(y, mu).mean(), 1.5]

    def dispersion(self, *values: Any) -> Any:
        return values[0]

    def spread(self, mu: Vector, *values: Vector) -> Vector:
        return values[0] * mu ** values[1]

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        return of_power(mu, self.power, order)

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        # Written in y / mu with expm1, it stays accurate near a perfect fit and for a power near 1 or 2.
        ratio, a, b = y / mu, 1 - self.power, 2 - self.power
        log = np.log(np.where(y > 0, ratio, 1))
        return 2 * mu**b * np.where(y > 0, ratio * np.expm1(a * log) / a - np.expm1(b * log) / b, 1 / b)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return np.where(y > 0, y, y.mean() / 10)  # a zero starts at a small mean, in the response's own units


def series_terms(mean: Vector, shape: float) -> tuple[Matrix, Matrix, Vector]:
    """The density at its own mean as a sum over the number of amounts, as in Dunn and Smyth (2005).

    That number has this ``mean``, and each amount this ``shape``. The result is the numbers that matter in
    each row, the share of each in the sum, and the logarithm of the sum times y.
    """
    mean = mean[:, None]
    reach = SERIES_REACH * np.sqrt((1 + mean) / (1 + shape))
    side = int(np.fmin(reach.max(initial=0) + 4, SERIES_TERMS))
    stride = np.maximum(np.ceil(reach / SERIES_TERMS - 0.1), 1)
    counts = np.maximum(np.round(mean) - side * stride, 1) + stride * np.arange(2 * side + 1)
    logs = counts * ((1 + shape) * np.log(mean) + shape * math.log(shape)) - (1 + shape) * mean
    logs -= gammaln(counts + 1) + gammaln(shape * counts)
    top = logs.max(axis=1, keepdims=True)
    terms = np.exp(logs - top)
    total = terms.sum(axis=1, keepdims=True)
    return counts, terms / total, (top + np.log(total * stride))[:, 0]


def _tail(x: Vector, upper: Mask, rate: Vector, shape: float, likeliest: Vector) -> Vector:
    """The chance that a Poisson number of gamma amounts add up to more than x, or else to between 0 and x.

    In the nearer tail, only numbers within nine standard deviations of the ``likeliest`` at x matter.
    """
    x, upper, rate, likeliest = np.broadcast_arrays(x, upper, rate, likeliest)
    stride, out = np.maximum(np.floor(np.sqrt(likeliest / (1 + shape)) / 2), 1), np.zeros(x.shape)
    reach = 9 * np.sqrt(likeliest) + 12
    for side, incomplete in (upper, gammaincc), (~upper & (x > 0), gammainc):
        rows = np.flatnonzero(side)
        counts = np.maximum(np.round(likeliest - reach), 1)[rows]
        while len(rows):
            chance = np.exp(xlogy(counts, rate[rows]) - rate[rows] - gammaln(counts + 1))
            out[rows] += stride[rows] * chance * incomplete(shape * counts, x[rows])
            more = counts < likeliest[rows] + reach[rows]
            rows, counts = rows[more], (counts + stride[rows])[more]
    return out


def _log_series(y: Vector, log_dispersion: Vector, power: float) -> Density:
    """The part of the log density that is free of the mean, in the log dispersion and the power."""
    a, b = power - 1, 2 - power
    shape, shape_slope, mean = b / a, -(a**-2), y**b / b * np.exp(-log_dispersion)
    counts, shares, log = series_terms(mean, shape)
    _, digamma, trigamma = log_gamma(shape * counts)
    gaps = (np.log(y / a) - log_dispersion)[:, None] - digamma
    # These are the derivatives of the logarithm of each term.
    first = counts * np.stack(np.broadcast_arrays(-1 / a, shape_slope * gaps - shape / a + 1 / b))
    second = 2 / a**3 * (gaps + 1) + shape / a**2 + b**-2 - shape_slope**2 * counts * trigamma
    score, number = (shares * first).sum(axis=2), (shares * counts).sum(axis=1)
    first -= score[:, :, None]
    own = Density.of(
        log + mean / a - np.log(y),
        list(score),
        [0],
        [shape_slope * number, -(shares * counts * second).sum(axis=1)],
    )
    own.information[:] -= np.einsum("jnt,knt->jkn", shares * first, first)
    return own
