"""Random responses from each family that names a distribution."""

import math

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector, are_whole
from formulasmooth._base.errors import Error
from formulasmooth._likelihood import families


def draw(
    family: families.Family, rng: np.random.Generator, means: Matrix, weights: Vector, dispersion: float
) -> Matrix:
    """A response for each of the means, of shape (draws, n), with variance ``dispersion * V / weights``.

    So a row of weight w is the average of w observations, and a binomial response is a proportion.
    """
    if not (np.isfinite(means).all() and math.isfinite(dispersion)):
        raise Error("The fit has no mean in some rows, or no residual df, so it cannot give new responses.")
    if not dispersion:
        return means.copy()
    precision = weights / dispersion
    match family:
        case families.Gaussian():
            return means + rng.standard_normal(means.shape) / np.sqrt(precision)
        case families.Gamma():
            return rng.gamma(precision, means / precision)
        case families.InverseGaussian():
            return rng.wald(means, precision)
        case families.Tweedie(power=power):  # a Poisson number of gamma amounts; see Jørgensen (1987)
            claims = rng.poisson(precision * means ** (2 - power) / (2 - power))
            return rng.gamma(
                claims * (2 - power) / (power - 1), (power - 1) * means ** (power - 1) / precision
            )
        case families.NegativeBinomial(theta=theta) if math.isfinite(theta):
            return rng.poisson(rng.gamma(weights * theta, means / theta)) / weights
        case families.Poisson() if family.has_likelihood:
            return rng.poisson(weights * means) / weights
        case families.Binomial() if family.has_likelihood:
            if not are_whole(weights):
                raise Error(
                    "Binomial responses need whole numbers of trials, and these weights are not whole. "
                    'To resample, use fs.bootstrap with method="rows".'
                )
            return rng.binomial(np.round(weights).astype(np.int64), means) / np.round(weights)
    raise Error(
        f"The {family.name} family gives a mean and a variance, but no distribution to draw from. "
        'Use family="negative_binomial" for counts, or fs.bootstrap with method="rows".'
    )
