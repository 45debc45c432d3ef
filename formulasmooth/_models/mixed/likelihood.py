"""A mixed model's rows. Their fitted values and hat values include the random effects, as in lme4."""

from dataclasses import dataclass
from typing import cast

from formulasmooth._base.arrays import Vector
from formulasmooth._base.cached import cached
from formulasmooth._models.mixed.smoothers import PopulationSmoother
from formulasmooth._smoothing.protocol import Smoother, Sweep
from formulasmooth._state.fit import Method
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.normal import NormalErrors, NormalRows
from formulasmooth._state.source import InMemory


def _sweep(rows: FittedRows) -> Sweep:
    """The variance is that of the error in predicting a row's mean: the hat value over the weight."""
    sweep = rows.smoother.sweep(rows.y, hat=True)
    return sweep._replace(variance=sweep.hat * rows.smoother.row_variance)


class GroupedNormalRows(NormalRows):
    @cached
    def sweep(self) -> Sweep:
        return _sweep(self)


class GroupedNormalErrors(NormalErrors):
    """Normal errors that are independent given the random effects."""

    def fitted_rows(self, source: InMemory, smoother: Smoother, y: Vector, method: Method) -> FittedRows:
        return GroupedNormalRows(source, cast(PopulationSmoother, smoother).groups, y, method)


class GroupedGlmRows(GlmRows):
    @cached
    def sweep(self) -> Sweep:
        return _sweep(self)

    @cached
    def working_residuals(self) -> Vector:
        return self.y + self.likelihood.problem.offset - self.linear_predictor


@dataclass(frozen=True, eq=False)
class GroupedGlmLikelihood(GlmLikelihood):
    """The likelihood given the random effects. ``estimate`` is the fit without them."""

    conditional_eta: Vector

    @cached
    def eta(self) -> Vector:
        return self.conditional_eta

    def fitted_rows(self, source: InMemory, smoother: Smoother, y: Vector, method: Method) -> FittedRows:
        return GroupedGlmRows(source, cast(PopulationSmoother, smoother).groups, y, self)
