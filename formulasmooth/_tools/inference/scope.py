"""The models that a stepwise search may visit, as sets of columns of one matrix.

How R codes a factor in a term depends on the other terms: ``x:g`` has a slope for every level unless
``x`` is there too. But any coding spans the same space as some *pieces*, where a piece is the term's
numeric variables times the contrasts of some of its factors: ``x`` and ``x:g`` in the example. So one
matrix with every piece serves every model, and the data are reduced once.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base.arrays import Positions
from formulasmooth._base.errors import Error, listing, warn
from formulasmooth._formula import ModelFrame, update_formula
from formulasmooth._formula.update import as_change
from formulasmooth._formula.weights import read_weights
from formulasmooth._results.fit import Fit
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference.terms import columns_of, outermost

Variables = frozenset[str]


class Effect(NamedTuple):
    """A term, apart from any model."""

    names: tuple[str, ...]
    variables: Variables

    @classmethod
    def of(cls, names: Iterable[str]) -> "Effect":
        ordered = tuple(names)
        return cls(ordered, frozenset(ordered))

    @property
    def name(self) -> str:
        return ":".join(self.names)

    @property
    def text(self) -> str:
        """The term for a formula. Each variable is bracketed, as it may be an expression like ``x > 0``."""
        return ":".join(f"({name})" for name in self.names)


class Scope:
    """The terms between ``lower`` and ``upper``, on the rows of a fit."""

    def __init__(self, state: RegressionState, scope: Any) -> None:
        lower, upper = ends_of(scope)
        self._spellings: dict[str, str] = {}
        self._factors: set[str] = set()
        self.intercept, self.start = state.design.intercept, self._read(state.frame)
        widest = state.frame if upper is None else _frame(state, upper)
        self.upper, required = self._read(widest), [] if lower is None else self._read(_frame(state, lower))
        if missing := _absent(required, self.start):
            raise Error(
                f"The lower scope has {listing(missing)}, which the model lacks. Start from a model with it."
            )
        if missing := _absent(self.start, self.upper):
            raise Error(
                f'The upper scope must hold the model, and lacks {listing(missing)}. Begin it with "~ . +".'
            )
        if not self.start and isinstance(upper, str) and upper.rpartition("~")[2].strip() == ".":
            warn(
                f"The scope {upper!r} adds nothing: its dot stands for the model's terms, not the data's "
                'columns. To try every column, pass a fit as the scope: scope=fs.lm("y ~ .", data).'
            )
        self.lower = {term.variables for term in required}
        self.design = widest.design
        if self.design.offsets != state.design.offsets:  # a scope need not repeat the offsets
            self.design = _frame(state, " + ".join([".", *(term.text for term in self.upper)])).design
        pieces = self._all_pieces(state, widest)
        frame = pieces or widest
        self.models = state.workings.submodels(frame if pieces or upper is not None else None)
        self._columns = {
            effect.variables: columns_of([term])
            for effect, term in zip(self._read(frame), frame.design.terms, strict=True)
        }
        self._columns[frozenset()] = columns_of([], intercept=True)

    def _read(self, frame: ModelFrame) -> list[Effect]:
        """A frame's terms, with each variable spelt as it first was: formulas may differ in their spacing."""
        design = frame.design
        spelt = {v.name: self._spellings.setdefault(v.node.key, v.name) for v in design.parsed.variables}
        self._factors.update(spelt[factor.name] for factor in design.factors)
        return [Effect.of(spelt[name] for name in term) for term in design.parsed.terms]

    def _pieces(self, term: Effect) -> list[Variables]:
        factors = sorted(term.variables & self._factors)
        return [
            term.variables - set(out)
            for size in range(len(factors) + 1)
            for out in combinations(factors, size)
        ]

    def _all_pieces(self, state: RegressionState, widest: ModelFrame) -> ModelFrame | None:
        """A frame with every piece of every term, unless the widest model has them all."""
        pieces = dict.fromkeys(piece for term in self.upper for piece in self._pieces(term) if piece)
        intercept = self.intercept or bool(self._factors)
        complete = len(pieces) == len(self.upper) and widest.design.has_constant >= intercept
        if complete:
            return None
        return _frame(
            state, " + ".join([str(int(intercept)), *(Effect.of(sorted(piece)).text for piece in pieces)])
        )

    def coded(self, terms: Sequence[Effect], added: Sequence[Effect] = ()) -> dict[Variables, Positions]:
        """The columns of each term: its pieces that no earlier term has brought. Those ``added`` go last."""
        seen: set[Variables] = {frozenset()} if self.intercept or self.design.absorbed else set()
        out = {}
        for term in [*tidied(terms), *tidied(added)]:
            new = [piece for piece in self._pieces(term) if piece not in seen]
            seen.update(new)
            out[term.variables] = np.sort(
                np.concatenate([columns_of([]), *(self._columns[piece] for piece in new)])
            )
        return out

    def columns(self, terms: Iterable[Effect], coded: Mapping[Variables, Positions]) -> Positions:
        """The columns of the intercept and these terms."""
        return np.sort(
            np.concatenate([columns_of([], self.intercept), *(coded[term.variables] for term in terms)])
        )

    def droppable(self, terms: Sequence[Effect]) -> list[Effect]:
        """The terms that neither an interaction nor the lower scope holds. R: ``drop.scope``."""
        return [term for term in outermost(terms) if term.variables not in self.lower]

    def addable(self, terms: Sequence[Effect]) -> list[Effect]:
        """The absent terms whose margins in the scope are all present. R: ``add.scope``."""
        present = {term.variables for term in terms}
        absent = [term for term in self.upper if term.variables not in present]
        return [term for term in absent if not any(other.variables < term.variables for other in absent)]


