"""The data of an additive model for its criterion: a triangle if the weights are fixed, or else passes."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

from formulasmooth._base import Matrix, Vector, fieldwise
from formulasmooth._dask.likelihood import PartitionedProblem
from formulasmooth._engine import GlmProblem, Iterate, PenalisedScoring, Problem, RowPass, Theta, from_gram
from formulasmooth._engine.irls import FISHER_STEPS, NotConverged, iterate
from formulasmooth._engine.rows import HeldRows, ModelRows, Pass, both
from formulasmooth._families import Derivatives, NegativeBinomial
from formulasmooth._models.gam.criterion import Fitted, WeightDerivatives
from formulasmooth._numerics import Solution, gram_triangle, solve, solve_penalised, square_triangle
from formulasmooth._numerics.qr import QRFactor, each_block, merge, reduce, triangle_of
from formulasmooth._terms import BasisPoints
from formulasmooth._terms.penalties import Penalties

MANY_ROWS = 20_000  # on fewer, the saving of cross-products over a QR decomposition is not worth any digits
LEAST_RESIDUAL = 1e-6  # of the sum of squares. Cross-products then give the residual one to ten digits
ROUNDING = 3e-14  # the relative error of fitted values
TOLERANCE = 1e-6  # in standard errors. The criterion then errs by far less than the search's last steps gain
WARM_STEPS = 40  # a fit that needs more is too far from its neighbour, and the search takes a shorter step
SUMS = fieldwise(sum, sum, sum, sum)  # the merge of a ``WeightDerivatives``


class Reduced(NamedTuple):
    """The square triangular factor of the columns along the penalties' axes, and of the response."""

    triangle: Matrix

    @classmethod
    def of(cls, factor: QRFactor, axes: Matrix) -> "Reduced":
        return cls(square_triangle(np.column_stack([factor.x @ axes, factor.y])))

    def fit(self, penalty: Vector, log_theta: float | None = None, near: Fitted | None = None) -> Fitted:
        root, coefficients, rss = solve_penalised(self.triangle, penalty)
        return Fitted(coefficients, rss, root, root, rounding_floor(self.triangle[:, -1]))


def rounding_floor(fitted: Vector) -> float:
    """The sum of squares that rounding error leaves beside these fitted values. It is never zero."""
    return ROUNDING**2 * float(fitted @ fitted) + 1e-290


def least_squares_factor(problem: Problem, penalties: Penalties) -> QRFactor:
    """The factor of the model matrix and of the response less its offset."""
    if isinstance(problem, PartitionedProblem):
        on = problem.on
        return problem.source.reduce(lambda part: _by_qr(on(part)), merge)
    problem = problem.sample()
    y, shift = problem.y - problem.offset, problem.shifted(None)
    if len(y) >= MANY_ROWS and not shift.any():
        centre = float(y.mean()) if problem.intercept else 0.0
        gram = _cross_products(problem, y - centre)
        if np.isfinite(gram).all() and _well_conditioned(gram[:-1, :-1], penalties):
            triangle = gram_triangle(gram)
            if triangle[-1, -1] ** 2 > LEAST_RESIDUAL * gram[-1, -1]:
                triangle[:, -1] += centre * triangle[:, 0]
                return QRFactor(triangle, shift, len(y))
    return _by_qr(problem)


def _by_qr(problem: GlmProblem) -> QRFactor:
    y, weights = problem.y - problem.offset, None if (problem.weights == 1).all() else problem.weights
    factor = reduce(problem.points, y, weights, intercept=problem.intercept, order=problem.order)
    return factor.about(problem.shifted(None))


def _cross_products(problem: GlmProblem, y: Vector) -> Matrix:
    points = cast(BasisPoints, problem.points)

    def of_block(rows: Any) -> Matrix:
        block = np.empty((len(y[rows]), points.shape[1] + 1), order="F")
        points.fill(rows, block[:, :-1])
        block[:, -1] = y[rows]
        with np.errstate(all="ignore"):  # sums that overflow are refused
            return points.weighted_gram(block, problem.weights[rows])

    return sum(each_block(of_block, points.shape), start=np.zeros((points.shape[1] + 1,) * 2))


