"""Tests of a linear model's assumptions."""

import math

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc

from formulasmooth._base.arrays import Matrix, Vector, require_memory
from formulasmooth._base.errors import Error
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._numerics.qr import each_block, reduce
from formulasmooth._numerics.rank import solve
from formulasmooth._report.anova_table import anova_table
from formulasmooth._tools.checks import require_fits
from formulasmooth._tools.inference.durbin_watson import lower_tail

DISTINCT = 1e8  # the aliasing limit for columns that are computed from a fit, and carry its error
Row = tuple[float, float, float, float]
UNDEFINED = (math.nan, 0, math.nan, math.nan)


def specification_tests(fit: LinearFit) -> pd.DataFrame:
    """Test a linear model for unequal variance, autocorrelation, curvature and non-normal errors.

    ============= ========================================================= ======================
    Row           A small p-value suggests                                  R
    ============= ========================================================= ======================
    Breusch-Pagan the variance depends on the predictors (Koenker's form)   ``lmtest::bptest``
    Durbin-Watson neighbouring rows have positively correlated errors       ``lmtest::dwtest``
    RESET         the square and cube of the fitted values improve the fit  ``lmtest::resettest``
    Jarque-Bera   the errors are skewed or have non-normal tails
    ============= ========================================================= ======================

    Parameters
    ----------
    fit : LinearFit
        From ``fs.lm``. With weights, the tests are of the residuals times ``sqrt(w)``, which have equal
        variance if the weights are right.

    Returns
    -------
    DataFrame
        ``statistic``, ``df``, ``df_residual`` (for RESET's F) and ``p_value``.

    Examples
    --------
    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> fs.specification_tests(fit)["p_value"].round(3).to_dict()
    {'Breusch-Pagan': 0.073, 'Durbin-Watson': 0.095, 'RESET': 0.222, 'Jarque-Bera': 0.017}
    """
    from statsmodels.stats.stattools import durbin_watson, jarque_bera

    require_fits("specification_tests", [fit])
    if not isinstance(fit, LinearFit):
        raise Error(
            f"specification_tests is for fits from fs.lm, not {fit._call}. Use fit.plot() to check it."
        )
    if fit.df_residual < 2 or fit._is_perfect:
        raise Error("The residuals cannot be tested: the fit is perfect, or leaves fewer than 2 residual df.")
    require_memory(6 * fit.nobs * (fit.edf + 3), "specification_tests", "Test a fit to a sample of the rows.")
    smoother, errors = fit._smoother, fit._pearson / fit.sigma
    # Columns with the span of the model matrix, and orthonormal under the weights.
    basis = np.vstack(
        list(each_block(lambda rows: smoother.rotated(smoother.points[rows]), smoother.points.shape))
    )
    dw, (jb, jb_p_value, _, _) = durbin_watson(errors), jarque_bera(errors)
    rows = {
        "Breusch-Pagan": _breusch_pagan(errors, basis),
        "Durbin-Watson": (dw, math.nan, math.nan, lower_tail(dw, basis * np.sqrt(smoother.weights)[:, None])),
        "RESET": _reset(fit, basis),
        "Jarque-Bera": (jb, 2, math.nan, jb_p_value),
    }
    columns = ["statistic", "df", "df_residual", "p_value"]
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="test"), columns, dtype=float)
    heading = ["Specification tests", "", f"Model: {fit.formula}"]
    return anova_table(frame, heading, titles={"statistic": "Statistic", "p_value": "p-value"})


def _breusch_pagan(errors: Vector, basis: Matrix) -> Row:
    from statsmodels.stats.diagnostic import het_breuschpagan

    # The variance needs a constant of its own, whether or not the mean has one.
    x = np.column_stack([np.ones(len(basis)), basis])
    solution = solve(reduce(x, errors**2), DISTINCT)
    df = solution.rank - 1
    if df == 0 or solution.rank >= len(errors) or np.ptp(errors**2) < 1e-10:
        return UNDEFINED
    # The best combination of the columns has their R-squared, and spares statsmodels a decomposition.
    best = x[:, solution.kept[1:]] @ solution.coefficients()[1:, 0]
    statistic = het_breuschpagan(errors, np.column_stack([x[:, 0], best]))[0]
    return statistic, df, math.nan, chdtrc(df, statistic)


def _reset(fit: LinearFit, basis: Matrix) -> Row:
    """statsmodels' own RESET drops the weights, and loses the powers of a response far from zero."""
    fitted = fit._smooth - fit._smooth.mean() if fit._frame.design.intercept else fit._smooth
    size = np.abs(fitted).max()
    if size <= 1e-13 * np.abs(fit._y).max():
        return UNDEFINED
    x = np.column_stack([basis, (fitted / size) ** 2, (fitted / size) ** 3])
    solution = solve(reduce(x, fit._residuals, fit._frame.weights), DISTINCT)
    df, df_residual = solution.rank - fit.edf, fit.nobs - solution.rank
    if df == 0 or df_residual == 0:
        return UNDEFINED
    with np.errstate(divide="ignore"):  # the powers may fit perfectly
        f = np.square(solution.effects[fit.edf :]).mean() / (solution.rss[0] / df_residual)
    return f, df, df_residual, fdtrc(df, df_residual, f)
