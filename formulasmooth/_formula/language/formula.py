"""A parsed formula: all that the text and the names of the columns decide."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error
from formulasmooth._formula.language.expand import Expansion
from formulasmooth._formula.language.smooths import is_smooth, smooth_arguments
from formulasmooth._formula.language.syntax import Node, name_node, read_formula


class Expression(NamedTuple):
    """One variable of a formula, before it has values."""

    name: str  # as typed
    node: Node
    reads: tuple[str, ...]  # the names in it, other than those of functions


class SmoothCall(NamedTuple):
    """An ``s()``, ``te()`` or ``ti()`` term."""

    whole: Expression
    variables: tuple[Expression, ...]
    by: Expression | None
    options: tuple[tuple[str, Node], ...]  # the other named arguments


@dataclass(frozen=True)
class Formula:
    """The response, terms, offsets and smooths of a formula."""

    text: str
    response: Expression | None
    intercept: bool
    terms: tuple[tuple[str, ...], ...]  # each is the names of its variables
    variables: tuple[Expression, ...]  # of the terms and smooths
    offsets: tuple[Expression, ...]
    smooths: tuple[SmoothCall, ...]
    removed: tuple[Expression, ...]  # named but in no term. As in R, their missing values still drop rows
    powers: tuple[tuple[str, Node], ...]  # each bare x^2: the name of x, and the whole
    repeats_response: bool
    columns: tuple[str, ...]  # the columns of the data that the formula reads
    other_names: tuple[str, ...]  # to look up in env, functions included

    @cached
    def predictors(self) -> tuple[Expression, ...]:
        """What must be evaluated to predict."""
        return self.variables + self.offsets

    @cached
    def evaluated(self) -> tuple[Expression, ...]:
        """What must be evaluated to fit."""
        return (self.response, *self.predictors) if self.response else self.predictors

    @property
    def subtracted_columns(self) -> list[str]:
        """The columns that are only taken away, as in ``. - id``. Only their missing values matter."""
        parts = (self.response, *self.predictors, *self.removed, *(call.whole for call in self.smooths))
        bare = {part.name for part in self.removed if part.node.kind == "name"}
        read = {name for part in parts if part and part.name not in bare for name in part.reads}
        return [name for name in self.columns if name not in read]


def require_text(formula: Any) -> str:
    """``formula``, if it is a string."""
    if isinstance(formula, str):
        return formula
    advice = " The formula comes first, then the data." if hasattr(formula, "columns") else ""
    raise Error(f"The formula must be a string such as 'y ~ x', not a {type(formula).__name__}.{advice}")


def _unique(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


@lru_cache(maxsize=128)
def parse(text: str, names: tuple[str, ...], smooths: bool = False) -> Formula:
    """Parse a formula for data whose columns have these names."""
    left, right = read_formula(text)
    in_response = left.names() if left else ()
    expansion = Expansion(
        text,
        left,
        right,
        lambda dot: [name_node(name, dot.start, dot.end) for name in names if name not in in_response],
    )
    known: dict[str, Expression] = {}

    def expression(node: Node) -> Expression:
        if node.key not in known:
            known[node.key] = Expression(node.spelling(text), node, node.names())
        return known[node.key]

    named = [expression(node) for node in expansion.variables]
    terms, offsets, smooth_calls = [], [], []
    for term in expansion.terms:
        for node in term if len(term) > 1 else ():
            _refuse_in_interaction(node, text, smooths)
        if term[0].calls("offset"):
            offsets.append(expression(term[0]))
        elif smooths and is_smooth(term[0]):
            inputs, options = smooth_arguments(term[0], text)
            by = expression(options.pop("by")) if "by" in options else None
            smooth_calls.append(
                SmoothCall(expression(term[0]), tuple(map(expression, inputs)), by, tuple(options.items()))
            )
        elif term != (left,):
            terms.append(tuple(expression(node).name for node in term))

    used = {name for term in terms for name in term}
    used.update(part.name for call in smooth_calls for part in (*call.variables, call.by) if part)
    placed = used | {part.name for part in offsets} | {call.whole.name for call in smooth_calls}
    removed = [part for part in named if part.name not in placed and part.node is not left]
    for part in removed:
        if part.node.calls("offset"):
            raise part.node.fault("An offset cannot be subtracted. Put the sign inside: + offset(-x).", text)

    present = set(names)
    reads = _unique(name for part in named for name in part.reads)
    functions = (node.value for part in named for node in part.node.walk() if node.kind == "call")
    return Formula(
        text=text,
        response=expression(left) if left else None,
        intercept=expansion.intercept,
        terms=tuple(terms),
        variables=tuple(part for part in known.values() if part.name in used),
        offsets=tuple(offsets),
        smooths=tuple(smooth_calls),
        removed=tuple(part for part in removed if not (smooths and is_smooth(part.node))),
        powers=tuple((expression(base).name, whole) for base, whole in expansion.powers),
        repeats_response=(left,) in expansion.terms,
        columns=tuple(name for name in reads if name in present),
        other_names=_unique([*(name for name in reads if name not in present), *functions]),
    )


def _refuse_in_interaction(node: Node, text: str, smooths: bool) -> None:
    if node.calls("offset"):
        raise node.fault("An offset cannot be part of an interaction. Add it as a term of its own.", text)
    if smooths and is_smooth(node):
        message = "cannot be part of an interaction. For a curve in each group, write g + s(x, by=g)."
        raise node.fault(f"{node.value}() {message}", text)
