"""The logarithm of the gamma function and its first two derivatives, together and for positive numbers.

The recurrence moves the argument up by 8, where Stirling's series is exact to rounding error (Abramowitz and
Stegun 1964, equations 6.1.40, 6.3.18 and 6.4.12). That is many times quicker than SciPy's trigamma function.
"""

import math
from collections.abc import Sequence

import numpy as np

from formulasmooth._base.arrays import Vector

SHIFT = 8
PAIRS = (6, 10, 12)  # (x + k) (x + 7 - k) is x (x + 7) plus each of these
BERNOULLI = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6])
_ORDERS = 2 * np.arange(1, len(BERNOULLI) + 1)
SERIES = [
    own[::-1].tolist() for own in (BERNOULLI / (_ORDERS * (_ORDERS - 1)), BERNOULLI / _ORDERS, BERNOULLI)
]
HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


def _horner(coefficients: Sequence[float], x: Vector) -> Vector:
    out = coefficients[0] * x
    for coefficient in coefficients[1:-1]:
        out += coefficient
        out *= x
    return out + coefficients[-1]


def _remainders(x: Vector) -> tuple[Vector, Vector, Vector]:
    """What the three functions have beyond ``(z - 1/2) log z - z``, ``log z`` and ``1 / z``, at z = x + 8."""
    first, middle = x * (x + 7), 2 * x + 7
    product, inverses = first.copy(), 1 / first
    squares = inverses**2
    for constant in PAIRS:
        product *= (pair := first + constant)
        inverses += (inverse := 1 / pair)
        squares += inverse**2
    square = (inverse := 1 / (x + SHIFT)) ** 2
    series = [_horner(own, square) for own in SERIES]
    return (
        inverse * series[0] - np.log(product) + HALF_LOG_TWO_PI,
        -inverse / 2 - square * series[1] - middle * inverses,
        square * (0.5 + inverse * series[2]) + middle**2 * squares - 2 * inverses,
    )


def log_gamma(x: Vector) -> tuple[Vector, Vector, Vector]:
    """``log(gamma(x))``, the digamma function and the trigamma function."""
    (value, slope, curvature), z = _remainders(x), x + SHIFT
    log = np.log(z)
    return (z - 0.5) * log - z + value, log + slope, 1 / z + curvature


def gamma_rises(x: Vector, by: Vector) -> tuple[Vector, Vector, Vector]:
    """The changes in those from x to ``x + by``, the first less ``by log x``. They hold at a vast x."""
    z, pairs = x + SHIFT, zip(_remainders(x + by), _remainders(x), strict=True)
    (value, slope, curvature), log = (after - before for after, before in pairs), np.log1p(by / z)
    value += (z + by - 0.5) * log + by * (np.log1p(SHIFT / x) - 1)
    return value, log + slope, curvature - by / (z * (z + by))
