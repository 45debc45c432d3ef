"""The kernels, as functions of the squared distance in bandwidths. Each is 1 at the centre."""

import math
from dataclasses import dataclass

import numpy as np

from formulasmooth._base import Matrix

TIE = 1e-9  # distances within this share of each other are equal
TIE_FACTOR = 1 + TIE
FARTHEST = 1e150  # greater distances are all tied, because their squares would overflow
GAUSSIAN_REACH = 21.5  # sd, where the Gaussian has fallen to 1e-100


@dataclass(frozen=True)
class Kernel:
    """``(1 - u**power)**exponent`` for u up to 1, or, if not ``compact``, ``exp(-u**2 / 2)``."""

    name: str
    power: int = 2
    exponent: int = 0
    compact: bool = True

    @property
    def reach(self) -> float:
        """The distance beyond which the kernel is zero. A point that ties with the edge is on it."""
        if not self.compact:
            return GAUSSIAN_REACH
        return 1 - TIE if self.exponent else TIE_FACTOR

    def __call__(self, squared: Matrix) -> Matrix:
        """The kernel at these squared distances."""
        inside = squared <= self.reach**2
        squared = np.minimum(squared, self.reach**2)
        if not self.compact:
            squared *= -0.5
            return np.multiply(np.exp(squared, out=squared), inside, out=squared)
        if self.power == 1:
            np.sqrt(squared, out=squared)
        elif self.power == 3:
            squared *= np.sqrt(squared)
        base = np.subtract(1, squared, out=squared)
        value = base * inside if self.exponent else inside.astype(float)
        for _ in range(self.exponent - 1):
            value *= base
        return value

    def volume(self, dimensions: int) -> float:
        """The kernel's integral over all space. Dividing by it gives a density."""
        if not self.compact:
            return (2 * math.pi) ** (dimensions / 2)
        ball = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
        return ball * math.prod(k / (k + dimensions / self.power) for k in range(1, self.exponent + 1))


_ALL = (
    Kernel("gaussian", compact=False),
    Kernel("epanechnikov", 2, 1),
    Kernel("tricube", 3, 3),
    Kernel("biweight", 2, 2),
    Kernel("triangular", 1, 1),
    Kernel("uniform", 2, 0),
)
KERNELS = {kernel.name: kernel for kernel in _ALL}
