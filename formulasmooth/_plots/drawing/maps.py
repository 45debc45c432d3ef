"""Plots that fill the plane: a surface, decision regions, class probabilities and the smoother matrix."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, ListedColormap, Normalize, to_rgba_array
from matplotlib.ticker import MaxNLocator

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._plots.drawing import canvas
from formulasmooth._plots.drawing.canvas import Look, Scale, looks
from formulasmooth._plots.drawing.curves import MOST_POINTS, Cloud, Curve, areas, line, rug, scatter
from formulasmooth._smoothing.classes import TIE, harden

HEAT_CELLS = 250  # along each side of a heat map, so that every cell gets at least a pixel
HEAT_QUANTILE = 0.998  # the colours end here, or a few rows of high leverage would leave all the rest pale
DEEPEST_TINT = 0.45  # of a class's colour in a map of probabilities, so that its rows stand out
LIGHT = 0.6  # from here up, viridis is too light for a white edge to show
Limits = tuple[float, float]
Grid = tuple[Vector, Vector]  # the values along x, and those along y


class Plane(NamedTuple):
    """A grid over two variables."""

    x: Scale
    y: Scale
    grid: Grid

    def places(self) -> Grid:
        return self.x.place(self.grid[0]), self.y.place(self.grid[1])


def surface(
    ax: Axes, plane: Plane, height: Matrix, limits: Limits, cloud: Cloud | None, response: Any = None
) -> Any:
    """Filled contours, under rows that are coloured by their response on the same scale, if it is given."""
    levels = np.asarray(MaxNLocator(12).tick_values(*limits))
    norm = Normalize(levels[0], levels[-1])
    filled = _contours(ax, plane, height, levels, cmap="viridis", norm=norm)
    if cloud is None:
        return filled
    across, up = plane.x.place(cloud.x), plane.y.place(cloud.y)
    if len(across) > MOST_POINTS:
        scatter(ax, Cloud(across, up), [Look("white")], alpha=0.3)
    elif response is None:
        ax.scatter(across, up, areas(len(up)) / 3, "black", edgecolors="white", linewidths=0.2, gid="rows")
    else:
        edges = np.where(np.asarray(norm(response)) > LIGHT, "black", "white")
        style: dict[str, Any] = {"cmap": "viridis", "norm": norm, "edgecolors": edges, "linewidths": 0.6}
        ax.scatter(across, up, 1.5 * areas(len(up), cloud.weights), response, gid="rows", **style)
        area = "" if cloud.weights is None else ", and area its weight"
        canvas.note(ax, f"Colour shows each row's response{area}.")
    return filled


def probability_map(ax: Axes, plane: Plane, height: Matrix, limits: Limits) -> Any:
    """Filled contours of the second class's probability, in tints of the two classes' own colours."""
    first, second = 1 - DEEPEST_TINT * (1 - to_rgba_array([look.colour for look in looks(2)])[:, :3])
    tints = LinearSegmentedColormap.from_list("classes", [first, "#F4F4F4", second])
    levels = np.asarray(MaxNLocator(10).tick_values(*np.clip(limits, 0, 1)))
    reach = np.abs(levels - 0.5).max()  # the tints meet at one half, unless one class is likelier everywhere
    ends = (0.5 - reach, 0.5 + reach) if levels[0] < 0.5 < levels[-1] else (levels[0], levels[-1])
    return _contours(ax, plane, height, levels, cmap=tints, norm=Normalize(*ends))


def _contours(ax: Axes, plane: Plane, height: Matrix, levels: Vector, **colours: Any) -> Any:
    _fill(ax, plane)
    (u, v), z = plane.places(), np.ma.masked_invalid(height)
    filled = ax.contourf(u, v, z, levels, extend="both", zorder=0.5, **colours)
    filled.set_gid("surface")
    ax.contour(u, v, z, levels[1:-1], colors="white", linewidths=0.4, linestyles="-", alpha=0.6, zorder=0.6)
    return filled


def surface_3d(
    ax: Any, plane: Plane, height: Matrix, name: str, cloud: Cloud | None, response: Vector
) -> None:
    """The surface in perspective, among the rows. Of many rows, a sample is shown."""
    u, v = np.meshgrid(*plane.places())
    ax.plot_surface(u, v, height, cmap="viridis", alpha=0.75, linewidth=0, gid="surface")
    if cloud is not None:
        shown = np.arange(len(response))
        if len(shown) > MOST_POINTS:
            shown = np.random.default_rng(0).choice(shown, MOST_POINTS, replace=False)
            ax.set_title(f"A sample of {MOST_POINTS:,} of {len(response):,} rows", fontsize="x-small")
        rows = plane.x.place(cloud.x[shown]), plane.y.place(cloud.y[shown]), response[shown]
        ax.scatter(*rows, s=areas(len(shown)) / 2, color="black", linewidths=0, gid="rows")
    canvas.name_axes(ax, plane.x, plane.y)
    ax.set_zlabel(name, parse_math=False)


def _fill(ax: Axes, plane: Plane) -> None:
    canvas.name_axes(ax, plane.x, plane.y)
    u, v = plane.places()
    ax.set(xlim=(u[0], u[-1]), ylim=(v[0], v[-1]))


def contour_lines(ax: Axes, plane: Plane, height: Matrix, levels: Any, look: Look, width: float = 1.2) -> Any:
    style: dict[str, Any] = {"colors": [look.colour], "linewidths": width, "linestyles": [look.dashes]}
    return ax.contour(*plane.places(), height, levels, **style)


def class_rows(ax: Axes, x: Scale, y: Scale, cloud: Cloud, classes: Sequence[str]) -> None:
    """The rows in the plane, each in the look of its class."""
    styles = looks(len(classes))
    canvas.scale_axes(ax, x, y)
    scatter(ax, cloud._replace(x=x.place(cloud.x), y=y.place(cloud.y)), styles, 0.85)
    if len(classes) <= canvas.MOST_NAMED:
        for name, look in zip(classes, styles, strict=True):
            ax.plot([], [], color=look.colour, marker=look.marker, markersize=5, linestyle="", label=name)


def boundaries(ax: Axes, plane: Plane, probabilities: Matrix, look: Look, width: float = 1.2) -> None:
    """Where the likeliest class changes. ``probabilities`` has shape (y steps, x steps, classes)."""
    # Compare each class only with earlier ones, as a boundary drawn twice would fill in its dashes.
    best = probabilities.max(axis=2)
    for k in range(1, probabilities.shape[2]):
        earlier, own = probabilities[..., :k].max(axis=2), probabilities[..., k]
        lead = np.ma.masked_where(~(np.maximum(earlier, own) >= best - TIE), own - earlier)
        if lead.count() and lead.min() <= TIE < lead.max():
            contour_lines(ax, plane, lead, [TIE], look, width).set_gid("boundary")
    _fill(ax, plane)


def regions(ax: Axes, plane: Plane, probabilities: Matrix, cloud: Cloud, classes: Sequence[str]) -> None:
    """The plane, tinted by the class that is chosen there if any is, under the rows and the boundaries."""
    count = len(classes)
    chosen = harden(probabilities.reshape(-1, count)).reshape(probabilities.shape[:2])
    canvas.scale_axes(ax, plane.x, plane.y)
    u, v = canvas.even_steps(ax, *plane.places())
    du, dv = (u[1] - u[0]) / 2, (v[1] - v[0]) / 2
    extent, norm = (u[0] - du, u[-1] + du, v[0] - dv, v[-1] + dv), Normalize(-0.5, count - 0.5)
    tints = ListedColormap(to_rgba_array([look.colour for look in looks(count)], 0.18))
    canvas.paint(ax, np.ma.masked_less(chosen, 0), extent, cmap=tints, norm=norm, zorder=0, gid="regions")
    class_rows(ax, plane.x, plane.y, cloud, classes)
    boundaries(ax, plane, probabilities, Look("black"))


def class_curves(ax: Axes, x: Scale, grid: Vector, probabilities: Matrix, classes: Sequence[str]) -> None:
    """Each class's probability along one predictor, over the tint of the class that is chosen."""
    styles, u = looks(len(classes)), x.place(grid)
    chosen = harden(probabilities)
    edges = np.r_[u[0], (u[1:] + u[:-1]) / 2, u[-1]]
    starts = np.flatnonzero(np.diff(chosen, prepend=-2))
    for k, (name, look) in enumerate(zip(classes, styles, strict=True)):
        runs = [(a, b) for a, b in zip(starts, [*starts[1:], len(u)], strict=True) if chosen[a] == k]
        spans = [(edges[a], edges[b] - edges[a]) for a, b in runs]
        ax.broken_barh(spans, (0, 1), color=look.colour, alpha=0.12, linewidth=0, gid="regions")
        line(ax, Curve(name if len(classes) <= canvas.MOST_NAMED else None, u, probabilities[:, k]), look)
    ax.set_yticks(np.linspace(0, 1, 6))
    canvas.name_axes(ax, x, Scale("Probability"))


