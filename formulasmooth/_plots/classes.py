"""``plot("fit")`` for a classifier: decision regions, or the probabilities along one predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax

from formulasmooth._base import Matrix
from formulasmooth._formula import label
from formulasmooth._plots.columns import Columns, Held, Names, response_name
from formulasmooth._plots.drawing import drawn_on, legend, maps, note, single
from formulasmooth._plots.drawing.canvas import MOST_INSIDE, Scale, finite_range, top_right
from formulasmooth._plots.fitted import Facets
from formulasmooth._state import ClassifierState

MOST_BARS = 60  # more would be too narrow to label
MOST_STEPS = 200  # along each axis of the grid; a cell is then two or three pixels wide
FEWEST_STEPS = 30  # a coarser grid would lose the shape of a boundary
MARGIN = 0.05  # of the range of the rows along a discriminant, on each side
GRID_WORK = 2e7  # the most pairs of a grid point and a row, which keeps a large plot quick


def class_names(columns: Columns[ClassifierState]) -> list[str]:
    return [label(each) for each in columns.state.labels.index()]


def best_pair(columns: Columns[ClassifierState]) -> list[str]:
    """The two numeric predictors with the largest share of their variance between the classes."""
    codes = columns.state.codes

    def between_share(name: str) -> float:
        x = np.nan_to_num(columns[name].values - np.nanmean(columns[name].values))
        return float(np.sum(np.bincount(codes, x) ** 2 / np.bincount(codes)) / (x @ x or 1))

    best = sorted(columns.continuous, key=between_share)[-2:]
    return [name for name in columns.continuous if name in best]


def grid_probabilities(facets: Facets, panel: int) -> tuple[maps.Plane, Matrix]:
    """A grid, and the probabilities on it, with shape (y steps, x steps, classes)."""
    state, steps = facets.columns.state, MOST_STEPS
    if state.method.local and state.tuning and state.tuning.argument != "k":
        # Unlike a search for k neighbours, a kernel-weighted fit may read every row at each grid point.
        steps = int(np.clip(np.sqrt(GRID_WORK / state.n), FEWEST_STEPS, MOST_STEPS))
    plane, new = facets.plane(panel, steps)
    return plane, state.probabilities(new).reshape(steps, steps, -1)


def plot_classes(
    state: ClassifierState, ax: Any, *, x: Names = None, at: Held = None, points: bool = True
) -> Any:
    """Regions in the plane of two numeric predictors, curves along one, or bars where there is none."""
    columns = Columns(state, at)
    classes = class_names(columns)
    names = columns.chosen(x) or best_pair(columns)
    if len(names) <= 1 and all(columns[name].discrete for name in names):
        return _bars(state, single(ax), columns, names or columns.discrete)
    facets = Facets(columns, names, ax, follow=True)
    for panel, each, rows in facets:
        if len(names) == 2:
            u, v = (columns[name].values for name in names)
            cloud = columns.cloud(u, v, state.codes, rows if points else rows[:0])
            maps.regions(each, *grid_probabilities(facets, panel), cloud, classes)
        else:
            column = columns[names[0]]
            along, places = column.grid(), column.scale.place(column.values[rows])
            probabilities = state.probabilities(facets.frame(panel, {column.name: along}, len(along)))
            maps.class_curves(each, column.scale, along, probabilities, classes)
            if points:
                maps.class_rugs(each, places, state.codes[rows], len(classes))
    legend(top_right(facets.axes), response_name(state), outside=len(classes) > MOST_INSIDE)
    return drawn_on(facets.axes)


def _bars(state: ClassifierState, ax: Any, columns: Columns, names: Sequence[str]) -> Any:
    groups = columns.groups(names)
    shown = np.sort(np.argsort(-np.bincount(groups.codes), kind="stable")[:MOST_BARS])
    new = columns.frame({name: codes[shown] for name, codes in groups.values.items()}, len(shown))
    scale = Scale(groups.heading, [groups.labels[i] for i in shown])
    maps.class_bars(ax, scale, state.probabilities(new), class_names(columns))
    legend(ax, response_name(state), outside=True)
    note(ax, columns.held([name for name in columns.predictors if name not in names]))
    if len(shown) < len(groups.labels):
        note(ax, f"The {len(shown)} largest of {len(groups.labels):,} groups.")
    return ax


def plot_lda(state: Any, ax: Any, *, x: Names = None, at: Held = None, points: bool = True) -> Any:
    """No plane of the predictors shows a fit to more than two of them, so that is drawn on its own axes."""
    if x is None and at is None and len(Columns(state, at).continuous) > 2:
        return plot_discriminants(state, ax, points=points)
    return plot_classes(state, ax, x=x, at=at, points=points)


def plot_discriminants(state: Any, ax: Any, *, points: bool = True) -> Any:
    """The rows and regions on the first two discriminants, or the probabilities along the only one."""
    ax, columns, axes = single(ax), Columns(state, None), state.rule.axes
    classes, rows = class_names(columns), columns.shown() if points else slice(0)
    scores, centroids = state.rule.project(state.frame.rows)[:, :2], axes.centroids[:, :2]
    ranges = [finite_range(column) for column in scores.T]
    grid = [np.linspace(a - MARGIN * (b - a), b + MARGIN * (b - a), MOST_STEPS) for a, b in ranges]
    places = np.column_stack([each.ravel() for each in np.meshgrid(*grid)])
    with np.errstate(divide="ignore"):  # a prior may be 0
        constants = np.log(state.rule.priors) - np.square(centroids).sum(axis=1) / 2
    probabilities = softmax(places @ centroids.T + constants, axis=1)
    if len(grid) == 1:
        maps.class_curves(ax, Scale("LD1"), grid[0], probabilities, classes)
        if points:
            maps.class_rugs(ax, scores[rows, 0], state.codes[rows], len(classes))
    else:
        u, v = (Scale(f"LD{k + 1} ({axes.shares[k]:.1%} of the variance between classes)") for k in (0, 1))
        cloud = columns.cloud(scores[:, 0], scores[:, 1], state.codes, rows)
        on_plane = probabilities.reshape(MOST_STEPS, MOST_STEPS, -1)
        maps.regions(ax, maps.Plane(u, v, (grid[0], grid[1])), on_plane, cloud, classes)
        if (count := len(axes.shares)) > 2:
            note(ax, f"The regions use these two discriminants. The fit uses all {count}.")
    legend(ax, response_name(state), outside=len(classes) > MOST_INSIDE)
    return ax
