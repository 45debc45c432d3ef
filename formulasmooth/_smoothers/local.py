"""Local polynomial regression: what locpoly and loess share. They differ only in their window."""

from copy import copy
from functools import cached_property

import numpy as np

from formulasmooth._errors import Error
from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._numerics.line import Line
from formulasmooth._numerics.polynomials import local_rows
from formulasmooth._numerics.window import Window
from formulasmooth._smoothers.protocol import Smoother


class Sample:
    """The training points, and the orderings of them that all tuning values share."""

    def __init__(self, x: Matrix) -> None:
        self.given = np.asarray(x, dtype=float)

    @cached_property
    def line(self) -> Line:
        return Line(self.given[:, 0])

    @cached_property
    def x(self) -> Matrix:
        """The points. In one predictor, values that differ only by rounding are made equal."""
        if self.given.shape[1] > 1 or not self.line.tied:
            return self.given
        return self.line.x[self.line.codes, None]


class LocalSmoother(Smoother):
    """At each point, a weighted polynomial fit to the rows in a window around it."""

    def __init__(
        self, sample: Sample, weights: Vector, window: Window, degree: int, robustness: Vector | None = None
    ) -> None:
        super().__init__(sample.x, weights)
        self.sample, self.window, self.degree = sample, window, degree
        self.mass = weights if robustness is None else weights * robustness
        self.slope = False

    def rows(self, at: Matrix) -> Matrix:
        x = self.sample.x
        weights = self.window.weights(at, x)
        weights *= self.mass
        rows = local_rows(x, at, weights, self.degree, self.slope)[:, -1]
        if self.slope:
            rows[~rows.any(axis=1)] = np.nan  # one distinct x has no slope
        return rows

    def derivative(self) -> Smoother:
        if self.sample.x.shape[1] > 1:
            return super().derivative()
        if self.degree == 0:
            raise Error("derivative=1 needs a local slope, and degree=0 fits none. Use degree=1 or more.")
        smoother = copy(self)
        smoother.slope = True
        return smoother
