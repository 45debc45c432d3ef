"""A response against one predictor: the rows as marks, and a curve or a row of means for each group."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patheffects import withStroke
from matplotlib.transforms import Bbox

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._plots.drawing import canvas
from formulasmooth._plots.drawing.canvas import LITERAL, MARKERS, MOST_NAMED, Look, Scale, looks

MOST_POINTS = 5000  # more marks than this would hide one another
CROWD = 500  # more marks than this are drawn paler, so that a fit stands out from them
CELLS = 150  # along each axis of a density, so that a cell is about the size of a mark
RUG_PLACES = 1000  # ticks any closer would be less than a pixel apart
HALO = [withStroke(linewidth=2, foreground="white")]
PLAIN = (Look(canvas.GREY),)
MOST_OVERSHOOT = 2  # in ranges of the data; the rows then keep at least a fifth of the axis
ROOM = 0.5  # for residuals on each side, in ranges of the effects, which so keep about half of the axis
WIDEST_BAND = 3  # in typical widths; a band that flares further where rows are few does not set the scale
MARGIN = 0.04  # of the axis, at each end


class Cloud(NamedTuple):
    """Rows as points. ``groups`` holds the position of each row's curve or class."""

    x: Vector
    y: Vector
    groups: Positions | None = None
    weights: Vector | None = None


def evenly_spaced(count: int, most: int) -> Positions:
    """At most ``most`` evenly spaced positions among ``count``, with both ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.intp)


def jitter(count: int, width: float) -> Vector:
    """Even, repeatable offsets within plus or minus ``width``: multiples of the golden ratio."""
    turns = np.arange(count) * 0.6180339887498949 + 0.5
    return width * (2 * (turns - np.floor(turns)) - 1)


def areas(count: int, weights: Vector | None = None) -> Any:
    """The marks' areas: smaller when there are many, and in proportion to the weights if there are any."""
    area = float(np.clip(220 / math.sqrt(max(count, 1)), 5, 24))
    if weights is None:
        return area
    return np.maximum(weights * min(area / weights.mean(), 300 / weights.max()), 1)


def scatter(ax: Axes, cloud: Cloud, styles: Sequence[Look] = PLAIN, alpha: float = 0.6) -> None:
    """The rows, each in its group's look."""
    x, y, groups, weights = cloud
    if len(x) > MOST_POINTS:
        _density(ax, cloud, styles, alpha)
        return
    sizes = np.broadcast_to(areas(len(x), weights), len(x))
    codes = np.zeros(len(x), dtype=np.intp) if groups is None else groups
    alpha *= math.cbrt(CROWD / max(len(x), CROWD))
    colours = to_rgba_array([look.colour for look in styles], alpha)[codes]
    markers = np.array([MARKERS.index(look.marker) for look in styles])[codes]
    for marker in np.unique(markers):
        own = markers == marker
        ax.scatter(x[own], y[own], sizes[own], colours[own], marker=MARKERS[marker], linewidths=0, gid="rows")
    if weights is not None:
        canvas.note(ax, "Area shows weight.")


def _density(ax: Axes, cloud: Cloud, styles: Sequence[Look], alpha: float) -> None:
    """A two-dimensional histogram. A cell with one row is still visible, so no outlier is lost."""
    x, y, groups, _ = cloud
    if not (known := np.isfinite(x) & np.isfinite(y)).all():
        x, y, groups = x[known], y[known], None if groups is None else groups[known]
    x, y = canvas.even_steps(ax, x, y)
    (left, right), (bottom, top) = canvas.finite_range(x), canvas.finite_range(y)
    across = np.minimum((x - left) * (CELLS / (right - left)), CELLS - 1).astype(np.intp)
    up = np.minimum((y - bottom) * (CELLS / (top - bottom)), CELLS - 1).astype(np.intp)
    cell = up * CELLS + across
    counts = np.bincount(cell, minlength=CELLS**2)
    colours: Matrix = to_rgba_array([look.colour for look in styles])
    image = np.tile(colours[0], (CELLS**2, 1))
    if groups is not None and len(styles) > 1:
        for channel in range(3):
            image[:, channel] = np.bincount(cell, colours[groups, channel], CELLS**2) / np.maximum(counts, 1)
    depth = np.log(np.maximum(counts, 1)) / math.log(max(counts.max(), 2))
    image[:, 3] = np.where(counts > 0, 0.22 + (alpha - 0.1) * depth**2, 0)
    picture = image.clip(0, 1).reshape(CELLS, CELLS, 4)
    shown = canvas.paint(ax, picture, (left, right, bottom, top), zorder=0.9, gid="rows")
    shown.sticky_edges.x.clear()
    shown.sticky_edges.y.clear()
    ax.autoscale_view()
    canvas.note(ax, f"{len(cloud.x):,} rows shown as density.")


