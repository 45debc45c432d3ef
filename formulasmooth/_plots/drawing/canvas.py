"""What every plot shares: its Axes, title, legend and footnote, and the looks that tell groups apart.

Every piece of text is made literal, so that a ``$`` in a user's name does not start mathtext.
"""

import math
import re
import textwrap
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh

from formulasmooth._base import Error
from formulasmooth._plots.drawing.scales import LETTERS, LITERAL, upright, wrapped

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
