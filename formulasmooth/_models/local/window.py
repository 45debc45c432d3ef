"""How much each training row counts in the local fit at a point."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._numerics.kernels import TIE, Kernel


@dataclass(frozen=True, eq=False)
class Window:
    """A kernel of the Euclidean distance, after dividing each predictor by its scale.

    The radius is 1, or if ``count`` is given, ``stretch`` times the distance to the count-th nearest row.
    A row within ``slack`` of the edge is on it.
    """

    kernel: Kernel
    scales: Vector
    count: int = 0
    stretch: float = 1.0
    slack: float = 0.0

    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        """From each point to each x. Subtracting before scaling keeps ties at any origin."""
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
        """``profile``, after the rules for rows that tie with the edge."""
        edge = np.sqrt(radius)
        if self.slack > TIE * edge.min():
            np.copyto(squared, radius[:, None], where=np.abs(np.sqrt(squared) - edge[:, None]) <= self.slack)
            nearest = squared.min(axis=1)
        if self.count:
            # Where no row is inside the radius, the rows that tie on it share the weight.
            hollow = nearest >= radius * self.kernel.reach**2
            if hollow.any():
                squared[hollow] = squared[hollow] > radius[hollow, None] * (1 + TIE) ** 2
                radius[hollow] = 1
        return self.profile(squared, radius, nearest)
