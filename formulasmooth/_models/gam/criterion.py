"""An additive model's criterion, with its exact derivatives in the logarithms of the penalties.

The method is that of Wood (2011), "Fast stable restricted maximum likelihood and marginal likelihood
estimation of semiparametric generalized linear models". Everything is along the axes of ``Penalties``. If
the negative binomial's theta is estimated, its logarithm is one more parameter, the last.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._engine import Theta
from formulasmooth._families.saturated import LOG_TWO_PI, Saturated

NO_DF_LEFT = 1e-8  # as a share of the rows. GCV is then rounding error over rounding error
DISPERSION_TOLERANCE = 1e-7  # the last Newton step in the log dispersion; the criterion errs by its square
DISPERSION_STEPS = 100  # a guard against an endless loop: five are usual
LONGEST_DISPERSION_STEP = 2.0


class Taylor(NamedTuple):
    """A function's value and derivatives."""

    value: float
    gradient: Vector
    hessian: Matrix

    def log(self) -> "Taylor":
        gradient = self.gradient / self.value
        hessian = self.hessian / self.value - np.outer(gradient, gradient)
        return Taylor(math.log(self.value), gradient, hessian)

    def plus(self, other: "Taylor", times: float = 1.0) -> "Taylor":
        gradient = self.gradient + times * other.gradient
        return Taylor(self.value + times * other.value, gradient, self.hessian + times * other.hessian)


class WeightDerivatives(NamedTuple):
    """How the working weights ``w`` change with parameters j and k, summed over rows of leverages ``h``.

    The second derivatives omit the part that comes from the coefficients' own second derivatives.
    """

    gram_derivatives: Matrix  # X' diag(dw / dj) X, of shape (parameters, axes, axes)
    weight_gradient: Vector  # the gradient of h @ w in the coefficients
    weight_hessian: Matrix  # the second derivatives of h @ w in j and k
    score_hessian: Matrix  # minus the second derivatives of the score, of shape (j, k, axes)


class Fitted(NamedTuple):
    """The fit at one set of parameters. A root is upper triangular, and inverts information plus penalty."""

    coefficients: Vector
    deviance: float
    root: Matrix  # with the expected information
    observed_root: Matrix
    floor: float  # a smaller deviance is rounding error, and then the smoothest exact fit is the best
    # Given the coefficients' derivatives, a root of the quadratic form that gives the leverages, and whether
    # the weights are the observed ones. It is None if the weights are constant.
    weight_derivatives: Callable[[Matrix, Matrix, bool], WeightDerivatives] | None = None
    theta: Theta | None = None
    state: Any = None  # what the model needs to start another fit from this one


class Point(NamedTuple):
    """The logarithms of the parameters, and the criterion there in units of deviance."""

    logs: Vector
    criterion: Taylor
    fitted: Any = None  # a ``Fitted`` or, if there are groups, a ``Candidate``. None if there is no fit
    jacobian: Matrix = np.empty((0, 0))  # the coefficients' derivatives, with a column per parameter
    dispersion: float = math.nan  # the one that REML or ML estimates


