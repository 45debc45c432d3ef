"""A density: a curve over its rug, or contours under its rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._plots.drawing.canvas import Look, Scale, colour_bar, legend, name_axes
from formulasmooth._plots.drawing.curves import Curve, line
from formulasmooth._plots.drawing.maps import Grid


def density_curve(ax: Axes, x: Scale, curve: Curve, look: Look) -> None:
    """The curve, with room below for a rug. It is shaded unless it has a label, and so is one of several."""
    shade = None if curve.label else np.zeros(len(curve.x))
    line(ax, Curve(curve.label, x.place(curve.x), curve.y, shade, curve.y), look)
    top = ax.dataLim.y1
    ax.set_ylim(-0.05 * top, 1.06 * top, auto=None)
    name_axes(ax, x, Scale("Density"))
    legend(ax)


def density_contours(ax: Axes, x: Scale, y: Scale, grid: Grid, height: Matrix, look: Look | None) -> None:
    """Filled contours or, given a look, only their lines, which leave room for another density's."""
    u, v = x.place(grid[0]), y.place(grid[1])
    levels: Vector = np.asarray(MaxNLocator(8 if look is None else 5).tick_values(0, height.max()))
    if look is None:
        filled = ax.contourf(u, v, height, levels[1:], cmap="Blues", vmin=0, vmax=1.3 * levels[-1])
        filled.set_gid("surface")
        colour_bar(ax, filled, "Density")
    else:
        style: dict[str, Any] = {"colors": [look.colour], "linestyles": [look.dashes], "linewidths": 1.2}
        ax.contour(u, v, height, levels[1:], **style).set_gid("surface")
    name_axes(ax, x, y)
