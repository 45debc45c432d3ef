"""Reads the bars of a formula: lme4's random terms, ``(x | g)``, and absorbed factors, ``y ~ x | firm``."""

from collections.abc import Sequence
from typing import NamedTuple

from formulasmooth._formula.language.syntax import Node
from formulasmooth._formula.language.tokens import tokenize

BARS = ("|", "||")


class Group(NamedTuple):
    """A grouping factor as written: one variable, or the combinations of several."""

    name: str
    nodes: tuple[Node, ...]
    declared: tuple[Node, ...] = ()  # those of the nodes that were written inside factor()

    @property
    def key(self) -> frozenset[str]:
        """The same for every spelling of the group."""
        return frozenset(node.key for node in self.nodes)

    @classmethod
    def joined(cls, name: str, parts: Sequence["Group"]) -> "Group":
        nodes = tuple(node for part in parts for node in part.nodes)
        return cls(name, nodes, tuple(node for part in parts for node in part.declared))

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


def split_at_bar(right: Node, text: str) -> tuple[Node, Node | None]:
    """The terms of a right side, and what follows a bar that is outside all brackets."""
    if not is_bar(right) or right.end < tokenize(text)[-2].end:
        return right, None
    if right.value != ("|",):
        message = (
            "One | comes before the absorbed factors, as in 'y ~ x | firm + year'. "
            "A random term needs brackets, as in (x || g). For a logical 'or', write I(a | b)."
        )
        raise right.fault(message, text)
    return right.args[0], right.args[1]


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
                found.setdefault(group.key, group)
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
    if node.kind in ("name", "call"):
        return Group(node.spelling(text), (node,))
    if node.kind != "chain" or not set(node.value) <= set(operators):
        raise node.fault(f"{node.spelling(text)} is not a grouping factor. {advice}", text)
    parts = [combination(arg, text, operators, advice) for arg in node.args]
    return Group.joined(":".join(part.name for part in parts), parts)
