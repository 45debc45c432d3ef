"""Estimates with their limits: marginal means, and coefficients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy.special import stdtrit

from formulasmooth._base.errors import Error, listing, proportion
from formulasmooth._plots.columns import Columns
from formulasmooth._plots.drawing.canvas import GUIDE, Scale, legend, name_axes, note, single
from formulasmooth._plots.drawing.curves import Curve, coloured, curves
from formulasmooth._state.estimates import estimates_of
from formulasmooth._state.marginal.grid import Grid, cell_means
from formulasmooth._state.marginal.scale import MeanScale, scale_of
from formulasmooth._state.marginal.settings import Settings
from formulasmooth._state.marginal.sums import linear_form
from formulasmooth._state.method import Feature
from formulasmooth._state.regression import RegressionState

CURVE_STEPS = 50  # of the two sets of points along a numeric column
NO_LIMITS = "This fit has no standard errors."
QUARTILES = (0.25, 0.5, 0.75)  # a numeric ``by`` gets a curve at each


def _has_limits(state: RegressionState, level: float, *covariance: Any) -> bool:
    """Whether the fit has standard errors. One without them refuses any choice of limits."""
    if proportion("level", level) != 0.95 or any(each is not None for each in covariance):
        state.require(Feature.STANDARD_ERRORS)
    return Feature.STANDARD_ERRORS not in state.method.lacks


def plot_means(
    state: RegressionState,
    ax: Any,
    *,
    x: str | None = None,
    by: str | Sequence[str] | None = None,
    at: Mapping[str, Any] | None = None,
    weights: str = "equal",
    type: str | None = None,
    level: float = 0.95,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    color: Any = None,
) -> Axes:
    """An interaction plot: the marginal means along x, with a line for each level of ``by``."""
    has_limits = _has_limits(state, level, cov, cluster, lags)
    settings, columns = Settings(state, at, x, by), Columns(state)
    names, groups = settings.named("x", x), settings.named("by", by)
    if x is None:  # the first factor, and with it the second
        free = [name for name in (*columns.discrete, *columns.continuous) if name not in groups]
        free = [name for name in free if name in settings.predictors]
        names = free[:1]
        groups = [name for name in columns.discrete[1:2] if name in free] if by is None else groups
    if len(names) != 1:
        choices = listing(settings.predictors) or "none"
        raise Error(f'plot("means") needs one predictor column as x. Those are: {choices}.')
    column = columns[names[0]]
    if not column.discrete:
        settings.at.setdefault(column.name, column.grid(steps=CURVE_STEPS))
        settings.at[column.name] = np.sort(settings.at[column.name])
    for name in groups:
        if not columns[name].discrete:
            seen = np.unique(columns[name].values)
            quartiles = np.unique(np.nanquantile(columns[name].values, QUARTILES, method="inverted_cdf"))
            settings.at.setdefault(name, seen if len(seen) <= len(QUARTILES) else quartiles)
    grid, form = Grid(settings, names, groups, weights), linear_form(state, cov, cluster, lags)
    mean_scale = MeanScale(state, type)
    table, values = cell_means(grid, form, mean_scale, level), grid.values[column.name]
    places = np.arange(len(values), dtype=float) if column.discrete else values
    scale = column.scale
    if column.discrete:
        scale = Scale(column.name, settings.texts({column.name: values}))
    labels: Sequence[str | None] = settings.texts(grid.cells(groups)) or [None]
    parts = table[["estimate", "lower", "upper"]].to_numpy().reshape(len(labels), -1, 3)
    fits = [Curve(label, places, *part.T) for label, part in zip(labels, parts, strict=True)]

    ax = single(ax)
    styles, earlier = coloured(ax, len(fits), color), len(ax.lines)
    curves(ax, scale, Scale(mean_scale.name), fits, None, ", ".join(groups), styles)
    if column.discrete:
        for line, look in zip(ax.lines[earlier:], styles, strict=True):
            line.set(linestyle=look.dashes, linewidth=1.2)
        legend(ax, ", ".join(groups), outside=True)  # matplotlib would not keep it clear of the bars
    note(ax, f"{100 * level:g}% limits." if has_limits else NO_LIMITS)
    for text in grid.sentences():
        note(ax, f"{text}.")
    return ax


def plot_coefficients(
    state: RegressionState,
    ax: Any,
    *,
    intercept: bool = False,
    level: float = 0.95,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    color: Any = None,
) -> Axes:
    """Each coefficient of the model matrix, on the bar of its Wald interval."""
    assert state.coefficients
    estimate, names = state.coefficients.estimates, state.design.column_names
    half, footnote = np.full(len(estimate), np.nan), NO_LIMITS
    if _has_limits(state, level, cov, cluster, lags):
        chosen = estimates_of(state, cov, cluster, lags)
        error = chosen.tests().std_error
        half = stdtrit(chosen.coefficient_df, 0.5 + level / 2) * error
        footnote = f"{100 * level:g}% Wald limits{f', {chosen.name}' * bool(chosen.name)}."
    own = np.arange(state.design.intercept and not intercept, len(names))
    if not len(own):
        raise Error(
            f'{state.call.formula!r} has no coefficients to draw. Use plot("terms") for smooths, '
            "or intercept=True for the intercept."
        )
    ax, shown = single(ax), own[np.isfinite(estimate[own])]
    (look,), places = coloured(ax, 1, color), shown - own[0]
    ax.axvline(0, **GUIDE)
    ax.hlines(places, (estimate - half)[shown], (estimate + half)[shown], color=look.colour, gid="band")
    ax.plot(estimate[shown], places, color=look.colour, marker=look.marker, linestyle="", gid="curve")
    name_axes(ax, Scale(f"Coefficient for {scale_of(state, True)}"), Scale("", names[own[0] :]))
    ax.set_ylim(len(own) - 0.4, -0.6)
    note(ax, footnote)
    if lacking := [names[i] for i in np.setdiff1d(own, shown)]:
        note(ax, f"No finite estimate for {listing(lacking)}.")
    return ax
