"""Confidence limits from the profile likelihood of a generalised linear model."""

import math
from collections import deque

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import progress
from formulasmooth._likelihood.irls import NotConverged, iterate
from formulasmooth._likelihood.scoring import Iterate, Scoring
from formulasmooth._numerics.rank import unshift

TOLERANCE = 1e-6  # in standard errors
MOST_STEPS = 60


def profile_limits(scoring: Scoring, best: Iterate, columns: Positions, rise: float) -> Matrix:
    """How far below and above its estimate each coefficient can go before the deviance rises so much.

    The other coefficients are refitted on the way. NaN where no such value was found. R: ``confint``.
    """
    scoring.first = best.solution
    contrasts = unshift(np.eye(len(best.coefficients)), best.factor.shift)
    found = [
        [sign * _profile_limit(scoring, best, sign * contrasts[j], math.sqrt(rise)) for sign in (-1, 1)]
        for j in progress(columns, len(columns), "Profiling")
    ]
    return np.reshape(found, (len(columns), 2))


def _profile_limit(scoring: Scoring, best: Iterate, contrast: Vector, target: float) -> float:
    """Newton's method on the root of the rise in deviance, which is nearly straight, within a bracket."""
    error = float(np.linalg.norm(contrast @ best.root))
    if not target > 0:
        return 0.0 if target == 0 else math.nan
    inside, low, high, distance = best, 0.0, math.inf, target * error
    last = best
    for _ in range(MOST_STEPS):
        reached = float(contrast @ (last.coefficients - best.coefficients))
        state = _refit(scoring, last, contrast, distance - reached)
        if state is None:  # too long a stride for the refit, so go half way from the last point inside
            last, distance = inside, (low + distance) / 2
            continue
        across = contrast @ state.root
        effects = state.effects
        pull = float(across @ effects / (across @ across))  # minus half the deviance's slope
        unfinished = float(effects @ effects - pull * (across @ effects))
        height = math.sqrt(max(state.deviance - unfinished - best.deviance, 0.0))
        if height < target:
            inside, low = state, distance
        else:
            high = distance
        move = (height - target) * height / pull if pull < 0 < height else math.inf
        if abs(height - target) ** 2 < TOLERANCE * target**2 / 10 and math.isfinite(move):
            return distance + move
        last = state
        ahead = min(distance + move, 4 * distance)
        distance = ahead if low < ahead < high else min((low + high) / 2, 2 * distance)
    return math.nan


def _refit(scoring: Scoring, start: Iterate, contrast: Vector, change: float) -> Iterate | None:
    """The best state with the contrast changed by so much, or None if it is out of reach from the start."""
    across = contrast @ start.root
    state = scoring.at(start.coefficients + start.root @ across * (change / (across @ across)))
    try:
        return state and deque(iterate(scoring, state, contrast, math.sqrt(TOLERANCE) / 10), maxlen=1)[0][0]
    except NotConverged:
        return None
