"""Plots with a mark for each row: diagnostics, hat values, and rows of the smoother matrix."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.errors import Error, listing
from formulasmooth._base.remedies import Undefined
from formulasmooth._base.threads import blocks, run
from formulasmooth._formula import Table
from formulasmooth._formula.labels import label
from formulasmooth._formula.values import numbers
from formulasmooth._plots.columns import Columns, response_name
from formulasmooth._plots.drawing import diagnostics
from formulasmooth._plots.drawing.canvas import Scale, note, panels, single
from formulasmooth._plots.drawing.kernels import equivalent_kernels
from formulasmooth._plots.drawing.maps import HEAT_CELLS, heat_map
from formulasmooth._plots.drawing.points import jitter
from formulasmooth._plots.fitted import ROW_ORDER
from formulasmooth._smoothing.influence import rstandard
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.simulation import quantile_residuals

MOST_KERNELS = 7  # one for each colour
KERNEL_QUANTILES = (0.05, 0.5, 0.95)  # the default points show both boundaries and the interior
MOST_CELLS = 24  # of a balanced design along one axis; more would be too narrow to label
MOST_IN_LEGEND = 3  # columns whose values name a point
WHOLE_MATRIX = 1000  # with more rows, the heat map samples the rows of S and averages its columns
MATRIX_WORK = 12 * 10**6  # the most entries of S to compute for it, which take about 100 MB
FEWEST_ROWS = 12  # of S, whatever they cost; fewer would not show a band


def _cells(state: RegressionState) -> tuple[Scale, Vector]:
    """Each row's combination of the first factors, as many as there is room for, or else its number."""
    columns = Columns(state)
    for count in range(len(columns.discrete), 0, -1):
        groups = columns.groups(columns.discrete[:count])
        if len(groups.labels) <= MOST_CELLS or count == 1:
            return Scale(groups.heading, groups.labels), groups.codes.astype(float)
    return ROW_ORDER, np.arange(1.0, state.n + 1)


def _residuals(state: RegressionState) -> diagnostics.Residuals:
    rows, glm = state.rows, not state.method.additive_errors
    standard = state.statistics.rstandard(rows)
    plain = "Weighted residuals" if state.source.tally.weighted else "Residuals"
    shown = diagnostics.Residuals(
        labels=rows.source.index,
        fitted=rows.linear_predictor,
        raw=rows.pearson,
        standard=standard,
        standard_pearson=rstandard(rows.pearson, rows.hat, rows.hat, state.statistics.scale)
        if glm
        else standard,
        hat=rows.hat,
        cooks=state.statistics.cooks_distance(rows),
        edf=state.edf,
        fitted_name="Linear predictor" if glm else f"Fitted {response_name(state)}",
        raw_name="Pearson residuals" if glm else plain,
        projection=state.method.unpenalised,
        cells=partial(_cells, state),
        glm=glm,
    )
    if not state.family.impossible(np.zeros(1))[0] and state.family.least == 0:  # the distribution has jumps
        with suppress(Undefined):
            return shown._replace(quantile=quantile_residuals(state)(rows))
    return shown


def plot_diagnostics(state: RegressionState, ax: Any) -> Any:
    """The four residual plots. R: ``plot.lm``."""
    axes, rows = panels(ax, len(diagnostics.PANELS)), _residuals(state)
    for each, draw in zip(axes, diagnostics.PANELS.values(), strict=True):
        draw(each, rows)
    return axes


def plot_panel(kind: str, state: RegressionState, ax: Any) -> Any:
    """One of the four residual plots."""
    ax = single(ax)
    diagnostics.PANELS[kind](ax, _residuals(state))
    return ax


def _axis(columns: Columns, x: str | None) -> tuple[str | None, Scale, Vector]:
    """The x axis and each row's place on it: the named column, the only predictor, or the row number."""
    names = columns.chosen(x) or columns.continuous or columns.discrete
    if len(names) > 1 and x is not None:
        raise Error(f"x takes one column here, not {x!r}.")
    if len(names) != 1:
        return None, ROW_ORDER, np.arange(1.0, columns.state.n + 1)
    column = columns[names[0]]
    places = column.scale.place(column.values)
    return column.name, column.scale, places + jitter(len(places), 0.2) if column.discrete else places


def plot_leverage(state: FitState, ax: Any, *, x: str | None = None) -> Any:
    """Hat values against the predictor, or against the rows' order if there are several."""
    _, scale, places = _axis(Columns(state), x)
    ax = single(ax)
    diagnostics.hat_values(ax, scale, places, state.workings.hat, state.frame.rows.index)
    return ax


