"""``glm`` with an ordinary factor of many levels. It is fitted as if absorbed, and keeps its coefficients."""

from dataclasses import dataclass, replace

import numpy as np

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._likelihood.irls import GlmProblem, NotConverged
from formulasmooth._likelihood.scoring import Iterate, Scoring
from formulasmooth._likelihood.theta import maximise
from formulasmooth._models.absorbed.absorber import Absorber, dummies
from formulasmooth._models.absorbed.large_factor import factor_least_squares, factor_state, other_columns
from formulasmooth._models.absorbed.scoring import AbsorbedProblem
from formulasmooth._state.generalised import GlmLikelihood
from formulasmooth._state.projection import MAXIMUM_LIKELIHOOD
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory
from formulasmooth._state.workings import Workings


@dataclass(frozen=True, kw_only=True)
class FactorProblem(AbsorbedProblem):
    """The points are the columns beside the large factor."""

    codes: Positions
    levels: int

    @cached
    def absorber(self) -> Absorber:
        return Absorber(dummies([self.codes], [self.levels]), self.weights)


@dataclass(frozen=True, eq=False)
class FactorLikelihood(GlmLikelihood):
    """The problem has all the columns, and the estimate only those beside the large factor."""

    def maximum(self) -> tuple[Scoring, Iterate]:
        scoring = self.problem.scoring()
        near = scoring.at(np.zeros(self.problem.points.shape[1]), self.eta)
        state = near and scoring.at(near.root @ near.effects)
        assert state
        return scoring, state

    @property
    def directions(self) -> None:
        return None  # no row is separated


def glm_by_elimination(source: InMemory, problem: GlmProblem, trials: Vector) -> RegressionState | None:
    """The fit, or None if there is no large factor, a column is nearly aliased or some rows are separated."""
    if (points := other_columns(source)) is None:
        return None
    data = (problem.family, points[:][:, :-1], problem.y, problem.weights, problem.offset)
    limits = problem.limits[points.positions]
    try:
        found, estimate = maximise(
            FactorProblem(*data, False, limits, codes=points.codes, levels=points.levels)
        )
    except NotConverged:
        return None
    last = estimate.state
    working = replace(source.frame, y=last.eta + last.residuals, weights=last.weights, weighted=True)
    if (smoother := factor_least_squares(InMemory(source.call, working), points)) is None:
        return None
    likelihood = FactorLikelihood(replace(problem, family=found.family), estimate, trials)
    workings = Workings(
        source=source,
        method=MAXIMUM_LIKELIHOOD,
        likelihood=likelihood,
        smoother=smoother,
        y=smoother.response,
    )
    return factor_state(workings, **likelihood.given(source.n))
