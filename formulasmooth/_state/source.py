"""The call that made a fit, and where its rows are. Memory is the case of one partition."""

import copy
import inspect
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sized
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from scipy.linalg.blas import dnrm2

from formulasmooth._base import Error, Matrix, Positions, R, Vector, cached, dot, listing
from formulasmooth._base.threads import Merge
from formulasmooth._engine import SmootherRows
from formulasmooth._formula import Design, DesignRows, Table, aligned, require_squares, with_one_spelling
from formulasmooth._formula.foreign import snapshot, snapshot_weights
from formulasmooth._formula.frame import ModelFrame, model_frame
from formulasmooth._formula.untidy import refuse_lookalike_groups
from formulasmooth._report import quartiles
from formulasmooth._smoothing import recalled


@dataclass(frozen=True)
class Call:
    """A model function and its arguments, safe from later edits to them."""

    function: Callable[..., Any]
    formula: str
    table: Table
    weights: Any
    env: Mapping[str, Any] | None
    options: Mapping[str, Any]
    printed: str = ""  # for a loaded fit, the call as it printed when it was saved

    @classmethod
    def of(
        cls, function: Callable[..., Any], formula: str, data: Any, weights: Any, env: Any, **options: Any
    ) -> "Call":
        if isinstance(env, Mapping):
            env = {name: snapshot(value) for name, value in env.items()}
        table = Table.of(data).snapshot()
        immutable = str | float | int | None
        options = {k: v if isinstance(v, immutable) else copy.deepcopy(v) for k, v in options.items()}
        return cls(function, formula, table, snapshot_weights(weights), env, options)

    def frame(self, **how: Any) -> ModelFrame:
        """Evaluate the formula on the data."""
        saved = recalled("frame")
        return saved or model_frame(self.formula, self.table, weights=self.weights, env=self.env, **how)

    def __str__(self) -> str:
        if self.printed:
            return self.printed
        defaults = {name: each.default for name, each in signature(self.function).parameters.items()}
        given = {"weights": self.weights, **self.options}
        shown = [f"{name}={_code(v)}" for name, v in given.items() if _code(v) != _code(defaults.get(name))]
        return f"{self.function.__name__}({', '.join([_code(' '.join(self.formula.split())), *shown])})"


signature = cache(inspect.signature)


def _code(value: Any) -> str:
    """An argument, as it would be typed."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, np.generic | np.ndarray | pd.Series | ExtensionArray | list | tuple):
        return repr(np.asarray(value).tolist()) if np.size(value) <= 6 else f"<{len(value)} values>"  # type: ignore[arg-type]
    return value.__name__ if isinstance(value, type) else repr(value)


class RowAccount(NamedTuple):
    """What is said of a fit's data without its rows: the rows that were dropped, and any notes."""

    weighted: bool
    n_missing: int
    n_zero_weight: int
    n_perfect: int
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class RowSource(ABC):
    """A call and the rows that it uses, which are read one partition at a time. By default there is one."""

    in_memory: ClassVar[bool]
    call: Call
    # A source is either told these four, or finds them from its rows.
    design: Design = field(init=False)  # what the formula learnt
    tally: RowAccount = field(init=False)
    totals: "Totals" = field(init=False)
    n: int = field(init=False)  # the number of rows used
    searched: Design | None = field(default=None, kw_only=True)  # of every term that ``step`` could choose
    witnessed: ModelFrame | None = field(default=None, kw_only=True)  # the ``witnesses`` of partitions

    def __getstate__(self) -> dict[str, Any]:
        """A Dask worker is sent only the part of ``env`` that the formula reads."""
        return self.__dict__ | {"call": replace(self.call, env=self.design.env)}

    @property
    def why_no_summary(self) -> str:
        """Why a summary can show only the coefficients, if that is so."""
        return ""

    @property
    def labels_may_recur(self) -> bool:
        """Whether rows of different partitions may have the same label."""
        return False

    @property
    def witnesses(self) -> ModelFrame:
        """Rows that show the range of all the responses and weights, and whether they are whole."""
        return self.witnessed or self.collect().frame

    @property
    def total_squares(self) -> float:
        """The weighted sum of squares of the response, less any offset, about its mean."""
        _, weights, response = self.smoother_rows()
        y = response - response[0]
        return dot(weights, (y - dot(weights, y) / self.totals.weight) ** 2)

    @property
    def response_squares(self) -> float:
        """The same about zero."""
        _, weights, response = self.smoother_rows()
        return dot(weights * response, response)

    def smoother_rows(self) -> SmootherRows:
        """The model matrix, weights and response that a ``BasisSmoother`` of all the rows holds."""
        rows = self.collect()
        return rows.frame.rows, rows.frame.weights, rows.response

    def reduce(
        self, work: Callable[..., R], merge: Merge, *columns: str, with_empty: bool = False, **arguments: Any
    ) -> R:
        """One pass: ``work`` on each partition with usable rows (or ``with_empty``), merged in row order.

        A partition is an ``InMemory`` that holds the model's columns and ``columns``. Each of ``arguments``
        gives a value per row, such as a cluster, and ``work`` gets the partition's share after it.
        """
        return work(self.collect(), *arguments.values())

    def map(self, work: Callable[..., Any], *columns: str, **arguments: Any) -> Any:
        """The Series or frames that ``work`` gives for each partition, joined: lazily, unless in memory."""
        return work(self.collect(), *arguments.values())

    def quartiles(
        self, work: Callable[["InMemory"], tuple[list[Vector], Callable[[], R]]], merge: Callable[[Any], Any]
    ) -> tuple[list[list[float]], R]:
        """The extremes and quartiles, over all rows, of each vector that ``work`` gives.

        It also gives a function, whose results are merged in the same pass.
        """
        columns, beside = work(self.collect())
        return [quartiles(values) for values in columns], beside()

    @abstractmethod
    def collect(self) -> "InMemory":
        """All the rows at once, or an error if they are not in memory."""

    def map_new(self, work: Callable[[Table, Any], Any], new: Any, weights: Any) -> Any:
        """``work`` on other data and their weights."""
        return work(Table.of(new), weights)


