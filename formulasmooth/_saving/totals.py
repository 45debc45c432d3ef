"""Which of a fit's statistics its file holds. A loaded fit needs its rows for any other."""

from contextlib import suppress
from typing import Any

from formulasmooth._base import Deferred, Error, Undefined, held_warnings, warn
from formulasmooth._state import FitState, alias_table
from formulasmooth._state.regression import RegressionState

TOTALS = (
    "edf", "df_residual", "comparison_df", "parameters", "deviance", "null_deviance", "pearson_statistic",
    "dispersion", "r_squared", "total_weight", "log_likelihood", "is_perfect", "choices", "quick_hat_values",
    "smooth_tests",
)  # fmt: skip
OF_SINGLE_ROWS = ("leverage", "quartiles")  # as the summary prints them
FROM_A_PASS = ("term_centres", "loocv", *OF_SINGLE_ROWS)  # over a Dask frame
FAILURES = (ValueError, ArithmeticError)  # the package's errors and those of linear algebra are among these
FEW_ROWS = 2000  # on so few, even a blended surface's hat values and the means of all columns cost little


def saved_statistics(state: FitState, rows: bool) -> dict[str, Any]:
    """The model's own, the cheap ones and, if the file will have no rows, all that can outlive them."""
    own, in_memory, small = state.statistics, state.source.in_memory, state.n <= FEW_ROWS
    attached = rows and in_memory
    if (own.rebuilt and attached) or (state.method.lazy and not small):
        return {name: value for name, value in own.given.items() if not callable(value)}
    names, out = [*own.given, *TOTALS], {}
    if not in_memory:  # a pickle never reads a Dask frame
        names += [name for name in FROM_A_PASS if name in vars(own)]
    elif state.coefficients and (small or not attached):
        names.append("term_centres")
    if in_memory and not attached and own.quick_hat_values:
        names.append("loocv")
    for name in names:
        if rows or name not in OF_SINGLE_ROWS:
            # A classifier, say, has only some of them.
            with suppress(*FAILURES, AttributeError), held_warnings():
                out[name] = own[name] if name in own.given else getattr(own, name)
    if not attached and state.method.unpenalised and isinstance(state, RegressionState):
        with suppress(Error):
            out["aliases"] = alias_table(state).to_numpy()
    return out


def outcome(own: Deferred[Any]) -> tuple[Any, list[str], str | None]:
    """A deferred value, its warnings and any reason why there is none. Those wait until it is used."""
    with held_warnings() as warnings:
        try:
            value, failure = own.value, None
        except FAILURES as error:
            value, failure = None, str(error)
    if warnings:
        vars(own).pop("value", None)  # so that the live fit also warns when it is asked
    return value, warnings, failure


def replayed(value: Any, warnings: list[str], failure: str | None) -> Deferred[Any]:
    """The deferred value that has this outcome."""

    def make() -> Any:
        for message in warnings:
            warn(message)
        if failure is not None:
            raise Undefined(failure)
        return value

    return Deferred(make)