def class_rugs(ax: Axes, x: Vector, codes: Positions, count: int) -> None:
    """A rug for each class, stacked under the probabilities."""
    step = min(0.035, 0.3 / count)
    for k, look in enumerate(looks(count)):
        rug(ax, x[codes == k], look.colour, 0.005 + step * k)
    share = step * count + 0.02
    ax.set_ylim(-1.03 * share / (1 - share), 1.03)


def class_bars(ax: Axes, x: Scale, probabilities: Matrix, classes: Sequence[str]) -> None:
    """Each level's probabilities, stacked."""
    tops = probabilities.cumsum(axis=1)
    for name, look, own, top in zip(classes, looks(len(classes)), probabilities.T, tops.T, strict=True):
        bars = ax.bar(range(len(own)), own, bottom=top - own, color=look.colour, edgecolor="white")
        bars[0].set_label(name if len(classes) <= canvas.MOST_NAMED else None)
    canvas.name_axes(ax, x, Scale("Probability"))


def heat_map(ax: Axes, matrix: Matrix, size: int, x: Scale, y: Scale) -> None:
    """A matrix of ``size`` rows and columns, or a reduced copy. The hue shows the sign, and 0 is white."""
    sizes = np.abs(matrix[np.isfinite(matrix) & (matrix != 0)])
    reach = np.quantile(sizes, HEAT_QUANTILE, method="higher") if len(sizes) else 1.0
    blend = "nearest" if matrix.shape[1] <= HEAT_CELLS else "antialiased"  # or some cells would get no pixel
    extent = (0.5, size + 0.5, size + 0.5, 0.5)
    image = ax.imshow(matrix, "RdBu_r", Normalize(-reach, reach), extent=extent, interpolation=blend)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    canvas.colour_bar(ax, image, "Weight", extend="both" if (sizes > reach).any() else "neither")
    canvas.name_axes(ax, x, y)
