"""The state of a quantile regression: its loss, its covariance, and the statistics that it lacks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from formulasmooth._base.arrays import Matrix, Vector, dot
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import warn
from formulasmooth._base.remedies import Undefined
from formulasmooth._base.threads import serial_blas
from formulasmooth._models.quantile.simplex import QuantileProblem, check_loss
from formulasmooth._models.solved import Solved, SolvedState, orthonormal
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._smoothing.reweighting import typical_deviation
from formulasmooth._state.fit import Loss, Method
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.normal import NormalErrors, NormalRows
from formulasmooth._state.regression import Known
from formulasmooth._state.source import InMemory

THROUGH = "A quantile fit passes through as many rows as it has coefficients, and the others only count"
LACKS = {
    "smoother matrix": f"{THROUGH} as above it or below it.",
    "sandwich covariance": "Its own errors already allow for unequal variances. For clusters, use "
    "fs.bootstrap.",
    "analysis of variance": "It does not minimise squares. Test terms with fs.linear_hypothesis.",
    "prediction interval": "Fit the two quantiles that bound one, such as tau=0.025 and tau=0.975.",
    "simultaneous interval": 'Its formula needs a fit that is linear in the response. Use "confidence".',
}
NO_GAP = 1e-9  # of the response's spread: two quantiles that are closer than this at a row coincide there
SINGULAR = 1e-12  # the least ratio of the eigenvalues of a matrix that can be inverted


@dataclass(frozen=True)
class CheckLoss(Loss):
    """The loss that a quantile minimises."""

    name: ClassVar[str] = "check_loss"
    tau: float

    def __call__(self, residuals: Vector) -> Vector:
        return check_loss(residuals, self.tau)


class QuantileRows(NormalRows):
    """Fitted values and residuals, without all that follows from hat values."""

    @property
    def hat(self) -> Vector:
        raise Undefined(
            f"{self.source.call} has no hat values, nor the influence and leave-one-out error that follow "
            f"from them. {THROUGH} as above it or below it. For leverage use fs.lm, and for error "
            "fs.cross_validate."
        )


class QuantileErrors(NormalErrors):
    """Errors whose ``tau`` quantile is zero, and of which nothing else is assumed."""

    def fitted_rows(self, source: InMemory, smoother: Smoother, y: Vector, method: Method) -> FittedRows:
        return QuantileRows(source, smoother, y, method)


def problem_of(plain: LeastSquares) -> QuantileProblem:
    """The rows times their weights, which multiply the loss as they do in R."""
    x, y = orthonormal(plain)
    scale = np.sqrt(plain.weights)
    x *= scale[:, None]
    return QuantileProblem(x, y * scale)


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileState(SolvedState):
    """A fit at one quantile. ``tied`` says that other coefficients may fit as well."""

    tau: float
    tied: bool

    @classmethod
    def of(cls, source: InMemory, plain: LeastSquares, tau: float) -> "QuantileState":
        vertex, rank = problem_of(plain).solve(tau), plain.solution.rank
        estimates = plain.root @ vertex.coefficients
        smoother = Solved(*source.smoother_rows(), plain.factor, plain.root, estimates, plain)
        return cls(
            source=source,
            method=Method(loss=CheckLoss(tau), estimand=f"{tau:g} quantile", lacks=LACKS),
            smoother=smoother,
            y=smoother.response,
            likelihood=QuantileErrors(),
            coefficients=smoother.reported(source),
            known=Known(rank, source.n - rank),
            tau=tau,
            tied=vertex.tied,
        )

    @serial_blas()
    def at_quantile(self, tau: float) -> "QuantileState":
        """The same model at another quantile."""
        assert self.smoother.plain
        source = replace(self.source.collect(), call=replace(self.call, options={"tau": tau}))
        return self.of(source, self.smoother.plain, tau)

    @cached
    def total_loss(self) -> float:
        return dot(self.frame.weights, check_loss(self.rows.residuals, self.tau))

    @cached
    def r_squared(self) -> float:
        """The share of a constant's check loss that the terms remove (Koenker and Machado 1999)."""
        order, weights = np.argsort(self.y), self.frame.weights
        below = weights[order].cumsum()
        constant = self.y[order[below.searchsorted(self.tau * below[-1])]]
        return 1 - self.total_loss / (dot(weights, check_loss(self.y - constant, self.tau)) or math.nan)

    @cached
    def dispersion(self) -> float:
        raise Undefined(
            f"{self.call} has no sigma, as it assumes nothing of the spread. The gap between the fits of two "
            "quantiles measures that."
        )

    @property
    def gcv(self) -> float:
        raise Undefined(f"{self.call} has no GCV, which estimates squared error. Use fs.cross_validate.")

    @cached
    def log_likelihood(self) -> float:
        """That of the asymmetric Laplace distribution. R: ``logLik.rq``."""
        mean = self.total_loss / self.n
        each = math.log(self.tau * (1 - self.tau) / mean) - 1 if mean else math.inf
        return self.n * each + self.source.totals.log_weight

    def information(self, cost: float) -> float:
        return -2 * self.log_likelihood + cost * self.edf  # R does not count the scale

    def own_root(self) -> Matrix:
        return self._sandwich_root

    @cached
    @serial_blas()
    def _sandwich_root(self) -> Matrix:
        """Hendricks and Koenker's (1992) sandwich. R: ``summary.rq(se="nid")``.

        Each row's density at the quantile comes from the gap between the fits a little above and below it.
        """
        plain, tau = self.smoother.plain, self.tau
        assert plain
        problem, width = problem_of(plain), _bandwidth(tau, self.n)
        x = problem.x
        gaps = x @ (problem.solve(tau + width).coefficients - problem.solve(tau - width).coefficients)
        apart = gaps > NO_GAP * (typical_deviation(problem.y) or math.inf)
        density = np.divide(2 * width, gaps, out=np.zeros(self.n), where=apart)
        values, vectors = np.linalg.eigh((x.T * density) @ x)
        if not values[0] > SINGULAR * values[-1]:
            warn(
                f"The standard errors are NaN: the fits at tau={tau - width:.3g} and {tau + width:.3g} are "
                f"equal or cross in {self.n - apart.sum():,} of {self.n:,} rows, too many to estimate the "
                "density. Ties in the response and small groups cause this. Use fs.bootstrap."
            )
            return np.full(plain.root.shape, math.nan)
        bread = vectors / values @ vectors.T
        return math.sqrt(tau * (1 - tau)) * plain.root @ bread @ np.linalg.cholesky(x.T @ x)

    def own_plots(self) -> dict[str, Callable[..., Any]]:
        from formulasmooth._plots import quantiles  # matplotlib is slow to import

        return {
            "quantiles": partial(quantiles.plot_quantiles, self.at_quantile),
            "coefficients": partial(quantiles.plot_coefficients, self.at_quantile),
        }


def _bandwidth(tau: float, n: int) -> float:
    """Hall and Sheather's (1988) for 95% limits, halved until it fits. R: ``quantreg::bandwidth.rq``."""
    z = float(ndtri(tau))
    squared_density = math.exp(-z * z) / (2 * math.pi)
    width = (float(ndtri(0.975)) ** 2 * 1.5 * squared_density / (2 * z * z + 1) / n) ** (1 / 3)
    while width >= min(tau, 1 - tau):
        width /= 2
    return width
