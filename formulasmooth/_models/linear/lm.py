"""Linear models."""

from collections.abc import Mapping
from typing import Any

from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._models.linear.result import LinearFit
from formulasmooth._models.projection import project
from formulasmooth._results.fit import Call
from formulasmooth._results.statistics import response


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
    if is_partitioned(data):
        from formulasmooth._dask.source import call_on_partitions, lm_on_partitions

        return lm_on_partitions(call_on_partitions(lm, formula, data, weights, env))
    call = Call.of(lm, formula, data, weights, env)
    frame = call.frame()
    y = response(frame)
    return LinearFit(call, frame, project(frame, y), y)._checked()
