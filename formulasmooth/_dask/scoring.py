"""Fisher scoring on partitions. Each makes the pass that rows in memory would, and their sums are added."""

import copy
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, dot
from formulasmooth._dask.partitions import Elsewhere, fieldwise
from formulasmooth._dask.separation import SeparationWatch
from formulasmooth._dask.source import Partitioned
from formulasmooth._formula import DesignRows
from formulasmooth._likelihood.families import Family, NegativeBinomial
from formulasmooth._likelihood.irls import WILD_DEVIANCE, Estimate, GlmProblem, NotConverged, maximise_from
from formulasmooth._likelihood.penalised import PENALISED_CONDITION
from formulasmooth._likelihood.response import response_rows
from formulasmooth._likelihood.scoring import Iterate, PartitionedBlocks, RowPass, Scoring, both
from formulasmooth._likelihood.theta import theta_sums
from formulasmooth._numerics.qr import QRFactor, merge
from formulasmooth._state.projection import sparse_order
from formulasmooth._state.source import InMemory

R = TypeVar("R")


@dataclass(frozen=True)
class Overview:
    """Stands in for a number in each row, and answers what an array would about all of them."""

    n: int
    least: float
    greatest: float
    total: float

    @classmethod
    def of(cls, values: Vector) -> "Overview":
        return cls(len(values), values.min(initial=math.inf), values.max(initial=-math.inf), values.sum())

    @classmethod
    def merge(cls, parts: Sequence["Overview"]) -> "Overview":
        return cls(*fieldwise(sum, min, max, sum)([(p.n, p.least, p.greatest, p.total) for p in parts]))

    def __len__(self) -> int:
        return self.n

    def min(self) -> float:
        return self.least

    def max(self) -> float:
        return self.greatest

    def sum(self) -> float:
        return self.total

    def mean(self) -> float:
        return self.total / self.n

    def any(self) -> bool:
        return bool(self.least or self.greatest)


@dataclass(frozen=True)
class WorkingWeights:
    """Stands in for a state's working weights: the model at which a partition can compute its own."""

    family: Family
    columns: Positions | None
    coefficients: Vector
    total: float
    pearson: float  # the weighted sum of the squared working residuals
    factor: QRFactor | None  # of the weighted model matrix, if the pass made it
    further: dict[Callable[[Any, Any], Any], Any]  # what else the pass summed, by the function that gives it

    def sum(self) -> float:
        return self.total

    def on(self, part: Scoring, state: Iterate) -> Iterate:
        """The state, with the values in this partition's rows."""
        eta = part.x.times(self.coefficients) + part.offset
        with np.errstate(all="ignore"):
            score, information, _ = self.family.working(part.y, eta)
        return replace(state, eta=eta, weights=part.weights * information, residuals=score / information)


def working_weights(state: Iterate) -> WorkingWeights:
    """Those of a state on partitions."""
    return cast(WorkingWeights, state.weights)


class UnreadMatrix(Elsewhere):
    """Stands in for a model matrix, of which only the shape is known."""

    def __init__(self, shape: tuple[int, int], **known: Any) -> None:
        vars(self).update(known, shape=shape)


