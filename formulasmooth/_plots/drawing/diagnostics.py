"""The residual plots of R's ``plot.lm``, and the plot of hat values."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from formulasmooth._base.arrays import Positions, Vector
from formulasmooth._plots.drawing.canvas import (
    COLOURS,
    GREY,
    GUIDE,
    Scale,
    legend,
    name_axes,
    note,
    scale_axes,
    title,
)
from formulasmooth._plots.drawing.points import MOST_POINTS, evenly_spaced, jitter, label_rows, scatter
from formulasmooth._report.leverage import largest
from formulasmooth._report.numbers import counted

TREND_BINS = 200  # the means of this many bins give the same trend, to the eye, as all the rows
FEW_VALUES = 6  # with no more distinct x than this, the trend joins their means
SAME_X = 1e-9  # fitted values closer than this share of their range differ only by rounding
SAME_HAT = 1e-10  # a hat value within this relative distance of the cut-off passes it only by rounding
EQUAL_HATS = 1e-6  # hat values this close, relative to their mean, come from a balanced design
TAIL = 1000  # a large Q-Q plot draws this many rows in full at each end, where departures show
MOST_STEMS = 500  # more stems would merge into a block
QUANTILE = "Quantile residuals"
COOKS_CONTOURS = (0.5, 1.0)  # as in R


class Residuals(NamedTuple):
    """What the panels show of each row. A glm has several kinds of residual; otherwise they coincide."""

    labels: Any
    fitted: Vector
    raw: Vector  # Pearson residuals: for least squares, each residual times the root of its weight
    standard: Vector
    standard_pearson: Vector
    hat: Vector
    cooks: Vector
    edf: float
    fitted_name: str
    raw_name: str
    projection: bool  # if not, a residual's variance is only about 1 - h, and Cook's contours are approximate
    cells: Callable[[], tuple[Scale, Vector]]  # each row's combination of levels, or else its number
    glm: bool = False
    quantile: Vector | None = None  # for a discrete response, whose other residuals lie in bands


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


def _label(ax: Axes, labels: Any, x: Vector, y: Vector, rows: Positions) -> None:
    label_rows(ax, x, y, rows, [str(labels[i]) for i in rows])


def _with_trend(ax: Axes, x: Vector, y: Vector, robust: bool) -> None:
    scatter(ax, x, y)
    ax.plot(*trend(x, y, robust), color=COLOURS[1], linewidth=1.5, gid="trend")
    ax.margins(y=0.08)


def _standard_name(rows: Residuals, kind: str) -> str:
    return f"Standardised {kind} residuals" if rows.glm else "Standardised residuals"


def against_fitted(ax: Axes, rows: Residuals) -> None:
    """Residuals against fitted values, where a curve shows a missing term."""
    y, name = (rows.raw, rows.raw_name) if rows.quantile is None else (rows.quantile, QUANTILE)
    _with_trend(ax, rows.fitted, y, not rows.glm)
    ax.axhline(0, **GUIDE)
    title(ax, "Residuals vs fitted")
    name_axes(ax, Scale(rows.fitted_name), Scale(name))
    _label(ax, rows.labels, rows.fitted, y, _extremes(np.abs(y)))


def quantiles(ax: Axes, rows: Residuals) -> None:
    """Residuals against normal quantiles or, for deviance residuals, their sizes against half-normal ones."""
    values, name, half = rows.standard, _standard_name(rows, "deviance"), rows.glm
    if rows.quantile is not None:
        values, name, half = rows.quantile, QUANTILE, False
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
    scatter(ax, expected(ranks), ordered[ranks])
    ax.margins(0.08)
    if n > 1:
        quartiles = np.array([0.25, 0.75])
        u = normal(quartiles)
        v = np.quantile(ordered, quartiles) if rows.quantile is None else u  # these have a known scale
        ax.axline(
            (u[0], v[0]), (u[1], v[1]), color=COLOURS[1], linewidth=1.2, linestyle="--", gid="quartiles"
        )
    title(ax, "Q-Q residuals")
    x_name = f"{'Half-normal' if half else 'Normal'} quantiles"
    name_axes(ax, Scale(x_name), Scale(f"|{name}|" if half else name))
    top = _extremes(np.abs(values))
    at = expected(np.searchsorted(ordered, values[top]))
    x, y = np.r_[at, expected(ranks)], np.r_[values[top], ordered[ranks]]
    label_rows(ax, x, y, np.arange(len(top)), [str(rows.labels[i]) for i in top])


def scale_location(ax: Axes, rows: Residuals) -> None:
    """The residuals' size against fitted values, where a slope shows unequal variances."""
    name = _standard_name(rows, "Pearson") if rows.quantile is None else QUANTILE
    size = np.sqrt(np.abs(rows.standard_pearson if rows.quantile is None else rows.quantile))
    _with_trend(ax, rows.fitted, size, not rows.glm)
    ax.set_ylim(bottom=0)
    title(ax, "Scale-location")
    name_axes(ax, Scale(rows.fitted_name), Scale(f"√|{name}|"))
    _label(ax, rows.labels, rows.fitted, size, _extremes(size))


