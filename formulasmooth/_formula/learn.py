"""The steps by which a design is learnt, whether the data is in memory or in partitions."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, held_warnings, warn
from formulasmooth._formula.blocks import Contrast, TermBlock, Variable
from formulasmooth._formula.build import build_design
from formulasmooth._formula.design import Design
from formulasmooth._formula.env import alike, fingerprint
from formulasmooth._formula.evaluate import Evaluator, Observed, Weighted, observe_source
from formulasmooth._formula.groups import RandomTerm, learn_grouping
from formulasmooth._formula.language.formula import Expression, Formula, parse, with_formulas
from formulasmooth._formula.language.syntax import Node, read_formula
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.series import with_series
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.untidy import refuse_lookalikes, refuse_unparsed
from formulasmooth._formula.values import PER_ROW, Basis, Factor, take, vector

# What a model accepts on the left side. "numeric" is one column of numbers, and "any" adds a factor or
# cbind(). "timed" is Surv(). "none" forbids a left side. "ignored" only drops the rows where it is missing.
Response = Literal["numeric", "any", "timed", "none", "ignored"]
Build = Callable[[Formula], Design]  # lays out some of the learnt variables


class CompleteRows(NamedTuple):
    """What learning needs to know of the complete rows of the whole data."""

    n: int
    values: dict[str, Any]  # of each variable; a factor has all the levels that occur
    labels: dict[str, pd.Index]  # the row labels of those values, for error messages


FindComplete = Callable[[Formula, Response, Any, Observed], CompleteRows]


class Accepted(NamedTuple):
    """What a model takes in its formula, besides ordinary terms."""

    response: Response = "numeric"
    smooths: bool = False  # s(x)
    random: bool = False  # (x | g)
    absorbed: bool = False  # x | g
    baseline: bool = False  # strata(g), in a model whose baseline takes the intercept's place
    parts: Mapping[str, str] | None = None  # the formulas of any other linear predictors
    correlation: str | None = None  # of the errors
    instruments: bool = False  # x | w ~ z


def parse_for(text: str, names: tuple[str, ...], accepted: Accepted) -> Formula:
    """The parsed formula, if it has the sides that the model needs and no bar that the model cannot fit."""
    response, smooths, random, absorbed, baseline, parts, correlation, instruments = accepted
    parsed = parse(text, names, smooths, baseline)
    if parsed.instruments and not instruments:
        raise Error(
            f"{text!r} has instruments, which only fs.lm takes, and only in memory: two stages are "
            "consistent for a linear model. Use fs.lm, or leave out the last bar and what follows it."
        )
    only_a_bar = len(parsed.absorbed) == 1 and not (parsed.terms or parsed.offsets or parsed.bars)
    if only_a_bar and random and not absorbed:
        right = read_formula(text)[1]  # lme4 reads a whole right side of 1 | g as a random intercept
        parsed = parse(f"{text[: right.start]}({right.spelling(text)})", names, smooths, baseline)
    _refuse_bars(parsed, random, absorbed)
    parsed = with_series(with_formulas(parsed, parts or {}, names, smooths), correlation, names)
    parsed = replace(parsed, absorbs=True) if absorbed else parsed
    if parsed.response is None:
        if response in ("numeric", "any", "timed"):
            raise Error(f"The formula {text!r} has no response. Name one before the ~, as in 'y ~ x'.")
        return parsed
    if response == "none":
        raise parsed.response.node.fault("This takes a formula with no left side, such as '~ x'.", text)
    if parsed.repeats_response:
        warn(f"The response {parsed.response.name} is also a term on the right side, and was dropped there.")
    if response == "ignored":
        return replace(parsed, response=None, removed=(parsed.response, *parsed.removed))
    return parsed


def _refuse_bars(parsed: Formula, random: bool, absorbed: bool) -> None:
    if parsed.bars and not random:
        bar, name = parsed.bars[0], parsed.random[0].group.name
        fixed = f"absorb them, as in 'y ~ x | {name}'" if absorbed else "add the group as a factor()"
        message = (
            f"({bar.spelling(parsed.text)}) is a random term, which only fs.lmer, fs.glmer and fs.gam fit, "
            "or fs.coxph, fs.survreg and a logistic or ordinal fs.classify, in memory. For a fixed effect "
            f"of each level, {fixed}. For a logical 'or', write I(a | b)."
        )
        raise bar.fault(message, parsed.text)
    if parsed.absorbed and not absorbed:
        group = parsed.absorbed[0]
        remedy = (
            "To have them beside random terms, use fs.gam. A random term needs its brackets, as in "
            f"'y ~ x + (1 | {group.name})'."
            if random
            else f"Here, add {group.name} as a term with factor(). For a logical 'or', write I(a | b)."
        )
        message = f"Only fs.lm, fs.glm and fs.gam absorb the factors after a |, and only in memory. {remedy}"
        raise group.nodes[0].fault(message, parsed.text)


def learn(
    parsed: Formula, response: Response, evaluator: Evaluator, source: Weighted, complete_rows: FindComplete
) -> tuple[Design, Observed]:
    """Learn the design, and return it with the values of its variables on ``source``.

    For data in partitions, ``source`` is a specimen of the rows. Only the evaluator's ``sample`` and
    ``complete_rows`` then look at all the data.
    """
    observed = observe_source(parsed, evaluator, source)
    evaluator.learnt.calls.update((key, (value, ())) for key, value in evaluator.own_constants.items())
    n, values, labels = complete_rows(parsed, response, evaluator, observed)
    left, variables = None, {}
    if part := parsed.response:
        with evaluator.underlining(part.node):
            left = _learn_response(part, values[part.name], response, evaluator, labels[part.name])
    for part in (*parsed.variables, *parsed.slopes):
        with evaluator.underlining(part.node):
            variables[part.name] = _learn_checked(part, values[part.name], evaluator, labels[part.name])
    if evaluator.env:
        evaluator.learnt.across_rows.update(calls_across_rows(evaluator, parsed.evaluated))
    build = partial(build_design, evaluator=evaluator, variables=variables, n=n)
    design = build(parsed)
    terms = {name: _part_terms(name, build(own)) for name, own in parsed.parts}
    design = replace(design, response_variable=left, part_terms=terms)
    return _with_bars(design, evaluator, observed.values, build) if parsed.groups else design, observed


def _part_terms(name: str, own: Design) -> tuple[tuple[TermBlock, ...], tuple[Smooth, ...]]:
    """The ordinary terms and the smooths of one of a family's other linear predictors."""
    if own.random_smooths:
        raise Error(f"Random terms go only in the mean's formula, not the {name} part. Use a factor there.")
    if not (own.column_names or own.smooths or own.offsets):
        raise Error(f'The {name} part has no terms. Write "~ 1" for a constant, or leave it out.')
    return own.blocks, tuple(each._replace(name=f"{name}~{each.name}", part=name) for each in own.smooths)


