"""A plot whose points can be edited, and the fit that follows them."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.errors import Error, FitWarning, listing
from formulasmooth._formula.language.tokens import quote
from formulasmooth._formula.values import Times
from formulasmooth._models.gam.result import AdditiveFit
from formulasmooth._plots.columns import Columns, response_name
from formulasmooth._plots.drawing import editor
from formulasmooth._plots.drawing.curves import Cloud
from formulasmooth._plots.drawing.handles import connect
from formulasmooth._plots.fitted import fitted_curves
from formulasmooth._plots.response import Response, band_of
from formulasmooth._report.numbers import number
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.regression import Regression
from formulasmooth._results.tuned import tuning_value

MOST_ROWS = 2000
MOST_COEFFICIENTS = 10


class Explorer:
    """What ``fs.explore`` returns.

    Attributes
    ----------
    fit
        The fit to the points as they now stand.
    ax, hat_ax : Axes
        The plot that takes the mouse, and the plot of hat values, which is None if there is no room for it.
    """

    def __init__(self, fit: Regression, ax: Any) -> None:
        columns, frame = Columns(fit), fit._frame
        _require_editable(fit, columns)
        self._x, self._y = columns[columns.continuous[0]], response_name(fit)
        response, rows = Response(fit, columns), frame.rows
        data = columns.table.select(columns.needed).to_pandas()
        self._data = (data if rows.kept is None else data.iloc[rows.kept]).copy()
        self._data[self._x.name] = self._x.raw(self._x.values)
        # A transformed response becomes a column of that name, so that a point can be put at any height.
        plain, self._scale = self._y in frame.design.data_columns, response.scale
        self._data[self._y] = self._raw_response(response.values)
        self._changes: dict[str, Any] = {} if plain else {"formula": f"{quote(self._y)} ~ ."}
        self._weights = None
        if frame.weighted:
            self._weights = fit._call.weights if isinstance(fit._call.weights, str) else "(weights)"
            if self._weights not in self._data:
                self._data[self._weights] = frame.weights
        self._original = self.fit = fit
        self._binary = bool(np.isin(response.values, (0, 1)).all())
        self._editor = editor.Editor(ax, self._x.scale, self._scale)
        self.ax, self.hat_ax = self._editor.ax, self._editor.hat_ax
        self._show(None, "")
        connect(self.ax, self)

    @property
    def data(self) -> pd.DataFrame:
        """A copy of the points as they now stand. The frame that the fit was made from never changes."""
        return self._data.copy()

    def _raw_response(self, values: Any) -> Any:
        return (
            Times(np.asarray(values), "datetime", self._scale.zone).to_pandas()
            if self._scale.dates
            else values
        )

    def _places(self) -> Matrix:
        return self._editor.places

    def _put(self, data: pd.DataFrame, row: int, x: float, y: float) -> bool:
        """Refit with this row at a place on the plot, as far as the family allows a response there."""
        x, y = x - self._x.scale.place(0.0), y - self._scale.place(0.0)
        family = getattr(self.fit, "family", None)
        if family == "binomial":
            y = float(y > 0.5) if self._binary else min(max(y, 0.0), 1.0)
            if self._weights and not self._binary:
                trials = data[self._weights].iloc[row]
                y = round(y * trials) / trials
        elif family == "poisson":
            y = float(max(round(y), 0))
        for name, value in ((self._x.name, self._x.raw([x])[0]), (self._y, self._raw_response([y])[0])):
            data.iloc[row, data.columns.get_loc(name)] = value
        return self._refit(data, row)

    def _move(self, row: int, x: float, y: float) -> None:
        self._put(self.data, row, x, y)

    def _add(self, like: int, x: float, y: float) -> int | None:
        """The new row has the levels and the weight of the nearest one."""
        index = self._data.index
        label = index.max() + 1 if pd.api.types.is_integer_dtype(index) else f"new {len(index) + 1}"
        data = pd.concat([self._data, self._data.iloc[[like]].set_axis([label])])
        return len(index) if self._put(data, len(index), x, y) else None

    def _remove(self, row: int) -> None:
        self._refit(self._data.iloc[np.arange(len(self._data)) != row], None)

    def _refit(self, data: pd.DataFrame, row: int | None) -> bool:
        """Take the edit if the model can be fitted to it. Refusals and warnings go on the plot."""
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always", FitWarning)
                fit = self._original.update(data=data, weights=self._weights, **self._changes)
                if fit.nobs < len(data):
                    raise Error("The formula has no value at that place.")
                _ = fit.sigma  # some fits put off their warnings until this is needed
        except Error as error:
            self._editor.say(f"Not changed. {error}")
            return False
        self.fit, self._data = fit, data
        self._show(row, " ".join(str(each.message) for each in caught[:1]))
        return True

    def _show(self, row: int | None, message: str) -> None:
        fit, columns = self.fit, Columns(self.fit)
        response = Response(fit, columns)
        band, _ = band_of(fit, "confidence", 0.95, False)
        traced = fitted_curves(columns, [self._x.name], lambda new: response.at(new, band))
        cloud = Cloud(traced.x, response.values, traced.groups.codes, columns.weights())
        self._editor.draw(traced.fits, cloud, traced.groups.heading, fit._hat, row, self._numbers(row))
        self._editor.say(message)

    def _numbers(self, row: int | None) -> list[tuple[str, str]]:
        fit, numbers = self.fit, []
        if isinstance(fit, BasisFit) and not isinstance(fit, AdditiveFit):
            numbers += list(fit.coef.items())[:MOST_COEFFICIENTS]
        if tuned := getattr(fit, "_tuned", None):
            numbers.append((tuned.argument, tuning_value(tuned, ())))
        numbers += [("edf", fit.edf), ("sigma", fit.sigma)]
        if row is not None:
            numbers += [("this row's hat value", fit._hat[row]), ("its Cook's distance", fit._cooks[row])]
        return [(name, number(float(value))) for name, value in numbers]


def _require_editable(fit: Regression, columns: Columns) -> None:
    if len(columns.continuous) != 1:
        raise Error(
            f"explore needs exactly one numeric predictor column, and {fit.formula!r} has "
            f"{listing(columns.continuous) or 'none'}. Factors may go with it."
        )
    if len(columns.needed) > len(columns.predictors) or fit._frame.y.ndim != 1:
        raise Error(
            f"A point on the plot cannot stand for a row of {fit.formula!r}, which has an offset or two "
            "response columns. Explore the response less its offset, or proportions with weights=."
        )
    if fit.nobs > MOST_ROWS:
        raise Error(
            f"explore refits at every move of the mouse, so it takes at most {MOST_ROWS:,} rows, not "
            f"{fit.nobs:,}. Use fit.update(data=data.sample(200))."
        )
