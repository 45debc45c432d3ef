"""The design, which is all that a formula learnt at the fit, and the rows of any data under it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached
from formulasmooth._formula.blocks import TermBlock, Variable, build_matrix, combination_keys, design_info
from formulasmooth._formula.evaluate import Evaluator, Learnt, Observed, observe
from formulasmooth._formula.groups import Grouping, RandomTerm
from formulasmooth._formula.language.formula import Expression, Formula
from formulasmooth._formula.smooths import Smooth
from formulasmooth._formula.table import Table
from formulasmooth._formula.values import Factor, as_factor, vector
from formulasmooth._formula.weights import carried
from formulasmooth._numerics import GroupColumns

# patsy builds a model matrix of up to this many rows, which is the largest block of the QR decomposition.
# A longer matrix is never held whole: ``TermBlock.fill`` writes each block of rows when it is needed.
PATSY_ROWS = 8192
# patsy makes a pass over the rows for each column, where ``TermBlock.fill`` makes one for each factor.
PATSY_COLUMNS = 64


class Term(NamedTuple):
    """A term's columns in the model matrix, or in a basis that adds smooths to it."""

    name: str
    variables: frozenset[str]
    columns: slice
    smooth: str | None = None  # for one curve of a smooth, the smooth's name
    edf: float = np.nan  # of that curve