def _with_bars(design: Design, evaluator: Evaluator, values: dict[str, Any], build: Build) -> Design:
    """The design with its random terms, absorbed factors and strata. Their codes are added to ``values``."""
    parsed, groupings = design.parsed, {}
    names = {part.node.key: part.name for part in parsed.evaluated}
    for group in parsed.groups:
        with evaluator.underlining(group.nodes[0]):
            grouping, codes = learn_grouping(group.name, [names[node.key] for node in group.nodes], values)
        for node, levels in zip(group.nodes, grouping.values, strict=True):
            if node not in group.declared:
                with evaluator.underlining(node):
                    refuse_lookalikes(values[names[node.key]], levels)
                    if group in parsed.absorbed:
                        _refuse_fractions(values[names[node.key]], names[node.key], levels)
        for _, node in group.slopes:
            with evaluator.underlining(node):
                grouping = grouping.with_slope(names[node.key], vector(values[names[node.key]]), codes)
        groupings[group.name], values[grouping.key] = grouping, codes
    random = []
    for call in parsed.random:
        own = build(call.columns)
        grouping = groupings[call.group.name]
        random.append(RandomTerm(grouping, own.column_names, own.intercept, own.variables, own.blocks))
    absorbed = tuple(groupings[group.name] for group in parsed.absorbed)
    strata = groupings[parsed.strata.name] if parsed.strata else None
    return replace(design, random=tuple(random), absorbed=absorbed, strata=strata)


