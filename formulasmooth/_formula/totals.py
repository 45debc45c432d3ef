"""Catches a spreadsheet's row of totals, which a model would take for one very influential observation.

A quick screen of the model's own columns finds rows that are near a sum of other rows. Only such a row is
then examined in every column of the data.
"""

import math
import re
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, listing
from formulasmooth._formula.columns import Column, read_column
from formulasmooth._formula.table import Table
from formulasmooth._formula.values import Factor

_EDGE = 100  # the rows at each end of long data that are screened
_SHARE = 0.1  # of the absolute values in those rows, that one must hold before a long column is added up
_SAMPLED = 20  # the values whose digits show how a column was rounded
_NEAR = 0.05  # rounding moves a total by less than this share of it
_SINGLE_PRECISION = 1e-6  # the relative error of a sum of float32 values
_DOUBLING = 0.15  # in a series that doubles, each value is within this share of the sum of the smaller ones
_CHANCE = 1e-5  # a row with no label is a total if an ordinary row would agree as well less often than this
_LABELLED_CHANCE = 1e-2  # the same with a label, which may also name a category, as "total hip" does
_FEWEST = 3  # rows that a total with no label must add up
_OTHER_COLUMNS = 100  # a row is this much less likely to be a total if some of its numbers are not sums
_LABEL = re.compile(
    r"\b(?:(?:sub|grand)?tota+l(?:s|es?|t|i)?|totaux|sum(?:me|a|ma)?|somme|(?:ins)?gesamt\w*|итого|всего)\b"
    r"|合计|总计|小计|合計|総計|小計|합계|Σ",
    re.IGNORECASE,
)


class _Suspect(NamedTuple):
    """A row, and the rows of which it may be the sum."""

    row: int
    summed: Positions
    needs_label: bool


def refuse_totals(table: Table, columns: Mapping[str, Vector], used: Positions | None) -> None:
    """Refuse a row that holds the sums of other rows, if it is among those ``used``. None is all rows.

    ``columns`` are the numeric columns that the model reads.
    """
    if not columns or len(table) < _FEWEST:
        return
    with np.errstate(all="ignore"):
        for at, suspect in _screen(values := list(columns.values())):
            if not (names := _summed_columns(table, suspect, values[at], columns)):
                continue
            rows = _with_later_totals(values[at], suspect)
            if used is None or np.isin(rows, used).any():
                raise Error(_message(table, suspect, names, rows))


def _screen(columns: Sequence[Vector]) -> Iterator[tuple[int, _Suspect]]:
    """The rows that are, in some column, near the sum of those above them or of all the others."""
    n = len(columns[0])
    long = n > 2 * _EDGE
    screened = [np.concatenate([each[:_EDGE], each[-_EDGE:]]) for each in columns] if long else columns
    x: Matrix = np.array(screened)
    x[x != x] = 0
    size, running = np.abs(x), x.cumsum(axis=1)
    if long:
        for at in np.flatnonzero(size.max(axis=1) > _SHARE * size.sum(axis=1)).tolist():
            running[at, _EDGE:] += np.nansum(columns[at][_EDGE:-_EDGE])
    # A total is larger than what it adds up, unless signs cancel, and then it has little influence.
    twice, near, largest = 2 * x, _NEAR * size, np.maximum.accumulate(size, axis=1)
    is_larger = size[:, 2:] > (1 + _SINGLE_PRECISION) * largest[:, 1:-1]
    of_above = (np.abs(running - twice) < near)[:, 2:] & is_larger
    of_others = (np.abs(running[:, -1:] - twice) < near) & (size == largest[:, -1:])
    of_others[:, -1] |= (size[:, -1] > largest[:, -2]) & (twice[:, -1] > running[:, -1])
    if not (of_above.any() or of_others.any()):
        return
    every = np.arange(n)
    rows = np.r_[:_EDGE, n - _EDGE : n] if long else every
    for place in np.flatnonzero(of_above.any(axis=0)):
        row = int(rows[place + 2])
        yield int(of_above[:, place].argmax()), _Suspect(row, every[:row], row < _FEWEST)
    for place in np.flatnonzero(of_others.any(axis=0)):
        row = int(rows[place])
        yield int(of_others[:, place].argmax()), _Suspect(row, np.delete(every, row), row > 0 or n <= _FEWEST)


def _summed_columns(table: Table, suspect: _Suspect, screened: Vector, numeric: Container[str]) -> list[str]:
    """The columns in which the row holds the sum, or none if that may be chance."""
    row, summed = suspect.row, suspect.summed
    agrees = _chance(screened[row], screened[summed]) is not None
    last = row == len(table) - 1
    if not (agrees or last):
        return []
    labelled = any(map(_LABEL.search, _texts(table, row, numeric)))
    # Counts that keep growing pass the sum of the earlier ones on their way.
    growing = (np.abs(screened[row + 1 : row + 2]) > (1 + _NEAR) * abs(screened[row])).any()
    if not labelled and (suspect.needs_label or growing or not agrees):
        return []
    names, chances, others = [], {}, 0
    for name, values in _columns(table):
        if not isinstance(values, np.ndarray) or not math.isfinite(total := values[row]):
            continue
        chance = _chance(total, parts := values[summed])
        # Rows may have been filtered out since a labelled total was computed.
        if chance is not None or (labelled and last and abs(total) >= abs(np.nansum(parts)) > 0):
            names.append(name)
        if chance is None:
            others += 1
        else:  # a column in other units repeats the evidence of the first
            chances[np.round(np.abs(parts[:_EDGE] / total), 3).tobytes()] = chance
    penalty = _OTHER_COLUMNS * math.comb(len(chances) + others, others) if others else 1
    surprise = sum(-math.log(chance) for chance in chances.values()) + math.log(len(summed))
    needed = math.log(penalty) - math.log(_LABELLED_CHANCE if labelled else _CHANCE)
    return names if (labelled and last) or surprise > needed else []


