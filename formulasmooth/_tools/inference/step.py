"""Stepwise selection of terms."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, one_of, progress, serial_blas
from formulasmooth._base.public import InformationCriterion
from formulasmooth._formula import Design
from formulasmooth._report.anova_table import AnovaTable, anova_table
from formulasmooth._results.fit import Fit
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import Feature, FitState, Selection, TermTest
from formulasmooth._state.fit import START
from formulasmooth._tools.inference import terms as _terms
from formulasmooth._tools.inference.effects import Effect, ends_of, formulas_with, spelt_out, tidied
from formulasmooth._tools.inference.scope import Refits, Scope
from formulasmooth._tools.refit import F, weights_on_rows

MOST_STEPS = 1000  # as in R
NO_GAIN = 1e-7  # as in R, the search ends once a step has raised the criterion by this much
TIE = 1e-12  # criteria closer than this for each row differ only by rounding, and the first one wins


class Stage(NamedTuple):
    """A model on the path, and the change that led to it."""

    change: str
    terms: Sequence[Effect]
    score: Submodel
    criterion: float


class Move(NamedTuple):
    """The change in rank, and the new criterion, if a term were added or dropped."""

    term: Effect
    df: float
    criterion: float


def step(
    fit: F,
    scope: Any = None,
    *,
    direction: Literal["backward", "forward", "both"] | None = None,
    criterion: InformationCriterion | float = "aic",
) -> F:
    """Drop or add one term at a time, for as long as that lowers AIC or BIC. R: ``step``.

    An interaction is never in the model without those of its margins that are in the scope. Every model
    is fitted to the rows of ``fit``. The chosen fit's p-values do not allow for the selection.
    The quasi and Tweedie families have no AIC, so they use the QAIC: the deviance over the dispersion of the
    largest model in the scope, plus the cost of the coefficients.

    Parameters
    ----------
    fit : a fit from lm, glm, gam, lmer, glmer or rq, or a logistic or ordinal classifier
        The model to start from. Its intercept, offsets and random terms stay as they are, and a smooth is a
        term. Mixed models are compared by maximum likelihood, and the chosen one keeps the fit's ``reml``.
    scope : str, fit, (lower, upper) or dict, optional
        The largest model, such as ``"~ . + z"`` or ``"~ .^2"``, where a dot stands for the terms of ``fit``.
        With a pair or ``{"lower": ..., "upper": ...}``, the terms of ``lower`` are never dropped.
        The terms of a zero or dispersion part are searched too; widen one with ``"~ .; zero ~ . + z"``.
    direction : {"backward", "forward", "both"}, optional
        By default backward without a scope, and both with one.
    criterion : {"aic", "bic"} or float
        The cost of a coefficient: 2, ``log(nobs)`` or this number. R: ``k``.

    Returns
    -------
    Fit
        The chosen fit. Its ``steps`` is the path, a row per model: ``step``, ``df``, ``deviance``,
        ``df_residual``, ``residual_deviance`` and ``aic``. R: ``step(fit)$anova``.

    Examples
    --------
    >>> chosen = fs.step(fs.lm("mpg ~ wt + hp + disp + qsec", fs.datasets.load("mtcars")))
    >>> chosen.formula, chosen.steps["step"].tolist()
    ('mpg ~ wt + hp', ['', '- disp', '- qsec'])
    """
    state = _terms.require_terms("step", fit)
    state.require(Feature.SELECTION)
    state.source.collect()  # the search needs all the rows
    one_of("direction", direction, (None, "backward", "forward", "both"))
    direction, cost = direction or ("backward" if scope is None else "both"), _terms.cost(criterion, state)
    if direction == "forward" and scope is None:
        raise Error('direction="forward" needs terms to add. Give the largest model, as in scope="~ . + z".')
    if state.family.has_likelihood and not math.isfinite(aic := state.statistics.information(2)):
        remedy = "Start from a model that does not fit perfectly; a Poisson model needs whole counts."
        raise Error(f"The AIC of this model is {aic}, so step cannot compare it with others. {remedy}")
    _terms.warn_if_perfect(state)
    within = Scope(state, scope) if state.method.test is TermTest.DEVIANCE else Refits(fit, scope)
    with serial_blas():  # the matrices are small, and BLAS threads would only wait on one another
        search = _search(within, direction, cost, TIE * state.n)
        path = list(progress(search, None, "Selecting terms"))
    if not state.family.has_likelihood and math.isnan(path[0].criterion):
        raise Error(
            "The largest model in the scope fits perfectly, so it has no dispersion for the QAIC. "
            "Give step a smaller model or scope."
        )
    chosen = with_terms(fit, path[-1].terms if len(path) > 1 else None, within.design)
    name = ("" if state.family.has_likelihood else "Q") + ("BIC" if criterion == "bic" else "AIC")
    table = _table(path, state, _terms.model_text(chosen), name)
    options: dict[str, Any] = {"direction": direction, "criterion": criterion}
    # A dropped term takes with it any argument that only it used, as a smooth does its knots.
    if lost := {key: v for key, v in state.call.options.items() if repr(v) != repr(chosen.call.options[key])}:
        options[START] = lost
    selection = Selection(step, spelt_out(state), ends_of(scope), options, table)
    return type(fit)(replace(chosen, selection=selection))


def with_terms(fit: Fit, terms: Sequence[Effect] | None, searched: Design) -> FitState:
    """The fit of these terms, or else of its own, to the same rows. ``searched`` has every candidate."""
    start = fit._state.source.collect()
    changes = {} if terms is None else formulas_with(fit._state, terms)
    chosen = fit.update(**changes, weights=weights_on_rows(fit._state))._state
    # The weights of the refit only picked the rows, so the user's own are reported.
    counts = {name: value for name, value in start.tally._asdict().items() if name != "notes"}
    call, frame = replace(chosen.call, weights=start.call.weights), replace(chosen.frame, **counts)
    return replace(chosen, source=replace(chosen.source.collect(), call=call, frame=frame, searched=searched))


def _search(scope: Scope, direction: str, cost: float, tie: float) -> Iterator[Stage]:
    models, terms, change, before = scope.models, scope.start, "", math.inf
    for _ in range(MOST_STEPS):
        adds = [] if direction == "backward" else scope.addable(terms)
        # As in R, the candidates are coded as in one model of them all. The model's own terms keep their
        # columns, or a candidate x would take a slope from g:x for all others.
        coded = scope.coded(terms, adds)
        columns = scope.columns(terms, coded)
        misfit = models.misfits(columns, [])[0]  # this comes first, as it estimates the model's theta
        own = models.score(columns)
        value = misfit + cost * own.rank
        yield Stage(change, terms, own, value)
        if value >= before + NO_GAIN:  # the move was judged in another coding, or at another dispersion
            return
        before = value
        drops = [] if direction == "forward" else scope.droppable(terms)
        moves = _moves(models, columns, {term: coded[term.variables] for term in drops}, cost, add=False)
        # A term that adds no df cannot be judged, so the last such goes first.
        best = next((move for move in reversed(moves) if move.df == 0), None)
        if best is None:
            if new := {term: coded[term.variables] for term in adds if len(coded[term.variables])}:
                moves += [move for move in _moves(models, columns, new, cost, add=True) if move.df]
            lowest = min((move.criterion for move in moves), default=value)
            if not lowest < value - tie:
                return
            best = next(move for move in moves if move.criterion <= lowest + tie)
        if best.term in drops:
            change, terms = f"- {best.term.name}", tidied([term for term in terms if term != best.term])
        else:
            change, terms = f"+ {best.term.name}", tidied(tidied([*terms, best.term]))


def _moves(
    models: Submodels, columns: Positions, groups: dict[Effect, Positions], cost: float, *, add: bool
) -> list[Move]:
    """The moves that add each term's group of columns to a model, or drop it."""
    scores = models.moves(columns, list(groups.values()), cost, add=add)
    rank, misfits = models.score(columns).rank, models.misfits(columns, scores)[1:]
    tried = zip(groups, scores, misfits, strict=True)
    return [Move(term, score.rank - rank, misfit + cost * score.rank) for term, score, misfit in tried]


