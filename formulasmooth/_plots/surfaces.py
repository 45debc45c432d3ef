"""A smooth of two or more variables as a map, blank where it is far from the data. R: ``plot.gam``."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy
from matplotlib.axes import Axes

from formulasmooth._base import Mask, Positions
from formulasmooth._formula import Term
from formulasmooth._plots.columns import Column, Columns
from formulasmooth._plots.drawing import Cloud, maps, note
from formulasmooth._plots.drawing.canvas import colour_bar, finite_range, title
from formulasmooth._plots.response import Evaluate

STEPS = 100  # along each axis; the edge of the blank part follows the grid, so it is finer than contours need
TOO_FAR = 0.1  # mgcv's limit on the distance from the nearest row, when each axis has length 1
DIRECTIONS = 32  # the sides of a polygon that stands in for the rows' convex hull
FAR_NOTE = "Blank where far from the data."


class SurfacePanel(NamedTuple):
    """The terms of one smooth over two columns, in one group."""

    terms: list[Term]
    names: list[str]
    levels: dict[str, int]  # the group's code in each discrete column that the terms read
    rows: Positions
    position: int  # of the smooth in the formula


def surface_panels(columns: Columns, terms: Sequence[Term]) -> list[SurfacePanel]:
    """A panel for each smooth of several numeric columns, and for each of its levels."""
    design, out = columns.state.design, []
    reads = {part.name: part.reads for part in design.parsed.variables}
    shown = np.arange(columns.state.n)[columns.shown()]
    calls = [call for each in (design, *design.parts.values()) for call in each.parsed.smooths]
    for smooth, call in zip(design.all_smooths, calls, strict=True):
        read = [column for name in smooth.variables for column in reads[name]]
        names = [name for name in dict.fromkeys(read) if name in columns.continuous]
        if len(smooth.variables) < 2 or len(names) < 2:
            continue
        variables = {*read, *reads.get(smooth.by or "", ())}.intersection(columns.predictors)
        own = [term for term in terms if (term.smooth, term.variables) == (smooth.name, variables)]
        groups = columns.groups([name for name in columns.discrete if name in variables])
        for group in np.unique(groups.codes[shown]) if own else ():
            levels = {name: int(codes[group]) for name, codes in groups.values.items()}
            rows = shown[groups.codes[shown] == group]
            out.append(SurfacePanel(own, names[:2], levels, rows, call.whole.node.start))
    return out


def far_from(grid: maps.Grid, pair: Sequence[Column], rows: Positions, flexible: bool = True) -> Mask:
    """Which points of an even grid are too far from the rows, as (y steps, x steps).

    A flexible fit needs a row nearby. A rigid one holds anywhere between its rows, as in a factorial design,
    so its distance is measured from their convex hull.
    """
    # Moving each row to its nearest point of the grid makes the cost nearly independent of their number.
    empty, cells = np.ones((len(grid[1]), len(grid[0])), dtype=bool), []
    if not len(rows):
        return ~empty
    for column, places in zip(pair, grid, strict=True):
        values, steps = column.scale.evened(column.values[rows]), column.scale.evened(places)
        nearest = np.rint((values - steps[0]) / (steps[1] - steps[0])).astype(np.intp)
        cells.append(nearest.clip(0, len(steps) - 1))
    empty[cells[1], cells[0]] = False
    unit = 1 / (np.array(empty.shape) - 1)
    if flexible:
        return scipy.ndimage.distance_transform_edt(empty, unit) > TOO_FAR
    angles = np.linspace(0, 2 * np.pi, DIRECTIONS, endpoint=False)
    reach = (np.moveaxis(np.indices(empty.shape), 0, 2) * unit) @ np.array([np.cos(angles), np.sin(angles)])
    return (reach > reach[~empty].max(axis=0) + TOO_FAR / 2).any(axis=2)


def draw_surface(ax: Axes, columns: Columns, panel: SurfacePanel, effect: Evaluate, points: bool) -> None:
    """Filled contours of the terms' effect, under the places of the rows."""
    u, v = (columns[name] for name in panel.names)
    plane, everywhere = columns.plane(panel.names, STEPS)
    cloud = Cloud(u.values[panel.rows], v.values[panel.rows]) if points else None
    near = ~far_from(plane.grid, (u, v), panel.rows)
    varied = {name: values[near.ravel()] for name, values in everywhere.items()}
    height = np.full(near.shape, np.nan)
    height[near] = effect(columns.frame(panel.levels | varied, int(near.sum())))[0]
    filled = maps.surface(ax, plane, height, finite_range(height), cloud)
    term, *others = panel.terms
    colour_bar(ax, filled, str(term.smooth) if others or panel.levels else f"{term.name}, edf {term.edf:.2f}")
    if panel.levels:
        title(ax, ", ".join(f"{name} = {columns[name].text(code)}" for name, code in panel.levels.items()))
    held = [name for name in columns.predictors if name in term.variables - {*panel.names, *panel.levels}]
    note(ax, columns.held(held), "" if near.all() else FAR_NOTE)
