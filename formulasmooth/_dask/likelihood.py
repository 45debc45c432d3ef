"""A generalised linear likelihood whose rows are in partitions."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from formulasmooth._base import Vector, fieldwise
from formulasmooth._dask.scoring import PartitionedProblem
from formulasmooth._dask.source import Partitioned
from formulasmooth._engine.rows import DataTotals
from formulasmooth._families import Family, read_response, response_rows
from formulasmooth._numerics import origin
from formulasmooth._smoothing import BasisSmoother, Smoother
from formulasmooth._state import Call, FittedRows, InMemory, Method, RowSource, Workings
from formulasmooth._state.generalised import GlmLikelihood, GlmRows, Maximised, null_deviance
from formulasmooth._state.projection import aliasing_limits


def problem_on_partitions(call: Call, family: Family, **how: Any) -> PartitionedProblem:
    """The problem of a call's model matrix. ``how`` is ``learn_design``'s."""

    def of_part(part: InMemory) -> DataTotals:
        frame, y, prior, _ = response_rows(family, part.frame)
        return DataTotals.of(y, prior, frame.rows.offset_or_zeros())

    merge = fieldwise(sum, sum, sum, sum, min, max, min, max)
    source, totals = Partitioned.with_first_pass(call, of_part, merge, **how)
    if not family.is_linear:
        read_response(family, source.witnesses)  # for its errors and warnings about the whole response
    design, sample = source.design, source.sample.frame.rows
    shift = origin(sample) if design.intercept else np.zeros(sample.shape[1])
    summed, limits = DataTotals(*totals), aliasing_limits(design)
    return PartitionedProblem(family, source, summed, intercept=design.intercept, limits=limits, shift=shift)


@dataclass(frozen=True, eq=False)
class PartitionedLikelihood(Maximised[PartitionedProblem]):
    """Each partition gets its rows' values from the coefficients. ``closed`` finds the totals."""

    null: float = np.nan  # the null deviance
    log_likelihoods: dict[float, float] = field(default_factory=dict)  # for each deviance asked about

    def fitted_rows(
        self, source: InMemory, smoother: Smoother | None, y: Vector, method: Method
    ) -> FittedRows:
        problem, estimate = self.problem.estimate_on(source, self.estimate)
        basis = cast(BasisSmoother, smoother).on_rows(*problem.smoother_rows(estimate))
        return GlmLikelihood(problem, estimate).fitted_rows(source, basis, basis.response, method)

    def null_deviance(self, source: RowSource) -> float:
        return self.null

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        if not self.family.has_likelihood:
            return np.nan
        if deviance not in self.log_likelihoods:
            self.log_likelihoods[deviance] = self.problem.log_likelihood(self.estimate, deviance)
        return self.log_likelihoods[deviance]


def closed(workings: Workings, deviance: float, *terms: Callable[[Workings, FittedRows], Vector]) -> Workings:
    """The workings after a pass for the log-likelihood, the null deviance and ``summed`` of each term."""
    likelihood = cast(PartitionedLikelihood, workings.likelihood)
    problem = likelihood.problem

    def of_rows(rows: GlmRows) -> tuple[Any, ...]:
        own = rows.likelihood
        log_likelihood = problem.log_likelihood_on(own.problem, own.eta, deviance)
        null = own.deviance_without_terms(problem.totals)
        return log_likelihood, null, *(term(workings, rows) for term in terms)

    log_likelihood, null, *sums = workings.reduce(of_rows, fieldwise(*[sum] * (2 + len(terms))))
    null = null_deviance(problem, lambda: null)
    likelihood = replace(likelihood, null=null, log_likelihoods={deviance: log_likelihood})
    return replace(workings, likelihood=likelihood, sums=dict(zip(terms, sums, strict=True)))
