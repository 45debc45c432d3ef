"""Quantile regression, and its result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.special import ndtri

from formulasmooth._base import Deferred, Error, Mask, Matrix, Vector, cached, dot, proportion, warn
from formulasmooth._families.gaussian import GAUSSIAN
from formulasmooth._models.quantile.simplex import QuantileProblem
from formulasmooth._models.solved import least_squares_start, orthonormal, solved_state, workings_of
from formulasmooth._report import Block, Facts, Text, degrees, general, number, quartile_table, quartiles
from formulasmooth._results import BasisFit, basis
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Scores, linear_values, recalled
from formulasmooth._smoothing.reweighting import typical_deviation
from formulasmooth._state import Call, Estimates, InMemory, Likelihood, RegressionState, RowSource, Statistics
from formulasmooth._state.equations import Equations
from formulasmooth._state.method import Feature, Loss, Method, TermTest
from formulasmooth._state.normal import ResidualRows

THROUGH = "A quantile fit passes through as many rows as it has coefficients, and the others only count"
LACKS = {
    Feature.HAT_VALUES: f"{THROUGH} as above it or below it. For leverage use fs.lm, and for error "
    "fs.cross_validate.",
    Feature.SIGMA: "It assumes nothing of the spread. The gap between the fits of two quantiles "
    "measures that.",
    Feature.SMOOTHER_MATRIX: f"{THROUGH} as above it or below it.",
    Feature.PREDICTION_INTERVAL: "Fit the two quantiles that bound one, such as tau=0.025 and tau=0.975.",
    Feature.SIMULTANEOUS_INTERVAL: 'It needs a fit that is linear in the response. Use "confidence".',
}
NO_GAP = 1e-9  # of the response's spread: two quantiles that are closer than this at a row coincide there
NORMAL_IQR = 1.34  # in standard deviations
ROUNDING = 1e-13  # of the largest response: a residual below this is zero
SINGULAR = 1e-12  # the least ratio of the eigenvalues of a matrix that can be inverted
TIED = "The solution may not be unique: other coefficients can have the same loss, and R may report those."
FEW_BEYOND = 5  # rows expected beyond the quantile for each coefficient; with fewer the errors are rough


@dataclass(frozen=True)
class CheckLoss(Loss):
    """``tau`` times a positive residual, and ``1 - tau`` times the size of a negative one."""

    name: ClassVar[str] = "check_loss"
    tau: float

    def __call__(self, residuals: Vector) -> Vector:
        return residuals * (self.tau - (residuals < 0))


class QuantileRows(ResidualRows):
    """Fitted values and residuals, from the coefficients."""

    likelihood: "QuantileErrors"

    @cached
    def smooth(self) -> Vector:
        errors = self.likelihood
        return linear_values(self.source.frame.rows, errors.plain.factor.shift, errors.estimates)[0]


@dataclass(frozen=True, eq=False)
class QuantileErrors(Likelihood):
    """Errors whose ``tau`` quantile is zero. ``plain`` is least squares on the same rows."""

    family = GAUSSIAN  # for its identity link
    rows_class = QuantileRows
    tau: float
    plain: LeastSquares
    estimates: Vector

    def log_likelihood(self, source: RowSource, deviance: float) -> float:
        """That of the asymmetric Laplace distribution, given the total check loss. R: ``logLik.rq``."""
        each = math.log(self.tau * (1 - self.tau) * source.n / deviance) - 1 if deviance else math.inf
        return source.n * each + source.totals.log_weight


class QuantileEquations(Equations):
    """The sandwich of Parente and Santos Silva (2016), which holds even if the quantile is not linear.

    The density in its bread is Powell's: from the share of the rows whose residuals are near zero.
    """

    def __init__(self, state: RegressionState) -> None:
        errors, residuals = cast(QuantileErrors, state.workings.likelihood), state.rows.residuals
        tau, x, sizes = errors.tau, problem_of(errors.plain).x, np.abs(residuals)
        zero = np.partition(sizes, x.shape[1] - 1)[x.shape[1] - 1] + ROUNDING * np.abs(state.y).max()
        spread = min(residuals.std(ddof=1), np.ptp(np.quantile(residuals, [0.25, 0.75])) / NORMAL_IQR)
        width = _bandwidth(tau, state.n)
        if (reach := spread * (ndtri(tau + width) - ndtri(tau - width))) <= zero:
            raise Error(
                "A sandwich needs the density of the errors, and there is none, as the fit passes through "
                "half of the rows or more. Use fs.bootstrap, which takes cluster=."
            )
        near, on = sizes <= reach, sizes <= zero
        if on.sum() - x.shape[1] > near.sum() / 2:
            ties = f"The fit passes through {on.sum():,} of {state.n:,} rows, as the response has ties."
            warn(f"{ties} It has no density there, and these errors may be far too small. Use fs.bootstrap.")
        density = near / (2 * reach * errors.plain.weights)  # each x has its weight already
        root = np.linalg.inv(np.linalg.cholesky((x.T * density) @ x)).T
        # The loss has no slope at a row that the fit passes through, which takes what makes the total zero.
        signs = tau - (residuals < 0)
        signs[on] = np.linalg.lstsq(x[on].T, -signs[~on] @ x[~on])[0]
        self._scores = Scores.held(x @ root * signs[:, None])
        super().__init__(state, errors.plain.root @ root)

    def scores(self, part: InMemory, nested: Mask | None = None) -> Scores:
        return self._scores


def problem_of(plain: LeastSquares) -> QuantileProblem:
    """The rows times their weights, which multiply the loss as they do in R."""
    x, y = orthonormal(plain)
    scale = np.sqrt(plain.weights)
    x *= scale[:, None]
    return QuantileProblem(x, y * scale)


def method_of(call: Call) -> Method:
    """What the shared code must know of this call of ``rq``."""
    tau = float(call.options["tau"])
    common = Method(linear=False, test=TermTest.WALD, equations=QuantileEquations, plots=_plots, lacks=LACKS)
    return replace(common, loss=CheckLoss(tau), estimand=f"{tau:g} quantile", errors="Hendricks-Koenker")


def quantile_state(source: InMemory, plain: LeastSquares, tau: float) -> RegressionState:
    """The fit at one quantile. Its statistic ``"tied"`` says that other coefficients may fit as well."""
    if (saved := recalled("vertex")) is None:
        vertex = problem_of(plain).solve(tau)
        saved = {"estimates": plain.root @ vertex.coefficients, "tied": vertex.tied}
    estimates, rank = saved["estimates"], plain.solution.rank
    likelihood = QuantileErrors(tau, plain, estimates)
    rows = plain.points, plain.weights, plain.response
    basis = BasisSmoother(*rows, plain.factor, plain.root, estimates=estimates, plain=plain)
    workings = workings_of(source, method_of(source.call), basis, likelihood=likelihood)
    workings = replace(workings, smoother=None, of_coefficients=basis)
    return solved_state(
        workings,
        Deferred(partial(_sandwich_root, plain, tau)),
        edf=rank,
        parameters=rank,  # R does not count the scale
        log_likelihood=lambda own: likelihood.log_likelihood(source, own["total_loss"]),
        r_squared=partial(_share_of_loss, tau),
        total_loss=lambda own: dot(source.frame.weights, CheckLoss(tau)(workings.rows.residuals)),
        tied=saved["tied"],
        choices={"vertex": saved},
    )


def _at_quantile(state: RegressionState, tau: float) -> RegressionState:
    """The same model at another quantile."""
    source = replace(state.source.collect(), call=replace(state.call, options={"tau": tau}))
    return quantile_state(source, cast(QuantileErrors, state.workings.likelihood).plain, tau)


def _share_of_loss(tau: float, statistics: Statistics) -> float:
    """The share of a constant's check loss that the terms remove (Koenker and Machado 1999)."""
    y, weights = statistics.workings.y, statistics.workings.rows.weights
    constant = np.quantile(y, tau, weights=weights, method="inverted_cdf")
    return 1 - statistics["total_loss"] / (dot(weights, CheckLoss(tau)(y - constant)) or math.nan)