class Coordinates(NamedTuple):
    """The rows as a local smoother sees them: points in space, and a group for each."""

    names: tuple[str, ...]
    x: Matrix  # (n, len(names))
    groups: Positions | None  # -1 for a combination of levels that the fit did not have
    group_labels: tuple[str, ...]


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
    combinations: Positions | None = None  # the fit's sorted combination_keys, unless they would overflow
    env_rows: Table | None = None  # the rows to which the columns in env belong, if there are any
    random: tuple[RandomTerm, ...] = ()  # in the formula's order
    absorbed: tuple[Grouping, ...] = ()
    part_terms: Mapping[str, tuple[tuple[TermBlock, ...], tuple[Smooth, ...]]] = field(default_factory=dict)
    strata: Grouping | None = None
    centres: Vector | None = None  # what is taken off each column, in a model with a baseline

    def __getstate__(self) -> dict[str, Any]:  # patsy's objects do not pickle
        return {name: value for name, value in vars(self).items() if name not in ("values_info", "parts")}

    @property
    def formula(self) -> str:
        return self.parsed.text

    @property
    def response(self) -> str | None:
        return self.response_variable.name if self.response_variable else None

    @property
    def response_levels(self) -> tuple[Any, ...] | None:
        """The levels of the response, if it is a factor. ``y`` then holds their codes."""
        return self.response_variable.levels if self.response_variable else None

    @property
    def intercept(self) -> bool:
        return self.parsed.intercept

    @property
    def has_constant(self) -> bool:
        """Whether the model has an intercept, or something in its place."""
        return self.parsed.has_constant

    @property
    def is_timed(self) -> bool:
        """Whether the response is ``Surv()``."""
        return bool(self.response_variable and len(self.response_variable.suffixes) == 3)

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
    def parts(self) -> dict[str, "Design"]:
        """The design of each of a family's other linear predictors. They read this one's variables."""
        plain = replace(self, random=(), absorbed=(), part_terms={}) if self.part_terms else self
        return {
            name: replace(plain, parsed=dict(self.parsed.parts)[name], blocks=blocks, smooths=smooths)
            for name, (blocks, smooths) in self.part_terms.items()
        }

    @cached
    def all_terms(self) -> tuple[Term, ...]:
        """The mean's ordinary terms, and then those of each part, whose columns are numbered afresh."""
        return self.terms + tuple(term for part in self.parts.values() for term in part.terms)

    @cached
    def all_smooths(self) -> tuple[Smooth, ...]:
        """The mean's smooths, and then those of each part."""
        return self.smooths + tuple(smooth for part in self.parts.values() for smooth in part.smooths)

    @cached
    def column_names(self) -> tuple[str, ...]:
        names = [name for block in self.blocks for name in block.column_names()]
        return ("(Intercept)", *names) if self.intercept else tuple(names)

    @cached
    def coordinate_blocks(self) -> list[TermBlock]:
        """A block for each numeric variable, however many terms have it."""
        parts = dict.fromkeys(part for block in self.blocks for part in block.parts if not part.coding)
        starts = accumulate((len(part.suffixes) for part in parts), initial=0)
        return [TermBlock(start, (part,)) for start, part in zip(starts, parts, strict=False)]

    @cached
    def coordinate_names(self) -> tuple[str, ...]:
        """The numeric columns that a local smoother works on."""
        return tuple(name for block in self.coordinate_blocks for name in block.column_names())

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
    def indicated(self) -> dict[str, tuple[Variable, ...]]:
        """For each variable that is an ``i()``, the factors within it."""
        calls, parts = self.learnt.calls, (part for part in self.parsed.variables if part.node.calls("i"))
        return {part.name: calls[part.node.key][0].args[0] for part in parts if part.node.key in calls}

    @cached
    def all_factors(self) -> tuple[Variable, ...]:
        """The factors, and then those within ``i()``, which have no values of their own in the rows."""
        return sum(self.indicated.values(), self.factors)

    @cached
    def random_smooths(self) -> dict[Smooth, tuple[str, ...]]:
        """The smooths that are penalised effects of groups, each with its factors."""
        factors = {factor.name for factor in self.factors}
        penalised = (each for each in self.smooths if each.bases == ("re",) and not (each.fx or 0 in each.sp))
        found = {each: tuple(name for name in each.variables if name in factors) for each in penalised}
        return {smooth: names for smooth, names in found.items() if names}

    @cached
    def random_factors(self) -> frozenset[str]:
        """The factors that only those smooths have, which a prediction for the population does not need."""
        others = {name for term in self.all_terms for name in term.variables}
        for smooth in self.all_smooths:
            others.update([smooth.by or "", *(() if smooth in self.random_smooths else smooth.variables)])
        return frozenset(name for names in self.random_smooths.values() for name in names) - others

    @property
    def random_factor_parts(self) -> tuple[Expression, ...]:
        """The expressions that give those factors."""
        return tuple(part for part in self.parsed.variables if part.name in self.random_factors)

    @cached
    def population_predictors(self) -> tuple[Expression, ...]:
        """What must be evaluated to predict without the effects of any group."""
        return tuple(part for part in self.parsed.fixed_predictors if part.name not in self.random_factors)

    @property
    def has_random_effects(self) -> bool:
        return bool(self.random or self.random_smooths)

    def design_info(self) -> Any:
        """A ``patsy.DesignInfo``, with which ``patsy.dmatrix`` gives the model matrix of any data."""
        return design_info(self, self._read)

    def _read(self, variable: Variable, data: Any) -> Any:
        """One variable on all rows of the data, incomplete ones included."""
        node = next(part.node for part in self.parsed.variables if part.name == variable.name)
        with np.errstate(all="ignore"):
            return variable.encode(self.evaluator(self.with_env_columns(Table.of(data)))(node))

    @cached
    def values_info(self) -> Any:
        """The ``patsy.DesignInfo`` for variables that are already evaluated, as in ``DesignRows.values``."""
        return design_info(self, lambda variable, values: values[variable.name])

    def evaluator(self, table: Table) -> Evaluator:
        """An evaluator for other rows, which reuses all that was learnt at the fit."""
        return Evaluator(self.parsed.written, table, self.env, self.learnt)

    def evaluate(self, new: Any, response: bool = False, groups: bool = True) -> "DesignRows":
        """The complete rows of new data. Without ``groups`` they are the population's, and need no groups."""
        evaluator = self.evaluator(self.with_env_columns(Table.of(new)))
        parts = self.parsed.predictors if groups else self.population_predictors
        if response and self.parsed.response:
            parts = (self.parsed.response, *parts)
        return self.rows(evaluator, observe(evaluator, parts), response, groups)

    def evaluate_grid(self, grid: Any) -> tuple["DesignRows", dict[str, Mask]]:
        """``evaluate`` without groups, and the masks of ``fill_empty_cells``.

        A random smooth counts only if the grid has the columns of its groups.
        """
        evaluator = self.evaluator(table := Table.of(grid))
        given = tuple(part for part in self.random_factor_parts if all(name in table for name in part.reads))
        observed = observe(evaluator, self.population_predictors + given)
        empty = self.fill_empty_cells(observed.values)
        rows = self.rows(evaluator, observed, response=False, groups=False)
        return replace(rows, population=not given), empty

    def fill_empty_cells(self, values: dict[str, Any]) -> dict[str, Mask]:
        """Find the rows in which a factor of several columns has a combination that the fit did not have.

        In ``values`` they get the factor's first level, so that the other terms can still be evaluated.
        """
        empty = {}
        for factor in self.factors:
            if len(factor.sources) > 1 and factor.name in values:
                codes = as_factor(values[factor.name]).codes_in(factor.labels)
                values[factor.name] = Factor(codes.clip(0), factor.labels, "factor")
                empty[factor.name] = codes < 0
        return empty

    def with_env_columns(self, table: Table) -> Table:
        """The table with the columns that ``env`` gave, if it has the rows of the fit."""
        known = self.env_rows
        if known is None or not table.index.equals(known.index):
            return table
        lacking = [name for name in self.env_columns if name not in table]
        found = {name: carried(pd.Series(self.env[name], known.index), known, table) for name in lacking}
        columns = {name: values.array for name, values in found.items() if values is not None}
        return table.with_columns(columns)

    def rows(self, evaluator: Evaluator, observed: Observed, response: bool, groups: bool) -> "DesignRows":
        """Encode the variables that were observed on the evaluator's table."""
        (values, kept, _), index = observed, evaluator.table.index
        n = len(index if kept is None else kept)
        encoded = {
            each.name: each.encode(values[each.name]) if each.name in values else np.full(n, -1)
            for each in self.variables
        }
        offsets: dict[str, Vector] = {}
        for name, parsed in ("", self.parsed), *self.parsed.parts:
            for part in parsed.offsets:
                with evaluator.underlining(part.node):
                    offsets[name] = vector(values[part.name]) + offsets.get(name, 0.0)
        offset, y = offsets.pop("", None), None
        if response and (variable := self.response_variable):
            y = variable.encode(values[variable.name]).astype(float, copy=False)
        grouped = self._grouped(values) if groups else {}
        return DesignRows(self, encoded, index, kept, offset, y, grouped, not groups, offsets)

    def _grouped(self, values: dict[str, Any]) -> dict[str, Any]:
        """The encoded slopes of the random terms, and the codes of each group, which a fit has already."""
        out = {part.name: part.encode(values[part.name]) for term in self.random for part in term.variables}
        for grouping in filter(None, {*(term.grouping for term in self.random), *self.absorbed, self.strata}):
            out[grouping.key] = values[grouping.key] if grouping.key in values else grouping.encode(values)
            if grouping.origins:
                out[f"{grouping.key}[]"] = grouping.columns(values, out[grouping.key])
        return out


