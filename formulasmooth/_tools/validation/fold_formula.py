"""The formula that a fold's training rows can support."""

import numpy as np

from formulasmooth._base.arrays import Mask
from formulasmooth._formula import ModelFrame
from formulasmooth._tools.inference.scope import Effect


def formula_without(frame: ModelFrame, held: Mask) -> str | None:
    """The formula without the factors that have one level outside the held-out rows, if there are any.

    Such a factor is a constant, so ``x:g`` becomes ``x``, and ``g`` becomes the intercept.
    """
    design, values = frame.design, frame.rows.values
    constant = {factor.name for factor in design.factors if np.ptp(values[factor.name][~held]) == 0}
    if not constant:
        return None
    terms = [Effect.of(name for name in term if name not in constant).text for term in design.parsed.terms]
    smooths = [
        f"s({smooth.variable}{f', k={smooth.k}' if smooth.k else ''})"
        if smooth.by in constant
        else call.whole.name
        for smooth, call in zip(design.smooths, design.parsed.smooths, strict=True)
    ]
    intercept = str(int(design.intercept or "" in terms))
    return f". ~ {' + '.join([intercept, *filter(None, terms), *smooths, *design.offsets])}"
