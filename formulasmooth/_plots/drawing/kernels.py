"""Rows of the smoother matrix, drawn against the predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._plots.drawing.canvas import GUIDE, Scale, legend, looks, name_axes, note
from formulasmooth._plots.drawing.points import evenly_spaced

MOST_WEIGHTS = 1000  # a sample of this many rows shows a kernel's shape
MOST_HEAVY = 20  # of the heaviest rows, when they are not joined; more would look like a cluster


def equivalent_kernels(
    ax: Axes,
    scale: Scale,
    across: Sequence[Vector],
    weights: Matrix,
    labels: Sequence[str],
    heading: str,
    targets: Vector | None,
    joined: bool,
) -> None:
    """Draw ``weights``, of shape (targets, n), with a line at each target if it has a place on the axis."""
    n = weights.shape[1]
    ax.axhline(0, **GUIDE)
    for i, look in enumerate(looks(len(weights))):
        x, weight, shown = across[i], weights[i], np.arange(n)
        if n > 2 * MOST_WEIGHTS:
            # An even sample alone could miss all of a narrow kernel.
            top = MOST_WEIGHTS if joined else MOST_HEAVY
            heaviest = np.argpartition(np.abs(weight), -top)[-top:]
            used = np.flatnonzero(weight)
            sample = np.r_[evenly_spaced(n, MOST_WEIGHTS), used[evenly_spaced(len(used), MOST_WEIGHTS)]]
            shown = np.unique(np.r_[sample, heaviest, x.argmin(), x.argmax()])
            note(ax, f"A sample of the {n:,} rows, with the heaviest.")
        shown = shown[np.argsort(x[shown], kind="stable")]
        style: dict[str, Any] = {
            "marker": look.marker,
            "markersize": 4 if n <= 300 else 2,
            "markeredgewidth": 0,
        }
        width = 0.8 if joined else 0
        ax.plot(
            x[shown], weight[shown], color=look.colour, linewidth=width, label=labels[i], gid="curve", **style
        )
        if targets is not None:
            ax.axvline(targets[i], color=look.colour, linewidth=0.8, linestyle="--")
    name_axes(ax, scale, Scale("Weight of the row's response"))
    legend(ax, heading)
