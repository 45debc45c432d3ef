"""Expands the right side of a formula: its terms (Wilkinson and Rogers 1973), and what its bars hold.

A term is the set of its variables' numbers. A formula is refused as soon as it has too many terms.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from formulasmooth._formula.language.syntax import TOO_DEEP, Node, tokenize
from formulasmooth._formula.limits import MAX_COLUMNS, MAX_NESTING

_TERM_OPERATORS = frozenset(["+", "-", "*", "/", ":", "^", "%in%"])
_MAX_PRODUCTS = 100 * MAX_COLUMNS  # the most products of two terms to form, before repeats are removed
_QUOTED = 60  # the most characters of an expression that an error message repeats


Terms = list[frozenset[int]]
Dot = Callable[[Node], list[Node]]
BARS = ("|", "||")


def _all_variables(terms: Terms) -> frozenset[int]:
    return frozenset[int]().union(*terms)


class Expansion:
    """The terms of one right side, in R's order. A ``.`` stands for the sum of what ``dot`` gives."""

    def __init__(self, formula: str, left: Node | None, right: Node, dot: Dot = lambda _: []) -> None:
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


class Group(NamedTuple):
    """A grouping factor as written: one variable, or the combinations of several."""

    name: str
    nodes: tuple[Node, ...]
    declared: tuple[Node, ...] = ()  # those of the nodes that were written inside factor()
    slopes: tuple[tuple[str, Node], ...] = ()  # the spelling and the node of each x in an absorbed g[x]

    @property
    def spelling(self) -> str:
        return self.name + (f"[{', '.join(dict(self.slopes))}]" if self.slopes else "")

    def with_slopes(self, more: Iterable[tuple[str, Node]]) -> "Group":
        distinct = {node.key: (name, node) for name, node in (*self.slopes, *more)}
        return self._replace(slopes=tuple(distinct.values()))

    @property
    def key(self) -> frozenset[str]:
        """The same for every spelling of the group."""
        return frozenset(node.key for node in self.nodes)

    @classmethod
    def joined(cls, name: str, parts: Sequence["Group"]) -> "Group":
        nodes = tuple(node for part in parts for node in part.nodes)
        declared = tuple(node for part in parts for node in part.declared)
        return cls(name, nodes, declared).with_slopes(slope for part in parts for slope in part.slopes)

    @classmethod
    def of_strata(cls, calls: Sequence[Node], text: str) -> "Group":
        """The combinations of all the variables in these calls of ``strata()``."""
        for call in calls:
            if not call.args or any(call.keywords):
                raise call.fault("strata() takes only variables, as in strata(g) or strata(g, h).", text)
        parts = [cls(arg.spelling(text), (arg,)) for call in calls for arg in call.args]
        return cls.joined(f"strata({', '.join(part.name for part in parts)})", parts)


def is_bar(node: Node) -> bool:
    return node.kind == "chain" and node.value[0] in BARS


def split_at_bar(right: Node, text: str) -> tuple[Node, Node | None, Node | None]:
    """The terms of a right side and, after bars outside all brackets, any factors and any ``w ~ z``."""
    if not is_bar(right) or right.end < tokenize(text)[-2].end:
        return right, None, None
    terms, *factors = right.args
    stage = factors.pop() if factors[-1].value == ("~",) else None
    if len(factors) > 1 or "||" in right.value:
        message = (
            "One | comes before the absorbed factors, as in 'y ~ x | firm + year', and one before any "
            "instruments, as in 'y ~ x | firm | w ~ z'. A random term needs brackets, as in (x || g). For a "
            "logical 'or', write I(a | b)."
        )
        raise right.fault(message, text)
    return terms, factors[0] if factors else None, stage


def absorbed_groups(node: Node, text: str, dot: Sequence[Group] | None = None) -> list[Group]:
    """The factors after the bar. In an update, a ``.`` stands for ``dot``, and 0 for none."""
    if node.kind == "dot" and dot is not None:
        return list(dot)
    if (node.kind, node.value) == ("constant", 0):
        return []
    if node.kind != "chain" or node.value[0] not in "+-":
        advice = "Join absorbed factors with +, and write a:b for the combinations of two."
        return [combination(node, text, (":", "^"), advice)]
    found: dict[frozenset[str], Group] = {}
    for sign, arg in zip(("+", *node.value), node.args, strict=True):
        for group in absorbed_groups(arg, text, dot):
            if sign == "+":
                found[group.key] = found.get(group.key, group).with_slopes(group.slopes)
            else:
                found.pop(group.key, None)
    return list(found.values())


def random_groups(bar: Node, text: str) -> list[Group]:
    """The groups of a random term, in lme4's order and with its names: ``a/b`` is ``b:a`` and then ``a``."""
    if len(bar.args) > 2:
        raise bar.fault("A random term has one bar. For two groups, write (1 | a) + (1 | b).", text)
    node = bar.args[1]
    nested = node.kind == "chain" and set(node.value) == {"/"}
    advice = "A group is g, a:b or a/b. For crossed groups, write (1 | a) + (1 | b)."
    groups: list[Group] = []
    for part in node.args if nested else (node,):
        group = combination(part, text, (":",), advice)
        if groups:
            outer = f"({groups[0].name})" if len(groups[0].nodes) > 1 else groups[0].name
            group = Group.joined(f"{group.name}:{outer}", (group, groups[0]))
        groups.insert(0, group)
    return groups


def combination(node: Node, text: str, operators: tuple[str, ...], advice: str) -> Group:
    if (node.calls("factor") or node.calls("as.factor")) and node.keywords == (None,):
        return Group(node.spelling(text), node.args, node.args)  # a group is a factor already
    if node.calls("["):
        group, *slopes = node.args
        computed = any(each.calls("c") or each.kind == "chain" for each in slopes)
        if not slopes or any(node.keywords) or computed:
            message = "For an intercept and slopes in each level, write g[x] or g[x, z], with any sum in I()."
            raise node.fault(f"{message} For slopes without intercepts, add the term x:factor(g).", text)
        return combination(group, text, operators, advice).with_slopes((x.spelling(text), x) for x in slopes)
    if node.kind in ("name", "call"):
        return Group(node.spelling(text), (node,))
    if node.kind != "chain" or not set(node.value) <= set(operators):
        raise node.fault(f"{node.spelling(text)} is not a grouping factor. {advice}", text)
    parts = [combination(arg, text, operators, advice) for arg in node.args]
    return Group.joined(":".join(part.name for part in parts), parts)
