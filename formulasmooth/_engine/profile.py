"""Confidence limits from the profile likelihood of a generalised linear model, or of a joint family."""

import math
from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import islice, pairwise

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, progress
from formulasmooth._engine.irls import NotConverged, iterate
from formulasmooth._engine.maximum import PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import FunctionObjective, Summed
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._numerics import unshift

# The search ends when the root of the rise in deviance has this relative error. One more Newton step
# follows, which squares the error and leaves the limit good to about 1e-7 standard errors.
TOLERANCE = math.sqrt(1e-7)
REFIT_TOLERANCE = 1e-4  # in standard errors; the deviance is corrected for the step that is not taken
MOST_STEPS = 60  # enough for bisection alone to use up the digits of a float
MOST_DOUBLINGS = 8  # of Wald's limit; a profile that has not risen enough by then has levelled off
MOST_GROWTH = 4  # a step multiplies the distance by at most this, as a flat profile would send it too far
# An ordinary refit takes a few passes over the data, and one that ends on the edge of the range about 100.
# One that crawls along that edge would take thousands and still fail, so the passes are rationed.
REFIT_PASSES = 300
LIMIT_PASSES = 2000  # for all the refits of one limit


def profile_limits(scoring: Scoring, best: Iterate, columns: Positions, rise: float) -> Matrix:
    """The changes in each coefficient, down and up, at which the profile deviance has risen by ``rise``.

    The result has shape (len(columns), 2), with NaN where no limit was found. R: ``confint``.
    """
    scoring.first = best.solution
    contrasts = unshift(np.eye(len(best.coefficients)), best.factor.shift)
    found = [
        [sign * _profile_limit(scoring, best, sign * contrasts[j], math.sqrt(rise)) for sign in (-1, 1)]
        for j in progress(columns, len(columns), "Profiling")
    ]
    return np.reshape(found, (len(columns), 2))


def _profile_limit(scoring: Scoring, best: Iterate, contrast: Vector, target: float) -> float:
    """The increase in a contrast at which the square root of the rise in deviance equals ``target``.

    That root is nearly linear in the contrast, so Newton's method finds it, with bisection as a safeguard.
    """
    error = float(np.linalg.norm(contrast @ best.root))
    if not target > 0:
        return 0.0 if target == 0 else math.nan
    inside, low, high, distance = best, 0.0, math.inf, target * error
    last, passes = best, iter(range(LIMIT_PASSES))
    for _ in range(MOST_STEPS):
        reached = float(contrast @ (last.coefficients - best.coefficients))
        state = _refit(scoring, last, contrast, distance - reached, islice(passes, REFIT_PASSES))
        if state is None:  # the refit failed, so go half as far from the last point inside the interval
            last, distance = inside, (low + distance) / 2
            continue
        normal = contrast @ state.root
        effects = state.effects
        score = float(normal @ effects / (normal @ normal))  # minus half the slope of the profile deviance
        remaining_fall = float(effects @ effects - score * (normal @ effects))
        root_rise = math.sqrt(max(state.deviance - remaining_fall - best.deviance, 0.0))
        if root_rise < target:
            inside, low = state, distance
        else:
            high = distance
        move = (root_rise - target) * root_rise / score if score < 0 < root_rise else math.inf
        if abs(root_rise - target) < TOLERANCE * target and math.isfinite(move):
            return distance + move
        last = state
        ahead = min(distance + move, MOST_GROWTH * distance)
        distance = ahead if low < ahead < high else min((low + high) / 2, 2 * distance)
    return math.nan


def _refit(
    scoring: Scoring, start: Iterate, contrast: Vector, change: float, passes: Iterator[int]
) -> Iterate | None:
    """Maximise with the contrast moved by ``change`` from the start. None if it fails within these passes."""

    def at(coefficients: Vector) -> Iterate | None:
        if next(passes, None) is None:
            raise NotConverged("The refit did not converge.")
        return scoring.at(coefficients)

    normal = contrast @ start.root
    try:
        state = at(start.coefficients + start.root @ normal * (change / (normal @ normal)))
        return state and deque(iterate(scoring, state, contrast, REFIT_TOLERANCE, at=at), maxlen=1)[0][0]
    except NotConverged:
        return None


def likelihood_limits(best: PenalisedFit, contrasts: Matrix, rise: float) -> Matrix:
    """``profile_limits`` for these combinations of the coefficients of any unpenalised likelihood."""
    each = progress(contrasts, len(contrasts), "Profiling")
    return np.reshape([[sign * _reach(best, sign * own, rise) for sign in (-1, 1)] for own in each], (-1, 2))


def _reach(best: PenalisedFit, contrast: Vector, rise: float) -> float:
    """The increase in the contrast. It is the last of some new axes, and the refits hold it."""
    from scipy.optimize import brentq

    axes, root = np.linalg.qr(contrast[:, None], "complete")[0][:, ::-1], best.covariance_root()
    held = Shrinkage(np.zeros(len(axes) - 1))
    error = float(np.linalg.norm(normal := contrast @ root))

    def along_axes(coefficients: Vector) -> Summed | None:
        sums = best.objective.at(axes @ coefficients)
        return sums and sums._replace(score=sums.score @ axes, information=axes.T @ sums.information @ axes)

    turned = FunctionObjective(along_axes, best.objective.unit)

    @cache
    def gap(errors: float) -> float:
        start = PenalisedFit.at(turned, held, (best.coefficients + errors / error * root @ normal) @ axes)
        found = ascend(start, REFIT_TOLERANCE**2)[0].deviance - best.deviance if start else 4 * rise
        return math.sqrt(max(found, 0)) - math.sqrt(rise)

    for low, high in pairwise([0, *math.sqrt(rise) * 2.0 ** np.arange(MOST_DOUBLINGS)]):
        if gap(high) > 0:
            return error * float(brentq(gap, low, high, xtol=TOLERANCE**2))
    return math.nan
