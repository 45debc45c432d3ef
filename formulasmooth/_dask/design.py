"""Learns a design from partitions. A first pass surveys the columns, and each statistic takes another."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, fieldwise
from formulasmooth._dask.partitions import Partitions
from formulasmooth._dask.sample import Counts, PartitionedSample, Tally, count_levels, merge_counts, tally
from formulasmooth._formula import MAX_COLUMNS, Design, Evaluator, Factor, Gaps, Learnt, Sample, Table, label
from formulasmooth._formula.columns import ColumnType, column_type, read_column, tidied
from formulasmooth._formula.env import used_names
from formulasmooth._formula.evaluate import Observed, Weighted, no_weighted_rows, observe_source
from formulasmooth._formula.language.formula import Expression, Formula, require_text
from formulasmooth._formula.language.syntax import Node, name_node
from formulasmooth._formula.learn import Accepted, CompleteRows, Response, learn, parse_for, row_by_row
from formulasmooth._formula.weights import is_column, is_dask, read_weights

SPECIMEN_ROWS = 64  # enough to show the type of each term, and few enough to send from every partition

# If a column has the first type of a pair in some partitions and the second in others, it gets the second.
_WIDENED = {("logical", "number"), *((kind, "text") for kind in ("datetime", "factor", "logical", "number"))}
# The size checks count at most this many rows, as only one partition is in memory at a time. It is enough
# for the widest model allowed to pass the check that a term has fewer columns than rows.
_MAX_ROWS_IN_MEMORY = 2 * MAX_COLUMNS


class Survey(NamedTuple):
    n: int
    n_weighted: int  # the rows whose weight is not zero
    types: dict[str, set[ColumnType]]  # of the partitions in which a column has values
    categories: dict[str, list[tuple[Any, ...]]]  # the different lists of categories that a column has
    specimen: pd.DataFrame


def _specimen_rows(n: int) -> Any:
    """Evenly spaced positions among ``n`` rows."""
    return np.linspace(0, n - 1, min(n, SPECIMEN_ROWS)).astype(np.intp)


def _of_partition(names: Sequence[str], weights: str | None, table: Table) -> Survey:
    n = len(table)
    if weights is not None:
        table = table.take(np.flatnonzero(read_weights(weights, table)))
    types: dict[str, set[ColumnType]] = {name: set() for name in names}
    categories: dict[str, list[tuple[Any, ...]]] = {name: [] for name in names}
    for name in names:
        series = table.raw(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            categories[name].append(tuple(series.cat.categories.tolist()))
        if (present := series.notna().to_numpy()).any():
            examined = series if series.dtype == object else series.iloc[[present.argmax()]]
            types[name].add(column_type(examined, read_column(examined, name))._replace(levels=()))
    specimen = table.take(_specimen_rows(len(table))).to_pandas().set_axis(table.names, axis=1)
    return Survey(n, len(table), types, categories, specimen)


def _merge(parts: Sequence[Survey]) -> Survey:
    names = parts[0].types
    frames = [part.specimen for part in parts if part.n_weighted] or [parts[0].specimen]
    mixed = {name: object for name in frames[0] if len({frame[name].dtype for frame in frames}) > 1}
    specimen = pd.concat([frame.astype(mixed) for frame in frames])
    types = {name: set().union(*(part.types[name] for part in parts)) for name in names}
    lists = {name: list(dict.fromkeys(chain(*(part.categories[name] for part in parts)))) for name in names}
    n, n_weighted = sum(part.n for part in parts), sum(part.n_weighted for part in parts)
    return Survey(n, n_weighted, types, lists, specimen.iloc[_specimen_rows(len(specimen))])


def survey(
    data: Partitions, names: Sequence[str], weights: str | None
) -> tuple[int, dict[str, ColumnType], pd.DataFrame]:
    """The number of rows, the type of each column, and rows from all over the data that have those types."""
    found = data.reduce([*names, weights], partial(_of_partition, names, weights), _merge)
    if found is None or not found.n_weighted:
        raise no_weighted_rows(found.n if found else 0)
    types, specimen = {}, found.specimen.copy()
    for name in names:
        types[name] = _common_type(name, found.types[name])
        if types[name].kind in ("factor", "ordered"):
            levels = _common_categories(name, found.categories[name], types[name].kind == "ordered")
            specimen[name] = pd.Categorical(specimen[name], list(levels))
            if types[name].kind == "ordered":
                spelt = tidied(Factor(np.empty(0, np.intp), levels, "ordered")).levels
                types[name] = types[name]._replace(levels=spelt)
    return found.n, types, specimen


def _common_type(name: str, types: set[ColumnType]) -> ColumnType:
    kinds = sorted({each.kind for each in types}) or ["number"]
    kind = kinds[-1] if len(kinds) == 1 or (kinds[0], kinds[-1]) in _WIDENED else None
    zones = sorted({each.zone for each in types}, key=str) or [None]
    if kind is None or (kind == "datetime" and len(zones) > 1 and None in zones):
        held = " and ".join(kinds) if kind is None else "dates with and without a time zone"
        raise Error(
            f"Column {name!r} differs in type between partitions: it holds {held}. "
            "Give it one dtype, with .astype(...) or the dtype= of the reader."
        )
    return ColumnType(kind, max([0.0, *(each.epsilon for each in types)]), zones[0])


def _common_categories(name: str, lists: Sequence[tuple[Any, ...]], ordered: bool) -> tuple[Any, ...]:
    """One order for categories that differ by partition, as they do where Dask calls them unknown."""
    levels = pd.Index(list(dict.fromkeys(chain(*lists))), tupleize_cols=False)
    if all(pd.Index(each, tupleize_cols=False).is_monotonic_increasing for each in lists):
        # Each partition sorted its own, as pandas would have sorted them all.
        return tuple(pd.Categorical(levels).categories.tolist())
    longest = max(lists, key=len)
    if all([level for level in longest if level in own] == list(own) for own in map(dict.fromkeys, lists)):
        return longest
    if ordered:
        raise Error(
            f"Column {name!r} is ordered, but its partitions disagree on the order of {label(levels[0])!r} "
            "and the other levels. Set it with .astype(pd.CategoricalDtype(levels, ordered=True))."
        )
    return tuple(levels.tolist())


@dataclass(eq=False, repr=False)
class _Learner(Evaluator):
    """Evaluates on a specimen of the rows, and learns from all of them."""

    data: Partitions
    weights: Any
    _tried: set[str] = field(default_factory=set)

    def over(self, names: Iterable[str], work: Callable[[Evaluator, Any], Any], merge: Any) -> Any:
        """Make one pass. ``work`` gets an evaluator and a partition's rows of nonzero weight."""
        formula, env, learnt, weights = self.formula, self.env, self.learnt, self.weights

        def on_partition(table: Table) -> Any:
            source = Weighted.of(table, weights)
            evaluator = Evaluator(formula, source.table, env, learnt)
            with np.errstate(all="ignore"):
                return work(evaluator, source) if len(source.table) else None

        return self.data.reduce([*names, weights], on_partition, merge)

    def sample(self, node: Node, value: Any) -> Sample:
        def one_pass(work: Callable[[Any], Any], merge: Any) -> Any:
            return self.over(self.columns_in(node), lambda evaluator, _: work(evaluator(node)), merge)

        return PartitionedSample(value, one_pass, partial(self._tally, node, value))

    def _tally(self, node: Node, like: Factor) -> Tally:
        def count(evaluator: Evaluator, _: Any) -> Counts:
            return count_levels(evaluator(node), evaluator.table.index)

        return tally(like, self.over(self.columns_in(node), count, merge_counts))

    def _refuse_unparsed(self, text: Factor, node: Node) -> None:
        if text.kind == "text" and text.column in self.learnt.columns:
            self._tally(name_node(str(text.column), node.start, node.end), text).refuse_unparsed()

    def _call(self, node: Node) -> Any:
        value = super()._call(node)
        if callable(self.env.get(node.value)) and self.columns_in(node) and node.key not in self._tried:
            self._tried.add(node.key)
            # The specimen reveals dependence between partitions. Trying every partition reveals
            # dependence that affects only a few rows.
            trial = partial(row_by_row, node)
            if not (trial(self) and self.over(self.columns_in(node), lambda own, _: trial(own), all)):
                raise Error(
                    f"{node.value}() from env gives a row a value that depends on the other rows, and it "
                    "would see only one partition at a time. Use the formula's own mean(), scale() or cut(), "
                    "or compute the column with Dask first."
                )
        return value


