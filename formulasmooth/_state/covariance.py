"""Robust covariances: sandwiches for unequal variances, clusters and serial correlation."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Vector, require_memory
from formulasmooth._base.errors import Error, listing, one_of, whole
from formulasmooth._numerics.qr import stack
from formulasmooth._numerics.rank import unshift
from formulasmooth._report.numbers import counted, number
from formulasmooth._smoothing import covariance as sandwiches
from formulasmooth._smoothing.newey_west import Run
from formulasmooth._smoothing.protocol import one_minus
from formulasmooth._state.clusters import clustered
from formulasmooth._state.fit import FitState
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.method import Feature
from formulasmooth._state.regression import RegressionState


class Sandwich(NamedTuple):
    """A root of the covariance of the predictor's own estimates, its name, and the df that it rests on."""

    root: Matrix
    name: str
    df: float


def sandwich(state: FitState, cov: str | None, cluster: Any, lags: int | None) -> Sandwich | None:
    """The robust covariance that these arguments of ``tidy`` choose, if they choose one."""
    if cov is None and cluster is None and lags is None:
        return None
    if state.coefficients is None:
        raise Error(
            f"cov=, cluster= and lags= need a model with coefficients, and {state.call.function.__name__} "
            "has none. Leave them out, or fit the curve with ns() in fs.lm, or with fs.gam."
        )
    state.require(Feature.STANDARD_ERRORS, Feature.SANDWICH)
    one_of("cov", cov, (None, *sandwiches.HC_TYPES, "HAC"))
    if lags is not None and cov != "HAC":
        raise Error(f'lags= goes with cov="HAC", not with cov={cov!r}.')
    if cluster is not None and cov not in (None, "HC0", "HC1"):
        raise Error(f'cluster= goes with cov="HC0" or "HC1", not with cov={cov!r}.')
    state = cast(RegressionState, state)
    df, nested = state.statistics.dispersion_df, None
    if state.df_residual == 0 or (
        len(state.linear.coefficients.names) and not state.workings.basis.root.size
    ):
        raise Error(
            "A robust covariance needs finite coefficients and residual degrees of freedom to estimate it."
        )
    if cluster is not None:
        root, name, df, nested = clustered(state, cluster, cov)
    elif cov == "HAC":
        root, name = _andrews(state) if lags is None else _newey_west(state, whole("lags", lags, 0))
    else:
        root, name = _heteroskedastic(state, str(cov)), f"heteroskedasticity-consistent ({cov})"
    return Sandwich(_completed(state, root, nested), name, df)


def robust_root(state: RegressionState) -> Matrix:
    """The root behind ``robust=True``. It is HC3's, with sigma for any row whose hat value is 1."""
    state.require(Feature.STANDARD_ERRORS, Feature.SANDWICH)
    dispersion = state.dispersion
    return _completed(state, _independent(state, lambda rows: rows.robust_variance(dispersion)), None)


def _completed(state: RegressionState, root: Matrix, nested: Mask | None) -> Matrix:
    """The sandwich of the smoother's coefficients, with what that leaves out, for the predictor's."""
    workings = state.workings
    if workings.random:
        root = workings.random.completed(root, workings.basis, state.sigma, nested)
    root = workings.likelihood.reweighted(root, lambda: workings.rows)
    return unshift(root, workings.basis.factor.shift - state.linear.shift)


def _independent(state: RegressionState, row_variance: Callable[[FittedRows], Vector]) -> Matrix:
    """The root, if the rows are independent and have these variances."""
    workings = state.workings
    return workings.reduce(lambda rows: workings.basis_on(rows).sandwich_root(row_variance(rows)).T, stack).T


def _heteroskedastic(state: RegressionState, kind: str) -> Matrix:
    """Each row's variance is estimated from its own residual. R: ``sandwich::vcovHC``."""

    def row_variance(rows: FittedRows) -> Vector:
        if kind in ("HC0", "HC1"):
            return rows.working_residuals**2 * (state.n / state.df_residual if kind == "HC1" else 1)
        if (alone := np.isnan(rest := one_minus(rows.hat))).any():
            raise Error(
                f"{kind} divides by 1 - h, and the hat value is 1 in rows "
                f'{listing(rows.source.index[alone])}. Use cov="HC1", or drop those rows.'
            )
        return rows.working_residuals**2 / rest ** (2 if kind == "HC3" else 1)

    return _independent(state, row_variance)


def _andrews(state: RegressionState) -> tuple[Matrix, str]:
    if not state.source.in_memory:
        raise Error(
            'On partitions, cov="HAC" needs lags=, for Newey and West\'s weights. The automatic weights '
            "reach across all the rows at once."
        )
    root, width = sandwiches.andrews(
        state.workings.basis, state.rows.working_residuals, state.design.intercept
    )
    return root, f"HAC (Andrews, bandwidth {number(width, 3)})"


def _newey_west(state: RegressionState, lags: int) -> tuple[Matrix, str]:
    root = state.workings.basis.root
    require_memory(8 * lags * root.shape[1], f"A covariance with {lags:,} lags", "Use fewer lags.")

    def of_rows(rows: FittedRows) -> Run:
        return sandwiches.run_of(state.workings.basis_on(rows), rows.working_residuals, lags)

    return root @ state.workings.reduce(
        of_rows, Run.merge
    ).root(), f"HAC (Newey-West, {counted(lags, 'lag')})"
