"""The note that counts or proportions vary more than their family allows."""

import math

import numpy as np
from scipy.special import chdtrc

from formulasmooth._base.arrays import Vector, are_whole, dot
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.poisson import Poisson
from formulasmooth._report.numbers import number
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.workings import Workings

LEAST_DISPERSION = 1.25  # below this the standard errors are off by a tenth at most, which needs no remedy
LEVEL = 1e-3  # the note is unasked for, so a model that holds should seldom get it
# A row with a higher excess kurtosis, such as a count with a mean below 0.05, would drown the others.
MOST_KURTOSIS = 20


def overdispersion_notes(state: RegressionState, remedy: str = "") -> list[str]:
    """A note with the remedy, if a Poisson or grouped binomial fit is clearly overdispersed.

    Pearson's statistic is referred to the scaled chi-square with its mean and variance. That variance is
    far above twice the degrees of freedom where counts are small (McCullagh and Nelder 1989, section 4.4.5).
    """
    family = state.family
    if type(family) not in (Binomial, Poisson) or not state.n - state.edf >= 1:
        return []
    copies, squares, used_copies, used_squares, used_scales = state.workings.summed(dispersion_sums).tolist()
    share = 1 - state.edf / copies
    dispersion = squares / (share * copies) if share else math.nan
    if not (dispersion > LEAST_DISPERSION and used_copies):
        return []
    scale = used_scales / used_copies
    if not chdtrc(share * used_copies / scale, used_squares / scale) < LEVEL:
        return []
    remedy = remedy or (
        'family="quasibinomial"' if family.is_proportion else 'family="quasipoisson" or "negative_binomial"'
    )
    return [
        f"The response is overdispersed: Pearson's estimate of the dispersion is {number(dispersion, 3)}, "
        f"and the {family.name} family takes it to be 1. The standard errors and p-values that assume so are "
        f"too small. Unless a term is missing, use {remedy}."
    ]


def dispersion_sums(workings: Workings, rows: FittedRows) -> Vector:
    """The observations and Pearson's statistic; the same in the rows that can show it, and their scales."""
    family, frame, source = workings.family, rows.source.frame, workings.source
    whole = source.witnesses
    if type(family) not in (Binomial, Poisson):
        return np.zeros(5)
    if family.is_proportion and not frame.weighted and frame.y.ndim == 1:  # single trials cannot show it
        return np.array([rows.source.n, 0.0, 0, 0, 0])
    squares, size, copies = rows.pearson**2, rows.weights, np.ones(rows.source.n)
    if frame.weighted and are_whole(whole.y):  # the weights are then not trials or exposures
        copies = frame.weights / (1 if are_whole(whole.weights) else source.totals.weight / source.n)
        squares, size = squares / frame.weights, size / frame.weights
    variance, slope, curvature = family.variances(rows.fitted, 2)
    with np.errstate(divide="ignore"):  # a separated row has no variance
        kurtosis = (curvature + slope**2 / variance) / size
    used = (kurtosis < MOST_KURTOSIS) & ((size > 1) | (not family.is_proportion))  # one trial cannot show it
    own, scales = copies[used], 1 + kurtosis[used] / 2
    return np.array(
        [copies.sum(), dot(copies, squares), own.sum(), dot(own, squares[used]), dot(own, scales)]
    )
