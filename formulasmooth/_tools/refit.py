"""Refitting a model on the way to another answer."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

import numpy as np

from formulasmooth._base import Positions, Vector, held_warnings
from formulasmooth._families import Family
from formulasmooth._formula import read_weights
from formulasmooth._results import Fit
from formulasmooth._state import FitState, Footing, TermTest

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


def likelihood_conflict(states: Sequence[FitState]) -> str:
    """Why weights, or conditioning, give these fits likelihoods that do not compare, if they do."""
    if len({state.design.parsed.baseline and cast(Family, state.family).description for state in states}) > 1:
        return "A partial or conditional likelihood compares only with one of the same strata and ties."
    normal = any(state.family.name == "gaussian" and not state.family.is_joint for state in states)
    if not (normal and states[0].source.tally.weighted and any(state.family.is_joint for state in states)):
        return ""
    return (
        "Weights are precisions in least squares, but count rows in a fit with parts or further parameters. "
        'Fit the Gaussian model by glm, glmer or gam with dispersion="~ 1".'
    )


def _jointly(state: FitState, among: Sequence[FitState], own: Footing) -> Footing:
    """Beside a joint fit, a dispersion is estimated by maximum likelihood, and by the same approximation."""
    family, design = state.family, state.design
    if family.is_joint or not any(other.family.is_joint for other in among):
        return own
    differs = bool(design.random) if family.estimates_theta else family.name in ("gamma", "tweedie")
    if not differs or design.absorbed or state.method.test is TermTest.APPROXIMATE:
        return own
    note = f'A {family.name} model was refitted with dispersion="~ 1", to have the likelihood of the others.'
    return Footing({**own.options, "dispersion": "~ 1"}, f"{own.note} {note}".strip())


def on_one_footing(fits: Sequence[F], may_restrict: bool = False) -> tuple[list[F], list[str]]:
    """The fits, made again where their likelihoods would not compare, and the notes that say so."""
    states = [fit._state for fit in fits]
    usual = [state.method.footing(state, states, may_restrict) for state in states]
    footings = [_jointly(state, states, own) for state, own in zip(states, usual, strict=True)]
    refits = [refitted(f, **own.options) if own.note else f for f, own in zip(fits, footings, strict=True)]
    return refits, list(dict.fromkeys(own.note for own in footings if own.note))
