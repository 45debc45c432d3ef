"""The autocorrelations of a fit's residuals. R: ``acf``, ``nlme::ACF``."""

import math
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from formulasmooth._base.errors import Error, whole
from formulasmooth._numerics.correlations import Series
from formulasmooth._plots.drawing.canvas import legend, note, single
from formulasmooth._plots.drawing.looks import COLOURS, GREY, GUIDE, MARKERS
from formulasmooth._plots.drawing.scales import Scale, name_axes
from formulasmooth._state.correlated import normalised, series_of
from formulasmooth._state.regression import RegressionState


def plot_autocorrelation(
    state: RegressionState, ax: Any, *, x: Any = None, by: Any = None, lags: int | None = None
) -> Any:
    """Within the series ``by``, in the order of ``x``. By default they are the fit's, or else the rows."""
    source, rows = state.source.collect(), state.rows
    series, drawn = Series(np.zeros(state.n, dtype=np.intp), np.zeros(state.n)), {"Pearson": rows.pearson}
    if state.design.parsed.series:
        series, drawn["normalised"] = series_of(state), normalised(rows)
    codes = series.codes if by is None else source.groups("by", by)[0]
    series = Series(codes, series.times if x is None else source.per_row("x", x).rank().to_numpy())
    most = int(10 * math.log10(state.n)) if lags is None else whole("lags", lags)
    if not (pairs := [series.pairs(lag) for lag in range(1, min(most + 1, series.sizes.max()))]):
        raise Error("Each series has one row, so there are no autocorrelations. Give a coarser by=.")
    ax, places = single(ax), np.arange(1, len(pairs) + 1)
    for j, (name, values) in enumerate(drawn.items()):
        heights = [np.mean(values[a] * values[b]) / (np.mean(values**2) or math.nan) for a, b in pairs]
        at = places + 0.2 * (j - (len(drawn) - 1) / 2)
        ax.vlines(at, 0, heights, color=COLOURS[j], linewidth=1)
        ax.plot(at, heights, MARKERS[j], color=COLOURS[j], markersize=4, label=f"{name} residuals")
    limits = ndtri(0.975) / np.sqrt([len(a) for a, _ in pairs])
    for sign in 1, -1:
        ax.stairs(sign * limits, np.arange(len(pairs) + 1) + 0.5, baseline=None, **GUIDE)
    ax.axhline(0, color=GREY, linewidth=0.8)
    name_axes(ax, Scale("Lag, in rows of a series"), Scale("Autocorrelation"))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.margins(y=0.25)  # room for the legend
    legend(ax)
    note(ax, "Dotted: 95% limits for independent errors.")
    return ax
