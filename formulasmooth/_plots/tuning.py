"""Plots of a search: for a tuning value, along a penalty, among subsets, or for a power of the response."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._base import Error, Vector, listing
from formulasmooth._plots.drawing import Curve, drawn_on, legend, line, looks, name_axes, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, DASHES, GREY, GUIDE, LITERAL, Scale, finite_range
from formulasmooth._report import number
from formulasmooth._state import CoefficientPath, FitState, RegressionState

S = TypeVar("S", bound=FitState)
MOST_TRACED = 14  # coefficients of a path that get a colour and a name: two rounds of the colours
MOST_MARKED = 40  # with more candidates, their markers would hide the line
FOCUS_RATIO = 3  # a criterion is shown up to this multiple of its minimum
CRITERIA = {"auto": "automatic", "loocv": "leave-one-out", "gcv": "GCV"}
EDF = Scale("Effective degrees of freedom")
QUANTITIES = {
    "squared_bias": "squared bias",
    "variance": "variance",
    "train_error": "training error",
    "test_error": "test error",
}
SUBSET_SCORES = {
    "rss": "Residual sum of squares",
    "adj_r_squared": "Adjusted R-squared",
    "cp": "Mallows's Cp",
    "bic": "BIC",
}
WIDE_RATIO = 25  # over a wider range of edf, a linear axis would squeeze the smooth fits together


def _edf_axis(edf: Vector) -> Scale:
    low, high = finite_range(edf)
    return EDF._replace(log=(low, high)) if low > 0.5 and high > WIDE_RATIO * low else EDF


def _mark_choice(ax: Axes, x: float, label: str) -> None:
    """A vertical line at the complexity that was chosen."""
    ax.axvline(x, color=GREY, linewidth=1, linestyle=":", label=label, gid="choice")


def _mark_tuning(state: FitState, ax: Any) -> None:
    assert state.tuning
    values = np.atleast_1d(state.tuning.value).tolist()
    shown = ", ".join(str(value) if isinstance(value, int) else number(value, 3) for value in values)
    _mark_choice(ax, state.edf, f"{state.tuning.argument} = {shown}, edf {state.edf:.1f}")


def plot_tuning(state: FitState, ax: Any) -> Any:
    """Each criterion that the search recorded, against edf."""
    assert state.tuning
    argument, search = state.tuning.argument, state.tuning.tuned.search
    table = state.tuning.table(search) if search and state.tuning.from_data else pd.DataFrame()
    criteria = [key for key in CRITERIA if key in table and np.isfinite(table[key]).sum() > 1]
    if not criteria:
        fault = f'plot("tuning") shows a search, and the {argument} of this fit was not chosen by one.'
        raise Error(f'{fault} Use fit.update({argument}="loocv").plot("tuning").')
    table = table.sort_values("edf", kind="stable")
    ax, edf, joined = single(ax), table["edf"].to_numpy(), argument in table  # or they lie along no one path
    for key, look in zip(criteria, looks(len(criteria)), strict=True):
        marks = {"marker": look.marker, "markersize": 3.5} if len(edf) <= MOST_MARKED or not joined else {}
        curve = Curve(CRITERIA[key], edf, table[key].to_numpy())
        line(ax, curve, look if joined else look._replace(dashes=""), **marks)
    name_axes(ax, _edf_axis(edf), Scale(state.tuning.measure))
    low, high = finite_range(table[criteria].to_numpy())
    if 0 < FOCUS_RATIO * low < high:  # a criterion is so large near interpolation that its minimum looks flat
        ax.set_ylim(0.9 * low, FOCUS_RATIO * low)
    _mark_tuning(state, ax)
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
    _mark_tuning(state, ax)
    legend(ax, outside=True)
    return ax


def _along_penalty(ax: Any, state: FitState) -> None:
    """Mark a lasso's penalty. Its edf moves in steps, so the axis is the penalty, falling to the right."""
    penalty = state.statistics["penalty"]
    _mark_choice(ax, penalty, f"penalty = {number(penalty, 3)}, edf {state.edf:.1f}")
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("Penalty", **LITERAL)


def plot_lasso_path(path: Callable[[S], CoefficientPath], state: S, ax: Any) -> Any:
    """Each coefficient that ever leaves zero, times its column's standard deviation. R: ``plot.glmnet``."""
    estimates, _, spreads = path(state)
    scaled = (estimates * spreads).iloc[:, int(state.design.intercept) :]
    scaled, ax = scaled.loc[:, scaled.any().to_numpy()], single(ax)
    _coefficient_path(ax, scaled.index.to_numpy(), scaled)
    _along_penalty(ax, state)
    legend(ax, outside=True)
    return ax


