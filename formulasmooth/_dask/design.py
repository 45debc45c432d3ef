"""Learns a design from data in partitions: the same steps as ``model_frame``, with a pass for each."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base.errors import Error
from formulasmooth._dask.partitions import Elsewhere, Partitions, fieldwise
from formulasmooth._dask.sample import (
    Counts,
    PartitionedSample,
    Tally,
    count_levels,
    merge_counts,
    tally,
)
from formulasmooth._dask.survey import survey
from formulasmooth._formula.across_rows import row_by_row
from formulasmooth._formula.build import build_design
from formulasmooth._formula.design import Design
from formulasmooth._formula.env import is_column, used_names
from formulasmooth._formula.evaluate import Evaluator, Learnt
from formulasmooth._formula.frame import (
    ModelFrame,
    Weighted,
    assemble,
    evaluated,
    learn_checked,
    learn_response,
    no_rows,
    observe_source,
    parse_for,
    unit_notes,
    without_zero_weights,
)
from formulasmooth._formula.language.formula import Expression, Formula, require_text
from formulasmooth._formula.language.syntax import Node, name_node
from formulasmooth._formula.language.tokens import FormulaError
from formulasmooth._formula.limits import MAX_COLUMNS
from formulasmooth._formula.observe import Observed, observe, undefined_counts, undefined_notes
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.table import Table
from formulasmooth._formula.values import Factor, NotNumbers


class _Learner(Evaluator):
    """Evaluates on a specimen of the rows, and learns from all of them."""

    def __init__(
        self,
        formula: str,
        specimen: Table,
        env: Mapping[str, Any],
        learnt: Learnt,
        data: Partitions,
        weights: Any,
    ) -> None:
        super().__init__(formula, specimen, env, learnt)
        self.data, self.weights = data, weights
        self._tried: set[str] = set()

    def over(self, names: Iterable[str], work: Callable[[Evaluator, Any], Any], merge: Any) -> Any:
        """One pass. ``work`` gets an evaluator of the rows whose weight is not zero, and those rows."""
        formula, env, learnt, weights = self.formula, self.env, self.learnt, self.weights

        def on_partition(table: Table) -> Any:
            source = without_zero_weights(table, weights)
            with np.errstate(all="ignore"):
                return (
                    work(Evaluator(formula, source.table, env, learnt), source) if len(source.table) else None
                )

        return self.data.reduce([*names, weights], on_partition, merge)

    def _reads(self, node: Node) -> list[str]:
        return [
            part.value for part in node.walk() if part.kind == "name" and part.value in self.learnt.columns
        ]

    def sample(self, node: Node, value: Any) -> Sample:
        def one_pass(work: Callable[[Any], Any], merge: Any) -> Any:
            return self.over(self._reads(node), lambda evaluator, _: work(evaluator(node)), merge)

        return PartitionedSample(value, one_pass, partial(self._tally, node, value))

    def _tally(self, node: Node, like: Factor) -> Tally:
        def count(evaluator: Evaluator, _: Any) -> Counts:
            return count_levels(evaluator(node), evaluator.table.index)

        return tally(like, self.over(self._reads(node), count, merge_counts))

    def placed(self, error: Error, node: Node) -> FormulaError:
        text = error.value if isinstance(error, NotNumbers) else None
        if isinstance(text, Factor) and text.kind == "text" and text.column in self.learnt.columns:
            try:
                self._tally(name_node(str(text.column), node.start, node.end), text).refuse_unparsed()
            except Error as cause:
                error = cause
        return node.fault(str(error), self.formula)

    def _call(self, node: Node) -> Any:
        value = super()._call(node)
        if callable(self.env.get(node.value)) and self._reads(node) and node.key not in self._tried:
            self._tried.add(node.key)
            # The specimen shows a dependence across partitions, and each partition one that few rows have.
            trial = partial(row_by_row, node)
            if not (trial(self) and self.over(self._reads(node), lambda own, _: trial(own), all)):
                raise Error(
                    f"{node.value}() from env gives a row a value that depends on the other rows, and it "
                    "would see only one partition at a time. Use the formula's own mean(), scale() or cut(), "
                    "or compute the column with Dask first."
                )
        return value


def learn_design(formula: str, data: Partitions, weights: Any, env: Any) -> Design:
    """The design of a model with a numeric response."""
    text = require_text(formula)
    parsed = parse_for(text, data.names, "numeric")
    assert parsed.response
    env = used_names(env, parsed.other_names)
    source, weights = data.having("weights", weights)
    n, types, specimen = survey(source, parsed.columns, weights)
    for name, value in env.items():
        if is_column(value, n):
            raise Error(
                f"{name!r} in env has a value for each row, and cannot be matched with partitions. "
                "Add it to the frame as a column."
            )
    # The other columns are there for their names, which a message on a misspelt one lists.
    specimen = specimen.reindex(columns=list(data.names))
    learner = _Learner(text, Table.of(specimen), env, Learnt(parsed.columns, types), source, weights)
    learner.n = n
    values = observe(learner, evaluated(parsed), parsed.removed).values
    learner.learnt.calls.update((key, (value, ())) for key, value in learner.own_constants.items())
    index = dict.fromkeys(values, specimen.index)
    if factors := [part for part in evaluated(parsed) if _has_levels_to_learn(values[part.name])]:
        merge = fieldwise(Gaps.merge, *[fieldwise(merge_counts, merge_counts)] * len(factors))
        gaps, *counts = learner.over(parsed.columns, partial(_levels_in_use, parsed, factors), merge)
        for part, (in_use, in_column) in zip(factors, counts, strict=True):
            try:
                tally(values[part.name], in_column).refuse_unparsed()
                values[part.name] = tally(values[part.name], in_use).whole()
            except Error as error:
                raise part.node.fault(str(error), text) from None
            index[part.name] = values[part.name].first_rows
        n = gaps.require_rows()

    left = learn_response(
        parsed.response, values[parsed.response.name], "numeric", learner, index[parsed.response.name]
    )
    variables = {
        part.name: learn_checked(part, values[part.name], learner, index[part.name])
        for part in parsed.variables
    }
    # Only one partition's rows need room at a time, and more than these decide nothing else.
    return build_design(parsed, learner, left, variables, min(n, 2 * MAX_COLUMNS))


def _has_levels_to_learn(value: Any) -> bool:
    return isinstance(value, Factor) and value.kind != "logical"


def _levels_in_use(
    parsed: Formula, factors: Sequence[Expression], evaluator: Evaluator, source: Weighted
) -> Any:
    """For each factor: its levels in the complete rows, and in the whole column if that is text."""
    observed, index = observe_source(parsed, evaluator, source), source.table.index
    complete = index if observed.kept is None else index[observed.kept]

    def counts(factor: Factor) -> tuple[Counts, Counts]:
        in_use = count_levels(factor, complete)
        if factor.kind != "text" or factor.column not in evaluator.columns:
            return in_use, {}
        return in_use, in_use if complete is index else count_levels(evaluator.columns[factor.column], index)

    return Gaps.of(parsed, evaluator, observed, source), *(counts(observed.values[f.name]) for f in factors)


class Gaps(NamedTuple):
    """How many rows are used, and why the others are not."""

    n: int
    n_missing: int
    n_zero_weight: int
    absent: Counter[str]  # by variable
    undefined: Counter[str]  # of those, the rows whose inputs were all there

    @classmethod
    def of(cls, parsed: Formula, evaluator: Evaluator, observed: Observed, source: Weighted) -> "Gaps":
        size = len(source.table)
        n = size if observed.kept is None else len(observed.kept)
        undefined = Counter(undefined_counts(evaluator, evaluated(parsed), observed.absent))
        return cls(n, size - n, len(source.input_index) - size, Counter(observed.gaps()), undefined)

    @classmethod
    def merge(cls, parts: Sequence["Gaps"]) -> "Gaps":
        return cls(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))

    def require_rows(self) -> int:
        """The number of rows used, if there are any."""
        if not self.n:
            raise no_rows(self.n_missing, self.absent, self.undefined)
        return self.n

    def frame(self, design: Design, weighted: bool) -> ModelFrame:
        """The model frame of all partitions. It has their counts and notes, and none of their rows."""
        self.require_rows()
        lost = {part.name: self.undefined[part.name] for part in evaluated(design.parsed)}
        notes, rows = (*undefined_notes(lost), *unit_notes(design)), cast(Any, Elsewhere())
        return ModelFrame(design, rows, rows, rows, weighted, self.n_missing, self.n_zero_weight, notes)


def frame_with_gaps(design: Design, table: Table, weights: str | None) -> tuple[ModelFrame, Gaps]:
    """``frozen_frame`` of one partition, and the counts to add to the other partitions'."""
    source = without_zero_weights(table, weights)
    evaluator = design.evaluator(source.table)
    observed = observe_source(design.parsed, evaluator, source)
    return assemble(design, evaluator, observed, source), Gaps.of(design.parsed, evaluator, observed, source)
