"""The block of a summary that R does not print: hat values and influence."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Vector
from formulasmooth._report.numbers import counted, number

SHOWN = 3  # rows named on each line
TIE = 1e-10  # values this close, relatively, differ by rounding alone


class Leverage(NamedTuple):
    """What the block says about the rows."""

    cutoff: float  # twice the mean hat value
    count_above: int
    highest: Sequence[tuple[Any, float]]  # label and hat value
    most_influential: Sequence[tuple[Any, float]]  # label and Cook's distance


def largest(labels: Any, values: Vector, above: float = -np.inf) -> list[tuple[Any, float]]:
    """The labels and values of the top few, the earlier row first among equals."""
    rest = np.where(values > above, values, -np.inf)
    found = []
    for _ in range(min(SHOWN, len(rest))):
        top = float(rest[rest.argmax()])
        if top == -math.inf:
            break
        # Rounding must not decide the order of rows that are equal in theory.
        i = int((rest >= top * (1 - math.copysign(TIE, top))).argmax())
        # Iterating gives a MultiIndex's label in Python's numbers, and indexing in NumPy's.
        label = labels[i] if isinstance(labels, pd.RangeIndex) else next(iter(labels[i : i + 1]))
        found.append((label, float(values[i])))
        rest[i] = -np.inf
    return found


def leverage(labels: Any, hat: Vector, cooks: Vector, mean_hat: float) -> Leverage:
    cutoff = 2 * mean_hat * (1 + TIE)
    high = int(np.count_nonzero(hat > cutoff))
    return Leverage(cutoff, high, largest(labels, hat, cutoff), largest(labels, cooks))


def merge_leverage(parts: Sequence[Leverage]) -> Leverage:
    """The summary of several partitions together."""

    def top(found: list[tuple[Any, float]]) -> list[tuple[Any, float]]:
        return largest([label for label, _ in found], np.array([value for _, value in found]))

    highest = top([row for part in parts for row in part.highest])
    most_influential = top([row for part in parts for row in part.most_influential])
    return Leverage(parts[0].cutoff, sum(part.count_above for part in parts), highest, most_influential)


def _rows(found: Sequence[tuple[Any, float]]) -> str:
    return ", ".join(f"{label} ({number(value, 3)})" for label, value in found)


def hat_facts(hat_quartiles: Sequence[float], rows: Leverage) -> list[tuple[str, str]]:
    """A line each for the hat values and the rows of high leverage."""
    five = zip(("min", "1Q", "median", "3Q", "max"), hat_quartiles, strict=True)
    above = f"above {number(rows.cutoff, 3)} (twice the mean)"
    high = f"{counted(rows.count_above, 'row')} {above}: {_rows(rows.highest)}"
    return [
        ("Hat values", ", ".join(f"{name} {number(h, 3)}" for name, h in five)),
        ("High leverage", high if rows.highest else f"no row {above}"),
    ]


def influence_fact(rows: Leverage) -> tuple[str, str]:
    most = rows.most_influential
    return "Most influential", f"{_rows(most)} by Cook's distance" if most else "undefined"
