"""A fit among its alternatives: the search for its tuning value, and the ridge path."""

from typing import Any

import numpy as np

from formulasmooth._base.errors import Error
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._models.linear.ridge_result import RidgeFit
from formulasmooth._numerics.rank import column_norms
from formulasmooth._plots.drawing import paths
from formulasmooth._plots.drawing.canvas import legend, single
from formulasmooth._report.numbers import number
from formulasmooth._results.tuned import tuning_value

CRITERIA = {"auto": "automatic", "loocv": "leave-one-out", "gcv": "GCV"}


def _choice(fit: Any) -> str:
    values = np.atleast_1d(tuning_value(fit._tuned, fit._coordinates)).tolist()
    shown = ", ".join(str(value) if isinstance(value, int) else number(value, 3) for value in values)
    return f"{fit._tuned.argument} = {shown}, edf {fit.edf:.1f}"


def plot_tuning(fit: Any, ax: Any) -> Any:
    """Each criterion that the search recorded, against edf."""
    table, argument = fit.tuning, fit._tuned.argument
    series = {name: table[key].to_numpy() for key, name in CRITERIA.items() if key in table}
    series = {name: scores for name, scores in series.items() if np.isfinite(scores).sum() > 1}
    if fit._tuned.chosen_by not in CRITERIA or not series:
        raise Error(
            f'plot("tuning") shows a search, and the {argument} of this fit was not chosen by one. '
            f'Use fit.update({argument}="loocv").plot("tuning").'
        )
    ax = single(ax)
    name = "Brier score" if isinstance(fit, ClassifierFit) else "Estimated mean squared error"
    paths.errors(ax, paths.EDF, table["edf"].to_numpy(), series, name, joined=argument in table)
    paths.focus_on_minimum(ax, np.concatenate(list(series.values())))
    paths.mark_choice(ax, fit.edf, _choice(fit))
    legend(ax)
    return ax


def plot_path(fit: RidgeFit, ax: Any) -> Any:
    """The coefficients as they shrink, each times its column's spread so that their sizes compare."""
    free, ridge = int(fit._frame.design.intercept), fit._ridge
    spreads = column_norms(ridge.factor.x[free:])[free:] / np.sqrt(fit._total_weight)
    path = (fit.path.iloc[:, free:] * spreads).dropna(axis=1, how="all")
    if path.empty:
        raise Error(f"{fit.formula!r} has no coefficient that ridge shrinks, so it has no path.")
    path = path[path.index > 0]
    edf = np.array([ridge.path.edf(penalty) for penalty in path.index])
    ax = single(ax)
    paths.coefficient_path(ax, edf, path.to_numpy(), list(path.columns))
    paths.mark_choice(ax, fit.edf, _choice(fit))
    legend(ax, outside=True)
    return ax
