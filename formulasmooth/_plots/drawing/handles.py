"""Points that the mouse can drag, add and remove."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton

from formulasmooth._base.arrays import Matrix

REACH = 8  # in typographic points: how near a click must be to take hold of a point


class Editable(Protocol):
    """Whatever owns the points. Places are in the Axes' data coordinates."""

    def _places(self) -> Matrix: ...
    def _move(self, row: int, x: float, y: float) -> None: ...
    def _add(self, like: int, x: float, y: float) -> int | None: ...
    def _remove(self, row: int) -> None: ...


def connect(ax: Axes, points: Editable) -> None:
    """Left-drag moves a point, a left click on empty space adds one, and a right click removes one.

    The canvas holds closures strongly, so the plot keeps working when the caller keeps no reference to it.
    """
    held: int | None = None

    def press(event: Any) -> None:
        nonlocal held
        if (
            event.inaxes is not ax or ax.figure.canvas.widgetlock.locked()
        ):  # the toolbar is panning or zooming
            return
        distances = np.hypot(*(ax.transData.transform(points._places()) - (event.x, event.y)).T)
        nearest = int(np.argmin(distances))
        on_it = distances[nearest] <= REACH * ax.figure.dpi / 72
        if event.button == MouseButton.LEFT:
            held = nearest if on_it else points._add(nearest, event.xdata, event.ydata)
        elif event.button == MouseButton.RIGHT and on_it and held is None:
            points._remove(nearest)

    def move(event: Any) -> None:
        if held is not None and event.inaxes is ax:
            points._move(held, event.xdata, event.ydata)

    def release(event: Any) -> None:
        nonlocal held
        held = None

    handlers: dict[Any, Callable[[Any], None]] = {
        "button_press_event": press,
        "motion_notify_event": move,
        "button_release_event": release,
    }
    for name, handler in handlers.items():
        ax.figure.canvas.mpl_connect(name, handler)
