"""A user's settings, the reference grid of Searle, Speed and Milliken (1980), and the means over it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from formulasmooth._base import Mask, Matrix, Positions, Vector, cached, progress, require_memory
from formulasmooth._base.errors import Error, is_number, listing, one_of, warn
from formulasmooth._formula import DesignRows, Grouping, Table, Term, as_factor, label, numbers
from formulasmooth._state.data_columns import DataColumn, DataColumns
from formulasmooth._state.fit import FitState
from formulasmooth._state.marginal.scale import ClassScale, MeanScale
from formulasmooth._state.marginal.sums import LinearForm

MOST_LISTED = 20  # levels or columns in an error message
MAKE_FACTORS = ("factor", "as.factor", "ordered", "as.ordered")
COPIES = 4  # of the grid's columns and of the means' rows, that are held at once


class Settings(DataColumns[DataColumn]):
    """A fit's predictors. ``at`` holds the values asked for, as numbers, days or the codes of levels."""

    def __init__(self, state: FitState, at: Any, *named: Any) -> None:
        """The groups of a random smooth play a part only if ``at`` or another argument has ``named`` them."""
        state.source.collect()
        super().__init__(state, self._predictor)
        design, mentioned = state.design, {str(name) for each in (at, *named) for name in _listed(each)}
        groups = design.random_factor_parts
        groups_named = tuple(part for part in groups if mentioned & {part.name, *part.reads})
        fixed = {name for part in design.population_predictors + groups_named for name in part.reads}
        unnamed = design.random_factors - {part.name for part in groups_named}
        codes = {name: np.full(state.n, -1) for name in unnamed}
        self.rows = state.frame.rows
        if design.random_smooths:
            self.rows = replace(self.rows, values=self.rows.values | codes, population=not groups_named)
        self.in_terms = [name for name in self.predictors if name in fixed]
        if not state.design.absorbed:  # the columns that only random terms read play no part
            self.needed = [name for name in self.needed if name in fixed]
        self.absorbed = [name for name in self.needed if name not in fixed]
        self.predictors = [*self.in_terms, *self.absorbed]
        sloped = [name for own in design.absorbed if own.origins for name in (*own.variables, *own.origins)]
        if varied := sorted(self.columns_of(sloped) & (mentioned | fixed)):
            raise Error(
                f"The absorbed slopes read {listing(varied)}, which can only be averaged over. To vary it, "
                "write the slopes as terms, as in 'y ~ x + factor(firm) * year'."
            )
        if not isinstance(at, Mapping | None):
            raise Error(f'at must be a dict from columns to values, as in at={{"x": [1, 2]}}, not {at!r}.')
        self.at: dict[str, Any] = {}
        for key, values in (at or {}).items():
            (name,) = [key] if key in self.needed else self.named("at", [key])
            self.at[name] = self._read_values(name, values)

    def _predictor(self, state: FitState, name: str, series: pd.Series, value: Any) -> DataColumn:
        """A column that is only absorbed is a factor, whatever it holds."""
        return DataColumn(state, name, series, as_factor(value) if name in self.absorbed else value)

    def named(self, argument: str, names: Any) -> list[str]:
        """The columns that an argument names. A variable of one column, such as ``factor(g)``, names that."""
        given = _listed(names)
        factors = {each.name: each.sources[0] for each in self.state.design.factors if len(each.sources) == 1}
        found = [factors.get(name, name) if isinstance(name, str) else repr(name) for name in given]
        self.require(argument, found)
        for name, column in zip(given, found, strict=True):
            if name != column and not self[column].discrete:
                raise Error(
                    f"{argument} names {name!r}, which groups the numbers in {column!r}. Make it a column of "
                    f"the data, or name {column!r} and give it a value in each group with at=."
                )
        if len(set(found)) < len(found):
            raise Error(f"{argument}={names!r} names a column twice. Name each once.")
        return found

    def _read_values(self, name: str, given: Any) -> Any:
        column, values = self[name], list(given) if pd.api.types.is_list_like(given) else [given]
        if not values or not all(pd.api.types.is_scalar(value) and pd.notna(value) for value in values):
            raise Error(f"at must give {name!r} one value or a list of them, none missing, not {given!r}.")
        if column.labels is not None:
            codes = {text: code for code, text in enumerate(column.labels)}
            for value in values:
                if label(value) not in codes:
                    raise Error(
                        f"at gives {name!r} the level {value!r}, which the fit did not have. "
                        f"Choose from {listing(list(map(repr, column.labels)), MOST_LISTED)}."
                    )
            return pd.unique(np.array([codes[label(value)] for value in values]))
        if column.times:
            evaluator = self.state.design.evaluator(Table.of({name: values}))
            return pd.unique(numbers(evaluator.column(name)))
        if not all(map(is_number, values)):
            raise Error(f"{name!r} is numeric, so at must give it finite numbers, not {given!r}.")
        return pd.unique(np.array(values, dtype=float))

    def index(self, values: Mapping[str, Any]) -> pd.Index:
        """Labels for rows that have these values of these columns."""
        arrays = [pd.Index(np.asarray(self[name].raw(each)), name=name) for name, each in values.items()]
        return pd.MultiIndex.from_arrays(arrays) if len(arrays) > 1 else arrays[0]

    def texts(self, values: Mapping[str, Any]) -> list[str]:
        """The same labels as text."""
        parts = ([self.text(name, value) for value in each] for name, each in values.items())
        return [" ".join(each) for each in zip(*parts, strict=True)]

    def text(self, name: str, value: Any) -> str:
        """One value of a column as text. A value that the user gave keeps all its digits."""
        column = self[name]
        given = name in self.at and not (column.discrete or column.times)
        return label(value) if given else column.text(value)

    def columns_of(self, variables: Sequence[str] | frozenset[str]) -> frozenset[str]:
        """The data columns that these variables or offsets read."""
        parts = (part for part in self.state.design.parsed.predictors if part.name in variables)
        return frozenset(name for part in parts for name in part.reads if name in self.needed)


