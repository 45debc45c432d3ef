"""Computes expressions on the rows of a table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from formulasmooth._base import Error
from formulasmooth._formula.columns import ColumnType, column_type, conform, narrow_float, read_column
from formulasmooth._formula.env import call_own, constant, fingerprint
from formulasmooth._formula.functions import vocabulary
from formulasmooth._formula.functions.operators import BINARY, COMPARISONS, UNARY
from formulasmooth._formula.language.formula import SMOOTHS, Expression
from formulasmooth._formula.language.syntax import FormulaError, Node, quote
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.table import Table, near_matches
from formulasmooth._formula.untidy import refuse_unparsed
from formulasmooth._formula.values import PER_ROW, Factor, NotNumbers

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
