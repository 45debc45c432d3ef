"""Plots of one model at several quantiles. ``refit`` gives its state at any quantile."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from formulasmooth._base import Error, held_warnings, listing, proportion
from formulasmooth._numerics import unshift
from formulasmooth._plots.columns import Columns, Held, Names, on_a_grid
from formulasmooth._plots.drawing.canvas import GUIDE, Scale, drawn_on, looks, name_axes, note, panels, single
from formulasmooth._plots.drawing.curves import Curve, curves, line
from formulasmooth._plots.estimates import limits_note
from formulasmooth._plots.response import Response, trace
from formulasmooth._plots.terms import MOST_PANELS
from formulasmooth._state import CovarianceChoice, RegressionState, estimates_of, project

Refit = Callable[[float], RegressionState]

CURVES = (0.1, 0.25, 0.5, 0.75, 0.9)
STEPS = tuple(step / 20 for step in range(2, 19))


def _quantiles(tau: Any) -> list[float]:
    if not np.size(tau):
        raise Error("tau is empty. Give the quantiles to draw, such as tau=[0.1, 0.5, 0.9].")
    return sorted({proportion("tau", each) for each in np.ravel(tau).tolist()})


def plot_quantiles(
    refit: Refit,
    state: RegressionState,
    ax: Any,
    *,
    tau: Sequence[float] = CURVES,
    x: str | None = None,
    at: Held = None,
    points: bool = True,
) -> Any:
    """The rows, and the fit at each quantile along one column, with the others held."""
    columns = Columns(state, at)
    names = columns.chosen(x) or [*columns.continuous, *columns.discrete][:1]
    if len(names) != 1:
        raise Error(f'plot("quantiles") runs along one predictor, not {len(names)}. Name one with x=.')
    [name], response, fits = names, Response(columns), []
    with on_a_grid() as notes:
        for each in _quantiles(tau)[::-1]:  # the legend then reads as the curves lie
            [curve], _ = trace(columns, name, columns.groups([]), Response(Columns(refit(each), at)).at)
            fits.append(curve._replace(label=f"{each:g}"))
    cloud = columns.cloud(columns[name].values, response.values)
    curves(ax := single(ax), columns[name].scale, response.scale, fits, cloud if points else None, "Quantile")
    note(ax, columns.held([other for other in columns.predictors if other != name]), *notes)
    return ax


def plot_coefficients(
    refit: Refit,
    state: RegressionState,
    ax: Any,
    *,
    tau: Sequence[float] = STEPS,
    terms: Names = None,
    level: float = 0.95,
    **choice: Any,
) -> Any:
    """Each coefficient against the quantile, beside that of least squares. R: ``plot(summary(fit))``."""
    names, estimates = list(state.linear.coefficients.names), state.linear.coefficients.estimates
    known = [name for name, value in zip(names, estimates, strict=True) if np.isfinite(value)]
    shown = known[:MOST_PANELS] if terms is None else [terms] if isinstance(terms, str) else list(terms)
    if not shown or set(shown) - set(known):
        raise Error(f"terms={terms!r} must name coefficients of the fit: {listing(known, MOST_PANELS)}.")
    quantiles, plain = np.array(_quantiles(tau)), project(state.frame, state.y)
    with held_warnings() as doubts:
        fits = [estimates_of(refit(each), CovarianceChoice(**choice)) for each in quantiles]
        found = np.array([np.column_stack([fit.values, fit.limits(level)]) for fit in fits])
    axes, means = panels(ax, len(shown)), unshift(plain.estimates, plain.factor.shift)
    for each, name in zip(axes, shown, strict=True):
        curve = Curve(None, quantiles, *found[:, names.index(name)].T)
        line(each, curve, looks(1)[0], marker="o", markersize=3)
        each.axhline(means[names.index(name)], **GUIDE | {"linestyle": "--"}, gid="mean")
        name_axes(each, Scale("Quantile"), Scale(name))
    note(axes[-1], f"{limits_note(level, fits[0].name, 'confidence intervals')} Dashed: least squares.")
    if doubts:
        note(axes[-1], "Some limits are missing or unreliable. The summary at those quantiles says why.")
    if terms is None and len(known) > len(shown):
        note(axes[-1], f"The first {len(shown)} of {len(known)} coefficients; choose others with terms=.")
    return drawn_on(axes)
