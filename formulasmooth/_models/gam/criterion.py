"""An additive model's criterion, with its exact derivatives in the logarithms of the penalties.

The method is that of Wood (2011), "Fast stable restricted maximum likelihood and marginal likelihood
estimation of semiparametric generalized linear models". Everything is along the axes of ``Penalties``. If
the negative binomial's theta is estimated, its logarithm is one more parameter, the last.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._likelihood.saturated import LOG_TWO_PI, Saturated
from formulasmooth._likelihood.theta import Theta

NO_DF_LEFT = 1e-8  # as a share of the rows. GCV is then rounding error over rounding error
DISPERSION_TOLERANCE = 1e-7  # the last Newton step in the log dispersion; the criterion errs by its square
DISPERSION_STEPS = 100  # a guard against an endless loop: five are usual
LONGEST_DISPERSION_STEP = 2.0


class Objective(NamedTuple):
    """A function's value and derivatives."""

    value: float
    gradient: Vector
    hessian: Matrix

    def log(self) -> "Objective":
        gradient = self.gradient / self.value
        return Objective(
            math.log(self.value), gradient, self.hessian / self.value - np.outer(gradient, gradient)
        )

    def plus(self, other: "Objective", times: float = 1.0) -> "Objective":
        value, gradient, hessian = other
        return Objective(
            self.value + times * value, self.gradient + times * gradient, self.hessian + times * hessian
        )


class Reweighting(NamedTuple):
    """How the weights ``w`` change with parameters j and k, summed over rows of heights ``h``."""

    grams: Matrix  # X' diag(dw / dj) X, of shape (parameters, axes, axes)
    tilt: Vector  # the gradient of h @ w in the coefficients
    bend: Matrix  # the second derivatives of h @ w, if the coefficients moved in straight lines
    forces: Matrix  # minus the second derivatives of the score on those lines, of shape (j, k, axes)


class Fitted(NamedTuple):
    """The fit at one set of parameters. A root is upper triangular, and inverts information plus penalty."""

    coefficients: Vector
    deviance: float
    root: Matrix  # with the expected information
    observed_root: Matrix
    floor: float  # a smaller deviance is rounding error, and then the smoothest exact fit is the best
    # Given the coefficients' derivatives, a root of the quadratic form that gives the heights, and whether
    # the weights are the observed ones. It is None if the weights are constant.
    reweighting: Callable[[Matrix, Matrix, bool], Reweighting] | None = None
    theta: Theta | None = None
    state: Any = None  # what the model needs to start another fit from this one


class Fittable(Protocol):
    """Data that can be fitted with any penalty."""

    def fit(self, penalty: Vector, log_theta: float | None, near: Fitted | None) -> Fitted | None:
        """The fit with this diagonal penalty, starting from another. None if there is none."""


class Point(NamedTuple):
    """The logarithms of the parameters, and the criterion there in units of deviance."""

    logs: Vector
    height: Objective
    fitted: Fitted | None = None
    moves: Matrix = np.empty((0, 0))  # the coefficients' derivatives, with a column per parameter
    dispersion: float = math.nan  # the one that REML or ML estimates


class Sensitivity:
    """How a fit and its two measures, the deviance and the size, change with the parameters."""

    def __init__(self, fitted: Fitted, diagonals: Matrix) -> None:
        self.fitted, self.diagonals, self.penalty = fitted, diagonals, diagonals.sum(axis=1)
        self.inverse = fitted.observed_root @ fitted.observed_root.T
        self.pulls = diagonals * fitted.coefficients[:, None]
        self.pushes = -self.pulls  # the derivatives of the penalised score
        if fitted.theta:
            self.pushes[:, -1] = fitted.theta.score
        self.moves = self.inverse @ self.pushes

    def _bends(self, direction: Vector, rows: Reweighting | None) -> Matrix:
        """The second derivatives of ``direction @ coefficients``, by implicit differentiation."""
        back = self.inverse @ direction
        cross = (self.diagonals * back[:, None]).T @ self.moves
        return -(cross + cross.T + np.diag(back @ self.pulls) + (rows.forces @ back if rows else 0))

    def _reweighting(self, root: Matrix, observed: bool) -> Reweighting | None:
        reweighting = self.fitted.reweighting
        return reweighting(self.moves, root, observed) if reweighting and self.moves.size else None

    def penalised_deviance(self) -> Objective:
        """With theta, the derivatives are those of this less twice the saturated log-likelihood."""
        fitted = self.fitted
        sizes = fitted.coefficients @ self.pulls
        value, hessian = fitted.deviance + sizes.sum(), np.diag(sizes) - 2 * self.pushes.T @ self.moves
        if fitted.theta:
            sizes[-1] -= 2 * fitted.theta.slope
            hessian[-1, -1] -= 2 * fitted.theta.bend
        return Objective(float(value + fitted.floor), sizes, hessian)

    def determinants(self, count: int) -> Objective:
        """``log |H + S| - log |S|``, where H is the observed information along the first ``count`` axes."""
        root, diagonals, used = self.fitted.observed_root[:, :count], self.diagonals, self.penalty > 0
        inverse, shares = root @ root.T, diagonals[used] / self.penalty[used, None]
        value = -2 * np.log(np.abs(root.diagonal())).sum() - np.log(self.penalty[used]).sum()
        gradient = inverse.diagonal() @ diagonals - shares.sum(axis=0)
        hessian = np.diag(gradient) + shares.T @ shares - diagonals.T @ inverse**2 @ diagonals
        if rows := self._reweighting(root, observed=True):
            changes = inverse @ rows.grams
            cross = np.einsum("jab,ab->ja", changes, inverse) @ diagonals
            gradient = gradient + np.einsum("jaa->j", changes)
            hessian += rows.bend + self._bends(rows.tilt, rows) - cross - cross.T - _traces(changes, changes)
        return Objective(float(value), gradient, hessian)

    def deviance_and_df(self, n: int) -> tuple[Objective, Objective]:
        """The deviance, and ``n - edf``."""
        fitted, diagonals, penalty, moves = self.fitted, self.diagonals, self.penalty, self.moves
        inverse = fitted.root @ fitted.root.T
        root = inverse * np.sqrt(penalty)
        lost, rows = root @ root.T, self._reweighting(root, observed=False)
        gradient = (inverse.diagonal() - lost.diagonal()) @ diagonals
        hessian = np.diag(gradient) + 2 * diagonals.T @ (inverse * (lost - inverse)) @ diagonals
        if rows:
            changes, losses = inverse @ rows.grams, lost @ rows.grams
            cross = np.einsum("jab,ab->ja", changes, 2 * lost - inverse) @ diagonals
            gradient = gradient - np.einsum("jaa->j", losses)
            hessian += (
                cross + cross.T + 2 * _traces(changes, losses) - rows.bend - self._bends(rows.tilt, rows)
            )
        left = Objective(n - len(penalty) + float(inverse.diagonal() @ penalty), gradient, hessian)
        score = penalty * fitted.coefficients
        bend = moves.T @ (self.pushes - penalty[:, None] * moves) - self._bends(score, rows)
        return Objective(fitted.deviance + fitted.floor, -2 * score @ moves, 2 * bend), left


