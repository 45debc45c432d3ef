"""Plots of the search for a tuning value, and of the ridge path."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error
from formulasmooth._plots.drawing import paths
from formulasmooth._plots.drawing.canvas import legend, single
from formulasmooth._report.numbers import number
from formulasmooth._state.coefficients import CoefficientPath
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

CRITERIA = {"auto": "automatic", "loocv": "leave-one-out", "gcv": "GCV"}


def _mark_choice(state: FitState, ax: Any) -> None:
    assert state.tuning
    values = np.atleast_1d(state.tuning.value).tolist()
    shown = ", ".join(str(value) if isinstance(value, int) else number(value, 3) for value in values)
    paths.mark_choice(ax, state.edf, f"{state.tuning.argument} = {shown}, edf {state.edf:.1f}")


def plot_tuning(state: FitState, ax: Any) -> Any:
    """Each criterion that the search recorded, against edf."""
    assert state.tuning
    argument, search = state.tuning.argument, state.tuning.tuned.search
    table = state.tuning.table(search) if search and state.tuning.from_data else pd.DataFrame()
    series = {name: table[key].to_numpy() for key, name in CRITERIA.items() if key in table}
    series = {name: scores for name, scores in series.items() if np.isfinite(scores).sum() > 1}
    if not series:
        raise Error(
            f'plot("tuning") shows a search, and the {argument} of this fit was not chosen by one. '
            f'Use fit.update({argument}="loocv").plot("tuning").'
        )
    ax = single(ax)
    paths.errors(ax, table["edf"].to_numpy(), series, state.tuning.measure, joined=argument in table)
    paths.focus_on_minimum(ax, np.concatenate(list(series.values())))
    _mark_choice(state, ax)
    legend(ax)
    return ax


def plot_path(along: Callable[[], CoefficientPath], state: RegressionState, ax: Any) -> Any:
    """The coefficients as they shrink, each times its column's standard deviation so that sizes compare."""
    estimates, edf, sd = along()
    path = (estimates * sd).iloc[:, int(state.design.intercept) :].dropna(axis=1, how="all")
    if path.empty:
        raise Error(f"{state.call.formula!r} has no coefficient that ridge shrinks, so it has no path.")
    ax, penalised = single(ax), path.index > 0
    paths.coefficient_path(ax, edf[penalised], path.to_numpy()[penalised], list(path.columns))
    _mark_choice(state, ax)
    legend(ax, outside=True)
    return ax