def _listed(names: Any) -> list[Any]:
    return list(names) if pd.api.types.is_list_like(names) else [] if names is None else [names]


def crossed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Every combination of these values, with the first column varying fastest."""
    out, inner, total = {}, 1, int(np.prod([len(each) for each in values.values()]))
    for name, each in values.items():
        out[name] = np.resize(np.repeat(each, inner), total)
        inner *= len(each)
    return out


class Grid:
    """Every combination of the predictors' values. A cell is one combination of ``of`` and ``by``.

    A factor has all its levels and a numeric column has its mean, unless ``at`` gives other values.
    """

    def __init__(self, settings: Settings, of: Sequence[str], by: Sequence[str], weights: str) -> None:
        if both := [name for name in of if name in by]:
            raise Error(f"{both[0]!r} is both compared and named in by. Name it in only one of the two.")
        self.settings, self.state, self.of, self.by = settings, settings.state, list(of), list(by)
        self.proportional = one_of("weights", weights, ("equal", "proportional")) == "proportional"
        self.values = {name: self._values(name) for name in settings.needed}
        self.shown, self.basis_terms = [*of, *by], self.state.predictor.basis_terms(self.state.design)
        whole = Term("", frozenset(each.name for each in self.state.design.variables), slice(None))
        self.terms = [whole] if self.basis_terms is None else self.basis_terms  # a local fit is one term
        others = [name for name in settings.needed if name not in self.shown]
        self.averaged = [name for name in others if len(self.values[name]) > 1]
        self.held = [name for name in others if name not in self.averaged]

    def _values(self, name: str) -> Any:
        if name in self.settings.at:
            return self.settings.at[name]
        column = self.settings[name]
        if column.labels is not None:
            return np.arange(len(column.labels))
        known = column.values[np.isfinite(column.values)]
        if self._is_factor(name):
            return np.unique(known)
        ends = np.unique([known.min(), known.max()])
        if name in (*self.of, *self.by) and np.isin(known, ends).all():  # an indicator stands for a factor
            return ends
        return np.array([known.mean()])

    def _is_factor(self, name: str) -> bool:
        """Whether a column has levels, or stands in an expression such as ``factor(x %% 7)``."""
        parts = (part for part in self.state.design.parsed.variables if name in part.reads)
        return self.settings[name].discrete or any(part.node.calls(f) for part in parts for f in MAKE_FACTORS)

    def size(self, names: Sequence[str]) -> int:
        """The number of combinations of these columns."""
        return math.prod(len(self.values[name]) for name in names)

    def cells(self, names: Sequence[str]) -> dict[str, Any]:
        """Every combination of these columns, with the first varying fastest."""
        return crossed({name: self.values[name] for name in names})

    def rows(self, form: LinearForm) -> tuple[Matrix, Vector]:
        """The row of the form and the offset for each cell, averaged over the other columns.

        A term depends only on its own columns, so it is averaged over those and the whole grid is never made.
        """
        count, varied = self.size(self.shown), {*self.shown, *self.averaged}
        self._require_room(count, form.width)
        reads = [(self.settings.columns_of(term.variables) & varied, term.columns) for term in self.terms]
        parts: dict[frozenset[str], list[Any]] = {}
        for own, columns in sorted(reads, key=lambda term: -len(term[0])):
            parts.setdefault(next((names for names in parts if own <= names), own), []).append(columns)
        for names in parts:
            self._require_room(self.size(list(names)), len(self.values))
        out = np.empty((count, form.width))
        width = form.width - sum(len(grouping) * grouping.width for grouping, _ in form.absorbed)
        if self.basis_terms is not None:  # this fills in the intercept
            out[:, :width] = form.reader(self._evaluate([])[0])(slice(None))
        for grouping, columns in form.absorbed:
            out[:, columns] = self._level_weights(grouping)
        for names, terms in parts.items():
            rows, empty, weights, place = self._part(names)
            averages, read = np.zeros((place.max() + 1, width)), form.reader(rows)
            pieces = form.blocks(len(rows))
            for block in progress(pieces, len(pieces), "Averaging"):
                cell, member = np.divmod(np.arange(*block.indices(len(rows))), len(weights))
                values = read(block) * weights[member, None]
                for name, mask in empty.items():
                    for term in (term for term in self.terms if name in term.variables):
                        values[mask[block], term.columns] = np.nan
                values[weights[member] == 0] = 0  # a combination without weight may well have no fit
                starts = np.flatnonzero(np.diff(cell, prepend=-1))
                averages[cell[starts]] += np.add.reduceat(values, starts)
            for columns in terms:
                out[:, columns] = averages[:, columns][place]
        return out, self._offsets(form, count)

    def _offsets(self, form: LinearForm, count: int) -> Vector:
        if not (offsets := self.state.design.parsed.all_offsets):
            return np.zeros(count)
        rows, _, weights, place = self._part(self.settings.columns_of([part.name for part in offsets]))
        own = form.offsets(rows.offset, rows.part_offsets)
        return np.tensordot(weights, own.reshape(-1, len(weights), *own.shape[1:]), (0, 1))[place]

    def _require_room(self, rows: int, width: int) -> None:
        remedy = "Name fewer columns, choose fewer values with at=, or use interactions of lower order."
        require_memory(COPIES * rows * (1 + width), f"A grid of {rows:,} combinations", remedy)

    def _part(self, names: frozenset[str]) -> tuple[DesignRows, dict[str, Mask], Vector, Positions]:
        """``_evaluate`` of these columns alone, the weights within its cells, and each whole cell's place."""
        averaged, shown = ([name for name in each if name in names] for each in (self.averaged, self.shown))
        positions = crossed({name: np.arange(len(self.values[name])) for name in self.shown})
        place = np.zeros(self.size(self.shown), dtype=np.intp)
        for name in reversed(shown):
            place = place * len(self.values[name]) + positions[name]
        return *self._evaluate([*averaged, *shown]), self._weights(averaged), place

    def _evaluate(self, names: Sequence[str]) -> tuple[DesignRows, dict[str, Mask]]:
        """Every combination of these columns, with the others at their first values, and its empty cells."""
        size, cells = self.size(names), self.cells(names)
        values = {name: cells.get(name, np.full(size, each[0])) for name, each in self.values.items()}
        columns = {name: self.settings[name].raw(each) for name, each in values.items()}
        rows, empty = self.state.design.evaluate_grid(pd.DataFrame(columns, index=pd.RangeIndex(size)))
        if len(rows) < size:
            first = np.setdiff1d(np.arange(size), rows.index)[0]
            where = [f"{name} = {self.settings.text(name, each[first])}" for name, each in values.items()]
            point = listing(where, MOST_LISTED)
            raise Error(f"The formula is undefined at {point}. Choose other values with at=.")
        return rows, empty

    def _weights(self, averaged: Sequence[str]) -> Vector:
        """The weight of each combination of these columns. Values of a numeric column count equally."""
        if not self.proportional:
            return np.full(self.size(averaged), 1 / self.size(averaged))
        cells, size = self.cells(averaged), self.size(averaged)
        of_rows, of_cells = np.zeros(self.state.n, np.intp), np.zeros(size, np.intp)
        for name in averaged:
            if self.settings[name].discrete or (name not in self.settings.at and self._is_factor(name)):
                levels = pd.Index(self.values[name])
                of_rows = of_rows * len(levels) + levels.get_indexer(self.settings[name].values).clip(0)
                of_cells = of_cells * len(levels) + levels.get_indexer(cells[name])
        totals = np.bincount(of_rows, self._row_weights, size)[of_cells]
        return totals / totals.sum()

    @cached
    def _row_weights(self) -> Vector:
        """The fit's weights, made zero in rows whose levels ``at`` leaves out."""
        settings, weights = self.settings, self.state.weights
        for name, codes in settings.at.items():
            if settings[name].discrete:
                weights = weights * np.isin(settings[name].values, codes)
        if not weights.any():
            raise Error('No row has all the levels in at, so there are no proportions. Use weights="equal".')
        return weights

    def _level_weights(self, grouping: Grouping) -> Matrix:
        """For each cell, the weight of each level of an absorbed factor. It is NaN if none suits the cell."""
        codes, cells = self.state.frame.rows.codes(grouping), self.cells(self.shown)
        weights = np.bincount(codes, self._row_weights if self.proportional else None, len(grouping))
        out: Any = np.tile(weights if self.proportional else np.sign(weights), (self.size(self.shown), 1))
        for name in self.settings.columns_of(grouping.variables):
            if (column := self.settings[name]).discrete:
                of_level = np.zeros(len(grouping), dtype=np.intp)
                of_level[codes] = column.values
                out *= np.isin(of_level, self.values[name])
                if name in cells:
                    out *= of_level == cells[name][:, None]
        sums = self.state.frame.rows.absorbed_columns(grouping).sums(None)
        means = sums / np.maximum(sums[:, :1], 1)  # a slope is taken at its level's own mean
        with np.errstate(invalid="ignore"):
            return ((out / out.sum(axis=1, keepdims=True))[:, :, None] * means).reshape(len(out), -1)

    def sentences(self) -> list[str]:
        """What was averaged over and what was held fixed."""
        settings, out = self.settings, []

        def values(name: str) -> str:
            return listing([settings.text(name, value) for value in self.values[name]])

        if self.averaged:
            names = [f"{name} ({values(name)})" if name in settings.at else name for name in self.averaged]
            how = "proportional" if self.proportional else "equal"
            out.append(f"Averaged over: {listing(names, MOST_LISTED)}, with {how} weights")
        if self.held:
            at_mean = [name for name in self.held if name not in settings.at and not settings[name].discrete]
            held = [f"{name} = {values(name)}{' (mean)' if name in at_mean else ''}" for name in self.held]
            out.append(f"Held fixed: {listing(held, MOST_LISTED)}")
        return out

    def interactions(self) -> list[str]:
        """A caution if what is compared interacts with a column that is averaged over or at its mean."""
        hidden = [name for name in (*self.averaged, *self.held) if name not in self.settings.at]
        hidden += [name for name in self.averaged if name in self.settings.at]
        reads, notes = [self.settings.columns_of(term.variables) for term in self.terms], []
        for name in self.of:
            partners = {other for own in reads if name in own for other in own}
            if found := [other for other in hidden if other in partners]:
                notes.append(
                    f"{name} interacts with {listing(found)}, so its effect differs from one value to "
                    "another, and this summary may mislead. See each with by= or at=."
                )
        return notes