def learn_design(formula: str, data: Partitions, weights: Any, env: Any, **how: Any) -> tuple[Design, int]:
    """The design, and the number of rows in the data. The keywords are those of ``Accepted``."""
    accepted = Accepted(**how)
    parsed, response = parse_for(require_text(formula), data.names, accepted), accepted.response
    env = used_names(env, parsed.other_names)
    source, weights = data.having("weights", weights)
    n, types, specimen = survey(source, parsed.columns, weights)
    for name, value in env.items():
        if is_dask(value, "Series") or is_column(value, n):
            raise Error(
                f"{name!r} in env has a value for each row, and cannot be matched with partitions. "
                "Add it to the frame as a column."
            )
    # Add the unused columns, empty, so that the error for a misspelt name can list them.
    table = Table.of(specimen.reindex(columns=list(data.names)))
    learner = _Learner(parsed.written, table, env, Learnt(parsed.columns, types), source, weights)
    learner.n = n
    rows = Weighted.of(table, None)
    return learn(parsed, response, learner, rows, _complete_rows)[0], n


def _complete_rows(
    parsed: Formula, response: Response, learner: _Learner, specimen: Observed
) -> CompleteRows:
    """The specimen's values, with each factor replaced by a tally of its levels in all partitions."""
    n, values = learner.n, dict(specimen.values)
    labels = dict.fromkeys(values, learner.table.index)
    categorical = [part for part in parsed.evaluated if isinstance(values[part.name], Factor)]
    if factors := [part for part in categorical if values[part.name].kind != "logical"]:
        merge = fieldwise(Gaps.merge, *[fieldwise(merge_counts, merge_counts)] * len(factors))
        gaps, *counts = learner.over(parsed.columns, partial(_levels_in_use, parsed, factors), merge)
        for part, (in_use, in_column) in zip(factors, counts, strict=True):
            with learner.underlining(part.node):
                classes = response == "any" and part is parsed.response
                tally(values[part.name], in_column).refuse_unparsed(classes)
                values[part.name] = tally(values[part.name], in_use).whole()
            labels[part.name] = values[part.name].first_rows
        n = gaps.require_rows()
    return CompleteRows(min(n, _MAX_ROWS_IN_MEMORY), values, labels)


def _levels_in_use(
    parsed: Formula, factors: Sequence[Expression], evaluator: Evaluator, source: Weighted
) -> Any:
    """For each factor: its levels in the complete rows, and in the whole column if that is text."""
    observed, index = observe_source(parsed, evaluator, source), source.table.index
    complete = observed.complete(index)

    def counts(factor: Factor) -> tuple[Counts, Counts]:
        in_use = count_levels(factor, complete)
        if factor.kind != "text" or factor.column not in evaluator.columns:
            return in_use, {}
        return in_use, in_use if complete is index else count_levels(evaluator.columns[factor.column], index)

    return Gaps.of(parsed, evaluator, observed), *(counts(observed.values[f.name]) for f in factors)
