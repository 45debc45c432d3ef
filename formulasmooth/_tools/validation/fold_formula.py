"""The formula that a fold's training rows can support."""

import numpy as np

from formulasmooth._base import Mask
from formulasmooth._formula import ModelFrame, part_argument
from formulasmooth._formula.language.formula import SmoothCall
from formulasmooth._state import Call
from formulasmooth._tools.inference.scope import Effect, by_part, formula_with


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
    """Those formulas, as arguments of ``update``."""
    found = _supported(frame, held)
    return {part_argument(call.options, part) or "formula": text for part, text in found.items()}


def scope_without(frame: ModelFrame, scope: str, held: Mask) -> str:
    """Those of the parts that a scope names, as a scope."""
    design = frame.design
    texts = {"": design.formula} | {part: own.formula for part, own in design.parts.items()}
    texts |= _supported(frame, held)
    return "; ".join(f"{part} {texts[part]}".strip() for part in by_part(scope, design))


def _smooth_without(call: SmoothCall, constant: set[str], formula: str) -> str:
    """The smooth without these factors. A random effect of one level is no term at all."""
    if any(part.name in constant for part in call.variables):
        return ""
    if call.by is None or call.by.name not in constant:
        return call.whole.name
    options = [f"{name}={node.spelling(formula)}" for name, node in call.options]
    return f"{call.whole.node.value}({', '.join([*(part.name for part in call.variables), *options])})"
