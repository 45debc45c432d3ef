"""Variance inflation factors."""

import math

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix
from formulasmooth._base.errors import Error, listing
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results.basis import BasisFit
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.terms import columns_of, require_unpenalised, solution_of


def vif(fit: BasisFit) -> pd.DataFrame:
    """How much collinearity inflates the variance of each term's coefficients. R: ``car::vif``.

    Parameters
    ----------
    fit : LinearFit or GlmFit
        Aliased columns are left out, as they are from the fit. A term with no other column gets infinity.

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
    state = require_unpenalised("vif", *require_fits("vif", [fit]))
    design, solution = state.design, solution_of(state)
    if not design.terms:
        raise Error(f"vif needs a model with predictors, and {fit.formula!r} has none.")
    if np.isinf(fit.coef).any():
        raise Error(
            "Under separation some coefficients have no variance to inflate. Drop the separating terms."
        )
    # Without its first row and column, the triangle is that of the centred predictors.
    slopes = slice(int(design.intercept), solution.rank)
    x, root = solution.factor.x[slopes, slopes], solution.inverse[slopes, slopes]
    own = [np.isin(solution.kept[slopes], columns_of([term])) for term in design.terms]
    df = np.array([mask.sum() for mask in own])
    logs = np.array(
        [_log_gram(x[:, mask]) + _log_gram(root[mask].T) if mask.any() else math.inf for mask in own]
    )
    with np.errstate(over="ignore"):  # with hundreds of columns, the determinant can overflow
        columns = {"gvif": np.exp(logs), "df": df, "adjusted": np.exp(logs / (2 * df))}
    notes = []
    if aliased := fit.coef.index[fit.coef.isna()].tolist():
        notes.append(f"Aliased columns are left out: {listing(aliased)}.")
    if not design.has_constant:
        notes.append("With no intercept, the columns are not centred, so a mean far from zero inflates too.")
    frame = pd.DataFrame(columns, index=pd.Index([term.name for term in design.terms], name="term"))
    titles = {"gvif": "GVIF", "adjusted": "GVIF^(1/(2*Df))"}
    return anova_table(frame, ["Variance inflation factors", ""], notes, titles)


def _log_gram(a: Matrix) -> float:
    """``log det(a' a)``."""
    return 2 * float(np.log(np.abs(triangle_of(a).diagonal())).sum())
