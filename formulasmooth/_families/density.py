"""Each row's distribution: its log-likelihood with derivatives in K linear predictors, and its draws."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from math import comb
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import expit, ndtri

from formulasmooth._base import Matrix, Vector

LARGEST_TABLE = 2**14
Draw = Callable[[np.random.Generator, tuple[int, ...]], Any]
Tail = Callable[[Any], Any]  # the chance of a count on one side of k

SMALL = 1e-7  # a smaller chance has too few digits left after subtraction from 1
MOST_DOUBLINGS = 52  # a float holds no larger count exactly


def product(f: Sequence[Vector], g: Sequence[Vector]) -> list[Vector]:
    """``f g`` and its derivatives by Leibniz's rule, as far as the shorter list goes."""
    orders = range(min(len(f), len(g)))
    return [sum((comb(k, j) * f[j] * g[k - j] for j in range(k)), start=f[k] * g[0]) for k in orders]


def quotient(f: Sequence[Vector], g: Sequence[Vector]) -> list[Vector]:
    """``f / g`` and its derivatives, as far as the shorter list goes."""
    out: list[Vector] = []
    for k in range(min(len(f), len(g))):
        out.append((f[k] - sum(comb(k, j) * out[j] * g[k - j] for j in range(k))) / g[0])
    return out


def composition(f: Sequence[Vector], slopes: Sequence[Vector]) -> list[Vector]:
    """``f(g)`` and its derivatives by the chain rule. ``slopes`` holds the derivatives of g, without g."""
    return [f[0], *(product(composition(f[1:], slopes), slopes) if len(f) > 1 else [])]


def of_power(x: Vector, power: float, order: int) -> list[Vector]:
    """``x ** power`` and its derivatives up to this order."""
    out, factor = [], 1.0
    for k in range(order + 1):
        out.append(factor * x ** (power - k if factor else 0))
        factor *= power - k
    return out


class Density(NamedTuple):
    """Each row's log-likelihood and its first two derivatives."""

    log: Vector  # shape (n,)
    score: Matrix  # shape (K, n)
    information: Matrix  # the observed information, of shape (K, K, n)

    @classmethod
    def of(cls, log: Vector, score: Sequence[Any], *lower: Sequence[Any]) -> "Density":
        """From the rows of the information's lower triangle. An entry may be the same for all the rows."""
        out = cls(log, np.empty((len(score), len(log))), np.empty((len(score), len(score), len(log))))
        for j, row in enumerate(lower):
            out.score[j] = score[j]
            for k, entry in enumerate(row):
                out.information[j, k] = out.information[k, j] = entry
        return out

    def times(self, weights: Vector) -> "Density":
        return Density(*(weights * part for part in self))

    def through(self, k: int, slope: Vector, curvature: Vector) -> "Density":
        """The chain rule, in place, if the k-th argument has these derivatives in its linear predictor."""
        self.information[k] *= slope
        self.information[:, k] *= slope
        self.information[k, k] -= curvature * self.score[k]
        self.score[k] *= slope
        return self


class RowFamily(Protocol):
    """All that the engine needs of a distribution. A linear predictor has shape (1,) if it is constant."""

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        """The log-likelihood, which is NaN where the linear predictors are impossible."""


class Parameter(NamedTuple):
    """A parameter beside the mean. Its link is the logarithm or, if it has two bounds, the logit."""

    name: str
    least: float = 0.0
    most: float = math.inf
    has_limit: bool = False  # whether an end of its range is a distribution that ordinary data may have

    def value(self, eta: Any) -> Any:
        """The inverse of the link."""
        return self.least + (np.exp(eta) if math.isinf(self.most) else (self.most - self.least) * expit(eta))

    def predictor(self, value: float) -> float:
        """The link."""
        return math.log((value - self.least) / (1 if math.isinf(self.most) else self.most - value))

    def slopes(self, eta: Vector) -> tuple[Vector, Vector]:
        """The first two derivatives of the value."""
        if math.isinf(self.most):
            return np.exp(eta), np.exp(eta)
        slope = (self.most - self.least) * expit(eta) * expit(-eta)
        return slope, -slope * np.tanh(eta / 2)


def log_chances(logit: Vector) -> tuple[Vector, Vector]:
    """The logarithms of a chance and of its complement. SciPy's ``log_expit`` takes ten times as long."""
    least, most = np.minimum(logit, 0), np.maximum(logit, 0)
    rest = np.log1p(np.exp(least - most))
    return least - rest, -most - rest


def tabulated(function: Callable[..., Sequence[Vector]], y: Vector, *values: Vector) -> Sequence[Vector]:
    """Some slow functions of each response. Counts repeat, so small ones are looked up in a table."""
    small = y.min(initial=0) >= 0 and (most := y.max(initial=0)) < min(len(y) + 64, LARGEST_TABLE)
    if small and all(len(own) == 1 for own in values) and ((codes := y.astype(np.intp)) == y).all():
        size = 2 ** int(most).bit_length()
        return [own.take(codes) for own in _table(function, size, *(own.item() for own in values))]
    return function(y, *values)


@lru_cache(16)
def _table(function: Callable[..., Sequence[Vector]], size: int, *values: float) -> Sequence[Vector]:
    return function(np.arange(float(size)), *np.array(values)[:, None])


class Distribution(NamedTuple):
    """Its parameters have a value for each row, and perhaps a row of those for each draw."""

    # The chances of a smaller, an equal and a larger response. None is found by subtraction if it is tiny.
    chances: Callable[[Any], tuple[Any, Any, Any]]
    draw: Draw
    draw_positive: Draw | None = None  # given that the response is not zero, if it can be

    @classmethod
    def of_counts(cls, fewer: Tail, at_least: Tail, draw: Draw) -> "Distribution":
        """From the chances of fewer than k and of at least k, for any k of 1 or more."""

        def chances(y: Vector) -> tuple[Vector, Vector, Vector]:
            k = np.round(y)
            above, reached = at_least(k + 1), np.where(k > 0, at_least(k), 1)
            if not (above > 1 - SMALL).any():
                return 1 - reached, reached - above, above
            below = np.where(k > 0, fewer(k), 0)
            return below, np.where(below < above, fewer(k + 1) - below, reached - above), above

        def draw_positive(rng: np.random.Generator, shape: tuple[int, ...]) -> Matrix:
            """By inversion, with a binary search. Rejection would never end where zeros are almost sure."""
            tail, count = at_least(1) * (1 - rng.random(shape)), np.ones(shape)
            enough = (j for j in range(MOST_DOUBLINGS) if not (at_least(2.0**j + 1) > tail).any())
            bits = next(enough, MOST_DOUBLINGS)
            for step in 2.0 ** np.arange(bits)[::-1]:
                count += step * (at_least(count + step) > tail)
            return count

        return cls(chances, draw, draw_positive)

    def over(self, size: Vector) -> "Distribution":
        """That of the response divided by a size."""
        return Distribution(lambda y: self.chances(y * size), lambda rng, shape: self.draw(rng, shape) / size)

    def normal_scores(self, y: Vector, uniform: Vector) -> Vector:
        """Dunn and Smyth's (1996) residuals, from the nearer tail. ``uniform`` places each in its jump."""
        with np.errstate(all="ignore"):
            below, equal, above = self.chances(y)
        lower, upper = below + uniform * equal, above + (1 - uniform) * equal
        return np.copysign(ndtri(np.minimum(lower, upper)), lower - upper)
