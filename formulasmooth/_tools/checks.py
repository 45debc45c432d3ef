"""Checks that fits may be compared with one another."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions
from formulasmooth._base.errors import Error, listing
from formulasmooth._formula import DesignRows
from formulasmooth._models.classify.result import ClassifierFit
from formulasmooth._results.fit import Fit
from formulasmooth._results.partitioned import Partitioned
from formulasmooth._tools.partitioned import agreement

_SAME_ROWS = (
    "Fit them all to the same rows. If missing values are the cause, drop those rows first, as in "
    "data.dropna(subset=[...])."
)


def require_fits(function: str, fits: Sequence[Any]) -> None:
    """Refuse arguments that are not fitted models."""
    if not fits:
        raise Error(f"{function} needs at least one fitted model.")
    for fit in fits:
        if not isinstance(fit, Fit):
            unpack = f" To pass several, write fs.{function}(*fits)." if isinstance(fit, list | tuple) else ""
            raise Error(
                f"{function} takes fitted models, such as fs.lm returns, not a {type(fit).__name__}.{unpack}"
            )


def same_rows_and_response(fits: Sequence[Fit]) -> None:
    """Refuse fits that differ in their rows, weights or response, as their errors cannot be compared."""
    first = fits[0]
    for number, other in enumerate(fits[1:], start=2):
        models, a, b = f"Models 1 and {number}", first._frame, other._frame
        if first.nobs != other.nobs:
            raise Error(f"{models} use different rows: {first.nobs} and {other.nobs} of them. {_SAME_ROWS}")
        if isinstance(first, Partitioned) or isinstance(other, Partitioned):
            same_rows, same_response, same_weights = agreement(first, other)
            if not same_rows:
                raise Error(f"{models} use different rows. {_SAME_ROWS}")
        else:
            same_response, same_weights = _same_response(first, other), _equal(a.weights, b.weights)
            if not _same_rows(first, other, same_response):
                apart = a.rows.index.symmetric_difference(b.rows.index, sort=False)
                which = (
                    f"only one of them has {listing(apart)}" if len(apart) else "or the rows in another order"
                )
                raise Error(f"{models} use different rows, {which}. {_SAME_ROWS}")
        if not same_response:
            names = a.design.response, b.design.response
            which = (
                f"{names[0]} has other values, or the rows are in another order"
                if names[0] == names[1]
                else f"{names[0]} and {names[1]}"
            )
            raise Error(f"{models} have different responses: {which}. Compare models of one response.")
        if not same_weights:
            raise Error(f"{models} have different weights. Fit them all with the same weights.")


def _same_response(first: Fit, other: Fit) -> bool:
    if isinstance(first, ClassifierFit) and isinstance(other, ClassifierFit):  # y and factor(y) are alike
        return np.array_equal(first._labels.codes, other._labels.codes)
    return _equal(first._frame.y, other._frame.y)


def _equal(a: Matrix, b: Matrix) -> bool:
    return a.shape == b.shape and (np.array_equal(a, b) or np.allclose(a, b, rtol=1e-14, atol=0))


def positions(rows: DesignRows) -> Positions:
    """Where the rows used stand in the data."""
    return np.arange(len(rows)) if rows.kept is None else rows.kept


def _same_rows(first: Fit, other: Fit, same_response: bool) -> bool:
    a, b = first._frame.rows, other._frame.rows
    if a.input_index.equals(b.input_index) and not np.array_equal(positions(a), positions(b)):
        return False
    labelled_alike = a.index.equals(b.index)
    if labelled_alike and a.index.is_unique:
        return True
    # Labels that repeat, or that were reset after a filter, settle nothing. The values must.
    tables = first._call.table, other._call.table
    used = {*first._frame.design.data_columns, *other._frame.design.data_columns}
    return (labelled_alike or same_response) and all(
        np.array_equal(*(t.column(name).iloc[positions(r)] for t, r in zip(tables, (a, b), strict=True)))
        for name in used.intersection(*(table.names for table in tables))
    )
