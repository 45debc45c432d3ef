"""A regression's linear predictor and its variance, at the fit's own rows or at new ones."""

from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Mask, Matrix, Points, Positions, Vector
from formulasmooth._formula import DesignRows
from formulasmooth._numerics import run_blocks, triangle_of
from formulasmooth._smoothing import Smoother, linear_values
from formulasmooth._state.fit import PartColumns, RegressionState
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.predictor import SlopeRule
from formulasmooth._state.reliability import warn_if_exploding, warn_if_missing, warn_if_undetermined

ALWAYS_WATCHED = 20_000  # with more rows, a lazy method checks only predictions outside the range of y


class Variance(NamedTuple):
    """The variance behind standard errors. By default it is the model's own."""

    root: Matrix | None = None  # of a sandwich covariance of the coefficients, which then gives it
    robust: bool = False  # whether each row's variance is estimated from its own residual
    adjustment: Any = None  # the sandwich's ``SmallSample``, if it has one

    @property
    def is_own(self) -> bool:
        return self.root is None and not self.robust


def at_own_rows(state: RegressionState, own: FittedRows, variance: Variance | None) -> tuple[Vector, Vector]:
    """At the rows of one partition. With no ``variance`` chosen, the second vector is empty."""
    if variance is None:
        spread = np.empty(0)
    elif variance.root is not None or not (variance.robust or state.method.linear):
        spread = _variances(state, state.points(own.source.frame.rows), variance)
    elif variance.robust:
        spread = own.smoother.variance(None, own.robust_variance(state.dispersion))
    else:
        unit = own.posterior_variance if state.method.bayesian else own.sweep.variance
        spread = unit * state.dispersion
    return own.linear_predictor, _unless_infinite(state, own.source.frame.rows, own.linear_predictor, spread)


def at_new_rows(state: RegressionState, rows: DesignRows, variance: Variance | None) -> tuple[Vector, Vector]:
    """At complete new rows, with a warning of those at which it cannot be trusted."""
    if state.method.local:
        eta, spread = _watched(state, rows, variance)
    else:
        predictor, at = state.linear, state.points(rows)
        if variance and variance.robust and variance.root is None:
            eta = predictor.at(at)[0]
            own = state.smoother_points(rows) if state.workings.points else at
            spread = state.smoother.variance(own, state.rows.robust_variance(state.dispersion))
        else:
            root = variance.root if variance else None
            eta, spread = predictor.at(at, bool(variance) if root is None else root)
        eta = predictor.in_the_limit(at, eta)
        warn_if_undetermined(predictor, rows, at, np.isfinite(eta))
    return eta if rows.offset is None else eta + rows.offset, _unless_infinite(state, rows, eta, spread)


def slope(
    state: RegressionState, rule: SlopeRule, rows: DesignRows, own: bool, variance: Variance | None
) -> tuple[Vector, Vector]:
    """The slope at these rows, and its variance."""
    if rule.smoother is None:
        at = rule.points(rows)
        return at.values(), np.empty(0) if variance is None else _variances(state, at, variance)
    row_variance = None if variance is None else _row_variance(state, rule.smoother, variance)
    values, spread, _ = rule.smoother.sweep(state.y, None if own else rule.points(rows), row_variance)
    reason = f"the rows in reach share one value of the predictor, or {state.method.no_data}"
    warn_if_missing(rows, values, "The slope is NaN", reason)
    return values, spread * state.dispersion if variance and variance.is_own else spread


def chosen_root(state: RegressionState, variance: Variance | None) -> Matrix:
    return state.linear.root if variance is None or variance.root is None else variance.root


def _variances(state: RegressionState, at: Points, variance: Variance) -> Vector:
    return linear_values(at, state.linear.shift, None, [chosen_root(state, variance)])[1][0]


def _row_variance(state: RegressionState, smoother: Smoother, variance: Variance | None) -> Vector:
    robust = variance and variance.robust
    return state.rows.robust_variance(state.dispersion) if robust else smoother.row_variance


