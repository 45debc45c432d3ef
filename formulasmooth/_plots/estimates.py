"""Estimates with their limits: marginal means, and coefficients."""

import re
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._base import Error, listing, one_of, proportion
from formulasmooth._formula import Factor, Times, Variable, label, numbers, read_column
from formulasmooth._plots.columns import Columns, Held, Names, time_scale
from formulasmooth._plots.drawing.canvas import GUIDE, Scale, legend, looks, name_axes, note, single
from formulasmooth._plots.drawing.curves import Curve, bars, coloured, curves
from formulasmooth._state import CovarianceChoice, Estimates, FitState, has_errors, linear_form, parts_of
from formulasmooth._state.marginal.grid import Grid, Settings, cell_means
from formulasmooth._state.marginal.scale import mean_scale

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
    color: Any = None,
    **choice: Any,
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
    form = linear_form(state, CovarianceChoice(**choice))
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


def _event_study(ax: Axes, time: Variable, y: Scale, table: pd.DataFrame, color: Any) -> None:
    """Draw coefficients at the levels of ``time`` in their names. The rest of a name gives its series."""
    value, x = read_column(pd.Series(time.levels), time.name), Scale(time.name, time.labels)
    places = pd.Series(range(len(time.labels)), time.labels)
    if not isinstance(value, Factor):
        whole = np.array_equal(numbers(value), numbers(value).round())
        x = time_scale(time.name, value) if isinstance(value, Times) else Scale(time.name, whole=whole)
        places = pd.Series(x.place(numbers(value)), time.labels)
    pattern = f"(.*?){re.escape(time.name)}::({'|'.join(map(re.escape, time.labels))})(?::|$)(.*)"
    before, level, after = table.index.str.extract(pattern).to_numpy().T
    series = table.set_axis(places[level]).groupby(before + after, sort=False)
    step = np.nan_to_num(places.sort_values().diff().min(), posinf=1)
    for at, ((name, own), look) in enumerate(zip(series, coloured(ax, len(series), color), strict=True)):
        shift = 0.5 * step * (at - (len(series) - 1) / 2) / len(series)
        named = (name.strip(": ") or time.name) if len(series) > 1 else None
        bars(ax, Curve(named, own.index + shift, *own.to_numpy().T), look, len(table))
        references, reach = places[~places.isin(own.index)], max(np.ptp(own.index), 2 * step)
        # A code for the never-treated, such as -1000, is a reference too, but lies far off the axis.
        near = references[references.between(own.index.min() - reach, own.index.max() + reach)] + shift
        ax.plot(near, 0 * near, look.marker, color=look.colour, markerfacecolor="white", gid="reference")
        note(ax, f"Reference: {listing(references.index)}." if len(references) else "")
    ax.axhline(0, **GUIDE)
    name_axes(ax, x, y)
    legend(ax, outside=True)


def plot_coefficients(
    state: FitState,
    ax: Any,
    *,
    intercept: bool = False,
    events: bool = True,
    level: float = 0.95,
    color: Any = None,
    **choice: Any,
) -> Axes:
    """Each coefficient on its Wald interval, or those of ``i()`` against time. Cut-points are intercepts."""
    chosen = Estimates(state, CovarianceChoice(**choice))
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
    ax, axis = single(ax), Scale(_coefficient_axis(state, intercept))
    indicated = state.design.indicated if one_of("events", events, (True, False)) and not intercept else {}
    if times := [(term, indicated[term.name][0]) for term in state.design.terms if term.name in indicated]:
        time, count = times[0][1], len(own)
        own = np.concatenate([chosen.coefficients.of_columns(term.columns) for term, x in times if x == time])
        _event_study(ax, time, axis, pd.DataFrame(np.c_[estimate, limits], names).iloc[own], color)
        note(ax, "events=False shows the other coefficients too." if len(own) < count else "")
    else:
        (look,), places = coloured(ax, 1, color), np.flatnonzero(np.isfinite(estimate[own]))
        ax.axvline(0, **GUIDE)
        ax.hlines(places, *limits.to_numpy()[own[places]].T, color=look.colour, gid="band")
        ax.plot(estimate[own[places]], places, look.marker, color=look.colour, gid="curve")
        name_axes(ax, axis, Scale("", [names[i] for i in own]))
        ax.set_ylim(len(own) - 0.4, -0.6)
    note(ax, limits_note(level, chosen.name, "Wald limits") if has_limits else NO_LIMITS)
    if lacking := [names[i] for i in own if not np.isfinite(estimate[i])]:
        note(ax, f"No finite estimate for {listing(lacking)}.")
    return ax