def _refuse_fractions(value: Any, name: str, levels: pd.Index) -> None:
    """Refuse to absorb a measurement. Its levels are floats only if some are not whole."""
    if isinstance(value, np.ndarray) and levels.dtype.kind == "f":
        example = levels[levels % 1 != 0][0]
        raise Error(
            f"{name} holds fractional numbers, such as {example:.15g}, but what follows a | is a factor to "
            f"absorb, so each of its {len(levels):,} values would get an effect of its own. For "
            f"instruments in fs.lm, write 'y ~ x | w ~ {name}', where w is endogenous. To adjust for {name}, "
            f"add it with +. If its values do name groups, write factor({name})."
        )


def _learn_checked(
    part: Expression, value: Any, evaluator: Evaluator, index: pd.Index, classes: bool = False
) -> Variable:
    """The variable with these values. If they are a response's ``classes``, one level is allowed here."""
    sources = tuple(name for name in part.reads if name in evaluator.columns)
    if not isinstance(value, Factor):
        return Variable(part.name, sources, suffixes=value.suffixes if isinstance(value, Basis) else ("",))
    refuse_unparsed(value, index, classes)
    # As in R, a logical variable keeps both its levels.
    levels = value.levels if value.kind == "logical" else Sample(value).levels()
    default = Contrast("Poly") if value.kind == "ordered" else None
    variable = Variable(part.name, sources, levels, value.contrast or default)
    refuse_lookalikes(value, variable.labels)
    if len(variable.labels) < 2 and not classes:
        raise Error(
            f"{part.name} has the one level {variable.labels[0]!r} in the {value.counts().sum():,} "
            "usable rows, and a factor needs two or more. Leave it out of the formula."
        )
    return variable


def _learn_response(
    part: Expression, value: Any, response: Response, evaluator: Evaluator, index: pd.Index
) -> Variable:
    is_timed = part.node.calls("Surv") and "Surv" not in evaluator.env
    if is_timed and response != "timed":
        raise Error(
            "Surv() is the response of fs.coxph, fs.survreg and fs.survfit, which allow for censoring."
        )
    if response == "timed" and not is_timed:
        raise Error("The response must be Surv(time, status), or Surv(start, stop, status) for late entry.")
    if isinstance(value, Basis) and not is_timed and (response == "numeric" or len(value.suffixes) > 2):
        raise Error(f"The response {part.name} has {len(value.suffixes)} columns. Fit one model for each.")
    if response == "any" or not isinstance(value, Factor):
        return _learn_checked(part, value, evaluator, index, classes=True)
    if value.kind == "logical":
        return Variable(part.name, part.reads)
    refuse_unparsed(value, index)
    raise Error(
        f"The response {part.name} must be numbers, but it holds labels, "
        f"such as {value.labels[value.codes[0]]!r}. To predict a class, use fs.classify or fs.glm."
    )


def row_by_row(node: Node, evaluator: Evaluator, same_levels: bool = True) -> bool:
    """Whether four subsets of the rows, each evaluated alone, get the same values as in the whole table."""
    table = evaluator.table.select(evaluator.columns_in(node))
    whole: Any = evaluator(node)
    if isinstance(whole, Factor) and not same_levels:
        whole = replace(whole, levels=whole.labels, kind="text")
    rows = np.arange(len(table))
    for part in (rows[:1], rows[-1:], rows[::2], rows[len(rows) // 2 :][::-1]):
        alone = Evaluator(evaluator.formula, table.take(part), evaluator.env, evaluator.learnt)(node)
        if not (alike(take(whole, part), alone) if isinstance(whole, PER_ROW) else alone == whole):
            return False
    return True


def calls_across_rows(evaluator: Evaluator, parts: tuple[Expression, ...]) -> dict[str, bytes]:
    """For each call whose values depend on other rows, the fingerprint of its arguments at the fit."""
    found = {}
    for node in (node for part in parts for node in part.node.walk() if node.kind == "call"):
        if not callable(evaluator.env.get(node.value)) or node.key in evaluator.learnt.calls:
            continue
        # The user did not ask for these trials, so their warnings would only confuse.
        with np.errstate(all="ignore"), held_warnings():
            try:
                passed = row_by_row(node, evaluator, same_levels=False)
            except Error:
                passed = False
            if not passed:
                found[node.key] = fingerprint(list(map(evaluator, node.args)))
    return found
