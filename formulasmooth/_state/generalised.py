"""A generalised linear likelihood at its maximum, where the fit is a smoother of the working response."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from formulasmooth._base import Matrix, Vector, are_whole, cached, warn
from formulasmooth._engine import DataTotals, Estimate, GlmProblem, Iterate, NotConverged, Problem, Scoring
from formulasmooth._engine.problem import P
from formulasmooth._engine.submodels import GlmSubmodels
from formulasmooth._families import Family
from formulasmooth._formula import ModelFrame
from formulasmooth._numerics import DOUBLE_LIMIT
from formulasmooth._smoothing import BasisSmoother, Submodels, observation_weights, one_minus
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.normal import aliasing_limits, sparse_order
from formulasmooth._state.reliability import within_range
from formulasmooth._state.source import RowSource


def problem_of(family: Family, frame: ModelFrame, y: Vector, prior: Vector, trials: Vector) -> GlmProblem:
    """The problem of a frame's model matrix. The last four arguments are what ``read_response`` gives."""
    design, rows = frame.design, frame.rows
    data = y, prior, rows.offset_or_zeros(), trials, sparse_order(design, rows)
    return GlmProblem(family, rows, *data, intercept=design.intercept, limits=aliasing_limits(design))


def null_deviance(problem: Problem, without_terms: Callable[[], float]) -> float:
    """The deviance of the intercept and offset. ``without_terms`` gives it if that needs no fit."""
    totals = problem.totals
    if problem.intercept and (totals.least_offset or totals.greatest_offset):
        try:
            return problem.fit(np.arange(1)).deviance
        except NotConverged:
            warn("The fit of the intercept and offset alone did not converge, so null_deviance is NaN.")
            return np.nan
    return 0.0 if problem.intercept and totals.least == totals.greatest else without_terms()


@dataclass(frozen=True, eq=False)
class Maximised(Likelihood, Generic[P]):
    """The problem that was maximised, and its solution."""

    problem: P
    estimate: Estimate

    @property
    def family(self) -> Family:  # type: ignore[override]
        return self.problem.family

    @property
    def directions(self) -> Matrix | None:
        return self.estimate.separation.directions if self.estimate.separation else None

    def given(self, n: int) -> dict[str, float]:
        """The statistics that an unpenalised fit to so many rows has from its solution."""
        rank, deviance, pearson = self.estimate.rank, self.estimate.deviance, self.estimate.pearson
        return {"edf": rank, "df_residual": n - rank, "deviance": deviance, "pearson_statistic": pearson}

    def maximum(self) -> tuple[Scoring, Iterate]:
        """The likelihood of the rows that are not separated, and its state at the estimate."""
        return self.problem.scoring(finite=self.estimate.finite), self.estimate.state

    def total_weight(self, source: RowSource) -> float:
        return float(self.problem.totals.weight)

    def submodels(self, own: BasisSmoother, frame: ModelFrame | None, limits: Vector) -> Submodels:
        if frame is None:
            return GlmSubmodels(self.problem, self.estimate)
        design, order = frame.design, sparse_order(frame.design, frame.rows)
        held = self.problem.sample()  # a frame has all the rows, so they are in memory
        other = replace(held, points=frame.rows, intercept=design.intercept, limits=limits, order=order)
        return GlmSubmodels(other, None)


class GlmRows(FittedRows):
    """The rows of a generalised fit. A separated row has hat value 0 and no residual."""

    likelihood: "GlmLikelihood"

    @cached
    def hat(self) -> Vector:
        finite = self.likelihood.estimate.finite
        return self.sweep.hat if finite is None else self.sweep.hat * finite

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
    def working_residuals(self) -> Vector:
        estimate = self.likelihood.estimate
        return estimate.on_all_rows(estimate.state.sums.collect().residuals, 0.0)

    @cached
    def pearson(self) -> Vector:
        sign = -1 if self.likelihood.family.link.decreasing else 1
        return sign * self.working_residuals * np.sqrt(self.smoother.weights) + 0.0

    @cached
    def residuals(self) -> Vector:
        return np.sign(self.pearson) * np.sqrt(self.likelihood.deviances(self.linear_predictor))

    @cached
    def observation_hat(self) -> Vector:
        """The hat value of one observation in each row, which is what leave-one-out takes away.

        The weights of proportions, rates and measurements are trials, exposures and precisions, not counts.
        """
        frame, family = self.source.frame, self.likelihood.family
        if frame.weighted and family.known_dispersion and are_whole(self.source.witnesses.y):
            # Whether the weights are counts is a question about all the rows, not about one partition's.
            each = observation_weights(np.r_[frame.weights, self.source.witnesses.weights])
            return self.hat * each[: self.source.n] / frame.weights
        return self.hat

    @cached
    def left_out(self) -> Vector:
        hat = self.observation_hat
        eta = self.linear_predictor - self.working_residuals * hat / one_minus(hat)
        eta = within_range(self.likelihood.family, eta, self.source.index, "leave-one-out mean")
        return self.observed - self.likelihood.family.mean(eta)


@dataclass(frozen=True, eq=False)
class GlmLikelihood(Maximised[GlmProblem]):
    """The likelihood of rows in memory."""

    rows_class = GlmRows

    @cached
    def eta(self) -> Vector:
        """The linear predictor of every row."""
        return self.problem.linear_predictor(self.estimate)

    def deviances(self, eta: Vector, family: Family | None = None) -> Vector:
        """Each row's part in the deviance at this linear predictor, by default under the fit's own link."""
        with np.errstate(all="ignore"):  # without an intercept, the null model's mean may be impossible
            deviances = (family or self.family).working(self.problem.y, eta).deviance
            return self.problem.weights * np.maximum(deviances, 0)

    def null_deviance(self, source: RowSource) -> float:
        """As with dummies, the null model of absorbed factors has an intercept and none of them."""
        null, own = self, self.problem
        if source.design.absorbed:
            data = np.ones((len(own.y), 1)), own.y, own.weights, own.offset, own.trials
            own = GlmProblem(own.family, *data, intercept=True, limits=np.array([DOUBLE_LIMIT]))
            null = replace(self, problem=own)
        return null_deviance(own, lambda: null.deviance_without_terms(own.totals))

    def deviance_without_terms(self, totals: DataTotals) -> float:
        """The deviance about the mean of all the rows or, if there is no intercept, about the offset."""
        model = self.problem
        if not model.intercept:
            return float(self.deviances(model.offset).sum())
        # The mean alone decides this deviance, and the fit's own link may not be defined at that mean.
        plain = replace(self.family, link=self.family.links[0]())
        level = plain.predictor(np.array([totals.weighted_response / totals.weight]))
        return float(self.deviances(model.offset + level, plain).sum())

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        model = self.problem
        return self.family.log_likelihood(model.y, self.eta, model.weights, model.trials, deviance)
