"""The figure of ``fs.explore``: the fit with its numbers beside it, and the hat values below."""

import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.backend_bases import MouseButton

from formulasmooth._base import Matrix, Vector
from formulasmooth._plots.drawing.canvas import COLOURS, GREY, LITERAL, Look, Scale, name_axes, panels, title
from formulasmooth._plots.drawing.curves import Cloud, Curve, curves, line

Move = Callable[[int, float, float], None]
Add = Callable[[int, float, float], int | None]
REACH = 8  # in typographic points: how near a click must be to take hold of a point
HELP = "Drag a point. Click to add one, right-click to remove one."


class Editor:
    """Redraws a fit within limits that hold still, so that a dragged point stays under the mouse."""

    places: Matrix  # of the rows, in data coordinates
    _held: int | None = None  # the row that is being dragged

    def __init__(self, ax: Any, x: Scale, y: Scale) -> None:
        if ax is None:
            # A fixed layout: an automatic one would move the Axes whenever the numbers changed in width.
            spacing = {"left": 0.09, "right": 0.7, "top": 0.93, "bottom": 0.09, "hspace": 0.08}
            figure = pyplot.figure(figsize=(9, 6), layout="none")
            ax = figure.subplots(2, sharex=True, height_ratios=(3, 1), gridspec_kw=spacing)
        axes = panels(ax, 1 if np.size(ax) == 1 else 2)
        self.ax: Axes = axes[0]
        self.hat_ax: Any = axes[1] if len(axes) == 2 else None
        self._x, self._y, self._changing = x, y, list[Any]()
        beside: dict[str, Any] = {"transform": self.ax.transAxes, "fontsize": "small", **LITERAL}
        self._numbers = self.ax.text(1.03, 1, "", va="top", family="monospace", gid="numbers", **beside)
        self._message = self.ax.text(1.03, 0, "", va="center", color=COLOURS[1], gid="message", **beside)
        self._message.set_in_layout(False)
        title(self.ax, HELP)

    def draw(self, fits: Sequence[Curve], cloud: Cloud, heading: str, hat: Vector, row: int | None) -> None:
        """Show this state in place of the last. The first curves stay behind, for comparison."""
        ax, first = self.ax, not self._changing
        for artist in self._changing:
            artist.remove()
        if first:
            for fit in fits:
                plain = Curve(None, fit.x, fit.y).placed(self._x, self._y)
                line(ax, plain, Look(GREY, dashes=":"), linewidth=1, gid="original")
        before = set(self._marks())
        self.places = np.column_stack([self._x.place(cloud.x), self._y.place(cloud.y)])
        curves(ax, self._x, self._y, fits, cloud, heading)
        if first:
            ax.margins(0.2)  # room to drag a point away from the rest
            ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
        if row is not None:
            ax.plot(*self.places[row], "o", markersize=10, fillstyle="none", color=COLOURS[1])
        if self.hat_ax is not None:
            self._draw_hat(hat, row)
        self._changing = [artist for artist in self._marks() if artist not in before]

    def tabulate(self, numbers: Sequence[tuple[str, str]]) -> None:
        """Show these names and values beside the plot."""
        width = max(len(name) for name, _ in numbers)
        self._numbers.set_text("\n".join(f"{name:<{width}} {value:>9}" for name, value in numbers))

    def _marks(self) -> list[Any]:
        axes = filter(None, [self.ax, self.hat_ax])
        return [mark for ax in axes for mark in (*ax.lines, *ax.collections)]

    def _draw_hat(self, hat: Vector, row: int | None) -> None:
        ax, colours = self.hat_ax, [COLOURS[1] if i == row else GREY for i in range(len(hat))]
        ax.vlines(self.places[:, 0], 0, hat, colors=colours, linewidth=0.8)
        ax.scatter(self.places[:, 0], hat, 10, colours, gid="hat")
        top = max(ax.get_ylim()[1] * bool(self._changing), 1.15 * np.nanmax(hat)) or 1
        ax.set(xlim=self.ax.get_xlim(), ylim=(0, top))
        name_axes(ax, self._x, Scale("Hat value"))
        self.ax.label_outer()

    def say(self, message: str) -> None:
        """Show a refusal or a warning, or clear the last one."""
        self._message.set_text(textwrap.fill(message, 38))
        self.ax.figure.canvas.draw_idle()

    def connect(self, move: Move, add: Add, remove: Callable[[int], None]) -> None:
        """Left-drag moves a point, a left click on empty space adds one, and a right click removes one.

        Each callback takes a row's position; ``add`` gets the nearest row's, and returns the new one's.

        The canvas holds closures strongly, so the plot keeps working when the caller keeps no reference.
        """
        ax = self.ax

        def press(event: Any) -> None:
            # The canvas is locked while the toolbar pans or zooms.
            if event.inaxes is not ax or ax.figure.canvas.widgetlock.locked():
                return
            distances = np.hypot(*(ax.transData.transform(self.places) - (event.x, event.y)).T)
            nearest = int(np.argmin(distances))
            on_it = distances[nearest] <= REACH * ax.figure.dpi / 72
            if event.button == MouseButton.LEFT:
                self._held = nearest if on_it else add(nearest, event.xdata, event.ydata)
            elif event.button == MouseButton.RIGHT and on_it and self._held is None:
                remove(nearest)

        def drag(event: Any) -> None:
            if self._held is not None and event.inaxes is ax:
                move(self._held, event.xdata, event.ydata)

        def release(event: Any) -> None:
            self._held = None

        ax.figure.canvas.mpl_connect("button_press_event", press)
        ax.figure.canvas.mpl_connect("motion_notify_event", drag)
        ax.figure.canvas.mpl_connect("button_release_event", release)
