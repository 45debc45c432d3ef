"""Expands the right side of a formula into terms.

Each variable becomes a placeholder, and patsy does the algebra on those. The terms are counted on the
way, so that a formula with too many is refused before any is made.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from math import comb
from typing import Any, NamedTuple

from patsy.desc import Evaluator, IntermediateExpr, Term
from patsy.parse_formula import parse_formula

from formulasmooth._formula.language.syntax import TOO_DEEP, Node
from formulasmooth._formula.limits import MAX_COLUMNS, MAX_NESTING

_TERM_OPERATORS = frozenset(["+", "-", "*", "/", ":", "^", "%in%"])
_MAX_PRODUCTS = 100 * MAX_COLUMNS  # the most products of two terms to form, before repeats are removed
_QUOTED = 60  # the most characters of an expression that an error message repeats


class Piece(NamedTuple):
    """Part of the rewritten formula. ``size`` and ``degree`` are upper bounds on its terms."""

    text: str
    variables: frozenset[int]
    size: int
    degree: int
    depth: int = 0


_NOTHING = Piece("", frozenset(), 0, 0)


def _subsets(size: int, most: int) -> int:
    """The number of subsets with 1 to ``most`` of ``size`` items. Counting stops past the limit."""
    total = 0
    for k in range(1, min(size, most) + 1):
        total += comb(size, k)
        if total > _MAX_PRODUCTS:
            break
    return total


def _balanced(texts: Sequence[str], operator: str) -> str:
    """Join the texts as a balanced tree, since patsy's recursion overflows near 500 operators in a row."""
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
    return _piece(text, pieces, sum(piece.size for piece in pieces), max(piece.degree for piece in pieces))


def _product_of_all(piece: Piece) -> Piece:
    text = _balanced([f"v{number}" for number in sorted(piece.variables)], ":")
    return Piece(text, piece.variables, 1, len(piece.variables), piece.depth)


def _has_dot(node: Node) -> bool:
    return any(part.kind == "dot" for part in node.walk())


def _placeholder(_: Evaluator, tree: Any) -> IntermediateExpr:
    return IntermediateExpr(False, None, False, [Term([int(tree.token.extra[1:])])])


def _crossed(algebra: Evaluator, tree: Any) -> IntermediateExpr:
    """Expand a power in R's order of terms, which differs from patsy's. Terms are keyed by bit masks."""
    base = algebra.eval(tree.args[0]).terms
    numbers = list({number for term in base for number in term.factors})
    bits = {number: 1 << place for place, number in enumerate(numbers)}
    factors = {sum(bits[number] for number in term.factors): term.factors for term in base}
    terms = factors
    for _ in range(int(tree.args[1].token.extra) - 1):
        lower, terms = terms, {}
        for left, own in lower.items():
            for right, more in factors.items():
                if left | right not in terms:
                    terms[left | right] = lower.get(left | right) or own + more
    return IntermediateExpr(False, None, False, list(map(Term, terms.values())))


def _expanded(text: str) -> list[list[int]]:
    """The variables' numbers in each term."""
    algebra = Evaluator()
    algebra.add_op("PYTHON_EXPR", 0, _placeholder)
    algebra.add_op("**", 2, _crossed)
    return [sorted(term.factors) for term in algebra.eval(parse_formula(text).args[0]).terms]


class Expansion:
    """The terms of one right side, in R's order. A ``.`` stands for the sum of what ``dot`` gives."""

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
        numbered = _expanded(text) if text else []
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
            return self._checked(_union([self._rewrite(part, adding) for part in self.dot(node)]), node)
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
            if _has_dot(node):
                message = f"One side of {node.value[0]} has no terms, as the . stands for none. Use +."
                raise node.fault(message, self.formula)
            raise self._needs_identity(node, f"One side of {node.value[0]} has no terms.")
        for operator, right in zip(node.value, others, strict=True):
            if operator == "%in%":
                operator, right = ":", _product_of_all(right)
            products, degree = left.size * right.size, left.degree + right.degree
            count = products
            if operator == "*":
                count += left.size + right.size
            elif operator == "/":
                count, degree = left.size + right.size, len(left.variables) + right.degree
            piece = _piece(f"({left.text}{operator}{right.text})", [left, right], count, degree)
            left = self._checked(piece, node, count)
        return left

    def _power(self, node: Node, adding: bool) -> Piece:
        base, exponent = node.args
        power = exponent.value if exponent.kind == "constant" else None
        whole = isinstance(power, float) and power >= 1 and power.is_integer()
        piece = _NOTHING if base.kind == "constant" else self._rewrite(base, adding)
        if not (whole and (piece.text or _has_dot(base))):
            raise self._needs_identity(node, "Between terms, ^ crosses terms up to a whole number of times.")
        if not piece.text:
            return piece
        if len(piece.variables) == 1 and not _has_dot(base):
            self.powers.append((self.variables[min(piece.variables)], node))
        times = min(int(exponent.value), len(piece.variables), piece.size)
        crossed = _piece("", [piece], _subsets(piece.size, times), times * piece.degree)
        self._checked(crossed, node, piece.size * min(crossed.size, _subsets(piece.size, times - 1)))
        return crossed._replace(text=f"({piece.text}**{times})")

    def _checked(self, piece: Piece, node: Node, products: int = 0) -> Piece:
        if piece.size > MAX_COLUMNS or products > _MAX_PRODUCTS:
            message = (
                f"{node.spelling(self.formula)[:_QUOTED]} expands to more than {MAX_COLUMNS:,} terms, and a "
                f"model may have {MAX_COLUMNS:,} columns. Use fewer variables or interactions of lower order."
            )
            raise node.fault(message, self.formula)
        if piece.depth > MAX_NESTING + 1:
            raise node.fault(TOO_DEEP, self.formula)
        return piece

    def _needs_identity(self, node: Node, reason: str) -> Exception:
        return node.fault(f"{reason} To compute it, write I({node.spelling(self.formula)}).", self.formula)
