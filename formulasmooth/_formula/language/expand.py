"""Expands the right side of a formula into terms, by the algebra of Wilkinson and Rogers (1973).

A term is the set of its variables' numbers. A formula is refused as soon as it has too many terms.
"""

from collections.abc import Callable, Iterable
from itertools import chain, groupby

from formulasmooth._formula.language.syntax import TOO_DEEP, Node
from formulasmooth._formula.limits import MAX_COLUMNS, MAX_NESTING

_TERM_OPERATORS = frozenset(["+", "-", "*", "/", ":", "^", "%in%"])
_MAX_PRODUCTS = 100 * MAX_COLUMNS  # the most products of two terms to form, before repeats are removed
_QUOTED = 60  # the most characters of an expression that an error message repeats


Terms = list[frozenset[int]]


def _all_variables(terms: Terms) -> frozenset[int]:
    return frozenset[int]().union(*terms)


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
        self._products = 0
        if left:
            self._variable(left)
        terms = sorted(self._expand(right, adding=True) or [], key=len)
        self.terms = [tuple(self.variables[number] for number in sorted(term)) for term in terms]

    def _variable(self, node: Node) -> Terms:
        number = self._numbers.setdefault(node.key, len(self.variables))
        if number == len(self.variables):
            self.variables.append(node)
        return [frozenset([number])]

    def _expand(self, node: Node, adding: bool) -> Terms | None:
        """The node's terms, or None if it offers no variable. ``adding`` is false after a minus sign."""
        if node.kind == "constant":
            self._constant(node, adding)
            return None
        if node.kind == "dot":
            return self._union((self._expand(part, adding) for part in self.dot(node)), node)
        if node.kind == "unary" and node.value != "!":
            terms = self._expand(node.args[0], adding == (node.value == "+"))
            return terms if node.value == "+" else None
        if node.kind != "chain" or not _TERM_OPERATORS.issuperset(node.value):
            return self._variable(node)
        if node.value[0] in "+-":
            return self._sum(node, adding)
        if node.value[0] == "^":
            return self._power(node, adding)
        if node.value == ("%in%",) and node.args[1].calls("c"):
            raise self._needs_identity(node, "Between terms, %in% means nesting.")
        return self._product(node, adding)

    def _constant(self, node: Node, adding: bool) -> None:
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

    def _sum(self, node: Node, adding: bool) -> Terms | None:
        total = None
        for sign, run in groupby(zip(("+", *node.value), node.args, strict=True), key=lambda pair: pair[0]):
            parts = (self._expand(arg, adding == (sign == "+")) for _, arg in run)
            if sign == "+":
                total = self._union(chain([total], parts), node)
            elif (removed := set(self._union(parts, node) or [])) and total:
                total = [term for term in total if term not in removed]
        return total

    def _product(self, node: Node, adding: bool) -> Terms:
        if any(arg.kind == "constant" and not isinstance(arg.value, str) for arg in node.args):
            raise self._needs_identity(node, f"Between terms, {node.value[0]} is not arithmetic.")
        if len(node.value) > MAX_NESTING:
            raise node.fault(TOO_DEEP, self.formula)
        sides = [terms for arg in node.args if (terms := self._expand(arg, adding)) is not None]
        if len(sides) < len(node.args):
            if node.dots():
                message = f"One side of {node.value[0]} has no terms, as the . stands for none. Use +."
                raise node.fault(message, self.formula)
            raise self._needs_identity(node, f"One side of {node.value[0]} has no terms.")
        left, *others = sides
        for operator, right in zip(node.value, others, strict=True):
            if operator == "%in%":
                left = self._cross(left, [_all_variables(right)], node)
            elif operator == "/":
                left = self._distinct(left + self._cross([_all_variables(left)], right, node), node)
            else:
                margins = left + right if operator == "*" else []
                left = self._distinct(margins + self._cross(left, right, node), node)
        return left

    def _power(self, node: Node, adding: bool) -> Terms | None:
        base, exponent = node.args
        power = exponent.value if exponent.kind == "constant" else None
        whole = isinstance(power, float) and power >= 1 and power.is_integer()
        terms = None if base.kind == "constant" else self._expand(base, adding)
        if not (whole and (terms is not None or base.dots())):
            raise self._needs_identity(node, "Between terms, ^ crosses terms up to a whole number of times.")
        if not terms:
            return terms
        variables, crossed = _all_variables(terms), terms
        if len(variables) == 1 and not base.dots():
            self.powers.append((self.variables[min(variables)], node))
        for _ in range(min(int(exponent.value), len(variables), len(terms)) - 1):
            crossed = self._cross(crossed, terms, node)
        return crossed

    def _union(self, parts: Iterable[Terms | None], node: Node) -> Terms | None:
        present = [terms for terms in parts if terms is not None]
        return self._distinct(chain(*present), node) if present else None

    def _cross(self, left: Terms, right: Terms, node: Node) -> Terms:
        """The interaction of each term on the left with each term on the right."""
        self._products += len(left) * len(right)
        return self._distinct((a | b for a in left for b in right), node)

    def _distinct(self, terms: Iterable[frozenset[int]], node: Node) -> Terms:
        """The terms without repeats, unless there are too many."""
        found: dict[frozenset[int], None] = {}
        for term in terms:
            found[term] = None
            if len(found) > MAX_COLUMNS or self._products > _MAX_PRODUCTS:
                message = (
                    f"{node.spelling(self.formula)[:_QUOTED]} expands to more than {MAX_COLUMNS:,} terms, "
                    f"and a model may have {MAX_COLUMNS:,} columns. "
                    "Use fewer variables or interactions of lower order."
                )
                raise node.fault(message, self.formula)
        return list(found)

    def _needs_identity(self, node: Node, reason: str) -> Exception:
        return node.fault(f"{reason} To compute it, write I({node.spelling(self.formula)}).", self.formula)
