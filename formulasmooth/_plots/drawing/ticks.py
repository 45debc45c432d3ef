"""Ticks that stay readable: long names of levels, and plain numbers on a log axis."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any, cast

from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

LETTERS = {"medium": 13, "small": 15.5, "x-small": 19}  # how many fit in an inch, at each size of type
MOST_LINES = 3  # of an upright label; more would take the room of the plot
SLANT, SLANTED_LETTERS = 35, 20  # a label at this angle and of this length is about 0.6 inches deep
SLANTED_PER_INCH = 5  # any closer, and slanted labels would touch
SIDE_LETTERS = 30  # of a label beside the y axis, which is then at most a third of a figure
NUMBERS_PER_INCH = 2.2  # on a log axis, whose ticks are unevenly spaced
PLANNED_LETTERS, MOST_STEPS = 4, 9  # matplotlib leaves room for numbers of this length, and for so many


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
    if decades < 1:
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    else:
        axis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if 3 * decades <= NUMBERS_PER_INCH * inches else (1,))
        )
    axis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
    axis.set_minor_locator(NullLocator())