def warn_if_unknown(form: LinearForm, what: str, labels: pd.Index, values: Vector) -> None:
    """Warn of estimates that the data do not determine, or that separation makes infinite."""
    if len(missing := np.flatnonzero(np.isnan(values))):
        names = listing(labels[missing])
        reason = form.undetermined_reason
        if form.state.predictor.separated:
            reason = f"the data are separated, or {reason}"
        warn(f"The {what} is NaN for {names}, because the data cannot estimate it: {reason}")
    if len(infinite := np.flatnonzero(np.isinf(values))):
        names = listing(labels[infinite])
        warn(f"Separation makes the {what} infinite on the link scale for {names}, so it has no limits.")


def within(outer: pd.Index, inner: pd.Index | None) -> pd.Index:
    """Each inner label, if there are any, within each outer one."""
    if inner is None:
        return outer
    places = np.divmod(np.arange(len(outer) * len(inner)), len(inner))
    return side_by_side(outer[places[0]], inner[places[1]])


def side_by_side(*parts: pd.Index) -> pd.Index:
    """An index with the levels of all these."""
    levels = [part.get_level_values(i) for part in parts for i in range(part.nlevels)]
    if levels[-1].name in [each.name for each in levels[:-1]]:  # a predictor may be called "class"
        levels[-1] = levels[-1].rename(f".{levels[-1].name}")
    return pd.MultiIndex.from_arrays(levels)


def cell_means(grid: Grid, form: LinearForm, scale: MeanScale | ClassScale, level: float) -> pd.DataFrame:
    """The marginal mean of each cell, with its error and limits."""
    rows, offsets = scale.linearised(form, *grid.rows(form))
    found, cells = form.estimates(form.value(rows) + offsets, rows), grid.cells(grid.shown)
    index = within(grid.settings.index({name: cells[name] for name in (*grid.by, *grid.of)}), scale.classes)
    warn_if_unknown(form, "mean", index, found.estimate)
    multiple = stdtrit(found.df, 0.5 + level / 2)
    estimate, error, lower, upper = scale.transformed(found.estimate, found.std_error, multiple, index)
    table = {"estimate": estimate, "std_error": error, "df": found.df, "lower": lower, "upper": upper}
    return pd.DataFrame(table, index=index)