def _order(columns: Columns) -> Positions:
    """The rows by level, and within that by the first numeric predictor."""
    numeric = columns.continuous
    order = np.argsort(columns[numeric[0]].values) if numeric else np.arange(columns.state.n)
    return order[np.argsort(columns.groups(columns.discrete).codes[order], kind="stable")]


def _targets(columns: Columns, name: str | None, at: Any) -> pd.DataFrame:
    """The points whose weights to show. Columns that ``at`` leaves out are held at typical values."""
    if at is None:
        order = _order(columns)
        rows = order[np.unique((np.array(KERNEL_QUANTILES) * len(order)).astype(np.intp))]
        return columns.frame({each: columns[each].values[rows] for each in columns.needed}, len(rows))
    if not (isinstance(at, Mapping) or hasattr(at, "columns")):
        if name is None:
            raise Error(
                f"at={at!r} does not say which column it means. Pass a frame or a dict with any of "
                f"{listing(columns.predictors) or 'no columns'}."
            )
        at = {name: at if np.ndim(at) else [at]}
    table = Table.of(at)
    if isinstance(at, Mapping):
        columns.require("at", table.names)
    if not 1 <= len(table) <= MOST_KERNELS:
        raise Error(
            f'at must hold 1 to {MOST_KERNELS} points, not {len(table)}. For more, use plot("matrix").'
        )
    given = {each: table.column(each).array for each in columns.needed if each in table}
    return columns.frame({}, len(table)).assign(**given)


def plot_weights(state: RegressionState, ax: Any, *, at: Any = None, x: str | None = None) -> Any:
    """The equivalent kernel: the weight that the fit at a point gives to each row's response."""
    columns = Columns(state)
    name, scale, places = _axis(columns, x)
    targets = _targets(columns, name, at)
    rows = state.design.evaluate(targets)
    if len(rows) < len(targets):
        raise Error(f"The formula has no value at some of the points in at={at!r}. Leave those out.")
    weights = state.smoother.matrix(state.smoother_points(rows)[:])
    read = state.design.evaluator(Table.of(targets)).column
    shown = columns.predictors[:MOST_IN_LEGEND]
    labels = [
        ", ".join(
            label(targets[each].iloc[i])
            if columns[each].discrete
            else columns[each].text(numbers(read(each))[i])
            for each in shown
        )
        for i in range(len(targets))
    ]
    heading = f"Fit at {', '.join(shown)}{', …' if len(columns.predictors) > MOST_IN_LEGEND else ''}"
    across: Any = [places] * len(targets)
    marks = scale.place(numbers(read(name))) if name and not columns[name].discrete else None
    if name is None and columns.continuous:
        gaps = [(columns[each].values, numbers(read(each))) for each in columns.continuous]
        across = [
            np.sqrt(sum(((own - to[i]) / (own.std() or 1)) ** 2 for own, to in gaps))
            for i in range(len(targets))
        ]
        scale = Scale("Distance from the point, in standard deviations")
    ax = single(ax)
    joined = marks is not None and len(columns.predictors) == 1
    equivalent_kernels(ax, scale, across, weights, labels, heading, marks, joined)
    return ax


def plot_matrix(state: RegressionState, ax: Any) -> Any:
    """The smoother matrix S, with rows and columns in the predictors' order so that a band shows."""
    columns, n, smoother = Columns(state), state.n, state.smoother
    order = _order(columns)
    cells = n if n <= WHOLE_MATRIX else HEAT_CELLS
    count = min(cells, max(FEWEST_ROWS, MATRIX_WORK // n))
    rows = order[((np.arange(count) + 0.5) * n / count).astype(np.intp)]
    cell = np.empty(n, dtype=np.intp)
    cell[order] = np.arange(n) * cells // n
    sizes = np.bincount(cell)
    matrix: Matrix = np.empty((count, cells))

    def fill(block: slice) -> None:
        matrix[block] = [
            np.bincount(cell, row) / sizes for row in smoother.matrix(smoother.points[rows[block]])
        ]

    run(fill, blocks(count, max(1, MATRIX_WORK // n)), "Smoothing")
    keys = [*columns.discrete, *columns.continuous[:1]]
    by = f", in order of {listing(keys, 3)}" if keys else ""
    ax = single(ax)
    heat_map(ax, matrix, n, Scale(f"Response{by}"), Scale(f"Fitted value{by}"))
    if n > cells:
        note(ax, f"{count:,} evenly spaced rows of {n:,}; columns averaged in {cells:,} blocks.")
    return ax
