"""The notes that counts or proportions vary more than their family allows, or have more zeros."""

from typing import cast

import numpy as np
from scipy.special import betainc, chdtrc

from formulasmooth._base import Vector, are_whole, dot
from formulasmooth._families import EPS, Family, JointFamily, Poisson
from formulasmooth._families.binomial import Binomial
from formulasmooth._families.joint import joint
from formulasmooth._models.joint.rows import JointRows
from formulasmooth._report import number
from formulasmooth._state import FittedRows, RegressionState, RowSource, Workings
from formulasmooth._state.simulation import WHOLE

LEAST_DISPERSION = 1.25  # below this the standard errors are off by a tenth at most, which needs no remedy
LEVEL = 1e-3  # the note is unasked for, so a model that holds should seldom get it
# A row with a higher excess kurtosis, such as a count with a mean below 0.05, would drown the others.
MOST_KURTOSIS = 20
LEAST_EXCESS = 0.05  # of zeros, as a share of those expected or, if they are fewer, of the other counts


def overdispersion_notes(state: RegressionState, remedy: str = "") -> list[str]:
    """Those that apply. ``remedy`` is for too much variance, if this model has one of its own."""
    if not (state.n - state.edf >= 1 and (type(state.family) is Binomial or _models_counts(state.family))):
        return []
    spread, zeros = np.split(state.workings.summed(dispersion_sums), [5])
    return _spread_notes(state, spread, remedy) + _zero_notes(state, zeros)


def dispersion_sums(workings: Workings, rows: FittedRows) -> Vector:
    """What both notes need of these rows."""
    return np.append(_spread_sums(workings, rows), _zero_sums(workings, rows))


def _models_counts(family: Family) -> bool:
    """Whether it says how many counts are zero, and has no part that is fitted to their number."""
    return family.is_count and family.has_likelihood and not joint(family).zeros


def _copies(source: RowSource, rows: FittedRows) -> Vector:
    """The number of rows that each stands for. Weights that are not whole count only relatively."""
    copies = rows.weights / rows.sizes
    if not (source.tally.weighted and are_whole(source.witnesses.y)) or are_whole(source.witnesses.weights):
        return copies
    return copies * source.n / source.totals.weight


def _zero_notes(state: RegressionState, sums: Vector) -> list[str]:
    """The number of zeros is referred to the binomial with its mean and variance at the fitted means.

    That variance leaves out the fitting, which only makes the number vary less (van den Broek 1995).
    """
    zeros, expected, variance, rows, fractional = sums.tolist()
    if fractional or not zeros - expected > LEAST_EXCESS * min(expected, rows - expected):
        return []
    chance = max(1 - variance / expected, EPS) if expected else 0.0
    if chance and betainc(zeros, max(expected / chance - zeros, 0) + 1, chance) >= LEVEL:
        return []
    other = ' Overdispersion alone can do that, so try family="negative_binomial" too.'
    shown = f"{expected:,.0f}" if expected >= 10 else f"{expected:.1f}"
    return [
        f"There are more zeros than the model expects: {zeros:,.0f}, against {shown}. Unless a term "
        f'is missing, model them with zero="~ 1" or hurdle="~ 1".{"" if state.family.parameters else other}'
    ]


def _zero_sums(workings: Workings, rows: FittedRows) -> Vector:
    """The zeros, their expected number and its variance, the rows, and whether some counts are not whole."""
    if not _models_counts(family := workings.family) or workings.source.witnesses.y.min() > 0:
        return np.zeros(5)
    sizes, copies = rows.sizes, _copies(workings.source, rows)
    mu, theta = sizes * rows.fitted, sizes * family.constants.get("theta", np.inf)
    if family.is_joint and family.parameters:
        theta = cast(JointFamily, family).arguments(cast(JointRows, rows).eta)[1]
    odds = mu / theta  # the variance over the mean, less 1
    if workings.source.design.has_random_effects:
        # Shrunken effects expect too few zeros. A gamma error in each mean, of the fit's size, makes them up.
        odds = odds + rows.hat / copies * (1 + odds)
    odds = np.maximum(odds, EPS)
    chance = np.exp(-mu * np.log1p(odds) / odds)
    # A weight that is not a number of rows repeats the same zero.
    squares = copies if are_whole(workings.source.witnesses.weights) else copies**2
    fractional = not are_whole(sizes * rows.observed, WHOLE)
    zeros, variance = copies[rows.observed == 0].sum(), dot(squares, chance * (1 - chance))
    return np.array([zeros, dot(copies, chance), variance, copies.sum(), fractional])


def _spread_notes(state: RegressionState, sums: Vector, remedy: str) -> list[str]:
    """A note with the remedy, if a Poisson or grouped binomial fit is clearly overdispersed.

    Pearson's statistic is referred to the scaled chi-square with its mean and variance. That variance is
    far above twice the degrees of freedom where counts are small (McCullagh and Nelder 1989, section 4.4.5).
    """
    family, (copies, squares, used_copies, used_squares, used_scales) = state.family, sums.tolist()
    if not used_copies:
        return []
    share = 1 - state.edf / copies
    dispersion = squares / (share * copies) if share else np.nan
    scale = used_scales / used_copies
    p_value = chdtrc(share * used_copies / scale, used_squares / scale)
    if not (dispersion > LEAST_DISPERSION and p_value < LEVEL):
        return []
    families = '"quasibinomial"' if family.is_proportion else '"quasipoisson" or "negative_binomial"'
    remedy = remedy or f"family={families}"
    return [
        f"The response is overdispersed: Pearson's estimate of the dispersion is {number(dispersion, 3)}, "
        f"and the {family.name} family takes it to be 1. The standard errors and p-values that assume so are "
        f"too small. Unless a term is missing, use {remedy}."
    ]


def _spread_sums(workings: Workings, rows: FittedRows) -> Vector:
    """The observations and Pearson's statistic; the same in the rows that can show it, and their scales."""
    family, frame = workings.family, rows.source.frame
    single = family.is_proportion and not frame.weighted and frame.y.ndim == 1  # single trials cannot show it
    if type(family) not in (Binomial, Poisson) or single:
        return np.zeros(5)
    size, copies = rows.sizes, _copies(workings.source, rows)
    squares = rows.pearson**2 * (size / rows.weights)
    variance, slope, curvature = family.variances(rows.fitted, 2)
    with np.errstate(divide="ignore"):  # a separated row has no variance
        kurtosis = (curvature + slope**2 / variance) / size
    used = (kurtosis < MOST_KURTOSIS) & ((size > 1) | (not family.is_proportion))  # one trial cannot show it
    own, scales = copies[used], 1 + kurtosis[used] / 2
    of_used = own.sum(), dot(own, squares[used]), dot(own, scales)
    return np.array([copies.sum(), dot(copies, squares), *of_used])
