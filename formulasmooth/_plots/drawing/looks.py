"""The colours, markers and dashes that tell groups apart."""

from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps

# Okabe and Ito's colours, which stay apart under every common kind of colour blindness.
# Their sky blue would pass for their blue, so Tol's wine takes its place.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#000000", "#882255")
MARKERS = ("o", "^", "s", "D", "v", "P", "X")
DASHES = ("-", "--", "-.", ":", (0, (6, 1.5, 1, 1.5, 1, 1.5)), (0, (8, 2)), (0, (2, 2)))
GREY = "#595959"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
REFERENCE: dict[str, Any] = {"color": COLOURS[1], "linewidth": 1.2, "linestyle": "--"}
MOST_NAMED = 21  # groups in a legend: three rounds of the colours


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