@dataclass(frozen=True, eq=False)
class DesignRows:
    """The complete rows of some data under a design. Indexing gives those rows of the model matrix."""

    design: Design
    values: dict[str, Any]
    input_index: pd.Index
    kept: Positions | None
    offset: Vector | None = None
    y: Any = None
    grouped: dict[str, Any] = field(default_factory=dict)  # what the bars need
    population: bool = False  # whether every random effect is zero in these rows
    part_offsets: dict[str, Vector] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("patsy_matrix", "parts")}

    def __len__(self) -> int:
        return len(self.input_index if self.kept is None else self.kept)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.design.column_names)

    @cached
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self.input_index if self.kept is None else self.input_index[self.kept]

    @cached
    def parts(self) -> dict[str, "DesignRows"]:
        """The same rows under the design of each of a family's other linear predictors."""
        return {
            name: replace(self, design=design, offset=self.part_offsets.get(name), part_offsets={})
            for name, design in self.design.parts.items()
        }

    @cached
    def patsy_matrix(self) -> Matrix:
        """The whole (n, p) model matrix, built by patsy. Indexing gives a copy that may be changed."""
        return build_matrix(self.design.values_info, self.values, len(self))

    def __getitem__(self, rows: Any) -> Matrix:
        if not isinstance(rows, slice):
            rows = _positions(rows)
        size = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        out = np.empty((size, len(self.design.column_names)), order="F")
        self.fill(rows, out)
        return out

    def fill(self, rows: Any, out: Matrix) -> None:
        """Write these rows of the model matrix into ``out``."""
        n, p = self.shape
        if n <= PATSY_ROWS and p <= PATSY_COLUMNS:
            out[:, :p] = self.patsy_matrix[rows]
        else:
            if self.design.intercept:
                out[:, 0] = 1.0
            for block in self.design.blocks:
                block.fill(self.values, rows, out)
        if self.design.centres is not None:
            out[:, :p] -= self.design.centres

    def offset_or_zeros(self) -> Vector:
        """The offset of each row, which is zero if the formula has none."""
        return np.zeros(len(self)) if self.offset is None else self.offset

    def take(self, positions: Any) -> "DesignRows":
        """The rows at these positions, or under this mask."""
        positions = _positions(positions)
        return replace(
            self,
            values={name: value[positions] for name, value in self.values.items()},
            grouped={name: value[positions] for name, value in self.grouped.items()},
            part_offsets={name: value[positions] for name, value in self.part_offsets.items()},
            kept=positions if self.kept is None else self.kept[positions],
            offset=None if self.offset is None else self.offset[positions],
            y=None if self.y is None else self.y[positions],
        )

    def codes(self, group: RandomTerm | Grouping) -> Positions:
        """Each row's level of a random term or an absorbed factor. A level new since the fit is -1."""
        return self.grouped[(group.grouping if isinstance(group, RandomTerm) else group).key]

    def absorbed_columns(self, grouping: Grouping) -> GroupColumns:
        """The dummies of an absorbed factor, each followed by the columns of that level's slopes."""
        return GroupColumns(self.codes(grouping), len(grouping), self.grouped.get(f"{grouping.key}[]"))

    def random_columns(self, term: RandomTerm) -> Matrix:
        """The (n, k) columns of a random term, named by its ``column_names``."""
        out = np.ones((len(self), len(term.column_names)), order="F")
        for block in term.blocks:
            block.fill(self.grouped, slice(None), out)
        return out

    def coordinates(self) -> Coordinates:
        """The numeric variables, each once however many terms have it, and each row's group of levels."""
        names, factors, seen = self.design.coordinate_names, self.design.factors, self.design.combinations
        x = np.empty((len(self), len(names)))
        for block in self.design.coordinate_blocks:
            block.fill(self.values, slice(None), x)
        if not factors:
            return Coordinates(names, x, None, ())
        if seen is None:
            raise Error("The factors have too many combinations for a fit within each. Use fewer factors.")
        keys = combination_keys(factors, self.values)
        groups = np.minimum(np.searchsorted(seen, keys), len(seen) - 1)
        groups[seen[groups] != keys] = -1
        codes = np.unravel_index(seen, [len(factor.labels) for factor in factors])
        labels = ([factor.labels[code] for code in part] for factor, part in zip(factors, codes, strict=True))
        return Coordinates(names, x, groups, tuple(map(":".join, zip(*labels, strict=True))))


def _positions(rows: Any) -> Positions:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
