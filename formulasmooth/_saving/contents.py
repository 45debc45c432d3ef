"""What a saved fit holds. ``_loading/load.py`` undoes each step."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, held_warnings, listing, one_of
from formulasmooth._formula import Design, DesignRows, ModelFrame, Table, numbers, read_weights
from formulasmooth._saving import archive
from formulasmooth._saving.codec import Encoder, Given
from formulasmooth._saving.design import calls_in, design_fields
from formulasmooth._saving.source import UnsavedWeights
from formulasmooth._saving.values import column
from formulasmooth._state import FitState, RegressionState
from formulasmooth._state.estimates import alias_table

PROBED_ROWS = 32
MADE_UP = (0.25, 1.0, 2.0, 7.0, 30.0, 200.0)  # positive and of several sizes, which most functions accept
# As a share of the numbers' range. Iterations and other machines' rounding differ by far less, and no printed
# digit differs by so little.
PROBE_TOLERANCE = 1e-6
ROUNDING = 1e-10  # as a share of their size, for numbers that hardly vary
# The statistics that a file holds. A loaded fit needs its rows for any other.
TOTALS = (
    "edf", "df_residual", "comparison_df", "parameters", "deviance", "null_deviance", "pearson_statistic",
    "dispersion", "r_squared", "total_weight", "log_likelihood", "is_perfect", "choices", "quick_hat_values",
    "smooth_tests",
)  # fmt: skip
OF_SINGLE_ROWS = ("leverage", "quartiles")  # as the summary prints them
FROM_A_PASS = ("term_centres", "loocv", *OF_SINGLE_ROWS)  # over a Dask frame
FAILURES = (ValueError, ArithmeticError)  # the package's errors and those of linear algebra are among these
FEW_ROWS = 2000  # on so few, even a blended surface's hat values and the means of all columns cost little


def probed_rows(frame: ModelFrame) -> DesignRows:
    """A few evenly spaced rows, at which two predictors are compared."""
    return frame.rows.take(np.unique(np.linspace(0, len(frame.rows) - 1, PROBED_ROWS).astype(np.intp)))


def probe_of_env(frame: ModelFrame) -> list[Matrix]:
    """Two sums of each variable, by which the functions from ``env`` are checked."""
    rows, wave = frame.rows, np.cos(np.arange(len(frame.rows)))
    offsets = rows.offset, *rows.part_offsets.values()
    columns = (*rows.values.values(), *rows.grouped.values(), frame.y, *offsets)
    used = (values for values in columns if values is not None and len(values))
    return [np.array([wave @ values, np.abs(wave) @ np.abs(values)]) for values in used]


def probe_without_rows(design: Design) -> list[Matrix]:
    """What each function from ``env`` gives for made-up numbers, if it takes and returns numbers."""
    numeric = [name for name, own in design.learnt.types.items() if own.kind == "number"]
    table = Table.of({name: np.roll(MADE_UP, at) for at, name in enumerate(numeric)})
    out = []  # on a scale that is like the logarithm, so that one vast value cannot hide the others
    for node in calls_in(design.parsed):
        if callable(design.env.get(node.value)):
            with suppress(Error), held_warnings(), np.errstate(all="ignore"):
                out.append(np.arcsinh(np.atleast_1d(numbers(design.evaluator(table)(node)))))
    return out


def agree(saved: Sequence[Matrix], found: Sequence[Matrix]) -> bool:
    """Whether two probes are of one fit."""

    def same(a: Matrix, b: Matrix) -> bool:
        finite = a[np.isfinite(a)]
        allowed = PROBE_TOLERANCE * np.ptp(finite) if finite.size else 0
        return a.shape == b.shape and np.allclose(a, b, ROUNDING, allowed, equal_nan=True)

    return len(saved) == len(found) and all(map(same, saved, found))


def save(state: FitState, path: Any, rows: bool) -> None:
    """``Fit.save``, which documents the arguments."""
    target = archive.checked(path, "write")
    one_of("rows", rows, (True, False))
    if not rows:
        _require_no_rows_in_predictor(state)
    if isinstance(state, RegressionState) and not state.source.in_memory:
        # The frame's files or its cluster may be gone by now, which Dask reports by errors of many kinds.
        with suppress(Exception):
            for name in FROM_A_PASS if rows else FROM_A_PASS[:1]:
                getattr(state.statistics, name)
    archive.send(target, _parts(state, rows, Encoder(beside=False)))


def as_bytes(state: FitState) -> tuple[bytes, dict[str, Any]]:
    """The file, and the ``env`` that loads it."""
    encode = Encoder(beside=True)
    return archive.zipped(_parts(state, True, encode)), encode.given


def _parts(state: FitState, rows: bool, encode: Encoder) -> dict[str, archive.Member]:
    contents, attachment = _contents(state, rows)
    parts = {} if attachment is None else {archive.ROWS: encode.part(attachment)}
    encoded, arrays = encode.part(contents)
    document = {"format": archive.FORMAT, "fit": {"needs": list(encode.given), "contents": encoded}}
    return {archive.FIT: archive.Member(document, arrays), **parts}


def _require_no_rows_in_predictor(state: FitState) -> None:
    if state.predictor.holds_rows:
        raise Error(
            f"{state.call} predicts from its rows, and has no coefficients in their place, so it cannot be "
            "saved with rows=False. Save the rows, or use a model with coefficients, such as fs.gam."
        )
    knots = state.call.options.get("knots")
    for smooth in state.design.all_smooths:
        names = smooth.variables
        is_surface = smooth.kind == "s" and smooth.bases == ("tp",) and len(names) > 1
        if is_surface and (knots is None or names[0] not in knots):
            raise Error(
                f"{smooth.name} cannot be saved with rows=False: the knots of a thin plate surface are the "
                f"rows' own values of {listing(names)}, so the file would hold them. Fit again with "
                f"te({', '.join(names)}), or with points of your own choosing in "
                f"knots={{{', '.join(f'{name!r}: ...' for name in names)}}}."
            )


def _contents(state: FitState, rows: bool) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """The fit, and the attachment of any rows."""
    call, source, predictor = state.call, state.source, state.predictor
    attached = rows and source.in_memory
    widest = source.searched if attached and source.searched else state.design
    constants = {name: value for name, value in widest.env.items() if name not in widest.env_columns}
    classes = {name: Given(own.__name__, own) for name, own in call.options.items() if isinstance(own, type)}
    implied = dict(state.method.defaults)
    if "link" in call.options and isinstance(state, RegressionState):
        implied["link"] = state.family.link.name
    out: dict[str, Any] = {
        "model": call.function.__name__,
        "printed": str(call),
        "options": {**call.options, **classes},
        "defaults": {name: value for name, value in implied.items() if call.options.get(name) is None},
        "weights": call.weights if isinstance(call.weights, str | None) else UnsavedWeights(),
        "env": {name: Given(name, value) if callable(value) else value for name, value in constants.items()},
        "design": design_fields(state.design, call.table.names),
        "tally": source.tally,
        "count": state.n,
        "weight_totals": source.totals,
        "family": state.family,
        "predictor": None if predictor.holds_rows else predictor,
        "statistics": _statistics(state, rows),
        "tuning": state.tuning,
        "selection": state.selection,
    }
    if not attached:
        return out | {"env_probe": probe_without_rows(state.design)}, None
    if source.searched:
        out["searched"] = design_fields(widest, call.table.names)
    if predictor.holds_rows:
        out["probe"] = predictor.probe(probed_rows(state.frame))
    if any(map(callable, state.design.env.values())):
        out["env_probe"] = probe_of_env(state.frame)
    arguments, attachment = _rows(state, widest)
    return out | arguments, attachment


def _rows(state: FitState, design: Design) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments that have a value for each row, and the rows and columns that the fit used.

    Of a subtracted column, that is nothing.
    """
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
    index = table.index[kept]

    def cut(name: str, values: pd.Series) -> Any:
        return column(values.iloc[kept], scale=name in design.scales)

    arguments: dict[str, Any] = {
        "names": table.names,
        "length": len(index),
        "env_columns": {name: cut(name, pd.Series(design.env[name])) for name in design.env_columns},
    }
    if weights is not None and not by_name:
        labelled = isinstance(call.weights, pd.Series)
        arguments["weights"] = pd.Series(weights[kept], index) if labelled else weights[kept]
    columns = {name: cut(name, table.raw(name)) for name in table.names}
    return arguments, {"index": index, "columns": columns, "used": among}


def _statistics(state: FitState, rows: bool) -> dict[str, Any]:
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
