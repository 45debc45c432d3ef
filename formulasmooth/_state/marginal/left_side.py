"""Undoes the transformation on the left side of a formula, one function at a time from the outside."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from formulasmooth._base import Error, Vector, listing, warn
from formulasmooth._formula import Evaluator, Factor, Node
from formulasmooth._formula.functions.operators import BINARY
from formulasmooth._formula.values import PER_ROW
from formulasmooth._state.fit import RegressionState


class InverseFunction(NamedTuple):
    """The inverse of one monotone function, and its slope. The function's values lie from low to high."""

    value: Callable[[Vector], Vector]
    slope: Callable[[Vector], Vector]
    low: float = -np.inf
    high: float = np.inf


def _linear(scale: Any, shift: Any = 0.0) -> InverseFunction:
    """The inverse of ``scale * y + shift``."""
    return InverseFunction(lambda v: (v - shift) / scale, lambda v: np.ones_like(v) / scale)


def _power(p: float, y: Vector) -> list[InverseFunction] | None:
    """The inverse of ``y**p`` on the side of zero where the data lie. With both signs, p must be odd."""
    root = InverseFunction(lambda v: np.abs(v) ** (1 / p), lambda v: np.abs(v) ** (1 / p - 1) / p, low=0)
    if p > 0 and p % 2 == 1:
        return [InverseFunction(lambda v: np.sign(v) * root.value(v), root.slope)]
    if p == 0 or y.min() < 0 < y.max():
        return None
    return [_linear((-1) ** p), root, _linear(-1)] if y.min() < 0 else [root]


EXP, LOG = InverseFunction(np.exp, np.exp), InverseFunction(np.log, np.reciprocal, low=0)
INVERSES = {
    **{name: [] for name in ("I", "as.numeric", "as.double")},
    **{name: [EXP] for name in ("log", "logb")},
    **{name: [InverseFunction(np.sin, np.cos, -np.pi / 2, np.pi / 2)] for name in ("asin", "arcsin")},
    **{name: [InverseFunction(np.sinh, np.cosh)] for name in ("asinh", "arcsinh")},
    **{name: [InverseFunction(np.tanh, lambda v: np.cosh(v) ** -2)] for name in ("atanh", "arctanh")},
    "log2": [_linear(1 / np.log(2)), EXP],
    "log10": [_linear(1 / np.log(10)), EXP],
    "log1p": [InverseFunction(np.expm1, np.exp)],
    "exp": [LOG],
    "cbrt": [InverseFunction(lambda v: v**3, lambda v: 3 * v**2)],
    "qlogis": [InverseFunction(expit, lambda v: expit(v) * expit(-v))],
    "qnorm": [InverseFunction(ndtr, lambda v: np.exp(-(v**2) / 2) / np.sqrt(2 * np.pi))],
}
POWERS = {"sqrt": 0.5, "square": 2.0, "reciprocal": -1.0}
STANDARDISING = ("scale", "center", "standardize")


class LeftSide(NamedTuple):
    """The response inside the left side, and the inverses that lead to it, in order."""

    response: str
    inverses: list[InverseFunction]

    def undone(self, columns: dict[str, Vector], index: pd.Index) -> dict[str, Vector]:
        """An estimate, its error by the delta method, and its limits, on the scale of the response."""
        estimate, error, *limits = columns.values()
        with np.errstate(all="ignore"):
            for value, slope, low, high in self.inverses:
                estimate = np.where((estimate < low) | (estimate > high), np.nan, estimate)
                estimate, error = value(estimate), error * np.abs(slope(estimate))
                limits = [value(np.clip(limit, low, high)) for limit in limits]
        if (lost := np.isnan(estimate) & ~np.isnan(columns["fit"])).any():
            warn(
                f"The mean is NaN for {listing(index[lost])}, where no value of {self.response} gives the "
                "fitted left side. Leave type out to see the means on the scale of the fit."
            )
        found = estimate, error, np.minimum(*limits), np.maximum(*limits)
        return {name: np.where(lost, np.nan, each) for name, each in zip(columns, found, strict=True)}


