"""Estimates with their limits: marginal means, and coefficients."""

from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formulasmooth._base import Error, listing, proportion
from formulasmooth._formula import label
from formulasmooth._plots.columns import Columns, Held, Names
from formulasmooth._plots.drawing.canvas import legend, note, single
from formulasmooth._plots.drawing.curves import Curve, coloured, curves
from formulasmooth._plots.drawing.looks import GUIDE, looks
from formulasmooth._plots.drawing.scales import Scale, name_axes
from formulasmooth._state import CovarianceChoice, Estimates, FitState, has_errors, linear_form, parts_of
from formulasmooth._state.marginal.grid import Grid, cell_means
from formulasmooth._state.marginal.scale import mean_scale
from formulasmooth._state.marginal.settings import Settings

CURVE_STEPS = 50  # of the two sets of points along a numeric column
NO_LIMITS = "This fit has no standard errors."


def limits_note(level: float, covariance: str, kind: str = "limits") -> str:
    """The footnote that gives the coverage, and the covariance if it is not the model's own."""
    return f"{100 * level:g}% {kind}{f', {covariance}' if covariance else ''}."


def plot_means(
    state: FitState,
    ax: Any,
    *,
    x: str | None = None,
    by: Names = None,
    at: Held = None,
    weights: str = "equal",
    type: str | None = None,
    level: float = 0.95,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    strata: Any = None,
    color: Any = None,
) -> Axes:
    """An interaction plot: the marginal means along x, with a line for each level of ``by`` and class."""
    has_limits = has_errors(state, needed=proportion("level", level) != 0.95)
    settings, columns = Settings(state, at, x, by), Columns(state)
    on = mean_scale(state, type)
    classes = [] if on.classes is None else list(map(label, on.classes))
    names, groups = settings.named("x", x), settings.named("by", by)
    if x is None:  # the first factor, and with it the second unless the classes take the lines
        free = [name for name in (*columns.discrete, *columns.continuous) if name not in groups]
        free = [name for name in free if name in settings.predictors]
        names = free[:1]
        if by is None and not classes:
            groups = [name for name in columns.discrete[1:2] if name in free]
    if len(names) != 1:
        choices = listing(settings.predictors) or "none"
        raise Error(f'plot("means") needs one predictor column as x. Those are: {choices}.')
    column = columns[names[0]]
    if not column.discrete:
        settings.at.setdefault(column.name, column.grid(steps=CURVE_STEPS))
        settings.at[column.name] = np.sort(settings.at[column.name])
    for name in groups:
        if not columns[name].discrete:
            settings.at.setdefault(name, columns[name].representatives())
    grid = Grid(settings, names, groups, weights)
    form = linear_form(state, CovarianceChoice(cov, cluster, lags, strata))
    table, values = cell_means(grid, form, on, level), grid.values[column.name]
    places = np.arange(len(values), dtype=float) if column.discrete else values
    scale = Scale(column.name, settings.texts({column.name: values})) if column.discrete else column.scale
    levels = settings.texts(grid.cells(groups)) or [""]
    labels = [", ".join(filter(None, pair)) or None for pair in product(levels, classes or [""])]
    parts = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(levels), len(values), -1, 3)
    lines = parts.transpose(0, 2, 3, 1).reshape(len(labels), 3, -1)
    fits = [Curve(name, places, *line) for name, line in zip(labels, lines, strict=True)]
    heading = ", ".join([*groups, "class"] if classes else groups)

    ax = single(ax)
    styles, earlier = coloured(ax, len(fits), color), len(ax.lines)
    if classes and groups:  # A class keeps its colour, and a level its marker and dashes.
        pairs = product(looks(len(levels)), coloured(ax, len(classes), color))
        styles = [of_level._replace(colour=of_class.colour) for of_level, of_class in pairs]
    curves(ax, scale, Scale(on.name), fits, None, heading, styles)
    if column.discrete:
        for line, look in zip(ax.lines[earlier:], styles, strict=True):
            line.set(linestyle=look.dashes, linewidth=1.2)
    if column.discrete or classes:
        legend(ax, heading, outside=True)  # matplotlib would not keep it clear of the bars or bands
    note(ax, limits_note(level, form.chosen.name if form.chosen else "") if has_limits else NO_LIMITS)
    note(ax, *(f"{text}." for text in grid.sentences()))
    return ax


def _coefficient_axis(state: FitState, intercept: bool) -> str:
    """What the coefficients measure. Cut-points run the other way from slopes, so they get their own line."""
    if state.design.parts:
        return "Coefficient, on the scale of its part's linear predictor"
    scale = mean_scale(state, "link")
    slopes, cut_points = f"Coefficient for {scale.name}", f"Cut-point for {scale.cut_point_name}"
    if not (intercept and scale.cut_point_name):
        return slopes
    return f"{slopes}\n{cut_points}" if state.design.terms else cut_points


def plot_coefficients(
    state: FitState,
    ax: Any,
    *,
    intercept: bool = False,
    level: float = 0.95,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    strata: Any = None,
    color: Any = None,
) -> Axes:
    """Each coefficient of the model matrix, on the bar of its Wald interval. Cut-points are intercepts."""
    chosen = Estimates(state, CovarianceChoice(cov, cluster, lags, strata))
    has_limits = has_errors(state, needed=proportion("level", level) != 0.95)
    estimate, limits = chosen.values, chosen.limits(level)
    names = [": ".join(map(label, each)) for each in limits.index.to_frame().itertuples(index=False)]
    own = np.empty(0, np.intp)
    for part in parts_of(state):
        first = part.matrix.start + (part.design.intercept and not intercept)
        own = np.append(own, chosen.coefficients.of_columns(slice(first, part.matrix.stop)))
    if not len(own):
        remedy = 'plot("terms") for smooths' if state.design.smooths else "intercept=True for the intercept"
        raise Error(f"{state.call.formula!r} has no coefficients to draw. Use {remedy}.")
    ax, shown = single(ax), own[np.isfinite(estimate[own])]
    (look,), places = coloured(ax, 1, color), own.searchsorted(shown)
    ax.axvline(0, **GUIDE)
    ax.hlines(places, *limits.to_numpy()[shown].T, color=look.colour, gid="band")
    ax.plot(estimate[shown], places, color=look.colour, marker=look.marker, linestyle="", gid="curve")
    name_axes(ax, Scale(_coefficient_axis(state, intercept)), Scale("", [names[i] for i in own]))
    ax.set_ylim(len(own) - 0.4, -0.6)
    note(ax, limits_note(level, chosen.name, "Wald limits") if has_limits else NO_LIMITS)
    if lacking := [names[i] for i in np.setdiff1d(own, shown)]:
        note(ax, f"No finite estimate for {listing(lacking)}.")
    return ax