class Sensitivity:
    """The derivatives of the coefficients, the deviance and the determinants in the parameters.

    Those of the coefficients come from implicit differentiation of the score (Wood 2011, section 3.4).
    ``diagonals``, of shape (axes, parameters), holds each penalty times its smoothing parameter.
    """

    def __init__(self, fitted: Fitted, diagonals: Matrix) -> None:
        self.fitted, self.diagonals = fitted, diagonals
        self.penalty = diagonals.sum(axis=1)
        self.inverse = fitted.observed_root @ fitted.observed_root.T
        self.penalty_gradients = diagonals * fitted.coefficients[:, None]  # lambda_j S_j b
        self.score_derivatives = -self.penalty_gradients
        if fitted.theta:
            self.score_derivatives[:, -1] = fitted.theta.score
        self.jacobian = self.inverse @ self.score_derivatives

    def _coefficient_hessian(self, direction: Vector, rows: WeightDerivatives | None) -> Matrix:
        """The second derivatives of ``direction @ coefficients``."""
        adjoint = self.inverse @ direction
        cross = (self.diagonals * adjoint[:, None]).T @ self.jacobian
        by_weights = rows.score_hessian @ adjoint if rows else 0
        return -(cross + cross.T + np.diag(adjoint @ self.penalty_gradients) + by_weights)

    def _weight_derivatives(self, root: Matrix, observed: bool) -> WeightDerivatives | None:
        of_rows = self.fitted.weight_derivatives
        return of_rows(self.jacobian, root, observed) if of_rows and self.jacobian.size else None

    def penalised_deviance(self) -> Taylor:
        """``D + b' S b`` (section 3.5). With theta, the derivatives omit the saturated log-likelihood's."""
        fitted = self.fitted
        gradient = fitted.coefficients @ self.penalty_gradients
        value = fitted.deviance + gradient.sum()
        hessian = np.diag(gradient) - 2 * self.score_derivatives.T @ self.jacobian
        if fitted.theta:
            gradient[-1] -= 2 * fitted.theta.slope
            hessian[-1, -1] -= 2 * fitted.theta.curvature
        return Taylor(float(value + fitted.floor), gradient, hessian)

    def determinants(self, count: int) -> Taylor:
        """``log |H + S| - log |S|`` (section 3.5). H is the observed information in the first axes."""
        root, diagonals, used = self.fitted.observed_root[:, :count], self.diagonals, self.penalty > 0
        inverse = root @ root.T
        shares = diagonals[used] / self.penalty[used, None]
        value = -2 * np.log(np.abs(root.diagonal())).sum() - np.log(self.penalty[used]).sum()
        gradient = inverse.diagonal() @ diagonals - shares.sum(axis=0)
        hessian = np.diag(gradient) + shares.T @ shares - diagonals.T @ inverse**2 @ diagonals
        if rows := self._weight_derivatives(root, observed=True):
            changes = inverse @ rows.gram_derivatives
            cross = np.einsum("jab,ab->ja", changes, inverse) @ diagonals
            gradient = gradient + np.einsum("jaa->j", changes)
            by_weights = rows.weight_hessian + self._coefficient_hessian(rows.weight_gradient, rows)
            hessian += by_weights - cross - cross.T - _traces(changes, changes)
        return Taylor(float(value), gradient, hessian)

    def deviance_and_df(self, n: int) -> tuple[Taylor, Taylor]:
        """The deviance and ``n - edf``, from which GCV and UBRE are made (Wood 2008)."""
        fitted, diagonals, penalty, jacobian = self.fitted, self.diagonals, self.penalty, self.jacobian
        inverse = fitted.root @ fitted.root.T
        root = inverse * np.sqrt(penalty)
        shrinkage = root @ root.T  # inv(H + S) S inv(H + S)
        gradient = (inverse.diagonal() - shrinkage.diagonal()) @ diagonals
        hessian = np.diag(gradient) + 2 * diagonals.T @ (inverse * (shrinkage - inverse)) @ diagonals
        if rows := self._weight_derivatives(root, observed=False):
            changes, shrunk = inverse @ rows.gram_derivatives, shrinkage @ rows.gram_derivatives
            cross = np.einsum("jab,ab->ja", changes, 2 * shrinkage - inverse) @ diagonals
            gradient = gradient - np.einsum("jaa->j", shrunk)
            indirect = self._coefficient_hessian(rows.weight_gradient, rows)
            hessian += cross + cross.T + 2 * _traces(changes, shrunk) - rows.weight_hessian - indirect
        df = Taylor(n - len(penalty) + float(inverse.diagonal() @ penalty), gradient, hessian)
        score = penalty * fitted.coefficients
        half = jacobian.T @ (self.score_derivatives - penalty[:, None] * jacobian)
        half -= self._coefficient_hessian(score, rows)
        return Taylor(fitted.deviance + fitted.floor, -2 * score @ jacobian, 2 * half), df