def rug(ax: Axes, x: Vector, colour: Any = canvas.GREY, height: float = 0.0) -> None:
    """A tick for each value, ``height`` of the way up. Many values are binned, with a tick for each bin."""
    alpha: Any = 0.6
    if len(x) > MOST_POINTS:
        evened = ax.xaxis.get_transform()
        x = evened.transform(x)
        low, high = canvas.finite_range(x)
        step = (high - low) / RUG_PLACES
        counts = np.bincount(((x - low) / step).astype(np.intp))
        canvas.note(ax, "The rug shows the rows as density.")
        x, alpha = low + step * np.flatnonzero(counts), 0.15 + 0.85 * counts[counts > 0] / counts.max()
        x = evened.inverted().transform(x)
    along = ax.get_xaxis_transform()
    ax.vlines(x, height, height + 0.03, color=colour, alpha=alpha, linewidths=0.7, transform=along, gid="rug")


def label_rows(ax: Axes, x: Vector, y: Vector, rows: Positions, names: Sequence[str]) -> None:
    """Name a few of the points, each at the nearest place inside the Axes that hides no label or point."""
    ax.autoscale_view()
    to_points = 72 / ax.figure.dpi
    rest = evenly_spaced(len(x), MOST_POINTS)
    spots, others = (ax.transData.transform(np.column_stack([x[i], y[i]])) * to_points for i in (rows, rest))
    frame = Bbox(ax.bbox.get_points() * to_points)
    ax.plot(x[rows], y[rows], "o", color="black", markersize=3, gid="labelled")
    taken = [Bbox.from_bounds(u - 3, v - 3, 6, 6) for u, v in spots]
    style: dict[str, Any] = {"textcoords": "offset points", "va": "center", "fontsize": "x-small", **LITERAL}
    for point, (u, v), name in zip(zip(x[rows], y[rows], strict=True), spots, names, strict=True):
        text = ax.annotate(name, point, (0, 0), gid="row label", in_layout=False, path_effects=HALO, **style)
        width, height = np.array(text.get_window_extent().size) * to_points + 3
        rises = [step * (height + 1) for step in (0, 1, -1, 2, -2, 3, -3, 4, -4)]
        options = [(side, rise) for rise in rises for side in (1, -1)]
        left = {1: u + 4, -1: u - 4 - width}  # of the label, on each side of the point
        boxes = [Bbox.from_bounds(left[side], v + rise - height / 2, width, height) for side, rise in options]
        overlaps = [box.count_overlaps(taken) for box in boxes]
        outside = [frame.count_contains(box.corners()) < 4 for box in boxes]
        hidden = [box.count_contains(others) + i / 3 for i, box in enumerate(boxes)]
        best = np.lexsort((hidden, outside, overlaps))[0]  # the last of these counts most
        side, rise = options[best]
        text.set(position=(5 * side, rise), ha="left" if side > 0 else "right")
        if rise:
            leader = {"arrowstyle": "-", "color": canvas.GREY, "linewidth": 0.5, "shrinkA": 0, "shrinkB": 2}
            ax.annotate("", point, (5 * side, rise), textcoords="offset points", arrowprops=leader)
        taken.append(boxes[best])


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
    canvas.scale_axes(ax, x, y)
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
    many, dense = len(fits) > len(canvas.COLOURS), cloud is not None and len(cloud.x) > CROWD
    halo = [withStroke(linewidth=3.4, foreground="white")] if dense and not many else []
    for fit, look, shift in zip(fits, styles, dodge, strict=True):
        placed = fit.placed(x, y)
        placed = placed._replace(label=fit.label if len(fits) <= MOST_NAMED else None, x=placed.x + shift)
        if slot:
            bars(ax, placed, look, sum(len(each.x) for each in fits))
        else:
            line(ax, placed, look, path_effects=halo, linewidth=1.0 if many else 1.8)
    if len(fits) > MOST_NAMED:
        canvas.note(ax, f"A colour for each of {len(fits):,} levels of {heading}.")
    if x.levels is not None:
        ax.set_xlim(-0.6, len(x.levels) - 0.4)
    if cloud is not None:
        _keep_rows_in_view(ax, y.place(cloud.y))
    canvas.name_axes(ax, x, y)
    canvas.legend(ax, heading, outside=cloud is not None and len(fits) > canvas.MOST_INSIDE)


def _keep_rows_in_view(ax: Axes, y: Vector) -> None:
    """Limit the y axis, so that extreme values of a curve or band in a gap do not flatten the data."""
    low, high = canvas.finite_range(y)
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
    low, high = canvas.finite_range(_finite([curve.y for curve in fits]))
    bands = [fit.band for fit in fits if fit.band]
    if len(widths := _finite([upper - lower for lower, upper in bands])):
        reach = max(ROOM * (high - low), WIDEST_BAND * float(np.median(widths)))
        low, high = _widened(low, high, _finite([edge for band in bands for edge in band]), reach)
    known = [_finite([each]) for each in residuals]
    # However small the effects, the middle half of the residuals stays in view, to show how small they are.
    samples = (y[evenly_spaced(len(y), MOST_POINTS)] for y in known if len(y))
    middles = [np.quantile(y, [0.25, 0.75]) for y in samples]
    low, high = _widened(low, high, _finite(middles), np.inf)
    ends = [np.array(canvas.finite_range(y)) for y in known if len(y)]
    low, high = _widened(low, high, _finite(ends), ROOM * (high - low))
    return low - MARGIN * (high - low), high + MARGIN * (high - low)
