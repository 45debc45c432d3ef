"""A generalised linear model as a smoother: weighted least squares on its working response."""

from dataclasses import replace

import numpy as np

from formulasmooth._base.arrays import Vector
from formulasmooth._likelihood.irls import Estimate, GlmProblem
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._smoothing.least_squares import LeastSquares

VANISHING = 1e-200  # a separated row's working weight is zero, but a smoother divides by its weights


def on_all_rows(estimate: Estimate, values: Vector, separated: float) -> Vector:
    """Extend values from the rows that are not separated to all rows, filling in with ``separated``."""
    if not estimate.separated:
        return values
    out = np.full(len(estimate.finite), separated)
    out[estimate.finite] = values
    return out


def linear_predictor(likelihood: GlmProblem, estimate: Estimate) -> Vector:
    """The linear predictor of every row, which is infinite where the row is separated."""
    eta = on_all_rows(estimate, estimate.state.eta, np.inf)
    return np.where(estimate.finite, eta, np.copysign(eta, likelihood.y - 0.5)) if estimate.separated else eta


def working_response(likelihood: GlmProblem, estimate: Estimate) -> tuple[Vector, Vector]:
    """The working weights, and the working response less the offset.

    Of rows in partitions there is only the total weight, which is all that a smoother needs at new rows.
    """
    state = estimate.state
    if not isinstance(state.weights, np.ndarray):
        return np.array([state.weights.sum()]), np.empty(0)
    response = on_all_rows(estimate, state.eta + state.residuals, 0.0) - likelihood.offset
    return on_all_rows(estimate, state.weights, VANISHING), response


def working_smoother(likelihood: GlmProblem, estimate: Estimate) -> LeastSquares:
    """The last least squares problem of the iterations. Its response is the working response."""
    state = estimate.state

    def with_response(factor: QRFactor, coefficients: Vector) -> QRFactor:
        return replace(factor, triangle=np.column_stack([factor.x, factor.x @ coefficients]))

    # The working response is X b plus the working residuals, and at the maximum those are orthogonal to X.
    solution = state.solution
    return LeastSquares(
        likelihood.points,
        *working_response(likelihood, estimate),
        with_response(state.factor, state.coefficients),
        replace(solution, factor=with_response(solution.factor, state.coefficients[solution.kept])),
        likelihood.order,
    )
