"""The models that a stepwise search may visit, as sets of columns of one matrix.

How R codes a factor in a term depends on the other terms: ``x:g`` has a slope for every level unless
``x`` is there too. But any coding spans the same space as some *pieces*, where a piece is the term's
numeric variables times the contrasts of some of its factors: ``x`` and ``x:g`` in the example. So one
matrix with every piece serves every model, and the data are reduced once.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Positions, listing, warn
from formulasmooth._formula import Design, ModelFrame, part_argument, update_formula
from formulasmooth._formula.update import PART_ARGUMENTS, as_change, update_part
from formulasmooth._results.fit import Fit
from formulasmooth._state import Call, FitState, TermTest
from formulasmooth._tools.checks import positions
from formulasmooth._tools.inference.terms import columns_of, outermost
from formulasmooth._tools.refit import weights_on_rows

Variables = frozenset[str]


def of_part(part: str, name: str) -> str:
    return f"{part}~{name}" if part else name


class Effect(NamedTuple):
    """A term, apart from any model."""

    names: tuple[str, ...]
    variables: Variables
    smooth: str = ""  # the call of a smooth, as it was typed
    part: str = ""  # the linear predictor that has it. Its variables are then written as in "zero~x"

    @classmethod
    def of(cls, names: Iterable[str], part: str = "") -> "Effect":
        ordered = tuple(names)
        return cls(ordered, frozenset(of_part(part, name) for name in ordered), part=part)

    @property
    def name(self) -> str:
        return of_part(self.part, ":".join(self.names))

    @property
    def text(self) -> str:
        """The term for a formula. Each variable is bracketed, as it may be an expression like ``x > 0``."""
        return self.smooth or ":".join(f"({name})" for name in self.names)


def effects_of(design: Design, spelt: Mapping[str, str] | None = None) -> list[Effect]:
    """The ordinary terms and then the smooths of each part, with each variable as it is ``spelt``.

    The margins of ``ti(x, z)`` are ``s(x)`` and ``s(z)``. A factor is a margin of the curves of its levels,
    since those are centred.
    """
    spelt = spelt or {part.name: part.name for part in design.parsed.variables}
    designs = {"": design, **design.parts}
    return [effect for part, own in designs.items() for effect in _effects(own, part, spelt)]


def _effects(design: Design, part: str, spelt: Mapping[str, str]) -> list[Effect]:
    out = [Effect.of((spelt[name] for name in term), part) for term in design.parsed.terms]
    for call, smooth in zip(design.parsed.smooths, design.smooths, strict=True):
        own, by = [spelt[name] for name in smooth.variables], f":{spelt[smooth.by]}" if smooth.by else ""
        if smooth.kind == "ti" or len(own) == 1:
            parts = {f"s({name}){by}" for name in own}
        else:
            parts = {f"{smooth.kind}({','.join(own)}){by}"}
        parts.update(spelt[factor.name] for factor in design.factors if factor.name == smooth.by)
        name, margins = smooth.name.removeprefix(f"{part}~") + by, (of_part(part, each) for each in parts)
        out.append(Effect((name,), frozenset(margins), call.whole.name, part))
    return out


def formula_with(design: Design, terms: Iterable[Effect], part: str = "") -> str:
    """The change to a formula that gives it these terms. Its intercept, offsets and groups stay.

    A term of no variables is an intercept.
    """
    texts = [term.text for term in terms if term.part == part]
    bars = design.parsed.grouped_terms
    right = [str(int(design.intercept or "" in texts)), *filter(None, texts), *bars, *design.offsets]
    return f". ~ {' + '.join(right)}"


def formulas_with(state: FitState, terms: Sequence[Effect]) -> dict[str, str]:
    """The arguments of ``update`` that give each part its own among these terms."""
    out = {"formula": formula_with(state.design, terms)}
    for name, own in state.design.parts.items():
        out[part_argument(state.call.options, name)] = update_part(own, formula_with(own, terms, name))
    return out


def by_part(text: str, design: Design) -> dict[str, str]:
    """The formulas of a scope such as ``"~ . + x; zero ~ . + z"``, by the part that each is for."""
    names = [name for name in PART_ARGUMENTS if name != design.response]
    mean, *rest = re.split(rf"(?:^|;)\s*({'|'.join(names)})\s*(?=~)", text)
    out = {"": as_change(mean)} if mean.strip() or not rest else {}
    for name, own in zip(rest[::2], rest[1::2], strict=True):
        if PART_ARGUMENTS[name] not in design.parts:
            raise Error(f'The fit has no {name} part for {text!r} to change. First fit it with {name}="~ 1".')
        out[PART_ARGUMENTS[name]] = own
    return out


class Scope:
    """The terms between ``lower`` and ``upper``, on the rows of a fit."""

    def __init__(self, state: FitState, scope: Any) -> None:
        lower, upper = ends_of(scope)
        self._spellings: dict[str, str] = {}
        self._factors: set[str] = set()
        self.intercept, self.start = state.design.intercept, self._read(state.frame)
        widest = state.frame if upper is None else _frame(state, upper)
        self.upper, required = self._read(widest), [] if lower is None else self._read(_frame(state, lower))
        required = [term for term in required if term.part in by_part(str(lower), state.design)]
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
        pieces = self._all_pieces(state, widest or state.frame)
        frame = pieces or widest or state.frame
        self.models = state.workings.submodels(pieces or widest)
        terms = zip(self._read(frame), frame.design.terms, strict=True)
        self._columns = {effect.variables: columns_of([term]) for effect, term in terms}
        self._columns[frozenset()] = columns_of([], intercept=True)

    def _read(self, frame: ModelFrame) -> list[Effect]:
        """A frame's terms, with each variable spelt as it first was: formulas may differ in their spacing."""
        design = frame.design
        spelt = {v.name: self._spellings.setdefault(v.node.key, v.name) for v in design.parsed.variables}
        self._factors.update(spelt[factor.name] for factor in design.factors)
        return effects_of(design, spelt)

    def _pieces(self, term: Effect) -> list[Variables]:
        factors = sorted(term.variables & self._factors)
        left_out = (out for size in range(len(factors) + 1) for out in combinations(factors, size))
        return [term.variables - set(out) for out in left_out]

    def _all_pieces(self, state: FitState, widest: ModelFrame) -> ModelFrame | None:
        """A frame with every piece of every term, unless the widest model has them all."""
        pieces = dict.fromkeys(piece for term in self.upper for piece in self._pieces(term) if piece)
        intercept = self.intercept or bool(self._factors)
        if len(pieces) == len(self.upper) and widest.design.has_constant >= intercept:
            return None
        texts = (Effect.of(sorted(piece)).text for piece in pieces)
        return _frame(state, " + ".join([str(int(intercept)), *texts]))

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


