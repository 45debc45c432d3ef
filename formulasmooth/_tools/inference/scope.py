"""The models that a stepwise search may visit, as sets of columns of one matrix.

How R codes a factor in a term depends on the other terms: ``x:g`` has a slope for every level unless
``x`` is there too. But any coding spans the same space as some *pieces*, where a piece is the term's
numeric variables times the contrasts of some of its factors: ``x`` and ``x:g`` in the example. So one
matrix with every piece serves every model, and the data are reduced once.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from formulasmooth._base import Error, Positions, cached, listing, warn
from formulasmooth._formula import Design, ModelFrame
from formulasmooth._smoothing import Submodel, Submodels
from formulasmooth._state import FitState
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference import effects
from formulasmooth._tools.inference.effects import Effect, Variables, formula_with, tidied
from formulasmooth._tools.inference.terms import columns_of, outermost
from formulasmooth._tools.refit import refitted, weights_on_rows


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
            self.design = _frame(state, formula_with(state.design, self.upper)).design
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
