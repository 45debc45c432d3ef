"""Terms apart from any one model, and the formulas of scopes, submodels and folds that are made of them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Error, Mask
from formulasmooth._formula import PART_ARGUMENTS, Design, ModelFrame, SmoothCall, update_formula
from formulasmooth._formula.update import as_change, part_argument, update_part
from formulasmooth._results import Fit
from formulasmooth._state import Call, FitState, TermTest

Variables = frozenset[str]


def _of_part(part: str, name: str) -> str:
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
        return cls(ordered, frozenset(_of_part(part, name) for name in ordered), part=part)

    @property
    def name(self) -> str:
        return _of_part(self.part, ":".join(self.names))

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
        name, margins = smooth.name.removeprefix(f"{part}~") + by, (_of_part(part, each) for each in parts)
        out.append(Effect((name,), frozenset(margins), call.whole.name, part))
    return out


def tidied(terms: Sequence[Effect]) -> list[Effect]:
    """The terms in R's order: by degree, with each interaction's variables as they first appear."""
    order = {name: i for i, name in enumerate(dict.fromkeys(name for term in terms for name in term.names))}
    rewritten = (term._replace(names=tuple(sorted(term.names, key=order.__getitem__))) for term in terms)
    return sorted(rewritten, key=lambda term: len(term.names))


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


def ends_of(scope: Any) -> tuple[str | None, ...]:
    """The lower and upper formulas of a scope."""
    if isinstance(scope, Mapping) and scope.keys() <= {"lower", "upper"}:
        ends = scope.get("lower"), scope.get("upper")
    else:
        ends = tuple(scope) if isinstance(scope, list | tuple) else (None, scope)
    ends = tuple(map(as_formula, ends))
    if len(ends) != 2 or not all(isinstance(end, str | None) for end in ends):
        forms = 'the largest model, such as "~ . + z", or (lower, upper) as formulas or fits'
        raise Error(f"scope must be {forms}, not {scope!r}.")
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
    errors = {"correlation": call.options.get("correlation"), "instruments": state.design.parsed.instruments}
    return call.frame(smooths=smooths, random=random, absorbed=absorbed, parts=parts, **how, **errors)


def changed(design: Design, call: Call, scope: str) -> Call:
    """The call with the formulas of a scope, whose dots stand for this design's terms."""
    texts, options = by_part(scope, design), dict(call.options)
    for name, own in design.parts.items():
        options[part_argument(options, name)] = update_part(own, texts.get(name, "~ ."))
    return replace(call, formula=update_formula(design, texts.get("", "~ .")), options=options)


def _supported(frame: ModelFrame, held: Mask) -> dict[str, str]:
    """Each part's formula without the factors that have one level outside the held-out rows, if any has.

    Such a factor is a constant, so ``x:g`` becomes ``x``, and ``g`` becomes the intercept.
    """
    whole, values, out = frame.design, frame.rows.values, {}
    constant = {factor.name for factor in whole.factors if np.ptp(values[factor.name][~held]) == 0}
    for part, design in {"": whole, **whole.parts}.items() if constant else ():
        terms = [Effect.of(name for name in term if name not in constant) for term in design.parsed.terms]
        smooths = (_smooth_without(call, constant, design.formula) for call in design.parsed.smooths)
        text = formula_with(design, terms + [Effect((), frozenset(), call) for call in smooths if call])
        out[part] = text.removeprefix(". ") if part else text
    return out


def formulas_without(frame: ModelFrame, call: Call, held: Mask) -> dict[str, str]:
    """The formulas that a fold's training rows can support, as arguments of ``update``."""
    found = _supported(frame, held)
    return {part_argument(call.options, part) or "formula": text for part, text in found.items()}


def scope_without(frame: ModelFrame, scope: str, held: Mask) -> str:
    """The same for the parts that a scope names, as a scope."""
    designs = {"": frame.design, **frame.design.parts}
    texts = {part: own.formula for part, own in designs.items()} | _supported(frame, held)
    return "; ".join(f"{part} {texts[part]}".strip() for part in by_part(scope, frame.design))


def _smooth_without(call: SmoothCall, constant: set[str], formula: str) -> str:
    """The smooth without these factors. A random effect of one level is no term at all."""
    if any(part.name in constant for part in call.variables):
        return ""
    if call.by is None or call.by.name not in constant:
        return call.whole.name
    options = [f"{name}={node.spelling(formula)}" for name, node in call.options]
    return f"{call.whole.node.value}({', '.join([*(part.name for part in call.variables), *options])})"