def _sandwich_root(plain: LeastSquares, tau: float) -> Matrix:
    """Hendricks and Koenker's (1992) sandwich. R: ``summary.rq(se="nid")``.

    Each row's density at the quantile comes from the gap between the fits a little above and below it.
    """
    n = len(plain.weights)
    problem, width = problem_of(plain), _bandwidth(tau, n)
    x = problem.x
    gaps = x @ (problem.solve(tau + width).coefficients - problem.solve(tau - width).coefficients)
    apart = gaps > NO_GAP * (typical_deviation(problem.y) or math.inf)
    density = np.divide(2 * width, gaps, out=np.zeros(n), where=apart)
    values, vectors = np.linalg.eigh((x.T * density) @ x)
    if not values[0] > SINGULAR * values[-1]:
        warn(
            f"The standard errors are NaN: the fits at tau={tau - width:.3g} and {tau + width:.3g} are "
            f"equal or cross in {n - apart.sum():,} of {n:,} rows, too many to estimate the "
            "density. Ties in the response and small groups cause this. Use fs.bootstrap."
        )
        return np.full(plain.root.shape, math.nan)
    bread = vectors / values @ vectors.T
    return math.sqrt(tau * (1 - tau)) * plain.root @ bread @ np.linalg.cholesky(x.T @ x)


