"""The formula that a fold's training rows can support."""

import numpy as np

from formulasmooth._base.arrays import Mask
from formulasmooth._formula import ModelFrame
from formulasmooth._formula.language.formula import SmoothCall
from formulasmooth._tools.inference.scope import Effect, formula_with


def formula_without(frame: ModelFrame, held: Mask) -> str | None:
    """The formula without the factors that have one level outside the held-out rows, if there are any.

    Such a factor is a constant, so ``x:g`` becomes ``x``, and ``g`` becomes the intercept.
    """
    design, values = frame.design, frame.rows.values
    constant = {factor.name for factor in design.factors if np.ptp(values[factor.name][~held]) == 0}
    if not constant:
        return None
    terms = [Effect.of(name for name in term if name not in constant) for term in design.parsed.terms]
    smooths = (_smooth_without(call, constant, design.formula) for call in design.parsed.smooths)
    return formula_with(design, terms + [Effect((), frozenset(), call) for call in smooths if call])


def _smooth_without(call: SmoothCall, constant: set[str], formula: str) -> str:
    """The smooth without these factors. A random effect of one level is no term at all."""
    if any(part.name in constant for part in call.variables):
        return ""
    if call.by is None or call.by.name not in constant:
        return call.whole.name
    options = [f"{name}={node.spelling(formula)}" for name, node in call.options]
    return f"{call.whole.node.value}({', '.join([*(part.name for part in call.variables), *options])})"
