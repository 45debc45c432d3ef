"""The submodels of a generalised linear model, each fitted by its own iterations."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, cached, progress
from formulasmooth._engine.problem import Estimate, GlmProblem, Problem
from formulasmooth._engine.scoring import Scoring
from formulasmooth._engine.theta import maximise
from formulasmooth._families import Log, Logit
from formulasmooth._numerics import solve
from formulasmooth._smoothing import Submodel, Submodels, ratio

BOUND_CONDITION = 1e4  # a bound solves normal equations, which keep eight digits up to this condition
BOUND_SLACK = 1e-7  # the share of the deviance by which a bound is lowered, to cover that rounding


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
    bounded = isinstance(link, Logit | Log) and isinstance(link, model.family.canonical_links)
    # The bounds need each row, and a column for every effect.
    if not (bounded and isinstance(model, GlmProblem)) or centre.absorbed or centre.separation:
        return [None] * len(neighbours)
    if centre.rank < len(columns) or len(neighbours) < 2:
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
        return self._best_moves.get(columns.tobytes()) or self.likelihood.fit(columns, self._centre)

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