def tidied(terms: Sequence[Effect]) -> list[Effect]:
    """The terms in R's order: by degree, with each interaction's variables as they first appear."""
    order = {name: i for i, name in enumerate(dict.fromkeys(name for term in terms for name in term.names))}
    rewritten = (Effect.of(sorted(term.names, key=order.__getitem__)) for term in terms)
    return sorted(rewritten, key=lambda term: len(term.names))


def _absent(terms: Iterable[Effect], among: Iterable[Effect]) -> list[str]:
    present = {term.variables for term in among}
    return [term.name for term in terms if term.variables not in present]


def ends_of(scope: Any) -> tuple[str | None, ...]:
    """The lower and upper formulas of a scope."""
    if isinstance(scope, Mapping) and scope.keys() <= {"lower", "upper"}:
        ends = scope.get("lower"), scope.get("upper")
    else:
        ends = tuple(scope) if isinstance(scope, list | tuple) else (None, scope)
    if len(ends) != 2 or not all(isinstance(end, str | Fit | None) for end in ends):
        raise Error(
            'scope must be the largest model, such as "~ . + z", or (lower, upper) as formulas or fits, '
            f"not {scope!r}."
        )
    return tuple(spelt_out(end._state) if isinstance(end, Fit) else end for end in ends)


def spelt_out(state: FitState) -> str:
    """A fit's formula, with any dot expanded."""
    return update_formula(state.design, ". ~ .")


def weights_on_rows(state: RegressionState) -> Any:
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


def _frame(state: RegressionState, text: str) -> ModelFrame:
    """The right side of a formula, evaluated on the fit's rows."""
    design = state.design
    formula = update_formula(design, as_change(text))
    frame = replace(state.call, formula=formula, weights=weights_on_rows(state)).frame(
        response="any", absorbed=True
    )
    if "".join(str(frame.design.response).split()) != "".join(str(design.response).split()):
        raise Error(f"The scope {text!r} has another response than the model. Leave its left side out.")
    if len(frame.rows) < state.n:
        lost = state.frame.rows.index[~np.isin(positions(state.frame.rows), positions(frame.rows))]
        raise Error(
            f"The scope has missing values in rows {listing(lost)}, which the fit uses. "
            "Drop those rows and fit again, or leave the incomplete variables out of the scope."
        )
    return frame
