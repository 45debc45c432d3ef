"""Generalised linear models with absorbed factors, or with a large ordinary one fitted as if absorbed."""

from dataclasses import dataclass, replace

import numpy as np

from formulasmooth._base import Error, listing
from formulasmooth._engine import Estimate, GlmProblem, Iterate, NotConverged, Scoring, maximise
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of
from formulasmooth._models.absorbed.large_factor import factor_least_squares, factor_state, other_columns
from formulasmooth._models.absorbed.perfect import (
    bias_notes,
    counts_trials,
    informative_rows,
    on_rows,
    refuse_few_trials,
)
from formulasmooth._models.absorbed.scoring import AbsorbedProblem, SeparatedRows
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import absorbed_state
from formulasmooth._models.absorbed.within import CodedRows, refuse_explained, within
from formulasmooth._models.solved import workings_of
from formulasmooth._smoothing import recalled
from formulasmooth._state import InMemory
from formulasmooth._state.generalised import GlmLikelihood
from formulasmooth._state.normal import MAXIMUM_LIKELIHOOD
from formulasmooth._state.regression import RegressionState


def absorbed_glm(source: InMemory, whole: GlmProblem) -> RegressionState:
    """The fit of a formula with a bar."""
    call, frame, family = source.call, source.frame, whole.family
    y, prior, trials = whole.y, whole.weights, whole.trials
    # Neither a saved fit nor the rows that a tool resamples are judged again.
    judged = family.is_proportion and not (recalled("frame") or call.table.resampled)
    kept = informative_rows(frame, family.side(y))
    while True:
        if kept is not None:
            frame, y, prior, trials = on_rows(frame, kept), y[kept], prior[kept], trials[kept]
        if judged and counts_trials(frame):
            refuse_few_trials(frame)
        rows, source = frame.rows, InMemory(call, frame)
        data = y, prior, rows.offset_or_zeros(), trials
        factors = dummies_of(rows)
        problem = AbsorbedProblem(family, rows, *data, intercept=False, limits=whole.limits, factors=factors)
        problem = replace(problem, fisher_steps=recalled("fisher_steps", problem.fisher_steps))
        try:
            state = _state(source, *maximise(problem))
            return _with_bias(state) if judged else state
        except SeparatedRows as separated:
            kept = np.flatnonzero(~separated.rows)
            if not separated.by_factors:
                raise Error(f"{separated} They are {listing(rows.index[separated.rows])}.") from None
            if (left := informative_rows(on_rows(frame, kept), family.side(y[kept]))) is not None:
                kept = kept[left]


def _with_bias(state: RegressionState) -> RegressionState:
    """A binomial fit with its note on bias. Only now can fractions be judged, by their dispersion."""
    frame, dispersion = state.frame, state.statistics.estimated_dispersion
    refuse_few_trials(frame, dispersion)
    if not frame.rows.shape[1]:
        return state
    effects = round(state.edf) - state.workings.basis.root.shape[1]
    notes = bias_notes(frame, effects, dispersion, quasi=not state.family.known_dispersion)
    source = InMemory(state.call, replace(frame, notes=frame.notes + notes))
    return replace(state, source=source) if notes else state


def _state(source: InMemory, problem: AbsorbedProblem, estimate: Estimate) -> RegressionState:
    rows, last = source.frame.rows, estimate.state.sums.collect()
    absorber, y = Absorber(problem.factors, last.weights), last.eta + last.residuals - problem.offset
    reduced = within(absorber, rows, y[:, None], problem.limits)
    refuse_explained(rows.design, np.setdiff1d(reduced.explained, estimate.whole.kept))
    solution = reduced.solve_on(estimate.whole.kept)
    smoother = AbsorbedSmoother(CodedRows(rows, reduced.centre), last.weights, y, reduced, solution)
    likelihood = GlmLikelihood(problem, estimate)
    given = likelihood.given(source.n) | {"choices": {"fisher_steps": problem.fisher_steps}}
    workings = workings_of(source, MAXIMUM_LIKELIHOOD, smoother, likelihood=likelihood)
    return absorbed_state(workings, estimate.coefficients, **given)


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
    workings = workings_of(source, MAXIMUM_LIKELIHOOD, smoother, likelihood=likelihood)
    return factor_state(workings, **likelihood.given(source.n))
