"""A generalised linear model to be fitted, and its estimate."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np

from formulasmooth._base import Mask, Matrix, Points, Positions, Vector, cached
from formulasmooth._engine.irls import from_guess, from_warm_start
from formulasmooth._engine.rows import Blocks, DataTotals, HeldRows, ModelRows, Submatrix, pilot_rows
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._engine.separation import null_space, with_infinities
from formulasmooth._families import Family
from formulasmooth._families.saturated import Saturated, saturated
from formulasmooth._numerics import QRFactor, Solution, origin, unshift
from formulasmooth._smoothing.basis import VANISHING, LeastSquares

P = TypeVar("P", bound="Problem")
SmootherRows = tuple[Points, Vector, Vector]  # the points, their weights and the response


class Separation(NamedTuple):
    """The rows that keep a finite linear predictor, and the directions that fit the others exactly."""

    finite: Mask  # shape (n,)
    directions: Matrix  # shape (p, d)


@dataclass(frozen=True)
class Estimate:
    """A fitted model. Under separation, the separated rows fit exactly and the others are fitted alone."""

    state: Iterate  # the fit to the rows that are not separated
    whole: Solution  # the first pass over all rows, which says which columns are aliased
    iterations: int = 0  # the number that R's stopping rule would have taken
    separation: Separation | None = None
    absorbed: int = 0  # the rank of any effects that are profiled out

    @property
    def deviance(self) -> float:
        return max(self.state.deviance, 0.0)

    @property
    def pearson(self) -> float:
        return self.state.sums.totals().pearson

    @property
    def rank(self) -> int:
        return self.whole.rank + self.absorbed

    @property
    def finite(self) -> Mask | None:
        """The rows that are not separated, or None for all."""
        return self.separation.finite if self.separation else None

    @property
    def coefficients(self) -> Vector:
        """NaN for an aliased column, and infinite for one that separation leaves without an estimate."""
        state, shift, kept = self.state, self.state.factor.shift, self.whole.kept
        out = self.whole.padded(unshift(state.coefficients, shift)[kept], len(shift), np.nan)
        if not self.separation:
            return out
        undetermined = null_space(state.factor, state.solution, np.setdiff1d(kept, state.solution.kept))
        return with_infinities(out, np.hstack([self.separation.directions, undetermined]), shift)

    def on_all_rows(self, values: Vector, separated: Vector | float) -> Vector:
        """Extend values from the rows that are not separated to all rows, filling in with ``separated``."""
        if not self.separation:
            return values
        out = np.full(len(self.separation.finite), separated)
        out[self.separation.finite] = values
        return out


@dataclass(frozen=True)
class Problem(ABC):
    """A family, a model matrix and a response, wherever the rows are."""

    family: Family
    _: KW_ONLY
    intercept: bool  # whether the first column is all ones
    limits: Vector  # each column's limit for aliasing, as ``rank.solve`` takes it
    shift: Vector | None = None  # what to subtract from each column, if not its origin

    @property
    @abstractmethod
    def totals(self) -> DataTotals:
        """Those of all the rows."""

    @abstractmethod
    def sample(self) -> "GlmProblem":
        """The same model for rows in memory: all of them, or a random sample of those in partitions."""

    def pilot(self) -> "GlmProblem | None":
        """The same model for a random sample of the rows, if they are so many that its fit saves time."""
        return self.sample()

    @abstractmethod
    def rows(self, columns: Positions | None = None, finite: Mask | None = None) -> ModelRows:
        """These columns and rows, by default all of each. Only rows in memory can be separated."""

    @abstractmethod
    def transformed(self, change: Callable[[Points], Points], limits: Vector, shift: Vector) -> Self:
        """The same response, with a function of this model matrix."""

    @abstractmethod
    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        """Maximise over the coefficients of these columns, by default all. R: ``glm.fit``.

        ``near`` is the fit of a similar model, to start from when only the rank and deviance are wanted.
        """

    @abstractmethod
    def log_likelihood(self, estimate: Estimate, deviance: float) -> float:
        """The log-likelihood of a fit, whose deviance gives any dispersion."""

    @abstractmethod
    def saturated(self, finite: Mask | None = None) -> Saturated:
        """The log-likelihood of a perfect fit to these rows."""

    @abstractmethod
    def smoother_rows(self, estimate: Estimate) -> SmootherRows:
        """The points, working weights and working response less the offset, of the rows in memory."""

    def shifted(self, columns: Positions | None) -> Vector:
        """What to subtract from each of these columns, by default all."""
        used = np.arange(len(self.limits)) if columns is None else columns
        if not (self.intercept and 0 in used[:1]):
            return np.zeros(len(used))
        return (origin(self.sample().points) if self.shift is None else self.shift)[used]

    def scoring(self, columns: Positions | None = None, finite: Mask | None = None) -> Scoring:
        """The likelihood of the model with these columns on these rows, by default all of each."""
        limits = self.limits if columns is None else self.limits[columns]
        return Scoring(self.family, self.rows(columns, finite), limits)

    def working_smoother(self, estimate: Estimate, order: Positions | None = None) -> LeastSquares:
        """The last least squares problem of the iterations. Its response is the working response."""
        state, solution = estimate.state, estimate.state.solution

        def with_response(factor: QRFactor, coefficients: Vector) -> QRFactor:
            return replace(factor, triangle=np.column_stack([factor.x, factor.x @ coefficients]))

        # The working response is X b plus the working residuals, which at the maximum are orthogonal to X.
        factor, weight = with_response(state.factor, state.coefficients), state.sums.weight or VANISHING
        kept = replace(solution, factor=with_response(solution.factor, state.coefficients[solution.kept]))
        return LeastSquares(*self.smoother_rows(estimate), factor, kept, order, weight)


@dataclass(frozen=True)
class GlmProblem(Problem):
    """Rows in memory. A binomial response is a proportion, whose prior weight includes its trials."""

    points: Points
    y: Vector
    weights: Vector
    offset: Vector
    trials: Vector
    order: Positions | None = None  # an order of the rows that makes blocks sparse, for ``qr.reduce``
    held: int | None = None  # the most numbers of the model matrix to keep between passes

    @cached
    def totals(self) -> DataTotals:
        return DataTotals.of(self.y, self.weights, self.offset)

    def sample(self) -> Self:
        return self

    def pilot(self) -> "GlmProblem | None":
        if (rows := pilot_rows(*self.points.shape)) is None:
            return None
        y, weights, offset, trials = (own[rows] for own in (self.y, self.weights, self.offset, self.trials))
        data = self.family, self.points[rows], y, weights, offset, trials
        return GlmProblem(*data, intercept=self.intercept, limits=self.limits, shift=self.shifted(None))

    def rows(self, columns: Positions | None = None, finite: Mask | None = None) -> HeldRows:
        x = Submatrix(self.points, self.shifted(columns), columns)
        data, order = [self.y, self.weights, self.offset], self.order
        if finite is not None:
            x, data = x.take(np.flatnonzero(finite)), [values[finite] for values in data]
            order = None if order is None else (np.cumsum(finite) - 1)[order[finite[order]]]
        return HeldRows(Blocks(x, order, self.held), *data)

    def transformed(self, change: Callable[[Points], Points], limits: Vector, shift: Vector) -> Self:
        return replace(self, points=change(self.points), limits=limits, shift=shift)

    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        rows = self.rows(columns)
        limits = self.limits if columns is None else self.limits[columns]
        if near and not near.separation and self.family.concave:
            eta = near.state.sums.collect().eta
            if found := from_warm_start(Scoring(self.family, rows, limits), eta):
                return Estimate(*found)
        state, whole, ray, iterations = from_guess(self.family, rows, limits)
        finite, directions = np.ones(len(self.y), dtype=bool), []
        while ray is not None:
            directions.append(ray.direction)
            finite[finite] = ~ray.rows(rows, state.sums.collect())
            rows = self.rows(columns, finite)
            state, _, ray, _ = from_guess(self.family, rows, limits)
        separation = Separation(finite, np.column_stack(directions)) if directions else None
        return Estimate(state, whole, iterations if len(limits) else 0, separation)

    def linear_predictor(self, estimate: Estimate) -> Vector:
        """That of every row, which is infinite where the row is separated."""
        eta = estimate.state.sums.collect().eta
        return estimate.on_all_rows(eta, np.copysign(np.inf, self.y - 0.5)) if estimate.separation else eta

    def log_likelihood(self, estimate: Estimate, deviance: float) -> float:
        eta = self.linear_predictor(estimate)
        return self.family.log_likelihood(self.y, eta, self.weights, self.trials, deviance)

    def saturated(self, finite: Mask | None = None) -> Saturated:
        rows = slice(None) if finite is None else finite
        return saturated(self.family, self.y[rows], self.weights[rows], self.trials[rows])

    def smoother_rows(self, estimate: Estimate) -> SmootherRows:
        last = estimate.state.sums.collect()
        response = estimate.on_all_rows(last.eta + last.residuals, 0.0) - self.offset
        return self.points, estimate.on_all_rows(last.weights, VANISHING), response