def plot_validation(search: Callable[[S], pd.DataFrame], state: S, ax: Any) -> Any:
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


def plot_sweeps(sweeps: Sequence[pd.DataFrame], labels: Sequence[str | None], ax: Any) -> Any:
    """Squared bias and variance on the first Axes, and training and test error on the last."""
    needed = ["edf", *QUANTITIES]
    if not all(set(needed) <= set(table.columns) and len(table) for table in sweeps):
        raise Error(
            "overlay takes fits, or the tables that fs.bias_variance returns for a sweep, such as "
            f"fs.bias_variance(fit, truth, sigma, edf=[2, 4, 8]). Those have the columns {listing(needed)}."
        )
    axes = panels(ax, 1 if ax is not None and np.size(ax) == 1 else 2)
    parts = list(zip((axes[0], axes[0], axes[-1], axes[-1]), QUANTITIES, strict=True))
    for turn, (table, label) in enumerate(zip(sweeps, labels, strict=True)):
        sweep = {name: table[name].to_numpy(float) for name in needed}
        if label is None and len(sweeps) > 1:
            label = f"sweep {turn + 1}"
        order = np.argsort(sweep["edf"])
        prefix = f"{label}: " if label else ""
        for i, (ax, column) in enumerate(parts):
            # With several sweeps, the colour shows the sweep and the dashes show the quantity.
            look = looks(len(sweeps))[turn] if len(sweeps) > 1 else looks(len(parts))[i]
            dashes = DASHES[(3 - i) % (4 if len(axes) == 1 else 2)]
            curve = Curve(prefix + QUANTITIES[column], sweep["edf"][order], sweep[column][order])
            line(ax, curve, look._replace(dashes=dashes))
        best = np.argmin(np.nan_to_num(sweep["test_error"], nan=np.inf))
        axes[-1].plot(sweep["edf"][best], sweep["test_error"][best], "o", color=look.colour, gid="best")
        if len(sweeps) == 1:
            for ax in axes:
                _mark_choice(ax, sweep["edf"][best], f"least test error, edf {sweep['edf'][best]:.1f}")
    x = _edf_axis(np.concatenate([table["edf"].to_numpy(float) for table in sweeps]))
    for ax in axes:
        ax.set_ylim(bottom=0)
        name_axes(ax, x, Scale("Expected squared error"))
        legend(ax)
    return drawn_on(axes)


def plot_subsets(table: pd.DataFrame, signs: Mapping[str, int], ax: Any) -> Any:
    """A panel for each criterion. Times its sign, a criterion is least at its best model."""
    axes = panels(ax, len(SUBSET_SCORES))
    best = {name: (sign * table[name]).idxmin() for name, sign in signs.items() if table[name].notna().any()}
    if len(table) > 2 and all(best.values()):  # the model without terms would flatten the others
        table = table.iloc[1:]
    for each, (column, name) in zip(axes, SUBSET_SCORES.items(), strict=True):
        curve = Curve(None, table.index.to_numpy(), table[column].to_numpy())
        line(each, curve, looks(1)[0], marker="o", markersize=4)
        if column in best:
            _mark_choice(each, float(best[column]), f"best: size {best[column]}")
        name_axes(each, Scale("Number of terms", whole=True), Scale(name))
        legend(each)
    return axes


def power_profile(
    ax: Any, curve: pd.Series, response: str, power: float, limits: Any, cut: float, level: float
) -> Any:
    """The curve, with the powers whose log-likelihood is above ``cut`` shaded."""
    ax = single(ax)
    ax.plot(curve.index, curve.to_numpy(), color=COLOURS[0])
    ax.axhline(cut, **GUIDE)
    ax.axvline(power, color=COLOURS[1], linewidth=1, label=f"power {power:.2f}")
    shown = f"{100 * level:g}% limits, {limits[0]:.2f} to {limits[1]:.2f}"
    ends = np.clip(limits, curve.index[0], curve.index[-1])
    ax.axvspan(*ends, color=COLOURS[1], alpha=0.15, linewidth=0, label=shown)
    name_axes(ax, Scale(f"Power of {response} (0 is the log)"), Scale("Profile log-likelihood"))
    legend(ax)
    return ax
