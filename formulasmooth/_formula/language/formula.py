"""A parsed formula: all that the text and the names of the columns decide."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from formulasmooth._base import Error, cached
from formulasmooth._formula.language import expand
from formulasmooth._formula.language.expand import Expansion, Group
from formulasmooth._formula.language.syntax import Node, as_term, name_node, read_formula, replace_dots

SMOOTHS = ("s", "te", "ti")
_OPTIONS = ("k", "bs", "by", "fx", "sp", "edf")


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


class RandomCall(NamedTuple):
    """One random term, after ``||`` and ``/`` are expanded."""

    columns: "Formula"  # what stands before the bar
    group: Group


class SeriesCall(NamedTuple):
    """The correlation of a model's errors, such as ``ar1(time | id)``."""

    text: str
    kind: str
    time: Expression | None
    groups: tuple[Expression, ...]  # whose combinations are the series


class Instruments(NamedTuple):
    """What follows the last bar of ``y ~ x | w ~ z``. The endogenous terms are among the formula's own."""

    sides: tuple[str, ...]  # the text of each side of its ~
    endogenous: frozenset[frozenset[str]]  # each term is the names of its variables
    excluded: tuple[str, ...]  # the text of each term that is an instrument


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
    columns: tuple[str, ...] = ()  # the columns of the data that the formula reads
    other_names: tuple[str, ...] = ()  # to look up in env, functions included
    bars: tuple[Node, ...] = ()  # the random terms as written
    random: tuple[RandomCall, ...] = ()
    slopes: tuple[Expression, ...] = ()  # the variables before their bars, and those of absorbed slopes
    absorbed: tuple[Group, ...] = ()  # they take the place of the intercept
    grouping_variables: tuple[Expression, ...] = ()
    absorbs: bool = False  # whether the model is one that can absorb factors
    # The formulas of a family's other linear predictors. Their variables are among this one's.
    parts: tuple[tuple[str, "Formula"], ...] = ()
    baseline: bool = False  # whether a baseline hazard, in each of any strata, takes the intercept's place
    strata: Group | None = None
    groups: tuple[Group, ...] = ()  # the distinct ones of the random terms, absorbed factors and strata
    grouped_terms: tuple[str, ...] = ()  # the random terms and strata, which stay when other terms change
    series: SeriesCall | None = None
    fit_only: tuple[Expression, ...] = ()  # what a fit reads and a prediction does not, besides the response
    instruments: Instruments | None = None

    @cached
    def written(self) -> str:
        """The text and then those of the parts, in which every node has its place."""
        parts = "".join(f"; {name} part {part.text.lstrip()}" for name, part in self.parts)
        return self.text + parts + (f"; correlation {self.series.text}" if self.series else "")

    @property
    def has_constant(self) -> bool:
        """Whether the model has an intercept, or absorbed factors or a baseline in its place."""
        return self.intercept or bool(self.absorbed) or self.baseline

    def reading(self, parts: Sequence[Expression], names: Iterable[str]) -> "Formula":
        """The formula with what these expressions read, in data whose columns have these names."""
        present, reads = set(names), [name for part in parts for name in part.reads]
        functions = (node.value for part in parts for node in part.node.walk() if node.kind == "call")
        columns = dict.fromkeys([*self.columns, *(name for name in reads if name in present)])
        others = [*self.other_names, *(name for name in reads if name not in present), *functions]
        return replace(self, columns=tuple(columns), other_names=tuple(dict.fromkeys(others)))

    def is_endogenous(self, term: Iterable[str]) -> bool:
        """Whether the term of these variables is instrumented."""
        return self.instruments is not None and frozenset(term) in self.instruments.endogenous

    @property
    def spelt_terms(self) -> list[str]:
        """The text of the ordinary terms that are not endogenous, and of the smooths."""
        nodes = {part.name: part.node for part in self.variables}
        exogenous = (term for term in self.terms if not self.is_endogenous(term))
        terms = [":".join(as_term(nodes[name], self.written) for name in term) for term in exogenous]
        return terms + [call.whole.name for call in self.smooths]

    @cached
    def fixed_predictors(self) -> tuple[Expression, ...]:
        """What must be evaluated to predict without the effects of any group."""
        return self.variables + self.all_offsets

    @cached
    def all_offsets(self) -> tuple[Expression, ...]:
        """The mean's offsets, and then those of each part."""
        return self.offsets + tuple(each for _, part in self.parts for each in part.offsets)

    @cached
    def predictors(self) -> tuple[Expression, ...]:
        """What must be evaluated to predict."""
        return tuple(dict.fromkeys(self.fixed_predictors + self.slopes + self.grouping_variables))

    @cached
    def evaluated(self) -> tuple[Expression, ...]:
        """What must be evaluated to fit."""
        return tuple(dict.fromkeys(filter(None, (self.response, *self.predictors, *self.fit_only))))

    @property
    def subtracted_columns(self) -> list[str]:
        """The columns that are only taken away, as in ``. - id``. Only their missing values matter."""
        computed = (part for part in self.removed if part.node.kind != "name")
        parts = (*self.evaluated, *computed, *(call.whole for call in self.smooths))
        read = {name for part in parts for name in part.reads}
        return [name for name in self.columns if name not in read]


