"""From a model frame to a tuned smoother, for every method that works on coordinates."""

from collections.abc import Callable
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error
from formulasmooth._formula import ModelFrame
from formulasmooth._smoothing.automatic import Observations, tune_on
from formulasmooth._smoothing.by_level import TunableByLevel
from formulasmooth._smoothing.tunable import Tunable
from formulasmooth._smoothing.tuning import Tuned


def smoother_of(
    frame: ModelFrame, make: Callable[[Matrix, Vector], Tunable], y: Matrix, value: Any, edf: float | None
) -> Tuned:
    """Tune ``make(x, weights)`` on the frame's numeric variables: once, or within each level of factors."""
    coordinates = frame.rows.coordinates()
    if not coordinates.names:
        raise Error(
            f"A smoother needs a numeric predictor, and {frame.design.formula!r} has none. "
            "For a mean, or a mean in each level, use fs.lm."
        )
    factors = ":".join(factor.name for factor in frame.design.factors)
    names = [f"{label!r} of {factors}" for label in coordinates.group_labels]

    def build(data: Observations) -> Tunable:
        if coordinates.groups is None:
            return make(data.x, data.weights)
        present = np.bincount(data.levels) > 0
        points = np.column_stack([(np.cumsum(present) - 1)[data.levels], data.x])
        return TunableByLevel(make, points, data.weights, [names[code] for code in np.flatnonzero(present)])

    levels = np.zeros(len(y), dtype=np.intp) if coordinates.groups is None else coordinates.groups
    data = Observations(coordinates.x, levels, frame.weights, y)
    return tune_on(build(data), data, build, value, edf)
