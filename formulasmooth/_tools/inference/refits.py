"""Submodels that are fitted from their formulas, for models that are more than a choice of columns."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from formulasmooth._base import Positions, cached
from formulasmooth._formula import ModelFrame
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import FitState
from formulasmooth._tools.inference.scope import Effect, Scope, Variables, formulas_with
from formulasmooth._tools.refit import refitted


class Refits(Scope, Submodels):
    """A scope in which each term stands for one column, numbered from 1, and which scores its own models.

    A model's rank is the number of parameters that AIC charges for, and its deviance is minus twice its
    log-likelihood. Without a likelihood it is the deviance over the largest model's dispersion, as in QAIC.
    """

    def __init__(self, fit: Any, scope: Any) -> None:
        self.fit, self._scores = fit, dict[bytes, Submodel]()
        super().__init__(fit._state, scope)

    def _prepare(self, state: FitState, widest: ModelFrame | None) -> None:
        own = {term.variables: term for term in self.start}  # a scope may give a smooth other options
        self.upper = [own.get(term.variables, term) if term.smooth else term for term in self.upper]
        self._columns = {term.variables: np.array([j]) for j, term in enumerate(self.upper, 1)}
        self.models, self._footing = self, state.method.footing(state, [state], False)

    def coded(self, terms: Sequence[Effect], added: Sequence[Effect] = ()) -> dict[Variables, Positions]:
        return self._columns

    def droppable(self, terms: Sequence[Effect]) -> list[Effect]:
        """A part with no intercept keeps its last term, as it must have something to estimate."""
        parts, counts = self.design.parts, Counter(term.part for term in terms)
        free = super().droppable(terms)
        return [
            term for term in free if parts.get(term.part, self.design).has_constant or counts[term.part] > 1
        ]

    def state_with(self, terms: Sequence[Effect]) -> FitState:
        """The fit of these terms to the same rows, on a footing that all such fits share."""
        state, same = self.fit._state, {t.variables for t in terms} == {t.variables for t in self.start}
        if same and not self._footing.note:
            return state
        return refitted(self.fit, **formulas_with(state, terms), **self._footing.options)._state

    @cached
    def _common_dispersion(self) -> float:
        return self.state_with(self.upper).statistics.dispersion or np.nan

    def score(self, columns: Positions) -> Submodel:
        if (key := columns.tobytes()) not in self._scores:
            own = self.state_with([self.upper[j - 1] for j in columns if j]).statistics
            likelihood = own.family.has_likelihood
            misfit = -2 * own.log_likelihood if likelihood else own.deviance / self._common_dispersion
            self._scores[key] = Submodel(own.parameters, misfit)
        return self._scores[key]
