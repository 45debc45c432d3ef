"""A generalised linear likelihood whose rows are in partitions.

Each makes the pass of Fisher scoring that rows in memory would, and their sums are added.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, Self, cast

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Points, Positions, R, Vector, dot, fieldwise
from formulasmooth._base.threads import Merge
from formulasmooth._dask.partitions import refuse_to_collect
from formulasmooth._dask.source import Partitioned
from formulasmooth._engine import Estimate, GlmProblem, Iterate, Problem, Scoring, SmootherRows, theta_sums
from formulasmooth._engine.irls import WILD_DEVIANCE, NotConverged, maximise_from
from formulasmooth._engine.rows import DataTotals, HeldRows, ModelRows, Pass, RowPass, WorkingTotals, both
from formulasmooth._engine.separation import find_ray
from formulasmooth._families import Family, Gamma, NegativeBinomial, Tweedie, read_response, response_rows
from formulasmooth._families.saturated import Saturated, saturated
from formulasmooth._numerics.qr import QRFactor, merge, origin
from formulasmooth._smoothing import BasisSmoother, Smoother
from formulasmooth._state import Call, FittedRows, InMemory, Method, RowSource, Workings, aliasing_limits
from formulasmooth._state.generalised import GlmLikelihood, GlmRows, Maximised, null_deviance, problem_of

# In the log dispersion. The term that a quadratic leaves out is then about 1e-14 for each row, which is
# the size of the rounding error in the function itself.
SERIES_REACH = 5e-5
LOOK_EVERY = 5  # suspect steps. A look for separation takes a pass, and an ordinary fit ends before so many


@dataclass(frozen=True, eq=False)
class PartitionedPass(Pass):
    """The sums over all partitions, and the coefficients from which each can find its own values again."""

    columns: Positions | None
    coefficients: Vector
    working: WorkingTotals
    factor: QRFactor | None  # of the weighted model matrix, if the pass made it in place of ``gram``

    def totals(self) -> WorkingTotals:
        return self.working

    collect = refuse_to_collect

    def on(self, part: HeldRows) -> RowPass:
        """The same sums, with the working values of one partition's rows."""
        eta = part.x.times(self.coefficients) + part.offset
        with np.errstate(all="ignore"):
            score, information, _ = self.family.working(part.y, eta)
        rows = eta, part.weights * information, score / information
        return RowPass(self.family, self.deviance, self.score, self.gram, self.weight, *rows)


@dataclass(frozen=True)
class PartitionedProblem(Problem):
    """Rows in partitions. ``shift`` must be given, so that all partitions use the same one."""

    source: Partitioned
    summed: DataTotals
    basis: Callable[[Any], Points] = lambda rows: rows  # the model matrix, given the design's rows

    @property
    def totals(self) -> DataTotals:
        return self.summed

    def on(self, part: InMemory, held: int | None = 0) -> GlmProblem:
        """The same model for the rows of one partition, whose matrix is read only once."""
        own = problem_of(self.family, *response_rows(self.family, part.frame))
        return replace(own, points=self.basis(own.points), limits=self.limits, shift=self.shift, held=held)

    def sample(self) -> GlmProblem:
        return self.on(self.source.sample, None)

    def rows(self, columns: Positions | None = None, finite: Mask | None = None) -> "RowsInPartitions":
        return RowsInPartitions(self, columns)

    def transformed(self, change: Callable[[Points], Points], limits: Vector, shift: Vector) -> Self:
        basis = self.basis
        return replace(self, basis=lambda rows: change(basis(rows)), limits=limits, shift=shift)

    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        """Go on from the fit to the sample or, failing that, from a constant. Separation is refused."""
        scoring, sampled, steps = self.scoring(columns), None, 0
        with suppress(NotConverged):
            pilot = self.sample().fit(columns)
            sampled = pilot.state.coefficients, pilot.deviance
            steps = 0 if pilot.separation else pilot.iterations
        start = scoring.state(*self.start(sampled, columns))
        state, _, own_steps = maximise_from(scoring, start, math.inf, partial(_refuse_separation, count(1)))
        return Estimate(state, start.solution, steps or own_steps)

    def start(
        self, sampled: tuple[Vector, float] | None, columns: Positions | None = None
    ) -> tuple[Vector, Pass]:
        """Coefficients to start from, and their pass. ``sampled`` has the sample's, and its deviance.

        If they fit the other rows much worse than the sample, a constant is tried too, and the best is taken.
        """
        scoring, family, totals, tried = self.scoring(columns), self.family, self.totals, []
        if sampled and (sums := scoring.sums(sampled[0])):
            if sums.deviance / totals.n <= WILD_DEVIANCE * sampled[1] / self.source.sample.n:
                return sampled[0], sums
            tried.append((sampled[0], sums))
        mean = family.start(np.array([totals.response / totals.n]), np.array([totals.weight]))
        level = family.predictor(mean)
        intercept = self.intercept & ((np.arange(len(self.limits)) if columns is None else columns) == 0)
        for offset in dict.fromkeys([totals.least_offset, totals.greatest_offset]):
            if sums := scoring.sums(constant := intercept * (level - offset)):
                tried.append((constant, sums))
        if tried:
            return min(tried, key=lambda each: each[1].deviance)
        raise NotConverged(
            f"The fit did not converge: on partitions, no start was found for which the {family.link.name} "
            f"link keeps every mean within the {family.name} family's range. Add an intercept, or try "
            "another link."
        )

    def log_likelihood(self, estimate: Estimate, deviance: float) -> float:
        def of_part(part: InMemory) -> float:
            own, fitted = self.estimate_on(part, estimate)
            return self.log_likelihood_on(own, own.linear_predictor(fitted), deviance)

        return self.source.reduce(of_part, sum)

    def estimate_on(self, part: InMemory, estimate: Estimate) -> tuple[GlmProblem, Estimate]:
        """The problem and the estimate, in one partition's rows."""
        own, sums = self.on(part), cast(PartitionedPass, estimate.state.sums)
        return own, replace(estimate, state=replace(estimate.state, sums=sums.on(own.rows(sums.columns))))

    def log_likelihood_on(self, own: GlmProblem, eta: Vector, deviance: float) -> float:
        """One partition's term in the log-likelihood of a fit with this deviance."""
        family = self.family
        if family.known_dispersion:
            share = dot(own.weights, family.working(own.y, eta).deviance)
        elif family.has_constant_variance:  # these shares give each partition the whole fit's dispersion
            share = deviance * len(own.y) / self.totals.n
        else:
            share = deviance * own.weights.sum() / self.totals.weight
        return family.log_likelihood(own.y, eta, own.weights, own.trials, share)

    def saturated(self, finite: Mask | None = None) -> Saturated:
        """A pass gives its Taylor series about one log dispersion, which serves for those nearby.

        Outside the gamma and Tweedie families the function is linear, so one series serves for all.
        """
        family, source = self.family, self.source
        reach = SERIES_REACH if isinstance(family, Gamma | Tweedie) else math.inf
        series: dict[float, Vector] = {}

        def of_part(centre: float, part: InMemory) -> Vector:
            return saturated(family, *response_rows(family, part.frame)[1:])(centre)

        def summed(log: float) -> Vector:
            centre = next((known for known in series if abs(log - known) < reach), None)
            if centre is None:
                centre = log if math.isfinite(reach) else 0.0
                series[centre] = source.reduce(partial(of_part, centre), sum)
            (value, slope, curvature), step = series[centre], log - centre
            change = step * (slope + step * curvature / 2)
            return np.array([value + change, slope + step * curvature, curvature])

        return summed

    def smoother_rows(self, estimate: Estimate) -> SmootherRows:
        rows, weights, response = self.source.smoother_rows()
        return self.basis(rows), weights, response