def require_text(formula: Any) -> str:
    """``formula``, if it is a string."""
    if isinstance(formula, str):
        return formula
    advice = " The formula comes first, then the data." if hasattr(formula, "columns") else ""
    raise Error(f"The formula must be a string such as 'y ~ x', not a {type(formula).__name__}.{advice}")


@lru_cache(maxsize=128)
def parse(text: str, names: tuple[str, ...], smooths: bool = False, baseline: bool = False) -> Formula:
    """Parse a formula for data whose columns have these names."""
    left, right = read_formula(text)
    right, after_bar, stage = expand.split_at_bar(right, text)
    absorbed = expand.absorbed_groups(after_bar, text) if after_bar else []
    taken = [name for side in (left, after_bar, stage) if side for name in side.names()]
    rest = [name for name in names if name not in taken]
    known: dict[str, Expression] = {}

    def expanded(side: Node) -> Expansion:
        return Expansion(text, left, side, lambda dot: [name_node(own, dot.start, dot.end) for own in rest])

    def expression(node: Node) -> Expression:
        if node.key not in known:
            known[node.key] = Expression(node.spelling(text), node, node.names())
        return known[node.key]

    expansion = expanded(replace(stage, value=("+",), args=(right, stage.args[0])) if stage else right)
    strata = [node for node in expansion.variables if baseline and node.calls("strata")]
    named = [expression(node) for node in expansion.variables if not (expand.is_bar(node) or node in strata)]
    calls = [term[0] for term in expansion.terms if term[0] in strata]
    stratum = Group.of_strata(calls, text) if calls else None
    bars = [term[0] for term in expansion.terms if expand.is_bar(term[0])]
    random = [call for bar in bars for call in _random_calls(bar, text, expression)]
    varying = [expression(node) for group in absorbed for _, node in group.slopes]
    slopes = tuple(dict.fromkeys([*(part for call in random for part in call.columns.variables), *varying]))
    instruments, fit_only = _instruments(stage, expanded(right), left, expression) if stage else (None, ())
    groups = (*(call.group for call in random), *absorbed, *filter(None, [stratum]))
    grouping = tuple(dict.fromkeys(expression(node) for group in groups for node in group.nodes))
    terms, offsets, smooth_calls = [], [], []
    for term in expansion.terms:
        for node in term if len(term) > 1 else ():
            _refuse_in_interaction(node, text, smooths, baseline)
        if expand.is_bar(term[0]) or term[0] in strata:
            continue
        if term[0].calls("offset"):
            offsets.append(expression(term[0]))
        elif smooths and _is_smooth(term[0]):
            smooth_calls.append(_smooth_call(term[0], text, expression))
        elif term != (left,):
            terms.append(tuple(expression(node).name for node in term))

    used = {name for term in terms for name in term}
    used.update(part.name for call in smooth_calls for part in (*call.variables, call.by) if part)
    placed = used | {part.name for part in offsets} | {call.whole.name for call in smooth_calls}
    removed = [part for part in named if part.name not in placed and part.node is not left]
    for part in removed:
        if part.node.calls("offset"):
            raise part.node.fault("An offset cannot be subtracted. Put the sign inside: + offset(-x).", text)

    removed = [part for part in removed if part not in slopes + grouping]
    named += slopes + grouping + fit_only
    return Formula(
        text=text,
        response=expression(left) if left else None,
        intercept=expansion.intercept and not (absorbed or baseline),
        terms=tuple(terms),
        variables=tuple(part for part in known.values() if part.name in used),
        offsets=tuple(offsets),
        smooths=tuple(smooth_calls),
        removed=tuple(part for part in removed if not (smooths and _is_smooth(part.node))),
        powers=tuple((expression(base).name, whole) for base, whole in expansion.powers),
        repeats_response=(left,) in expansion.terms,
        bars=tuple(bars),
        random=tuple(random),
        slopes=slopes,
        absorbed=tuple(absorbed),
        grouping_variables=grouping,
        baseline=baseline,
        strata=stratum,
        groups=tuple({group.name: group for group in groups}.values()),
        grouped_terms=tuple(as_term(node, text) for node in (*bars, *calls)),
        fit_only=fit_only,
        instruments=instruments,
    ).reading(named, names)


