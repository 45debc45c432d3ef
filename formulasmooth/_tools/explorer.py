"""A plot whose points can be edited, and the fit that follows them."""

from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, held_warnings, listing
from formulasmooth._formula import Times, quote
from formulasmooth._plots.columns import Columns, response_name
from formulasmooth._plots.drawing import Cloud, editor
from formulasmooth._plots.fitted import fitted_curves
from formulasmooth._plots.response import Response, band_of
from formulasmooth._report import number
from formulasmooth._results import Regression
from formulasmooth._state import RegressionState

MOST_ROWS = 2000  # with more, a refit is too slow to follow the mouse
MOST_COEFFICIENTS = 10  # there is room for this many beside the plot


class Explorer:
    """What ``fs.explore`` returns and describes. ``hat_ax`` is None if there is no room for that plot."""

    def __init__(self, fit: Regression, ax: Any) -> None:
        state = fit._state
        frame, columns = state.source.collect().frame, Columns(state)
        _require_editable(state, columns)
        self._x, self._y = columns[columns.continuous[0]], response_name(state)
        response, rows = Response(columns), frame.rows
        data = columns.table.select(columns.needed).to_pandas()
        self._data = (data if rows.kept is None else data.iloc[rows.kept]).copy()
        self._data[self._x.name] = self._x.raw(self._x.values)
        # A transformed response becomes a column of that name, so that a point can be put at any height.
        plain, self._scale = self._y in frame.design.data_columns, response.scale
        self._data[self._y] = self._raw_response(response.values)
        self._changes: dict[str, Any] = {} if plain else {"formula": f"{quote(self._y)} ~ ."}
        self._weights = None
        if frame.weighted:
            self._weights = state.call.weights if isinstance(state.call.weights, str) else "(weights)"
            if self._weights not in self._data:
                self._data[self._weights] = frame.weights
        self._original = self.fit = fit
        self._binary = bool(np.isin(response.values, (0, 1)).all())
        self._editor = editor.Editor(ax, self._x.scale, self._scale)
        self.ax, self.hat_ax = self._editor.ax, self._editor.hat_ax
        self._show(None, "")
        self._editor.connect(self._move, self._add, self._remove)

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the points as they now stand. The frame that the fit was made from never changes."""
        return self._data.copy()

    def _raw_response(self, values: Any) -> Any:
        if not self._scale.dates:
            return values
        return Times(np.asarray(values), "datetime", self._scale.zone).to_pandas()

    def _put(self, data: pd.DataFrame, row: int, x: float, y: float) -> bool:
        """Refit with this row moved to (x, y), or to the nearest response that the family allows."""
        x, y = x - self._x.scale.place(0.0), y - self._scale.place(0.0)
        trials = 1 if self._binary else data[self._weights].iloc[row] if self._weights else None
        y = self.fit._state.family.nearest_response(y, trials)
        for name, value in ((self._x.name, self._x.raw([x])[0]), (self._y, self._raw_response([y])[0])):
            data.iloc[row, data.columns.get_loc(name)] = value
        return self._refit(data, row)

    def _move(self, row: int, x: float, y: float) -> None:
        self._put(self.data, row, x, y)

    def _add(self, like: int, x: float, y: float) -> int | None:
        """Add a row with the levels and the weight of row ``like``. Give its position, or None if refused."""
        index = self._data.index
        label = index.max() + 1 if pd.api.types.is_integer_dtype(index) else f"new {len(index) + 1}"
        data = pd.concat([self._data, self._data.iloc[[like]].set_axis([label])])
        return len(index) if self._put(data, len(index), x, y) else None

    def _remove(self, row: int) -> None:
        self._refit(self._data.iloc[np.arange(len(self._data)) != row], None)

    def _refit(self, data: pd.DataFrame, row: int | None) -> bool:
        """Take the edit if the model can be fitted to it. Refusals and warnings go on the plot."""
        try:
            with held_warnings() as held:
                fit = self._original.update(data=data, weights=self._weights, **self._changes)
                if fit.nobs < len(data):
                    raise Error("The formula has no value at that place.")
                _ = fit.sigma  # some fits put off their warnings until this is needed
        except Error as error:
            self._editor.say(f"Not changed. {error}")
            return False
        self.fit, self._data = fit, data
        self._show(row, held[0] if held else "")
        return True

    def _show(self, row: int | None, message: str) -> None:
        state = self.fit._state
        response = Response(columns := Columns(state))
        band, _ = band_of(state, "confidence", 0.95, False)
        traced = fitted_curves(columns, [self._x.name], lambda new: response.at(new, band))
        cloud = Cloud(traced.x, response.values, traced.groups.codes)
        self._editor.draw(traced.fits, cloud, traced.groups.heading, state.rows.hat, row)
        self._editor.tabulate(self._numbers(row))
        self._editor.say(message)

    def _numbers(self, row: int | None) -> list[tuple[str, str]]:
        state, numbers = self.fit._state, list[tuple[str, Any]]()
        if (coefficients := state.coefficients) and not coefficients.smooths:
            numbers += list(zip(coefficients.names, coefficients.estimates, strict=True))[:MOST_COEFFICIENTS]
        if state.tuning:
            numbers.append((state.tuning.argument, np.ravel(state.tuning.value)[0]))
        numbers += [("edf", state.edf), ("sigma", state.sigma)]
        if row is not None:
            hat, cooks = state.rows.hat, state.statistics.cooks_distance(state.rows)
            numbers += [("this row's hat value", hat[row]), ("its Cook's distance", cooks[row])]
        return [(name, number(float(value))) for name, value in numbers]


def _require_editable(state: RegressionState, columns: Columns) -> None:
    if len(columns.continuous) != 1:
        raise Error(
            f"explore needs exactly one numeric predictor column, and {state.call.formula!r} has "
            f"{listing(columns.continuous) or 'none'}. Factors may go with it."
        )
    if len(columns.needed) > len(columns.predictors) or state.frame.y.ndim != 1:
        raise Error(
            f"A point on the plot cannot stand for a row of {state.call.formula!r}, which has an offset or "
            "two response columns. Explore the response less its offset, or proportions with weights=."
        )
    if state.n > MOST_ROWS:
        raise Error(
            f"explore refits at every move of the mouse, so it takes at most {MOST_ROWS:,} rows, not "
            f"{state.n:,}. Use fit.update(data=data.sample(200))."
        )
