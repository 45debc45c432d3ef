"""Stepwise selection of terms, among models that are sets of columns of one matrix.

How R codes a factor in a term depends on the other terms: ``x:g`` has a slope for every level unless
``x`` is there too. But any coding spans the same space as some *pieces*, where a piece is the term's
numeric variables times the contrasts of some of its factors: ``x`` and ``x:g`` in the example. So one
matrix with every piece serves every model, and the data are reduced once.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, cached, listing, one_of, progress, warn
from formulasmooth._base.public import InformationCriterion
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._report.anova_table import AnovaTable, anova_table
from formulasmooth._results import Fit
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import START, Feature, FitState, Selection, TermTest
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference import effects, terms as _terms
from formulasmooth._tools.inference.effects import Effect, Variables, tidied
from formulasmooth._tools.inference.terms import columns_of, outermost
from formulasmooth._tools.refit import F, refitted, weights_on_rows

MOST_STEPS = 1000  # as in R
NO_GAIN = 1e-7  # as in R, the search ends once a step has raised the criterion by this much
TIE = 1e-12  # criteria closer than this for each row differ only by rounding, and the first one wins


class Scope:
    """The terms between ``lower`` and ``upper``, on the rows of a fit."""

    def __init__(self, state: FitState, scope: Any) -> None:
        lower, upper = effects.ends_of(scope)
        self._spellings: dict[str, str] = {}
        self._factors: set[str] = set()
        self.intercept, self.start = state.design.intercept, self._read(state.frame)
        widest = state.frame if upper is None else _frame(state, upper)
        self.upper, required = self._read(widest), [] if lower is None else self._read(_frame(state, lower))
        required = [term for term in required if term.part in effects.by_part(str(lower), state.design)]
        if missing := _absent(required, self.start):
            raise Error(f"The lower scope has {missing}, which the model lacks. Start from a model with it.")
        if missing := _absent(self.start, self.upper):
            raise Error(f'The upper scope must hold the model, and lacks {missing}. Begin it with "~ . +".')
        if not self.start and isinstance(upper, str) and upper.rpartition("~")[2].strip() == ".":
            warn(
                f"The scope {upper!r} adds nothing: its dot stands for the model's terms, not the data's "
                'columns. To try every column, pass a fit as the scope: scope=fs.lm("y ~ .", data).'
            )
        self.lower = {term.variables for term in required}
        self.design = widest.design
        # A scope need not repeat the offsets and the random terms.
        if (self.design.offsets, len(self.design.random)) != (state.design.offsets, len(state.design.random)):
            self.design = _frame(state, effects.formula_with(state.design, self.upper)).design
        self._prepare(state, None if upper is None else widest)

    def _prepare(self, state: FitState, widest: ModelFrame | None) -> None:
        """Find the ``models``, and the columns of each piece. With no ``widest``, the fit is the largest."""
        frame, intercept = widest or state.frame, self.intercept or bool(self._factors)
        pieces = dict.fromkeys(piece for term in self.upper for piece in self._pieces(term) if piece)
        if len(pieces) != len(self.upper) or frame.design.has_constant < intercept:  # the frame lacks a piece
            texts = (Effect.of(sorted(piece)).text for piece in pieces)
            frame = widest = _frame(state, " + ".join([str(int(intercept)), *texts]))
        self.models = state.workings.submodels(widest)
        terms = zip(self._read(frame), frame.design.terms, strict=True)
        self._columns = {effect.variables: columns_of([term]) for effect, term in terms}
        self._columns[frozenset()] = columns_of([], intercept=True)

    def _read(self, frame: ModelFrame) -> list[Effect]:
        """A frame's terms, with each variable spelt as it first was: formulas may differ in their spacing."""
        design = frame.design
        spelt = {v.name: self._spellings.setdefault(v.node.key, v.name) for v in design.parsed.variables}
        self._factors.update(spelt[factor.name] for factor in design.factors)
        return effects.effects_of(design, spelt)

    def _pieces(self, term: Effect) -> list[Variables]:
        factors = sorted(term.variables & self._factors)
        left_out = (out for size in range(len(factors) + 1) for out in combinations(factors, size))
        return [term.variables - set(out) for out in left_out]

    def coded(self, terms: Sequence[Effect], added: Sequence[Effect] = ()) -> dict[Variables, Positions]:
        """The columns of each term: its pieces that no earlier term has brought. Those ``added`` go last."""
        has_constant = self.intercept or self.design.absorbed or self.design.parsed.baseline
        seen: set[Variables] = {frozenset()} if has_constant else set()
        out = {}
        for term in [*tidied(terms), *tidied(added)]:
            new = [piece for piece in self._pieces(term) if piece not in seen]
            seen.update(new)
            columns = [self._columns[piece] for piece in new]
            out[term.variables] = np.sort(np.concatenate([columns_of([]), *columns]))
        return out

    def columns(self, terms: Iterable[Effect], coded: Mapping[Variables, Positions]) -> Positions:
        """The columns of the intercept and these terms."""
        columns = [coded[term.variables] for term in terms]
        return np.sort(np.concatenate([columns_of([], self.intercept), *columns]))

    def droppable(self, terms: Sequence[Effect]) -> list[Effect]:
        """The terms that neither an interaction nor the lower scope holds. R: ``drop.scope``."""
        return [term for term in outermost(terms) if term.variables not in self.lower]

    def addable(self, terms: Sequence[Effect]) -> list[Effect]:
        """The absent terms whose margins in the scope are all present. R: ``add.scope``."""
        present = {term.variables for term in terms}
        absent = [term for term in self.upper if term.variables not in present]
        return [term for term in absent if not any(other.variables < term.variables for other in absent)]