def _instruments(
    stage: Node, exogenous: Expansion, left: Node | None, expression: Callable[[Node], Expression]
) -> tuple[Instruments, tuple[Expression, ...]]:
    """What ``w ~ z`` says, and the variables of its instruments."""
    text = exogenous.formula
    own, excluded = (Expansion(text, None, side) for side in stage.args)
    misplaced = any(node.kind == "dot" or node.calls("offset") or node.calls("[") for node in stage.walk())
    if misplaced or not (own.terms and own.intercept and excluded.intercept):
        message = "After the bar, name the endogenous terms and then their instruments, as in w ~ z1 + z2."
        raise stage.fault(f"{message} Any dot, offset or - 1 goes before the bar.", text)
    for base, power in excluded.powers:
        raise power.fault(f"This is only {base.spelling(text)}. Write I({power.spelling(text)}).", text)
    endogenous = frozenset(frozenset(expression(node).name for node in term) for term in own.terms)
    known = endogenous | {frozenset([expression(left).name])} if left else endogenous
    for term in (*(term for term in exogenous.terms if term != (left,)), *excluded.terms):
        if any(names <= {expression(node).name for node in term} for names in known):
            message = (
                f"{':'.join(expression(node).name for node in term)} is endogenous, so it can be neither an "
                "instrument nor a term before the bar. For an interaction, write 'y ~ x | w + w:x ~ z + z:x'."
            )
            raise stage.fault(message, text)
    spelt = tuple(":".join(as_term(node, text) for node in term) for term in excluded.terms)
    sides = tuple(side.spelling(text) for side in stage.args)
    return Instruments(sides, endogenous, spelt), tuple(map(expression, excluded.variables))


def _is_smooth(node: Node) -> bool:
    return node.kind == "call" and node.value in (*SMOOTHS, "t2")


def _smooth_call(call: Node, text: str, expression: Callable[[Node], Expression]) -> SmoothCall:
    """The variables of a smooth, and its named arguments. R: ``mgcv::s``, ``te`` and ``ti``."""
    if call.value not in SMOOTHS:
        raise call.fault(f"{call.value}() is not supported. For a tensor product, use te() or ti().", text)
    variables: dict[str, Node] = {}
    options: dict[str, Node] = {}
    for keyword, arg in zip(call.keywords, call.args, strict=True):
        if keyword is not None:
            if keyword not in _OPTIONS or keyword in options:
                takes = f"{call.value}() takes {', '.join(_OPTIONS[:-1])} and {_OPTIONS[-1]}, once each."
                raise arg.fault(f"{takes} It cannot take {keyword} here.", text)
            options[keyword] = arg
        elif arg.kind == "constant":
            example = "bs" if isinstance(arg.value, str) else "k"
            message = f"{call.value}() takes its options by name, as in {example}={arg.spelling(text)}."
            raise arg.fault(message, text)
        elif variables.setdefault(arg.key, arg) is not arg:
            raise arg.fault(f"{call.value}() has {arg.spelling(text)} twice. Name each variable once.", text)
    if not variables:
        raise call.fault(f"{call.value}() needs a variable, as in {call.value}(x).", text)
    by = expression(options.pop("by")) if "by" in options else None
    inputs = tuple(map(expression, variables.values()))
    return SmoothCall(expression(call), inputs, by, tuple(options.items()))


