"""Local polynomials on a fixed share of the rows (Cleveland and Devlin 1988). R: ``loess``."""

import math
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, one_of, positive
from formulasmooth._base.errors import whole
from formulasmooth._models.local.every_span import score_every_count
from formulasmooth._models.local.smoother import LocalSmoother, TunableLocal
from formulasmooth._models.local.surface import InterpolatedLoess
from formulasmooth._models.local.window import LARGEST_RATIO, Window
from formulasmooth._numerics import sd
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._numerics.polynomials import terms

WIDEST_SPAN = 100.0  # The fit is then a global polynomial, to three digits.
CELL = 0.2  # A cell of the interpolated surface holds at most this share of a window's rows. R: ``cell``.
# Scoring every span at once takes quadratic time, so it is used only within this many rows and local terms.
EVERY_SPAN_ROWS, EVERY_SPAN_TERMS = 1600, 15
MOST_INTERPOLATED = 4  # A cell in d predictors has 2**d corners. R has the same limit.
COUNT_ROUNDING = 1e-5  # As in R, n * span counts as a whole number if it falls short by less than this.


def trimmed_sd(column: Vector) -> float:
    """The 10% trimmed sd. If that is zero it is the ordinary sd, and for a constant it is 1."""
    trim = math.ceil(len(column) / 10)
    middle = np.sort(column)[trim:-trim]
    return (len(middle) and sd(middle)) or sd(column) or 1.0


class TunableLoess(TunableLocal):
    """Loess of one degree and surface, for any span."""

    argument = "span"

    def __init__(self, x: Matrix, weights: Vector, degree: int = 2, surface: str = "direct") -> None:
        super().__init__(x, weights, one_of("degree", whole("degree", degree, 0), (0, 1, 2)))
        self.surface = one_of("surface", surface, ("direct", "interpolate"))
        columns = self.sample.given.T
        if surface == "interpolate" and len(columns) > MOST_INTERPOLATED:
            raise Error(
                f'surface="interpolate" takes at most {MOST_INTERPOLATED} numeric predictors, and the '
                f'formula has {len(columns)}. Use surface="direct", or fs.gam.'
            )
        if len(columns) > 1:
            self.scales = np.array([trimmed_sd(column) for column in columns])
        else:  # One predictor's scale cancels, and is there only to keep squares from overflowing.
            self.scales = np.array([np.ptp(columns) or 1.0])

    def _count(self, span: float) -> int:
        return math.floor(len(self.weights) * min(span, 1) + COUNT_ROUNDING)

    def at(self, value: Any) -> LocalSmoother | InterpolatedLoess:
        """The smoother for one span."""
        span, n = positive("span", value), len(self.weights)
        count = self._count(span)
        if count < 1:
            raise Error(
                f"span={span:g} covers none of the {n:,} rows. "
                f"A local fit of degree {self.degree} needs a span of at least {self.limits()[0]:.3g}."
            )
        stretch = math.sqrt(min(max(span, 1), LARGEST_RATIO))
        tie_tolerance = self.sample.tie_tolerance(self.scales)
        window = Window(KERNELS["tricube"], self.scales, count, stretch, tie_tolerance)
        exact = LocalSmoother(self.sample, self.weights, window, self.degree)
        if self.surface == "direct":
            return exact
        return InterpolatedLoess(exact, math.floor(n * min(span * CELL, 1)))

    def limits(self) -> tuple[float, float]:
        """The smallest span interpolates: it has a row for each local term, and rows on the window's edge."""
        needed = len(terms(len(self.scales), self.degree)) + 2
        return min(needed / len(self.weights), 1.0), WIDEST_SPAN

    def within_reach(self, values: Any) -> Any:
        """Raise each span to twice the one that interpolates, or to 1 if that is less."""
        return np.maximum(values, min(2 * self.limits()[0], 1.0))

    def steps(self) -> Vector:
        """A span for each count of rows. Above 1, the fit changes smoothly."""
        n = len(self.weights)
        return np.arange(round(self.limits()[0] * n), n + 1) / n

    def batch(self) -> float:
        small = self.copies * len(self.weights) ** 2 <= EVERY_SPAN_ROWS**2
        small &= len(terms(len(self.scales), self.degree)) < EVERY_SPAN_TERMS
        return 1.0 if small and self.surface == "direct" and self.scored_rows is None else 0.0

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        columns = y.reshape(len(y), -1)
        table = score_every_count(self.sample.x, self.scales, self.weights, columns, self.degree)
        return table[[self._count(span) - 1 for span in values.tolist()]]
