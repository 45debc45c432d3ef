"""A generalised linear model with a large ordinary factor, some of whose levels may be fitted perfectly."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from formulasmooth._base import Mask, Positions, Vector
from formulasmooth._engine import Estimate, GlmProblem, Iterate, NotConverged, Scoring, Separation, maximise
from formulasmooth._engine.submodels import GlmSubmodels
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed import large_factor
from formulasmooth._models.absorbed.large_factor import OtherColumns
from formulasmooth._models.absorbed.scoring import AbsorbedProblem
from formulasmooth._models.solved import workings_of
from formulasmooth._smoothing import BasisSmoother, Submodels
from formulasmooth._state import MAXIMUM_LIKELIHOOD, InMemory, RegressionState
from formulasmooth._state.generalised import GlmLikelihood


@dataclass(frozen=True, eq=False)
class FactorLikelihood(GlmLikelihood):
    """The problem has all the columns, and the estimate only those beside the large factor."""

    points: OtherColumns

    def maximum(self) -> tuple[Scoring, Iterate]:
        scoring = self.problem.scoring(finite=self.estimate.finite)
        near = scoring.at_predictor(self.estimate.state.sums.collect().eta)
        state = near and scoring.at(near.root @ near.effects)
        assert state
        return scoring, state

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        return FactorSubmodels(self) if frame is None else super().submodels(own, frame, limits)


class FactorSubmodels(GlmSubmodels):
    """Those that keep the factor eliminate it too."""

    def __init__(self, fit: FactorLikelihood) -> None:
        super().__init__(fit.problem, fit.estimate)
        self.fit = fit

    def refit(self, columns: Positions) -> Estimate:
        kept, whole = np.isin(self.fit.points.positions, columns), self.fit.estimate
        if len(columns) + np.sum(~kept) == len(self.likelihood.limits):
            absorbed = _absorbed(self.fit.problem, self.fit.points, whole.finite)
            with suppress(NotConverged):
                estimate = replace(absorbed, family=self.likelihood.family).fit(np.flatnonzero(kept))
                return replace(estimate, separation=whole.separation, absorbed=whole.absorbed)
        return super().refit(columns)


def _absorbed(problem: GlmProblem, points: OtherColumns, finite: Mask | None) -> AbsorbedProblem:
    rows: Any = slice(None) if finite is None else np.flatnonzero(finite)
    data = (own[rows] for own in (problem.y, problem.weights, problem.offset, problem.trials))
    x, limits, factors = points[rows][:, :-1], problem.limits[points.positions], points.dummies().take(rows)
    return AbsorbedProblem(problem.family, x, *data, intercept=False, limits=limits, factors=factors)


def glm_by_elimination(source: InMemory, problem: GlmProblem) -> RegressionState | None:
    """The fit, or None if there is no large factor, or another column is nearly aliased or separates rows."""
    if (points := large_factor.other_columns(source)) is None:
        return None
    (levels,) = points.dummies().groups
    sides = np.trunc(levels.sums(problem.family.side(problem.y)) / np.maximum(levels.sums(None), 1))[:, 0]
    finite = sides[levels.codes] == 0 if sides.any() else None
    if sides.all():
        return None
    try:
        found, estimate = maximise(_absorbed(problem, points, finite))
    except NotConverged:
        return None
    # The factor's coding gives the directions.
    separation = None if finite is None else Separation(finite, np.empty((0, 0)))
    estimate = replace(estimate, separation=separation, absorbed=levels.levels)
    last = estimate.state.sums.collect()
    y, weights = (estimate.on_all_rows(own, 0.0) for own in (last.eta + last.residuals, last.weights))
    working = InMemory(source.call, replace(source.frame, y=y, weights=weights, weighted=True))
    smoother = large_factor.factor_least_squares(working, points, sides if separation else None)
    if smoother is None:
        return None
    likelihood = FactorLikelihood(replace(problem, family=found.family), estimate, points)
    workings = workings_of(source, MAXIMUM_LIKELIHOOD, smoother, likelihood=likelihood)
    return large_factor.factor_state(workings, **likelihood.given(source.n))
