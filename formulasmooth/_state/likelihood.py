"""The likelihood as a part of a regression, and the per-row statistics that it defines."""

from abc import ABC, abstractmethod
from typing import ClassVar, cast

import numpy as np

from formulasmooth._base import Matrix, Vector, are_whole, cached, listing, warn
from formulasmooth._families import Distribution, Family
from formulasmooth._formula import ModelFrame
from formulasmooth._smoothing import BasisSmoother, Smoother, Submodels, Sweep, influence, one_minus
from formulasmooth._state.method import Feature, Method
from formulasmooth._state.source import InMemory, RowSource


class FittedRows(ABC):
    """The statistics of the rows of one partition, each computed when it is first used.

    The smoother works on the link scale, where ``y`` is the working response less the offset.
    """

    def __init__(
        self, likelihood: "Likelihood", source: InMemory, smoother: Smoother | None, y: Vector, method: Method
    ) -> None:
        self.likelihood = likelihood
        self.source, self._smoother, self.y, self.method = source, smoother, y, method

    @property
    def smoother(self) -> Smoother:
        """The smoother that holds these rows, or the model's reason for having none."""
        self.method.require(self.source.call, Feature.HAT_VALUES)
        return cast(Smoother, self._smoother)

    @cached
    def sweep(self) -> Sweep:
        """The smooth, the hat values and, unless it can wait, the smooth's variance at dispersion 1."""
        row_variance = None if self.smoother.variance_waits else self.smoother.row_variance
        return self.smoother.fit(self.y, row_variance, hat=True)

    @property
    def hat(self) -> Vector:
        return self.sweep.hat

    @property
    def observation_hat(self) -> Vector:
        """The hat value of what leave-one-out takes away from each row. By default that is all of the row."""
        return self.hat

    @property
    def weights(self) -> Vector:
        """The prior weights. For a binomial response they include the trials."""
        return self.source.frame.weights

    @property
    def observed(self) -> Vector:
        """The response on the scale of its mean. For a binomial response it is the proportion."""
        return self.source.frame.y

    @property
    @abstractmethod
    def linear_predictor(self) -> Vector:
        """The fit on the link scale, with the offset."""

    @cached
    def fitted(self) -> Vector:
        return self.likelihood.family.mean(self.linear_predictor)

    @property
    @abstractmethod
    def working_residuals(self) -> Vector:
        """The residuals on the link scale."""

    @property
    @abstractmethod
    def residuals(self) -> Vector:
        """The residuals that R's ``residuals`` gives by default."""

    @property
    @abstractmethod
    def pearson(self) -> Vector:
        """The response less its mean, over its standard deviation at dispersion 1."""

    @property
    def deviance_residuals(self) -> Vector:
        """The residuals whose squares add up to the deviance."""
        return self.residuals

    @property
    @abstractmethod
    def left_out(self) -> Vector:
        """Each row's residual from the fit that leaves it out."""

    @property
    def fit_variance(self) -> Vector:
        """The variance of each fitted value, as a share of that of the row's response."""
        return self.hat

    @property
    def posterior_variance(self) -> Vector:
        """That of the error in each fitted value at dispersion 1, with the bias of any penalty."""
        return self.hat * self.smoother.row_variance

    @property
    def sizes(self) -> Vector:
        """The number of observations that each response is the average of, or its precision.

        Beside whole counts, a weight is not that, but the number of rows that the row stands for.
        """
        frame, family = self.source.frame, self.likelihood.family
        if frame.weighted and family.known_dispersion and are_whole(self.source.witnesses.y):
            return self.weights / frame.weights
        return self.weights

    def distribution(self, precision: Vector, change: Matrix | None = None) -> Distribution:
        """That of the responses, given their weights over the dispersion and any change in the predictor."""
        family = self.likelihood.family
        means = self.fitted if change is None else family.mean(self.linear_predictor + change)
        return family.averaged(means, precision)

    def rstandard(self, sigma: float) -> Vector:
        """The deviance residuals over their own standard deviations."""
        return influence.rstandard(self.deviance_residuals, self.hat, self.fit_variance, sigma)

    def cooks_distance(self, edf: float, sigma: float) -> Vector:
        """How far the fit moves when each row is left out."""
        return influence.cooks_distance(self.pearson, self.hat, edf, sigma)

    def robust_variance(self, dispersion: float) -> Vector:
        """Each row's variance, estimated from its own residual as HC3 does."""
        variance = (self.working_residuals / one_minus(self.hat)) ** 2
        if (alone := np.isnan(variance)).any():
            warn(
                f"The hat value is 1 in rows {listing(self.source.index[alone])}, so their residuals "
                "say nothing of their variance. The common sigma stands in for it."
            )
            variance[alone] = dispersion * self.smoother.row_variance[alone]
        return variance


class Likelihood:
    """The distribution of the response, and how the model was fitted to it."""

    family: Family
    rows_class: ClassVar[type[FittedRows]]

    @property
    def directions(self) -> Matrix | None:
        """If it has no maximum, the directions in which the coefficients go to infinity."""
        return None

    def fitted_rows(
        self, source: InMemory, smoother: Smoother | None, y: Vector, method: Method
    ) -> FittedRows:
        return self.rows_class(self, source, smoother, y, method)

    def redrawn(self, rows: FittedRows, rng: np.random.Generator, count: int) -> Matrix | None:
        """``RandomEffects.redrawn``, if the likelihood itself holds random effects."""
        return None

    def total_weight(self, source: RowSource) -> float:
        """The sum of the prior weights."""
        return source.totals.weight

    def null_deviance(self, source: RowSource) -> float:
        """The deviance of the model with no terms. By default it is the total sum of squares."""
        return source.total_squares

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        """The log-likelihood of the fit, unless the model gives it with its statistics. R: ``logLik``."""
        raise NotImplementedError

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        """The unpenalised models made of the fit's own columns, or of another frame's on the same rows."""
        raise NotImplementedError
