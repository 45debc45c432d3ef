"""The true mean or boundary of a simulation, drawn behind the fits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.errors import Error, listing
from formulasmooth._plots.classes import MOST_STEPS
from formulasmooth._plots.drawing import maps
from formulasmooth._plots.drawing.curves import line
from formulasmooth._plots.drawing.looks import Look
from formulasmooth._plots.drawing.scales import Scale
from formulasmooth._plots.facets import Facets
from formulasmooth._plots.fitted import fitted_curves
from formulasmooth._plots.response import Response

Truth = Callable[[pd.DataFrame], Any]
WIDTH, ALPHA = 4.5, 0.3  # broad and pale, so that a fit stays visible on top of the truth


def _evaluated(truth: Truth, new: pd.DataFrame, shapes: Sequence[tuple[int, ...]], wanted: str) -> Matrix:
    try:
        given = truth(new.copy())
    except KeyError as error:
        raise Error(
            f"truth asked for {error}, but its frame holds only {listing(list(new))}, which the fit reads."
        ) from error
    if np.shape(given) not in shapes:
        raise Error(f"truth must give {wanted} for each of the {len(new)} rows, not shape {np.shape(given)}.")
    return np.asarray(given, dtype=float)


def true_curves(
    ax: Axes, truth: Truth, response: Response, names: Sequence[str], levels: Mapping[str, Look]
) -> None:
    """The true mean along one column, for each level."""

    def means(new: pd.DataFrame) -> Matrix:
        given = _evaluated(truth, new, [(), (len(new),)], "a mean")
        return response.as_drawn(new, given + np.zeros(len(new)))

    traced = fitted_curves(response.columns, names, means)
    for curve in traced.fits:
        look = Look(to_rgba(levels[curve.label].colour if curve.label else "black", ALPHA))
        placed = curve.prefixed("truth").placed(traced.scale, response.scale)
        line(ax, placed, look, linewidth=WIDTH, gid="truth")


def true_boundaries(ax: Axes, truth: Truth, facets: Facets, x: Scale, y: Scale) -> None:
    """The Bayes decision boundaries in the plane of two columns."""
    plane, new = facets.plane(0, MOST_STEPS)
    count = len(facets.columns.state.labels.classes)
    shapes = [(len(new), count), *[(len(new),)] * (count == 2)]
    given = _evaluated(truth, new, shapes, f"the probabilities of the {count} classes")
    probabilities = np.column_stack([1 - given, given]) if given.ndim == 1 else given
    look = Look(to_rgba("black", ALPHA))
    on_plane = probabilities.reshape(MOST_STEPS, MOST_STEPS, count)
    maps.boundaries(ax, maps.Plane(x, y, plane.grid), on_plane, look, WIDTH)
    ax.plot([], [], color=look.colour, linewidth=WIDTH, label="Bayes boundary")
