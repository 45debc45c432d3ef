"""``glm`` with an ordinary factor of many levels. It is fitted as if absorbed, and keeps its coefficients."""

from dataclasses import dataclass, replace

from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.problem import GlmProblem
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._engine.theta import maximise
from formulasmooth._models.absorbed.large_factor import factor_least_squares, factor_state, other_columns
from formulasmooth._models.absorbed.scoring import AbsorbedProblem
from formulasmooth._state.generalised import GlmLikelihood
from formulasmooth._state.projection import MAXIMUM_LIKELIHOOD
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory
from formulasmooth._state.workings import Workings


@dataclass(frozen=True, eq=False)
class FactorLikelihood(GlmLikelihood):
    """The problem has all the columns, and the estimate only those beside the large factor."""

    def maximum(self) -> tuple[Scoring, Iterate]:
        scoring = self.problem.scoring()
        near = scoring.at_predictor(self.eta)
        state = near and scoring.at(near.root @ near.effects)
        assert state
        return scoring, state


def glm_by_elimination(source: InMemory, problem: GlmProblem) -> RegressionState | None:
    """The fit, or None if there is no large factor, a column is nearly aliased or some rows are separated."""
    if (points := other_columns(source)) is None:
        return None
    data = (points[:][:, :-1], problem.y, problem.weights, problem.offset, problem.trials)
    limits = problem.limits[points.positions]
    factors = points.dummies()
    absorbed = AbsorbedProblem(problem.family, *data, intercept=False, limits=limits, factors=factors)
    try:
        found, estimate = maximise(absorbed)
    except NotConverged:
        return None
    last = estimate.state.sums.collect()
    working = replace(source.frame, y=last.eta + last.residuals, weights=last.weights, weighted=True)
    if (smoother := factor_least_squares(InMemory(source.call, working), points)) is None:
        return None
    likelihood = FactorLikelihood(replace(problem, family=found.family), estimate)
    workings = Workings(
        source=source,
        method=MAXIMUM_LIKELIHOOD,
        likelihood=likelihood,
        smoother=smoother,
        y=smoother.response,
    )
    return factor_state(workings, **likelihood.given(source.n))
