"""Linear models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._models.absorbed.large_factor import by_elimination
from formulasmooth._models.absorbed.linear import absorbed_least_squares
from formulasmooth._models.linear.reduction import reduced, refined_estimates, row_order
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.solved import least_squares_totals, workings_of
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import solve
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._state.call import Call
from formulasmooth._state.coefficients import Coefficients
from formulasmooth._state.projection import LEAST_SQUARES, aliasing_limits, reduce_rows, warn_if_doubtful
from formulasmooth._state.regression import RegressionState, basis_state
from formulasmooth._state.source import InMemory, RowSource


def lm(formula: str, data: Any, *, weights: Any = None, env: Mapping[str, Any] | None = None) -> LinearFit:
    """Fit a linear model by least squares. R: ``lm``.

    Parameters
    ----------
    formula : str
        As in R, such as ``"y ~ x + I(x**2) + g"``. Factors after a bar, as in
        ``"y ~ x | firm + year"``, are absorbed: they may have any number of levels and get no coefficients.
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
    if is_partitioned(data):
        return LinearFit(_by_qr(*reduced(lm, formula, data, weights, env)))
    source = InMemory.of(Call.of(lm, formula, data, weights, env), absorbed=True)
    if source.design.absorbed:
        return LinearFit(absorbed_least_squares(source))
    return LinearFit(by_elimination(source) or _by_qr(source, reduce_rows(source.frame, source.response)))


def _by_qr(source: RowSource, factor: QRFactor) -> RegressionState:
    """The fit from the triangular factor of all the columns."""
    design = source.design
    solution = solve(factor, aliasing_limits(design))
    points, weights, y = source.smoother_rows()
    smoother = LeastSquares(points, weights, y, factor, solution, row_order(source), source.totals.weight)
    warn_if_doubtful(design, solution)
    rank, rss = solution.rank, float(solution.rss[0])
    explained, df = float(np.square(solution.effects[int(design.intercept) :]).sum()), rank - design.intercept
    r_squared = criteria.ratio(explained, explained + rss) if df > 0 else 0.0
    totals = least_squares_totals(source.n, rank, rss, explained, df)
    coefficients = Coefficients(design.column_names, refined_estimates(source, smoother))
    workings = workings_of(source, LEAST_SQUARES, smoother)
    return basis_state(workings, coefficients, **totals, r_squared=r_squared)
