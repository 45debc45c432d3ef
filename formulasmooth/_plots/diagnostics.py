"""The residual plots of R's ``plot.lm`` and ``acf``."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from formulasmooth._base import Error, Positions, Undefined, Vector, whole
from formulasmooth._numerics import Series
from formulasmooth._plots.columns import Columns, response_name
from formulasmooth._plots.drawing import Cloud, drawn_on, legend, name_axes, note, panels, single
from formulasmooth._plots.drawing.canvas import COLOURS, GREY, GUIDE, MARKERS, REFERENCE, Scale, title
from formulasmooth._plots.drawing.curves import MOST_POINTS, evenly_spaced, jitter, label_rows, scatter
from formulasmooth._plots.fitted import ROW_ORDER
from formulasmooth._report import counted, largest
from formulasmooth._smoothing.influence import rstandard
from formulasmooth._state import RegressionState, normalised, quantile_residuals, series_of

TREND_BINS = 200  # the means of this many bins give the same trend, to the eye, as all the rows
FEW_VALUES = 6  # with no more distinct x than this, the trend joins their means
SAME_X = 1e-9  # fitted values closer than this share of their range differ only by rounding
EQUAL_HATS = 1e-6  # hat values this close, relative to their mean, come from a balanced design
TAIL = 1000  # a large Q-Q plot draws this many rows in full at each end, where departures show
MOST_CELLS = 24  # of a balanced design along one axis; more would be too narrow to label
COOKS_CONTOURS = (0.5, 1.0)  # as in R


def trend(x: Vector, y: Vector, robust: bool) -> tuple[Vector, Vector]:
    """R's ``lowess``. Large data are first averaged in bins, and a few distinct x give their means."""
    from statsmodels.nonparametric.smoothers_lowess import lowess

    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    if len(x) < 3:
        return x[:0], y[:0]
    unit = SAME_X * (np.ptp(x) or 1.0)
    ranked = np.sort(x)
    distinct = ranked[np.diff(ranked, prepend=-np.inf) > unit]
    few = len(distinct) <= FEW_VALUES
    if few or len(x) > MOST_POINTS:
        edges = distinct if few else ranked[evenly_spaced(len(x), TREND_BINS + 1)[:-1]]
        bins = np.searchsorted(edges - unit, x, side="right") - 1
        counts = np.bincount(bins)
        x, y = (np.bincount(bins, values)[counts > 0] / counts[counts > 0] for values in (x, y))
        if few:
            return x, y
        robust = False
    with np.errstate(all="ignore"):
        smooth = lowess(y, x, frac=2 / 3, it=3 if robust else 0, delta=0.01 * np.ptp(x))
    return smooth[:, 0], smooth[:, 1]


def _extremes(size: Vector, above: float = -np.inf) -> Positions:
    return np.array([i for i, _ in largest(range(len(size)), size, above)], dtype=np.intp)


def label_largest(ax: Axes, labels: Any, x: Vector, y: Vector, size: Vector, above: float = -np.inf) -> None:
    rows = _extremes(size, above)
    label_rows(ax, x, y, rows, [str(labels[i]) for i in rows])


def _cells(state: RegressionState) -> tuple[Scale, Vector]:
    """Each row's combination of the first factors, as many as there is room for, or else its number."""
    columns = Columns(state)
    for count in range(len(columns.discrete), 0, -1):
        groups = columns.groups(columns.discrete[:count])
        if len(groups.labels) <= MOST_CELLS or count == 1:
            return Scale(groups.heading, groups.labels), groups.codes.astype(float)
    return ROW_ORDER, np.arange(1.0, state.n + 1)


