"""Everything that a formula learnt at the fit, as plain state that pickles."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from formulasmooth._base.arrays import Positions
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error
from formulasmooth._formula.blocks import TermBlock
from formulasmooth._formula.evaluate import Evaluator, Learnt
from formulasmooth._formula.language.formula import Formula
from formulasmooth._formula.matching import carried
from formulasmooth._formula.observe import observe
from formulasmooth._formula.patsy_info import design_info
from formulasmooth._formula.rows import DesignRows
from formulasmooth._formula.table import Table
from formulasmooth._formula.values import vector
from formulasmooth._formula.variables import Variable


class Term(NamedTuple):
    name: str
    variables: frozenset[str]
    columns: slice


class Smooth(NamedTuple):
    name: str
    variable: str
    by: str | None
    k: int | None


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """How data becomes a model matrix. R: a fit's ``terms``, ``xlevels`` and ``contrasts``."""

    parsed: Formula
    env: dict[str, Any]
    learnt: Learnt
    response_variable: Variable | None
    variables: tuple[Variable, ...]
    blocks: tuple[TermBlock, ...]  # one for each term
    smooths: tuple[Smooth, ...]
    scales: frozenset[str]  # the categorical columns whose unused categories affect the model
    combinations: Positions | None = None  # of the factors' levels at the fit, if they can be numbered
    env_rows: Table | None = None  # the rows to which the columns in env belong, if there are any

    def __repr__(self) -> str:
        return f"Design({self.formula!r})"

    @property
    def formula(self) -> str:
        return self.parsed.text

    @property
    def response(self) -> str | None:
        return self.response_variable.name if self.response_variable else None

    @property
    def intercept(self) -> bool:
        return self.parsed.intercept

    @property
    def offsets(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parsed.offsets)

    @property
    def data_columns(self) -> tuple[str, ...]:
        return self.parsed.columns

    @property
    def env_columns(self) -> tuple[str, ...]:
        return self.learnt.columns[len(self.data_columns) :]

    @cached
    def column_names(self) -> tuple[str, ...]:
        names = [name for block in self.blocks for name in block.column_names()]
        return ("(Intercept)", *names) if self.intercept else tuple(names)

    @cached
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(":".join(names), frozenset(names), slice(block.start, block.start + block.width))
            for names, block in zip(self.parsed.terms, self.blocks, strict=True)
        )

    @cached
    def factors(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.levels is not None)

    @cached
    def fill_plan(self) -> tuple[list[tuple[int, str]], list[TermBlock]]:
        """The columns that are plain copies of a variable, and the blocks that need more."""
        copied, computed = [], []
        for block in self.blocks:
            if len(block.parts) == 1 and block.width == 1 and not block.parts[0].coding:
                copied.append((block.start, block.parts[0].name))
            else:
                computed.append(block)
        return copied, computed

    def design_info(self) -> Any:
        """The ``patsy.DesignInfo``. ``build_design_matrices`` gives its matrix from ``DesignRows.values``."""
        return design_info(self.intercept, self.variables, self.blocks, self.column_names)

    def evaluator(self, table: Table) -> Evaluator:
        """An evaluator of other rows, with all that was learnt frozen."""
        return Evaluator(self.formula, table, self.env, self.learnt)

    def evaluate(self, new: Any, response: bool = False) -> DesignRows:
        """The complete rows of new data."""
        table, parts = self.with_env_columns(Table.of(new)), self.parsed.predictors
        if response and self.parsed.response:
            parts = (self.parsed.response, *parts)
        evaluator = self.evaluator(table)
        observed = observe(evaluator, parts)
        return self.rows(evaluator, observed.values, table.index, observed.kept, response)

    def with_env_columns(self, table: Table) -> Table:
        """The table with the columns that ``env`` gave, if it has the rows of the fit."""
        known = self.env_rows
        if known is None or not table.index.equals(known.index):
            return table
        lacking = [name for name in self.env_columns if name not in table]
        found = {name: carried(pd.Series(self.env[name], known.index), known, table) for name in lacking}
        columns = {name: values.array for name, values in found.items() if values is not None}
        return table.with_columns(columns) if columns else table

    def rows(
        self,
        evaluator: Evaluator,
        values: dict[str, Any],
        index: pd.Index,
        kept: Positions | None,
        response: bool,
    ) -> DesignRows:
        """Rows from the variables' values on the complete rows."""
        encoded = {variable.name: variable.encode(values[variable.name]) for variable in self.variables}
        offset = y = None
        for part in self.parsed.offsets:
            try:
                offset = vector(values[part.name]) + (0.0 if offset is None else offset)
            except Error as error:
                raise evaluator.placed(error, part.node) from None
        if response and (variable := self.response_variable):
            y = variable.encode(values[variable.name]).astype(float, copy=False)
        return DesignRows(self, encoded, index, kept, offset, y)
