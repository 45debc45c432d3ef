"""Ridge regression."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from formulasmooth._dask.partitions import is_partitioned
from formulasmooth._models.linear.ridge_path import TunableRidge
from formulasmooth._models.linear.ridge_result import RidgeFit
from formulasmooth._models.projection import aliasing_limits, sparse_order
from formulasmooth._results.fit import Call
from formulasmooth._results.statistics import response
from formulasmooth._smoothing.automatic import Observations, tune_on
from formulasmooth._smoothing.irregular import has_ties
from formulasmooth._smoothing.tuning import AUTO, tune

ROWS_PER_COLUMN = 20  # with more, even no penalty overfits little, so repeated rows cannot do much harm


def ridge(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | str = AUTO,
    edf: float | None = None,
) -> RidgeFit:
    """Fit a linear model with a penalty on its standardised coefficients. R: ``MASS::lm.ridge``.

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. There may be more columns than rows.
    penalty : float, "auto", "gcv" or "loocv"
        The cost of the squared coefficients of columns scaled to variance 1, or the criterion that
        chooses it. The intercept is free. R: ``lambda``. ``"auto"`` is GCV, except that with few rows for
        each column, rows that repeat others count once.
    edf : float, optional
        In place of ``penalty``: the effective degrees of freedom, the intercept included.

    Returns
    -------
    RidgeFit
        Its coefficients are in the columns' own units.

    Examples
    --------
    >>> fit = fs.ridge("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=5)
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 35.54, 'wt': -3.36, 'hp': -0.03}
    """
    if is_partitioned(data):
        from formulasmooth._dask.source import call_on_partitions, ridge_on_partitions

        return ridge_on_partitions(
            call_on_partitions(ridge, formula, data, weights, env, penalty=penalty, edf=edf)
        )
    call = Call.of(ridge, formula, data, weights, env, penalty=penalty, edf=edf)
    frame = call.frame()
    design, y = frame.design, response(frame)
    make = partial(TunableRidge, intercept=design.intercept, limits=aliasing_limits(design))
    family = make(frame.rows, y, frame.weights, order=sparse_order(design, frame.rows))
    if len(y) <= ROWS_PER_COLUMN * len(design.column_names) and has_ties(y):
        rows = Observations(frame.rows[:], np.zeros(len(y), dtype=np.intp), frame.weights, y)
        tuned = tune_on(family, rows, lambda data: make(data.x, data.y, data.weights), penalty, edf)
    else:
        tuned = tune(family, y, penalty, edf)
    return RidgeFit(call, frame, tuned, y, family.ridge)._checked()
