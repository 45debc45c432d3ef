"""Searches along one positive argument, on a log scale: for the global minimum, and for a given level."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from formulasmooth._numerics.arrays import Vector

COARSE = 13  # points in the first grid, at least
TIE = 1e-11  # criteria this close, relatively, differ by rounding alone


@dataclass(frozen=True)
class Axis:
    """The values to search: from ``low`` to ``high``, but only the ``steps`` as far as those go."""

    low: float
    high: float
    steps: Vector | None = None

    def between(self, left: float, right: float, wanted: float) -> float | None:
        """The allowed value strictly between two others that is nearest the one wanted."""
        if self.steps is None or max(left, wanted) >= self.steps[-1] < self.high:
            return wanted if left < wanted < right else None
        inside = self.steps[self.steps.searchsorted(left, "right") : self.steps.searchsorted(right)]
        position = inside.searchsorted(wanted)
        near = inside[max(position - 1, 0) : position + 1]
        return float(near[np.abs(near - wanted).argmin()]) if len(near) else None

    def grid(self, count: int) -> list[float]:
        """About ``count`` allowed values, evenly spaced in their logarithms, with both ends."""
        inner = np.geomspace(self.low, self.high, count)[1:-1]
        found = {self.between(self.low, self.high, float(value)) for value in inner}
        return sorted(value for value in found | {self.low, self.high} if value is not None)


def first_lowest(heights: Vector) -> int:
    """``argmin``, where rounding does not decide between equal heights."""
    return int(np.argmax(heights <= heights.min() * (1 + TIE)))


def minimise(
    criterion: Callable[[float], float], axis: Axis, budget: int, tolerance: float
) -> Iterator[float]:
    """Evaluate a non-negative criterion where its global minimum may be, and yield each value tried.

    After a grid, the lowest point is refined to a relative ``tolerance``. What is left of ``budget``
    goes to the gaps that could still hide a lower one, judged by how rough the criterion is near them.
    So a smooth criterion stops early, and a jagged one is searched densely. Infinity marks a value to skip.
    """
    start = axis.grid(min(max(COARSE, budget // 5), 41))
    if axis.steps is not None and len(axis.steps) <= budget:
        start = sorted({*start, *axis.steps.tolist()})
        budget += len(start)
    tried: dict[float, float] = {}
    for value in start:
        tried[value] = criterion(value)
        yield value
    while True:
        values = np.array(sorted(tried))
        heights = np.array([tried[value] for value in values])
        if np.isinf(heights.min()) or len(values) < 3:
            return
        following = _refinement(axis, values, heights, tolerance)
        if following is None and len(tried) < budget:
            following = _exploration(axis, values, heights, tolerance)
        if following is None:
            return
        tried[following] = criterion(following)
        yield following


def _refinement(axis: Axis, values: Vector, heights: Vector, tolerance: float) -> float | None:
    """The next value beside the lowest point, or None once its neighbours are close."""
    best = first_lowest(heights)
    around = [max(best - 1, 0), best, min(best + 1, len(values) - 1)]
    left, middle, right = values[around].tolist()
    rise_left, _, rise_right = np.maximum(heights[around] - heights[best], 0).tolist()
    below, above = math.log(middle / left), math.log(right / middle)
    wide, narrow = max(below, above), min(below, above)
    if wide <= tolerance or max(rise_left, rise_right) <= TIE * heights[best]:
        return None
    side = 1 if above > below else -1
    if math.isinf(rise_right if side > 0 else rise_left):
        step = side * wide / 2
    elif narrow == 0:
        step = side * wide / 4
    elif wide > 4 * narrow or math.isinf(rise_left + rise_right):
        # Parabolas alone creep up from one side and leave the other wide.
        step = side * min(math.sqrt(wide * narrow), wide / 2)
    else:
        step = (rise_left * above**2 - rise_right * below**2) / (2 * (rise_left * above + rise_right * below))
    if abs(step) < 0.45 * tolerance:
        step = side * 0.45 * tolerance
    wanted = middle * math.exp(step)
    gaps = [(middle, right), (left, middle)][:: 1 if step > 0 else -1]
    return axis.between(*gaps[0], wanted) or axis.between(*gaps[1], wanted)


def _exploration(axis: Axis, values: Vector, heights: Vector, tolerance: float) -> float | None:
    """The middle of the gap most likely to hide a lower point, or None if no gap could."""
    widths = np.diff(np.log(values))
    with np.errstate(invalid="ignore"):
        chords = (heights[:-2] * widths[1:] + heights[2:] * widths[:-1]) / (widths[1:] + widths[:-1])
        bends = np.nan_to_num(np.abs(heights[1:-1] - chords), posinf=0)
        # A bend measured over wide gaps says little about a narrow one beside them.
        bends /= np.sqrt(widths[1:] + widths[:-1])
        roughness = sliding_window_view(np.pad(bends, 2), 4).max(axis=1) * np.sqrt(widths)
        excess = np.minimum(heights[:-1], heights[1:]) - heights.min()
    promise = 6 * roughness / (excess + 1e-7 * heights.min() + np.finfo(float).tiny ** 0.5)
    borders = np.isinf(heights[:-1]) != np.isinf(heights[1:])
    promise[borders] = np.maximum(promise[borders], 50 * widths[borders])
    promise[widths <= tolerance] = 0
    for gap in np.argsort(-np.minimum(promise, 10) * widths * (promise > 1), kind="stable"):
        if promise[gap] <= 1:
            break
        left, right = values[gap : gap + 2].tolist()
        if middle := axis.between(left, right, math.sqrt(left) * math.sqrt(right)):
            return middle
    return None


def descend_to(level: float, height: Callable[[float], float], axis: Axis) -> Iterator[float]:
    """Evaluate a positive, falling function until it meets ``level``, and yield each value tried.

    It starts at the low end and strides up, because the high end can be far dearer to evaluate.
    """

    def excess(value: float) -> float:
        found = height(value)
        return math.log(found / level) if found > 0 else math.inf

    right, under, stride = axis.low, excess(axis.low), 0.0
    left, over = right, under
    yield right
    while under > 0 and right < axis.high:
        left, over = right, under
        stride = max(2 * stride, min(over, 20), 0.1)
        wanted = left * math.exp(stride)
        right = (wanted < axis.high and axis.between(left, axis.high, wanted)) or axis.high
        under = excess(right)
        yield right
    # False position; an end that stays put is discounted (the Illinois rule), so both ends close in.
    moved, miss = 0, under
    while over > 0 > under and abs(miss) > 1e-9 and right > left * (1 + 1e-9):
        share = over / (over - under) if math.isfinite(over) else 0.5
        value = axis.between(left, right, left * (right / left) ** share)
        if value is None:
            return
        miss = excess(value)
        yield value
        if miss > 0:
            left, over, under, moved = value, miss, under / 2 if moved < 0 else under, -1
        else:
            right, under, over, moved = value, miss, over / 2 if moved > 0 else over, 1