def left_side(state: RegressionState) -> LeftSide:
    """How to undo the left side. An expression of several columns, as in ``log(y / n)``, is one response."""
    design, kept = state.design, state.frame.rows.kept
    assert design.parsed.response
    node, inverses = design.parsed.response.node, list[InverseFunction]()
    evaluator = design.evaluator(design.with_env_columns(state.call.table))
    with np.errstate(all="ignore"):
        while found := _outermost(node, evaluator, slice(None) if kept is None else kept):
            node, inverses = found[0], inverses + found[1]
        is_condition = isinstance(evaluator(node), Factor)
    arithmetic = all(part.kind != "call" and "^" not in str(part.value) for part in node.walk())
    several = bool(inverses) and arithmetic and len(evaluator.columns_in(node)) > 1
    # The mean of a binomial response or of a condition is a probability, whatever its expression.
    probability = not inverses and (state.family.is_proportion or is_condition)
    if not (node.kind == "name" or several or probability):
        raise Error(
            f'type="response" cannot undo {node.spelling(design.formula)} on the left side. It undoes '
            "logarithms, roots, powers, reciprocals, shifts and scales of one column, where they are "
            "one-to-one on the data. Leave type out to keep the left side as written."
        )
    return LeftSide(node.spelling(design.formula), inverses)


def _outermost(node: Node, evaluator: Evaluator, kept: Any) -> tuple[Node, list[InverseFunction]] | None:
    """The node's one argument that varies, and the inverses that give it. None if there are no such."""
    values = [evaluator(arg) for arg in node.args]
    varying = [at for at, value in enumerate(values) if isinstance(value, PER_ROW)]
    if len(varying) != 1 or not isinstance(values[at := varying[0]], np.ndarray):
        return None
    inverses = None
    if node.kind == "unary":
        inverses = {"+": [], "-": [_linear(-1)]}.get(node.value)
    elif node.kind == "chain":
        inverses = _of_chain(node.value, values, at, kept)
    elif not callable(evaluator.env.get(node.value)):
        name, y = node.value.removeprefix("np."), values[at][kept]
        inverses = _power(POWERS[name], y) if name in POWERS else INVERSES.get(name)
        if name == "power":
            inverses = _of_chain("^", values, at, kept)
        elif name in STANDARDISING:
            origin, unit = evaluator.learnt.calls[node.key][0].args
            inverses = [_linear(1 / unit, -origin / unit)]
        elif name in ("log", "logb") and len(values) == 2:
            is_base = node.keywords[at] == "base" or (at == 1 and node.keywords[0] != "base")
            inverses = None if is_base else [_linear(1 / np.log(values[1 - at])), EXP]
    return None if inverses is None else (node.args[at], inverses)


def _of_chain(operators: Any, values: list[Any], at: int, kept: Any) -> list[InverseFunction] | None:
    """The inverses of a chain such as ``2 * y / 3``, which is evaluated from the left."""
    inverses: list[InverseFunction] = []
    left = values[0]
    for place, (operator, right) in enumerate(zip(operators, values[1:], strict=True), start=1):
        if place >= at:
            found = _of_operator(operator, left, right, kept)
            if found is None:
                return None
            inverses = found + inverses
        left = BINARY[operator](left, right)
    return inverses


def _of_operator(operator: str, left: Any, right: Any, kept: Any) -> list[InverseFunction] | None:
    """The inverses of an operation on a column and a constant, in either order."""
    column_first = isinstance(left, PER_ROW)
    y, c = (left, right) if column_first else (right, left)
    if not (isinstance(y, np.ndarray) and isinstance(c, float)):
        return None
    if operator == "+":
        return [_linear(1, c)]
    if operator == "-":
        return [_linear(1, -c) if column_first else _linear(-1, c)]
    if operator == "^" and column_first:
        return _power(c, y[kept])
    if operator == "^":
        return [LOG, _linear(np.log(c))] if 0 < c != 1 else None
    if operator not in ("*", "/") or c == 0:
        return None
    if operator == "*" or column_first:
        return [_linear(c if operator == "*" else 1 / c)]
    reciprocal = _power(-1, y[kept])
    return reciprocal and [_linear(c), *reciprocal]
