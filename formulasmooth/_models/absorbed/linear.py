"""Least squares with absorbed factors."""

from dataclasses import dataclass

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._base.cached import cached
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of
from formulasmooth._models.absorbed.perfect import informative_rows, on_rows
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import absorbed_state
from formulasmooth._models.absorbed.within import CodedRows, refuse_explained, within
from formulasmooth._models.solved import least_squares_totals, workings_of
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodels
from formulasmooth._state.normal import NormalErrors, NormalRows
from formulasmooth._state.projection import LEAST_SQUARES, aliasing_limits
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory


def absorbed_least_squares(source: InMemory) -> RegressionState:
    """The fit of a formula with a bar."""
    source = InMemory(source.call, frame := on_rows(source.frame, informative_rows(source.frame)))
    design, rows, y = frame.design, frame.rows, source.response
    absorber = Absorber(dummies_of(rows), frame.weights if frame.weighted else None)
    reduced = within(absorber, rows, y[:, None], aliasing_limits(design))
    refuse_explained(design, reduced.explained)
    solution = reduced.solve()
    smoother = AbsorbedSmoother(CodedRows(rows, reduced.centre), frame.weights, y, reduced, solution)
    estimates = solution.padded(solution.coefficients()[:, 0], rows.shape[1], np.nan)
    rss, explained = float(solution.rss[0]), float(np.square(solution.effects).sum())
    totals = least_squares_totals(source.n, absorber.rank + solution.rank, rss, explained, solution.rank)
    workings = workings_of(source, LEAST_SQUARES, smoother, likelihood=AbsorbedErrors(smoother))
    return absorbed_state(workings, estimates, **totals)


class AbsorbedRows(NormalRows):
    """Rows whose residuals do not wait for the hat values, which cost far more."""

    @cached
    def smooth(self) -> Vector:
        return self.smoother.fit(self.y).values


@dataclass(frozen=True, eq=False)
class AbsorbedErrors(NormalErrors):
    """Normal errors about a mean whose submodels all keep the absorbed factors."""

    rows_class = AbsorbedRows
    smoother: AbsorbedSmoother

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        absorber, reduced = self.smoother.absorber, self.smoother.reduced
        if frame is not None:
            reduced = within(absorber, frame.rows, self.smoother.response[:, None], limits)
        return LinearSubmodels(reduced.factor, reduced.limits, absorber.rank)
