"""The Tweedie distribution: a Poisson number of gamma amounts."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.special import gammainc, gammaincc, gammaln, xlogy

from formulasmooth._base import Mask, Vector, blocks
from formulasmooth._families.density import Density, Distribution, Draw, Parameter, of_power
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Inverse, Log, Sqrt
from formulasmooth._families.poisson import Poisson, QuasiPoisson
from formulasmooth._numerics.log_gamma import log_gamma

POWER = Parameter("power", 1.01, 1.99, has_limit=True)  # as in mgcv; at 1 the likelihood can be unbounded
SERIES_TERMS = np.arange(45.0)  # at the steps that are taken, they span over 8 standard deviations each way
FEW_AMOUNTS = (8, 32, 128)  # rows that expect up to each of these numbers share the terms of their series
SERIES_ROWS = 4096  # so that a block's terms stay in the cache


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with exact zeros, whose variance is proportional to ``mu**power``. R: ``statmod::tweedie``."""

    power: float = 1.5  # it is NaN if it is to be estimated

    name, r_name = "tweedie", "Tweedie"
    links, has_likelihood = (Log, Identity, Sqrt, Inverse), False
    range_rule = QuasiPoisson.range_rule
    parameters = (Parameter("phi"), POWER)

    @property
    def is_exponential(self) -> bool:  # type: ignore[override]
        return not math.isnan(self.power)

    @property
    def given(self) -> dict[str, float]:
        return {"power": self.power} if self.is_exponential else {}

    def log_density(self, y: Vector, *eta: Vector) -> Density:
        """A series plus ``(y mu**a / a - mu**b / b) / dispersion``, with a = 1 - power and b = a + 1."""
        log_mu, log_dispersion = eta[:2]
        power = self.power if self.given else float(POWER.value(eta[2][0]))
        a, b = 1 - power, 2 - power
        u, v = y * np.exp(a * log_mu - log_dispersion) / a, -np.exp(b * log_mu - log_dispersion) / b
        r, s = 1 / a - log_mu, 1 / b - log_mu  # the derivatives of their logarithms in the power
        slopes = [a * u + b * v, -u - v, r * u + s * v]
        last = [log_mu * slopes[0], slopes[2], -u * (r**2 + a**-2) - v * (s**2 + b**-2)]
        out = Density.of(u + v, slopes, [-(a**2) * u - b**2 * v], slopes[:2], last)
        positive, log_dispersion = np.flatnonzero(y), np.broadcast_to(log_dispersion, y.shape)
        for rows in (positive[block] for block in blocks(len(positive), SERIES_ROWS)):
            series = _log_series(y[rows].astype(float).tobytes(), log_dispersion[rows].tobytes(), power)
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


@lru_cache(32)  # most steps of a search over random effects move only the mean
def _log_series(responses: bytes, log_dispersions: bytes, power: float) -> Density:
    """The part of the log density that is free of the mean, in the log dispersion and the power."""
    y, log_dispersion, a, b = np.frombuffer(responses), np.frombuffer(log_dispersions), power - 1, 2 - power
    shape, log_size = b / a, np.log(y / a) - log_dispersion
    mean, moments = y**b / b * np.exp(-log_dispersion), np.empty((7, len(y)))
    for kind in np.unique(kinds := np.digitize(mean, FEW_AMOUNTS)):
        rows = np.flatnonzero(kinds == kind)
        moments[:, rows] = _series_moments(mean[rows], shape, kind < len(FEW_AMOUNTS))
    log, j, h, trigamma, jj, jh, hh = moments
    # The logarithm of a term has the derivatives -j / a and rate * j + h / a**2.
    rate, curvature = 1 / b - shape / a - log_size / a**2, 2 * (log_size + 1) / a**3 + shape / a**2 + b**-2
    with_j = rate * jj + jh / a**2
    variance = rate * with_j + (rate * jh + hh / a**2) / a**2
    last = [with_j / a - j / a**2, 2 * h / a**3 + trigamma / a**4 - curvature * j - variance]
    return Density.of(log - np.log(y), [-j / a, rate * j + h / a**2], [-jj / a**2], last)


def _series_moments(mean: Vector, shape: float, shared: bool) -> list[Vector]:
    """The sum over the number j of amounts, each of this ``shape``, as in Dunn and Smyth (2005).

    With ``h = j digamma(shape j)``, the result is the logarithm of the sum; the means of j, h and
    ``j**2 trigamma(shape j)`` over its terms; and the variance of j, its covariance with h, and that of h.
    """
    sd, stride = np.sqrt(mean / (1 + shape)), np.ones(1)
    if shared:
        j = np.arange(1, mean.max() + 9 * sd.max() + 9)[:, None]
    else:  # the terms are nearly a normal density, for which such steps lose under 1e-15
        stride = np.maximum(np.floor(0.75 * sd), 1)
        j = np.maximum(np.round(mean) - stride * (len(SERIES_TERMS) // 2), 1) + stride * SERIES_TERMS[:, None]
    value, digamma, trigamma = log_gamma(shape * j)
    terms = j * ((1 + shape) * np.log(mean) + shape * math.log(shape))
    terms -= value + gammaln(j + 1)
    terms -= (top := terms.max(axis=0))
    total, h, centre = np.exp(terms, out=terms).sum(axis=0), j * digamma, terms[:, 0].argmax()
    dj, dh = j - j[centre], h - h[centre]  # the squares of these cancel less
    values = np.array([dj, dh, j**2 * trigamma, dj**2, dj * dh, dh**2])
    sums = values[:, :, 0] @ terms if shared else np.einsum("ktn,tn->kn", values, terms)
    dj, dh, last, jj, jh, hh = sums / total
    log = top + np.log(total * stride)
    return [log, j[centre] + dj, h[centre] + dh, last, jj - dj**2, jh - dj * dh, hh - dh**2]
