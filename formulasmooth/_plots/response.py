"""A regression's response as a plot shows it, and its curves on the same scale."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Vector, cached, one_of, proportion
from formulasmooth._plots.columns import MOST_STEPS, STEPS, Column, Columns, response_name, time_scale
from formulasmooth._plots.drawing import Curve
from formulasmooth._plots.drawing.canvas import COLOURS, Scale
from formulasmooth._state import Feature, RegressionState, in_place, predict, require_interval
from formulasmooth._state.data_columns import Groups

Band = Mapping[str, Any]  # the arguments of predict that ask for an interval, if any
Evaluate = Callable[[pd.DataFrame], Matrix]  # a row of values at new rows, and perhaps two more for a band
MOST_CURVES = 100  # more would hide one another
STEPS_PER_DF = 8  # a degree of freedom allows about one bend, and this many points make it look round
CROWDED_STEPS = 25  # for each of many thin curves, whose detail cannot be seen
TABLE = 2**16  # entries in a look-up table for a curve; hundreds of them fall in one pixel
BANDS = {"confidence": "confidence", "prediction": "prediction", "simultaneous": "simultaneous confidence"}


class Response:
    """The y axis of a regression. An offset is removed if it reads a column that is not a predictor."""

    def __init__(self, columns: Columns[RegressionState]) -> None:
        self.columns = columns
        self.state = state = columns.state
        frame, design, name = state.frame, state.design, response_name(state)
        self.offset = frame.rows.offset if len(columns.needed) > len(columns.predictors) else None
        kind = design.learnt.types.get(name)
        if not state.method.additive_errors:
            if design.response_levels:
                name = f"P({name} = {design.response_variable.labels[1]})"  # type: ignore[union-attr]
            elif frame.y.ndim == 2:
                name = f"Proportion of successes in {name}"
        if self.offset is not None:
            self.scale = Scale(self._less_offset(name, design.offsets))
        else:
            self.scale = time_scale(name, kind) if kind else Scale(name)

    @cached
    def values(self) -> Vector:
        return self._without(self.state.rows.observed, self.offset, means=False)

    def classes(self) -> list[str] | None:
        """The names of the two outcomes, if every response is 0 or 1."""
        state, observed = self.state, self.state.rows.observed
        if not ((observed == 0) | (observed == 1)).all() or self.offset is not None:
            return None
        levels = state.design.response_variable.labels if state.design.response_levels else ()  # type: ignore[union-attr]
        return list(levels) if len(levels) == 2 else ["0", "1"]

    def _less_offset(self, name: str, offsets: Sequence[str]) -> str:
        inner = " + ".join(text.partition("(")[2][:-1] for text in offsets)
        link = self.state.family.link
        exposure = re.fullmatch(r"(?:np\.)?log\(([\w.]+|`[^`]+`)\)", inner)
        if link.multiplicative:
            return f"{name} / {exposure[1].strip('`') if exposure else f'exp({inner})'}"
        return f"{name} − {' − '.join(offsets)}" if link.additive else f"{name}, at an offset of 0"

    def _without(self, values: Matrix, offset: Any, means: bool = True) -> Matrix:
        """Responses or means as they would be at an offset of 0. An impossible mean becomes NaN."""
        family = self.state.family
        if offset is None:
            return values
        if family.link.additive:
            return values - offset
        if family.link.multiplicative:  # this also holds for a response of 0, which has no logarithm
            return values * np.exp(-offset)
        eta = family.predictor(values) - offset
        return family.mean(np.where(family.outside(eta) & means, np.nan, eta))

    def fitted(self) -> Vector:
        return self._without(self.state.rows.fitted, self.offset)

    def at(self, new: pd.DataFrame, band: Band | None = None) -> Matrix:
        """The fit at m new rows, with shape (1, m), or (3, m) with the lower and upper limits of a band."""
        found = (self.state.method.curve or predict)(self.state, new, **band or {})
        return self.as_drawn(new, (found[["fit", "lower", "upper"]] if band else found).to_numpy())

    def as_drawn(self, new: pd.DataFrame, means: Matrix) -> Matrix:
        """Means at these rows, on this axis. Each column of ``means`` becomes a row."""
        values = np.atleast_2d(means.T)
        if self.offset is None:
            return values
        rows = self.state.design.evaluate(new)
        return self._without(values, in_place(rows, np.asarray(rows.offset)))


def band_of(state: RegressionState, interval: str | None, level: float, robust: bool) -> tuple[Band, str]:
    """The arguments of ``predict`` for this band, and a sentence that names it."""
    require_interval(one_of("interval", interval, (None, *BANDS)), level, robust)
    if interval is None:
        return {}, ""
    if interval == "confidence" and Feature.STANDARD_ERRORS in state.method.lacks:  # this band is the default
        if level != 0.95 or robust:
            state.require(Feature.STANDARD_ERRORS)
        return {}, ""
    band: dict[str, Any] = {"interval": interval, "level": level, "robust": robust}
    kind = f"robust {BANDS[interval]}" if robust else BANDS[interval]
    text = f"{100 * proportion('level', level):g}% {kind} intervals"
    if interval == "prediction" and state.source.tally.weighted:
        return band | {"weights": float(np.mean(state.frame.weights))}, f"{text}, at the mean weight."
    return band, f"{text}."


def _steps(columns: Columns[RegressionState]) -> int:
    """The number of points on a curve, which grows with its effective degrees of freedom."""
    state = columns.state
    # A slice has only a part of the edf, and a lazy method's edf would cost more than the plot.
    if len(columns.continuous) > 1 or state.method.lazy:
        return STEPS
    return int(np.clip(np.nan_to_num(STEPS_PER_DF * state.edf), STEPS, MOST_STEPS))


def trace(columns: Columns, x: str, groups: Groups, evaluate: Evaluate) -> tuple[list[Curve], str]:
    """A curve along ``x`` through each group's own range, and a sentence if some had to be left out."""
    members, count = groups.members(), len(groups.labels)
    if not isinstance(shown := columns.shown(), slice) and len(shown):
        members = [shown[own] for own in groups._replace(codes=groups.codes[shown]).members()]
    drawn = np.argsort(-np.bincount(groups.codes), kind="stable")[:MOST_CURVES]
    steps = _steps(columns) if count <= len(COLOURS) else CROWDED_STEPS
    grids = [columns[x].grid(members[g], steps) if g in drawn else np.empty(0) for g in range(count)]
    sizes = [len(grid) for grid in grids]
    varied = {name: np.repeat(codes, sizes) for name, codes in groups.values.items()}
    values = evaluate(columns.frame(varied | {x: np.concatenate(grids)}, sum(sizes)))
    if count > len(COLOURS) and not columns[x].discrete:  # so many bands would hide the curves
        values = values[:1]
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    labels: Sequence[str | None] = groups.labels if groups.values else [None]
    fits = [Curve(name, grid, *part) for name, grid, part in zip(labels, grids, parts, strict=True)]
    return fits, f"Fits are drawn for the {MOST_CURVES} largest." if count > MOST_CURVES else ""


def along(fits: Sequence[Curve], groups: Groups, column: Column) -> Vector:
    """Each row's height on its group's curve. This is exact for small data, where the grid has every row."""
    x, out = column.values, np.full(len(column.values), np.nan)
    for fit, rows in zip(fits, groups.members(), strict=True):
        own, curve = column.scale.evened(x[rows]), fit._replace(x=column.scale.evened(fit.x))
        if len(own) > TABLE and len(curve.x) > 1:  # a search for each row would take most of the plot's time
            table = np.interp(np.linspace(curve.x[0], curve.x[-1], TABLE + 1), curve.x, curve.y)
            steps = np.nan_to_num((own - curve.x[0]) * (TABLE / np.ptp(curve.x)) + 0.5)
            out[rows] = table.take(steps.astype(np.intp), mode="clip")
        elif len(curve.x):
            out[rows] = np.interp(own, curve.x, curve.y)
    return out