class Totals(NamedTuple):
    """What a fit needs to know of all its weights."""

    weight: float
    log_weight: float
    lightest: float
    heaviest: float


@dataclass(frozen=True, eq=False)
class SummarisedSource(RowSource):
    """A source that is told its design and its totals, as it has no model frame to read them from."""

    design: Design
    tally: RowAccount
    totals: Totals
    n: int


@dataclass(frozen=True, eq=False)
class InMemory(RowSource):
    """Rows in memory: all those of a fit, or one partition of them."""

    in_memory = True
    frame: ModelFrame

    @classmethod
    def of(cls, call: Call, **how: Any) -> "InMemory":
        """Evaluate a call's formula on its data. The keywords are those of ``model_frame``."""
        source = cls(call, frame := call.frame(**how))
        if "response" not in how:
            y = source.response
            require_squares(frame.design.response, dnrm2(y * np.sqrt(frame.weights) if frame.weighted else y))
        return source

    @property  # type: ignore[misc]
    def design(self) -> Design:
        return self.frame.design

    @property  # type: ignore[misc]
    def tally(self) -> RowAccount:
        frame = self.frame
        return RowAccount(frame.weighted, frame.n_missing, frame.n_zero_weight, frame.n_perfect, frame.notes)

    @property  # type: ignore[misc]
    def n(self) -> int:
        return len(self.frame.rows)

    @property
    def index(self) -> pd.Index:
        """The labels of the rows used."""
        return self.frame.rows.index

    @cached
    def response(self) -> Vector:
        """The response less the offset, which is what least squares fits."""
        offset = self.frame.rows.offset
        return self.frame.y if offset is None else (self.frame.y.T - offset).T

    @cached  # type: ignore[misc]
    def totals(self) -> Totals:
        if not (self.frame.weighted and self.n):
            return Totals(float(self.n), 0.0, 1.0 if self.n else np.inf, 1.0 if self.n else 0.0)
        weights = self.frame.weights
        return Totals(float(weights.sum()), float(np.log(weights).sum()), weights.min(), weights.max())

    def collect(self) -> "InMemory":
        return self

    def series(self, values: Any, name: str) -> pd.Series:
        """A copy of a value for each row used, with the rows' labels."""
        return pd.Series(np.array(values), index=self.index.copy(), name=name, copy=False)

    def per_row(self, argument: str, values: Any) -> pd.Series:
        """A value for each row used, from a column name, a Series, or an array for those rows or for all."""
        rows = self.frame.rows
        if isinstance(values, str):
            values = self.call.table.column(values)
        if isinstance(values, pd.Series):
            for_all = values.index.equals(rows.input_index)
        else:
            for_all = not (isinstance(values, Sized) and len(values) == len(rows))
        if for_all and rows.kept is not None:
            return aligned(values, rows.input_index, argument).iloc[rows.kept]
        return aligned(values, rows.index, argument)

    def groups(self, argument: str, groups: Any) -> tuple[Positions, pd.Index]:
        """A code from 0 up for the group of each row used, and the groups' labels."""
        rows, labels = self.frame.rows, self.per_row(argument, groups)
        if not isinstance(groups, str):  # the table has done this for its own columns
            labels = with_one_spelling(labels)
        try:
            codes, distinct = pd.factorize(labels)
        except TypeError as error:
            raise Error(f"{argument} must hold one label in each row ({error}).") from None
        if (codes < 0).any():
            fault = f"{argument} is missing in rows {listing(rows.index[codes < 0])}, which the fit uses."
            raise Error(f"{fault} Fill those in, or drop the rows and fit again.")
        refuse_lookalike_groups(argument, distinct)
        return codes, distinct


def in_place(rows: DesignRows, values: Matrix) -> Matrix:
    """Values for the complete rows, set among NaN for the other input rows."""
    if rows.kept is None:
        return values
    out = np.full((len(rows.input_index), *values.shape[1:]), np.nan)
    out[rows.kept] = values
    return out
