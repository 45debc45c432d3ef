"""``Surv``, the response of a survival model. Its value has three columns: two times and a status.

The name of the first column tells the kinds of response apart.

======== =============================== ===========================================================
"origin" zero, and the time              0 if censored, and otherwise the number of the cause
"start"  the times of entry and of exit  the same
"left"   the two ends of an interval     RIGHT, EXACT, LEFT or INTERVAL. An open end repeats the other
======== =============================== ===========================================================
"""

from functools import partial
from typing import Any

import numpy as np

from formulasmooth._base import Error, Vector, listing, one_of
from formulasmooth._formula.functions.operators import Transform, column
from formulasmooth._formula.sample import Sample
from formulasmooth._formula.values import Basis, Factor, as_factor, describe, label, vector

RIGHT, EXACT, LEFT, INTERVAL = range(4)  # how a time is censored, in R's codes
ORIGIN, START, ENDS = "origin", "start", "left"
WRITE_EVENT = 'Say which value is the event, as in Surv(time, status == "dead") or Surv(time, status == 2).'


def surv(time: Any, time2: Any = None, event: Any = None, type: Any = None) -> Transform:
    """R: ``Surv``. The coding of the status is learnt, so that a few rows are read as all were."""
    given = [column(each) for each in (time, time2, event) if each is not None]
    allowed = {1: ("right",), 2: ("right", "left", "interval2"), 3: ("counting",)}[len(given)]
    kind = one_of(f"With {len(given)} columns, type", type, (None, *allowed)) or allowed[0]
    has_status = len(given) > 1 and kind != "interval2"
    return partial(survival_times, kind, _coding(given[-1], kind) if has_status else ())


def _coding(status: Sample, kind: str) -> tuple[Any, ...]:
    """The value that means censoring, and then that of each kind of event."""
    value = status.value
    if isinstance(value, Factor) and value.kind == "logical":
        return value.levels
    if isinstance(value, Factor):
        if value.kind == "text" or len(value.levels) < 2 or kind == "left":
            raise Error(
                f"The status is {describe(value)}, with the values {listing(status.levels())}. {WRITE_EVENT} "
                "For competing risks, give a factor whose first level is censoring."
            )
        return value.levels
    found = set(status.distinct().tolist())
    for coding in (0, 1), (1, 2):
        if found <= set(coding):
            return coding
    values = listing([label(each) for each in sorted(found)])
    raise Error(f"A status is 0 and 1, 1 and 2, or a logical, but this one holds {values}. {WRITE_EVENT}")


def survival_times(kind: str, coding: tuple[Any, ...], *columns: Any) -> Basis:
    out = np.zeros((len(first := vector(columns[0])), 3), order="F")
    if kind == "interval2":
        left, right = first, vector(columns[1])
        has_left, has_right = np.isfinite(left), np.isfinite(right)
        out[:, 0], out[:, 1] = np.where(has_left, left, right), np.where(has_right, right, left)
        cases = [~has_left & ~has_right, ~has_left, ~has_right, left == right]
        out[:, 2] = np.select(cases, [np.nan, LEFT, RIGHT, EXACT], INTERVAL)
        return Basis(out, (ENDS, "right", "status"))
    out[:, 1], out[:, 2] = first, _status(columns[-1], coding) if coding else EXACT
    if kind == "counting":
        out[:, 0], out[:, 1] = first, vector(columns[1])
        return Basis(out, (START, "stop", "status"))
    if kind == "left":
        out[:, 0], out[out[:, 2] == 0, 2] = first, LEFT
    return Basis(out, (ENDS if kind == "left" else ORIGIN, "time", "status"))


def _status(value: Any, coding: tuple[Any, ...]) -> Vector:
    """Each row's position in the coding, or NaN."""
    if isinstance(value, np.ndarray) and coding in ((0, 1), (1, 2)):
        codes = value - coding[0]
        if ((codes == 0) | (codes == 1) | np.isnan(codes)).all():
            return codes
    codes = as_factor(value).codes_in(tuple(map(label, coding)), "The status")
    return np.where(codes < 0, np.nan, codes)
