"""Plots against a penalty, for a fit whose edf moves in steps and so would make a poor axis."""

from collections.abc import Callable
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._plots.drawing import paths
from formulasmooth._plots.drawing.canvas import LITERAL, Scale, legend, looks, name_axes, note, single
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._report.numbers import number
from formulasmooth._state.coefficients import CoefficientPath
from formulasmooth._state.regression import RegressionState

PENALTY = Scale("Penalty")


def _along_penalty(ax: Axes, state: RegressionState) -> None:
    """Mark the fit's own penalty, on an axis where the fits grow more complex to the right, as with edf."""
    penalty = state.statistics["penalty"]
    paths.mark_choice(ax, penalty, f"penalty = {number(penalty, 3)}, edf {state.edf:.1f}")
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel(PENALTY.name, **LITERAL)


def plot_path(path: Callable[[RegressionState], CoefficientPath], state: RegressionState, ax: Any) -> Any:
    """Each coefficient that ever leaves zero, times its column's standard deviation. R: ``plot.glmnet``."""
    estimates, _, spreads = path(state)
    scaled = (estimates * spreads).iloc[:, int(state.design.intercept) :]
    scaled, ax = scaled.loc[:, scaled.any().to_numpy()], single(ax)
    paths.coefficient_path(ax, scaled.index.to_numpy(), scaled.to_numpy(), list(scaled.columns))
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
    name_axes(ax, PENALTY, Scale(f"Cross-validated {loss}"))
    if error.max() > paths.FOCUS_RATIO * error[-1]:  # only overfitting is cut off, and never the null fit
        ax.set_ylim(0, paths.FOCUS_RATIO * error[-1])
    _along_penalty(ax, state)
    note(ax, "The band is one standard error on each side.")
    legend(ax)
    return ax
