"""The y axis of a term plot, which the effects set and the partial residuals widen only a little."""

from collections.abc import Sequence

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._plots.drawing.canvas import finite_range
from formulasmooth._plots.drawing.curves import Curve
from formulasmooth._plots.drawing.points import MOST_POINTS, evenly_spaced

ROOM = 0.5  # for residuals on each side, in ranges of the effects, which so keep about half of the axis
WIDEST_BAND = 3  # in typical widths; a band that flares further where rows are few does not set the scale
MARGIN = 0.04  # of the axis, at each end


def _finite(parts: Sequence[Vector]) -> Vector:
    values = np.concatenate([np.empty(0), *parts])
    return values[np.isfinite(values)]


def _widened(low: float, high: float, values: Vector, reach: float) -> tuple[float, float]:
    """A range that also holds these values, but grows by at most ``reach`` each way."""
    return max(values.min(initial=low), low - reach), min(values.max(initial=high), high + reach)


def effect_limits(fits: Sequence[Curve], residuals: Sequence[Vector]) -> tuple[float, float]:
    """Limits that hold every curve, and as much of the bands and partial residuals as leaves them legible."""
    low, high = finite_range(_finite([curve.y for curve in fits]))
    bands = [fit.band for fit in fits if fit.band]
    if len(widths := _finite([upper - lower for lower, upper in bands])):
        reach = max(ROOM * (high - low), WIDEST_BAND * float(np.median(widths)))
        low, high = _widened(low, high, _finite([edge for band in bands for edge in band]), reach)
    known = [_finite([each]) for each in residuals]
    # However small the effects, the middle half of the residuals stays in view, to show how small they are.
    middles = [np.quantile(y[evenly_spaced(len(y), MOST_POINTS)], [0.25, 0.75]) for y in known if len(y)]
    low, high = _widened(low, high, _finite(middles), np.inf)
    ends = [np.array(finite_range(y)) for y in known if len(y)]
    low, high = _widened(low, high, _finite(ends), ROOM * (high - low))
    return low - MARGIN * (high - low), high + MARGIN * (high - low)
