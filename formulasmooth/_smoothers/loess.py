"""Local polynomials on a fixed share of the rows. R: ``loess``."""

import math
from typing import Any

import numpy as np

from formulasmooth._errors import Error, one_of, positive, whole
from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._numerics.polynomials import terms
from formulasmooth._numerics.window import Window
from formulasmooth._smoothers.family import Family
from formulasmooth._smoothers.local import LocalSmoother, Sample
from formulasmooth._smoothers.protocol import Smoother

WIDEST_SPAN = 100.0  # the fit is then a global polynomial, to three digits


def trimmed_sd(column: Vector) -> float:
    """The sd without the outer tenth at each end; of all values if that is zero; 1 for a constant."""
    trim = math.ceil(len(column) / 10)
    for values in (np.sort(column)[trim:-trim], column):
        if len(values) > 1 and np.ptp(values) > 0:
            return float(values.std(ddof=1))
    return 1.0


class LoessFamily(Family):
    """Loess of one degree and surface, for any span."""

    argument = "span"

    def __init__(self, x: Matrix, weights: Vector, degree: int = 2, surface: str = "direct") -> None:
        self.degree = one_of("degree", whole("degree", degree, 0), (0, 1, 2))
        self.surface = one_of("surface", surface, ("direct", "interpolate"))
        self.sample, self.weights = Sample(x), weights
        columns = self.sample.given.T
        # One predictor's scale cancels, and is there only to keep squares from overflowing.
        scales = [trimmed_sd(column) for column in columns] if len(columns) > 1 else [np.ptp(columns) or 1.0]
        self.scales = np.array(scales)

    def at(self, value: Any, robustness: Vector | None = None) -> Smoother:
        """The smoother for one span. ``robustness`` multiplies the weights in the local fits only."""
        span, n = positive("span", value), len(self.weights)
        count = math.floor(n * min(span, 1) + 1e-5)
        if count < 1:
            raise Error(
                f"span={span:g} covers none of the {n:,} rows. "
                f"A local fit of degree {self.degree} needs a span of at least {self.limits()[0]:.3g}."
            )
        window = Window(KERNELS["tricube"], self.scales, count, math.sqrt(min(max(span, 1), 1e100)))
        return LocalSmoother(self.sample, self.weights, window, self.degree, robustness)

    def limits(self) -> tuple[float, float]:
        """From the span that interpolates: a row for each local term, and one on the window's edge."""
        needed = len(terms(len(self.scales), self.degree)) + 2
        return min(needed / len(self.weights), 1.0), WIDEST_SPAN
