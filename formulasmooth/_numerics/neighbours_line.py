"""Compiled loops for nearest neighbours in one predictor."""

import numpy as np

from formulasmooth._numerics.arrays import Matrix, Positions, Vector
from formulasmooth._numerics.jit import jit


@jit
def windows(x: Vector, targets: Vector, k: int, reach: float) -> tuple[Positions, Positions]:
    """For ascending targets, the slices of sorted ``x`` that hold the k nearest rows and their ties."""
    n = len(x)
    starts, stops = np.empty(len(targets), np.intp), np.empty(len(targets), np.intp)
    left = start = stop = max(np.searchsorted(x, targets[0]) - k, 0)
    for i in range(len(targets)):
        target = targets[i]
        while left + k < n and x[left + k] - target < target - x[left]:
            left += 1
        radius = reach * max(target - x[left], x[left + k - 1] - target)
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
def window_sums(
    values: Matrix,
    first: int,
    starts: Positions,
    stops: Positions,
    skip_own: bool,
    out: Matrix,
    places: Positions,
    own: int,
) -> None:
    """Put the column sums of sorted rows ``starts[i]:stops[i]`` in ``out[places[i]]``.

    ``values`` begins at sorted row ``first``. With ``skip_own``, window i leaves out row ``own + i``.
    """
    count, width = len(starts), values.shape[1]
    sums = np.zeros((width, count))
    rows = np.arange(own, own + count)
    for j in range(width):
        if skip_own:
            _add_sliding(values[:, j], first, starts, rows, sums[j])
            _add_sliding(values[:, j], first, rows + 1, stops, sums[j])
        else:
            _add_sliding(values[:, j], first, starts, stops, sums[j])
    for i in range(count):
        for j in range(width):
            out[places[i], j] = sums[j, i]


@jit
def _add_sliding(values: Vector, first: int, starts: Positions, stops: Positions, out: Vector) -> None:
    """Add each window's sum to ``out``, in linear time if the windows move forward.

    A window is a stored sum back from a pivot plus a running sum on from it. Nothing is ever subtracted,
    so a huge value outside the window cannot cost it digits, as it would with prefix sums.
    """
    back = np.empty(len(values) + 1)
    stored, pivot, reached, onward = 0, -1, 0, 0.0
    for i in range(len(starts)):
        start, stop = starts[i] - first, stops[i] - first
        if start > pivot or start < stored or stop < reached:
            stored, pivot, reached, onward = start, stop, stop, 0.0
            back[pivot] = 0.0
            for row in range(pivot - 1, start - 1, -1):
                back[row] = back[row + 1] + values[row]
        while reached < stop:
            onward += values[reached]
            reached += 1
        out[i] += back[start] + onward
