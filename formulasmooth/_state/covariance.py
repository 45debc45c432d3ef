"""The covariance of a regression's coefficients, classical or robust, and their tests."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtr

from formulasmooth._base.arrays import Matrix, Vector, require_memory
from formulasmooth._base.errors import Error, listing, one_of, whole
from formulasmooth._numerics.rank import column_norms, unshift
from formulasmooth._report.numbers import counted, number
from formulasmooth._smoothing import covariance as sandwiches
from formulasmooth._smoothing.newey_west import Run
from formulasmooth._smoothing.protocol import one_minus
from formulasmooth._state.clusters import clustered
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.likelihood import FittedRows
from formulasmooth._state.regression import RegressionState


class Covariance(NamedTuple):
    """The coefficients' covariance is ``root @ root.T``. The classical one has no name.

    It rests on ``df`` degrees of freedom, and each coefficient's test and limits take ``coefficient_df``.
    Infinity gives the normal distribution.
    """

    root: Matrix
    name: str
    df: float
    coefficient_df: Vector


class BasisCovariance(NamedTuple):
    """The same for the basis smoother's own coefficients, on which predictions are made."""

    root: Matrix
    name: str
    df: float


class CoefficientTests(NamedTuple):
    """The columns of a table of coefficients."""

    estimate: Vector
    std_error: Vector
    statistic: Vector
    p_value: Vector


def coefficient_tests(coefficients: Coefficients, chosen: Covariance) -> CoefficientTests:
    """The Wald test that each coefficient is zero."""
    estimates, error = coefficients.estimates, column_norms(chosen.root.T)
    error[~np.isfinite(estimates)] = np.nan
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
        statistic = estimates / error
    return CoefficientTests(estimates, error, statistic, 2 * stdtr(chosen.coefficient_df, -np.abs(statistic)))


def covariance_of(
    state: RegressionState, cov: str | None = None, cluster: Any = None, lags: int | None = None
) -> Covariance:
    """The covariance of the reported coefficients that these arguments of ``tidy`` choose."""
    root, name, df = basis_covariance(state, cov, cluster, lags)
    coefficients = state.coefficients
    assert coefficients
    root, reported = unshift(root, state.basis_smoother.factor.shift), coefficients.to_reported
    if reported is not None:
        root = reported @ root
    root[~np.isfinite(coefficients.estimates)] = np.nan
    if name:
        return Covariance(root, name, df, np.full(len(root), float(df)))
    each = state.combination_df(np.eye(len(root)) if reported is None else reported)
    return Covariance(root, name, df, each)


def marginal_covariance(
    state: RegressionState, cov: str | None, cluster: Any, lags: int | None
) -> Covariance:
    """``covariance_of``, for one coefficient at a time. A classical root may have only one column."""
    assert state.coefficients
    errors, df = state.coefficients.unit_errors, state.dispersion_df
    if errors is None or not (cov is None and cluster is None and lags is None):
        return covariance_of(state, cov, cluster, lags)
    return Covariance(state.sigma * errors[:, None], "", df, np.full(len(errors), float(df)))


def basis_covariance(
    state: RegressionState, cov: str | None = None, cluster: Any = None, lags: int | None = None
) -> BasisCovariance:
    """The covariance of the basis smoother's own coefficients that the arguments of ``tidy`` choose."""
    if state.coefficients is None:
        raise Error(
            f"cov=, cluster= and lags= need a model with coefficients, and {state.call.function.__name__} "
            "has none. Leave them out, or fit the curve with ns() in fs.lm, or with fs.gam."
        )
    state.require("standard errors", *["sandwich covariance"] * (cov is not None or cluster is not None))
    one_of("cov", cov, (None, *sandwiches.HC_TYPES, "HAC"))
    if lags is not None and cov != "HAC":
        raise Error(f'lags= goes with cov="HAC", not with cov={cov!r}.')
    if cluster is not None and cov not in (None, "HC0", "HC1"):
        raise Error(f'cluster= goes with cov="HC0" or "HC1", not with cov={cov!r}.')
    if not (cov is None and cluster is None):
        state.require("robust covariance")
    df, smoother, nested = state.dispersion_df, state.basis_smoother, None
    if cov is None and cluster is None:
        root, name = state.covariance_root(state.variance), ""
    elif state.df_residual == 0 or (state.coefficients.names and not smoother.root.size):
        raise Error(
            "A robust covariance needs finite coefficients and residual degrees of freedom to estimate it."
        )
    elif cluster is not None:
        root, name, df, nested = clustered(state, cluster, cov)
    elif cov == "HAC":
        root, name = _andrews(state) if lags is None else _newey_west(state, whole("lags", lags, 0))
    else:
        root, name = _heteroskedastic(state, str(cov)), f"heteroskedasticity-consistent ({cov})"
    if name and state.random:
        root = state.random.completed(root, smoother, state.sigma, nested)
    return BasisCovariance(state.reweighted(root) if name else root, name, df)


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

    return state.sandwich(row_variance)


def _andrews(state: RegressionState) -> tuple[Matrix, str]:
    if not state.source.in_memory:
        raise Error(
            'On partitions, cov="HAC" needs lags=, for Newey and West\'s weights. The automatic weights '
            "reach across all the rows at once."
        )
    root, width = sandwiches.andrews(
        state.basis_smoother, state.rows.working_residuals, state.design.intercept
    )
    return root, f"HAC (Andrews, bandwidth {number(width, 3)})"


def _newey_west(state: RegressionState, lags: int) -> tuple[Matrix, str]:
    root = state.basis_smoother.root
    require_memory(8 * lags * root.shape[1], f"A covariance with {lags:,} lags", "Use fewer lags.")

    def of_rows(rows: FittedRows) -> Run:
        return sandwiches.run_of(state.basis_on(rows), rows.working_residuals, lags)

    return root @ state.reduce(of_rows, Run.merge).root(), f"HAC (Newey-West, {counted(lags, 'lag')})"
