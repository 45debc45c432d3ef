"""Normal errors: the likelihood of least squares and of every smoother."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np

from formulasmooth._base import Vector, cached
from formulasmooth._families.gaussian import GAUSSIAN
from formulasmooth._formula import ModelFrame
from formulasmooth._smoothing import BasisSmoother, LinearSubmodels, Submodels, Sweep, criteria
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.projection import reduce_rows
from formulasmooth._state.reliability import warn_if_exploding, warn_if_missing
from formulasmooth._state.source import RowSource


class ResidualRows(FittedRows):
    """The rows of a fit whose response is its fitted value plus an error."""

    @property
    @abstractmethod
    def smooth(self) -> Vector:
        """The fitted values, less any offset."""

    @property
    def fitted(self) -> Vector:
        offset = self.source.frame.rows.offset
        return self.smooth if offset is None else self.smooth + offset

    @cached
    def residuals(self) -> Vector:
        return self.y - self.smooth

    @property
    def pearson(self) -> Vector:
        return self.residuals * np.sqrt(self.weights) if self.source.frame.weighted else self.residuals

    linear_predictor, working_residuals, deviance_residuals = fitted, residuals, pearson

    @cached
    def left_out(self) -> Vector:
        return self.smoother.leave_one_out(self.y, self.residuals, self.hat)

    @cached
    def fit_variance(self) -> Vector:
        smoother = self.smoother
        return smoother.weights * (smoother.variance() if smoother.variance_waits else self.sweep.variance)


class NormalRows(ResidualRows):
    """The rows of a fit whose fitted values are linear in the response."""

    @cached
    def sweep(self) -> Sweep:
        sweep, smoother = super().sweep, self.smoother
        if self.method.lazy:  # a local fit made at the row itself cannot explode, but one blended to it can
            index = self.source.index
            warn_if_exploding(smoother, index, smoother.points, sweep.variance, smoother.row_variance)
        return sweep

    @cached
    def smooth(self) -> Vector:
        values = self.smoother.fit(self.y).values if self.method.lazy else self.sweep.values
        warn_if_missing(self.source.frame.rows, values, "The fit is NaN", self.method.no_data)
        return values


class NormalErrors(Likelihood):
    """Independent normal errors, whose variances are one dispersion over the weights."""

    family = GAUSSIAN
    rows_class: ClassVar[type[FittedRows]] = NormalRows

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        return -criteria.gaussian_deviance(deviance, source.n, source.totals.log_weight) / 2

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        if frame is None:
            return LinearSubmodels(own.factor, limits)
        return LinearSubmodels(reduce_rows(frame, own.response), limits)
