"""Refits of a likelihood under a constraint: its submodels, and the limits from its profile."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice, pairwise
from typing import Any

import numpy as np
import scipy

from formulasmooth._base import Matrix, Positions, Vector, cached, progress
from formulasmooth._engine.irls import NotConverged, iterate
from formulasmooth._engine.maximum import PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import FunctionObjective, Summed
from formulasmooth._engine.problem import Estimate, GlmProblem, Problem
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._engine.theta import maximise
from formulasmooth._families import Log, Logit
from formulasmooth._numerics import solve, unshift
from formulasmooth._smoothing import Submodel, Submodels, ratio

BOUND_CONDITION = 1e4  # a bound solves normal equations, which keep eight digits up to this condition
BOUND_SLACK = 1e-7  # the share of the deviance by which a bound is lowered, to cover that rounding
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


def deviance_bounds(
    model: Problem, centre: Estimate, columns: Positions, neighbours: Sequence[Positions]
) -> list[Submodel | None]:
    """The rank and a lower bound on the deviance of models that contain the centre or are nested in it.

    Let one scoring step from the centre change the linear predictor by ``d``, with ``Q = sum(w d^2)`` the
    Wald or score statistic and ``m = max |d|``. The linearised means ``mu + V d`` solve the neighbour's
    likelihood equations, so under a canonical link they bound its maximum by convex duality. For the logit
    and the log, their variances are at least ``V (1 - m)``. So dropping columns raises the deviance by at
    least ``Q / (1 + m)``, and adding columns lowers it by at most ``Q / (1 - m)``. None means no bound.
    """
    link = model.family.link
    bounded = isinstance(link, Logit | Log) and model.family.is_canonical
    # The bounds need each row, and a column with a finite estimate for every effect.
    estimated = not (centre.absorbed or centre.separation) and centre.rank == len(columns)
    if not (bounded and estimated and isinstance(model, GlmProblem)) or len(neighbours) < 2:
        return [None] * len(neighbours)
    used = np.unique(np.concatenate([columns, *neighbours]))
    held = model.rows(used)
    last = centre.state.sums.collect()
    if (state := Scoring(model.family, held, model.limits[used]).at_predictor(last.eta)) is None:
        return [None] * len(neighbours)

    steps, regular = np.zeros((len(neighbours), len(used))), []  # the coefficients after each scoring step
    for step, neighbour in zip(steps, neighbours, strict=True):
        own = np.searchsorted(used, neighbour)
        solution = solve(state.factor.of_columns(own), model.limits[neighbour])
        regular.append(solution.rank == len(own) and solution.condition <= BOUND_CONDITION)
        if regular[-1]:
            step[own] = solution.inverse @ (state.score[own] @ solution.inverse)

    def sizes(rows: Any, occupied: Any, block: Matrix) -> tuple[Vector, Vector]:
        changes = steps[:, occupied] @ block.T
        changes -= last.eta[rows] - held.offset[rows]
        squares = np.square(changes, out=changes)
        return squares @ last.weights[rows], np.sqrt(squares.max(axis=1))

    def bound(rank: int, statistic: float, most: float, is_regular: bool) -> Submodel | None:
        if not is_regular or (rank > len(columns) and most >= 1):
            return None
        rise = statistic / (most - 1 if rank > len(columns) else most + 1)
        return Submodel(rank, max(0.0, centre.deviance + rise - BOUND_SLACK * centre.deviance))

    sums, largest = zip(*held.x.each(sizes), strict=True)
    return list(map(bound, map(len, neighbours), np.sum(sums, axis=0), np.max(largest, axis=0), regular))


class GlmSubmodels(Submodels):
    """Fits to subsets of the columns. ``whole`` is the fit to all of them, if that has been made already."""

    def __init__(self, likelihood: Problem, whole: Estimate | None) -> None:
        self.likelihood = likelihood
        # The model whose neighbours are being tried. Their iterations start from it.
        self._columns, self._centre = np.arange(len(likelihood.limits)), whole
        self._scores: dict[bytes, Submodel] = {}
        self._best_moves: dict[bytes, Estimate] = {}  # one of these fits will be the next centre

    def _estimate(self, columns: Positions) -> Estimate:
        if self._centre and np.array_equal(columns, self._columns):
            return self._centre
        return self._best_moves.get(columns.tobytes()) or self.refit(columns)

    def refit(self, columns: Positions) -> Estimate:
        return self.likelihood.fit(columns, self._centre)

    def _centred_on(self, columns: Positions) -> Estimate:
        """As in R, a model's theta is estimated when it becomes the centre, and held for its neighbours."""
        moved = self._centre is None or not np.array_equal(columns, self._columns)
        if moved and self.likelihood.family.estimates_theta:
            (self.likelihood, centre), self._scores = maximise(self.likelihood, columns), {}
        else:
            centre = self._estimate(columns)
        self._columns, self._centre = columns, centre
        if moved:
            self._best_moves = {}
        return centre

    def _dispersion(self, estimate: Estimate) -> float:
        return ratio(estimate.pearson, self.likelihood.totals.n - estimate.rank)

    @cached
    def _common_dispersion(self) -> float:
        """The dispersion of the model with all the columns, which is the least inflated by missing terms."""
        return self._dispersion(self._estimate(np.arange(len(self.likelihood.limits))))

    def score(self, columns: Positions) -> Submodel:
        if (key := columns.tobytes()) not in self._scores:
            estimate = self._estimate(columns)
            self._scores[key] = Submodel(estimate.rank, estimate.deviance)
        return self._scores[key]

    def moves(
        self, columns: Positions, groups: Sequence[Positions], cost: float, *, add: bool
    ) -> list[Submodel]:
        """Fit the neighbours in the order of their bounds, until none that is left could be the best."""
        neighbours = [(np.union1d if add else np.setdiff1d)(columns, group) for group in groups]
        centre = self._centred_on(columns)
        bounds = deviance_bounds(self.likelihood, centre, columns, neighbours)
        if not any(bounds):
            return self.scores(neighbours)

        def criteria(scores: Sequence[Submodel]) -> Vector:
            return self.misfits(columns, scores)[1:] + cost * np.array([score.rank for score in scores])

        scores = [bound or self.score(model) for bound, model in zip(bounds, neighbours, strict=True)]
        floors, best = criteria(scores), criteria([self.score(columns)])[0]
        for i in progress(np.argsort(floors), None, "Refitting"):
            if floors[i] > best:
                break
            if bounds[i]:
                estimate, key = self._estimate(neighbours[i]), neighbours[i].tobytes()
                scores[i] = self._scores[key] = Submodel(estimate.rank, estimate.deviance)
            if (value := criteria([scores[i]])[0]) < best:
                best = value
                if bounds[i]:
                    self._best_moves[key] = estimate
        return scores

    def misfits(self, columns: Positions, others: Sequence[Submodel]) -> Vector:
        """Minus twice the log-likelihood of this model and of the others, as R's ``drop1`` computes it.

        If the dispersion is estimated and the variance is not constant, all use this model's dispersion.
        A family without a likelihood has the deviance over the largest model's dispersion, as in the QAIC.
        """
        estimate, model = self._centred_on(columns), self.likelihood
        family, n = model.family, model.totals.n
        deviances = np.array([estimate.deviance, *(score.deviance for score in others)])
        if not family.has_likelihood:
            return deviances / (self._common_dispersion or np.nan)
        own = -2 * model.log_likelihood(estimate, estimate.deviance)
        if family.known_dispersion:  # R's extractAIC does not charge for theta
            return own + deviances - estimate.deviance
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has no dispersion
            if family.has_constant_variance:
                rise = n * np.log(deviances / estimate.deviance)
            else:
                rise = (deviances - estimate.deviance) / self._dispersion(estimate)
        return own + 2 + rise  # R charges 2 for the dispersion, whatever a coefficient costs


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
            return error * float(scipy.optimize.brentq(gap, low, high, xtol=TOLERANCE**2))
    return math.nan
