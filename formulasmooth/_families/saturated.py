"""The log-likelihood of a perfect fit, as a function of the dispersion. REML and ML need it.

Each function returns that log-likelihood and its first two derivatives with respect to the log dispersion.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from formulasmooth._base import Positions, Vector, blocks, each
from formulasmooth._families.family import Family
from formulasmooth._families.gamma import Gamma, InverseGaussian
from formulasmooth._families.tweedie import SERIES_ROWS, Tweedie

Saturated = Callable[[float], Vector]

LOG_TWO_PI = math.log(2 * math.pi)
LARGE_SHAPE = 1e5  # beyond this the exact formulas cancel, and Stirling's series is exact to rounding error


def saturated(family: Family, y: Vector, weights: Vector, trials: Vector) -> Saturated:
    """The function for this family and response. Quasi-families use the extended quasi-likelihood."""
    if isinstance(family, Gamma):
        return partial(_gamma, family, *np.unique(weights, return_counts=True), -float(np.log(y).sum()))
    if isinstance(family, Tweedie):
        return partial(_tweedie, family, y[y > 0], weights[y > 0])
    if not family.known_dispersion:
        jacobian = 3 * np.log(y).sum() if isinstance(family, InverseGaussian) else 0
        left_out = 0 if family.has_likelihood else len(y) * LOG_TWO_PI  # as mgcv leaves it out
        return partial(normal, len(y), float(np.log(weights).sum() - jacobian + left_out) / 2)
    # The deviance is the distance to the perfect fit from any means, such as the starting ones.
    eta = family.predictor(family.start(y, weights))
    deviance = float(weights @ family.working(y, eta).deviance)
    perfect = family.log_likelihood(y, eta, weights, trials, deviance) + deviance / 2
    return partial(normal, 0, perfect if math.isfinite(perfect) else 0.0)  # counts may not be whole


def normal(n: int, constant: float, log_dispersion: float) -> Vector:
    """The function for ``n`` normal densities at their means, plus a constant."""
    return np.array([constant - n * (LOG_TWO_PI + log_dispersion) / 2, -n / 2, 0])


def _stirling(shape: Vector, correction: float) -> Vector:
    """What the densities tend to as their shape grows: a normal one, less ``correction / shape``."""
    small = correction / shape
    return np.array([(np.log(shape) - LOG_TWO_PI) / 2 - small, -0.5 - small, -small])


def _gamma(
    family: Gamma, weights: Vector, counts: Positions, constant: float, log_dispersion: float
) -> Vector:
    log_shape = np.log(weights) - log_dispersion
    own, shape = family.log_density(np.ones(len(weights)), np.zeros(1), log_shape), np.exp(log_shape)
    exact = [own.log, -own.score[1], -own.information[1, 1]]
    return np.where(shape > LARGE_SHAPE, _stirling(shape, 1 / 12), exact) @ counts + [constant, 0, 0]


def _tweedie(family: Tweedie, y: Vector, weights: Vector, log_dispersion: float) -> Vector:
    def of_block(rows: slice) -> Vector:
        log, shape = np.log(y[rows]), y[rows] ** (2 - family.power) * math.exp(-log_dispersion)
        own = family.log_density(y[rows], log, np.array([log_dispersion]), np.zeros(1))
        exact = [own.log + log, own.score[1], -own.information[1, 1]]
        limit = _stirling(shape, family.power * (3 - family.power) / 24)
        return np.where(shape / (2 - family.power) > LARGE_SHAPE, limit, exact) @ weights[rows]

    return sum(each(of_block, blocks(len(y), SERIES_ROWS)), start=np.array([-weights @ np.log(y), 0, 0]))
