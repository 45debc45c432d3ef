"""Least squares with absorbed factors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._formula import ModelFrame
from formulasmooth._models.absorbed.absorber import Absorber, dummies_of
from formulasmooth._models.absorbed.perfect import informative_rows, on_rows
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.state import absorbed_state
from formulasmooth._models.absorbed.within import CodedRows, refuse_explained, within
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodel, Submodels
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
    smoother = AbsorbedSmoother(
        CodedRows(rows, reduced.centre), frame.weights, y, absorber, reduced, solution
    )
    estimates = solution.padded(solution.coefficients()[:, 0], rows.shape[1], np.nan)
    rank = absorber.rank + solution.rank
    return absorbed_state(
        source,
        LEAST_SQUARES,
        AbsorbedErrors(smoother),
        smoother,
        estimates,
        edf=rank,
        df_residual=source.n - rank,
        deviance=float(solution.rss[0]),
        explained_squares=float(np.square(solution.effects).sum()),
        explained_df=solution.rank,
    )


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
        return WithinSubmodels(LinearSubmodels(reduced.factor, reduced.limits), absorber.rank)


class WithinSubmodels(Submodels):
    """The submodels of the residual columns, with the absorbed effects counted in each rank."""

    def __init__(self, slopes: Submodels, absorbed: int) -> None:
        self.slopes, self.absorbed = slopes, absorbed

    def _counted(self, scores: Sequence[Submodel]) -> list[Submodel]:
        return [Submodel(rank + self.absorbed, deviance) for rank, deviance in scores]

    def score(self, columns: Positions) -> Submodel:
        return self._counted([self.slopes.score(columns)])[0]

    def misfits(self, columns: Positions, others: Sequence[Submodel]) -> Vector:
        return self.slopes.misfits(columns, others)

    def dropping(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        return self._counted(self.slopes.dropping(columns, groups))

    def adding(self, columns: Positions, groups: Sequence[Positions]) -> list[Submodel]:
        return self._counted(self.slopes.adding(columns, groups))
