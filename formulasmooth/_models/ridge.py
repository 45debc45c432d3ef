"""Ridge regression."""

from collections.abc import Mapping
from typing import Any

from formulasmooth._formula.partitions import is_partitioned
from formulasmooth._inference.tuning import GCV, tune
from formulasmooth._models._projection import aliasing_limits, sparse_order
from formulasmooth._results.fit import Call
from formulasmooth._results.ridge import RidgeFit
from formulasmooth._results.statistics import response
from formulasmooth._smoothers.ridge import RidgeFamily


def ridge(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | str = GCV,
    edf: float | None = None,
) -> RidgeFit:
    """Fit a linear model with a penalty on its standardised coefficients. R: ``MASS::lm.ridge``.

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. There may be more columns than rows.
    penalty : float, "gcv" or "loocv"
        The cost of the squared coefficients of columns scaled to variance 1, or the criterion that
        chooses it. The intercept is free. R: ``lambda``.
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
        from formulasmooth._models._partitioned import call_on_partitions, ridge_on_partitions

        return ridge_on_partitions(
            call_on_partitions(ridge, formula, data, weights, env, penalty=penalty, edf=edf)
        )
    call = Call.of(ridge, formula, data, weights, env, penalty=penalty, edf=edf)
    frame = call.frame()
    design, y = frame.design, response(frame)
    family = RidgeFamily(
        frame.rows,
        y,
        frame.weights,
        intercept=design.intercept,
        limits=aliasing_limits(design),
        order=sparse_order(design, frame.rows),
    )
    return RidgeFit(call, frame, tune(family, y, penalty, edf), y, family.ridge)._checked()
