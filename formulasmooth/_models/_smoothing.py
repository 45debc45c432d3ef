"""From a model frame to a family of smoothers, for every method that works on coordinates."""

from collections.abc import Callable

from formulasmooth._errors import Error
from formulasmooth._formula import ModelFrame
from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._results.smooth import joined
from formulasmooth._smoothers.by_level import ByLevelFamily
from formulasmooth._smoothers.family import Family


def family_of(frame: ModelFrame, make: Callable[[Matrix, Vector], Family]) -> Family:
    """``make(x, weights)`` on the frame's numeric columns: once, or within each level of its factors."""
    coordinates = frame.rows.coordinates()
    if not coordinates.names:
        raise Error(
            f"A smoother needs a numeric predictor, and {frame.design.formula!r} has none. "
            "For a mean, or a mean in each level, use fs.lm."
        )
    if coordinates.groups is None:
        return make(coordinates.x, frame.weights)
    factors = ":".join(factor.name for factor in frame.design.factors)
    names = [f"{label!r} of {factors}" for label in coordinates.group_labels]
    return ByLevelFamily(make, joined(frame.rows, coordinates), frame.weights, names)
