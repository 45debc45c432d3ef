"""``tidy``, ``confint`` and ``vcov``, which regressions and classifiers share as class attributes."""

import copy
from typing import Any, Unpack

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceArgs, one_of
from formulasmooth._report import printed
from formulasmooth._state import CovarianceChoice, Estimates, Feature, estimates_of


def tidy(
    self: Any, *, level: float | None = None, exponentiate: bool = False, **choice: Unpack[CovarianceArgs]
) -> pd.DataFrame:
    """A row per coefficient: ``estimate``, ``std_error``, ``statistic``, ``p_value``. R: ``broom::tidy``.

    A lasso has only ``estimate``, and an ``lmer`` also has ``df``, which by default is Satterthwaite's.
    A logistic classifier's rows go by class and then term. An ordinal one's cut-points follow its slopes.

    >>> fs.lm("dist ~ speed", fs.datasets.load("cars")).tidy(cov="HC3").round(3)
                 estimate  std_error  statistic  p_value
    term
    (Intercept)   -17.579      5.932     -2.964    0.005
    speed           3.932      0.428      9.198    0.000
    >>> fit = fs.glm("am ~ wt", fs.datasets.load("mtcars"))
    >>> float(fit.tidy(exponentiate=True).loc["wt", "estimate"].round(4))
    0.0179

    Parameters
    ----------
    level : float, optional
        Add ``lower`` and ``upper``: the limits that ``confint`` gives for this coverage.
    exponentiate : bool
        Give odds ratios for a logit link, and ratios for a log link or a response of ``log(y)``.
        As in broom, only ``estimate`` and the limits change.
    cov : {None, "HC0", "HC1", "HC2", "HC3", "HAC", "CR2", "KR"}
        A sandwich covariance for unequal variances (R: ``sandwich::vcovHC``) or, with ``"HAC"``, for rows in
        time order (R: ``sandwich::vcovHAC``). ``"CR2"`` gives Bell and McCaffrey's errors and df for few
        clusters, and ``"KR"`` gives Kenward and Roger's errors and df for ``lmer`` and ``gls``.
    cluster : str, Series or array, or a list of them, optional
        The groups within which rows are correlated, in one way or in several. R: ``sandwich::vcovCL``.
        ``cov="HC0"`` leaves out its correction for the number of coefficients. Tests and limits use t on the
        number of clusters less one, in the way that has the fewest.
    lags : int, optional
        With ``cov="HAC"``, the last lag that counts. R: ``sandwich::NeweyWest(prewhite=FALSE)``.
    strata : str, Series or array, optional
        A survey's strata, within which its clusters, or else its rows, were sampled. R: ``survey::svyglm``.
    """
    state, chosen = self._state, Estimates(self._state, CovarianceChoice(**choice))
    columns = {"estimate": as_ratios(chosen.values, exponentiate)}
    if Feature.STANDARD_ERRORS not in state.method.lacks:
        tests = chosen.tests()
        columns["std_error"] = tests.std_error
        if chosen.df_differ or (state.design.random and state.method.additive_errors):
            columns["df"] = np.where(np.isnan(chosen.values), np.nan, chosen.coefficient_df)
        columns |= {"statistic": tests.statistic, "p_value": tests.p_value}
    if level is not None:  # without a sandwich, a model may have better limits than Wald's
        limits = chosen.limits(level) if chosen.name else self.confint(level)
        columns["lower"], columns["upper"] = as_ratios(limits.to_numpy(), exponentiate).T
    return printed(pd.DataFrame(columns, chosen.coefficients.index()))


def confint(
    self: Any, level: float = 0.95, *, exponentiate: bool = False, **choice: Unpack[CovarianceArgs]
) -> pd.DataFrame:
    """Wald limits for the estimates of ``tidy``, with its arguments: ``lower``, ``upper``. R: ``confint``."""
    chosen = estimates_of(self._state, CovarianceChoice(**choice))
    return printed(as_ratios(chosen.limits(level), exponentiate))


def vcov(self: Any, **choice: Unpack[CovarianceArgs]) -> pd.DataFrame:
    """The covariance matrix of the estimates of ``tidy``, with its choice of covariance. R: ``vcov``."""
    chosen = estimates_of(self._state, CovarianceChoice(**choice))
    root, coefficients = chosen.root, chosen.coefficients
    return pd.DataFrame(root @ root.T, coefficients.index(), copy.copy(coefficients.names))


def as_ratios(values: Any, exponentiate: bool) -> Any:
    """Coefficients or their limits, exponentiated if asked."""
    with np.errstate(over="ignore"):
        return np.exp(values) if one_of("exponentiate", exponentiate, (False, True)) else values
