"""Random responses from each family."""

import math

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector, are_whole
from formulasmooth._base.errors import Error
from formulasmooth._families.binomial import QuasiBinomial
from formulasmooth._families.family import Family
from formulasmooth._families.gamma import Gamma, InverseGaussian
from formulasmooth._families.gaussian import Gaussian
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._families.poisson import Poisson, QuasiPoisson
from formulasmooth._families.tweedie import Tweedie

LEAST_SHAPE = 1e-6  # a beta with so small a total is 0 or 1, but for one draw in 100,000
TINY = 1e-300  # in place of a shape of zero, where a mean is 0 or 1


def draw(
    family: Family, rng: np.random.Generator, means: Matrix, weights: Vector, dispersion: float
) -> Matrix:
    """A response for each of the means, of shape (draws, n), with variance ``dispersion * V / weights``.

    So a row of weight w is the average of w observations, and a binomial response is a proportion.
    A quasi family names no distribution, so its draws are scaled Poisson counts or beta proportions.
    """
    if not (np.isfinite(means).all() and math.isfinite(dispersion)):
        raise Error("The fit has no mean in some rows, or no residual df, so it cannot give new responses.")
    if not dispersion:
        return means.copy()
    precision = weights / dispersion
    match family:
        case Gaussian():
            return means + rng.standard_normal(means.shape) / np.sqrt(precision)
        case Gamma():
            return rng.gamma(precision, means / precision)
        case InverseGaussian():
            return rng.wald(means, precision)
        case Tweedie(power=power):  # a Poisson number of gamma amounts; see Jørgensen (1987)
            claims = rng.poisson(precision * means ** (2 - power) / (2 - power))
            return rng.gamma(
                claims * (2 - power) / (power - 1), (power - 1) * means ** (power - 1) / precision
            )
        case NegativeBinomial(theta=theta) if math.isfinite(theta):
            return rng.poisson(rng.gamma(weights * theta, means / theta)) / weights
        case Poisson():
            return rng.poisson(precision * means) / precision
    if family.has_likelihood and are_whole(weights):
        return rng.binomial(np.round(weights).astype(np.int64), means) / np.round(weights)
    # A beta proportion has this variance if its shapes add up to the precision less 1. None varies more
    # than a single trial does.
    total = np.maximum(precision - 1, LEAST_SHAPE)
    return rng.beta(np.maximum(total * means, TINY), np.maximum(total * (1 - means), TINY))


def require_distribution(family: Family, weights: Vector) -> None:
    """Refuse a family whose draws would match only a mean and a variance."""
    if isinstance(family, QuasiBinomial | QuasiPoisson):
        raise Error(
            f"The {family.name} family gives a mean and a variance, but no distribution to draw from. "
            'Use family="negative_binomial" for counts, or resample with fs.bootstrap.'
        )
    if family.is_proportion and not are_whole(weights):
        raise Error(
            "Binomial responses need whole numbers of trials, and these weights are not whole. "
            "To resample, use fs.bootstrap."
        )
