"""``plot("fit")`` for a regression: the rows with a curve, means or a surface, in a panel for each level."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._base import Error, Vector, listing
from formulasmooth._plots.columns import Columns, Held, Names, on_a_grid, response_name
from formulasmooth._plots.drawing import Curve, drawn_on, legend, maps, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, Scale, colour_bar, finite_range, title
from formulasmooth._plots.drawing.curves import coloured, curves, evenly_spaced
from formulasmooth._plots.response import Evaluate, Response, band_of, trace
from formulasmooth._plots.surfaces import FAR_NOTE, far_from
from formulasmooth._plots.terms import MOST_PANELS, plot_terms
from formulasmooth._state import RegressionState
from formulasmooth._state.data_columns import Groups

MOST_FACETS = 9  # more panels would be too small to read
TREND_ROWS = 20_000  # a sample of this size fixes a linear trend well enough to draw
ROW_ORDER = Scale("Row")
SURFACE_STEPS = 60  # along each axis; contours interpolate, so a coarse grid looks smooth


class Facets:
    """A panel for each combination of the discrete predictors, or for the commonest if there are too many.

    Other numeric predictors are held at their medians or, with ``follow``, follow their linear trend in
    the columns shown. The slice then passes through the data, and not just through its centre.
    """

    def __init__(
        self, columns: Columns, names: Sequence[str], ax: Any, follow: bool = False, surface: bool = False
    ) -> None:
        if len(names) > 2 or (len(names) == 2 and any(columns[name].discrete for name in names)):
            remedy = "Levels get a curve or a panel each without being named."
            raise Error(f"x takes one column or two numeric ones, not {list(names)!r}. {remedy}")
        self.columns, self.names = columns, names
        self.following = [name for name in columns.continuous if follow and name not in names]
        self.groups = columns.groups([name for name in columns.discrete if name not in names])
        if len(self.groups.labels) > MOST_FACETS:
            commonest = np.bincount(self.groups.codes).argmax()
            codes = {name: own[commonest] for name, own in self.groups.values.items()}
            levels = {name: columns[name].raw([code])[0] for name, code in codes.items()}
            self.columns = Columns(columns.state, columns.at | levels)
            self.groups = columns.groups([])
        self.axes = panels(ax, len(self.groups.labels), surface=surface)

    def frame(self, panel: int, varied: Mapping[str, Any], size: int) -> pd.DataFrame:
        levels = {name: codes[panel] for name, codes in self.groups.values.items()}
        return self.columns.frame({**levels, **varied, **self._trends(varied)}, size)

    def _trends(self, varied: Mapping[str, Vector]) -> dict[str, Vector]:
        if not self.following:
            return {}
        rows = evenly_spaced(self.columns.state.n, TREND_ROWS)
        read = [self.columns[name] for name in (*varied, *self.following)]
        sample = pd.DataFrame({each.name: each.scale.evened(each.values[rows]) for each in read})
        x, y = sample[list(varied)], sample[self.following]
        sd = x.std().replace(0, 1)
        slopes = np.linalg.lstsq(((x - x.mean()) / sd).fillna(0), (y - y.mean()).fillna(0))[0]
        new = pd.DataFrame({name: self.columns[name].scale.evened(values) for name, values in varied.items()})
        trends = ((new - x.mean()) / sd).to_numpy() @ slopes + y.mean().to_numpy()
        following = zip((self.columns[name] for name in y), trends.T, strict=True)
        return {each.name: each.allowed(each.scale.restored(trend)) for each, trend in following}

    def plane(self, panel: int, steps: int) -> tuple[maps.Plane, pd.DataFrame]:
        """A grid over two columns, and the panel's rows on it."""
        plane, varied = self.columns.plane(self.names, steps)
        return plane, self.frame(panel, varied, steps**2)

    def __iter__(self) -> Iterator[tuple[int, Axes, Any]]:
        """Each panel's number, Axes and rows. Its title and footnote follow once it is drawn."""
        columns, groups = self.columns, self.groups
        varied = *self.names, *self.following, *groups.values
        held = columns.held([name for name in columns.predictors if name not in varied])
        following = f"Along the linear trend of {listing(self.following)}." if self.following else ""
        shown = np.zeros(len(groups.codes), dtype=bool)
        shown[columns.shown()] = True
        for panel, ax in enumerate(self.axes):
            with on_a_grid() as notes:
                yield panel, ax, np.flatnonzero(shown & (groups.codes == panel))
            if groups.values:
                title(ax, f"{groups.heading} = {groups.labels[panel]}")
            note(ax, held, following, *notes)


