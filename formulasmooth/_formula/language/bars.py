"""Reads a formula's bars: random terms, ``(x | g)``, absorbed factors, ``| firm``, and ``| w ~ z``."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from formulasmooth._formula.language.syntax import Node, tokenize

BARS = ("|", "||")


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
        if (
            not slopes
            or any(node.keywords)
            or any(each.calls("c") or each.kind == "chain" for each in slopes)
        ):
            message = "For an intercept and slopes in each level, write g[x] or g[x, z], with any sum in I()."
            raise node.fault(f"{message} For slopes without intercepts, add the term x:factor(g).", text)
        return combination(group, text, operators, advice).with_slopes((x.spelling(text), x) for x in slopes)
    if node.kind in ("name", "call"):
        return Group(node.spelling(text), (node,))
    if node.kind != "chain" or not set(node.value) <= set(operators):
        raise node.fault(f"{node.spelling(text)} is not a grouping factor. {advice}", text)
    parts = [combination(arg, text, operators, advice) for arg in node.args]
    return Group.joined(":".join(part.name for part in parts), parts)
