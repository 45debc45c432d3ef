"""Plots with a mark for each row: hat values, and rows of the smoother matrix."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, Vector, blocks, listing, run
from formulasmooth._formula import Table, label, numbers
from formulasmooth._plots.columns import Columns
from formulasmooth._plots.diagnostics import label_largest
from formulasmooth._plots.drawing import Cloud, Curve, Look, legend, line, looks, name_axes, note, single
from formulasmooth._plots.drawing.canvas import COLOURS, GREY, GUIDE, REFERENCE, Scale, scale_axes
from formulasmooth._plots.drawing.curves import evenly_spaced, jitter, scatter
from formulasmooth._plots.drawing.maps import HEAT_CELLS, heat_map
from formulasmooth._plots.fitted import ROW_ORDER
from formulasmooth._report.leverage import TIE
from formulasmooth._state import FitState, RegressionState

MOST_STEMS = 500  # more stems would merge into a block
MOST_KERNELS = 7  # one for each colour
MOST_WEIGHTS = 1000  # a sample of this many rows shows a kernel's shape
MOST_HEAVY = 20  # of the heaviest rows, when they are not joined; more would look like a cluster
KERNEL_QUANTILES = (0.05, 0.5, 0.95)  # the default points show both boundaries and the interior
MOST_IN_LEGEND = 3  # columns whose values name a point
WHOLE_MATRIX = 1000  # with more rows, the heat map samples the rows of S and averages its columns
MATRIX_WORK = 12 * 10**6  # the most entries of S to compute for it, which take about 100 MB
FEWEST_ROWS = 12  # of S, whatever they cost; fewer would not show a band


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
    """Hat values on stems, along the only predictor or the rows. Those past twice the mean are named."""
    _, scale, places = _axis(Columns(state), x)
    ax, hat = single(ax), state.workings.hat
    mean = float(np.nanmean(hat))
    scale_axes(ax, scale, Scale(""))
    if len(hat) <= MOST_STEMS:
        ax.vlines(places, 0, hat, color=GREY, linewidth=0.6, alpha=0.5)
    scatter(ax, Cloud(places, hat))
    ax.axhline(2 * mean, **REFERENCE, label="twice the mean")
    ax.axhline(mean, color=COLOURS[0], linewidth=1.2, label="mean")
    ax.set_ylim(np.nanmin(hat, initial=0), 1.12 * max(2 * mean, np.nanmax(hat)) or 1)
    name_axes(ax, scale, Scale("Hat value"))
    legend(ax)
    label_largest(ax, state.frame.rows.index, places, hat, hat, 2 * mean * (1 + TIE))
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
            remedy = f"Pass a frame or a dict with any of {listing(columns.predictors) or 'no columns'}."
            raise Error(f"at={at!r} does not say which column it means. {remedy}")
        at = {name: at if np.ndim(at) else [at]}
    table = Table.of(at)
    if isinstance(at, Mapping):
        columns.require("at", table.names)
    if not 1 <= len(table) <= MOST_KERNELS:
        remedy = 'For more, use plot("matrix").'
        raise Error(f"at must hold 1 to {MOST_KERNELS} points, not {len(table)}. {remedy}")
    given = {each: table.column(each).array for each in columns.needed if each in table}
    return columns.frame({}, len(table)).assign(**given)


def _kernel(ax: Any, x: Vector, weight: Vector, name: str, look: Look, joined: bool) -> None:
    """One row of the smoother matrix, or a sample of it."""
    n, shown = len(x), np.arange(len(x))
    if n > 2 * MOST_WEIGHTS:
        # An even sample alone could miss all of a narrow kernel.
        top = MOST_WEIGHTS if joined else MOST_HEAVY
        heaviest = np.argpartition(np.abs(weight), -top)[-top:]
        used = np.flatnonzero(weight)
        sample = np.r_[evenly_spaced(n, MOST_WEIGHTS), used[evenly_spaced(len(used), MOST_WEIGHTS)]]
        shown = np.unique(np.r_[sample, heaviest, x.argmin(), x.argmax()])
        note(ax, f"A sample of the {n:,} rows, with the heaviest.")
    shown = shown[np.argsort(x[shown], kind="stable")]
    marks = {"marker": look.marker, "markersize": 4 if n <= 300 else 2, "markeredgewidth": 0}
    line(ax, Curve(name, x[shown], weight[shown]), Look(look.colour), linewidth=0.8 if joined else 0, **marks)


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
    texts = [
        map(label, targets[each]) if columns[each].discrete else map(columns[each].text, numbers(read(each)))
        for each in shown
    ]
    labels = list(map(", ".join, zip(*texts, strict=True))) or [""] * len(targets)
    heading = f"Fit at {', '.join(shown)}{', …' if len(columns.predictors) > MOST_IN_LEGEND else ''}"
    across: Any = [places] * len(targets)
    marks = scale.place(numbers(read(name))) if name and not columns[name].discrete else None
    if name is None and columns.continuous:
        pairs = [(columns[each].values, numbers(read(each))[:, None]) for each in columns.continuous]
        across = np.sqrt(sum(((own - to) / (own.std() or 1)) ** 2 for own, to in pairs))
        scale = Scale("Distance from the point, in standard deviations")
    ax = single(ax)
    joined = marks is not None and len(columns.predictors) == 1
    ax.axhline(0, **GUIDE)
    for i, look in enumerate(looks(len(targets))):
        _kernel(ax, across[i], weights[i], labels[i], look, joined)
        if marks is not None:
            ax.axvline(marks[i], color=look.colour, linewidth=0.8, linestyle="--")
    name_axes(ax, scale, Scale("Weight of the row's response"))
    legend(ax, heading)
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
        whole = smoother.matrix(smoother.points[rows[block]])
        matrix[block] = [np.bincount(cell, row) / sizes for row in whole]

    run(fill, blocks(count, max(1, MATRIX_WORK // n)), "Smoothing")
    keys = [*columns.discrete, *columns.continuous[:1]]
    by = f", in order of {listing(keys, 3)}" if keys else ""
    ax = single(ax)
    heat_map(ax, matrix, n, Scale(f"Response{by}"), Scale(f"Fitted value{by}"))
    if n > cells:
        note(ax, f"{count:,} evenly spaced rows of {n:,}; columns averaged in {cells:,} blocks.")
    return ax
