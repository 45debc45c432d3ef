"""The values that a user's own function of a fit returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error


def labelled_values(argument: str, result: Any) -> pd.Series:
    """A number, or a flat collection of numbers, as a Series. Values without labels are numbered from 0."""
    try:
        if result is None or not np.size(result):
            raise ValueError("It is empty")
        labelled = isinstance(result, pd.Series | Mapping)
        return pd.Series(result if labelled else np.atleast_1d(result)).astype(float)
    except (TypeError, ValueError) as error:
        raise Error(
            f"{argument} must return a number, or several in a flat list, dict or Series. "
            f"It returned a {type(result).__name__} that is none of these."
        ) from error
