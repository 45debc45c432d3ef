"""The rows of a fit with some columns set to a value, and the derivatives of its variables there."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Mask, Matrix, Vector, held_warnings, listing
from formulasmooth._formula import DesignRows, Evaluator, Node, Rates, Table, Times, numbers, vector
from formulasmooth._numerics.local_steps import checked_sides, steps_for_any_function
from formulasmooth._state.marginal.settings import Settings


class VariableRates(NamedTuple):
    """The rates at which the numeric variables and the offset change with one data column, at each row."""

    variables: dict[str, Any]  # only those that change
    offset: Vector
    part_offsets: dict[str, Vector]
    jumps: bool  # whether the column also acts through steps, which have no slope

    @property
    def undefined(self) -> Mask:
        """The rows where the formula ends, as ``sqrt(x)`` does at 0."""
        return _not_finite([*self.variables.values(), self.offset, *self.part_offsets.values()])


class Scenario:
    """The rows of a fit, with some columns set to one value in all of them."""

    def __init__(self, settings: Settings, fixed: Mapping[str, Any]) -> None:
        self.settings, self.fixed, self.design = settings, fixed, settings.state.design
        self.rows = settings.rows
        self.empty = np.zeros(len(self.rows), dtype=bool)  # the rows that fall in a cell with no data
        if fixed:
            self.rows = self._changed(set(fixed))
            if (undefined := _undefined(self.rows)).any():
                where = [f"{name} = {settings.text(name, value)}" for name, value in fixed.items()]
                raise Error(
                    f"The formula is undefined at {listing(where)} in rows "
                    f"{listing(self.rows.index[undefined])}. Choose other values with at=."
                )

    def column(self, name: str) -> Any:
        own = self.settings[name].values
        return np.full(len(own), self.fixed[name]) if name in self.fixed else own

    def _evaluator(self, parts: list[Any]) -> Evaluator:
        """An evaluator with this scenario's values of the columns that these parts of the formula read."""
        settings = self.settings
        reads = settings.columns_of([part.name for part in parts])
        levels = {name: settings[name].raw(self.column(name)) for name in reads if settings[name].discrete}
        evaluator = self.design.evaluator(Table.of(pd.DataFrame(levels, index=pd.RangeIndex(len(self.rows)))))
        for name in reads - set(levels):
            self._set(evaluator, name, self.column(name))
        return evaluator

    def _set(self, evaluator: Evaluator, name: str, values: Vector) -> None:
        times = self.settings[name].times
        evaluator.columns[name] = Times(values, times.kind, times.zone) if times else values

    def _changed(self, names: set[str]) -> DesignRows:
        """The rows, with the variables that read these columns evaluated again."""
        design, settings = self.design, self.settings
        variables = [part for part in design.parsed.variables if names.intersection(part.reads)]
        offsets = design.parsed.all_offsets
        offsets = offsets if settings.columns_of([part.name for part in offsets]) & names else ()
        groupings = [each for each in design.absorbed if settings.columns_of(each.variables) & names]
        grouping_variables = design.parsed.grouping_variables if groupings else ()
        evaluator = self._evaluator([*variables, *offsets, *grouping_variables])
        encoders = {variable.name: variable.encode for variable in design.variables}
        with np.errstate(all="ignore"):
            values = {part.name: evaluator(part.node) for part in variables}
            for mask in design.fill_empty_cells(values).values():
                self.empty |= mask
            values = {name: encoders[name](value) for name, value in values.items()}
            totals = self._totals({part.name: vector(evaluator(part.node)) for part in offsets})
        offset, others = totals.pop("", self.rows.offset), self.rows.part_offsets | totals
        evaluated = {part.name: evaluator(part.node) for part in grouping_variables}
        grouped = self.rows.grouped | {each.key: each.encode(evaluated) for each in groupings}
        values = self.rows.values | values
        return replace(self.rows, values=values, offset=offset, part_offsets=others, grouped=grouped)

    def _totals(self, values: Mapping[str, Vector]) -> dict[str, Any]:
        """The sum of these offsets in each linear predictor that has any of them."""
        designs = {"": self.design, **self.design.parts}
        found = {name: [values[key] for key in own.offsets if key in values] for name, own in designs.items()}
        return {name: sum(own) for name, own in found.items() if own}

    def derivatives(self, name: str) -> VariableRates | None:
        """The derivatives in a numeric column, or None if the formula has only steps in it."""
        parsed, x = self.design.parsed, self.column(name)
        factors = {factor.name for factor in self.design.factors}
        variables = [part for part in parsed.variables if name in part.reads and part.name not in factors]
        offsets = [part for part in parsed.all_offsets if name in part.reads]
        evaluator, jumps = self._evaluator([*variables, *offsets]), []
        known = {part.node.key: self.rows.values[part.name] for part in variables}

        def by_steps(node: Node) -> Any:
            def at(values: Vector) -> Matrix:
                self._set(evaluator, name, values)
                with held_warnings():  # a step beyond a function's domain is not the user's doing
                    return numbers(evaluator(node)).reshape(len(x), -1)

            steps = steps_for_any_function(x, self.settings[name].values)
            centre = known[node.key].reshape(len(x), -1) if node.key in known else at(x)
            below, above, change, jumped = checked_sides(at, x, centre, steps)
            rate = change / (above - below)[:, None]
            self._set(evaluator, name, x)
            jumps.append(jumped)
            return rate if rate.shape[1] > 1 else rate[:, 0]

        rate_of = Rates(evaluator, name, by_steps)
        with np.errstate(all="ignore"):
            rates = {part.name: rate_of(part.node) for part in variables}
            totals = self._totals({part.name: rate_of(part.node) + np.zeros(len(x)) for part in offsets})
        offset_moves = any(own.any() for own in totals.values())
        rates = {variable: rate for variable, rate in rates.items() if np.any(rate)}
        # A curve may be flat at the values that are set, as x^2 is at 0. Only the fit's own rows can tell.
        if not (rates or offset_moves or (self.fixed and Scenario(self.settings, {}).derivatives(name))):
            return None
        offset = totals.pop("", np.zeros(len(x)))
        return VariableRates(rates, offset, totals, any(jumps) or self.settings[name].in_factor)


def _undefined(rows: DesignRows) -> Mask:
    """The rows where a variable or the offset is not a finite number, or a level is missing."""
    needed = (each for name, each in rows.values.items() if name not in rows.design.random_factors)
    columns = [each if each.dtype.kind == "f" else np.where(each < 0, np.nan, each) for each in needed]
    return _not_finite([*columns, rows.offset_or_zeros(), *rows.part_offsets.values()])


def _not_finite(columns: list[Any]) -> Mask:
    return np.logical_not(np.isfinite(np.column_stack(columns)).all(axis=1))
