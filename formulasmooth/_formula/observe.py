"""Evaluates variables on all rows, then keeps the complete ones, in R's order of work."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Mask, Positions, Vector, listing
from formulasmooth._formula.evaluate import Evaluator
from formulasmooth._formula.language.formula import Expression, Formula
from formulasmooth._formula.table import Table
from formulasmooth._formula.values import PER_ROW, Factor, describe, missing, numbers, take
from formulasmooth._formula.weights import read_weights


class Weighted(NamedTuple):
    """The rows whose weight is not zero. The others are dropped before anything is learnt."""

    table: Table
    weights: Vector | None
    positions: Positions | None  # of these rows in the input, or None if no row was dropped
    input_index: pd.Index

    @classmethod
    def of(cls, table: Table, weights: Any) -> "Weighted":
        w = None if weights is None else read_weights(weights, table)
        if w is None or w.all():
            return cls(table, w, None, table.index)
        positions = np.flatnonzero(w)
        return cls(table.take(positions), w[positions], positions, table.index)


class Observed(NamedTuple):
    """Evaluated variables, and which rows are complete."""

    values: dict[str, Any]  # on the complete rows
    kept: Positions | None  # None if all rows are complete
    absent: dict[str, Mask]  # for each variable with missing values, on all rows

    def complete(self, index: pd.Index) -> pd.Index:
        """The labels of the complete rows, from those of all rows."""
        return index if self.kept is None else index[self.kept]


def observe(
    evaluator: Evaluator,
    expressions: Sequence[Expression],
    removed: Sequence[Expression] = (),
    no_weight: Mask | None = None,
) -> Observed:
    """The values of the expressions. Those ``removed`` only drop the rows where they are missing."""
    values, absent, suspects = {}, {}, []
    with np.errstate(all="ignore"):
        for part in expressions:
            value = values[part.name] = _per_row(evaluator, part)
            if isinstance(value, Factor):
                if len(value.codes) and value.codes.min() < 0:
                    absent[part.name] = missing(value)
            elif not math.isfinite(np.add.reduce(numbers(value), axis=None)):  # it may hold NaN or inf
                absent[part.name] = missing(value)
                suspects.append(part)
        for part in removed:
            if part.node.kind == "name" and part.node.value in evaluator.learnt.columns:
                absent[part.name] = evaluator.table.raw(part.node.value).isna().to_numpy()
            else:
                absent[part.name] = missing(_per_row(evaluator, part))
    if no_weight is not None:
        absent["the weights"] = no_weight
    absent = {name: mask for name, mask in absent.items() if mask.any()}
    kept = None
    if absent:
        kept = np.flatnonzero(~reduce(np.logical_or, absent.values()))
        values = {name: take(value, kept) for name, value in values.items()}
    for part in suspects:
        _refuse_infinite(evaluator, part, numbers(values[part.name]), kept)
    return Observed(values, kept, absent)


def observe_source(parsed: Formula, evaluator: Evaluator, source: Weighted) -> Observed:
    """Evaluate all that a fit needs. A missing weight makes its row incomplete."""
    no_weight = None if source.weights is None else np.isnan(source.weights)
    return observe(evaluator, parsed.evaluated, parsed.removed, no_weight)


def _per_row(evaluator: Evaluator, part: Expression) -> Any:
    value = evaluator(part.node)
    if isinstance(value, PER_ROW):
        return value
    if part.node.kind == "name" and part.node.value not in evaluator.env:
        message = evaluator.table.unknown(part.node.value)
    elif isinstance(value, tuple) and len(value) == evaluator.n:
        message = f"{part.name} is a fixed list, which new data would lack. Make it a column of the data."
    else:
        size = f"{len(value)} values" if isinstance(value, tuple) else f"the single value {describe(value)}"
        message = f"{part.name} has {size}, but a variable needs one for each of the {evaluator.n} rows."
    raise part.node.fault(message, evaluator.formula)


def _refuse_infinite(evaluator: Evaluator, part: Expression, x: Any, kept: Positions | None) -> None:
    rows = np.unique(np.nonzero(np.isinf(x))[0])
    if len(rows):
        labels = evaluator.table.index[rows if kept is None else kept[rows]]
        advice = "" if part.node.kind == "name" else ", or change the transform"
        raise part.node.fault(
            f"{part.name} is infinite in row{'s' if len(rows) > 1 else ''} {listing(labels)}. "
            f"A model needs finite values: drop those rows or set them to NaN{advice}.",
            evaluator.formula,
        )


class Gaps(NamedTuple):
    """How many rows of nonzero weight are complete, and why the others are not."""

    n: int
    n_missing: int
    absent: Counter[str]  # the number of rows in which each variable is missing
    undefined: Counter[str]  # for each transform, how many of those rows had all its inputs

    @classmethod
    def of(cls, parsed: Formula, evaluator: Evaluator, observed: Observed) -> "Gaps":
        size, columns = len(evaluator.table), evaluator.columns
        n = size if observed.kept is None else len(observed.kept)
        absent = Counter({name: int(np.count_nonzero(mask)) for name, mask in observed.absent.items()})
        undefined: Counter[str] = Counter()
        for part in parsed.evaluated:
            if part.name in absent and part.node.kind != "name":
                inputs = [missing(columns[name]) for name in part.reads if name in columns]
                undefined[part.name] = int((observed.absent[part.name] & ~np.any(inputs, axis=0)).sum())
        return cls(n, size - n, absent, undefined)

    @classmethod
    def merge(cls, parts: Sequence["Gaps"]) -> "Gaps":
        """The counts of several partitions together."""
        return cls(*(sum(rest, first) for first, *rest in zip(*parts, strict=True)))

    def notes(self, names: Iterable[str]) -> list[str]:
        """A sentence for each transform that lost rows, in the order of these names."""
        lost = {name: self.undefined[name] for name in names if self.undefined[name]}
        rows = {name: "1 row, which was" if n == 1 else f"{n:,} rows, which were" for name, n in lost.items()}
        return [f"{name} is undefined in {rows[name]} dropped." for name in lost]

    def require_rows(self) -> int:
        """The number of complete rows, if there are any."""
        if self.n:
            return self.n
        counts = sorted(((count, name) for name, count in self.absent.items()), reverse=True)
        where = listing([f"{name} in {count:,}" for count, name in counts])
        message = f"There are no usable rows: each of the {self.n_missing:,} has a missing value ({where})."
        raise Error(" ".join([message, *self.notes(self.undefined)]))


def no_weighted_rows(n: int) -> Error:
    """The error for data in which none of the ``n`` rows has a weight above zero."""
    return Error(f"There are no usable rows: {'every weight is zero' if n else 'the data is empty'}.")
