"""Loading a saved fit."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import IO, Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error, held_warnings, listing
from formulasmooth._formula import ModelFrame, Table
from formulasmooth._formula.env import used_names
from formulasmooth._formula.frame import frozen_frame
from formulasmooth._formula.weights import read_weights
from formulasmooth._loading.rowless import rowless_state
from formulasmooth._loading.tags import MODELS
from formulasmooth._saving import archive, streams
from formulasmooth._saving.absent import Absent, AbsentWeights, NoRows, NoTable
from formulasmooth._saving.codec import decode
from formulasmooth._saving.design import design_of
from formulasmooth._saving.probe import agree, probe, probe_without_rows
from formulasmooth._saving.values import series
from formulasmooth._smoothing.recall import recalling
from formulasmooth._state.call import Call
from formulasmooth._state.fit import FitState

CHANGED = (
    "{} no longer gives the fit that was saved. Any function or class in env must do what it did then. "
    "Otherwise, load it with the version of formulasmooth that saved it."
)


def load(path: str | os.PathLike[str] | bytes | IO[bytes], env: Mapping[str, Any] | None = None) -> Any:
    """Read a fit that ``fit.save`` wrote, in this version or an earlier one. R: ``readRDS``.

    Loading runs no code from the file. It repeats no search, and no default can change the fit.

    Parameters
    ----------
    path : str, PathLike, bytes or binary file
        The file, or its contents. An open file is read from its position to its end, and stays open.
    env : mapping, optional
        The functions that the formula took from ``env``, and a ``Tunable`` class of your own, by name.
        Constants and columns are in the file.

    Returns
    -------
    Fit
        Of the class that was saved.

    Examples
    --------
    >>> import tempfile
    >>> env = {"kmh": lambda mph: 1.609 * mph}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.lm("dist ~ kmh(speed)", fs.datasets.load("cars"), env=env).save(f"{folder}/cars.fit")
    ...     fs.load(f"{folder}/cars.fit", env=env).predict({"speed": [10]}).round(2).tolist()
    [21.74]
    """
    source, name = streams.opened(path)
    with source as stream:
        document, arrays, size = archive.read(stream, name)
    try:
        given = used_names(env, document["needs"])
        if lacking := [need for need in document["needs"] if need not in given]:
            raise Error(
                f"{name} holds no code, and its fit needs {listing(lacking)}. Give the same again, as in "
                f"fs.load(path, env={{{lacking[0]!r}: ...}})."
            )
        saved = decode(document["contents"], arrays, given, size)
        function, result = MODELS[saved["model"]]
        with held_warnings():  # they were given when the model was fitted
            return result((_refitted if "rows" in saved else _rowless)(function, saved, name))
    except (Error, ImportError, MemoryError):
        raise
    except Exception as error:  # its checksums hold, so it was edited into something that is no fit
        raise archive.damaged(name, error) from error


def _call(function: Any, saved: Mapping[str, Any], table: Table, weights: Any, env: dict[str, Any]) -> Call:
    return Call(function, saved["design"]["formula"], table, weights, env, saved["options"], saved["printed"])


def _described(saved: Mapping[str, Any]) -> dict[str, Any]:
    """What a model frame says of the data that it was made from."""
    counts = zip(("n_missing", "n_zero_weight", "n_perfect"), saved["dropped"], strict=True)
    return {"weighted": saved["weighted"], "notes": saved["notes"], **dict(counts)}


def _rowless(function: Any, saved: Mapping[str, Any], name: str) -> FitState:
    design = design_of(saved["design"], saved["env"], None)
    if not agree(saved["probe"], probe_without_rows(design)):
        raise Error(CHANGED.format(name))
    weights = saved["weights"] if isinstance(saved["weights"], str | None) else AbsentWeights()
    call = _call(function, saved, NoTable(saved["design"]["columns"]), weights, saved["env"])
    rows = cast(Any, Absent(design=design))
    return rowless_state(NoRows(call, ModelFrame(design, rows, rows, rows, **_described(saved)), saved))


def _refitted(function: Any, saved: Mapping[str, Any], name: str) -> FitState:
    """The model on the saved rows, under the saved design and at the saved choices."""
    rows, weights = saved["rows"], saved["weights"]
    index, own = rows["index"], {key: series(values).array for key, values in rows["env_columns"].items()}
    columns = {key: series(values) for key, values in rows["columns"].items()}
    for key, values in (columns | own).items():
        if len(values) != len(index):
            raise ValueError(f"it has {len(index):,} row labels, and {len(values):,} values of {key!r}")
    table = Table.of(pd.DataFrame(columns, pd.RangeIndex(len(index))).set_axis(index)).snapshot()
    if rows["weights"] is not None:
        weights = pd.Series(rows["weights"], index) if rows["weights_labelled"] else rows["weights"]
    call = _call(function, saved, table, weights, saved["env"] | own)
    design = design_of(saved["design"], saved["env"] | own, table)
    searched = saved["searched"] and design_of(saved["searched"], saved["env"] | own, table)
    if any(saved["dropped"]):
        table.learnt = (searched or design).learnt.calls | design.learnt.calls
    if (used := rows["used"]) is not None:  # a missing weight leaves a row out once it has been evaluated
        every = np.ones(len(table)) if weights is None else read_weights(weights, table)
        weights = np.where(np.isin(np.arange(len(table)), used), every, np.nan)
    changed = CHANGED.format(name)
    try:
        frame = frozen_frame(design, table.with_columns(own) if own else table, weights)
        with recalling({**saved["choices"], "frame": replace(frame, **_described(saved))}):
            options = call.options | saved["defaults"]
            state = function(call.formula, table, weights=call.weights, env=call.env, **options)._state
    except Error as error:
        raise Error(f"{changed} Fitting it gave this error: {error}") from error
    if not agree(saved["probe"], probe(state)):
        raise Error(changed)
    return replace(
        state, source=replace(state.source, call=call, searched=searched), selection=saved["selection"]
    )
