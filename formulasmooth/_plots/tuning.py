"""Plots of the search for a tuning value, and of the coefficients along a penalty."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector
from formulasmooth._plots.drawing.canvas import legend, note, single
from formulasmooth._plots.drawing.criteria import EDF, log_if_wide, mark_choice
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._plots.drawing.looks import GUIDE, looks
from formulasmooth._plots.drawing.scales import LITERAL, Scale, finite_range, name_axes
from formulasmooth._report import number
from formulasmooth._state import CoefficientPath, FitState
from formulasmooth._state.regression import RegressionState

MOST_TRACED = 14  # coefficients of a path that get a colour and a name: two rounds of the colours
MOST_MARKED = 40  # with more candidates, their markers would hide the line
FOCUS_RATIO = 3  # a criterion is shown up to this multiple of its minimum
CRITERIA = {"auto": "automatic", "loocv": "leave-one-out", "gcv": "GCV"}


def _mark_choice(state: FitState, ax: Any) -> None:
    assert state.tuning
    values = np.atleast_1d(state.tuning.value).tolist()
    shown = ", ".join(str(value) if isinstance(value, int) else number(value, 3) for value in values)
    mark_choice(ax, state.edf, f"{state.tuning.argument} = {shown}, edf {state.edf:.1f}")


def plot_tuning(state: FitState, ax: Any) -> Any:
    """Each criterion that the search recorded, against edf."""
    assert state.tuning
    argument, search = state.tuning.argument, state.tuning.tuned.search
    table = state.tuning.table(search) if search and state.tuning.from_data else pd.DataFrame()
    series = {name: table[key].to_numpy() for key, name in CRITERIA.items() if key in table}
    series = {name: scores for name, scores in series.items() if np.isfinite(scores).sum() > 1}
    if not series:
        raise Error(
            f'plot("tuning") shows a search, and the {argument} of this fit was not chosen by one. '
            f'Use fit.update({argument}="loocv").plot("tuning").'
        )
    ax, edf, joined = single(ax), table["edf"].to_numpy(), argument in table  # or they lie along no one path
    order = np.argsort(edf, kind="stable")
    for (name, scores), look in zip(series.items(), looks(len(series)), strict=True):
        marks = {"marker": look.marker, "markersize": 3.5} if len(edf) <= MOST_MARKED or not joined else {}
        curve = Curve(name, edf[order], scores[order])
        line(ax, curve, look if joined else look._replace(dashes=""), **marks)
    log_if_wide(ax, edf)
    name_axes(ax, EDF, Scale(state.tuning.measure))
    low, high = finite_range(np.concatenate(list(series.values())))
    if 0 < FOCUS_RATIO * low < high:  # a criterion is so large near interpolation that its minimum looks flat
        ax.set_ylim(0.9 * low, FOCUS_RATIO * low)
    _mark_choice(state, ax)
    legend(ax)
    return ax


def _coefficient_path(ax: Any, x: Vector, scaled: pd.DataFrame) -> None:
    """A line for each column. Of many, the largest are named and the rest are grey."""
    coefficients = scaled.to_numpy()
    ranked = np.argsort(-np.abs(coefficients).max(axis=0), kind="stable")
    named, rest = np.sort(ranked[:MOST_TRACED]), ranked[MOST_TRACED:]
    ax.axhline(0, **GUIDE)
    if len(rest):
        ax.plot(x, coefficients[:, rest], color="0.7", linewidth=0.8, gid="curve")
        note(ax, f"Grey: the {len(rest):,} smallest of {len(ranked):,} coefficients.")
    for j, look in zip(named, looks(len(named)), strict=True):
        line(ax, Curve(scaled.columns[j], x, coefficients[:, j]), look)
    name_axes(ax, EDF, Scale("Coefficient of the standardised column"))


def plot_ridge_path(state: RegressionState, ax: Any) -> Any:
    """The coefficients as they shrink, each times its column's standard deviation so that sizes compare."""
    estimates, edf, sd = state.workings.own()
    path = (estimates * sd).iloc[:, int(state.design.intercept) :].dropna(axis=1, how="all")
    if path.empty:
        raise Error(f"{state.call.formula!r} has no coefficient that ridge shrinks, so it has no path.")
    ax, penalised = single(ax), path.index > 0
    _coefficient_path(ax, edf[penalised], path[penalised])
    _mark_choice(state, ax)
    legend(ax, outside=True)
    return ax


def _along_penalty(ax: Any, state: RegressionState) -> None:
    """Mark a lasso's penalty. Its edf moves in steps, so the axis is the penalty, falling to the right."""
    penalty = state.statistics["penalty"]
    mark_choice(ax, penalty, f"penalty = {number(penalty, 3)}, edf {state.edf:.1f}")
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("Penalty", **LITERAL)


def plot_lasso_path(
    path: Callable[[RegressionState], CoefficientPath], state: RegressionState, ax: Any
) -> Any:
    """Each coefficient that ever leaves zero, times its column's standard deviation. R: ``plot.glmnet``."""
    estimates, _, spreads = path(state)
    scaled = (estimates * spreads).iloc[:, int(state.design.intercept) :]
    scaled, ax = scaled.loc[:, scaled.any().to_numpy()], single(ax)
    _coefficient_path(ax, scaled.index.to_numpy(), scaled)
    _along_penalty(ax, state)
    legend(ax, outside=True)
    return ax


def plot_validation(
    search: Callable[[RegressionState], pd.DataFrame], state: RegressionState, ax: Any
) -> Any:
    """The cross-validated error, with one standard error on each side. R: ``plot.cv.glmnet``."""
    table, ax = search(state), single(ax)
    x, error, spread = (table[name].to_numpy() for name in ("penalty", "cv", "std_error"))
    line(ax, Curve(None, x, error, error - spread, error + spread), looks(1)[0])
    loss = "mean squared error" if state.method.additive_errors else "mean deviance"
    name_axes(ax, Scale("Penalty"), Scale(f"Cross-validated {loss}"))
    if error.max() > FOCUS_RATIO * error[-1]:  # only overfitting is cut off, and never the null fit
        ax.set_ylim(0, FOCUS_RATIO * error[-1])
    _along_penalty(ax, state)
    note(ax, "The band is one standard error on each side.")
    legend(ax)
    return ax
