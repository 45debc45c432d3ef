"""Compiled loops for nearest neighbours in one predictor."""

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._base.jit import jit
from formulasmooth._numerics.kernels import TIE_FACTOR


@jit
def windows(x: Vector, targets: Vector, k: int, tolerance: float) -> tuple[Positions, Positions]:
    """For ascending targets, the slices of sorted ``x`` that hold the k nearest rows and their ties."""
    n = len(x)
    starts, stops = np.empty(len(targets), np.intp), np.empty(len(targets), np.intp)
    left = start = stop = max(np.searchsorted(x, targets[0]) - k, 0)
    for i in range(len(targets)):
        target = targets[i]
        while left + k < n and x[left + k] - target < target - x[left]:
            left += 1
        radius = TIE_FACTOR * max(target - x[left], x[left + k - 1] - target) + tolerance
        # The ends move on from the last target's, so a long run of ties is crossed once.
        while target - x[start] > radius:
            start += 1
        while start > 0 and target - x[start - 1] <= radius:
            start -= 1
        while stop < n and x[stop] - target <= radius:
            stop += 1
        while x[stop - 1] - target > radius:
            stop -= 1
        starts[i], stops[i] = start, stop
    return starts, stops


@jit
def add_window_sums(values: Matrix, starts: Positions, stops: Positions, out: Matrix) -> None:
    """Add ``values[j, starts[i]:stops[i]].sum()`` to ``out[j, i]``, in linear time if the windows advance.

    A run of windows that share a pivot needs only the running sums outward from it. Nothing is subtracted,
    so a huge value outside a window cannot cost it digits, as it would with prefix sums.
    """
    outward = np.empty(values.shape[1] + 1)
    first = 0
    while first < len(starts):
        last, low, pivot, high = first, starts[first], stops[first], stops[first]
        while last < len(starts) and starts[last] <= pivot <= stops[last]:
            low, high = min(low, starts[last]), max(high, stops[last])
            last += 1
        for j in range(len(values)):
            outward[pivot] = total = 0.0
            for row in range(pivot - 1, low - 1, -1):
                outward[row] = total = total + values[j, row]
            total = 0.0
            for row in range(pivot, high):
                outward[row + 1] = total = total + values[j, row]
            for i in range(first, last):
                out[j, i] += outward[starts[i]] + outward[stops[i]]
        first = last
