"""The design of a formula, as a frame."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from formulasmooth._base import require_memory
from formulasmooth._formula import model_frame


def model_matrix(formula: str, data: Any, *, env: Mapping[str, Any] | None = None) -> pd.DataFrame:
    """The model matrix that a formula makes of the data. R: ``model.matrix``.

    It has a column for each coefficient, under R's name for it, on the labels of the complete rows. The
    formula needs no response, but rows where one is missing are left out, as in a fit. ``data`` and ``env``
    are as for ``lm``, but in memory.

    >>> fs.model_matrix("~ x + g", {"x": [1, 2, 3], "g": ["a", "b", "a"]})
       (Intercept)    x   gb
    0          1.0  1.0  0.0
    1          1.0  2.0  1.0
    2          1.0  3.0  0.0
    """
    rows = model_frame(formula, data, env=env, response="ignored").rows
    n, p = rows.shape
    # patsy also holds each factor's contrasts, which take up to p * p numbers.
    require_memory((n + p) * p, f"A model matrix of {n:,} rows and {p:,} columns", "Use fewer rows or terms.")
    return pd.DataFrame(rows.patsy_matrix, rows.index, list(rows.design.column_names), copy=False)
