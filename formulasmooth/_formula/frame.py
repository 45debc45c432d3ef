"""From a formula and data to all that a model needs. R: ``model.frame``."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._base.errors import Error, listing, warn
from formulasmooth._formula.across_rows import calls_across_rows
from formulasmooth._formula.build import build_design
from formulasmooth._formula.design import Design
from formulasmooth._formula.env import is_column, used_names
from formulasmooth._formula.evaluate import Evaluator, Learnt
from formulasmooth._formula.language.formula import Expression, Formula, parse, require_text
from formulasmooth._formula.observe import Observed, observe, undefined_counts, undefined_notes
from formulasmooth._formula.rows import DesignRows, combination_keys
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.table import Table
from formulasmooth._formula.untidy import refuse_lookalikes, refuse_unparsed
from formulasmooth._formula.values import Basis, Factor
from formulasmooth._formula.variables import Variable, learn_variable
from formulasmooth._formula.weights import aligned, read_weights

# numeric: one number. any: also a factor or cbind(). none: no left side. ignored: only its gaps count.
Response = Literal["numeric", "any", "none", "ignored"]

_UNITS = {"datetime": "days since 1970-01-01", "duration": "days"}


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The usable rows of the data, evaluated."""

    design: Design
    rows: DesignRows
    y: Any
    weights: Vector
    weighted: bool
    n_missing: int
    n_zero_weight: int
    notes: tuple[str, ...]

    @property
    def y_levels(self) -> tuple[Any, ...] | None:
        """The levels of the response, if it is a factor. ``y`` then holds their codes."""
        return self.design.response_variable.levels if self.design.response_variable else None


class Weighted(NamedTuple):
    """The rows whose weight is not zero. The others are gone before anything is learnt."""

    table: Table
    weights: Vector | None
    positions: Positions | None  # in the input, unless that is all of it
    input_index: pd.Index


def model_frame(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Any = None,
    response: Response = "numeric",
    smooths: bool = False,
) -> ModelFrame:
    """Learn a design from the data, and evaluate it there."""
    text, table = require_text(formula), Table.of(data)
    parsed = parse_for(text, table.names, response, smooths)
    env = used_names(env, parsed.other_names)
    own = {name: value for name, value in env.items() if name not in table and is_column(value, len(table))}
    if own:
        own = {name: aligned(value, table.index, f"{name!r} in env").array for name, value in own.items()}
        table = table.with_columns(own)
    learnt = Learnt((*parsed.columns, *own))
    source = without_zero_weights(table, weights)
    evaluator = Evaluator(text, source.table, env | own, learnt)
    if not len(source.table):
        raise Error(
            f"There are no usable rows: {'every weight is zero' if len(table) else 'the data is empty'}."
        )
    observed = observe_source(parsed, evaluator, source)
    learnt.calls.update((key, (value, ())) for key, value in evaluator.own_constants.items())
    if observed.kept is not None:
        _refuse_unparsed_in_all_rows(parsed, evaluator, observed, response)
    n = len(source.table if observed.kept is None else observed.kept)
    if not n:
        lost = undefined_counts(evaluator, evaluated(parsed), observed.absent)
        raise no_rows(len(source.table), observed.gaps(), lost)

    index = source.table.index if observed.kept is None else source.table.index[observed.kept]
    left = None
    if parsed.response:
        left = learn_response(
            parsed.response, observed.values[parsed.response.name], response, evaluator, index
        )
    variables = {
        part.name: learn_checked(part, observed.values[part.name], evaluator, index)
        for part in parsed.variables
    }
    if env:
        learnt.across_rows.update(calls_across_rows(evaluator, evaluated(parsed)))
    design = build_design(parsed, evaluator, left, variables, n)
    frame = assemble(design, evaluator, observed, source)
    read = (name for name in parsed.columns if name not in parsed.subtracted_columns)
    return _with_groups(frame, table.select(read).withholding(()) if own else None)


def frozen_frame(design: Design, data: Any, weights: Any = None) -> ModelFrame:
    """The frame of some rows, which may be none, under a design that is already learnt."""
    source = without_zero_weights(Table.of(data), weights)
    evaluator = design.evaluator(source.table)
    return assemble(design, evaluator, observe_source(design.parsed, evaluator, source), source)


def parse_for(text: str, names: tuple[str, ...], response: Response, smooths: bool = False) -> Formula:
    """The parsed formula, if it has the sides that the model needs."""
    parsed = parse(text, names, smooths)
    if parsed.response is None:
        if response in ("numeric", "any"):
            raise Error(f"The formula {text!r} has no response. Name one before the ~, as in 'y ~ x'.")
        return parsed
    if response == "none":
        raise parsed.response.node.fault("This takes a formula with no left side, such as '~ x'.", text)
    if parsed.repeats_response:
        warn(f"The response {parsed.response.name} is also a term on the right side, and was dropped there.")
    if response == "ignored":
        return replace(parsed, response=None, removed=(parsed.response, *parsed.removed))
    return parsed


def without_zero_weights(table: Table, weights: Any) -> Weighted:
    w = None if weights is None else read_weights(weights, table)
    if w is None or w.all():
        return Weighted(table, w, None, table.index)
    positions = np.flatnonzero(w)
    return Weighted(table.take(positions), w[positions], positions, table.index)


def evaluated(parsed: Formula) -> tuple[Expression, ...]:
    return (parsed.response, *parsed.predictors) if parsed.response else parsed.predictors


