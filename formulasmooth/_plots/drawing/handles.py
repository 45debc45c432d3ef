"""Points that the mouse can drag, add and remove."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton

from formulasmooth._base.arrays import Matrix

REACH = 8  # in typographic points: how near a click must be to take hold of a point


def connect(
    ax: Axes,
    places: Callable[[], Matrix],
    move: Callable[[int, float, float], None],
    add: Callable[[int, float, float], int | None],
    remove: Callable[[int], None],
) -> None:
    """Left-drag moves a point, a left click on empty space adds one, and a right click removes one.

    ``places`` gives the points in data coordinates, with shape (n, 2). The other callbacks take a row's
    position; ``add`` gets that of the nearest row, and returns that of the new one.

    The canvas holds closures strongly, so the plot keeps working when the caller keeps no reference to it.
    """
    held: int | None = None

    def press(event: Any) -> None:
        nonlocal held
        # The canvas is locked while the toolbar pans or zooms.
        if event.inaxes is not ax or ax.figure.canvas.widgetlock.locked():
            return
        distances = np.hypot(*(ax.transData.transform(places()) - (event.x, event.y)).T)
        nearest = int(np.argmin(distances))
        on_it = distances[nearest] <= REACH * ax.figure.dpi / 72
        if event.button == MouseButton.LEFT:
            held = nearest if on_it else add(nearest, event.xdata, event.ydata)
        elif event.button == MouseButton.RIGHT and on_it and held is None:
            remove(nearest)

    def drag(event: Any) -> None:
        if held is not None and event.inaxes is ax:
            move(held, event.xdata, event.ydata)

    def release(event: Any) -> None:
        nonlocal held
        held = None

    ax.figure.canvas.mpl_connect("button_press_event", press)
    ax.figure.canvas.mpl_connect("motion_notify_event", drag)
    ax.figure.canvas.mpl_connect("button_release_event", release)
