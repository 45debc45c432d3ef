"""The columns and values that a user names in ``of``, ``by`` and ``at``."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, is_number, listing
from formulasmooth._formula import Table, as_factor, label, numbers
from formulasmooth._state.data_columns import DataColumn, DataColumns
from formulasmooth._state.fit import FitState

MOST_LISTED = 20  # levels or columns in an error message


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
