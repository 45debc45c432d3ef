"""Variance inflation factors."""

import math

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.errors import Error, listing
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._numerics.rank import column_norms
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.fit import Fit
from formulasmooth._state.estimates import Estimates, estimates_of
from formulasmooth._state.fit import PartColumns, parts_of
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.concurvity import span_of
from formulasmooth._tools.inference.terms import by_term, columns_of

SINGULAR = 1e-15  # a coefficient whose error the others give to within this share has none of its own


def vif(fit: Fit) -> pd.DataFrame:
    """How much collinearity inflates the variance of each term's coefficients. R: ``car::vif``.

    Parameters
    ----------
    fit : a fit with standard errors
        Aliased columns are left out, as they are from the fit. A term with no other column gets infinity.
        A ``gam``'s ordinary terms are judged given its smooths. A multinomial's term spans every class.
        The terms of a zero or dispersion part are judged within that part.

    Returns
    -------
    DataFrame
        A row per term. ``gvif`` is Fox and Monette's generalised factor, the usual one if ``df`` is 1.
        ``adjusted`` is ``gvif ** (1 / (2 df))``, the inflation of a standard error, comparable across terms.

    Examples
    --------
    >>> fs.vif(fs.lm("mpg ~ wt + factor(cyl)", fs.datasets.load("mtcars"))).round(2)
                 gvif  df  adjusted
    term
    wt           2.58   1      1.61
    factor(cyl)  2.58   2      1.27
    """
    [state] = require_fits("vif", [fit])
    estimates, design = estimates_of(state), state.design
    coefficients, values = estimates.coefficients, estimates.values
    if not design.all_terms:
        advice = " For smooths, use fs.concurvity." if design.all_smooths else ""
        raise Error(f"vif needs a model with ordinary predictors, and {fit.formula!r} has none.{advice}")
    parts = [part for part in parts_of(state) if part.design.terms]
    if any(np.isinf(values[part.columns]).any() for part in parts):
        raise Error(
            "Under separation some coefficients have no variance to inflate. Drop the separating terms."
        )
    logs, df = np.hstack([_inflation(estimates, part) for part in parts])
    with np.errstate(over="ignore"):  # with hundreds of columns, the determinant can overflow
        columns = {"gvif": np.exp(logs), "df": df.astype(int), "adjusted": np.exp(logs / (2 * df))}
    notes = []
    if aliased := [name for name, b in zip(coefficients.labels(), values, strict=True) if math.isnan(b)]:
        notes.append(f"Aliased columns are left out: {listing(aliased)}.")
    if not design.has_constant:
        notes.append("With no intercept, the columns are not centred, so a mean far from zero inflates too.")
    frame = by_term(columns, [part.prefix + term.name for part in parts for term in part.design.terms])
    titles = {"gvif": "GVIF", "adjusted": "GVIF^(1/(2*Df))"}
    return anova_table(frame, ["Variance inflation factors", ""], notes, titles)


def _inflation(estimates: Estimates, part: PartColumns) -> Matrix:
    """Two rows: the logarithm of the factor of each of a part's terms, and its df."""
    state, coefficients, values = estimates.state, estimates.coefficients, estimates.values
    design, start = part.design, part.columns.start
    # Without the intercepts, the inverse of the covariance is the information of the centred predictors.
    ordinary = start + coefficients.of_columns(columns_of(design.terms))
    slopes = ordinary[~np.isnan(values[ordinary])]
    exact = state.method.unpenalised and not state.statistics.dispersion > 0  # sigma cancels, even then
    whole = state.workings.basis.root if exact else estimates.root
    # Only the span of the smooths' rows matters, and they may be dependent.
    curves = whole[np.setdiff1d(np.arange(len(values))[part.columns], coefficients.ordinary)]
    curves = span_of(np.nan_to_num(curves).T) if len(curves) else curves.T
    root = triangle_of(np.hstack([whole[slopes].T, curves])).T
    if root.shape[1] < len(root) or not (np.abs(root.diagonal()) > SINGULAR * column_norms(root.T)).all():
        raise Error(
            f"The covariance of {state.call} is singular or undefined, so it shows no inflation. For the "
            "collinearity of its columns, use fs.vif or fs.alias on the fit from fs.lm."
        )
    x = solve_triangular(root, np.eye(len(root)), lower=True)
    own = [
        np.flatnonzero(np.isin(slopes - start, coefficients.of_columns(term.columns)))
        for term in design.terms
    ]
    logs = [_log_gram(x[:, each]) + _log_gram(root[each].T) if len(each) else math.inf for each in own]
    return np.array([logs, [len(each) for each in own]])


def _log_gram(a: Matrix) -> float:
    """``log det(a' a)``."""
    return 2 * float(np.log(np.abs(triangle_of(a).diagonal())).sum())
