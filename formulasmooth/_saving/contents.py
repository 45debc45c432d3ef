"""What a saved fit holds. ``_loading/load.py`` undoes each step."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.errors import Error, listing, one_of
from formulasmooth._formula import Design
from formulasmooth._formula.weights import read_weights
from formulasmooth._saving import archive, streams
from formulasmooth._saving.absent import NoRows
from formulasmooth._saving.codec import Encoder, Given
from formulasmooth._saving.design import design_fields
from formulasmooth._saving.probe import probe, probe_without_rows
from formulasmooth._saving.values import column
from formulasmooth._state.fit import FitState
from formulasmooth._state.regression import RegressionState

# Numbers that take a pass over a Dask frame. The last two describe single rows, as the summary prints them.
FROM_A_PASS = ("term_centres", "diagnosis", "quartiles")


def save(state: FitState, path: Any, rows: bool) -> None:
    """``Fit.save``, which documents the arguments."""
    target = streams.checked(path, "write")
    one_of("rows", rows, (True, False))
    if not rows:
        _require_no_rows_as_knots(state)
    if isinstance(state, RegressionState) and not state.source.in_memory:
        # The frame's files or its cluster may be gone by now, which Dask reports by errors of many kinds.
        with suppress(Exception):
            for name in FROM_A_PASS if rows else FROM_A_PASS[:1]:
                getattr(state, name)
    streams.send(target, _writer(state, rows, Encoder(beside=False)))


def as_bytes(state: FitState) -> tuple[bytes, dict[str, Any]]:
    """The file, and the ``env`` that loads it."""
    encode = Encoder(beside=True)
    return streams.contents(_writer(state, True, encode)), encode.given


def _writer(state: FitState, rows: bool, encode: Encoder) -> streams.Writer:
    contents = encode(_contents(state, rows))
    document = {"needs": list(encode.given), "contents": contents}
    return lambda stream: archive.write(stream, document, encode.arrays)


def _require_no_rows_as_knots(state: FitState) -> None:
    knots = state.call.options.get("knots")
    for smooth in state.design.smooths:
        names = smooth.variables
        is_surface = smooth.kind == "s" and smooth.bases == ("tp",) and len(names) > 1
        if is_surface and (knots is None or names[0] not in knots):
            raise Error(
                f"{smooth.name} cannot be saved with rows=False: the knots of a thin plate surface are the "
                f"rows' own values of {listing(names)}, so the file would hold them. Fit again with "
                f"te({', '.join(names)}), or with points of your own choosing in "
                f"knots={{{', '.join(f'{name!r}: ...' for name in names)}}}."
            )


def _contents(state: FitState, rows: bool) -> dict[str, Any]:
    call, frame, source = state.call, state.frame, state.source
    with_rows = rows and source.in_memory
    widest = source.searched if with_rows and source.searched else state.design
    constants = {name: value for name, value in widest.env.items() if name not in widest.env_columns}
    implied = dict(state.method.defaults)
    if "link" in call.options and isinstance(state, RegressionState):
        implied["link"] = state.family.link.name
    out: dict[str, Any] = {
        "model": call.function.__name__,
        "printed": str(call),
        "options": {name: _argument(value) for name, value in call.options.items()},
        "defaults": {name: value for name, value in implied.items() if call.options.get(name) is None},
        "weights": call.weights if isinstance(call.weights, str | None) else {"values": None},
        "env": {name: Given(name, value) if callable(value) else value for name, value in constants.items()},
        "design": design_fields(state.design, call.table.names),
        "weighted": frame.weighted,
        "dropped": (frame.n_missing, frame.n_zero_weight, frame.n_perfect),
        "notes": frame.notes,
        "choices": state.choices(),
        "selection": state.selection,
    }
    if with_rows:
        searched = source.searched and design_fields(widest, call.table.names)
        return out | {"searched": searched, "rows": _rows(state, widest), "probe": probe(state)}
    if isinstance(source, NoRows):
        out |= {name: source.saved[name] for name in ("count", "weight_totals", "solution", "choices")}
    else:  # the record of a state is its solution, which only the models' own layer can write
        out |= {"count": state.n, "weight_totals": tuple(source.totals), "solution": state}
    out["probe"], known = probe_without_rows(state.design), vars(state)
    return out | {"summary": {name: known[name] for name in FROM_A_PASS[1:] if rows and name in known}}


def _argument(value: Any) -> Any:
    return Given(value.__name__, value) if isinstance(value, type) else value


def _rows(state: FitState, design: Design) -> dict[str, Any]:
    """The rows and columns that the fit used. Of a subtracted column, that is nothing."""
    call, used = state.call, state.frame.rows.kept
    weights = None if call.weights is None else read_weights(call.weights, call.table)
    kept, among = slice(None) if used is None else used, None
    if used is not None and (design.learnt.across_rows or state.design.learnt.across_rows):
        # A function from env looked across the incomplete rows too, so it needs them again.
        kept = np.arange(len(call.table)) if weights is None else np.flatnonzero(weights)
        among = np.searchsorted(kept, used)
    by_name = [call.weights] if isinstance(call.weights, str) else []
    table = call.table.select(name for name in call.table.names if name in (*design.data_columns, *by_name))
    table = table.withholding([name for name in design.parsed.subtracted_columns if name not in by_name])

    def cut(name: str, values: pd.Series) -> Any:
        return column(values.iloc[kept], scale=name in design.scales)

    return {
        "index": table.index[kept],
        "columns": {name: cut(name, table.raw(name)) for name in table.names},
        "env_columns": {name: cut(name, pd.Series(design.env[name])) for name in design.env_columns},
        "weights": None if weights is None or by_name else weights[kept],
        "weights_labelled": isinstance(call.weights, pd.Series),
        "used": among,
    }