def _traces(left: Matrix, right: Matrix) -> Matrix:
    """The trace of the product of each of one stack of matrices with each of another."""
    return left.reshape(len(left), -1) @ right.transpose(0, 2, 1).reshape(len(right), -1).T


@dataclass(frozen=True, eq=False)
class Criterion:
    """``n log(GCV)``, ``n (UBRE + 1)``, or minus twice the restricted or the marginal log-likelihood."""

    model: Fittable
    members: Matrix
    method: str  # "gcv", "ubre", "reml" or "ml"
    n: int
    known_dispersion: bool
    saturated: Saturated

    def __call__(self, logs: Vector, near: Point | None = None) -> Point:
        count = self.members.shape[1]
        diagonals = np.zeros((len(self.members), len(logs)))
        diagonals[:, :count] = self.members * np.exp(logs[:count])
        log_theta = float(logs[-1]) if len(logs) > count else None
        fitted = self.model.fit(diagonals.sum(axis=1), log_theta, near.fitted if near else None)
        if fitted is None:
            return Point(logs, Objective(math.inf, np.zeros(len(logs)), np.eye(len(logs))))
        changes = Sensitivity(fitted, diagonals)
        if self.method in ("reml", "ml"):
            height, dispersion = self._laplace(changes)
            return Point(logs, height, fitted, changes.moves, dispersion)
        return Point(logs, self._prediction_error(*changes.deviance_and_df(self.n)), fitted, changes.moves)

    def _prediction_error(self, deviance: Objective, left: Objective) -> Objective:
        if self.method == "ubre":
            return deviance._replace(value=deviance.value + 2 * self.n).plus(left, -2)
        if left.value < NO_DF_LEFT * self.n:
            return left._replace(value=math.inf)
        value, gradient, hessian = deviance.log().plus(left.log(), -2)
        return Objective(self.n * (value + math.log(self.n)), self.n * gradient, self.n * hessian)

    def _laplace(self, changes: Sensitivity) -> tuple[Objective, float]:
        """REML integrates over all axes, and ML over the penalised ones. Both profile the dispersion."""
        free = int(np.sum(changes.penalty == 0)) if self.method == "reml" else 0
        fit, theta = changes.penalised_deviance(), changes.fitted.theta
        determinants = changes.determinants(int(np.count_nonzero(changes.penalty)) + free)
        if self.known_dispersion:
            perfect = theta.saturated if theta else self.saturated(0.0)[0]
            return fit._replace(value=fit.value - 2 * perfect - free * LOG_TWO_PI).plus(determinants), 1.0
        if free >= self.n:  # the unpenalised terms alone pass through every row
            return determinants, math.nan
        log = math.log(fit.value / (self.n - free))
        for _ in range(DISPERSION_STEPS):
            (perfect, slope, bend), dispersion = self.saturated(log), math.exp(log)
            scaled = fit.value / dispersion
            value, curvature = scaled - 2 * perfect - free * (LOG_TWO_PI + log), abs(scaled - 2 * bend)
            step = (scaled + 2 * slope + free) / curvature
            if abs(step) < DISPERSION_TOLERANCE:
                break
            log += math.copysign(min(abs(step), LONGEST_DISPERSION_STEP), step)
        gradient = fit.gradient / dispersion
        hessian = fit.hessian / dispersion - np.outer(gradient, gradient) / curvature
        return Objective(value, gradient, hessian).plus(determinants), dispersion

    def curvature(self, here: Objective) -> Matrix:
        """The Hessian for Newton's method, which Wood (2004) applies to GCV and not to its logarithm."""
        if self.method != "gcv":
            return here.hessian
        return here.hessian + np.outer(here.gradient, here.gradient) / self.n

    def score(self, point: Point) -> float:
        """The criterion on the scale on which mgcv reports it."""
        value = point.height.value
        if self.method == "gcv":
            return math.exp(value / self.n)
        return value / self.n - 1 if self.method == "ubre" else value / 2
