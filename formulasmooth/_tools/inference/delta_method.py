"""Standard errors for functions of the coefficients."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceName, Error, Matrix, Vector, listing, proportion, warn
from formulasmooth._numerics import column_norms
from formulasmooth._report import printed
from formulasmooth._state import CovarianceChoice, estimates_of, wald_frame
from formulasmooth._tools.checks import labelled_values, require_fits

# A function that the method suits is nearly straight over a standard error, so over this share of one the
# five-point rule's error is below rounding. The second bound keeps the step above the estimate's rounding.
STEP_PER_ERROR, STEP_PER_ESTIMATE = 1e-4, 1e-9


def delta_method(
    fit: Any,
    function: Callable[[pd.Series], Any],
    *,
    level: float = 0.95,
    cov: CovarianceName | None = None,
    cluster: Any = None,
    lags: int | None = None,
    strata: Any = None,
) -> pd.DataFrame:
    """Estimate smooth functions of the coefficients, with first-order errors. R: ``car::deltaMethod``.

    Parameters
    ----------
    fit : a fit with coefficients
    function : callable
        Takes a Series like ``fit.tidy()["estimate"]``, and returns a number, or a list, dict or Series.
        A logistic classifier's coefficients may also be named as in ``linear_hypothesis``.
    level : float
        The coverage of the limits, which use the degrees of freedom of ``fit.tidy``.
    cov, cluster, lags, strata
        A robust covariance, as for ``fit.tidy``.

    Returns
    -------
    DataFrame
        A row for each value: ``estimate``, ``std_error``, ``lower``, ``upper``, and the ``statistic`` and
        ``p_value`` of the test that it is zero.

    Examples
    --------
    The weight at which half the cars have a manual gearbox:

    >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"), family="binomial")
    >>> table = fs.delta_method(fit, lambda b: -b["(Intercept)"] / b["wt"])
    >>> table[["estimate", "std_error"]].iloc[0].round(3).tolist()
    [2.992, 0.151]
    """
    [state] = require_fits("delta_method", [fit])
    if not callable(function):
        raise Error(f"function must be a function, such as lambda b: b['x'] / b['z'], not {function!r}.")
    level = proportion("level", level)
    chosen = estimates_of(state, CovarianceChoice(cov, cluster, lags, strata))
    names, labels = chosen.coefficients.index(), chosen.coefficients.labels()
    known = np.isfinite(chosen.values)
    estimates = np.where(known, chosen.values, np.nan)

    def at(coefficients: Vector) -> pd.Series:
        for index in (names, labels):
            try:
                with np.errstate(all="ignore"):
                    return labelled_values("function", function(pd.Series(coefficients, index, copy=True)))
            except KeyError as error:
                missing = error
        raise Error(f"There is no coefficient {missing}. They are {listing(labels, 12)}.") from missing

    values = at(estimates)
    errors = np.nan_to_num(column_norms(chosen.root.T))
    steps = np.maximum(STEP_PER_ERROR * errors, STEP_PER_ESTIMATE * np.abs(estimates))
    gradient = _gradient(at, estimates, steps, len(values))
    if (undefined := ~np.isfinite(values.to_numpy() + gradient.sum(axis=1))).any():
        cause = f" The fit has no estimate of {listing(names[~known])}." if not known.all() else ""
        warn(f"The function has no finite value or slope for {listing(values.index[undefined])}.{cause}")
    with np.errstate(all="ignore"):
        error = np.where(undefined, np.nan, column_norms((gradient[:, known] @ chosen.root[known]).T))
    df = chosen.combination_df(np.nan_to_num(gradient))
    table = wald_frame(values.to_numpy(), error, df, level).set_axis(values.index)
    return printed(table[["estimate", "std_error", "lower", "upper", "statistic", "p_value"]])


def _gradient(function: Callable[[Vector], pd.Series], at: Vector, steps: Vector, count: int) -> Matrix:
    """The derivatives by the five-point rule, with shape (values, coefficients)."""
    gradient = np.zeros((count, len(at)))
    for j in np.flatnonzero(np.isfinite(at) & (steps > 0)):
        step = np.zeros(len(at))
        step[j] = (at[j] + steps[j]) - at[j]  # the step that the sum really takes
        near, far = (function(at + k * step) - function(at - k * step).to_numpy() for k in (1, 2))
        gradient[:, j] = (8 * near - far) / (12 * step[j])
    return gradient
