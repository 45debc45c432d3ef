"""The variable on an axis, with a name and ticks that stay readable."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from formulasmooth._base import Vector

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
MOST_TICKS = 50  # more labels of levels would overlap, even when rotated
NAME_LETTERS = 14  # how many characters of running text fit in an inch of an axis's name
LETTERS = {"medium": 13, "small": 15.5, "x-small": 19}  # how many fit in an inch, at each size of type
MOST_LINES = 3  # of an upright label; more would take the room of the plot
SLANT, SLANTED_LETTERS = 35, 20  # a label at this angle and of this length is about 0.6 inches deep
SLANTED_PER_INCH = 5  # any closer, and slanted labels would touch
SIDE_LETTERS = 30  # of a label beside the y axis, which is then at most a third of a figure
NUMBERS_PER_INCH = 2.2  # on a log axis, whose ticks are unevenly spaced
PLANNED_LETTERS, MOST_STEPS = 4, 9  # matplotlib leaves room for numbers of this length, and for so many


class Scale(NamedTuple):
    """The variable on one axis. Levels stand at 0, 1, 2..., and dates are days since 1970."""

    name: str
    levels: Sequence[str] | None = None
    dates: bool = False
    zone: Any = None
    log: tuple[float, float] | None = None  # the range of the data, if the axis is logarithmic
    whole: bool = False  # whether the values are whole numbers, so that no tick belongs between them

    def evened(self, values: Any) -> Any:
        """Values in units that are evenly spaced along the axis."""
        return np.log(values) if self.log else values

    def restored(self, evened: Any) -> Any:
        """The inverse of ``evened``."""
        return np.exp(evened) if self.log else evened

    def place(self, values: Any) -> Any:
        """Where values stand on the axis. Matplotlib counts days from an epoch that users can set."""
        return values + dates.date2num(np.datetime64("1970-01-01")) if self.dates else values


class RoomyLocator(MaxNLocator):
    """Matplotlib's own ticks along an x axis, or fewer if their numbers are long enough to touch."""

    def __init__(self, whole: bool) -> None:
        self.rule: dict[str, Any] = {"steps": [1, 2, *[2.5] * (not whole), 5, 10], "integer": whole}
        super().__init__("auto", **self.rule)

    def tick_values(self, vmin: float, vmax: float) -> Any:
        ticks = super().tick_values(vmin, vmax)
        letters = max((len(f"{tick:g}") for tick in ticks), default=0)
        if letters <= PLANNED_LETTERS:
            return ticks
        steps = cast(Axis, self.axis).get_tick_space() * PLANNED_LETTERS // letters
        return MaxNLocator(min(max(steps, 2), MOST_STEPS), **self.rule).tick_values(vmin, vmax)


def shortened(labels: Sequence[str], letters: int) -> list[str]:
    """Labels without their middles, cut to this length or to the least that keeps them distinct."""
    for length in range(letters, max(map(len, labels))):
        head, tail = length // 2, (length - 1) // 2
        short = [each if len(each) <= length else f"{each[:head]}…{each[-tail:]}" for each in labels]
        if len(set(short)) == len(set(labels)):
            return short
    return list(labels)


def fit_labels(labels: Sequence[str], inches: float) -> tuple[list[str], dict[str, Any]]:
    """The text and style of labels along an x axis: upright and wrapped if they fit, or else slanted."""
    for size, letters in LETTERS.items():
        room = max(1, int(letters * inches / len(labels)) - 1)
        lines = [textwrap.wrap(each, room, break_long_words=False) for each in labels]
        if all(len(own) <= MOST_LINES and all(len(line) <= room for line in own) for own in lines):
            return ["\n".join(own) for own in lines], {} if size == "medium" else {"fontsize": size}
    short = shortened(labels, SLANTED_LETTERS)
    if len(labels) > SLANTED_PER_INCH * inches:
        return short, {"fontsize": "x-small", "rotation": 90}
    return short, {"fontsize": "x-small", "rotation": SLANT, "ha": "right", "rotation_mode": "anchor"}


def log_ticks(axis: Axis, low: float, high: float, inches: float) -> None:
    """Round numbers: evenly spaced within a decade, then 1, 2 and 5, and then only powers of ten."""
    decades = math.log10(high / low)
    multiples = (1, 2, 5) if 3 * decades <= NUMBERS_PER_INCH * inches else (1,)
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]) if decades < 1 else LogLocator(subs=multiples))
    axis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
    axis.set_minor_locator(NullLocator())


def scale_axes(ax: Axes, x: Scale, y: Scale) -> None:
    """Make an axis logarithmic if its variable asks for it. This must come before any rows are binned."""
    if ax.name == "3d":
        return
    width, height = np.divide(ax.bbox.size, ax.figure.dpi)
    if x.log:
        ax.set_xscale("log")
        log_ticks(ax.xaxis, *x.log, width)
    if y.log:
        ax.set_yscale("log")
        log_ticks(ax.yaxis, *y.log, height)


def wrapped(text: str, inches: float) -> str:
    room = int(NAME_LETTERS * max(inches, 1))
    return "\n".join(textwrap.fill(line, room, break_on_hyphens=False) for line in text.splitlines())


def upright(ax: Axes, name: str) -> str:
    """A name on as many lines as it needs to stand beside the Axes."""
    return wrapped(name, ax.bbox.height / ax.figure.dpi)


def name_axes(ax: Axes, x: Scale, y: Scale) -> None:
    """Label both axes, and give them the ticks of levels, dates or logarithms where those apply."""
    scale_axes(ax, x, y)
    for axis, scale, name in ((ax.xaxis, x, x.name), (ax.yaxis, y, upright(ax, y.name))):
        axis.set_label_text(name, **LITERAL)
        if scale.dates:
            axis.axis_date(scale.zone)
            locator = dates.AutoDateLocator(scale.zone, minticks=3, maxticks=8)
            axis.set_major_locator(locator)
            axis.set_major_formatter(dates.ConciseDateFormatter(locator, scale.zone))
        elif scale.levels is not None:
            shown = range(0, len(scale.levels), math.ceil(len(scale.levels) / MOST_TICKS))
            labels = [scale.levels[i] for i in shown]
            if axis is ax.xaxis:
                labels, style = fit_labels(labels, ax.bbox.width / ax.figure.dpi)
            else:
                labels, style = shortened(labels, SIDE_LETTERS), {}
            axis.set_ticks(shown, labels, **style, **LITERAL)
        elif axis is ax.xaxis and not scale.log:
            axis.set_major_locator(RoomyLocator(scale.whole))
        elif scale.whole and not scale.log:
            axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))


def even_steps(ax: Axes, x: Vector, y: Vector) -> Any:
    """Points in units that are evenly spaced along both axes, even if one is logarithmic."""
    return ax.xaxis.get_transform().transform(x), ax.yaxis.get_transform().transform(y)


def finite_range(values: Vector) -> tuple[float, float]:
    """The least and the greatest finite value, set apart if they are equal."""
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    pad = 0.0 if high > low else 0.05 * abs(low) or 0.5
    return low - pad, high + pad
