"""The exact bias and variance of a linear smoother, for a known truth."""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector, is_number, listing, progress, warn
from formulasmooth._formula import DesignRows, Table
from formulasmooth._report import printed
from formulasmooth._smoothing import recalling
from formulasmooth._state import Feature, RegressionState, in_place
from formulasmooth._tools.checks import positions, require_fits
from formulasmooth._tools.refit import refitted


class _Truth(NamedTuple):
    """Some rows, with each one's true mean less any offset, and its variance at weight 1."""

    rows: DesignRows
    mean: Vector
    variance: Vector


def bias_variance(
    fit: Any, truth: Callable[[pd.DataFrame], Any], sigma: Any, at: Any = None, **sweep: Any
) -> pd.DataFrame:
    """The fit's bias and variance over new responses at the same rows, from the smoother's weights.

    The table has ``bias``, ``variance`` and ``mse`` for each row.

    >>> fit = fs.knn("dist ~ speed", fs.datasets.load("cars"), k=5)
    >>> curve = fs.bias_variance(fit, lambda d: d["speed"] ** 2 / 6, 15, k=[2, 10, 40])
    >>> int(curve["test_error"].idxmin())
    10

    Parameters
    ----------
    fit
        A regression. Its tuning value, and a robust fit's weights, are held fixed.
    truth : callable
        Maps a frame to the true mean of each row.
    sigma : float or callable
        The sd of an observation of weight 1, or a function from a frame to each row's.
    at : DataFrame, optional
        Where to judge the fit. By default, at its own rows.
    **sweep
        One argument of the model function and a list of values to refit with, such as ``k=[1, 5, 25]``. The
        table then has a row for each value: ``edf``, the means ``squared_bias`` and ``variance``, and the
        expected ``train_error`` and ``test_error``. ``fs.overlay(sweep)`` draws those against ``edf``.
    """
    state = _linear_state(fit)
    if not callable(truth):
        rule = "truth must be a function from a frame to true means, such as lambda d: 2 * d['x']"
        raise Error(f"{rule}, not a {type(truth).__name__}.")
    if not (callable(sigma) or (is_number(sigma) and sigma >= 0)):
        raise Error(f"sigma must be a number of at least 0, or a function of a frame, not {sigma!r}.")
    own = there = _truth_at(state.frame.rows, state.call.table, truth, sigma)
    if at is not None:
        at = Table.of(at)
        there = _truth_at(state.design.evaluate(at), at, truth, sigma)
    if sweep:
        return _swept(fit, own, there, sweep)
    bias, variance = _moments(state, own, there)
    values, rows = np.column_stack([bias, variance, bias**2 + variance]), there.rows
    values, index = (values, rows.index) if at is None else (in_place(rows, values), rows.input_index)
    return pd.DataFrame(values, index=index.copy(), columns=["bias", "variance", "mse"])


def _linear_state(fit: Any) -> RegressionState:
    [state] = require_fits("bias_variance", [fit])
    if not state.family.is_linear:
        fault = f"bias_variance needs a fit that is linear in the response, and {state.call} is not."
        raise Error(f"{fault} Use fs.cross_validate to estimate its error.")
    state.require(Feature.SINGLE_CURVE, Feature.SMOOTHER_MATRIX, Feature.SIMULATION)
    return cast(RegressionState, state)


def _truth_at(rows: DesignRows, table: Table, truth: Any, sigma: Any) -> _Truth:
    def evaluated(name: str, function: Any) -> Vector:
        given = function(table.take(positions(rows)).to_pandas()) if callable(function) else function
        if (shape := np.shape(given)) not in ((), (len(rows),)):
            raise Error(f"{name} must give one number for each of the {len(rows)} rows, not shape {shape}.")
        if isinstance(given, pd.Series) and given.index.is_unique and rows.index.isin(given.index).all():
            given = given.reindex(rows.index)
        values = np.full(len(rows), pd.to_numeric(np.ravel(given), errors="coerce"), dtype=float)
        if not (finite := np.isfinite(values)).all():
            where = listing(rows.index[~finite])
            raise Error(f"{name} must give finite numbers, and does not in rows {where}.")
        return values

    sd = evaluated("sigma", sigma)
    if (sd < 0).any():
        raise Error(f"sigma must be at least 0, and is negative in rows {listing(rows.index[sd < 0])}.")
    return _Truth(rows, evaluated("truth", truth) - rows.offset_or_zeros(), sd**2)


def _moments(state: RegressionState, own: _Truth, there: _Truth) -> tuple[Vector, Vector]:
    """The bias and the variance at new rows, or at the fit's own."""
    points = None if there is own else state.smoother_points(there.rows)
    expected, variance, _ = state.smoother.sweep(own.mean, points, own.variance * state.smoother.row_variance)
    if (missing := np.isnan(expected)).any():
        labels = listing(there.rows.index[missing])
        warn(f"{state.call} has no data near rows {labels}, so their bias and variance are NaN.")
    return expected - there.mean, variance


def _swept(fit: Any, own: _Truth, there: _Truth, sweep: dict[str, Any]) -> pd.DataFrame:
    (name, given), *others = sweep.items()
    values = list(given) if np.iterable(given) and not isinstance(given, str) else []
    if others or not values:
        example = "edf=[3, 5, 8]"
        raise Error(f"A sweep takes one argument and a list of its values, as in {example}, not {sweep!r}.")
    if name in ("formula", "data", "weights", "env"):
        raise Error(f"A sweep keeps the rows and the design, so {name}= cannot vary. Sweep a tuning value.")
    if not len(there.rows):
        raise Error("at= has no complete row, so a sweep has nothing to average over.")
    frame, tuned = fit._state.frame, ("edf", tuning.argument) if (tuning := fit._state.tuning) else ()
    weights, table = frame.weights, []
    row_variance = own.variance / weights
    for value in progress(values, len(values), f"Sweeping {name}"):
        with recalling({"frame": frame if name in tuned else None}):
            refit = _linear_state(refitted(fit, **{name: value}))
        bias, variance = _moments(refit, own, own)
        train = np.average(bias**2 + variance + row_variance * (1 - 2 * refit.rows.hat), weights=weights)
        if there is own:
            parts = np.average([bias**2, variance, row_variance], axis=1, weights=weights)
        else:
            bias, variance = _moments(refit, own, there)
            parts = np.mean([bias**2, variance, there.variance], axis=1)
        table.append((refit.edf, parts[0], parts[1], train, parts.sum()))
    labels = [tuple(value) if np.ndim(value) else value for value in values]
    index = pd.Index(labels, name="target_edf" if name == "edf" else name, tupleize_cols=False)
    columns = ["edf", "squared_bias", "variance", "train_error", "test_error"]
    return printed(pd.DataFrame(table, index, columns, dtype=float))