class RowsInPartitions(ModelRows):
    """Some columns of a model matrix in partitions."""

    def __init__(self, problem: PartitionedProblem, columns: Positions | None) -> None:
        self.problem, self.columns = problem, columns
        self.shift, self.totals = problem.shifted(columns), problem.totals

    def reduce(self, work: Callable[[HeldRows], R], merge: Merge) -> R:
        return self.problem.source.reduce(lambda part: work(self.problem.on(part).rows(self.columns)), merge)

    def over(self, sums: Pass, work: Callable[[HeldRows, RowPass], R], merge: Merge) -> R:
        return self.reduce(lambda part: work(part, cast(PartitionedPass, sums).on(part)), merge)

    def sums(self, family: Family, coefficients: Vector, by_gram: bool = True) -> PartitionedPass | None:
        """The pass also makes the sums that Newton's method needs, which would each take another."""
        further = {} if family.is_canonical else {"excess": _excess}
        if isinstance(family, NegativeBinomial) and family.estimates_theta and math.isfinite(family.theta):
            further["theta"] = theta_sums

        def of_part(part: HeldRows) -> PartitionedPass | None:
            if (own := part.sums(family, coefficients, by_gram)) is None:
                return None
            sums = own.deviance, own.score, own.gram, own.weight, self.columns, coefficients, own.totals()
            factor = None if by_gram else part.factor(own)
            more: Any = {name: term(part, own) for name, term in further.items()}
            return PartitionedPass(family, *sums, factor, **more)

        def add(parts: Sequence[Any]) -> PartitionedPass | None:
            if not all(parts):
                return None
            names = "deviance", "score", "gram", "weight", *further
            added = {name: sum(getattr(part, name) for part in parts) for name in names}
            working = WorkingTotals(*fieldwise(sum, min, max)([part.working for part in parts]))
            factor = None if by_gram else merge(part.factor for part in parts)
            return replace(parts[0], working=working, factor=factor, **added)

        return self.reduce(of_part, add)

    def factor(self, sums: Pass) -> QRFactor:
        """It takes a pass, unless that one made it."""
        return cast(PartitionedPass, sums).factor or self.over(sums, HeldRows.factor, merge)


def _refuse_separation(steps: Iterator[int], scoring: Scoring, state: Iterate, last: bool) -> None:
    """It is looked for at the last step, and now and then before it."""
    if (next(steps) % LOOK_EVERY == 0 or last) and (ray := find_ray(scoring, state, last)):
        fitted = "probabilities go to 0 or 1" if scoring.family.is_proportion else "means go to 0"
        raise Error(
            f"Separation: the fitted {fitted} in {ray.size:,} of the rows, so some coefficients have no "
            "finite estimate. On partitions, such a model cannot be fitted. Drop or coarsen the term "
            "that separates, such as a level with only one outcome; a fit in memory names it."
        )


def _excess(part: HeldRows, own: RowPass) -> Matrix:
    """One partition's observed information, less the expected."""

    def of_block(rows: Any, used: Any, block: Matrix) -> Matrix:
        square = np.zeros_like(own.gram)
        square[both(used)] = part.x.weighted_gram(block, part.excess_weights(own, rows))
        return square

    return sum(part.x.each(of_block), start=np.zeros_like(own.gram))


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