def _random_calls(bar: Node, text: str, expression: Callable[[Node], Expression]) -> list[RandomCall]:
    """The terms that one bar stands for. As in lme4, ``||`` gives each term before it a bar of its own."""
    for node in bar.args[0].walk():
        if node.kind == "dot" or node.calls("offset"):
            raise node.fault("Before its bar, a random term takes 1, 0 and the names of its slopes.", text)
    expansion = Expansion(text, None, bar.args[0])
    if any(map(expand.is_bar, expansion.variables)):
        raise bar.fault("A random term cannot hold another. Join them with +.", text)
    if not (expansion.intercept or expansion.terms):
        message = "This random term has no columns. For an intercept in each group, write (1 | g)."
        raise bar.fault(message, text)
    powers = tuple((expression(base).name, whole) for base, whole in expansion.powers)
    nothing = Formula(text, None, False, (), (), (), (), (), (), False)
    pieces = [(expansion.intercept, expansion.terms)]
    if bar.value[0] == "||":
        pieces = [(True, [])] * expansion.intercept + [(False, [term]) for term in expansion.terms]
    calls = []
    for intercept, terms in pieces:
        named = tuple(tuple(expression(node).name for node in term) for term in terms)
        variables = tuple(dict.fromkeys(expression(node) for term in terms for node in term))
        columns = replace(nothing, intercept=intercept, terms=named, variables=variables, powers=powers)
        calls += [RandomCall(columns, group) for group in expand.random_groups(bar, text)]
    return calls


def _refuse_in_interaction(node: Node, text: str, smooths: bool, baseline: bool) -> None:
    if baseline and node.calls("strata"):
        what, remedy = "strata()", "For a slope in each: x:factor(g) + strata(g)."
    elif expand.is_bar(node):
        what = "A random term"
        remedy = "Add it as a term of its own, as in x + (x | g). For a logical 'or', write I(a | b)."
    elif node.calls("offset"):
        what, remedy = "An offset", "Add it as a term of its own."
    elif smooths and _is_smooth(node):
        what, remedy = f"{node.value}()", "For a curve in each group, write g + s(x, by=g)."
    else:
        return
    raise node.fault(f"{what} cannot be part of an interaction. {remedy}", text)


def with_formulas(
    parsed: Formula, parts: Mapping[str, str], names: tuple[str, ...], smooths: bool
) -> Formula:
    """The formula with these parts, so that their variables are evaluated with its own, on the same rows."""
    for name, text in parts.items():
        right = _right_side(parsed, name, text)
        parse(right, names, smooths)  # so that an error in its syntax underlines its own text
        own = parse(" " * len(f"{parsed.written}; {name} part ") + right, names, smooths)
        read = [each for each in parsed.response.reads if each in names] if parsed.response else []
        if len(set(read)) == 1 and read[0] in own.columns:
            raise Error(
                f"The {name} part describes the distribution of the response, so it cannot depend on "
                f"{read[0]}, as {text!r} does. Leave that term out."
            )
        if own.instruments:
            raise Error(f"The {name} part cannot have instruments, which only fs.lm takes. Leave them out.")
        if own.groups:
            raise Error(
                f"Random terms and absorbed factors go only in the mean's formula, not in {text!r}. For a "
                f"coefficient for each level there, write factor({own.groups[0].name})."
            )
        variables = {each.name: each for each in (*own.variables, *parsed.variables)}
        ordered = dict.fromkeys(each.name for each in (*parsed.variables, *own.variables))
        parsed = replace(
            parsed,
            variables=tuple(variables[key] for key in ordered),
            removed=tuple(each for each in (*parsed.removed, *own.removed) if each.name not in variables),
            columns=tuple(dict.fromkeys(parsed.columns + own.columns)),
            other_names=tuple(dict.fromkeys(parsed.other_names + own.other_names)),
            parts=(*parsed.parts, (name, own)),
        )
    return parsed


def _right_side(mean: Formula, name: str, text: str) -> str:
    """The part's text. As in glmmTMB, a dot stands for the mean's terms."""
    if not (text := text.strip()).startswith("~"):
        raise Error(f'The formula of the {name} part starts with a ~, as in "~ 1" or "~ x", unlike {text!r}.')
    return "~ " + replace_dots(text, read_formula(text)[1], f"({' + '.join(mean.spelt_terms) or 1})")