@dataclass(frozen=True)
class PartitionedProblem(GlmProblem):
    """A problem whose ``y``, ``weights`` and ``offset`` are each an ``Overview``. ``shift`` must be given."""

    source: Partitioned = field(kw_only=True)
    basis: Callable[[DesignRows], Points] | None = field(default=None, kw_only=True)  # as a ``Method``'s

    def on(self, part: InMemory) -> GlmProblem:
        """The same model for the rows of one partition, or of the sample."""
        rows, (_, y, prior, _) = part.frame.rows, response_rows(self.family, part.frame)
        offset = np.zeros(len(y)) if rows.offset is None else rows.offset
        points, order = self.basis(rows) if self.basis else rows, sparse_order(part.frame.design, rows)
        held = None if part is self.source.sample else 0  # a partition's matrix is read only once
        return GlmProblem(
            self.family, points, y, prior, offset, self.intercept, self.limits, order, self.shift, held
        )

    def scoring(self, columns: Positions | None = None, rows: Mask | None = None) -> Scoring:
        used, shift = self.shifted(columns)
        blocks = cast(Any, _Blocks(self, columns, shift))
        return Scoring(self.family, blocks, self.y, self.weights, self.offset, self.limits[used])

    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        """Go on from the fit to the sample or, failing that, from a constant. Separation is refused."""
        scoring, sampled, steps = self.scoring(columns), None, 0
        with suppress(NotConverged):
            pilot = self.on(self.source.sample).fit(columns)
            sampled, steps = (
                (pilot.state.coefficients, pilot.deviance),
                0 if pilot.separated else pilot.iterations,
            )
        start = scoring.state(*self.start(scoring, sampled, columns))
        state, _, own_steps = maximise_from(scoring, start, math.inf, SeparationWatch())
        assert scoring.first is not None
        directions = np.empty((len(state.coefficients), 0))
        return Estimate(state, cast(Any, Elsewhere()), scoring.first, directions, steps or own_steps)

    def start(
        self, scoring: Scoring, sampled: tuple[Vector, float] | None, columns: Positions | None = None
    ) -> tuple[Vector, RowPass]:
        """Coefficients to start from, and their pass. ``sampled`` has the sample's, and its deviance.

        If they fit the other rows much worse than the sample, a constant is tried too, and the best is taken.
        """
        tried = []
        if sampled and (sums := scoring.sums(sampled[0])):
            if sums.deviance / len(self.y) <= WILD_DEVIANCE * sampled[1] / self.source.sample.n:
                return sampled[0], sums
            tried.append((sampled[0], sums))
        tried += [
            (constant, sums) for constant in self.constants(columns) if (sums := scoring.sums(constant))
        ]
        if tried:
            return min(tried, key=lambda each: each[1].deviance)
        raise NotConverged(
            f"The fit did not converge: on partitions, no start was found for which the "
            f"{self.family.link.name} link keeps every mean within the {self.family.name} family's "
            "range. Add an intercept, or try another link."
        )

    def constants(self, columns: Positions | None = None) -> list[Vector]:
        """Coefficients to start from that need no fit: an intercept near the mean response, or zeros."""
        used, family = self.shifted(columns)[0], self.family
        level = family.predictor(family.start(np.array([self.y.mean()]), np.array([self.weights.sum()])))[0]
        intercept = (used == 0) * float(self.intercept)
        return [
            intercept * (level - offset) for offset in dict.fromkeys([self.offset.min(), self.offset.max()])
        ]

    def pearson(self, estimate: Estimate) -> float:
        return working_weights(estimate.state).pearson

    def log_likelihood(self, estimate: Estimate, trials: Vector) -> float:
        def of_part(part: InMemory) -> float:
            own, state = self.estimate_on(part, estimate)
            return self.log_likelihood_on(part, own, state.eta, estimate.deviance)

        return self.source.reduce(of_part, sum)

    def estimate_on(self, part: InMemory, estimate: Estimate) -> tuple[GlmProblem, Iterate]:
        """The problem and the estimate's state, in one partition's rows."""
        own, working = self.on(part), working_weights(estimate.state)
        return own, working.on(own.scoring(working.columns), estimate.state)

    def log_likelihood_on(self, part: InMemory, own: GlmProblem, eta: Vector, deviance: float) -> float:
        """One partition's term in the log-likelihood of a fit with this deviance."""
        family = self.family
        if family.known_dispersion:
            share = dot(own.weights, family.working(own.y, eta).deviance)
        elif family.has_constant_variance:  # these shares give each partition the whole fit's dispersion
            share = deviance * part.n / len(self.y)
        else:
            share = deviance * own.weights.sum() / self.weights.sum()
        return family.log_likelihood(own.y, eta, own.weights, response_rows(family, part.frame)[3], share)