def _plots(state: RegressionState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.quantiles import plot_coefficients, plot_quantiles  # matplotlib loads slowly

    refit = partial(_at_quantile, state)
    return {"quantiles": partial(plot_quantiles, refit), "coefficients": partial(plot_coefficients, refit)}


def _bandwidth(tau: float, n: int) -> float:
    """Hall and Sheather's (1988) for 95% limits, halved until it fits. R: ``quantreg::bandwidth.rq``."""
    z = float(ndtri(tau))
    squared_density = math.exp(-z * z) / (2 * math.pi)
    width = (float(ndtri(0.975)) ** 2 * 1.5 * squared_density / (2 * z * z + 1) / n) ** (1 / 3)
    while width >= min(tau, 1 - tau):
        width /= 2
    return width


class QuantileFit(BasisFit):
    """A quantile regression. It has no sigma and no hat values, and its ``edf`` is its rank.

    ``r_squared`` is the share of a constant's check loss that the terms remove. ``plot("quantiles")`` draws
    the fits at several quantiles, and ``plot("coefficients")`` each coefficient against the quantile.
    """

    _glance_names = ("nobs", "edf", "df_residual", "tau", "check_loss", "aic", "bic")
    steps = property(basis.steps)

    @property
    def tau(self) -> float:
        """The quantile that was fitted."""
        return float(self._state.call.options["tau"])

    @property
    def check_loss(self) -> float:
        """The weighted sum of the check loss, which the fit minimises. R: ``fit$rho``."""
        return self._state.statistics["total_loss"]

    def _blocks(self, chosen: Estimates) -> list[Block]:
        facts = [
            ("Quantile", f"{self.tau:g}"),
            ("Check loss", f"{number(self.check_loss)} on {degrees(self.df_residual)} degrees of freedom"),
            *([] if chosen.name else [("Standard errors", "from each row's own density (nid)")]),
            ("Pseudo R-squared", general(self.r_squared)),
        ]
        residuals = quartile_table("Residuals:", quartiles(self._state.rows.residuals))
        return [residuals, self._coefficient_table(chosen), Facts(facts), Text(self._dropped_lines())]

    def _notes(self) -> list[str]:
        notes = [*super()._notes(), *[TIED] * self._state.statistics["tied"]]
        if (beyond := self.nobs * min(self.tau, 1 - self.tau)) < FEW_BEYOND * self.edf:
            cause = f"Only about {beyond:.3g} rows lie beyond this quantile"
            notes.append(f"{cause}, so the standard errors are rough.")
        return notes


def rq(
    formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None, tau: float = 0.5
) -> QuantileFit:
    """Fit a quantile of the response, exactly. R: ``quantreg::rq``.

    The fit's standard errors allow the spread to vary with the predictors. R: ``se="nid"``. As in R, there is
    a warning if other coefficients may fit as well.

    >>> fs.rq("dist ~ speed", fs.datasets.load("cars"), tau=0.9).coef.round(2).to_dict()
    {'(Intercept)': -8.86, 'speed': 4.71}

    Parameters
    ----------
    formula, data, env
        As for ``lm``, with data in memory.
    weights : str, Series or array, optional
        They multiply each row's loss, so whole numbers give the coefficients of repeated rows.
    tau : float
        The quantile, between 0 and 1. The default is the median, which resists outliers in the response.
    """
    if isinstance(tau, list | tuple | np.ndarray | pd.Series):
        raise Error(
            f"tau must be one quantile, not {tau!r}. Use [fit.update(tau=t) for t in ...] for several, or "
            'draw them together with fit.plot("quantiles", tau=...).'
        )
    quantile = proportion("tau", tau)
    source = InMemory.of(Call.of(rq, formula, data, weights, env, tau=tau))
    state = quantile_state(source, least_squares_start(source), quantile)
    if state.statistics["tied"]:
        warn(TIED)
    return QuantileFit(state)
