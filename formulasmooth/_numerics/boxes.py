"""Points grouped into small boxes, to find the few that a window can reach."""

import numpy as np

from formulasmooth._numerics.arrays import Matrix, Positions, Vector
from formulasmooth._numerics.window import Window

BOX = 64  # points


def nearby_order(x: Matrix, scales: Vector) -> Positions:
    """An order of the points in which each run of ``BOX`` is compact: split along the widest side."""
    order, pending = np.arange(len(x)), [(0, len(x))]
    columns = np.ascontiguousarray(x.T)
    while pending:
        lo, hi = pending.pop()
        if hi - lo > BOX:
            part = columns.take(order[lo:hi], axis=1)
            half = 1 << ((hi - lo - 1).bit_length() - 1)  # a power of two, so that runs stay aligned
            widest = np.argmax((part.max(axis=1) - part.min(axis=1)) / scales)
            order[lo:hi] = order[lo:hi][np.argpartition(part[widest], half)]
            pending += [(lo, lo + half), (lo + half, hi)]
    return order


class Boxes:
    """The rows in runs of ``BOX`` along ``order``, with the box around each run and each ``BOX`` runs."""

    def __init__(self, x: Matrix, order: Positions) -> None:
        self.order = order
        columns = x.T.take(self.order, axis=1)
        self.corners = {
            size: [f.reduceat(columns, np.arange(0, len(x), size), axis=1) for f in (np.minimum, np.maximum)]
            for size in (BOX**2, BOX)
        }

    def within(self, window: Window, at: Matrix) -> Positions:
        """Rows among which are all that count in the fit at any of these points."""
        n, scales = len(self.order), window.scales[:, None]
        found = np.arange(-(-n // BOX**2))
        for size, (low, high) in self.corners.items():
            if len(found) > 1:
                below = (at.min(axis=0)[:, None] - high[:, found]) / scales
                above = (low[:, found] - at.max(axis=0)[:, None]) / scales
                near = (np.maximum(np.maximum(below, above), 0) ** 2).sum(axis=0)
                far = (np.minimum(below, above) ** 2).sum(axis=0)
                found = found[near <= _squared_reach(window, far, size) * (1 + 1e-6)]
            found = (BOX * found[:, None] + np.arange(BOX)).ravel()
            found = found[found * (size // BOX) < n]
        return self.order[found]


def _squared_reach(window: Window, far: Vector, size: int) -> float:
    """No window reaches further, given the greatest squared distance to each box of ``size`` rows."""
    if window.count:
        enough = min(-(-window.count // size), len(far) - 1)  # one spare, as the last box may be short
        return np.partition(far, enough)[enough] * window.stretch**2
    return window.kernel.reach**2 + (0 if window.kernel.compact else far.min())