@dataclass(frozen=True)
class _Blocks(PartitionedBlocks):
    """Some columns of a model matrix in partitions. It also stands in for its own ``Submatrix``."""

    problem: PartitionedProblem
    columns: Positions | None
    shift: Vector

    order = None

    @property
    def x(self) -> "_Blocks":
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.shift)

    def __len__(self) -> int:
        return len(self.problem.y)

    def _over(self, scoring: Scoring, work: Callable[[Scoring], R], merge: Callable[[Any], Any]) -> R:
        def of_part(part: InMemory) -> R:
            own, rows = copy.copy(scoring), self.problem.on(part).scoring(self.columns)
            own.x, own.y, own.weights, own.offset = rows.x, rows.y, rows.weights, rows.offset
            own.partitions = None
            return work(own)

        return self.problem.source.reduce(of_part, merge)

    def over(
        self, scoring: Scoring, work: Callable[[Any, Any], R], merge: Callable[[Any], Any], state: Any
    ) -> R:
        if state and work in (further := working_weights(state).further):
            return further[work]
        return self._over(
            scoring, lambda part: work(part, state and working_weights(state).on(part, state)), merge
        )

    def excess(self, state: Iterate) -> Matrix | None:
        excess = working_weights(state).further.get(_excess)
        usable = excess is not None and np.isfinite(excess).all()
        return excess if usable and state.solution.condition < PENALISED_CONDITION else None

    def sums(self, scoring: Scoring, coefficients: Vector) -> RowPass | None:
        """The pass also makes the sums that Newton's method needs, which would each take another."""
        family = scoring.family
        terms: list[Any] = [] if family.is_canonical else [_excess]
        if isinstance(family, NegativeBinomial) and family.estimates_theta and math.isfinite(family.theta):
            terms.append(theta_sums)

        def of_part(part: Scoring) -> tuple[Any, ...]:
            if (own := part.sums(coefficients)) is None:
                return ()
            factors = [] if part.by_gram else [part.x.x.factor(None, own.weights, part.x.order)]
            with np.errstate(over="ignore"):  # far from the maximum, where it is not used
                pearson = dot(own.weights, own.residuals**2)
            further = (term(part, own) for term in terms)
            return own.eta.min(), own.eta.max(), own.weights.sum(), pearson, factors, *own[3:], *further

        add = fieldwise(min, max, sum, sum, _merge_factors, *[sum] * (3 + len(terms)))
        if not (found := self._over(scoring, of_part, lambda parts: add(parts) if all(parts) else ())):
            return None
        low, high, total, pearson, factors, deviance, score, gram, *others = found
        factor, further = next(iter(factors), None), dict(zip(terms, others, strict=True))
        weights = WorkingWeights(family, self.columns, coefficients, total, pearson, factor, further)
        return RowPass(
            np.array([low, high]), cast(Any, weights), cast(Any, Elsewhere()), deviance, score, gram
        )

    def factor(self, y: None, weights: WorkingWeights, order: None) -> QRFactor:
        """``Submatrix.factor``, which takes a pass unless the last one made it."""
        if weights.factor is None:
            scoring = replace(self.problem, family=weights.family).scoring(self.columns)
            scoring.by_gram = False
            weights = cast(Any, self.sums(scoring, weights.coefficients)).weights
        return cast(QRFactor, weights.factor)


def _excess(part: Scoring, own: RowPass) -> Matrix:
    """One partition's observed information, less the expected."""

    def of_block(rows: Any, used: Any, block: Matrix) -> Matrix:
        square = np.zeros_like(own.gram)
        square[both(used)] = part.x.weighted_gram(block, part.excess_weights(own, rows))
        return square

    return sum(part.x.each(of_block), start=np.zeros_like(own.gram))


def _merge_factors(parts: Sequence[list[QRFactor]]) -> list[QRFactor]:
    return parts[0] and [merge(factor for [factor] in parts)]
