"""Expands the right side of a formula into terms.

Each variable becomes a placeholder, and patsy does the algebra on those. The terms are counted on the
way, so that a formula with too many is refused before any is made.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import comb
from typing import NamedTuple

from patsy import ModelDesc

from formulasmooth._formula.limits import MAX_COLUMNS, MAX_NESTING
from formulasmooth._formula.syntax import TOO_DEEP, Node

_TERM_OPERATORS = frozenset(["+", "-", "*", "/", ":", "^", "%in%"])
_MAX_PRODUCTS = 100 * MAX_COLUMNS  # of pairs of terms, before repeats are removed
_MAX_TEXT = 20 * MAX_COLUMNS


class Piece(NamedTuple):
    """Part of the rewritten formula. ``count`` and ``degree`` are upper bounds on its terms."""

    text: str
    variables: frozenset[int]
    count: int
    degree: int
    depth: int = 0


_NOTHING = Piece("", frozenset(), 0, 0)


def _subsets(size: int, most: int) -> int:
    """How many sets of 1 to ``most`` things can be made from ``size``. Stops counting past the limit."""
    total = 0
    for k in range(1, min(size, most) + 1):
        total += comb(size, k)
        if total > _MAX_PRODUCTS:
            break
    return total


def _balanced(texts: Sequence[str], operator: str) -> str:
    # patsy recurses once for each operator in a row, and overflows near 500.
    if len(texts) == 1:
        return texts[0]
    half = len(texts) // 2
    return f"({_balanced(texts[:half], operator)}{operator}{_balanced(texts[half:], operator)})"


def _piece(text: str, parts: Sequence[Piece], count: int, degree: int) -> Piece:
    variables = frozenset[int]().union(*(part.variables for part in parts))
    degree = min(degree, len(variables))
    depth = 1 + max(part.depth for part in parts)
    return Piece(text, variables, min(count, _subsets(len(variables), degree)), degree, depth)


def _union(pieces: Sequence[Piece]) -> Piece:
    pieces = [piece for piece in pieces if piece.text]
    if len(pieces) < 2:
        return pieces[0] if pieces else _NOTHING
    text = _balanced([piece.text for piece in pieces], "+")
    return _piece(text, pieces, sum(piece.count for piece in pieces), max(piece.degree for piece in pieces))


def _product_of_all(piece: Piece) -> Piece:
    text = _balanced([f"v{number}" for number in sorted(piece.variables)], ":")
    return Piece(text, piece.variables, 1, len(piece.variables), piece.depth)


class Expansion:
    """The terms of one right side, in R's order. ``dot`` gives the variables that a ``.`` stands for."""

    def __init__(
        self, formula: str, left: Node | None, right: Node, dot: Callable[[Node], list[Node]]
    ) -> None:
        self.formula, self.dot = formula, dot
        self.intercept = True
        self.variables: list[Node] = []  # in order of first appearance, which orders those within a term
        self.powers: list[tuple[Node, Node]] = []  # each x^2 on a lone variable: x, and the whole
        self._numbers: dict[str, int] = {}
        if left:
            self._variable(left)
        text = self._rewrite(right, adding=True).text
        expanded = ModelDesc.from_formula(f"0+{text}").rhs_termlist if text else []
        numbered = [sorted(int(factor.code[1:]) for factor in term.factors) for term in expanded]
        self.terms = [tuple(self.variables[number] for number in term) for term in sorted(numbered, key=len)]

    def _variable(self, node: Node) -> Piece:
        number = self._numbers.setdefault(node.key, len(self.variables))
        if number == len(self.variables):
            self.variables.append(node)
        return Piece(f"v{number}", frozenset([number]), 1, 1)

    def _rewrite(self, node: Node, adding: bool) -> Piece:
        if node.kind == "constant":
            return self._constant(node, adding)
        if node.kind == "dot":
            return self._checked(_union([self._variable(column) for column in self.dot(node)]), node)
        if node.kind == "unary" and node.value != "!":
            piece = self._rewrite(node.args[0], adding == (node.value == "+"))
            return piece if node.value == "+" else _NOTHING
        if node.kind == "chain" and node.value[0] == "|":
            message = (
                "Random effects and | between terms are not supported. For a logical 'or', write I(a | b)."
            )
            raise node.fault(message, self.formula)
        if node.kind != "chain" or not _TERM_OPERATORS.issuperset(node.value):
            return self._variable(node)
        if node.value[0] in "+-":
            return self._sum(node, adding)
        if node.value[0] == "^":
            return self._power(node, adding)
        if node.value == ("%in%",) and node.args[1].calls("c"):
            raise self._needs_identity(node, "Between terms, %in% means nesting.")
        return self._product(node, adding)

    def _constant(self, node: Node, adding: bool) -> Piece:
        if isinstance(node.value, str):
            message = f"Text in quotes is not a term. For a column, use back-ticks: `{node.value}`."
            raise node.fault(message, self.formula)
        if node.value not in (0, 1):
            message = (
                "The only numbers that are terms are 0 and 1, for the intercept. "
                "Put arithmetic inside I(), and a column named by a number in `back-ticks`."
            )
            raise node.fault(message, self.formula)
        self.intercept = adding == (node.value == 1)
        return _NOTHING

    def _sum(self, node: Node, adding: bool) -> Piece:
        total = _NOTHING
        for sign, run in groupby(zip(("+", *node.value), node.args, strict=True), key=lambda pair: pair[0]):
            pieces = [self._rewrite(arg, adding == (sign == "+")) for _, arg in run]
            if sign == "+":
                total = _union([total, *pieces])
            elif total.text and (removed := _union(pieces)).text:
                depth = 1 + max(total.depth, self._checked(removed, node).depth)
                total = total._replace(text=f"({total.text}-{removed.text})", depth=depth)
            self._checked(total, node)
        return total

    def _product(self, node: Node, adding: bool) -> Piece:
        if any(arg.kind == "constant" and not isinstance(arg.value, str) for arg in node.args):
            raise self._needs_identity(node, f"Between terms, {node.value[0]} is not arithmetic.")
        left, *others = (self._rewrite(arg, adding) for arg in node.args)
        if not all(piece.text for piece in (left, *others)):
            raise self._needs_identity(node, f"One side of {node.value[0]} has no terms.")
        for operator, right in zip(node.value, others, strict=True):
            if operator == "%in%":
                operator, right = ":", _product_of_all(right)
            products, degree = left.count * right.count, left.degree + right.degree
            count = products
            if operator == "*":
                count += left.count + right.count
            elif operator == "/":
                count, degree = left.count + right.count, len(left.variables) + right.degree
            piece = _piece(f"({left.text}{operator}{right.text})", [left, right], count, degree)
            left = self._checked(piece, node, count)
        return left

    def _power(self, node: Node, adding: bool) -> Piece:
        base, exponent = node.args
        power = exponent.value if exponent.kind == "constant" else None
        whole = isinstance(power, float) and power >= 1 and power.is_integer()
        if not whole or base.kind == "constant" or not (piece := self._rewrite(base, adding)).text:
            raise self._needs_identity(node, "Between terms, ^ crosses terms up to a whole number of times.")
        if len(piece.variables) == 1 and all(part.kind != "dot" for part in base.walk()):
            self.powers.append((self.variables[min(piece.variables)], node))
        times = min(int(exponent.value), len(piece.variables), piece.count)
        crossed = _piece("", [piece], _subsets(piece.count, times), times * piece.degree)
        self._checked(crossed, node, piece.count * min(crossed.count, _subsets(piece.count, times - 1)))
        if times * len(piece.text) > _MAX_TEXT:
            raise node.fault("This power is too large to expand. Use a lower one.", self.formula)
        # patsy's ** gives the same terms as repeated crossing, but not in R's order.
        return crossed._replace(text=f"({':'.join([piece.text] * times)})")

    def _checked(self, piece: Piece, node: Node, products: int = 0) -> Piece:
        if piece.count > MAX_COLUMNS or products > _MAX_PRODUCTS:
            message = (
                f"{node.spelling(self.formula)[:60]} expands to more than {MAX_COLUMNS:,} terms, and a model "
                f"may have {MAX_COLUMNS:,} columns. Use fewer variables or interactions of lower order."
            )
            raise node.fault(message, self.formula)
        if piece.depth > MAX_NESTING + 1:
            raise node.fault(TOO_DEEP, self.formula)
        return piece

    def _needs_identity(self, node: Node, reason: str) -> Exception:
        return node.fault(f"{reason} To compute it, write I({node.spelling(self.formula)}).", self.formula)
