"""What every plot shares: its Axes and scales, its title, legend and footnote, and the looks of groups.

Every piece of text is made literal, so that a ``$`` in a user's name does not start mathtext.
"""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from matplotlib import colormaps, dates
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import QuadMesh
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from formulasmooth._base import Error, Vector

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
# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
# Their sky blue would pass for their blue, so Tol's wine takes its place.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#882255")
MARKERS = ("o", "^", "s", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)), (0, (2, 2)))
GREY = "#595959"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
REFERENCE: dict[str, Any] = {"color": COLOURS[1], "linewidth": 1.2, "linestyle": "--"}
MOST_NAMED = 21  # groups in a legend: three rounds of the colours
MOST_INSIDE = 3  # entries of a legend among the rows; a longer one would hide too many
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
WIDENS = "widens for a legend"  # marks a figure that was made here, and has not yet been widened
_UNNAMED = re.compile(r"_child\d+|_nolegend_|")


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


class Look(NamedTuple):
    """How one group is drawn. The marker and dashes tell groups apart without colour."""

    colour: Any
    marker: str = "o"
    dashes: Any = "-"


def looks(count: int, first: int = 0) -> list[Look]:
    """A look for each group: distinct ones for a few, and a run of colours for many."""
    if count > MOST_NAMED:
        colours = colormaps["viridis"](np.linspace(0, 0.9, count))
        return [Look(tuple(colour), MARKERS[i % len(MARKERS)]) for i, colour in enumerate(colours)]
    turns = [divmod(first + i, len(COLOURS)) for i in range(count)]
    if count > len(COLOURS):  # the colours come round again, with other dashes and shapes
        return [Look(COLOURS[i], MARKERS[(i + turn) % len(MARKERS)], DASHES[turn]) for turn, i in turns]
    return [Look(COLOURS[i], MARKERS[i], DASHES[i]) for _, i in turns]


def panels(ax: Any, count: int, *, surface: bool = False) -> Any:
    """An array of ``count`` Axes: the caller's, or those of a new figure. Only a surface may be in 3D."""
    if ax is not None:
        given = np.array(ax, dtype=object).ravel()
        if not all(isinstance(each, Axes) for each in given):
            raise Error(f"ax must be a matplotlib Axes or an array of them, not a {type(ax).__name__}.")
        if len(given) < count:
            remedy = f"Pass an array of Axes, such as plt.subplots(1, {count})[1]."
            raise Error(f"This plot has {count} panels, and ax holds {len(given)}. {remedy}")
        if not surface and any(each.name == "3d" for each in given[:count]):
            raise Error(
                "ax is 3D, but this plot is flat. Only one regression or density of two numeric variables "
                'is drawn as a surface. Pass an Axes made without projection="3d".'
            )
        return given[:count]
    from matplotlib import pyplot

    columns = count if count <= 3 else math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    width, height = (4.2, 3.4) if columns <= 2 else (3.5, 3.2)
    size = (width * columns, height * rows) if count > 1 else None
    figure = pyplot.figure(figsize=size, layout="constrained")
    figure.set_gid(WIDENS)
    return np.array([figure.add_subplot(rows, columns, i + 1) for i in range(count)], dtype=object)


def single(ax: Any, *, surface: bool = False) -> Axes:
    """One Axes: the caller's, or that of a new figure."""
    if ax is not None and np.size(ax) > 1:
        raise Error(f"This plot has one panel, and ax holds {np.size(ax)}. Pass one of them.")
    return panels(ax, 1, surface=surface)[0]


def drawn_on(axes: Any) -> Any:
    """What a plot returns: its array of panels, or the Axes itself if there is only one."""
    return axes[0] if len(axes) == 1 else axes


def title(ax: Axes, text: str) -> None:
    ax.set_title(wrapped(text, ax.bbox.width / ax.figure.dpi), fontsize="medium", **LITERAL)


def legend(ax: Axes, heading: str | None = None, outside: bool = False) -> None:
    """A legend of every labelled artist, including labels that start with an underscore."""
    artists = [*ax.lines, *ax.collections, *ax.patches]
    named = [artist for artist in artists if not _UNNAMED.fullmatch(str(artist.get_label() or ""))]
    if not named:
        return
    # To find a clear place inside, matplotlib would test every cell of a mesh.
    beside = outside or len(named) > len(COLOURS) or any(isinstance(each, QuadMesh) for each in artists)
    place = BESIDE if beside else {}
    box = ax.legend(named, ["label"] * len(named), fontsize="small", title_fontsize="small", **place)
    for text, artist in zip(box.get_texts(), named, strict=True):
        text.set(text=artist.get_label(), **LITERAL)
    box.set_title(heading or "")
    box.get_title().set(**LITERAL)
    figure: Any = ax.figure
    if beside and figure.get_gid() == WIDENS:  # or the legend would take the room that the labels were given
        figure.set(figwidth=figure.get_figwidth() + box.get_window_extent().width / figure.dpi, gid=None)


def top_right(axes: Any) -> Axes:
    """The panel beside which a legend for all of them leaves no gap in the grid."""
    return max(axes, key=lambda ax: (ax.get_position().x1, ax.get_position().y1))


def note(ax: Axes, *sentences: str) -> None:
    """Add sentences to the footnote under the x axis, except any that is empty or is there already."""
    if not any(sentences):
        return
    found = [each for each in ax.texts if each.get_gid() == "note"]
    style: dict[str, Any] = {"ha": "center", "va": "top", "fontsize": "x-small", "color": GREY, **LITERAL}
    below: dict[str, Any] = {"xycoords": ax.xaxis.label, "xytext": (0, -3), "textcoords": "offset points"}
    footnote = found[0] if found else ax.annotate("", (0.5, 0), gid="note", **below, **style)
    width = max(30, int(LETTERS["x-small"] * ax.bbox.width / ax.figure.dpi))
    for text in sentences:
        so_far = footnote.get_text().replace("\n", " ")
        if text not in so_far:
            footnote.set_text(textwrap.fill(f"{so_far} {text}".strip(), width, break_on_hyphens=False))


def colour_bar(ax: Axes, image: Any, name: str, **style: Any) -> None:
    bar = ax.figure.colorbar(image, ax=ax, fraction=0.05, pad=0.03, **style)
    bar.set_label(upright(ax, name), **LITERAL)


def paint(ax: Axes, cells: Any, extent: tuple[float, float, float, float], **style: Any) -> Any:
    """Equal cells, of shape (up, across) or (up, across, 4), over an extent in ``even_steps``."""
    if "log" not in (ax.get_xscale(), ax.get_yscale()):
        style |= {"origin": "lower", "aspect": "auto", "interpolation": "nearest"}
        return ax.imshow(cells, extent=extent, **style)
    across = ax.xaxis.get_transform().inverted().transform(np.linspace(*extent[:2], cells.shape[1] + 1))
    up = ax.yaxis.get_transform().inverted().transform(np.linspace(*extent[2:], cells.shape[0] + 1))
    return ax.pcolormesh(across, up, cells, rasterized=True, **style)