def _well_conditioned(gram: Matrix, penalties: Penalties) -> bool:
    """Whether cross-products are accurate enough. The penalty conditions the axes that it applies to."""
    free = penalties.axes[:, penalties.free]
    return not free.size or from_gram(free.T @ gram @ free, np.zeros(free.shape[1]), 0) is not None


def working_factor(rows: ModelRows, sums: Pass, coefficients: Vector, penalties: Penalties) -> QRFactor:
    """The least squares problem whose residual sum of squares is the deviance near these coefficients."""
    accurate = _well_conditioned(sums.gram, penalties)
    x = gram_triangle(sums.gram) if accurate else square_triangle(rows.factor(sums).x)
    norms = np.sqrt(np.where(sums.gram.diagonal() > 0, sums.gram.diagonal(), 1))
    residuals = np.linalg.lstsq((x / norms).T, sums.score / norms, rcond=None)[0]
    rest = np.append(np.zeros(len(x)), np.sqrt(max(sums.deviance - float(residuals @ residuals), 0)))
    triangle = np.vstack([np.column_stack([x, x @ coefficients + residuals]), rest])
    return QRFactor(triangle, rows.shift, rows.totals.n)


def without_aliased(penalties: Penalties, factor: QRFactor, limits: Vector) -> tuple[Penalties, Solution]:
    """The penalties without the aliased axes, and the solution on the unpenalised ones.

    A penalty settles every axis that it applies to, so only the others can be aliased. Of those the later
    goes, as in least squares: in ``x + s(x)``, the smooth's straight line.
    """
    free = np.flatnonzero(penalties.free)
    axes, ordinary = penalties.axes[:, free], int(np.sum(penalties.owners < 0))
    along = QRFactor(triangle_of(factor.x @ axes), factor.shift @ axes, factor.n)
    solution = solve(along, limits[: len(free)])
    kept = np.r_[np.flatnonzero(~penalties.free), free[solution.kept]]
    return penalties.along(kept), replace(solution, doubtful=solution.doubtful[solution.doubtful < ordinary])


class Start(NamedTuple):
    """Where the search for the penalties of a fit by IRLS begins, and its bounds."""

    rows: ModelRows
    penalties: Penalties  # without the aliased axes
    solution: Solution  # on the unpenalised axes
    state: Iterate
    logs: Vector
    low: Vector
    high: Vector

    def scoring(self, logs: Vector) -> PenalisedScoring:
        penalty = self.penalties.members @ np.exp(logs)
        return PenalisedScoring(self.state.sums.family, self.rows, self.penalties.axes, penalty)

    def factor(self, state: Iterate) -> QRFactor:
        return working_factor(self.rows, state.sums, self.penalties.axes @ state.coefficients, self.penalties)

    def reduced(self, state: Iterate) -> Reduced:
        return Reduced.of(self.factor(state), self.penalties.axes)

    @property
    def coefficients(self) -> Vector:
        """Those of the model matrix's shifted columns."""
        return self.penalties.axes @ self.state.coefficients

    def fit(self, penalty: Vector, log_theta: float | None, near: Fitted | None) -> Fitted | None:
        """A ``Criterion``'s fit. It goes on from ``near``, or else from here."""
        family, axes, last = self.state.sums.family, self.penalties.axes, near.state if near else self.state
        if log_theta is not None:
            family = cast(NegativeBinomial, family).at(math.exp(log_theta))
        scoring = PenalisedScoring(family, self.rows, axes, penalty)
        if log_theta is None:
            state = scoring.penalised(last.coefficients, last.sums)
        else:
            state = scoring.at(last.coefficients)
        if state is None:
            return None
        state, length = advance(scoring, state, WARM_STEPS)
        if length:
            return None
        observed = state.root
        if not family.is_canonical:
            triangle, failed = dpotrf(scoring.curvature(state))
            if failed:
                return None
            observed = observed @ dtrtri(triangle)[0]
        theta = None if log_theta is None else Theta.at(scoring, state)

        def rows(jacobian: Matrix, root: Matrix, observed: bool) -> WeightDerivatives:
            of_part = partial(_weight_derivatives, axes, theta is not None, jacobian, root, observed)
            return WeightDerivatives(*self.rows.over(state.sums, of_part, SUMS))

        floor = rounding_floor(state.factor.x @ state.coefficients)
        deviance = max(state.sums.deviance, 0.0)
        return Fitted(state.coefficients, deviance, state.root, observed, floor, rows, theta, state)


