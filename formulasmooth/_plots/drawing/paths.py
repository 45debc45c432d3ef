"""How a fit changes with its complexity: criteria, errors and coefficients against effective df."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._plots.drawing.canvas import (
    DASHES,
    GREY,
    GUIDE,
    Scale,
    finite_range,
    legend,
    looks,
    name_axes,
    note,
)
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._plots.drawing.ticks import log_ticks

EDF = Scale("Effective degrees of freedom")
QUANTITIES = {
    "squared_bias": "squared bias",
    "variance": "variance",
    "train_error": "training error",
    "test_error": "test error",
}
MOST_TRACED = 14  # coefficients of a path that get a colour and a name: two rounds of the colours
MOST_MARKED = 40  # with more candidates, their markers would hide the line
WIDE_RATIO = 25  # over a wider range of edf, a linear axis would squeeze the smooth fits together
FOCUS_RATIO = 3  # a criterion is shown up to this multiple of its minimum


def _log_if_wide(ax: Axes, x: Vector) -> None:
    low, high = finite_range(x)
    if low > 0.5 and high > WIDE_RATIO * low:
        ax.set_xscale("log")
        log_ticks(ax.xaxis, low, high, ax.bbox.width / ax.figure.dpi)


def errors(ax: Axes, edf: Vector, series: Mapping[str, Vector], name: str, joined: bool) -> None:
    """A line for each kind of error. Candidates that do not lie along one path stay unjoined."""
    order = np.argsort(edf, kind="stable")
    marked = len(edf) <= MOST_MARKED or not joined
    for (label, values), look in zip(series.items(), looks(len(series)), strict=True):
        marks = {"marker": look.marker, "markersize": 3.5} if marked else {}
        curve = Curve(label, edf[order], values[order])
        line(ax, curve, look if joined else look._replace(dashes=""), **marks)
    _log_if_wide(ax, edf)
    name_axes(ax, EDF, Scale(name))


def mark_choice(ax: Axes, x: float, label: str) -> None:
    """A vertical line at the complexity that was chosen."""
    ax.axvline(x, color=GREY, linewidth=1, linestyle=":", label=label, gid="choice")


def focus_on_minimum(ax: Axes, values: Vector) -> None:
    """Limit the y axis, because a criterion is so large near interpolation that its minimum looks flat."""
    low, high = finite_range(values)
    if 0 < FOCUS_RATIO * low < high:
        ax.set_ylim(0.9 * low, FOCUS_RATIO * low)


def coefficient_path(ax: Axes, edf: Vector, coefficients: Matrix, names: Sequence[str]) -> None:
    """A line for each column of ``coefficients``. Of many, the largest are named and the rest are grey."""
    ranked = np.argsort(-np.abs(coefficients).max(axis=0), kind="stable")
    named, rest = np.sort(ranked[:MOST_TRACED]), ranked[MOST_TRACED:]
    ax.axhline(0, **GUIDE)
    if len(rest):
        ax.plot(edf, coefficients[:, rest], color="0.7", linewidth=0.8, gid="curve")
        note(ax, f"Grey: the {len(rest):,} smallest of {len(names):,} coefficients.")
    for j, look in zip(named, looks(len(named)), strict=True):
        line(ax, Curve(names[j], edf, coefficients[:, j]), look)
    name_axes(ax, EDF, Scale("Coefficient of the standardised column"))


def trade_off(axes: Sequence[Axes], sweeps: Sequence[Mapping[str, Vector]], labels: Sequence[str]) -> None:
    """Squared bias and variance on the first Axes, and training and test error on the last."""
    parts = list(zip((axes[0], axes[0], axes[-1], axes[-1]), QUANTITIES, strict=True))
    for number, (sweep, label) in enumerate(zip(sweeps, labels, strict=True)):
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
        _log_if_wide(ax, np.concatenate([sweep["edf"] for sweep in sweeps]))
        ax.set_ylim(bottom=0)
        name_axes(ax, EDF, Scale("Expected squared error"))
        legend(ax)
