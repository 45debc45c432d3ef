"""How much each training row counts in the local fit at a point, and which rows a window can reach."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector
from formulasmooth._numerics.kernels import TIE, Kernel

LARGEST_RATIO = 1e100  # Ratios of lengths are capped here, so that their squares cannot overflow.
REACH_MARGIN = 1 + 1e-6  # A search for a window's rows looks this much further, so that rounding loses none.
BOX = 64  # A box holds this many points, so that testing it costs little beside using them.
FEW_BOXES = 6  # It is quicker to use this many boxes than to test which of them a window reaches.


@dataclass(frozen=True, eq=False)
class Window:
    """A kernel of the Euclidean distance, after dividing each predictor by its scale.

    The radius is 1, or if ``count`` is given, ``stretch`` times the distance to the count-th nearest row.
    A row within ``tie_tolerance`` of the edge is on it.
    """

    kernel: Kernel
    scales: Vector
    count: int = 0
    stretch: float = 1.0
    tie_tolerance: float = 0.0

    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        """The (m, n) squared distances from ``at`` (m, d) to ``x`` (n, d).

        Subtracting before scaling keeps ties, wherever the origin is.
        """
        gaps = (np.subtract(x[:, k], at[:, k, None]) * (1 / scale) for k, scale in enumerate(self.scales))
        return reduce(operator.iadd, (np.square(gap, out=gap) for gap in gaps))

    def profile(self, squared: Matrix, radius: Vector, nearest: Vector) -> Matrix:
        """The kernel, given each point's squared distances, squared radius and least squared distance."""
        if self.count:
            squared *= 1 / radius[:, None]
        elif not self.kernel.compact:
            # A common factor cancels in the fit, and without it a distant point's weights underflow.
            squared -= nearest[:, None]
        return self.kernel(squared)

    def weights(self, at: Matrix, x: Matrix) -> Matrix:
        """The kernel weight of each x at each point. x must hold every row that the windows reach."""
        squared, radius = self.squared_distances(at, x), np.ones(len(at))
        if self.count:
            radius = np.partition(squared, self.count - 1, axis=1)[:, self.count - 1] * self.stretch**2
        return self.within(squared, radius, squared.min(axis=1))

    def within(self, squared: Matrix, radius: Vector, nearest: Vector) -> Matrix:
        """The kernel weights of ``profile``, after applying the rules for rows that tie with the edge."""
        edge = np.sqrt(radius)
        if self.tie_tolerance > TIE * edge.min():
            tied = np.abs(np.sqrt(squared) - edge[:, None]) <= self.tie_tolerance
            np.copyto(squared, radius[:, None], where=tied)
            nearest = squared.min(axis=1)
        if self.count:
            # Where no row is inside the radius, the rows that tie on it share the weight.
            empty = nearest >= radius * self.kernel.reach**2
            if empty.any():
                squared[empty] = squared[empty] > radius[empty, None] * (1 + TIE) ** 2
                radius[empty] = 1
        return self.profile(squared, radius, nearest)


def nearby_order(x: Matrix, scales: Vector) -> Positions:
    """The k-d order of the points (n, d), in which each run of ``BOX`` points lies close together."""
    order, pending = np.arange(len(x)), [(0, len(x))]
    columns = np.ascontiguousarray(x.T)
    while pending:
        lo, hi = pending.pop()
        if hi - lo > BOX:
            part = columns.take(order[lo:hi], axis=1)
            half = 1 << ((hi - lo - 1).bit_length() - 1)  # A power of two keeps the runs aligned.
            widest = np.argmax((part.max(axis=1) - part.min(axis=1)) / scales)
            order[lo:hi] = order[lo:hi][np.argpartition(part[widest], half)]
            pending += [(lo, lo + half), (lo + half, hi)]
    return order


class Boxes:
    """Bounding boxes at two levels: around each run of ``BOX`` rows in ``order``, and of ``BOX**2`` rows."""

    def __init__(self, x: Matrix, order: Positions) -> None:
        self.order = order
        self.columns = columns = x.T.take(self.order, axis=1)
        self.corners = {
            size: [f.reduceat(columns, np.arange(0, len(x), size), axis=1) for f in (np.minimum, np.maximum)]
            for size in (BOX**2, BOX)
        }

    def within(self, window: Window, at: Matrix) -> Positions:
        """The positions of a superset of the rows that have weight in the fit at any of these points."""
        n = len(self.order)
        found = np.arange(-(-n // BOX**2))
        for size, (low, high) in self.corners.items():
            if len(found) > FEW_BOXES:
                found = found[_reached(window, at, low.take(found, axis=1), high.take(found, axis=1), size)]
            found = (BOX * found[:, None] + np.arange(BOX)).ravel()
            found = found[found * (size // BOX) < n]
        if FEW_BOXES * BOX < len(found) < n / 4:  # Filter once more, treating each row as a box.
            rows = self.columns.take(found, axis=1)
            found = found[_reached(window, at, rows, rows, 1)]
        return self.order[found]


def _reached(window: Window, at: Matrix, low: Matrix, high: Matrix, size: int) -> Mask:
    """Which of these boxes of ``size`` rows a window could reach from the box around the points."""
    below = (at.min(axis=0)[:, None] - high) / window.scales[:, None]
    above = (low - at.max(axis=0)[:, None]) / window.scales[:, None]
    near = (np.maximum(np.maximum(below, above), 0) ** 2).sum(axis=0)
    far = (np.minimum(below, above) ** 2).sum(axis=0)
    reach = window.kernel.reach**2
    if window.count:
        enough = min(-(-window.count // size), len(far) - 1)  # One is spare: the last box may be short.
        reach = np.partition(far, enough)[enough] * window.stretch**2
    elif not window.kernel.compact:
        reach += far.min()
    return np.sqrt(near) <= np.sqrt(reach) * REACH_MARGIN + window.tie_tolerance
