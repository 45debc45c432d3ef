"""The data of an additive model whose weights are fixed, reduced to a triangle in one pass."""

from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._dask.likelihood import PartitionedProblem
from formulasmooth._engine import GlmProblem, Problem, from_gram
from formulasmooth._engine.rows import ModelRows, Pass
from formulasmooth._models.gam.criterion import Fitted
from formulasmooth._numerics import QRFactor, Solution, each_block, gram_triangle, reduce, solve, triangle_of
from formulasmooth._numerics.penalised import solve_penalised, square_triangle
from formulasmooth._numerics.qr import merge
from formulasmooth._terms.additive import BasisPoints
from formulasmooth._terms.penalties import Penalties

MANY_ROWS = 20_000  # on fewer, the saving of cross-products over a QR decomposition is not worth any digits
LEAST_RESIDUAL = 1e-6  # of the sum of squares. Cross-products then give the residual one to ten digits
ROUNDING = 3e-14  # the relative error of fitted values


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
