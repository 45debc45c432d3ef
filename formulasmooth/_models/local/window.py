"""How much each training row counts in the local fit at a point."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics.kernels import TIE, Kernel

LARGEST_RATIO = 1e100  # Ratios of lengths are capped here, so that their squares cannot overflow.
REACH_MARGIN = 1 + 1e-6  # A search for a window's rows looks this much further, so that rounding loses none.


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