def _absent(terms: Iterable[Effect], among: Iterable[Effect]) -> str:
    """The names of the terms that are not among the others, for a message."""
    present = {term.variables for term in among}
    return listing([term.name for term in terms if term.variables not in present])


def _groups(design: Design) -> set[Any]:
    random = {(term.group, *term.column_names) for term in design.random}
    return random | {group.name for group in (*design.parsed.absorbed, design.parsed.strata) if group}


def _frame(state: FitState, text: str) -> ModelFrame:
    """The right side of a formula, evaluated on the fit's rows."""
    design = state.design
    call = replace(effects.changed(design, state.call, text), weights=weights_on_rows(state))
    frame = effects.frame_like(state, call)
    if not _groups(frame.design) <= _groups(design):
        raise Error(
            f"The scope {text!r} has random terms, absorbed factors or strata that the model lacks, and only "
            "fixed terms are tried. Fit the model with them, and test it with fs.anova(smaller, larger)."
        )
    if "".join(str(frame.design.response).split()) != "".join(str(design.response).split()):
        raise Error(f"The scope {text!r} has another response than the model. Leave its left side out.")
    if len(frame.rows) < state.n:
        lost = state.frame.rows.index[~np.isin(positions(state.frame.rows), positions(frame.rows))]
        remedy = "Drop those rows and fit again, or leave the incomplete variables out of the scope."
        raise Error(f"The scope has missing values in rows {listing(lost)}, which the fit uses. {remedy}")
    return frame


class Refits(Scope, Submodels):
    """A scope that fits each model from its formula, for models that are more than a choice of columns.

    Each term stands for one column, numbered from 1. A model's rank is the number of parameters that AIC
    charges for, and its deviance is minus twice its log-likelihood. Without a likelihood it is the deviance
    over the largest model's dispersion, as in QAIC.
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
        counts = Counter(term.part for term in terms)
        bare = {name for name, own in {"": self.design, **self.design.parts}.items() if not own.has_constant}
        return [term for term in super().droppable(terms) if term.part not in bare or counts[term.part] > 1]

    def state_with(self, terms: Sequence[Effect]) -> FitState:
        """The fit of these terms to the same rows, on a footing that all such fits share."""
        state, same = self.fit._state, {t.variables for t in terms} == {t.variables for t in self.start}
        if same and not self._footing.note:
            return state
        return refitted(self.fit, **effects.formulas_with(state, terms), **self._footing.options)._state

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

    It returns the chosen fit, whose ``steps`` is the path, with a row per model: ``step``, ``df``,
    ``deviance``, ``df_residual``, ``residual_deviance`` and ``aic``. R: ``step(fit)$anova``.

    >>> chosen = fs.step(fs.lm("mpg ~ wt + hp + disp + qsec", fs.datasets.load("mtcars")))
    >>> chosen.formula, chosen.steps["step"].tolist()
    ('mpg ~ wt + hp', ['', '- disp', '- qsec'])

    Parameters
    ----------
    fit : a fit whose terms have separate effects, and which has a likelihood or a QAIC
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
    selection = Selection(step, effects.spelt_out(state), effects.ends_of(scope), options, table)
    return type(fit)(replace(chosen, selection=selection))


def with_terms(fit: Fit, terms: Sequence[Effect] | None, searched: Design) -> FitState:
    """The fit of these terms, or else of its own, to the same rows. ``searched`` has every candidate."""
    start = fit._state.source.collect()
    changes = {} if terms is None else effects.formulas_with(fit._state, terms)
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
