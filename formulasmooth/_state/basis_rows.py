"""The columns that a fit's coefficients multiply, as a labelled table."""

from typing import Any

import pandas as pd

from formulasmooth._base.arrays import require_memory
from formulasmooth._formula import Table
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory, in_place


def model_matrix(state: RegressionState, new: Any) -> Any:
    """``BasisFit.model_matrix``, which documents the argument."""
    assert state.coefficients
    names = list(state.coefficients.names)

    def table(data: Table | InMemory, weights: Any = None) -> pd.DataFrame:
        rows = data.frame.rows if isinstance(data, InMemory) else state.design.evaluate(data)
        what = f"A model matrix of {len(rows):,} rows and {len(names):,} columns"
        require_memory(2 * len(rows) * len(names), what, "Ask for fewer rows.")
        matrix = rows[:] if state.design.absorbed else state.points(rows)[:]
        if isinstance(data, InMemory):
            return pd.DataFrame(matrix, rows.index.copy(), names)
        return pd.DataFrame(in_place(rows, matrix), rows.input_index.copy(), names)

    return state.source.map(table) if new is None else state.source.map_new(table, new, None)