def _table(path: Sequence[Stage], start: FitState, chosen: str, name: str) -> AnovaTable:
    scores = [stage.score for stage in path]
    df, saved = _terms.changes([_terms.NO_MODEL, *scores[:-1]], scores)
    refitted, likelihood, notes = start.method.test is not TermTest.DEVIANCE, start.family.has_likelihood, []
    if refitted:
        kind = "minus twice the log-likelihood" if likelihood else "divided by the dispersion"
        notes.append(f"The deviance is {kind}, and the df count every parameter that the {name} charges for.")
    if refitted or start.family.estimates_theta:  # a larger model may then have more deviance
        saved = np.diff([score.deviance for score in scores], prepend=math.nan)
    columns = {
        "step": [stage.change for stage in path],
        "df": 0 - df,
        "deviance": np.abs(saved),
        "df_residual": [_terms.observations(start) - score.rank for score in scores],
        "residual_deviance": [score.deviance for score in scores],
        "aic": [stage.criterion for stage in path],
    }
    heading = ["Stepwise path", "", f"From: {_terms.model_text(start)}", f"To:   {chosen}"]
    titles = {"step": "Step", "df_residual": "Resid. Df", "aic": name}
    return anova_table(pd.DataFrame(columns, index=range(1, len(path) + 1)), heading, notes, titles)
