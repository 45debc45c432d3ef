"""How a fit changes with its complexity: criteria, errors and coefficients against effective df."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._plots.canvas import (
    COLOURS,
    DASHES,
    GREY,
    GUIDE,
    Look,
    Scale,
    finite_range,
    looks,
    name_axes,
    note,
)
from formulasmooth._plots.curves import Curve, line

EDF = Scale("Effective degrees of freedom")
MOST_TRACED = 14  # coefficients of a path that get a colour and a name


def _log_if_wide(ax: Axes, x: Vector) -> None:
    low, high = finite_range(x)
    if low > 0.5 and high > 25 * low:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 2000 * low else (1,)))
        ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())


def errors(
    ax: Axes, x: Scale, at: Vector, series: Mapping[str, Vector], name: str, joined: bool = True
) -> None:
    """A line for each kind of error. Candidates that do not lie along one path stay unjoined."""
    order = np.argsort(at, kind="stable")
    for (label, values), look in zip(series.items(), looks(len(series)), strict=True):
        marks: dict[str, Any] = (
            {"marker": look.marker, "markersize": 3.5} if len(at) <= 40 or not joined else {}
        )
        line(
            ax, Curve(label, at[order], values[order]), look if joined else look._replace(dashes=""), **marks
        )
    _log_if_wide(ax, at)
    name_axes(ax, x, Scale(name))


def mark_choice(ax: Axes, x: float, label: str) -> None:
    """A vertical line at the complexity that was chosen."""
    ax.axvline(x, color=GREY, linewidth=1, linestyle=":", label=label, gid="choice")


def focus_on_minimum(ax: Axes, values: Vector) -> None:
    """A criterion soars where the fit nearly interpolates, which would flatten its minimum."""
    low, high = finite_range(values)
    if 0 < 3 * low < high:
        ax.set_ylim(0.9 * low, 3 * low)


def coefficient_path(ax: Axes, edf: Vector, coefficients: Matrix, names: Sequence[str]) -> None:
    """A line for each column of ``coefficients``. Of many, the largest are named and the rest are grey."""
    ranked = np.argsort(-np.abs(coefficients).max(axis=0), kind="stable")
    named, rest = np.sort(ranked[:MOST_TRACED]), ranked[MOST_TRACED:]
    ax.axhline(0, **GUIDE)
    if len(rest):
        ax.plot(edf, coefficients[:, rest], color="0.7", linewidth=0.8, gid="curve")
        note(ax, f"Grey: the {len(rest):,} smallest of {len(names):,} coefficients.")
    for i, j in enumerate(named):
        turn, colour = divmod(i, len(COLOURS))
        look = Look(COLOURS[colour], dashes=DASHES[turn])
        line(ax, Curve(names[j], edf, coefficients[:, j]), look)
    name_axes(ax, EDF, Scale("Coefficient of the standardised column"))