def _traces(left: Matrix, right: Matrix) -> Matrix:
    """The trace of the product of each of one stack of matrices with each of another."""
    return left.reshape(len(left), -1) @ right.transpose(0, 2, 1).reshape(len(right), -1).T


def profiled(deviance: float, n: int, free: int, saturated: Saturated) -> tuple[float, float, float]:
    """The least of a penalised deviance's part in REML or ML, the dispersion there, and the curvature."""
    log = math.log(deviance / (n - free))
    for _ in range(DISPERSION_STEPS):
        perfect, slope, second = saturated(log)
        dispersion = math.exp(log)
        scaled = deviance / dispersion
        value = scaled - 2 * perfect - free * (LOG_TWO_PI + log)
        curvature = abs(scaled - 2 * second)
        step = (scaled + 2 * slope + free) / curvature
        if abs(step) < DISPERSION_TOLERANCE:
            break
        log += math.copysign(min(abs(step), LONGEST_DISPERSION_STEP), step)
    return value, dispersion, curvature


@dataclass(frozen=True, eq=False)
class Criterion:
    """``n log(GCV)``, ``n (UBRE + 1)``, or minus twice the restricted or the marginal log-likelihood."""

    # The fit with a diagonal penalty and a log theta, starting from another fit. None if there is none.
    fit: Callable[[Vector, float | None, Fitted | None], Fitted | None]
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
        fitted = self.fit(diagonals.sum(axis=1), log_theta, near.fitted if near else None)
        if fitted is None:
            return Point(logs, Taylor(math.inf, np.zeros(len(logs)), np.eye(len(logs))))
        changes = Sensitivity(fitted, diagonals)
        if self.method in ("reml", "ml"):
            criterion, dispersion = self._laplace(changes)
            return Point(logs, criterion, fitted, changes.jacobian, dispersion)
        return Point(logs, self._prediction_error(*changes.deviance_and_df(self.n)), fitted, changes.jacobian)

    def _prediction_error(self, deviance: Taylor, df: Taylor) -> Taylor:
        if self.method == "ubre":
            return deviance._replace(value=deviance.value + 2 * self.n).plus(df, -2)
        if df.value < NO_DF_LEFT * self.n:
            return df._replace(value=math.inf)
        value, gradient, hessian = deviance.log().plus(df.log(), -2)
        return Taylor(self.n * (value + math.log(self.n)), self.n * gradient, self.n * hessian)

    def _laplace(self, changes: Sensitivity) -> tuple[Taylor, float]:
        """REML integrates over all axes, and ML over the penalised ones. Both profile the dispersion."""
        free = int(np.sum(changes.penalty == 0)) if self.method == "reml" else 0
        fit = changes.penalised_deviance()
        determinants = changes.determinants(int(np.count_nonzero(changes.penalty)) + free)
        if self.known_dispersion:
            theta = changes.fitted.theta
            perfect = theta.saturated if theta else self.saturated(0.0)[0]
            return fit._replace(value=fit.value - 2 * perfect - free * LOG_TWO_PI).plus(determinants), 1.0
        if free >= self.n:  # the unpenalised terms alone pass through every row
            return determinants, math.nan
        value, dispersion, curvature = profiled(fit.value, self.n, free, self.saturated)
        gradient = fit.gradient / dispersion
        hessian = fit.hessian / dispersion - np.outer(gradient, gradient) / curvature
        return Taylor(value, gradient, hessian).plus(determinants), dispersion

    def hessian(self, here: Point) -> Matrix:
        return here.criterion.hessian


def reported_score(method: str, value: float, n: int) -> float:
    """A criterion on the scale on which mgcv reports it."""
    if method == "gcv":
        return math.exp(value / n)
    return value / n - 1 if method == "ubre" else value / 2
