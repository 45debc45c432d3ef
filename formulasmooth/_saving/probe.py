"""A few numbers of a fit. If loading it does not give them again, something has changed."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from formulasmooth._base import Error, Matrix, held_warnings
from formulasmooth._formula import Design, DesignRows, ModelFrame, Table, numbers
from formulasmooth._saving.design import calls_in

PROBED_ROWS = 32
MADE_UP = (0.25, 1.0, 2.0, 7.0, 30.0, 200.0)  # positive and of several sizes, which most functions accept
# As a share of the numbers' range. Iterations and other machines' rounding differ by far less, and no printed
# digit differs by so little.
PROBE_TOLERANCE = 1e-6
ROUNDING = 1e-10  # as a share of their size, for numbers that hardly vary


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
