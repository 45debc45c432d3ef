"""Generalised linear models with absorbed factors."""

from dataclasses import dataclass, replace

import numpy as np

from formulasmooth._base.arrays import Vector, dot
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import ModelFrame
from formulasmooth._likelihood.families import Family
from formulasmooth._likelihood.irls import Estimate, GlmProblem
from formulasmooth._likelihood.theta import maximise
from formulasmooth._models.absorbed.absorber import Absorber
from formulasmooth._models.absorbed.perfect import informative_rows, on_rows
from formulasmooth._models.absorbed.scoring import AbsorbedProblem, SeparatedRows
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import AbsorbedState, method_of
from formulasmooth._models.absorbed.within import CodedRows, on_columns, refuse_explained, within
from formulasmooth._numerics.rank import DOUBLE_LIMIT
from formulasmooth._state.call import Call
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.generalised import GlmLikelihood
from formulasmooth._state.projection import aliasing_limits
from formulasmooth._state.regression import Known
from formulasmooth._state.source import InMemory, RowSource


def absorbed_glm(
    call: Call, family: Family, frame: ModelFrame, y: Vector, prior: Vector, trials: Vector
) -> AbsorbedState:
    """The fit of a formula with a bar. The last four arguments are what ``read_response`` gives."""
    kept, design = informative_rows(frame, family.side(y)), frame.design
    while True:
        if kept is not None:
            frame, y, prior, trials = on_rows(frame, kept), y[kept], prior[kept], trials[kept]
        rows = frame.rows
        offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
        problem = AbsorbedProblem(family, rows, y, prior, offset, False, aliasing_limits(design))
        try:
            return _state(InMemory(call, frame), *maximise(problem), trials)
        except SeparatedRows as separated:
            kept = np.flatnonzero(~separated.rows)
            if not separated.by_factors:
                raise Error(f"{separated} They are {listing(rows.index[separated.rows])}.") from None
            if (left := informative_rows(on_rows(frame, kept), family.side(y[kept]))) is not None:
                kept = kept[left]


def _state(source: InMemory, problem: GlmProblem, estimate: Estimate, trials: Vector) -> AbsorbedState:
    assert isinstance(problem, AbsorbedProblem)
    rows, last = source.frame.rows, estimate.state
    absorber, y = Absorber(problem.absorber.columns, last.weights), last.eta + last.residuals - problem.offset
    reduced = within(absorber, rows, y[:, None], problem.limits)
    refuse_explained(rows.design, np.setdiff1d(reduced.explained, estimate.whole.kept))
    solution = on_columns(reduced, estimate.whole.kept)
    return AbsorbedState(
        source=source,
        method=method_of(absorber),
        smoother=AbsorbedSmoother(
            CodedRows(rows, reduced.centre), last.weights, y, absorber, reduced, solution
        ),
        y=y,
        likelihood=AbsorbedLikelihood(problem, estimate, trials),
        coefficients=Coefficients(rows.design.column_names, estimate.coefficients),
        known=Known(
            estimate.rank, len(rows) - estimate.rank, estimate.deviance, dot(last.weights, last.residuals**2)
        ),
    )


@dataclass(frozen=True, eq=False)
class AbsorbedLikelihood(GlmLikelihood):
    """As with dummies, the null model has an intercept and none of the factors."""

    def null_deviance(self, source: RowSource) -> float:
        own, ones = self.problem, np.ones((len(self.problem.y), 1))
        constant = GlmProblem(
            own.family, ones, own.y, own.weights, own.offset, True, np.array([DOUBLE_LIMIT])
        )
        return GlmLikelihood.null_deviance(replace(self, problem=constant), source)

    def in_the_limit(self, points: object, eta: Vector) -> Vector:
        return eta  # no row that is kept is separated
