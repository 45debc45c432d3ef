"""Checks of what the tools are given: fits, fits to compare, and the values of a user's function."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Positions, listing
from formulasmooth._formula import DesignRows
from formulasmooth._results import Fit
from formulasmooth._state import Feature, FitState, InMemory

SAME_VALUE = 1e-14  # two ways to compute one response may differ by this much relative rounding error
_SAME_ROWS = (
    "Fit them all to the same rows. If missing values are the cause, drop those rows first, as in "
    "data.dropna(subset=[...])."
)


def require_fits(function: str, fits: Sequence[Any]) -> list[FitState]:
    """The state of each argument, or an error if one is not a fitted model."""
    if not fits:
        raise Error(f"{function} needs at least one fitted model.")
    for fit in fits:
        if not isinstance(fit, Fit):
            unpack = f" To pass several, write fs.{function}(*fits)." if isinstance(fit, list | tuple) else ""
            kind = type(fit).__name__
            raise Error(f"{function} takes fitted models, such as fs.lm returns, not a {kind}.{unpack}")
        fit._state.require(Feature.MODEL)
    return [fit._state for fit in fits]


def require_response(function: str, fit: Any) -> FitState:
    [state] = require_fits(function, [fit])
    if state.design.response is None:
        raise Error(
            f"{function} needs a model with a response, and {state.call} has none: it estimates how its "
            "variables are distributed. To relate one to the others, fit a regression or a classifier."
        )
    return state


def labelled_values(argument: str, result: Any) -> pd.Series:
    """A number, or a flat collection of numbers, as a Series. Values without labels are numbered from 0."""
    try:
        if result is None or not np.size(result):
            raise ValueError("It is empty")
        labelled = isinstance(result, pd.Series | Mapping)
        return pd.Series(result if labelled else np.atleast_1d(result), dtype=float)
    except (TypeError, ValueError) as error:
        raise Error(
            f"{argument} must return a number, or several in a flat list, dict or Series. "
            f"It returned a {type(result).__name__} that is none of these."
        ) from error


def same_rows_and_response(states: Sequence[FitState]) -> None:
    """Refuse fits that differ in their rows, weights or response, as their errors cannot be compared."""
    first = states[0]
    for number, other in enumerate(states[1:], start=2):
        models = f"Models 1 and {number}"
        if len(calls := {bool(each.predictor.labels): each.call for each in (first, other)}) > 1:
            raise Error(
                f"{calls[True]} is scored by its error rate and {calls[False]} by its residuals, so "
                "they cannot be compared. Fit both with fs.classify, which has method='lm' and 'logistic'."
            )
        if first.n != other.n:
            raise Error(f"{models} use different rows: {first.n} and {other.n} of them. {_SAME_ROWS}")
        if first.source.in_memory and other.source.in_memory:
            a, b = first.frame, other.frame
            same_response, same_weights = _same_response(first, other), _equal(a.weights, b.weights)
            if not _same_rows(first, other, same_response):
                apart = a.rows.index.symmetric_difference(b.rows.index, sort=False)
                only = f"only one of them has {listing(apart)}"
                which = only if len(apart) else "or the rows in another order"
                raise Error(f"{models} use different rows, {which}. {_SAME_ROWS}")
        else:
            hashes = [each.source.reduce(_hashes, sum) for each in (first, other)]
            same_labels, same_response, same_weights = hashes[0] == hashes[1]
            # Some readers number the rows within partitions, whose size depends on the columns read.
            tallies = first.source.tally, other.source.tally
            complete = not any(own.n_missing or own.n_zero_weight for own in tallies)
            if not (same_labels or (same_response and complete)):
                raise Error(f"{models} use different rows. {_SAME_ROWS}")
        if not same_response:
            names = first.design.response, other.design.response
            which = f"{names[0]} and {names[1]}"
            if names[0] == names[1]:
                which = f"{names[0]} has other values, or the rows are in another order"
            raise Error(f"{models} have different responses: {which}. Compare models of one response.")
        if not same_weights:
            raise Error(f"{models} have different weights. Fit them all with the same weights.")


def _hashes(part: InMemory) -> Any:
    """Sums of the hashes of the labels, responses and weights. They do not depend on the partitioning."""
    labels, y = pd.util.hash_pandas_object(part.index).to_numpy(), pd.util.hash_array(part.frame.y + 0.0)
    weights = pd.util.hash_array(y ^ pd.util.hash_array(part.frame.weights))
    return np.array([each.sum() for each in (labels, y, weights)])


def _same_response(first: FitState, other: FitState) -> bool:
    if first.predictor.labels:  # y and factor(y) are alike
        return np.array_equal(*(pd.factorize(each.frame.y, sort=True)[0] for each in (first, other)))
    return _equal(first.frame.y, other.frame.y)


def _equal(a: Matrix, b: Matrix) -> bool:
    return a.shape == b.shape and (np.array_equal(a, b) or np.allclose(a, b, rtol=SAME_VALUE, atol=0))


def positions(rows: DesignRows) -> Positions:
    """The positions in the data of the rows used."""
    return np.arange(len(rows)) if rows.kept is None else rows.kept


def _same_rows(first: FitState, other: FitState, same_response: bool) -> bool:
    a, b = first.frame.rows, other.frame.rows
    if a.input_index.equals(b.input_index) and not np.array_equal(positions(a), positions(b)):
        return False
    labelled_alike = a.index.equals(b.index)
    if labelled_alike and a.index.is_unique:
        return True
    # Labels that repeat, or that were reset after a filter, do not identify rows, so compare the values.
    held = (first.call.table, positions(a)), (other.call.table, positions(b))
    used = {*first.design.data_columns, *other.design.data_columns}
    return (labelled_alike or same_response) and all(
        np.array_equal(*(table.column(name).iloc[rows].dropna() for table, rows in held))
        for name in used.intersection(*(table.names for table, _ in held))
    )