def plot_fit(
    state: RegressionState,
    ax: Any,
    *,
    x: Names = None,
    at: Held = None,
    interval: str | None = "confidence",
    level: float = 0.95,
    robust: bool = False,
    points: bool = True,
    color: Any = None,
    label: str | None = None,
) -> Any:
    """Choose the picture by the number and kinds of the predictor columns."""
    columns = Columns(state, at)
    names = columns.chosen(x)
    band, band_note = band_of(state, interval, level, robust)
    # Absorbed effects would scatter the rows about any one curve, so the terms are drawn without them.
    has_absorbed = state.design.absorbed and (state.design.terms or state.design.smooths)
    if not names and (_needs_panels(state, columns) or has_absorbed):
        if label is not None:
            raise Error("label= names a curve, and this plot has a panel for each term. Choose one with x=.")
        how: dict[str, Any] = {"at": at, "interval": interval, "level": level, "robust": robust}
        how |= {"points": points, "color": color}
        if "zero" not in state.design.parts:
            return plot_terms(state, ax, **how)
        # No sum of terms gives the overall mean, so each panel is a slice through it.
        names = [name for name in columns.predictors if name not in columns.at][:MOST_PANELS]
        axes = panels(ax, len(names))
        for each, name in zip(axes, names, strict=True):
            plot_fit(state, each, x=name, **how)
        return drawn_on(axes)
    # There is nothing between 0 and 1 for a surface to show, so an indicator gets a curve for each.
    by = [name for name in columns.continuous[::-1] if columns[name].indicator][:1]
    by = by if not names and len(columns.continuous) == 2 else []
    names = names or [name for name in columns.continuous if name not in by] or columns.discrete[:1]
    response = Response(columns)
    if len(names) > 1:
        own_band = robust or level != 0.95 or interval not in (None, "confidence")
        if color is not None or label is not None or own_band:
            raise Error("A surface has no band, colour or label of its own. For a curve, give x= one column.")
        return _surfaces(ax, columns, response, names, points)

    scale, fits, across, groups, notes = fitted_curves(columns, names, partial(response.at, band=band), by)
    ax = single(ax)
    fits = [each.prefixed(None if label is None else str(label)) for each in fits]
    cloud = columns.cloud(across, response.values, groups.codes) if points else None
    curves(ax, scale, response.scale, fits, cloud, groups.heading, coloured(ax, len(fits), color))
    note(ax, band_note if fits[0].band else "", *notes)
    return ax


def _needs_panels(state: RegressionState, columns: Columns) -> bool:
    """Whether the fit has too many predictors for one picture, and so gets a panel for each."""
    continuous, discrete = len(columns.continuous), len(columns.discrete)
    if state.coefficients is None:
        return continuous > 2
    if continuous == 2:
        return bool(discrete or state.design.smooths)
    if continuous > 2 or continuous + discrete > 3:
        return True
    return continuous + discrete == 3 and len(columns.groups(columns.discrete[-2:]).labels) > len(COLOURS)


class Traced(NamedTuple):
    """A fit along one axis."""

    scale: Scale
    fits: list[Curve]
    x: Vector  # of each row
    groups: Groups
    notes: list[str]


def fitted_curves(
    columns: Columns[RegressionState], names: Sequence[str], evaluate: Evaluate, by: Sequence[str] = ()
) -> Traced:
    """A curve for each group along the named column, or along the row numbers if none is named."""
    others = [name for name in (*columns.discrete, *by) if name not in names]
    groups = columns.groups(others)
    if len(others) > 1 and len(groups.labels) > len(COLOURS) and columns.state.coefficients:
        groups = columns.groups([])
    with on_a_grid() as notes:
        if names:
            scale, across = columns[names[0]].scale, columns[names[0]].values
            fits, left_out = trace(columns, names[0], groups, evaluate)
            notes.append(left_out)
        else:
            scale, across = ROW_ORDER, np.arange(1.0, columns.state.n + 1)
            fits = [Curve(None, across[[0, -1]], *evaluate(columns.frame({}, 2)))]
    held = [name for name in columns.predictors if name not in (*names, *groups.values)]
    return Traced(scale, fits, across, groups, [columns.held(held), *notes])


def _surfaces(ax: Any, columns: Columns, response: Response, names: Sequence[str], points: bool) -> Any:
    facets = Facets(columns, names, ax, surface=True)
    u, v = (columns[name] for name in names)
    limits, filled = finite_range(response.fitted()), None
    state, classes = columns.state, response.classes()
    flexible = state.coefficients is None or bool(state.design.smooths)
    for panel, each, rows in facets:
        plane, new = facets.plane(panel, SURFACE_STEPS)
        near = ~far_from(plane.grid, (u, v), rows, flexible)
        height = np.full(near.shape, np.nan)
        height[near] = response.at(new[near.ravel()].reset_index(drop=True))[0]
        cloud = columns.cloud(u.values, v.values, rows=rows) if points else None
        if each.name == "3d":
            maps.surface_3d(each, plane, height, response.scale.name, cloud, response.values[rows])
            continue
        if classes:
            filled = maps.probability_map(each, plane, height, limits)
            if cloud is not None:
                codes = response.values[rows].astype(np.intp)
                maps.class_rows(each, u.scale, v.scale, cloud._replace(groups=codes), classes)
                legend(each, response_name(state))
        else:
            filled = maps.surface(each, plane, height, limits, cloud, response.values[rows])
        note(each, "" if near.all() else FAR_NOTE)
    if filled is not None:
        name = f"P({response_name(state)} = {classes[1]})" if classes else response.scale.name
        colour_bar(facets.axes[-1], filled, name)
    return drawn_on(facets.axes)
