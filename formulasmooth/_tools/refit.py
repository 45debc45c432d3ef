"""Refitting a model on the way to another answer."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.errors import held_warnings
from formulasmooth._formula.weights import read_weights
from formulasmooth._results.fit import Fit
from formulasmooth._state.fit import FitState

F = TypeVar("F", bound=Fit)


def weights_on_rows(state: FitState) -> Any:
    """Weights under which any formula leaves out the rows that this fit did.

    Cutting the data instead would move the knots of a spline, which are placed before rows are dropped.
    """
    call, kept = state.call, state.frame.rows.kept
    if kept is None:
        return call.weights
    given = np.ones(len(call.table)) if call.weights is None else read_weights(call.weights, call.table)
    weights = np.where(given == 0, 0, np.nan)
    weights[kept] = given[kept]
    return weights


def refitted(fit: F, **changes: Any) -> F:
    """``fit.update``, without the warnings that an interpolating fit has no sigma, or a solution has ties.

    It keeps the fit's rows, which another formula, or one that a search chose, need not do by itself.
    """
    if "data" not in changes and ("formula" in changes or fit._state.selection):
        changes["weights"] = weights_on_rows(fit._state)
    with held_warnings("The fit passes through all"), held_warnings("The solution may not be unique"):
        return fit.update(**changes)


def prior_among(state: FitState, codes: Positions) -> dict[str, Vector]:
    """A discriminant's given prior, shared out among the classes that have these codes."""
    if state.call.options.get("prior") is None:
        return {}
    shares = state.workings.rule.priors[np.unique(codes)]
    return {"prior": shares / (shares.sum() or 1)}


def on_one_footing(fits: Sequence[F], may_restrict: bool = False) -> tuple[list[F], list[str]]:
    """The fits, made again where their likelihoods would not compare, and the notes that say so."""
    states = [fit._state for fit in fits]
    footings = [state.method.footing(state, states, may_restrict) for state in states]
    refits = [refitted(f, **own.options) if own.note else f for f, own in zip(fits, footings, strict=True)]
    return refits, list(dict.fromkeys(own.note for own in footings if own.note))