def observe_source(parsed: Formula, evaluator: Evaluator, source: Weighted) -> Observed:
    no_weight = None if source.weights is None else np.isnan(source.weights)
    return observe(evaluator, evaluated(parsed), parsed.removed, no_weight)


def _refuse_unparsed_in_all_rows(
    parsed: Formula, evaluator: Evaluator, observed: Observed, response: Response
) -> None:
    """The value that made a column text may lie in a dropped row, such as a row of units."""
    for part in evaluated(parsed):
        value = observed.values[part.name]
        if isinstance(value, Factor) and value.column in evaluator.columns:
            classes = response == "any" and part is parsed.response
            try:
                refuse_unparsed(evaluator.columns[value.column], evaluator.table.index, classes)
            except Error as error:
                raise evaluator.placed(error, part.node) from None


def no_rows(n: int, gaps: Mapping[str, int], undefined: Mapping[str, int]) -> Error:
    counts = sorted(((count, name) for name, count in gaps.items()), reverse=True)
    where = listing([f"{name} in {count:,}" for count, name in counts])
    message = f"There are no usable rows: each of the {n:,} has a missing value ({where})."
    return Error(" ".join([message, *undefined_notes(undefined)]))


def learn_checked(
    part: Expression, value: Any, evaluator: Evaluator, index: pd.Index, classes: bool = False
) -> Variable:
    """The variable with these values. A response's ``classes`` are left for its model to count."""
    sources = tuple(name for name in part.reads if name in evaluator.columns)
    if not isinstance(value, Factor):
        return learn_variable(part.name, sources, Sample(value))
    try:
        refuse_unparsed(value, index, classes)
        variable = learn_variable(part.name, sources, Sample(value))
        refuse_lookalikes(value, variable.labels)
    except Error as error:
        raise part.node.fault(str(error), evaluator.formula) from None
    if len(variable.labels) < 2 and not classes:
        raise part.node.fault(
            f"{part.name} has the one level {variable.labels[0]!r} in the {value.counts().sum():,} usable "
            "rows, and a factor needs two or more. Leave it out of the formula.",
            evaluator.formula,
        )
    return variable


def learn_response(
    part: Expression, value: Any, response: Response, evaluator: Evaluator, index: pd.Index
) -> Variable:
    if isinstance(value, Basis) and (response == "numeric" or len(value.suffixes) > 2):
        message = f"The response {part.name} has {len(value.suffixes)} columns. Fit one model for each."
        raise part.node.fault(message, evaluator.formula)
    if response == "any" or not isinstance(value, Factor):
        return learn_checked(part, value, evaluator, index, classes=True)
    if value.kind == "logical":
        return Variable(part.name, part.reads)
    try:
        refuse_unparsed(value, index)
    except Error as error:
        raise evaluator.placed(error, part.node) from None
    raise part.node.fault(
        f"The response {part.name} must be numbers, but it holds labels, "
        f"such as {value.labels[value.codes[0]]!r}. To predict a class, use fs.classify or fs.glm.",
        evaluator.formula,
    )


def assemble(design: Design, evaluator: Evaluator, observed: Observed, source: Weighted) -> ModelFrame:
    kept, weights = observed.kept, source.weights
    if kept is not None and weights is not None:
        weights = weights[kept]
    if source.positions is not None:
        kept = source.positions if kept is None else source.positions[kept]
    rows = design.rows(evaluator, observed.values, source.input_index, kept, response=True)
    _refuse_overflow(rows)
    lost = undefined_counts(evaluator, evaluated(design.parsed), observed.absent) if observed.absent else {}
    return ModelFrame(
        design=design,
        rows=rows,
        y=np.empty(0) if rows.y is None else rows.y,
        weights=np.ones(len(rows)) if weights is None else weights,
        weighted=weights is not None,
        n_missing=len(source.table) - len(rows),
        n_zero_weight=len(source.input_index) - len(source.table),
        notes=(*undefined_notes(lost), *unit_notes(design)),
    )


def unit_notes(design: Design) -> list[str]:
    units = {name: _UNITS[kind.kind] for name, kind in design.learnt.types.items() if kind.kind in _UNITS}
    if not units:
        return []
    as_factors = {part.name for part in design.factors}
    as_numbers = {
        name for part in evaluated(design.parsed) if part.name not in as_factors for name in part.reads
    }
    return [f"{name} is counted in {unit}." for name, unit in units.items() if name in as_numbers]


def _with_groups(frame: ModelFrame, env_rows: Table | None) -> ModelFrame:
    """The frame with a design that also knows which combinations of levels occur."""
    factors, seen = frame.design.factors, None
    if len(factors) == 1 and factors[0].levels != (False, True):
        seen = np.arange(len(factors[0].labels))
    elif factors and len(factors) < 32 and math.prod(len(factor.labels) for factor in factors) < 2**62:
        seen = np.sort(pd.unique(combination_keys(factors, frame.rows.values)))
    elif env_rows is None:
        return frame
    design = replace(frame.design, combinations=seen, env_rows=env_rows)
    return replace(frame, design=design, rows=replace(frame.rows, design=design))


def _refuse_overflow(rows: DesignRows) -> None:
    for term in rows.design.terms:
        if len(term.variables) > 1 and len(rows):
            sizes = (float(np.abs(rows.values[name]).max()) for name in term.variables)
            if math.isinf(math.prod(sizes)):
                raise Error(f"The product {term.name} is too large for float64. Rescale its variables.")
