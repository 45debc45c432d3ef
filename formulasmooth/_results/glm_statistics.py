"""The per-row Series and model-level numbers of a generalised linear model."""

import math

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import listing, warn
from formulasmooth._formula import ModelFrame
from formulasmooth._likelihood.families import are_whole
from formulasmooth._likelihood.irls import Estimate, GlmProblem, NotConverged
from formulasmooth._likelihood.working import linear_predictor, on_all_rows, working_smoother
from formulasmooth._results.fit import Call, cached
from formulasmooth._results.projection import Projection
from formulasmooth._smoothing import criteria, influence
from formulasmooth._smoothing.classes import observation_weights
from formulasmooth._smoothing.protocol import one_minus


class GlmStatistics(Projection):
    """The smoother works on the link scale, so ``_y`` and ``_residuals`` are the working ones."""

    def __init__(
        self, call: Call, frame: ModelFrame, likelihood: GlmProblem, estimate: Estimate, trials: Vector
    ) -> None:
        smoother = working_smoother(likelihood, estimate)
        super().__init__(call, frame, smoother, smoother.response)
        self._likelihood, self._maximum, self._trials = likelihood, estimate, trials
        self._family = likelihood.family

    @cached
    def _estimates(self) -> Vector:
        return self._maximum.coefficients

    @cached
    def _eta(self) -> Vector:
        return linear_predictor(self._likelihood, self._maximum)

    @cached
    def _mu(self) -> Vector:
        return self._family.mean(self._eta)

    @property
    def _smooth(self) -> Vector:
        return self._eta - self._likelihood.offset

    @cached
    def _hat(self) -> Vector:
        return self._sweep.hat * self._maximum.finite

    @cached
    def _residuals(self) -> Vector:
        return on_all_rows(self._maximum, self._maximum.state.residuals, 0.0)

    @cached
    def _signs(self) -> Vector:
        """Those of the response less its mean. The inverse link falls, which turns the working residuals."""
        return np.sign(self._residuals) * (-1 if self.link == "inverse" else 1)

    @cached
    def _pearson(self) -> Vector:
        return self._signs * np.abs(self._residuals) * np.sqrt(self._smoother.weights)

    @cached
    def _deviance_residuals(self) -> Vector:
        return self._signs * np.sqrt(self._deviances(self._eta))

    def _deviances(self, eta: Vector) -> Vector:
        model = self._likelihood
        with np.errstate(all="ignore"):  # without an intercept, the null model's mean may be impossible
            return model.weights * np.maximum(self._family.working(model.y, eta).deviance, 0)

    @cached
    def _observation_hat(self) -> Vector:
        """The hat value of one observation in each row, which is what leave-one-out takes away.

        The weights of proportions, rates and measurements are trials, exposures and precisions, not counts.
        """
        frame = self._frame
        if frame.weighted and self._family.known_dispersion and are_whole(frame.y):
            return self._hat * observation_weights(frame.weights) / frame.weights
        return self._hat

    @cached
    def _left_out(self) -> Vector:
        eta = self._eta - self._residuals * self._observation_hat / one_minus(self._observation_hat)
        eta = self._possible(eta, self._frame.rows.index, "leave-one-out mean")
        return self._likelihood.y - self._family.mean(eta)

    def _possible(self, eta: Vector, index: pd.Index, what: str = "mean") -> Vector:
        """The linear predictor, made NaN with a warning where it gives no mean in the family's range."""
        if (outside := self._family.outside(eta)).any():
            warn(
                f"The {what} is NaN in rows {listing(index[outside])}: there the {self.link} link gives no "
                f"mean within the {self.family} family's range. "
                f'link="{"logit" if self.family == "binomial" else "log"}" cannot leave the range.'
            )
        return np.where(outside, np.nan, eta)

    @property
    def _rstandard(self) -> Vector:
        return influence.rstandard(self._deviance_residuals, self._hat, self._hat, self._scale)

    @cached
    def _deletion_residuals(self) -> Vector:
        return self._deviance_residuals

    def _rstudent(self) -> Vector:
        """Williams's (1987) approximation to the fall in deviance when a row is left out."""
        squares = self._deviance_residuals**2 + self._hat * self._pearson**2 / one_minus(self._hat)
        scale = 1 if self._family.known_dispersion else self._deleted_sigma
        return np.copysign(np.sqrt(squares), self._deviance_residuals) / scale

    @cached
    def _total_weight(self) -> float:
        return float(self._likelihood.weights.sum())

    @property
    def family(self) -> str:
        """The distribution's name."""
        return self._family.name

    @property
    def link(self) -> str:
        """The link function's name."""
        return self._family.link.name

    @property
    def iterations(self) -> int:
        """The steps of Fisher scoring until the deviance settled by R's rule. R: ``fit$iter``."""
        return self._maximum.iterations

    @property
    def separated(self) -> bool:
        """Whether the likelihood has no maximum, so that some coefficients are infinite."""
        return self._maximum.separated

    @property
    def fitted(self) -> pd.Series:
        """The fitted means, on the response's scale. R: ``fitted``."""
        return self._series(self._mu, "fitted")

    @property
    def residuals(self) -> pd.Series:
        """Deviance residuals: their squares add up to the deviance. R: ``residuals``."""
        return self._series(self._deviance_residuals, "residuals")

    @property
    def pearson_residuals(self) -> pd.Series:
        """The response less its mean, over its spread at dispersion 1. R: ``residuals(type="pearson")``."""
        return self._series(self._pearson, "pearson_residuals")

    @property
    def loo_residuals(self) -> pd.Series:
        """The response less its mean when the row is left out and the other working weights are held.

        That is one step of a refit, and it is exact only for the Gaussian family with the identity link.
        If a binomial or Poisson response and its weights are all whole numbers, the weights are counts, and
        only one of the row's observations is left out.
        """
        return super().loo_residuals

    @cached
    def edf(self) -> int:
        """The number of coefficients that are not aliased. R: ``fit$rank``."""
        return self._maximum.rank

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit, at dispersion 1. R: ``deviance``."""
        return self._maximum.deviance

    @cached
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if there is one, and the offset. R: ``fit$null.deviance``."""
        model, family = self._likelihood, self._family
        if model.intercept and model.offset.any():
            try:
                return model.fit(np.arange(1)).deviance
            except NotConverged:
                warn("The fit of the intercept and offset alone did not converge, so null_deviance is NaN.")
                return math.nan
        if model.intercept and not np.ptp(model.y):
            return 0.0
        if model.intercept and self.family == "gaussian":  # its link may not take the mean
            return float(model.weights @ (model.y - np.average(model.y, weights=model.weights)) ** 2)
        level = family.predictor(np.array([model.weights @ model.y / self._total_weight]))
        return float(self._deviances(model.offset + level if model.intercept else model.offset).sum())

    @cached
    def dispersion(self) -> float:
        """1 for counts, and otherwise Pearson's statistic over ``df_residual``. R: ``sigma(fit)^2``."""
        if self._family.known_dispersion:
            return 1.0
        return criteria.ratio(float(self._pearson @ self._pearson), self.df_residual)

    @cached
    def sigma(self) -> float:
        """The root of the dispersion. R: ``sigma``."""
        return math.sqrt(self.dispersion)

    @cached
    def df_residual(self) -> float:
        """``nobs - edf``. R: ``df.residual``."""
        # A saturated model of counts still has its standard errors, so it needs no warning.
        return self._residual_df() if self._family.known_dispersion else super().df_residual

    @cached
    def rss(self) -> float:
        """The deviance, which is the sum of the squared ``residuals``."""
        return self.deviance

    @cached
    def r_squared(self) -> float:
        """The share of the null deviance that the fit explains."""
        return 1 - criteria.ratio(self.deviance, self.null_deviance)

    @cached
    def loocv(self) -> float:
        """The weighted mean of the squared ``loo_residuals``. For a binary response, the Brier score."""
        with np.errstate(over="ignore"):  # a step on the log scale can be vast
            return float(self._likelihood.weights @ self._left_out**2) / self._total_weight

    @cached
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimates. R: ``logLik``."""
        model = self._likelihood
        return self._family.log_likelihood(model.y, self._eta, model.weights, self._trials, self.deviance)

    def _information(self, cost: float) -> float:
        if self.df_residual == 0 and not self._family.known_dispersion:
            return math.nan
        return -2 * self.log_likelihood + cost * (self.edf + (not self._family.known_dispersion))
