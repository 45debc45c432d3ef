"""The rows of a fit with one column changed: set to a value, or moved a little to either side."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error, held_warnings, listing
from formulasmooth._formula import DesignRows, Table
from formulasmooth._formula.values import Times, vector
from formulasmooth._state.marginal.settings import Settings

STEP = 1e-5  # of a column's sd: near the cube root of the machine epsilon, which suits a central difference
BEND = 1e-3  # if the two sides' changes differ by a larger share, the step is too long for six digits
SHRINK, TRIES = 100, 6  # how much shorter the next step is, and how many are tried
LEAST_STEP = 1e3  # in units of a value's last place
ROUNDING = 64 * float(np.finfo(float).eps)  # of a variable's size; a smaller bend is rounding error
JUMP = 0.5  # a change that keeps this share of its size at the shortest step is a jump


class Difference(NamedTuple):
    """Two versions of the rows. The change in the fit from one to the other is divided by ``width``."""

    below: DesignRows
    above: DesignRows
    width: Vector
    jumps: bool  # whether the column also acts through steps, which have no slope


class Scenario:
    """The rows of a fit, with some columns set to one value in all of them."""

    def __init__(self, settings: Settings, fixed: Mapping[str, Any]) -> None:
        self.settings, self.fixed, self.design = settings, fixed, settings.state.design
        self.rows = settings.rows
        self.empty = np.zeros(len(self.rows), dtype=bool)  # the rows that fall in a cell with no data
        if fixed:
            self.rows = self._changed({}, list(fixed))
            if (undefined := ~np.isfinite(_numbers(self.rows, None)).all(axis=1)).any():
                where = [f"{name} = {settings.text(name, value)}" for name, value in fixed.items()]
                raise Error(
                    f"The formula is undefined at {listing(where)} in rows "
                    f"{listing(self.rows.index[undefined])}. Choose other values with at=."
                )

    def column(self, name: str) -> Any:
        """A column's values in this scenario."""
        own = self.settings[name].values
        return np.full(len(own), self.fixed[name]) if name in self.fixed else own

    def _changed(self, moved: Mapping[str, Vector], names: list[str]) -> DesignRows:
        """The rows, with the variables that read these columns evaluated again.

        A numeric column in ``moved`` takes those values, and the factors made from it then stay as they are.
        """
        design, settings = self.design, self.settings
        factors = {factor.name for factor in design.factors} if moved else ()
        variables = [
            p for p in design.parsed.variables if p.name not in factors and set(p.reads) & set(names)
        ]
        offsets = design.parsed.offsets if settings.columns_of(design.offsets) & set(names) else ()
        groupings = [
            each for each in design.absorbed if not moved and settings.columns_of(each.variables) & {*names}
        ]
        grouping_variables = design.parsed.grouping_variables if groupings else ()
        reads = settings.columns_of([part.name for part in (*variables, *offsets, *grouping_variables)])
        levels = {name: settings[name].raw(self.column(name)) for name in reads if settings[name].discrete}
        evaluator = design.evaluator(Table.of(pd.DataFrame(levels, index=pd.RangeIndex(len(self.rows)))))
        for name in reads - set(levels):
            values, times = moved.get(name, self.column(name)), settings[name].times
            evaluator.columns[name] = Times(values, times.kind, times.zone) if times else values
        encoders = {variable.name: variable.encode for variable in design.variables}
        with np.errstate(all="ignore"):
            values = {part.name: evaluator(part.node) for part in variables}
            for mask in design.fill_empty_cells(values).values():
                self.empty |= mask
            values = {name: encoders[name](value) for name, value in values.items()}
            each_offset = [vector(evaluator(part.node)) for part in offsets]
        offset = np.sum(each_offset, axis=0) if offsets else self.rows.offset
        evaluated = {part.name: evaluator(part.node) for part in grouping_variables}
        grouped = self.rows.grouped | {each.key: each.encode(evaluated) for each in groupings}
        return replace(self.rows, values=self.rows.values | values, offset=offset, grouped=grouped)

    def around(self, name: str) -> Difference | None:
        """The rows just below and just above the values of a numeric column, or None if it has only steps.

        A row's step is shortened where the formula bends sharply, as ``log(x)`` does near 0. At a jump it is
        taken on the other side only. Where the formula ends, as ``sqrt(x)`` does at 0, the width is NaN.
        """
        x, own = self.column(name), self.settings[name].values
        names = [part.name for part in self.design.parsed.variables if name in part.reads]
        first = np.maximum(STEP * (np.nanstd(own) or 1), LEAST_STEP * np.spacing(np.abs(x)))

        def moved(step: Vector) -> DesignRows:
            with held_warnings():  # a step beyond a spline's boundary is not the user's doing
                return self._changed({name: x + step}, [name])

        centre, step, longest = _numbers(self.rows, names), first, None
        for _ in range(TRIES):
            below, above = moved(-step), moved(step)
            down, up = centre - _numbers(below, names), _numbers(above, names) - centre
            sizes = np.abs(down).sum(axis=1), np.abs(up).sum(axis=1)
            longest = longest or sizes
            rough = ~(
                np.abs(up - down).sum(axis=1) <= BEND * sum(sizes) + ROUNDING * np.abs(centre).sum(axis=1)
            )
            if not rough.any():
                break
            step = np.where(rough, np.maximum(step / SHRINK, LEAST_STEP * np.spacing(np.abs(x))), step)
        assert longest
        back, forward, jumps = step, step, np.zeros((2, len(x)), dtype=bool)
        if rough.any():  # these rows are at a corner, a jump or an end, where a short step is no help
            jumps = rough & (np.array(sizes) > JUMP * np.array(longest))
            back, forward = np.where(jumps, 0, np.where(rough, first, step))
            below, above = moved(-back), moved(forward)
        width = (x + forward) - (x - back)
        change = _numbers(above, names) - _numbers(below, names)
        undefined = ~np.isfinite(change).all(axis=1) | (width == 0)
        if not (undefined.any() or change.any()):
            return None
        stepped = bool(jumps.any()) or self.settings[name].in_factor
        return Difference(below, above, np.where(undefined, np.nan, width), stepped)


def _numbers(rows: DesignRows, names: list[str] | None) -> Matrix:
    """These variables, or all of them, and the offset, side by side. A missing level is NaN."""
    columns = [rows.values[name] for name in (rows.values if names is None else names)]
    columns = [each if each.dtype.kind == "f" else np.where(each < 0, np.nan, each) for each in columns]
    return np.column_stack([*columns, np.empty((len(rows), 0)) if rows.offset is None else rows.offset])
