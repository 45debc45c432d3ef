"""A generalised linear likelihood whose rows are in partitions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base.arrays import Vector, dot
from formulasmooth._dask.partitions import Elsewhere, fieldwise
from formulasmooth._dask.scoring import Overview, PartitionedProblem, UnreadMatrix
from formulasmooth._dask.source import Partitioned
from formulasmooth._likelihood.families import Family, Gamma, Tweedie
from formulasmooth._likelihood.response import read_response, response_rows
from formulasmooth._likelihood.saturated import Saturated, saturated
from formulasmooth._likelihood.working import working_response
from formulasmooth._numerics.qr import origin
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._state.call import Call
from formulasmooth._state.generalised import GlmLikelihood, GlmRows
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.method import Method
from formulasmooth._state.projection import aliasing_limits
from formulasmooth._state.source import InMemory, RowSource
from formulasmooth._state.workings import Workings

# In the log dispersion. The term that a quadratic leaves out is then about 1e-14 for each row, which is
# the size of the rounding error in the function itself.
SERIES_REACH = 5e-5


def problem_on_partitions(call: Call, family: Family, **how: Any) -> tuple[PartitionedProblem, float]:
    """The problem of a call's model matrix, and the weighted mean response. ``how`` is ``learn_design``'s."""

    def overviews(part: InMemory) -> tuple[Any, ...]:
        _, y, prior, _ = response_rows(family, part.frame)
        offset = part.frame.rows.offset
        return *map(Overview.of, (y, prior, np.zeros(len(y)) if offset is None else offset)), dot(prior, y)

    merge = fieldwise(*[Overview.merge] * 3, sum)
    source, (y, prior, offset, total) = Partitioned.with_first_pass(call, overviews, merge, **how)
    if not family.is_linear:
        read_response(family, source.witnesses)  # for its errors and warnings about the whole response
    design, sample = source.design, source.sample.frame.rows
    points = UnreadMatrix((source.n, sample.shape[1]))
    shift = origin(sample) if design.intercept else np.zeros(sample.shape[1])
    limits = aliasing_limits(design)
    problem = PartitionedProblem(
        family, cast(Any, points), y, prior, offset, design.intercept, limits, shift=shift, source=source
    )
    return problem, total / prior.sum()


def saturated_on_partitions(problem: PartitionedProblem) -> Saturated:
    """``saturated``. A pass gives its Taylor series about one log dispersion, which serves for those nearby.

    Outside the gamma and Tweedie families the function is linear, so one series serves for all.
    """
    family, source = problem.family, problem.source
    reach = SERIES_REACH if isinstance(family, Gamma | Tweedie) else math.inf
    series: dict[float, Vector] = {}

    def summed(log: float) -> Vector:
        centre = next((known for known in series if abs(log - known) < reach), None)
        if centre is None:
            centre = log if math.isfinite(reach) else 0.0
            series[centre] = source.reduce(
                lambda part: saturated(family, *response_rows(family, part.frame)[1:])(centre), sum
            )
        (value, slope, curvature), step = series[centre], log - centre
        return np.array([value + step * (slope + step * curvature / 2), slope + step * curvature, curvature])

    return summed


@dataclass(frozen=True, eq=False)
class PartitionedLikelihood(GlmLikelihood):
    """Each partition gets its rows' values from the coefficients. ``closed`` finds the totals."""

    problem: PartitionedProblem
    trials: Vector = field(default_factory=cast(Any, Elsewhere))
    null: float = np.nan  # the null deviance
    log_likelihoods: dict[float, float] = field(default_factory=dict)  # for each deviance asked about

    def fitted_rows(
        self, source: InMemory, smoother: Smoother | None, y: Vector, method: Method
    ) -> FittedRows:
        problem, state = self.problem.estimate_on(source, self.estimate)
        estimate = replace(self.estimate, state=state, finite=np.ones(source.n, dtype=bool))
        own = GlmLikelihood(problem, estimate, response_rows(self.family, source.frame)[3])
        basis = cast(BasisSmoother, smoother).on_rows(problem.points, *working_response(problem, estimate))
        return GlmRows(source, basis, basis.response, method, own)

    def null_deviance(self, source: RowSource) -> float:
        return self.null

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        if not self.family.has_likelihood:
            return np.nan
        if deviance not in self.log_likelihoods:

            def of_part(part: InMemory) -> float:
                own, state = self.problem.estimate_on(part, self.estimate)
                return self.problem.log_likelihood_on(part, own, state.eta, deviance)

            self.log_likelihoods[deviance] = source.reduce(of_part, sum)
        return self.log_likelihoods[deviance]


def closed(
    workings: Workings, deviance: float, mean: float, *terms: Callable[[Workings, FittedRows], Vector]
) -> Workings:
    """The workings after a pass for the log-likelihood, the null deviance and ``summed`` of each term."""
    likelihood = cast(PartitionedLikelihood, workings.likelihood)
    problem = likelihood.problem

    def of_rows(rows: GlmRows) -> tuple[Any, ...]:
        own = rows.likelihood
        log_likelihood = problem.log_likelihood_on(rows.source, own.problem, own.eta, deviance)
        return log_likelihood, own.deviance_without_terms(mean), *(term(workings, rows) for term in terms)

    log_likelihood, null, *sums = workings.reduce(of_rows, fieldwise(*[sum] * (2 + len(terms))))
    if problem.intercept and (problem.offset.any() or problem.y.min() == problem.y.max()):
        null = GlmLikelihood.null_deviance(likelihood, workings.source)
    likelihood = replace(likelihood, null=null, log_likelihoods={deviance: log_likelihood})
    return replace(workings, likelihood=likelihood, sums=dict(zip(terms, sums, strict=True)))
