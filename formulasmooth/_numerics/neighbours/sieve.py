"""Lower bounds on distances from one matrix product, for dimensions in which a k-d tree prunes little."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from formulasmooth._base.arrays import Matrix, Vector

CLIP = 1e6  # coordinates are held within this, which can only shorten a distance
SINGLE_EPSILON = float(np.finfo(np.float32).eps)
UNDERFLOW = 1e-30  # more than a squared distance can lose to underflow in single precision


class Sieve:
    """Bounds in single precision. They only choose the sites whose exact distances are taken.

    Coordinates have a row per predictor.
    """

    def __init__(self, sites: Matrix, scales: Vector) -> None:
        self.centre, self.scales = np.median(sites, axis=1, keepdims=True), scales[:, None]
        z, squares = self._standard(sites)
        self.right = np.vstack([-2 * z, np.ones(len(squares)), squares], dtype=np.float32)

    def _standard(self, points: Matrix) -> tuple[Matrix, Vector]:
        """Centred coordinates, and their sums of squares less all that rounding could add to a distance."""
        with np.errstate(over="ignore"):
            z = ((points - self.centre) / self.scales).clip(-CLIP, CLIP)
        return z, (z * z).sum(axis=0) * (1 - 4 * (len(z) + 4) * SINGLE_EPSILON) - UNDERFLOW

    def bounds(self, targets: Matrix) -> NDArray[Any]:
        """Lower bounds on the squared distances, with shape (targets, sites)."""
        z, squares = self._standard(targets)
        return np.vstack([z, squares, np.ones(len(squares))], dtype=np.float32).T @ self.right
