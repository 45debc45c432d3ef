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
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference.terms import Unpenalised, columns_of, outermost, submodels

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
        """As a formula needs it, where a variable may be an expression such as ``x > 0``."""
        return ":".join(f"({name})" for name in self.names)


class Scope:
    """The terms between ``lower`` and ``upper``, on the rows of a fit."""

    def __init__(self, fit: Unpenalised, scope: Any) -> None:
        lower, upper = ends_of(scope)
        self._spellings: dict[str, str] = {}
        self._factors: set[str] = set()
        self.intercept, self.start = fit._frame.design.intercept, self._read(fit._frame)
        widest = fit._frame if upper is None else _frame(fit, upper)
        self.upper, required = self._read(widest), [] if lower is None else self._read(_frame(fit, lower))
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
        if self.design.offsets != fit._frame.design.offsets:  # a scope need not repeat the offsets
            self.design = _frame(fit, " + ".join([".", *(term.text for term in self.upper)])).design
        frame = self._all_pieces(fit, widest)
        self.models = submodels(fit, frame)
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

    def _all_pieces(self, fit: Unpenalised, widest: ModelFrame) -> ModelFrame:
        pieces = dict.fromkeys(piece for term in self.upper for piece in self._pieces(term) if piece)
        intercept = self.intercept or bool(self._factors)
        complete = len(pieces) == len(self.upper) and widest.design.intercept == intercept
        if complete:
            return widest
        return _frame(
            fit, " + ".join([str(int(intercept)), *(Effect.of(sorted(piece)).text for piece in pieces)])
        )

    def coded(self, terms: Sequence[Effect], added: Sequence[Effect] = ()) -> dict[Variables, Positions]:
        """The columns of each term: its pieces that no earlier term has brought. Those ``added`` go last."""
        seen: set[Variables] = {frozenset()} if self.intercept else set()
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
        """R: ``drop.scope``."""
        return [term for term in outermost(terms) if term.variables not in self.lower]

    def addable(self, terms: Sequence[Effect]) -> list[Effect]:
        """The absent terms whose margins in the scope are all present. R: ``add.scope``."""
        present = {term.variables for term in terms}
        absent = [term for term in self.upper if term.variables not in present]
        return [term for term in absent if not any(other.variables < term.variables for other in absent)]


def tidied(terms: Sequence[Effect]) -> list[Effect]:
    """As R rewrites a formula: by degree, and each interaction's variables in order of first appearance."""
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
    return tuple(spelt_out(end) if isinstance(end, Fit) else end for end in ends)


def spelt_out(fit: Fit) -> str:
    """A fit's formula, with any dot expanded."""
    return update_formula(fit._frame.design, ". ~ .")


def weights_on_rows(fit: Unpenalised) -> Any:
    """Weights under which any formula leaves out the rows that this fit did.

    Cutting the data instead would move the knots of a spline, which are placed before rows are dropped.
    """
    call, kept = fit._call, fit._frame.rows.kept
    if kept is None:
        return call.weights
    given = np.ones(len(call.table)) if call.weights is None else read_weights(call.weights, call.table)
    weights = np.where(given == 0, 0, np.nan)
    weights[kept] = given[kept]
    return weights


def _frame(fit: Unpenalised, text: str) -> ModelFrame:
    """The right side of a formula, evaluated on the fit's rows."""
    design = fit._frame.design
    formula = update_formula(design, as_change(text))
    frame = replace(fit._call, formula=formula, weights=weights_on_rows(fit)).frame(response="any")
    if "".join(str(frame.design.response).split()) != "".join(str(design.response).split()):
        raise Error(f"The scope {text!r} has another response than the model. Leave its left side out.")
    if len(frame.rows) < fit.nobs:
        lost = fit._frame.rows.index[~np.isin(positions(fit._frame.rows), positions(frame.rows))]
        raise Error(
            f"The scope has missing values in rows {listing(lost)}, which the fit uses. "
            "Drop those rows and fit again, or leave the incomplete variables out of the scope."
        )
    return frame
