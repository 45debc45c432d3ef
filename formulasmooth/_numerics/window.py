"""How much each training row counts in the local fit at a point."""

from dataclasses import dataclass

import numpy as np

from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._numerics.kernels import TIE, Kernel


@dataclass(frozen=True, eq=False)
class Window:
    """A kernel of the Euclidean distance, after dividing each predictor by its scale.

    The radius is 1, or if ``count`` is given, ``stretch`` times the distance to the count-th nearest row.
    """

    kernel: Kernel
    scales: Vector
    count: int = 0
    stretch: float = 1.0

    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        """From each point to each x. Subtracting before scaling keeps ties at any origin."""
        total = None
        for k, scale in enumerate(self.scales):
            gap = x[:, k] - at[:, k, None]
            gap *= 1 / scale
            gap *= gap
            total = gap if total is None else np.add(total, gap, out=total)
        assert total is not None
        return total

    def weights(self, at: Matrix, x: Matrix) -> Matrix:
        """The kernel weight of each x at each point. x must hold every row that the windows reach."""
        squared = self.squared_distances(at, x)
        if not self.kernel.compact:
            # A common factor cancels in the fit, and without it a distant point's weights underflow.
            squared -= squared.min(axis=1, keepdims=True)
        if not self.count:
            return self.kernel(squared)
        radius = np.partition(squared, self.count - 1, axis=1)[:, self.count - 1, None] * self.stretch**2
        # Where no row is inside the radius, the rows that tie on it share the weight.
        hollow = squared.min(axis=1) >= radius[:, 0] * self.kernel.reach**2
        if hollow.any():
            squared[hollow] = squared[hollow] > radius[hollow] * (1 + TIE) ** 2
            radius[hollow] = 1
        squared *= 1 / radius
        return self.kernel(squared)
