"""A generalised linear likelihood at its maximum, where the fit is a smoother of the working response."""

import math
from dataclasses import dataclass, replace

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector, are_whole, dot
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import warn
from formulasmooth._formula import ModelFrame
from formulasmooth._likelihood.families import Family
from formulasmooth._likelihood.irls import Estimate, GlmProblem, NotConverged
from formulasmooth._likelihood.scoring import Iterate, Scoring
from formulasmooth._likelihood.submodels import GlmSubmodels
from formulasmooth._likelihood.working import linear_predictor, on_all_rows
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.classes import observation_weights
from formulasmooth._smoothing.protocol import Smoother, one_minus
from formulasmooth._smoothing.submodels import Submodels
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.method import Method
from formulasmooth._state.projection import sparse_order
from formulasmooth._state.reliability import within_range
from formulasmooth._state.source import InMemory, RowSource


@dataclass(frozen=True, eq=False)
class GlmLikelihood(Likelihood):
    """The problem that was maximised, its solution, and the binomial trials in each row."""

    problem: GlmProblem
    estimate: Estimate
    trials: Vector

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.problem.family

    @property
    def directions(self) -> Matrix | None:
        return self.estimate.directions if self.estimate.separated else None

    @cached
    def eta(self) -> Vector:
        """The linear predictor of every row."""
        return linear_predictor(self.problem, self.estimate)

    def given(self, n: int) -> dict[str, float]:
        """The statistics that an unpenalised fit to so many rows has from its solution."""
        rank, pearson = self.estimate.rank, self.problem.pearson(self.estimate)
        return {
            "edf": rank,
            "df_residual": n - rank,
            "deviance": self.estimate.deviance,
            "pearson_statistic": pearson,
        }

    def maximum(self) -> tuple[Scoring, Iterate]:
        """The likelihood of the rows that are not separated, and its state at the estimate."""
        return self.problem.scoring(rows=self.estimate.finite), self.estimate.state

    def deviances(self, eta: Vector) -> Vector:
        """Each row's part in the deviance at this linear predictor."""
        with np.errstate(all="ignore"):  # without an intercept, the null model's mean may be impossible
            return self.problem.weights * np.maximum(self.family.working(self.problem.y, eta).deviance, 0)

    def fitted_rows(
        self, source: InMemory, smoother: Smoother | None, y: Vector, method: Method
    ) -> FittedRows:
        return GlmRows(source, smoother, y, method, self)

    def total_weight(self, source: RowSource) -> float:
        return float(self.problem.weights.sum())

    def null_deviance(self, source: RowSource) -> float:
        model = self.problem
        if not model.intercept:
            return self.deviance_without_terms(math.nan)
        if model.offset.any():
            try:
                return model.fit(np.arange(1)).deviance
            except NotConverged:
                warn("The fit of the intercept and offset alone did not converge, so null_deviance is NaN.")
                return math.nan
        if model.y.min() == model.y.max():
            return 0.0
        return self.deviance_without_terms(dot(model.y, model.weights) / model.weights.sum())

    def deviance_without_terms(self, mean: float) -> float:
        """The deviance about this mean or, if there is no intercept, about the offset."""
        model, family = self.problem, self.family
        if not model.intercept:
            return float(self.deviances(model.offset).sum())
        # The mean alone decides this deviance, and the fit's own link may not be defined at that mean.
        plain = replace(self, problem=replace(model, family=replace(family, link=family.links[0]())))
        level = plain.family.predictor(np.array([mean]))
        return float(plain.deviances(model.offset + level).sum())

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        return self.family.log_likelihood(
            self.problem.y, self.eta, self.problem.weights, self.trials, deviance
        )

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        if frame is None:
            return GlmSubmodels(self.problem, self.trials, self.estimate)
        design, order = frame.design, sparse_order(frame.design, frame.rows)
        other = replace(
            self.problem, points=frame.rows, intercept=design.intercept, limits=limits, order=order
        )
        return GlmSubmodels(other, self.trials, None)


class GlmRows(FittedRows):
    """The rows of a generalised fit. A separated row has hat value 0 and no residual."""

    def __init__(
        self,
        source: InMemory,
        smoother: Smoother | None,
        y: Vector,
        method: Method,
        likelihood: GlmLikelihood,
    ) -> None:
        super().__init__(source, smoother, y, method)
        self.likelihood, self.family, self.estimate = likelihood, likelihood.family, likelihood.estimate

    @cached
    def hat(self) -> Vector:
        return self.sweep.hat * self.estimate.finite

    fit_variance = hat

    @property
    def weights(self) -> Vector:
        return self.likelihood.problem.weights

    @property
    def observed(self) -> Vector:
        return self.likelihood.problem.y

    @property
    def linear_predictor(self) -> Vector:
        return self.likelihood.eta

    @cached
    def fitted(self) -> Vector:
        return self.family.mean(self.linear_predictor)

    @cached
    def working_residuals(self) -> Vector:
        return on_all_rows(self.estimate, self.estimate.state.residuals, 0.0)

    @cached
    def pearson(self) -> Vector:
        sign = -1 if self.family.link.decreasing else 1
        return sign * self.working_residuals * np.sqrt(self.smoother.weights) + 0.0

    @cached
    def residuals(self) -> Vector:
        return np.sign(self.pearson) * np.sqrt(self.likelihood.deviances(self.linear_predictor))

    deviance_residuals = residuals

    @cached
    def observation_hat(self) -> Vector:
        """The hat value of one observation in each row, which is what leave-one-out takes away.

        The weights of proportions, rates and measurements are trials, exposures and precisions, not counts.
        """
        frame = self.source.frame
        if frame.weighted and self.family.known_dispersion and are_whole(self.source.witnesses.y):
            # Whether the weights are counts is a question about all the rows, not about one partition's.
            each = observation_weights(np.r_[frame.weights, self.source.witnesses.weights])
            return self.hat * each[: self.source.n] / frame.weights
        return self.hat

    @cached
    def left_out(self) -> Vector:
        hat = self.observation_hat
        eta = self.linear_predictor - self.working_residuals * hat / one_minus(hat)
        eta = within_range(self.family, eta, self.source.index, "leave-one-out mean")
        return self.observed - self.family.mean(eta)
