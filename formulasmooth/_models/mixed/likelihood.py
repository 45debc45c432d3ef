"""A mixed model's rows. Their fitted values and hat values include the random effects, as in lme4."""

from dataclasses import dataclass
from typing import Any

from formulasmooth._base import Vector, cached
from formulasmooth._state.generalised import GlmLikelihood, GlmRows


class GroupedGlmRows(GlmRows):
    @property
    def hat(self) -> Vector:
        return self.sweep.hat

    @cached
    def working_residuals(self) -> Vector:
        return self.y + self.likelihood.problem.offset - self.linear_predictor


@dataclass(frozen=True, eq=False)
class GroupedGlmLikelihood(GlmLikelihood):
    """The likelihood given the random effects. ``estimate`` is the fit without them, if there is one."""

    rows_class = GroupedGlmRows
    estimate: Any
    conditional_eta: Vector
    directions = None

    @cached
    def eta(self) -> Vector:
        return self.conditional_eta
