"""Linear models."""

from collections.abc import Mapping
from typing import Any

from formulasmooth._models.linear.reduction import reduced, refined_estimates, row_order
from formulasmooth._models.linear.result import LinearFit, explained_squares
from formulasmooth._numerics.rank import solve
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.fit import Method
from formulasmooth._state.projection import aliasing_limits, warn_if_doubtful
from formulasmooth._state.regression import Known, RegressionState


def lm(formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None) -> LinearFit:
    """Fit a linear model by least squares. R: ``lm``.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ x + I(x**2) + g"``.
    data : DataFrame
        A pandas, Polars, Arrow or Dask frame, or a dict of arrays. Rows with a missing value are dropped.
        A Dask frame is fitted a partition at a time, and the per-row results are then lazy.
    weights : str, Series or array, optional
        Precision weights: a column name, a Series aligned by label, or an array by position.
        A row of weight zero is dropped.
    env : mapping, optional
        Constants and functions for the formula to use.

    Returns
    -------
    LinearFit
        A column that the earlier ones give is aliased, and its coefficient is NaN.

    Examples
    --------
    >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
    >>> fit.coef.round(3).to_dict()
    {'(Intercept)': -17.579, 'speed': 3.932}
    """
    source, factor = reduced(lm, formula, data, weights, env)
    design = source.frame.design
    smoother = LeastSquares(
        *source.smoother_rows(), factor, solve(factor, aliasing_limits(design)), row_order(source)
    )
    warn_if_doubtful(design, solution := smoother.solution)
    rank, rss, explained = (
        solution.rank,
        float(solution.rss[0]),
        explained_squares(solution, design.intercept),
    )
    r_squared = criteria.ratio(explained, explained + rss) if rank > design.intercept else 0.0
    state = RegressionState(
        source=source,
        method=Method(unpenalised=True),
        smoother=smoother,
        y=smoother.response,
        coefficients=Coefficients(design.column_names, refined_estimates(source, smoother)),
        known=Known(rank, source.n - rank, rss, r_squared=r_squared),
    )
    return LinearFit(state.checked())
