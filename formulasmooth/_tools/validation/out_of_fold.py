"""The predictions that cross-validation makes of the held-out rows."""

from typing import Any

import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.errors import Error
from formulasmooth._formula import Table
from formulasmooth._smoothing.classes import harden
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.fit import FitState
from formulasmooth._tools.validation.held_out import for_new_groups


def predicted_by(state: FitState, refit: Any, new: Table) -> Matrix:
    """A column of means, or a column of probabilities for each class of the whole fit."""
    if not isinstance(state, ClassifierState):
        return refit.predict(new, **for_new_groups(state)).to_numpy()[:, None]
    table, classes = refit.predict_proba(new), state.labels.index()
    if not table.columns.isin(classes).all():
        raise Error(
            f"The classes of {state.design.response} are learnt from the rows, so each fold has its own. "
            "Compute them first, as a column."
        )
    return table.reindex(columns=classes, fill_value=0).mask(table.isna().any(axis=1), axis=0).to_numpy()


def prediction_table(state: FitState, values: Matrix, row_of: Positions, fold_of: Positions) -> pd.DataFrame:
    """A row for each observation, under the label of its row."""
    index = state.frame.rows.index[row_of]
    columns: dict[str, Any] = {"fold": fold_of + 1, "predicted": values[:, 0]}
    if isinstance(state, ClassifierState):
        columns["predicted"] = state.labels.decode(harden(values), index, "predicted").array
        columns |= {f"prob_{label}": each for label, each in zip(state.labels.index(), values.T, strict=True)}
    return pd.DataFrame(columns, index)
