"""``plot("fit")`` for a density. Its axes are the formula's variables, as it is the density of those."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._models.density.result import DensityFit
from formulasmooth._plots.columns import plain_name, time_scale
from formulasmooth._plots.drawing.canvas import GREY, Look, Scale, legend, looks, note, single
from formulasmooth._plots.drawing.curves import Cloud, Curve, coloured
from formulasmooth._plots.drawing.densities import density_contours, density_curve
from formulasmooth._plots.drawing.maps import Grid, surface_3d
from formulasmooth._plots.drawing.points import rug, scatter, spread_out
from formulasmooth._report.numbers import number

STEPS = 256


def _scales(fit: DensityFit) -> list[Scale]:
    design = fit._frame.design
    types, plain = design.learnt.types, {part.name: plain_name(part) for part in design.parsed.variables}
    names = [plain.get(name, name) for name in fit._names]
    return [
        time_scale(name, types[name].kind, types[name].zone) if name in types else Scale(name)
        for name in names
    ]


def _grid(fit: DensityFit, axis: int, steps: int) -> Vector:
    """Even steps as far as the kernels reach, within the bounds."""
    x, (low, high) = fit._cloud.x[:, axis], fit._cloud.bounds[axis]
    reach = fit._bandwidths[axis] * (1.05 if fit._kernel.compact else 3)
    return np.linspace(max(low, x.min() - reach), min(high, x.max() + reach), steps)


def _curve(fit: DensityFit, label: str | None) -> Curve:
    # With a long tail, even steps alone would pass over the peak and the bumps of lone rows.
    x, even = fit._cloud.x[:, 0], _grid(fit, 0, 2 * STEPS)
    if even[1] - even[0] > fit._bandwidths[0] / 2:
        rows = x[spread_out(len(x), STEPS)]
        around = np.add.outer(rows, fit._bandwidths[0] * np.array([-3, -1, 0, 1, 3]))
        even = np.union1d(even, around.clip(even[0], even[-1]))
    return Curve(label, even, fit._density(even[:, None]))


def _heights(fit: DensityFit) -> tuple[Grid, Matrix]:
    """A grid over two variables, and the density on it."""
    steps = 80
    u, v = _grid(fit, 0, steps), _grid(fit, 1, steps)
    points = np.column_stack([np.tile(u, steps), np.repeat(v, steps)])
    return (u, v), fit._density(points).reshape(steps, steps)


def _draw(fit: DensityFit, ax: Any, look: Look, label: str | None, alone: bool) -> None:
    scales = _scales(fit)
    if len(scales) == 1:
        density_curve(ax, scales[0], _curve(fit, label), look)
        return
    density_contours(ax, scales[0], scales[1], *_heights(fit), None if alone else look)
    ax.plot([], [], color=look.colour, linestyle=look.dashes, label=label)
    legend(ax)


def _rows(fit: DensityFit, ax: Any, colour: Any) -> None:
    places = [scale.place(column) for scale, column in zip(_scales(fit), fit._cloud.x.T, strict=True)]
    if len(places) == 1:
        rug(ax, places[0], colour)
    else:
        scatter(ax, places[0], places[1], styles=[Look(colour)], alpha=0.45)


def plot_density(
    fit: DensityFit, ax: Any, *, points: bool = True, color: Any = None, label: str | None = None
) -> Any:
    """The density with its rug. With two variables, its contours under the rows, or in 3D its surface."""
    scales, x = _scales(fit), fit._cloud.x
    ax = single(ax, surface=len(scales) == 2)
    if ax.name == "3d":
        floor = Cloud(x[:, 0], x[:, 1]) if points else None
        surface_3d(ax, (scales[0], scales[1], Scale("Density")), *_heights(fit), floor, np.zeros(len(x)))
        return ax
    look = coloured(ax, 1, color)[0]
    _draw(fit, ax, look, label, alone=color is None and label is None)
    if points:
        _rows(fit, ax, look.colour if label else GREY)
    if label is None:
        note(
            ax, f"{fit._kernel.name.title()} kernel, bandwidth {' and '.join(map(number, fit._bandwidths))}."
        )
    return ax


def overlay_densities(fits: Sequence[DensityFit], labels: Sequence[str], ax: Any, points: bool) -> Any:
    """Densities of the same rows share one rug; otherwise each has its own, in its colour."""
    if len({tuple(scale.dates for scale in _scales(fit)) for fit in fits}) > 1:
        raise Error("The densities differ in their number or kind of variables, so they cannot share axes.")
    ax, shared = single(ax), all(np.array_equal(fit._cloud.x, fits[0]._cloud.x) for fit in fits)
    for fit, label, look in zip(fits, labels, looks(len(fits)), strict=True):
        _draw(fit, ax, look, label, alone=False)
        if points and (not shared or fit is fits[0]):
            _rows(fit, ax, GREY if shared else look.colour)
    for axis, scales in zip((ax.xaxis, ax.yaxis), zip(*map(_scales, fits), strict=True), strict=False):
        axis.label.set_text(", ".join(dict.fromkeys(scale.name for scale in scales)))
    return ax