def _against_cells(ax: Axes, rows: Residuals) -> None:
    """Standardised residuals in each cell of a balanced design, where leverage would be one stripe."""
    (scale, x), y = rows.cells(), rows.standard_pearson
    if scale.levels is not None:
        x = x + jitter(len(x), 0.15)
        ax.set_xlim(-0.6, len(scale.levels) - 0.4)
    scatter(ax, x, y)
    ax.margins(y=0.08)
    ax.axhline(0, **GUIDE)
    title(ax, "Residuals vs factor levels" if scale.levels else "Residuals vs row")
    name_axes(ax, scale, Scale(_standard_name(rows, "Pearson")))
    note(ax, f"Every row has leverage {rows.hat[0]:.3g}.")
    _label(ax, rows.labels, x, y, _extremes(np.abs(y)))


def against_leverage(ax: Axes, rows: Residuals) -> None:
    """Standardised residuals against hat values, with contours of Cook's distance."""
    y = rows.standard_pearson
    if np.ptp(rows.hat) <= EQUAL_HATS * rows.hat.mean() and np.isfinite(y).all():
        _against_cells(ax, rows)
        return
    _with_trend(ax, rows.hat, y, not rows.glm)
    ax.axhline(0, **GUIDE)
    known = np.isfinite(y)
    right = 1.06 * (np.max(rows.hat, where=known, initial=0) or 1)
    ax.set(xlim=(np.min(rows.hat, where=known, initial=0), right), ylim=ax.get_ylim())
    bottom, top = ax.get_ylim()
    hat = np.linspace(0, min(right, 1), 201)[1:]
    for level in COOKS_CONTOURS:
        edge = np.sqrt(level * rows.edf * (1 - hat) / hat)
        for side in (edge, -edge):
            ax.plot(hat, side, color=GREY, linewidth=0.8, linestyle="--", gid="cook")
            if bottom < side[-1] < top:
                beside: dict[str, Any] = {"textcoords": "offset points", "va": "center", "color": GREY}
                ax.annotate(f"{level:g}", (right, side[-1]), (3, 0), fontsize="x-small", **beside)
    title(ax, "Residuals vs leverage")
    name_axes(ax, Scale("Leverage"), Scale(_standard_name(rows, "Pearson")))
    inside = edge[-1] * np.sqrt(COOKS_CONTOURS[0] / COOKS_CONTOURS[-1]) < max(top, -bottom)
    dashes = f"Dashes: Cook's distance {'' if rows.projection else 'about '}0.5 and 1."
    note(ax, dashes if inside else "Cook's distance 0.5 lies outside the plot.")
    if not known.all():
        note(ax, f"Not shown: {counted(int((~known).sum()), 'row')} with no standardised residual.")
    _label(ax, rows.labels, rows.hat, y, _extremes(np.where(known, rows.cooks, np.nan)))


PANELS: dict[str, Callable[[Axes, Residuals], None]] = {
    "residuals": against_fitted,
    "qq": quantiles,
    "scale": scale_location,
    "influence": against_leverage,
}


def hat_values(ax: Axes, scale: Scale, x: Vector, hat: Vector, labels: Any) -> None:
    """Each row's hat value on a stem, with the highest named if they pass twice the mean."""
    mean = float(np.nanmean(hat))
    scale_axes(ax, scale, Scale(""))
    if len(x) <= MOST_STEMS:
        ax.vlines(x, 0, hat, color=GREY, linewidth=0.6, alpha=0.5)
    scatter(ax, x, hat)
    ax.axhline(2 * mean, color=COLOURS[1], linewidth=1.2, linestyle="--", label="twice the mean")
    ax.axhline(mean, color=COLOURS[0], linewidth=1.2, label="mean")
    ax.set_ylim(np.nanmin(hat, initial=0), 1.12 * max(2 * mean, np.nanmax(hat)) or 1)
    name_axes(ax, scale, Scale("Hat value"))
    legend(ax)
    _label(ax, labels, x, hat, _extremes(hat, 2 * mean * (1 + SAME_HAT)))