def _unless_infinite(state: RegressionState, rows: DesignRows, eta: Vector, variance: Vector) -> Vector:
    """Under separation a linear predictor can be infinite, and then it has no variance."""
    if not (len(variance) and state.predictor.separated):
        return variance
    return np.where(np.isinf(eta) | state.predictor.unbounded(state.points(rows)[:]), np.nan, variance)


def _watched(state: RegressionState, rows: DesignRows, variance: Variance | None) -> tuple[Vector, Vector]:
    """A local fit, with warnings where it has no data and where its weights explode."""
    smoother, method, y, at = state.smoother, state.method, state.y, state.points(rows)
    too_dear = method.lazy and state.n > ALWAYS_WATCHED
    wanted = variance or not (method.averages or too_dear)
    row_variance = _row_variance(state, smoother, variance) if wanted else None
    fit, spread, _ = smoother.sweep(y, at, row_variance)
    warn_if_missing(rows, fit, "The fit is NaN", method.no_data)
    if not method.averages:
        if row_variance is not None:
            warn_if_exploding(smoother, rows.index, at, spread, row_variance)
        elif len(wild := np.flatnonzero((fit < y.min()) | (fit > y.max()))):
            even = np.ones(state.n)
            warn_if_exploding(smoother, rows.index[wild], at[wild], smoother.variance(at[wild], even), even)
    return fit, spread * state.dispersion if variance and variance.is_own else spread


def is_unbounded(state: RegressionState, own: Positions | slice, basis: Matrix) -> Mask:
    """Where these values of some basis columns send a separated fit to infinity, whatever else is finite."""
    if getattr(state.predictor, "flat", None) is not None:
        return np.any(basis[:, np.isinf(state.linear.coefficients.estimates[own])] != 0, axis=1)
    if not state.predictor.separated or not (finite := np.isfinite(state.rows.linear_predictor)).any():
        return np.zeros(len(basis), dtype=bool)
    row = int(finite.argmax())
    points = np.repeat(state.points(state.frame.rows)[row : row + 1], len(basis), axis=0)
    points[:, own] = basis
    return np.isinf(state.linear.in_the_limit(points, np.zeros(len(basis))))


def term_estimates(
    state: RegressionState, rows: DesignRows, variance: Variance | None
) -> tuple[Matrix, Matrix]:
    """Each term's part in the linear predictor, and its standard error, with a column per term."""
    points, estimates = state.points(rows), _finite_estimates(state)
    terms = [term.columns for term in state.linear.coefficients.terms(state.design)]
    root = None if variance is None else chosen_root(state, variance)
    roots = [] if root is None else [triangle_of(np.array(root[own].T)).T for own in terms]
    fit, se = np.empty((len(rows), len(terms))), np.empty((len(rows), len(roots)))

    def fill(part: slice) -> None:
        basis = points[part]
        block = basis - state.statistics.term_centres
        for j, own in enumerate(terms):
            unbounded = is_unbounded(state, own, basis[:, own])
            fit[part, j] = np.where(unbounded, np.nan, block[:, own] @ estimates[own])
            if roots:
                se[part, j] = np.linalg.norm(block[:, own] @ roots[j], axis=1)

    run_blocks(fill, points.shape)
    return fit, np.where(np.isnan(fit), np.nan, se) if roots else se


def term_constant(state: RegressionState, part: PartColumns) -> float:
    """The constant that centring removes from the terms of one linear predictor."""
    _, design, columns = part
    if not design.intercept:
        return np.nan if design.absorbed else 0.0  # absorbed effects differ from row to row
    estimates = _finite_estimates(state)
    return float(estimates[columns][0] + (state.statistics.term_centres * estimates)[columns][1:].sum())


def _finite_estimates(state: RegressionState) -> Vector:
    """An aliased column adds nothing to its term, and a term with an infinite coefficient has no value."""
    own = state.linear.coefficients
    out = np.nan_to_num(own.basis_estimates, posinf=np.nan, neginf=np.nan)
    if getattr(state.predictor, "flat", None) is not None:  # its basis holds where the search stopped
        out[np.flatnonzero(np.isinf(own.estimates))] = np.nan
    return out
