"""Tests of a linear model's assumptions."""

import math

import numpy as np
import pandas as pd
from scipy.linalg import null_space, svdvals
from scipy.special import chdtrc, fdtrc, ndtr

from formulasmooth._base import Error, Matrix, Vector, require_memory
from formulasmooth._models.gam.inference import tail
from formulasmooth._numerics import each_block, reduce, solve
from formulasmooth._report.anova_table import anova_table
from formulasmooth._results import Regression
from formulasmooth._state import Feature, RegressionState
from formulasmooth._tools.inference.terms import require_least_squares

DISTINCT = 1e8  # the aliasing limit for columns that are computed from a fit, and carry its error
CONSTANT_SQUARES = 1e-10  # squared standardised residuals with a smaller range differ only by rounding
CONSTANT_FIT = 1e-13  # and so do fitted values that vary by less than this share of the response
COPIES = 6  # about how many arrays of the model matrix's size the tests hold at once
Row = tuple[float, float, float, float]
UNDEFINED = (math.nan, 0, math.nan, math.nan)
EXACT_BELOW = 100  # rows, for the Durbin-Watson test; lmtest's rule


def specification_tests(fit: Regression) -> pd.DataFrame:
    """Test a linear model for unequal variance, autocorrelation, curvature and non-normal errors.

    ============= ========================================================= ======================
    Row           A small p-value suggests                                  R
    ============= ========================================================= ======================
    Breusch-Pagan the variance depends on the predictors (Koenker's form)   ``lmtest::bptest``
    Durbin-Watson neighbouring rows have positively correlated errors       ``lmtest::dwtest``
    RESET         the square and cube of the fitted values improve the fit  ``lmtest::resettest``
    Jarque-Bera   the errors are skewed or have non-normal tails
    ============= ========================================================= ======================

    The fit is from ``fs.lm``. With weights, the tests are of the residuals times ``sqrt(w)``, which have
    equal variance if the weights are right.
    The columns are ``statistic``, ``df``, ``df_residual`` (for RESET's F) and ``p_value``.

    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> fs.specification_tests(fit)["p_value"].round(3).to_dict()
    {'Breusch-Pagan': 0.073, 'Durbin-Watson': 0.095, 'RESET': 0.222, 'Jarque-Bera': 0.017}
    """
    from statsmodels.stats.stattools import durbin_watson, jarque_bera

    reason = "The tests' null distributions are those of its residuals. Use fit.plot() to check this fit."
    state = require_least_squares("specification_tests", fit, reason)
    state.require(Feature.SPECIFICATION_TESTS)
    if state.df_residual < 2 or state.statistics.is_perfect:
        raise Error("The residuals cannot be tested: the fit is perfect, or leaves fewer than 2 residual df.")
    numbers = COPIES * state.source.collect().n * (int(state.edf) + 3)
    require_memory(numbers, "specification_tests", "Test a fit to a sample of the rows.")
    smoother, errors = state.workings.basis, state.rows.pearson / state.sigma
    # These columns span the model matrix, and are orthonormal under the weights.
    parts = each_block(lambda rows: smoother.rotated(smoother.points[rows]), smoother.points.shape)
    basis = np.vstack(list(parts))
    dw, (jb, jb_p_value, _, _) = durbin_watson(errors), jarque_bera(errors)
    dw_p_value = _lower_tail(dw, basis * np.sqrt(smoother.weights)[:, None])
    rows = {
        "Breusch-Pagan": _breusch_pagan(errors, basis),
        "Durbin-Watson": (dw, math.nan, math.nan, dw_p_value),
        "RESET": _reset(state, basis),
        "Jarque-Bera": (jb, 2, math.nan, jb_p_value),
    }
    columns = ["statistic", "df", "df_residual", "p_value"]
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="test"), columns, dtype=float)
    heading = ["Specification tests", "", f"Model: {state.call.formula}"]
    return anova_table(frame, heading, titles={"statistic": "Statistic", "p_value": "p-value"})


def _breusch_pagan(errors: Vector, basis: Matrix) -> Row:
    from statsmodels.stats.diagnostic import het_breuschpagan

    # The variance needs a constant of its own, whether or not the mean has one.
    x = np.column_stack([np.ones(len(basis)), basis])
    solution = solve(reduce(x, errors**2), DISTINCT)
    df = solution.rank - 1
    if df == 0 or solution.rank >= len(errors) or np.ptp(errors**2) < CONSTANT_SQUARES:
        return UNDEFINED
    # The best combination of the columns has their R-squared, and spares statsmodels a decomposition.
    best = x[:, solution.kept[1:]] @ solution.coefficients()[1:, 0]
    statistic = het_breuschpagan(errors, np.column_stack([x[:, 0], best]))[0]
    return statistic, df, math.nan, chdtrc(df, statistic)


def _reset(state: RegressionState, basis: Matrix) -> Row:
    """Ramsey's (1969) test. That of statsmodels ignores weights, and is inaccurate far from zero."""
    smooth, rank = state.rows.sweep.values, int(state.edf)
    fitted = smooth - smooth.mean() if state.design.intercept else smooth
    size = np.abs(fitted).max()
    if size <= CONSTANT_FIT * np.abs(state.y).max():
        return UNDEFINED
    x = np.column_stack([basis, (fitted / size) ** 2, (fitted / size) ** 3])
    solution = solve(reduce(x, state.rows.residuals, state.frame.weights), DISTINCT)
    df, df_residual = solution.rank - rank, state.n - solution.rank
    if df == 0 or df_residual == 0:
        return UNDEFINED
    with np.errstate(divide="ignore"):  # the powers may fit perfectly
        f = np.square(solution.effects[rank:]).mean() / (solution.rss[0] / df_residual)
    return f, df, df_residual, fdtrc(df, df_residual, f)


def _lower_tail(statistic: float, basis: Matrix) -> float:
    """The chance of so small a Durbin-Watson statistic, ``|D e|**2 / |e|**2``. R: ``lmtest::dwtest``.

    D takes differences, and e is normal noise less its projection on ``basis``, which is orthonormal.
    """
    n, rank = basis.shape
    if n < EXACT_BELOW:
        residual_space = null_space(basis.T) if rank else np.eye(n)
        differences = np.diff(residual_space, axis=0, append=residual_space[-1:])
        return tail(0, statistic - svdvals(differences) ** 2)
    # With A = D'D and M the residual projection, the moments need only the traces of MA and its square.
    differences = np.diff(basis, axis=0)
    cross = differences.T @ differences
    a_basis_square = 2 * (cross.trace() - np.einsum("ij,ij", differences[:-1], differences[1:]))
    first = 2 * (n - 1) - cross.trace()
    second = 2 * (3 * n - 4) - 2 * a_basis_square + np.square(cross).sum()
    df = n - rank
    variance = 2 * (second - first**2 / df) / (df * (df + 2))
    return float(ndtr((statistic - first / df) / math.sqrt(variance)))
