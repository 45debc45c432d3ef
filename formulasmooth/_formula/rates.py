"""Exact derivatives of a formula in one data column, by the chain rule over its expressions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtri

from formulasmooth._base import Matrix, Vector
from formulasmooth._formula.design import DesignRows
from formulasmooth._formula.evaluate import Evaluator
from formulasmooth._formula.functions.operators import BINARY
from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.values import PER_ROW, Basis, Factor, numbers

Reader = Callable[[Any], Matrix]  # gives a block of rows


def _density(z: Vector) -> Vector:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)


DERIVATIVES: dict[str, Callable[[Vector], Any]] = {
    **dict.fromkeys(["I", "offset", "as.numeric", "as.double"], np.ones_like),
    **dict.fromkeys(["log", "logb"], np.reciprocal),
    **dict.fromkeys(["exp", "expm1"], np.exp),
    **dict.fromkeys(["asin", "arcsin"], lambda x: 1 / np.sqrt((1 - x) * (1 + x))),
    **dict.fromkeys(["atan", "arctan"], lambda x: 1 / (1 + x**2)),
    **dict.fromkeys(["asinh", "arcsinh"], lambda x: 1 / np.hypot(1, x)),
    "log2": lambda x: 1 / (x * np.log(2)),
    "log10": lambda x: 1 / (x * np.log(10)),
    "log1p": lambda x: 1 / (1 + x),
    "sqrt": lambda x: 0.5 / np.sqrt(x),
    "cbrt": lambda x: 1 / (3 * np.cbrt(x) ** 2),
    "square": lambda x: 2 * x,
    "abs": np.sign,
    "sin": np.cos,
    "cos": lambda x: -np.sin(x),
    "tanh": lambda x: np.cosh(x) ** -2,
    "plogis": lambda x: expit(x) * expit(-x),
    "qlogis": lambda p: 1 / (p * (1 - p)),
    "pnorm": _density,
    "qnorm": lambda p: 1 / _density(ndtri(p)),
}
# Each operator's partial derivatives in its left and right sides.
PARTIALS: dict[str, tuple[Callable[[Any, Any], Any], ...]] = {
    "+": (lambda a, b: 1.0, lambda a, b: 1.0),
    "-": (lambda a, b: 1.0, lambda a, b: -1.0),
    "*": (lambda a, b: b, lambda a, b: a),
    "/": (lambda a, b: 1 / b, lambda a, b: -a / b / b),
    "^": (
        lambda a, b: np.where(b == 0, 0, b * a ** (b - 1)),
        lambda a, b: np.where(a == 0, 0, a**b * np.log(a)),
    ),
}


class Rates:
    """Gives an expression's derivative in a column, with the shape of its value, or 0 if it has none.

    ``by_steps`` gives that of an expression for which there is no rule here, such as a function from ``env``.
    """

    def __init__(self, evaluator: Evaluator, column: str, by_steps: Callable[[Node], Any]) -> None:
        self.evaluator, self.column, self.by_steps = evaluator, column, by_steps

    def __call__(self, node: Node) -> Any:
        if not self._moves(node):
            return 0.0
        if node.kind == "name":
            return np.ones(self.evaluator.n)
        if node.kind == "unary" and node.value in "+-":
            return self(node.args[0]) * (-1 if node.value == "-" else 1)
        rate = self._of_chain(node) if node.kind == "chain" else self._of_call(node)
        return self.by_steps(node) if rate is None else rate

    def _moves(self, node: Node) -> bool:
        """Whether the expression changes with the column. What was learnt, such as ``mean(x)``, does not."""
        if node.kind == "name":
            return node.value == self.column
        if node.key in self.evaluator.learnt.calls:
            transform, taken = self.evaluator.learnt.calls[node.key]
            return callable(transform) and any(self._moves(node.args[at]) for at in taken)
        return any(map(self._moves, node.args))

    def _of_chain(self, node: Node) -> Any:
        if not PARTIALS.keys() >= set(node.value):
            return None
        values = list(map(self.evaluator, node.args))
        if any(isinstance(value, Basis) for value in values):
            return None
        left, rate = values[0], self(node.args[0])
        for operator, arg, right in zip(node.value, node.args[1:], values[1:], strict=True):
            sides = zip(PARTIALS[operator], (rate, self(arg)), strict=True)
            pair = numbers(left), numbers(right)
            rate = sum(_chained(rule(*pair), own) for rule, own in sides if np.ndim(own))
            left = BINARY[operator](left, right)
        return rate

    def _of_call(self, node: Node) -> Any:
        if node.kind != "call" or callable(self.evaluator.env.get(node.value)):
            return None
        name, values = node.value.removeprefix("np."), list(map(self.evaluator, node.args))
        varying = [at for at, value in enumerate(values) if isinstance(value, PER_ROW)]
        if len(varying) > 1 or isinstance(values[varying[0]], Factor):
            return None
        x, slope = numbers(values[varying[0]]), None
        if name in OF_LEARNT:
            slope = OF_LEARNT[name](self.evaluator.learnt.calls[node.key][0], x)
        elif name in DERIVATIVES and len(values) == 1:
            slope = DERIVATIVES[name](x)
        elif name in ("log", "logb") and varying == [0] and node.keywords[0] != "base":
            slope = 1 / (x * np.log(values[1]))
        return None if slope is None else _chained(slope, self(node.args[varying[0]]))


def _chained(slope: Any, rate: Any) -> Any:
    """The chain rule. Where the argument is still, so is the function, even if its slope is infinite."""
    if np.ndim(slope) > np.ndim(rate) == 1:
        rate = rate[:, None]
    product = slope * rate
    return product if np.isfinite(product).all() else np.where(rate == 0, 0.0, product)


def _of_scale(transform: Any, x: Vector) -> Any:
    _, unit = transform.args
    return 1 / unit


def _of_poly(transform: Any, x: Vector) -> Any:
    """For orthogonal polynomials, this differentiates their three-term recurrence."""
    degree, recurrences = transform.args
    if recurrences is None:
        slopes = np.arange(1, degree + 1) * np.vander(x, degree, increasing=True)
    else:
        (r,) = recurrences
        u, p = (x - r.centre) / r.unit, r.columns(x)
        slopes = np.zeros_like(p)
        for k, a in enumerate(r.a):
            slopes[:, k + 1] = (p[:, k] + (u - a) * slopes[:, k] - r.b[k] * slopes[:, k - 1]) / r.b[k + 1]
        slopes = slopes[:, 1:] / (r.unit * np.sqrt(r.n))
    return slopes if degree > 1 else slopes[:, 0]


def _of_spline(transform: Any, x: Vector) -> Any:
    """The slope is a spline of one degree less, whose coefficients are divided differences (de Boor 1978)."""
    ends, inner, degree, coefficients, natural = transform.args
    if degree == 1:  # It has corners, where steps give the mean of the two slopes.
        return None
    knots = np.r_[np.full(degree, ends[0]), inner, np.full(degree, ends[1])]
    widths = knots[degree:] - knots[:-degree]
    differences = degree * np.diff(coefficients, axis=0) / np.where(widths > 0, widths, np.inf)[:, None]
    within = x.clip(*ends) if natural else x
    return numbers(transform.func(ends, inner, degree - 1, differences, False, within))


OF_LEARNT = {
    **dict.fromkeys(["scale", "center", "standardize"], _of_scale),
    **dict.fromkeys(["poly", "polym"], _of_poly),
    **dict.fromkeys(["bs", "ns"], _of_spline),
}


def linear_rates(
    reader: Callable[[DesignRows], Reader], rows: DesignRows, rates: Mapping[str, Any]
) -> Reader:
    """The derivative of what ``reader`` gives, if these variables change at these rates.

    A term is linear in each of its variables. So the product rule puts the rate in place of each in turn, and
    taking away the term with zero there removes whatever does not have the variable.
    """
    apart = any(len(term.variables & rates.keys()) > 1 for term in rows.design.all_terms)
    pairs = []
    for names in [[name] for name in rates] if apart else [list(rates)]:
        versions = {name: rates[name] for name in names}, {name: np.zeros_like(rates[name]) for name in names}
        pairs.append([reader(replace(rows, values=rows.values | version)) for version in versions])

    def read(block: Any) -> Matrix:
        first, *others = (moving(block) - still(block) for moving, still in pairs)
        return sum(others, first)

    return read