def advance(
    scoring: PenalisedScoring, state: Iterate, steps: int, newton: bool = True
) -> tuple[Iterate, float]:
    """The state after at most so many steps, and the length of the next, which is 0 at the maximum."""
    fisher_steps = 0 if newton and not scoring.family.is_canonical else FISHER_STEPS
    family, length = scoring.family, math.inf
    with suppress(NotConverged):  # the last length then says so
        for last, length in islice(iterate(scoring, state, None, TOLERANCE, fisher_steps), steps + 1):
            state = last
            if length and not family.concave and state.sums.on_boundary():
                break  # the steps would only creep along it
    return state, length


def _weight_derivatives(
    axes: Matrix, theta: bool, jacobian: Matrix, root: Matrix, observed: bool, held: HeldRows, last: RowPass
) -> WeightDerivatives:
    """One pass over the rows. A row's leverage is the squared length of its product with ``root``."""
    family, eta, count = last.family, last.eta, jacobian.shape[1]
    jacobian, root = axes @ jacobian, axes @ root
    points = cast(BasisPoints, held.x.x.points)

    def weight(of: Derivatives, order: int, observed: bool = observed) -> Vector:
        return -of.score[order + 1] if observed else of.information[order]

    def of_block(rows: Any, used: Any, block: Matrix) -> tuple[Any, WeightDerivatives]:
        y, prior, x = held.y[rows], held.weights[rows], block.T
        own = family.derivatives(y, eta[rows])
        eta_slopes = jacobian[used].T @ x
        leverages = prior * points.squared_lengths(block, root[used])
        changes = prior * weight(own, 1) * eta_slopes
        observed_changes = changes if observed else prior * weight(own, 1, True) * eta_slopes
        hessian = leverages * weight(own, 2) * eta_slopes @ eta_slopes.T
        score_hessian = np.zeros((count, count, len(x)))
        if theta:  # it is estimated only by REML and ML, whose weights are the observed ones
            first, second = cast(NegativeBinomial, family).mixed_derivatives(y, eta[rows])
            changes[-1] = observed_changes[-1] = changes[-1] + prior * weight(first, 0)
            cross = eta_slopes @ (leverages * weight(first, 1))
            hessian[-1] += cross
            hessian[:, -1] += cross
            hessian[-1, -1] += leverages @ weight(second, 0)
            score_hessian[:, -1] = prior * weight(first, 0) * eta_slopes @ block
            score_hessian[-1, -1] -= prior * second.score[0] @ block
        score_hessian += [change * eta_slopes @ block for change in observed_changes]
        grams = np.array([points.weighted_gram(block, change) for change in changes])
        return used, WeightDerivatives(grams, x @ (leverages * weight(own, 1)), hessian, score_hessian)

    p = len(axes)
    grams, gradient = np.zeros((count, p, p)), np.zeros(p)
    hessian, score_hessian = np.zeros((count, count)), np.zeros((count, count, p))
    for used, part in held.x.each(of_block):
        grams[(slice(None), *both(used))] += part.gram_derivatives
        gradient[used] += part.weight_gradient
        hessian += part.weight_hessian
        score_hessian[:, :, used] += part.score_hessian
    return WeightDerivatives(axes.T @ grams @ axes, gradient @ axes, hessian, score_hessian @ axes)