def tidied(terms: Sequence[Effect]) -> list[Effect]:
    """The terms in R's order: by degree, with each interaction's variables as they first appear."""
    order = {name: i for i, name in enumerate(dict.fromkeys(name for term in terms for name in term.names))}
    rewritten = (term._replace(names=tuple(sorted(term.names, key=order.__getitem__))) for term in terms)
    return sorted(rewritten, key=lambda term: len(term.names))


def _absent(terms: Iterable[Effect], among: Iterable[Effect]) -> str:
    """The names of the terms that are not among the others, for a message."""
    present = {term.variables for term in among}
    return listing([term.name for term in terms if term.variables not in present])


def ends_of(scope: Any) -> tuple[str | None, ...]:
    """The lower and upper formulas of a scope."""
    if isinstance(scope, Mapping) and scope.keys() <= {"lower", "upper"}:
        ends = scope.get("lower"), scope.get("upper")
    else:
        ends = tuple(scope) if isinstance(scope, list | tuple) else (None, scope)
    ends = tuple(map(as_formula, ends))
    if len(ends) != 2 or not all(isinstance(end, str | None) for end in ends):
        raise Error(
            'scope must be the largest model, such as "~ . + z", or (lower, upper) as formulas or fits, '
            f"not {scope!r}."
        )
    return ends


def as_formula(scope: Any) -> Any:
    """A fit's formula, or anything else as it is."""
    return spelt_out(scope._state) if isinstance(scope, Fit) else scope


def spelt_out(state: FitState) -> str:
    """A fit's formulas, with any dot expanded."""
    parts = (f"; {name} {update_part(own, '~ .')}" for name, own in state.design.parts.items())
    return update_formula(state.design, ". ~ .") + "".join(parts)


def frame_like(state: FitState, call: Call, smooths: bool = False) -> ModelFrame:
    """The frame of another formula, which may have the kinds of term that this fit takes, or ``smooths``."""
    smooths, random = smooths or state.method.test is TermTest.APPROXIMATE, bool(state.design.random)
    parts = {part: text for name, part in PART_ARGUMENTS.items() if (text := call.options.get(name))}
    absorbed = bool(state.design.absorbed) or not (smooths or random or parts)
    how = {"response": "timed" if state.design.is_timed else "any", "baseline": state.design.parsed.baseline}
    return call.frame(smooths=smooths, random=random, absorbed=absorbed, parts=parts, **how)


def changed(design: Design, call: Call, scope: str) -> Call:
    """The call with the formulas of a scope, whose dots stand for this design's terms."""
    texts, options = by_part(scope, design), dict(call.options)
    for name, own in design.parts.items():
        options[part_argument(options, name)] = update_part(own, texts.get(name, "~ ."))
    return replace(call, formula=update_formula(design, texts.get("", "~ .")), options=options)


def _groups(design: Design) -> set[Any]:
    random = {(term.group, *term.column_names) for term in design.random}
    return random | {group.name for group in (*design.parsed.absorbed, design.parsed.strata) if group}


def _frame(state: FitState, text: str) -> ModelFrame:
    """The right side of a formula, evaluated on the fit's rows."""
    design = state.design
    frame = frame_like(state, replace(changed(design, state.call, text), weights=weights_on_rows(state)))
    if not _groups(frame.design) <= _groups(design):
        raise Error(
            f"The scope {text!r} has random terms, absorbed factors or strata that the model lacks, and only "
            "fixed terms are tried. Fit the model with them, and test it with fs.anova(smaller, larger)."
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
