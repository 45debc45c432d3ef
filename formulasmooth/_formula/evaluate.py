"""Computes expressions on all rows of a table, then keeps the complete rows, in R's order of work."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Mask, Positions, Vector, listing
from formulasmooth._formula.columns import ColumnType, column_type, conform, narrow_float, read_column
from formulasmooth._formula.env import call_own, constant, fingerprint
from formulasmooth._formula.functions import vocabulary
from formulasmooth._formula.functions.operators import BINARY, COMPARISONS, UNARY
from formulasmooth._formula.language.formula import SMOOTHS, Expression, Formula
from formulasmooth._formula.language.syntax import FormulaError, Node, quote
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.table import Table, near_matches
from formulasmooth._formula.untidy import refuse_unparsed
from formulasmooth._formula.values import PER_ROW, Factor, NotNumbers, describe, missing, numbers, take
from formulasmooth._formula.weights import read_weights

_TESTS = {*COMPARISONS, "%in%"}
SURVIVAL_TERMS = {
    "strata": "Only fs.coxph, fs.clogit and fs.survfit take it, as a term of its own. Here, use factor().",
    "cluster": 'Give the clusters after the fit, as in fit.summary(cluster="id").',
    "frailty": "Write (1 | g) for a normal random effect.",
    "pspline": "Write s(x) for a penalised spline.",
    "tt": "Split each row at the times of change, and write Surv(start, stop, status).",
}


@dataclass(frozen=True)
class Learnt:
    """All that evaluation takes from the data of the fit. It is filled once, and only read afterwards."""

    columns: tuple[str, ...]  # the names that were columns at the fit; no other name is read from new data
    types: dict[str, ColumnType] = field(default_factory=dict)
    # For each call that learns: its constant, or a transform and the positions of its column arguments.
    calls: dict[str, tuple[Any, tuple[int, ...]]] = field(default_factory=dict)
    # For each call to a function from env that looks across rows: the fingerprint of its arguments.
    across_rows: dict[str, bytes] = field(default_factory=dict)


@dataclass(eq=False, repr=False)
class Evaluator:
    """Evaluates the nodes of one formula on one table, and learns whatever ``learnt`` still lacks."""

    formula: str
    table: Table
    env: Mapping[str, Any]
    learnt: Learnt

    def __post_init__(self) -> None:
        self.n = len(self.table)  # the number of rows in all the data, of which the table may be a specimen
        self.columns: dict[str, Any] = {}
        self.own_constants: dict[str, Any] = {}  # constant results of functions in env, to freeze at the fit
        self._narrow: dict[str, Any] = {}  # the type of each column of floats narrower than float64
        self._is_column = frozenset(self.learnt.columns)

    def sample(self, node: Node, value: Any) -> Sample:
        """The node's values on all rows of the fit. Override it if the table is only some of them."""
        return Sample(value)

    def __call__(self, node: Node) -> Any:
        try:
            if node.kind == "name":
                return self._name(node.value)
            if node.kind == "constant":
                return node.value
            if node.kind == "call":
                return self._call(node)
            if node.kind == "unary":
                return UNARY[node.value](self(node.args[0]))
            if node.kind == "dot":
                raise Error("A . stands for all other columns only as a term on the right side.")
            value = self._argument(node, 0)
            for at, operator in enumerate(node.value, start=1):
                value = BINARY[operator](value, self._argument(node, at))
            return value
        except FormulaError:
            raise
        except Error as error:
            raise self.placed(error, node) from error.__cause__

    def _argument(self, node: Node, at: int) -> Any:
        """One argument of a node. In a comparison, a float32 column's 0.1 equals the formula's 0.1."""
        arg = node.args[at]
        value = self(arg)
        narrow = self._narrow.get(arg.value) if arg.kind == "name" else None
        if narrow and (node.calls("cut") or (node.kind == "chain" and _TESTS.issuperset(node.value))):
            for other in map(self, node.args):
                for limit in other if isinstance(other, tuple) else (other,):
                    if isinstance(limit, float):
                        value = np.where(value == float(narrow(limit)), limit, value)
        return value

    def placed(self, error: Error, node: Node) -> FormulaError:
        """The error with the node underlined. If text was given for numbers, it names the unparsed value."""
        if isinstance(error, NotNumbers) and isinstance(error.value, Factor):
            try:
                self._refuse_unparsed(error.value, node)
            except Error as cause:
                error = cause
        return node.fault(str(error), self.formula)

    def _refuse_unparsed(self, text: Factor, node: Node) -> None:
        refuse_unparsed(text, self.table.index)

    @contextmanager
    def underlining(self, node: Node) -> Iterator[None]:
        """Underline this node in any error that the block raises."""
        try:
            yield
        except Error as error:
            raise self.placed(error, node) from None

    def columns_in(self, node: Node) -> list[str]:
        return [name for name in node.names() if name in self._is_column]

    def _name(self, name: str) -> Any:
        if name in self._is_column:
            return self.column(name)
        if name in self.env:
            return constant(self.env[name], f"{name!r} in env")
        if name in vocabulary.CONSTANTS:
            return vocabulary.CONSTANTS[name]
        raise Error(f"{self.table.unknown(name, self.env)}\nA value that is not a column goes in env=.")

    def column(self, name: str) -> Any:
        if name not in self.columns:
            series = self.table.raw(name)
            value = read_column(series, name)
            if name in self.learnt.types:
                value = conform(value, self.learnt.types[name], name)
            else:
                self.learnt.types[name] = column_type(series, value)
            if isinstance(value, np.ndarray):
                self._narrow[name] = narrow_float(series)
            self.columns[name] = value
        return self.columns[name]

    def _call(self, node: Node) -> Any:
        if node.key in self.learnt.calls:
            result, taken = self.learnt.calls[node.key]
            return result(*(self._argument(node, at) for at in taken)) if callable(result) else result
        name = node.value
        if callable(self.env.get(name)):
            args = list(map(self, node.args))
            if node.key in self.learnt.across_rows and fingerprint(args) != self.learnt.across_rows[node.key]:
                raise Error(
                    f"{name}() from env gives a row a value that depends on the other rows, so it would "
                    "mean something else on these rows than at the fit. Use the formula's own mean(), "
                    "scale() or cut(), which keep what they learnt, or compute the column first."
                )
            value = call_own(node, self.env[name], args, self.table.index)
            if not isinstance(value, PER_ROW):
                self.own_constants[node.key] = value
            return value
        if name == "cbind":
            given = zip(node.keywords, node.args, strict=True)
            names = [keyword or (arg.value if arg.kind == "name" else "") for keyword, arg in given]
            return vocabulary.cbind(names, list(map(self, node.args)))
        if name in vocabulary.ROW_BY_ROW:
            return vocabulary.call(node, vocabulary.ROW_BY_ROW[name], list(map(self, node.args)))
        if name not in vocabulary.LEARNING:
            raise Error(self._unknown_function(name))
        return self._learn(node)

    def _learn(self, node: Node) -> Any:
        values = [self._argument(node, at) for at in range(len(node.args))]
        taken = tuple(at for at, value in enumerate(values) if isinstance(value, PER_ROW))
        args = [self.sample(node.args[at], own) if at in taken else own for at, own in enumerate(values)]
        for arg, own in zip(node.args, args, strict=True):
            if isinstance(own, Sample):
                own.origin = Expression(arg.spelling(self.formula), arg, tuple(self.columns_in(arg)))
        result = vocabulary.call(node, vocabulary.LEARNING[node.value], args)
        self.learnt.calls[node.key] = result, taken
        return result(*(values[at] for at in taken)) if callable(result) else result

    def _unknown_function(self, name: str) -> str:
        if name == "Error":
            return "Error() names a stratum for R's aov. Fit that by fs.lmer, as in y ~ x + (1 | block)."
        if advice := SURVIVAL_TERMS.get(name.partition(".")[0]):
            return f"{name}() is a term of R's survival models. {advice}"
        if name in SMOOTHS:
            return (
                f"{name}() is a penalised smooth, which only fs.gam, fs.coxph, fs.survreg and a logistic or "
                "ordinal fs.classify fit, as a term of its own. Here, use ns(x, df) or bs(x, df)."
            )
        message = f"{name}() is not a function that a formula knows."
        if spaced := [column for column in self.table.names if column.startswith((f"{name}(", f"{name} ("))]:
            return f"{message} For the column, write {quote(spaced[0])}."
        # NumPy has a function that resembles nearly any word, so it is offered only for its exact name.
        own = list(vocabulary.ROW_BY_ROW)
        if not name.startswith("np."):
            own = [known for known in own if not known.startswith("np.") or known == f"np.{name}"]
        known = [*vocabulary.LEARNING, *reversed(own), "cbind", *self.env]
        if near := near_matches(name.rpartition(".")[2], known) or near_matches(name, known):
            message += f" Did you mean {' or '.join(near)}?"
        return f"{message} Pass a function of your own as env={{{name!r}: ...}}."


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
