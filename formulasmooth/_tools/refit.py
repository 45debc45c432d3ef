"""Refitting a model on the way to another answer."""

from collections.abc import Sequence
from typing import Any, TypeVar

from formulasmooth._base.errors import held_warnings
from formulasmooth._results.fit import Fit

F = TypeVar("F", bound=Fit)


def refitted(fit: F, **changes: Any) -> F:
    """``fit.update``, without the warnings that an interpolating fit has no sigma, or a solution has ties."""
    with held_warnings("The fit passes through all"), held_warnings("The solution may not be unique"):
        return fit.update(**changes)


def on_one_footing(fits: Sequence[F], may_restrict: bool = False) -> tuple[list[F], list[str]]:
    """The fits, made again where their likelihoods would not compare, and the notes that say so."""
    states = [fit._state for fit in fits]
    footings = [state.method.footing(state, states, may_restrict) for state in states]
    refits = [fit.update(**own.options) if own.note else fit for fit, own in zip(fits, footings, strict=True)]
    return refits, list(dict.fromkeys(own.note for own in footings if own.note))
