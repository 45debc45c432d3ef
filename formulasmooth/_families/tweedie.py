"""The Tweedie distribution: a Poisson number of gamma amounts."""

from dataclasses import dataclass

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._families.derivatives import of_power
from formulasmooth._families.family import Family
from formulasmooth._families.links import Identity, Inverse, Log, Sqrt
from formulasmooth._families.poisson import QuasiPoisson


@dataclass(frozen=True)
class Tweedie(Family):
    """Amounts with exact zeros, whose variance is proportional to ``mu**power``. R: ``statmod::tweedie``."""

    power: float = 1.5

    name, r_name = "tweedie", "Tweedie"
    links, has_likelihood = (Log, Identity, Sqrt, Inverse), False
    range_rule = QuasiPoisson.range_rule

    @property
    def description(self) -> str:
        return f"{self.name} (power={self.power!r})"

    def variances(self, mu: Vector, order: int = 3) -> list[Vector]:
        return of_power(mu, self.power, order)

    def deviance(self, y: Vector, mu: Vector) -> Vector:
        # Written in y / mu with expm1, it stays accurate near a perfect fit and for a power near 1 or 2.
        ratio, a, b = y / mu, 1 - self.power, 2 - self.power
        log = np.log(np.where(y > 0, ratio, 1))
        return 2 * mu**b * np.where(y > 0, ratio * np.expm1(a * log) / a - np.expm1(b * log) / b, 1 / b)

    def start(self, y: Vector, weights: Vector) -> Vector:
        return np.where(y > 0, y, y.mean() / 10)  # a zero starts at a small mean, in the response's own units
