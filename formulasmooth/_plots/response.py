"""A regression's response as a plot shows it, and its curves on the same scale."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import one_of, proportion
from formulasmooth._models.glm.result import GlmFit
from formulasmooth._plots.columns import STEPS, Columns, Groups, response_name, time_scale
from formulasmooth._plots.drawing.canvas import COLOURS, Scale
from formulasmooth._plots.drawing.curves import Curve
from formulasmooth._results.prediction import in_place
from formulasmooth._results.regression import Regression
from formulasmooth._results.smooth import SmoothFit

MOST_CURVES = 100
TABLE = 2**16  # even steps along a curve: hundreds to a pixel
BANDS = {"confidence": "confidence", "prediction": "prediction", "simultaneous": "simultaneous confidence"}


class Response:
    """The y axis of a regression. An offset that varies apart from the predictors is taken out of it."""

    def __init__(self, fit: Regression, columns: Columns) -> None:
        frame, self.fit = fit._frame, fit
        design, name = frame.design, response_name(fit)
        self.offset = frame.rows.offset if len(columns.needed) > len(columns.predictors) else None
        y, kind = frame.y, design.learnt.types.get(name)
        if isinstance(fit, GlmFit):
            y = fit._likelihood.y
            if frame.y_levels:
                name = f"P({name} = {frame.design.response_variable.labels[1]})"  # type: ignore[union-attr]
            elif frame.y.ndim == 2:
                name = f"Proportion of successes in {name}"
        self.values = self._without(y, self.offset, means=False)
        if self.offset is not None:
            self.scale = Scale(self._less_offset(name, design.offsets))
        else:
            self.scale = time_scale(name, kind.kind, kind.zone) if kind else Scale(name)

    def _less_offset(self, name: str, offsets: Sequence[str]) -> str:
        inner = " + ".join(text.partition("(")[2][:-1] for text in offsets)
        link = getattr(self.fit, "link", "identity")
        exposure = re.fullmatch(r"(?:np\.)?log\(([\w.]+|`[^`]+`)\)", inner)
        if link == "log":
            return f"{name} / {exposure[1].strip('`') if exposure else f'exp({inner})'}"
        return f"{name} − {' − '.join(offsets)}" if link == "identity" else f"{name}, at an offset of 0"

    def _without(self, values: Matrix, offset: Any, means: bool = True) -> Matrix:
        if offset is None:
            return values
        if not isinstance(self.fit, GlmFit) or self.fit.link == "identity":
            return values - offset
        if self.fit.link == "log":
            return values * np.exp(-offset)
        family = self.fit._family
        eta = family.predictor(values) - offset
        return family.mean(np.where(family.outside(eta) & means, np.nan, eta))

    def fitted(self) -> Vector:
        return self._without(self.fit.fitted.to_numpy(), self.offset)

    def at(self, new: pd.DataFrame, band: Mapping[str, Any] | None = None) -> Matrix:
        """A row for the fit and, given the arguments of an interval, one for each of its ends."""
        found = self.fit.predict(new, **band or {})
        return self.as_drawn(new, (found[["fit", "lower", "upper"]] if band else found).to_numpy())

    def as_drawn(self, new: pd.DataFrame, means: Matrix) -> Matrix:
        """Means at these rows, on this axis. Each column of ``means`` becomes a row."""
        values = np.atleast_2d(means.T)
        if self.offset is None:
            return values
        rows = self.fit._frame.design.evaluate(new)
        return self._without(values, in_place(rows, np.asarray(rows.offset)))


def band_of(fit: Regression, interval: str | None, level: float, robust: bool) -> tuple[dict[str, Any], str]:
    """The arguments of ``predict`` for this band, and a sentence that names it."""
    if one_of("interval", interval, (None, *BANDS)) is None:
        return {}, ""
    band: dict[str, Any] = {"interval": interval, "level": level, "robust": robust}
    text = f"{100 * proportion('level', level):g}% {'robust ' * bool(robust)}{BANDS[str(interval)]} intervals"
    if interval == "prediction" and fit._frame.weighted:
        return band | {"weights": float(np.mean(fit._frame.weights))}, f"{text}, at the mean weight."
    return band, f"{text}."


def _steps(columns: Columns) -> int:
    """Enough points to round every bend that the curve has the freedom to make."""
    fit = columns.fit
    # A slice has only a part of the edf, and a lazy method's edf would cost more than the plot.
    if len(columns.continuous) > 1 or (isinstance(fit, SmoothFit) and fit._method.lazy):
        return STEPS
    return int(np.clip(np.nan_to_num(8 * fit.edf), STEPS, 5 * STEPS))


def trace(
    columns: Columns, x: str, groups: Groups, evaluate: Callable[[pd.DataFrame], Matrix]
) -> tuple[list[Curve], str]:
    """A curve along ``x`` through each group's own range, and a sentence if some had to be left out.

    ``evaluate`` gives a row of values for the new rows, and perhaps two more for a band.
    """
    members, count = groups.members(), len(groups.labels)
    if not isinstance(shown := columns.shown(), slice) and len(shown):
        members = [shown[own] for own in groups._replace(codes=groups.codes[shown]).members()]
    drawn = np.argsort(-np.bincount(groups.codes), kind="stable")[:MOST_CURVES]
    steps = _steps(columns) if count <= len(COLOURS) else STEPS // 8
    grids = [columns[x].grid(members[g], steps) if g in drawn else np.empty(0) for g in range(count)]
    sizes = [len(grid) for grid in grids]
    varied = {name: np.repeat(codes, sizes) for name, codes in groups.values.items()}
    values = evaluate(columns.frame(varied | {x: np.concatenate(grids)}, sum(sizes)))
    if count > len(COLOURS) and not columns[x].discrete:  # so many bands would hide the curves
        values = values[:1]
    parts = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    labels: Sequence[str | None] = groups.labels if groups.values else [None]
    fits = [Curve(name, grid, *part) for name, grid, part in zip(labels, grids, parts, strict=True)]
    return fits, f"Fits are drawn for the {MOST_CURVES} largest." * (count > MOST_CURVES)


def along(fits: Sequence[Curve], groups: Groups, x: Vector) -> Vector:
    """Each row's height on its group's curve. Few rows are all on the grid, so this is then exact."""
    out = np.full(len(x), np.nan)
    for fit, rows in zip(fits, groups.members(), strict=True):
        own = x[rows]
        if len(own) > TABLE and len(fit.x) > 1:  # a search for each row would take most of the plot's time
            table = np.interp(np.linspace(fit.x[0], fit.x[-1], TABLE + 1), fit.x, fit.y)
            steps = np.nan_to_num((own - fit.x[0]) * (TABLE / np.ptp(fit.x)) + 0.5)
            out[rows] = table.take(steps.astype(np.intp), mode="clip")
        elif len(fit.x):
            out[rows] = np.interp(own, fit.x, fit.y)
    return out
