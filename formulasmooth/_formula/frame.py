"""From a formula and data to all that a model needs. R: ``model.frame``."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, Vector
from formulasmooth._formula import evaluate
from formulasmooth._formula.blocks import combination_keys
from formulasmooth._formula.columns import read_column
from formulasmooth._formula.design import Design, DesignRows
from formulasmooth._formula.env import used_names
from formulasmooth._formula.evaluate import Evaluator, Gaps, Learnt, Observed, Weighted
from formulasmooth._formula.language.formula import Formula, require_text
from formulasmooth._formula.learn import Accepted, CompleteRows, Response, learn, parse_for
from formulasmooth._formula.table import Table
from formulasmooth._formula.totals import refuse_totals
from formulasmooth._formula.untidy import refuse_unparsed
from formulasmooth._formula.values import Factor
from formulasmooth._formula.weights import aligned, is_column

LEARNT = "<learnt>"  # in env, the calls that another fit learnt, which a refit must not learn again
_UNITS = {"datetime": "days since 1970-01-01", "duration": "days"}
# Each combination of levels is numbered by one int64, which np.unravel_index must be able to decode.
_MAX_COMBINATIONS = 2**62
_MAX_GROUPING_FACTORS = 31


@dataclass(frozen=True, eq=False)
class ModelFrame:
    """The design, and the response, weights and variables of the rows that a fit uses."""

    design: Design
    rows: DesignRows
    y: Any
    weights: Vector
    weighted: bool
    n_missing: int
    n_zero_weight: int
    notes: tuple[str, ...]
    n_perfect: int = 0  # the rows that were dropped because absorbed factors alone fit them


def model_frame(formula: str, data: Any, *, weights: Any = None, env: Any = None, **how: Any) -> ModelFrame:
    """Learn a design from the data, and evaluate it there. The other keywords are those of ``Accepted``."""
    text, table = require_text(formula), Table.of(data)
    accepted = Accepted(**how)
    parsed, response = parse_for(text, table.names, accepted), accepted.response
    calls = {**table.learnt, **used_names(env, [LEARNT]).get(LEARNT, {})}
    env = used_names(env, parsed.other_names)
    own = {name: value for name, value in env.items() if name not in table and is_column(value, len(table))}
    if own:
        own = {name: aligned(value, table.index, f"{name!r} in env").array for name, value in own.items()}
        table = table.with_columns(own)
    source = Weighted.of(table, weights)
    if not len(source.table):
        raise evaluate.no_weighted_rows(len(table))
    learnt = Learnt((*parsed.columns, *own), calls=calls)
    evaluator = Evaluator(parsed.written, source.table, env | own, learnt)
    design, observed = learn(parsed, response, evaluator, source, _complete_rows)
    frame, _ = _assemble(design, evaluator, observed, source)
    if response != "ignored" and not table.resampled:
        _refuse_totals(table, evaluator, source, frame)
    read = (name for name in parsed.columns if name not in parsed.subtracted_columns)
    return _with_groups(frame, table.select(read).withholding(()) if own else None)


def _refuse_totals(table: Table, evaluator: Evaluator, source: Weighted, frame: ModelFrame) -> None:
    """Refuse a row of totals that the fit uses. An incomplete one still moves learnt centres and knots."""
    columns = {name: value for name, value in evaluator.columns.items() if isinstance(value, np.ndarray)}
    if source.positions is not None:  # a total also counts the rows of weight zero
        columns = {name: cast(Vector, read_column(table.raw(name), name)) for name in columns}
    used = source.positions if frame.design.learnt.calls else frame.rows.kept
    refuse_totals(table, columns, used)


def resampled_frame(frame: ModelFrame, rows: Positions, index: pd.Index, weights: Any) -> ModelFrame | None:
    """``model_frame`` of some of a frame's rows, under new labels, if ``LEARNT`` holds what its calls learnt.

    It is None if those rows could teach the design anything else, as they do if they lack a level.
    """
    design, parsed = frame.design, frame.design.parsed
    reads_more = parsed.groups or parsed.series or parsed.instruments or parsed.baseline
    if reads_more or design.env_columns or design.learnt.across_rows:
        return None
    taken = replace(frame.rows.take(rows), input_index=index, kept=None)
    coded = [(taken.values[factor.name], factor.labels) for factor in design.factors]
    coded += [(taken.y.astype(np.intp), design.response_levels)] if design.response_levels else []
    if not all(np.bincount(codes, minlength=len(levels)).all() for codes, levels in coded):
        return None
    if "patsy_matrix" in vars(frame.rows):
        vars(taken)["patsy_matrix"] = frame.rows.patsy_matrix[rows]
    weighted, notes = weights is not None, notes_on(design, Gaps(len(rows), 0, Counter(), Counter()))
    y, weights = frame.y if taken.y is None else taken.y, weights if weighted else np.ones(len(rows))
    return _with_groups(ModelFrame(design, taken, y, weights, weighted, 0, 0, notes), None)


def frozen_frame(design: Design, data: Any, weights: Any = None) -> ModelFrame:
    """The model frame of other data, which may be empty, under a design that is already learnt."""
    return frame_with_gaps(design, Table.of(data), weights)[0]


def frame_with_gaps(design: Design, table: Table, weights: Any) -> tuple[ModelFrame, Gaps]:
    """``frozen_frame``, and the counts to add to those of other partitions."""
    source = Weighted.of(table, weights)
    evaluator = design.evaluator(source.table)
    return _assemble(design, evaluator, evaluate.observe_source(design.parsed, evaluator, source), source)


def _complete_rows(
    parsed: Formula, response: Response, evaluator: Evaluator, observed: Observed
) -> CompleteRows:
    """The complete rows of data in memory."""
    table, values = evaluator.table, observed.values
    # The value that made a column text may lie in a dropped row, such as a row of units.
    # A group's labels may be anything.
    terms = (parsed.response, *parsed.variables, *parsed.offsets, *parsed.slopes)
    for part in filter(None, terms) if observed.absent else ():
        if isinstance(value := values[part.name], Factor) and value.column in evaluator.columns:
            classes = response == "any" and part is parsed.response
            with evaluator.underlining(part.node):
                refuse_unparsed(evaluator.columns[value.column], table.index, classes)
    index = observed.complete(table.index)
    if not len(index):
        Gaps.of(parsed, evaluator, observed).require_rows()  # raises, and says which values are missing
    return CompleteRows(len(index), values, dict.fromkeys(values, index))


def _assemble(
    design: Design, evaluator: Evaluator, observed: Observed, source: Weighted
) -> tuple[ModelFrame, Gaps]:
    """The model frame of the observed rows, with notes on the rows that were dropped."""
    rows = design.rows(evaluator, observed, response=True, groups=True)
    complete = slice(None) if observed.kept is None else observed.kept
    if source.positions is not None:
        rows = replace(rows, input_index=source.input_index, kept=source.positions[complete])
    _refuse_overflow(rows)
    gaps = Gaps.of(design.parsed, evaluator, observed)
    weights = np.ones(len(rows)) if source.weights is None else source.weights[complete]
    y = np.empty(0) if rows.y is None else rows.y
    weighted = source.weights is not None
    n_zero = len(source.input_index) - len(source.table)
    frame = ModelFrame(design, rows, y, weights, weighted, gaps.n_missing, n_zero, notes_on(design, gaps))
    return frame, gaps


def notes_on(design: Design, gaps: Gaps) -> tuple[str, ...]:
    """What a fit says of its data: the rows lost, and the unit of each time that is used as a number."""
    notes = tuple(gaps.notes(part.name for part in design.parsed.evaluated))
    units = {name: _UNITS[kind.kind] for name, kind in design.learnt.types.items() if kind.kind in _UNITS}
    if not units:
        return notes
    as_factors = {part.name for part in design.factors}
    as_factors |= {part.name for part in design.parsed.grouping_variables}
    if series := design.parsed.series:
        counted = series.time if series.kind == "ar1" else None
        as_factors |= {part.name for part in design.parsed.fit_only if part != counted}
    as_factors -= {variable.name for variable in design.variables if variable.levels is None}
    as_factors.update(design.indicated)
    as_numbers = [part for part in design.parsed.evaluated if part.name not in as_factors]
    read = {name for part in as_numbers for name in part.reads}
    return *notes, *(f"{name} is counted in {unit}." for name, unit in units.items() if name in read)


def _with_groups(frame: ModelFrame, env_rows: Table | None) -> ModelFrame:
    """The frame with a design that also knows which combinations of levels occur."""
    factors, seen = frame.design.factors, None
    sizes = [len(factor.labels) for factor in factors]
    if len(factors) == 1 and factors[0].levels != (False, True):
        seen = np.arange(sizes[0])
    elif 0 < len(factors) <= _MAX_GROUPING_FACTORS and math.prod(sizes) < _MAX_COMBINATIONS:
        seen = np.sort(pd.unique(combination_keys(factors, frame.rows.values)))
    if env_rows is None and np.array_equal(seen, frame.design.combinations):  # type: ignore[arg-type]
        return frame
    design = replace(frame.design, combinations=seen, env_rows=env_rows)
    return replace(frame, design=design, rows=replace(frame.rows, design=design))


def _refuse_overflow(rows: DesignRows) -> None:
    for term in rows.design.all_terms:
        if len(term.variables) > 1 and len(rows):
            sizes = (float(np.abs(rows.values[name]).max()) for name in term.variables)
            if math.isinf(math.prod(sizes)):
                raise Error(f"The product {term.name} is too large for float64. Rescale its variables.")