def _chance(total: float, parts: Vector) -> float | None:
    """Roughly how often an ordinary value is this near the sum. None if rounding cannot explain the gap.

    Under a Pareto tail of index 1, which is as heavy as real data's, a value has the density
    ``largest / total**2``. That is multiplied by the width of the gap and the spacing of the values.
    """
    parts = parts[np.isfinite(parts) & (parts != 0)]
    if not len(parts):
        return None if total else 1.0
    gap, largest = abs(total - parts.sum()), np.abs(parts).max()
    unit = min(map(_last_digit, parts[:: 1 + len(parts) // _SAMPLED].tolist()))
    rounding = _last_digit(total) / 2 + unit * math.sqrt(len(parts))
    if gap > min(rounding, _NEAR * abs(total)) + _SINGLE_PRECISION * max(abs(total), largest):
        return None
    if not total or _doubles(np.append(parts, total)):
        return 1.0
    size = max(abs(total), largest)
    return float(np.clip((2 * gap + _spacing(parts, unit)) / size * (largest / size), math.ulp(1), 1))


def _spacing(values: Vector, unit: float) -> float:
    """The step of the grid that the values lie on, as 50 for doses of 50, 100 and 250.

    Values with many digits may still lie on one, as thirds do, and their least difference is then used.
    """
    if np.abs(values).max() < unit / _SINGLE_PRECISION:
        return unit * float(np.gcd.reduce(np.round(values / unit).astype(np.int64)))
    return float(np.diff(np.unique(np.append(values, 0))).min())


def _last_digit(value: float) -> float:
    """The place of a number's last digit that is not zero, such as 0.1 for 2.5 and 100 for 1200."""
    return 10.0 ** int(Decimal(f"{value:.15g}").normalize().as_tuple().exponent) if value else math.inf


def _doubles(values: Vector) -> bool:
    """Whether the largest values each equal the sum of the smaller ones, as in 1, 1, 2, 4, 8."""
    ordered = np.sort(np.abs(values))
    return bool((np.abs(ordered.cumsum() - 2 * ordered) <= _DOUBLING * ordered)[-3:].all())


def _columns(table: Table, skipped: Container[str] = ()) -> Iterator[tuple[str, Column]]:
    """The columns that can be read. The model may use none of the others."""
    for name in (name for name in table.names if name not in skipped):
        with suppress(Error):
            yield name, read_column(table.raw(name), name)


def _texts(table: Table, row: int, numeric: Container[str] = ()) -> list[str]:
    """The row's label and its cells of text. Columns that are known to be ``numeric`` are not read."""
    cells = (cell for _, cell in _columns(table.take(np.array([row])), numeric) if isinstance(cell, Factor))
    return [str(table.index[row]), *(str(cell.levels[cell.codes[0]]) for cell in cells if cell.codes[0] >= 0)]


def _with_later_totals(column: Vector, first: _Suspect) -> list[int]:
    """The row and, if it is a subtotal, each later row that adds up those since the last or all of them."""
    rows, since, count, overall = [first.row], 0.0, 0, float(column[first.row])
    if len(first.summed) > first.row:
        return rows
    tolerance = _SINGLE_PRECISION + 4 * abs(np.nansum(column[first.summed]) / overall - 1)
    for row, value in enumerate(column[first.row + 1 :].tolist(), first.row + 1):
        if math.isclose(value, since if count else overall, rel_tol=tolerance) and value:
            rows.append(row)
            overall, since, count = overall + since, 0.0, 0
        elif not math.isnan(value):
            since, count = since + value, count + 1
    return rows


def _message(table: Table, suspect: _Suspect, names: list[str], rows: list[int]) -> str:
    row = suspect.row
    label = next((f" ({text!r})" for text in _texts(table, row)[1:] if _LABEL.search(text)), "")
    which = "rows above it" if len(suspect.summed) == row else "other rows"
    values = listing([f"{name} = {float(table.raw(name).iloc[row]):.10g}" for name in names])
    later = f" Later rows hold totals too: {listing(table.index[rows[1:]])}." if rows[1:] else ""
    labels = table.index[rows].tolist()
    plain = table.index.is_unique and all(isinstance(each, int | str) for each in labels)
    drop = f"data.drop(index={labels})" if plain else f"data.reset_index().drop(index={rows})"
    return (
        f"Row {table.index[row]}{label} is a row of totals: it holds the sums of the {which} ({values}), "
        f"and would outweigh them all in the fit.{later}\nDrop it with {drop}. If it is a real observation, "
        "move it to the middle of the data, with no label such as 'Total'."
    )