class Diagnostics:
    """The four panels of one fit. A glm has several kinds of residual; otherwise they coincide."""

    def __init__(self, state: RegressionState) -> None:
        rows, statistics, family = state.rows, state.statistics, state.family
        self.state, self.rows, self.labels = state, rows, rows.source.index
        self.glm = not state.method.additive_errors
        self.standard = self.standard_pearson = statistics.rstandard(rows)
        if self.glm:
            self.standard_pearson = rstandard(rows.pearson, rows.hat, rows.hat, statistics.scale)
        self.fitted_scale = Scale("Linear predictor" if self.glm else f"Fitted {response_name(state)}")
        self.quantile: Vector | None = None  # for a discrete response, whose other residuals lie in bands
        if not family.impossible(np.zeros(1))[0] and family.least == 0:  # the distribution has jumps
            with suppress(Undefined):
                self.quantile = quantile_residuals(state)(rows)

    def _quantile_or(self, values: Vector, name: str) -> tuple[Vector, str]:
        return (values, name) if self.quantile is None else (self.quantile, "Quantile residuals")

    def _standard_name(self, kind: str) -> str:
        return f"Standardised {kind} residuals" if self.glm else "Standardised residuals"

    def _with_trend(self, ax: Axes, x: Vector, y: Vector) -> None:
        scatter(ax, Cloud(x, y))
        ax.plot(*trend(x, y, robust=not self.glm), color=COLOURS[1], linewidth=1.5, gid="trend")
        ax.margins(y=0.08)

    def against_fitted(self, ax: Axes) -> None:
        """Residuals against fitted values, where a curve shows a missing term."""
        plain = "Weighted residuals" if self.state.source.tally.weighted else "Residuals"
        y, name = self._quantile_or(self.rows.pearson, "Pearson residuals" if self.glm else plain)
        self._with_trend(ax, self.rows.linear_predictor, y)
        ax.axhline(0, **GUIDE)
        title(ax, "Residuals vs fitted")
        name_axes(ax, self.fitted_scale, Scale(name))
        label_largest(ax, self.labels, self.rows.linear_predictor, y, np.abs(y))

    def quantiles(self, ax: Axes) -> None:
        """Residuals against normal quantiles, or the sizes of deviance residuals against half-normal ones."""
        values, name = self._quantile_or(self.standard, self._standard_name("deviance"))
        half = self.glm and self.quantile is None
        values = np.abs(values) if half else values
        ordered = np.sort(values[np.isfinite(values)])
        n = len(ordered)

        def normal(p: Any) -> Any:
            return ndtri((1 + p) / 2 if half else p)

        def expected(ranks: Positions) -> Vector:
            offset = 3 / 8 if n <= 10 else 1 / 2  # R: ppoints
            return normal((ranks + 1 - offset) / (n + 1 - 2 * offset))

        ranks = np.arange(n)
        if n > MOST_POINTS:
            ranks = np.unique(np.r_[:TAIL, evenly_spaced(n, MOST_POINTS - 2 * TAIL), n - TAIL : n])
            note(ax, f"{n:,} rows: both tails in full, thinned between.")
        scatter(ax, Cloud(expected(ranks), ordered[ranks]))
        ax.margins(0.08)
        if n > 1:
            quartiles = np.array([0.25, 0.75])
            u = normal(quartiles)
            v = np.quantile(ordered, quartiles) if self.quantile is None else u  # these have a known scale
            ax.axline(*zip(u, v, strict=True), **REFERENCE, gid="quartiles")
        title(ax, "Q-Q residuals")
        x_name = f"{'Half-normal' if half else 'Normal'} quantiles"
        name_axes(ax, Scale(x_name), Scale(f"|{name}|" if half else name))
        top = _extremes(np.abs(values))
        at = expected(np.searchsorted(ordered, values[top]))
        x, y = np.r_[at, expected(ranks)], np.r_[values[top], ordered[ranks]]
        label_rows(ax, x, y, np.arange(len(top)), [str(self.labels[i]) for i in top])

    def scale_location(self, ax: Axes) -> None:
        """The residuals' size against fitted values, where a slope shows unequal variances."""
        values, name = self._quantile_or(self.standard_pearson, self._standard_name("Pearson"))
        size = np.sqrt(np.abs(values))
        self._with_trend(ax, self.rows.linear_predictor, size)
        ax.set_ylim(bottom=0)
        title(ax, "Scale-location")
        name_axes(ax, self.fitted_scale, Scale(f"√|{name}|"))
        label_largest(ax, self.labels, self.rows.linear_predictor, size, size)

    def _against_cells(self, ax: Axes) -> None:
        """Standardised residuals in each cell of a balanced design, where leverage would be one stripe."""
        (scale, x), y = _cells(self.state), self.standard_pearson
        if scale.levels is not None:
            x = x + jitter(len(x), 0.15)
            ax.set_xlim(-0.6, len(scale.levels) - 0.4)
        scatter(ax, Cloud(x, y))
        ax.margins(y=0.08)
        ax.axhline(0, **GUIDE)
        title(ax, "Residuals vs factor levels" if scale.levels else "Residuals vs row")
        name_axes(ax, scale, Scale(self._standard_name("Pearson")))
        note(ax, f"Every row has leverage {self.rows.hat[0]:.3g}.")
        label_largest(ax, self.labels, x, y, np.abs(y))

    def against_leverage(self, ax: Axes) -> None:
        """Standardised residuals against hat values, with contours of Cook's distance."""
        state, hat, y = self.state, self.rows.hat, self.standard_pearson
        known = np.isfinite(y)
        if np.ptp(hat) <= EQUAL_HATS * hat.mean() and known.all():
            self._against_cells(ax)
            return
        self._with_trend(ax, hat, y)
        ax.axhline(0, **GUIDE)
        right = 1.06 * (np.max(hat, where=known, initial=0) or 1)
        ax.set(xlim=(np.min(hat, where=known, initial=0), right), ylim=ax.get_ylim())
        bottom, top = ax.get_ylim()
        grid = np.linspace(0, min(right, 1), 201)[1:]
        for level in COOKS_CONTOURS:
            edge = np.sqrt(level * state.edf * (1 - grid) / grid)
            for side in (edge, -edge):
                ax.plot(grid, side, color=GREY, linewidth=0.8, linestyle="--", gid="cook")
                if bottom < side[-1] < top:
                    beside: dict[str, Any] = {"textcoords": "offset points", "va": "center", "color": GREY}
                    ax.annotate(f"{level:g}", (right, side[-1]), (3, 0), fontsize="x-small", **beside)
        title(ax, "Residuals vs leverage")
        name_axes(ax, Scale("Leverage"), Scale(self._standard_name("Pearson")))
        inside = edge[-1] * np.sqrt(COOKS_CONTOURS[0] / COOKS_CONTOURS[-1]) < max(top, -bottom)
        # Unless the fit is a projection, a residual's variance is only about 1 - h.
        dashes = f"Dashes: Cook's distance {'' if state.method.unpenalised else 'about '}0.5 and 1."
        note(ax, dashes if inside else "Cook's distance 0.5 lies outside the plot.")
        if not known.all():
            note(ax, f"Not shown: {counted(int((~known).sum()), 'row')} with no standardised residual.")
        cooks = state.statistics.cooks_distance(self.rows)
        label_largest(ax, self.labels, hat, y, np.where(known, cooks, np.nan))


PANELS = {
    "residuals": Diagnostics.against_fitted,
    "qq": Diagnostics.quantiles,
    "scale": Diagnostics.scale_location,
    "influence": Diagnostics.against_leverage,
}


def plot_diagnostics(kinds: Sequence[str], state: RegressionState, ax: Any) -> Any:
    axes, diagnostics = panels(ax, len(kinds)) if len(kinds) > 1 else [single(ax)], Diagnostics(state)
    for each, kind in zip(axes, kinds, strict=True):
        PANELS[kind](diagnostics, each)
    return drawn_on(axes)


def plot_autocorrelation(
    state: RegressionState, ax: Any, *, x: Any = None, by: Any = None, lags: int | None = None
) -> Any:
    """Within the series ``by``, in the order of ``x``. By default they are the fit's, or else the rows."""
    source, rows = state.source.collect(), state.rows
    series, drawn = Series(np.zeros(state.n, dtype=np.intp)), {"Pearson": rows.pearson}
    if state.method.correlated:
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
