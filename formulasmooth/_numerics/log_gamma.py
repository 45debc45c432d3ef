"""The logarithm of the gamma function and its first two derivatives, together and for positive numbers.

The recurrence moves the argument up by 8, where Stirling's series is exact to rounding error (Abramowitz and
Stegun 1964, equations 6.1.40, 6.3.18 and 6.4.12). That is many times quicker than SciPy's trigamma function.
"""

import math
from collections.abc import Iterator

import numpy as np

from formulasmooth._base import Vector

SHIFT = 8
PAIRS = (6, 10, 12)  # (x + k) (x + 7 - k) is x (x + 7) plus each of these
BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])
_ORDERS = 2 * np.arange(1, len(BERNOULLI) + 1)
SERIES = [(BERNOULLI / divisors)[::-1] for divisors in (_ORDERS * (_ORDERS - 1), _ORDERS, 1)]
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _remainders(x: Vector) -> Iterator[Vector]:
    """What the trigamma, digamma and log gamma functions, in turn, have beyond their leading terms.

    Those are ``1 / z``, ``log z`` and ``(z - 1/2) log z - z``, at z = x + 8.
    """
    first, middle = x * (x + 7), 2 * x + 7
    product, inverses = first.copy(), 1 / first
    squares = inverses**2
    for constant in PAIRS:
        product *= (pair := first + constant)
        inverses += (inverse := np.reciprocal(pair, out=pair))
        squares += np.square(inverse, out=inverse)
    square = (inverse := 1 / (x + SHIFT)) ** 2
    yield square * (0.5 + inverse * np.polyval(SERIES[2], square)) + middle**2 * squares - 2 * inverses
    yield -0.5 * inverse - square * np.polyval(SERIES[1], square) - middle * inverses
    yield inverse * np.polyval(SERIES[0], square) - np.log(product) + HALF_LOG_TWO_PI


def trigamma(x: Vector) -> Vector:
    """The second derivative of ``log(gamma(x))``."""
    return 1 / (x + SHIFT) + next(_remainders(x))


def log_gamma(x: Vector) -> tuple[Vector, Vector, Vector]:
    """``log(gamma(x))``, the digamma function and the trigamma function."""
    (curvature, slope, value), z = _remainders(x), x + SHIFT
    log = np.log(z)
    return (z - 0.5) * log - z + value, log + slope, 1 / z + curvature


def gamma_rises(x: Vector, by: Vector) -> tuple[Vector, Vector, Vector]:
    """The changes in those from x to ``x + by``, the first less ``by log x``. They hold at a vast x."""
    z, pairs = x + SHIFT, zip(_remainders(x + by), _remainders(x), strict=True)
    (curvature, slope, value), log = (after - before for after, before in pairs), np.log1p(by / z)
    value += (z + by - 0.5) * log + by * (np.log1p(SHIFT / x) - 1)
    return value, log + slope, curvature - by / (z * (z + by))
