"""The families of locpoly and loess, with what a search must know of their tuning values."""

import numpy as np

from formulasmooth._numerics.arrays import Vector
from formulasmooth._smoothers.local import CANDIDATES, Sample
from formulasmooth._smoothers.locpoly import LocpolyFamily
from formulasmooth._smoothers.loess import LoessFamily


def _cost(sample: Sample) -> float:
    """Linear in the rows where the compiled loops serve, and quadratic elsewhere."""
    n = len(sample.given)
    return n if sample.compiles(CANDIDATES * n) else max(n, n * n / 200)


class Bandwidths(LocpolyFamily):
    """Local polynomials, with a bandwidth to find for each predictor."""

    per_predictor = True

    def cost(self, per_row: bool) -> float:
        return _cost(self.sample)


class Spans(LoessFamily):
    """Loess, which up to a span of 1 changes only when its windows gain a row."""

    def cost(self, per_row: bool) -> float:
        return _cost(self.sample)

    def steps(self) -> Vector:
        n = len(self.weights)
        return np.arange(round(self.limits()[0] * n), n + 1) / n
