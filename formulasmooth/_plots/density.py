"""``plot("fit")`` for a density. Its axes are the formula's variables, after any transformation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from formulasmooth._base import Error, Matrix, Vector, refuse_unused
from formulasmooth._plots.columns import plain_name, time_scale
from formulasmooth._plots.drawing import Cloud, Curve, Look, legend, line, looks, name_axes, note, single
from formulasmooth._plots.drawing.canvas import GREY, Scale, colour_bar
from formulasmooth._plots.drawing.curves import coloured, evenly_spaced, rug, scatter
from formulasmooth._plots.drawing.maps import Plane, contour_lines, surface_3d
from formulasmooth._report import number
from formulasmooth._state.fit import DensityState

STEPS = 512  # along a curve, as in R's density
PLANE_STEPS = 80  # along each axis; contours interpolate, so a coarse grid looks smooth
# How many bandwidths the plot extends past the data: just past a compact kernel's end, or R's cut = 3.
COMPACT_REACH, GAUSSIAN_REACH = 1.05, 3


def _scales(state: DensityState) -> list[Scale]:
    types = state.design.learnt.types
    plain = {part.name: plain_name(part) for part in state.design.parsed.variables}
    names = [plain.get(name, name) for name in state.predictor.names]
    return [time_scale(name, types[name]) if name in types else Scale(name) for name in names]


def _grid(state: DensityState, axis: int, steps: int) -> Vector:
    """An even grid that extends as far as the kernels do, within the bounds."""
    own = state.predictor
    x, (low, high) = own.x[:, axis], own.bounds[axis]
    reach = own.bandwidths[axis] * (COMPACT_REACH if own.kernel.compact else GAUSSIAN_REACH)
    return np.linspace(max(low, x.min() - reach), min(high, x.max() + reach), steps)


def _curve(state: DensityState, ax: Any, scale: Scale, look: Look, label: str | None) -> None:
    """The curve, with room below for a rug. It is shaded unless it has a label, and so is one of several."""
    # With a long tail, even steps alone would pass over the peak and the bumps of lone rows.
    x, even = state.predictor.x[:, 0], _grid(state, 0, STEPS)
    if even[1] - even[0] > state.predictor.bandwidths[0] / 2:
        rows = x[evenly_spaced(len(x), STEPS // 2)]
        around = np.add.outer(rows, state.predictor.bandwidths[0] * np.array([-3, -1, 0, 1, 3]))
        even = np.union1d(even, around.clip(even[0], even[-1]))
    height = state.predictor.density(even[:, None])
    line(ax, Curve(label, scale.place(even), height, None if label else np.zeros(len(even)), height), look)
    top = ax.dataLim.y1
    ax.set_ylim(-0.05 * top, 1.06 * top, auto=None)


def _heights(state: DensityState) -> tuple[Plane, Matrix]:
    """A grid over two variables, and the density on it."""
    x, y = _scales(state)
    u, v = _grid(state, 0, PLANE_STEPS), _grid(state, 1, PLANE_STEPS)
    points = np.column_stack([np.tile(u, len(v)), np.repeat(v, len(u))])
    return Plane(x, y, (u, v)), state.predictor.density(points).reshape(len(v), len(u))


def _contours(state: DensityState, ax: Any, look: Look, label: str | None, alone: bool) -> None:
    """Filled contours of a density that is alone, or else their lines, which leave room for another's."""
    plane, height = _heights(state)
    levels: Vector = np.asarray(MaxNLocator(8 if alone else 5).tick_values(0, height.max()))[1:]
    if alone:
        drawn = ax.contourf(*plane.places(), height, levels, cmap="Blues", vmin=0, vmax=1.3 * levels[-1])
        colour_bar(ax, drawn, "Density")
    else:
        drawn = contour_lines(ax, plane, height, levels, look)
    drawn.set_gid("surface")
    ax.plot([], [], color=look.colour, linestyle=look.dashes, label=label)


def _draw(state: DensityState, ax: Any, look: Look, label: str | None, alone: bool) -> None:
    x, *others = _scales(state)
    if others:
        _contours(state, ax, look, label, alone)
    else:
        _curve(state, ax, x, look, label)
    name_axes(ax, x, others[0] if others else Scale("Density"))
    legend(ax)


def _rows(state: DensityState, ax: Any, colour: Any) -> None:
    places = [scale.place(column) for scale, column in zip(_scales(state), state.predictor.x.T, strict=True)]
    if len(places) == 1:
        rug(ax, places[0], colour)
    else:
        scatter(ax, Cloud(places[0], places[1]), [Look(colour)], alpha=0.45)


def plot_density(
    state: DensityState, ax: Any, *, points: bool = True, color: Any = None, label: str | None = None
) -> Any:
    """The density with its rug. With two variables, its contours under the rows, or in 3D its surface."""
    scales, x = _scales(state), state.predictor.x
    ax = single(ax, surface=len(scales) == 2)
    if ax.name == "3d":
        remedy = "Leave it out, or draw contours on a flat Axes."
        refuse_unused("on a surface", remedy, color=color is not None, label=label is not None)
        floor = Cloud(x[:, 0], x[:, 1]) if points else None
        surface_3d(ax, *_heights(state), "Density", floor, np.zeros(len(x)))
        return ax
    look = coloured(ax, 1, color)[0]
    _draw(state, ax, look, label, alone=color is None and label is None)
    if points:
        _rows(state, ax, look.colour if label else GREY)
    if label is None:
        bandwidths = " and ".join(map(number, state.predictor.bandwidths))
        note(ax, f"{state.predictor.kernel.name.title()} kernel, bandwidth {bandwidths}.")
    return ax


def overlay_densities(states: Sequence[DensityState], labels: Sequence[str], ax: Any, points: bool) -> Any:
    """Densities of the same rows share one rug; otherwise each has its own, in its colour."""
    if len({tuple(scale.dates for scale in _scales(state)) for state in states}) > 1:
        raise Error("The densities differ in their number or kind of variables, so they cannot share axes.")
    ax, shared = single(ax), all(np.array_equal(state.predictor.x, states[0].predictor.x) for state in states)
    for state, label, look in zip(states, labels, looks(len(states)), strict=True):
        _draw(state, ax, look, label, alone=False)
        if points and (not shared or state is states[0]):
            _rows(state, ax, GREY if shared else look.colour)
    for axis, scales in zip((ax.xaxis, ax.yaxis), zip(*map(_scales, states), strict=True), strict=False):
        axis.label.set_text(", ".join(dict.fromkeys(scale.name for scale in scales)))
    return ax
