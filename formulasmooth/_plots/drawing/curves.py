"""A response against one predictor: the rows, and a curve or a row of means for each group."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke

from formulasmooth._base import Vector
from formulasmooth._plots.drawing import points
from formulasmooth._plots.drawing.canvas import COLOURS, MOST_INSIDE, MOST_NAMED, Look, legend, looks, note
from formulasmooth._plots.drawing.points import PLAIN, Cloud, evenly_spaced, jitter, scatter
from formulasmooth._plots.drawing.scales import Scale, finite_range, name_axes, scale_axes

MOST_OVERSHOOT = 2  # in ranges of the data; the rows then keep at least a fifth of the axis
ROOM = 0.5  # for residuals on each side, in ranges of the effects, which so keep about half of the axis
WIDEST_BAND = 3  # in typical widths; a band that flares further where rows are few does not set the scale
MARGIN = 0.04  # of the axis, at each end


class Curve(NamedTuple):
    """One group's fit along the x axis, and its band if it has one."""

    label: str | None
    x: Vector
    y: Vector
    lower: Vector | None = None
    upper: Vector | None = None

    @property
    def band(self) -> tuple[Vector, Vector] | tuple[()]:
        return () if self.lower is None or self.upper is None else (self.lower, self.upper)

    def prefixed(self, name: str | None, joint: str = ": ") -> "Curve":
        """The curve with a name before any label of its own."""
        return self._replace(label=joint.join(filter(None, [name, self.label])) or None)

    def placed(self, x: Scale, y: Scale) -> "Curve":
        """The curve where it stands on these axes."""
        return Curve(self.label, x.place(self.x), *map(y.place, (self.y, *self.band)))


def line(ax: Axes, curve: Curve, look: Look, **style: Any) -> None:
    """A curve, over its band."""
    if curve.band:
        ax.fill_between(curve.x, *curve.band, color=look.colour, alpha=0.2, linewidth=0, gid="band")
    style = {"color": look.colour, "linestyle": look.dashes, "linewidth": 1.8, "gid": "curve", **style}
    ax.plot(curve.x, curve.y, label=curve.label, **style)


def bars(ax: Axes, curve: Curve, look: Look, count: int) -> None:
    """An estimate at each level, on the bar of its interval. ``count`` is that of all the groups' levels."""
    size = float(np.clip(0.7 * 72 * ax.bbox.width / ax.figure.dpi / max(count, 1), 4, 6))  # in points
    if curve.band:
        ax.vlines(curve.x, *curve.band, color=look.colour, linewidth=size / 3.5, zorder=2, gid="band")
    style: dict[str, Any] = {"color": look.colour, "marker": look.marker, "markersize": size, "linestyle": ""}
    style |= {"markeredgecolor": "black", "markeredgewidth": size / 10}
    ax.plot(curve.x, curve.y, label=curve.label, gid="curve", **style)


def coloured(ax: Axes, count: int, colour: Any = None) -> list[Look]:
    """Looks for more curves: in the colour asked for, or else in those not yet on the Axes."""
    styles = looks(count, first=sum(each.get_gid() == "curve" for each in ax.lines) if count == 1 else 0)
    return styles if colour is None else [look._replace(colour=colour) for look in styles]


def curves(
    ax: Axes,
    x: Scale,
    y: Scale,
    fits: Sequence[Curve],
    cloud: Cloud | None,
    heading: str | None = None,
    styles: Sequence[Look] | None = None,
    marks: Sequence[Look] | None = None,
) -> None:
    """Draw the fits over the rows. Each group of rows has its curve's look, unless ``marks`` is given."""
    styles = styles or coloured(ax, len(fits))
    scale_axes(ax, x, y)
    # At a level, the groups stand side by side.
    slot = 0.0 if x.levels is None else 0.7 / len(fits)
    dodge = slot * (np.arange(len(fits)) - (len(fits) - 1) / 2)
    if cloud is not None:
        grouped = cloud.groups is not None and len(fits) > 1
        across = x.place(cloud.x)
        if slot:
            across = across + jitter(len(across), 0.3 * slot)
            if grouped and not marks:
                across += dodge[cloud.groups]
        groups, marks = (cloud.groups, marks or styles) if grouped else (None, PLAIN)
        scatter(ax, Cloud(across, y.place(cloud.y), groups, cloud.weights), marks, 0.35 if slot else 0.6)
    many, dense = len(fits) > len(COLOURS), cloud is not None and len(cloud.x) > points.CROWD
    halo = [withStroke(linewidth=3.4, foreground="white")] if dense and not many else []
    for fit, look, shift in zip(fits, styles, dodge, strict=True):
        placed = fit.placed(x, y)
        placed = placed._replace(label=fit.label if len(fits) <= MOST_NAMED else None, x=placed.x + shift)
        if slot:
            bars(ax, placed, look, sum(len(each.x) for each in fits))
        else:
            line(ax, placed, look, path_effects=halo, linewidth=1.0 if many else 1.8)
    if len(fits) > MOST_NAMED:
        note(ax, f"A colour for each of {len(fits):,} levels of {heading}.")
    if x.levels is not None:
        ax.set_xlim(-0.6, len(x.levels) - 0.4)
    if cloud is not None:
        _keep_rows_in_view(ax, y.place(cloud.y))
    name_axes(ax, x, y)
    legend(ax, heading, outside=cloud is not None and len(fits) > MOST_INSIDE)


def _keep_rows_in_view(ax: Axes, y: Vector) -> None:
    """Limit the y axis, so that extreme values of a curve or band in a gap do not flatten the data."""
    low, high = finite_range(y)
    bottom, top = ax.get_ylim()
    reach = MOST_OVERSHOOT * (high - low)
    if ax.get_autoscaley_on() and (bottom < low - reach or top > high + reach):
        ax.set_ylim(max(bottom, low - reach), min(top, high + reach), auto=None)


def _finite(parts: Sequence[Vector]) -> Vector:
    values = np.concatenate([np.empty(0), *parts])
    return values[np.isfinite(values)]


def _widened(low: float, high: float, values: Vector, reach: float) -> tuple[float, float]:
    """A range that also holds these values, but grows by at most ``reach`` each way."""
    return max(values.min(initial=low), low - reach), min(values.max(initial=high), high + reach)


def effect_limits(fits: Sequence[Curve], residuals: Sequence[Vector]) -> tuple[float, float]:
    """Limits that hold every curve, and as much of the bands and partial residuals as leaves them legible."""
    low, high = finite_range(_finite([curve.y for curve in fits]))
    bands = [fit.band for fit in fits if fit.band]
    if len(widths := _finite([upper - lower for lower, upper in bands])):
        reach = max(ROOM * (high - low), WIDEST_BAND * float(np.median(widths)))
        low, high = _widened(low, high, _finite([edge for band in bands for edge in band]), reach)
    known = [_finite([each]) for each in residuals]
    # However small the effects, the middle half of the residuals stays in view, to show how small they are.
    samples = (y[evenly_spaced(len(y), points.MOST_POINTS)] for y in known if len(y))
    middles = [np.quantile(y, [0.25, 0.75]) for y in samples]
    low, high = _widened(low, high, _finite(middles), np.inf)
    ends = [np.array(finite_range(y)) for y in known if len(y)]
    low, high = _widened(low, high, _finite(ends), ROOM * (high - low))
    return low - MARGIN * (high - low), high + MARGIN * (high - low)
