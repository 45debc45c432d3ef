"""The tables of a search as curves: errors against effective df, best subsets, and a profile likelihood."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from formulasmooth._base import Error, Vector, listing
from formulasmooth._plots.drawing.canvas import drawn_on, legend, panels, single
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._plots.drawing.looks import COLOURS, DASHES, GREY, GUIDE, looks
from formulasmooth._plots.drawing.scales import Scale, finite_range, log_ticks, name_axes

EDF = Scale("Effective degrees of freedom")
QUANTITIES = {
    "squared_bias": "squared bias",
    "variance": "variance",
    "train_error": "training error",
    "test_error": "test error",
}
NAMES = {
    "rss": "Residual sum of squares",
    "adj_r_squared": "Adjusted R-squared",
    "cp": "Mallows's Cp",
    "bic": "BIC",
}
WIDE_RATIO = 25  # over a wider range of edf, a linear axis would squeeze the smooth fits together


def log_if_wide(ax: Axes, x: Vector) -> None:
    low, high = finite_range(x)
    if low > 0.5 and high > WIDE_RATIO * low:
        ax.set_xscale("log")
        log_ticks(ax.xaxis, low, high, ax.bbox.width / ax.figure.dpi)


def mark_choice(ax: Axes, x: float, label: str) -> None:
    """A vertical line at the complexity that was chosen."""
    ax.axvline(x, color=GREY, linewidth=1, linestyle=":", label=label, gid="choice")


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
    for number, (table, label) in enumerate(zip(sweeps, labels, strict=True)):
        sweep = {name: table[name].to_numpy(float) for name in needed}
        if label is None and len(sweeps) > 1:
            label = f"sweep {number + 1}"
        order = np.argsort(sweep["edf"])
        prefix = f"{label}: " if label else ""
        for i, (ax, column) in enumerate(parts):
            # With several sweeps, the colour shows the sweep and the dashes show the quantity.
            look = looks(len(sweeps))[number] if len(sweeps) > 1 else looks(len(parts))[i]
            dashes = DASHES[(3 - i) % (4 if len(axes) == 1 else 2)]
            curve = Curve(prefix + QUANTITIES[column], sweep["edf"][order], sweep[column][order])
            line(ax, curve, look._replace(dashes=dashes))
        best = np.argmin(np.nan_to_num(sweep["test_error"], nan=np.inf))
        axes[-1].plot(sweep["edf"][best], sweep["test_error"][best], "o", color=look.colour, gid="best")
        if len(sweeps) == 1:
            for ax in axes:
                mark_choice(ax, sweep["edf"][best], f"least test error, edf {sweep['edf'][best]:.1f}")
    for ax in axes:
        log_if_wide(ax, np.concatenate([table["edf"].to_numpy(float) for table in sweeps]))
        ax.set_ylim(bottom=0)
        name_axes(ax, EDF, Scale("Expected squared error"))
        legend(ax)
    return drawn_on(axes)


def plot_subsets(table: pd.DataFrame, signs: Mapping[str, int], ax: Any) -> Any:
    """A panel for each criterion. Times its sign, a criterion is least at its best model."""
    axes = panels(ax, len(NAMES))
    best = {name: (sign * table[name]).idxmin() for name, sign in signs.items() if table[name].notna().any()}
    if len(table) > 2 and all(best.values()):  # the model without terms would flatten the others
        table = table.iloc[1:]
    for each, (column, name) in zip(axes, NAMES.items(), strict=True):
        curve = Curve(None, table.index.to_numpy(), table[column].to_numpy())
        line(each, curve, looks(1)[0], marker="o", markersize=4)
        if column in best:
            mark_choice(each, float(best[column]), f"best: size {best[column]}")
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
