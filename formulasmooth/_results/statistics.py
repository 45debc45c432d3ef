"""Every per-row Series and model-level number of a regression, from its smoother and response."""

import math
from typing import Self

import numpy as np
import pandas as pd
from scipy.linalg.blas import dnrm2

from formulasmooth._base.arrays import Points, Vector, dot
from formulasmooth._base.errors import warn
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._formula.magnitude import require_squares
from formulasmooth._results.fit import Call, Fit, cached
from formulasmooth._smoothing import criteria, influence
from formulasmooth._smoothing.protocol import Smoother, Sweep


def less_offset(frame: ModelFrame) -> Vector:
    """The response less the offset, for rows that may be only some of a fit's."""
    return frame.y if frame.rows.offset is None else frame.y - frame.rows.offset


def response(frame: ModelFrame) -> Vector:
    """What a smoother smooths: the response less the offset, if its sum of squares can be computed."""
    y = less_offset(frame)
    require_squares(frame.design, dnrm2(y * np.sqrt(frame.weights) if frame.weighted else y))
    return y


class Statistics(Fit):
    """A linear smoother applied to ``y``, which is ``response(frame)``."""

    def __init__(self, call: Call, frame: ModelFrame, smoother: Smoother, y: Vector) -> None:
        super().__init__(call, frame)
        self._smoother, self._y = smoother, y

    def _checked(self) -> Self:
        """The fit, once it has given the warnings that belong with fitting."""
        _ = self.df_residual
        return self

    def _points(self, rows: DesignRows) -> Points:
        """New rows, as the smoother takes them."""
        return rows

    @cached
    def _sweep(self) -> Sweep:
        return self._smoother.sweep(self._y, row_variance=self._smoother.row_variance, hat=True)

    @property
    def _smooth(self) -> Vector:
        return self._sweep.values

    @property
    def _hat(self) -> Vector:
        return self._sweep.hat

    @cached
    def _residuals(self) -> Vector:
        return self._y - self._smooth

    @property
    def _pearson(self) -> Vector:
        return self._residuals * np.sqrt(self._frame.weights) if self._frame.weighted else self._residuals

    @cached
    def _left_out(self) -> Vector:
        return self._smoother.leave_one_out(self._y, self._residuals, self._hat)

    @property
    def _scale(self) -> float:
        """Sigma, as a divisor: a perfect fit has no scale."""
        return self.sigma or math.nan

    @property
    def _rstandard(self) -> Vector:
        weighted_variance = self._smoother.weights * self._sweep.variance
        return influence.rstandard(self._pearson, self._hat, weighted_variance, self._scale)

    @property
    def _cooks(self) -> Vector:
        return influence.cooks_distance(self._pearson, self._hat, self.edf or math.nan, self._scale)

    @cached
    def _all_rows(self) -> int:
        """The number of rows behind the solution: more than ``nobs``, if these are one partition's."""
        return self.nobs

    @cached
    def _total_weight(self) -> float:
        return float(self._frame.weights.sum())

    @cached
    def _total_log_weight(self) -> float:
        return float(np.log(self._frame.weights).sum()) if self._frame.weighted else 0.0

    def _residual_df(self) -> float:
        return criteria.residual_df(self.nobs, self.edf, dot(self._smoother.weights, self._sweep.variance))

    @property
    def fitted(self) -> pd.Series:
        """The fitted values. R: ``fitted``."""
        offset = self._frame.rows.offset
        return self._series(self._smooth if offset is None else self._smooth + offset, "fitted")

    @property
    def residuals(self) -> pd.Series:
        """The response less the fitted values. R: ``residuals``."""
        return self._series(self._residuals, "residuals")

    @property
    def hatvalues(self) -> pd.Series:
        """The weight of each row in its own fitted value: the diagonal of S. R: ``hatvalues``."""
        return self._series(self._hat, "hatvalues")

    @property
    def leverage(self) -> pd.Series:
        """Another name for ``hatvalues``."""
        return self.hatvalues

    @property
    def rstandard(self) -> pd.Series:
        """Residuals over their own standard deviations. R: ``rstandard``."""
        return self._series(self._rstandard, "rstandard")

    @property
    def cooks_distance(self) -> pd.Series:
        """How far the fit moves when each row is left out. R: ``cooks.distance``."""
        return self._series(self._cooks, "cooks_distance")

    @property
    def loo_residuals(self) -> pd.Series:
        """Each row's residual from the fit that leaves it out. R: ``rstandard(type="predictive")``."""
        return self._series(self._left_out, "loo_residuals")

    @cached
    def edf(self) -> float:
        """Effective degrees of freedom: the sum of the hat values."""
        return float(self._hat.sum())

    @cached
    def df_residual(self) -> float:
        """Residual degrees of freedom. For least squares, ``nobs - edf``. R: ``df.residual``."""
        df = self._residual_df()
        if df == 0:
            warn(
                f"The fit passes through all {self.nobs} rows, so no residual degrees of freedom are left. "
                "Sigma, standard errors and tests are NaN. Use fewer terms, more smoothing or more rows."
            )
        return df

    @cached
    def rss(self) -> float:
        """The weighted residual sum of squares. R: ``deviance``."""
        return dot(self._frame.weights, self._residuals**2)

    @cached
    def sigma(self) -> float:
        """The residual standard error. R: ``sigma``."""
        return math.sqrt(criteria.ratio(self.rss, self.df_residual))

    @cached
    def r_squared(self) -> float:
        """The share of the response's variation that the fit explains."""
        weights, y = self._frame.weights, self._y - self._y[0]
        total = dot(weights, (y - dot(weights, y) / self._total_weight) ** 2)
        return 1 - criteria.ratio(self.rss, total)

    @cached
    def loocv(self) -> float:
        """The weighted mean of the squared leave-one-out residuals."""
        return dot(self._frame.weights, self._left_out**2) / self._total_weight

    @property
    def gcv(self) -> float:
        """Generalised cross-validation: ``(rss / sum(w)) / (1 - edf / nobs)**2``."""
        return criteria.gcv(self.rss, self._total_weight, self.edf, self.nobs)

    def _information(self, cost: float) -> float:
        if self.df_residual == 0:
            return math.nan
        return criteria.gaussian_deviance(self.rss, self.nobs, self._total_log_weight) + cost * (self.edf + 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, counting ``edf`` coefficients and sigma. R: ``AIC``."""
        return self._information(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, counting ``edf`` coefficients and sigma. R: ``BIC``."""
        return self._information(math.log(self.nobs))
