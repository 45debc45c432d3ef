"""Which of a fit's statistics its file holds. A loaded fit needs its rows for any other."""

from contextlib import suppress
from typing import Any

from formulasmooth._base.errors import Error
from formulasmooth._state.aliases import alias_table
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

TOTALS = (
    "edf", "df_residual", "comparison_df", "parameters", "deviance", "null_deviance", "pearson_statistic",
    "dispersion", "r_squared", "total_weight", "log_likelihood", "is_perfect", "choices", "quick_hat_values",
    "smooth_tests",
)  # fmt: skip
# Each takes a pass over a Dask frame. The last two describe single rows, as the summary prints them.
FROM_A_PASS = ("term_centres", "diagnosis", "quartiles")
FEW_ROWS = 2000  # on so few, even a blended surface's hat values and the means of all columns cost little


def saved_statistics(state: FitState, rows: bool) -> dict[str, Any]:
    """The model's own, the cheap ones and, if the file will have no rows, all that can outlive them."""
    own, in_memory, small = state.statistics, state.source.in_memory, state.n <= FEW_ROWS
    attached = rows and in_memory
    if (own.rebuilt and attached) or (state.method.lazy and not small):
        return {name: value for name, value in own.given.items() if not callable(value)}
    out = {name: own[name] for name in list(own.given) if rows or name not in FROM_A_PASS[1:]}
    names = list(TOTALS)
    if not in_memory:  # a pickle never reads a Dask frame
        names += [name for name in FROM_A_PASS[: 3 if rows else 1] if name in vars(own)]
    elif small or not attached:
        names += ["term_centres"] if state.coefficients else []
    if "diagnosis" in names or (in_memory and not attached and own.quick_hat_values):
        names.append("loocv")
    for name in names:
        with suppress(Error, AttributeError):  # a classifier, say, has only some of them
            out[name] = getattr(own, name)
    if not attached and state.method.unpenalised and isinstance(state, RegressionState):
        with suppress(Error):
            out["aliases"] = alias_table(state).to_numpy()
    return out
