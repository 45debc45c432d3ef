"""A frame of estimates that prints how they were made."""

import math
from typing import Any

import pandas as pd

from formulasmooth._formula.labels import label
from formulasmooth._report import text
from formulasmooth._report.anova_table import READABLE, AnovaTable
from formulasmooth._report.blocks import Block, Notes, TableBlock, Text
from formulasmooth._report.numbers import degrees, number, p_values, together, zapped

MOST_PRINTED = 200  # rows. A longer table prints only so many, so that the lines beneath stay in sight
KEY_DIGITS = 7  # as R prints a number by default
ZAPPED_DIGITS = 7  # a value this many digits below its column's largest would only widen the column


class EstimateTable(AnovaTable):
    """The first line of the heading is the title, and the others print beneath the table."""

    def _blocks(self, readable: bool = True) -> list[Block]:
        """An export, which is ``readable``, has every row."""
        shown, facts = pd.DataFrame(self), list(self._heading[1:])
        if len(self) > MOST_PRINTED and not readable:
            shown = shown.head(MOST_PRINTED)
            facts.insert(0, f"These are the first {MOST_PRINTED} of {len(self):,} rows.")
        keys = [list(map(_key, shown.index.get_level_values(i))) for i in range(shown.index.nlevels)]
        columns = [*keys, *(_cells(column) for _, column in shown.items())]
        headings = [str(name or "") for name in shown.index.names]
        headings += [READABLE.get(name, str(name)) if readable else str(name) for name in shown.columns]
        labels = [""] * len(shown)
        if readable:  # an export always has a column of labels, which has no heading
            name, labels = headings.pop(0), columns.pop(0)
            labels = labels if name in ("", "term", "contrast") else [f"{name} = {each}" for each in labels]
        table = TableBlock("".join(self._heading[:1]), headings, list(zip(*columns, strict=True)), labels)
        return [table, Text(facts), Notes(self._remarks)]

    def __repr__(self) -> str:
        return super().__repr__() if self.empty else text.render(self._blocks(readable=False))


def _key(value: Any) -> str:
    """A level, or a number such as a column's mean, as text."""
    return number(value, KEY_DIGITS) if isinstance(value, float) and not value.is_integer() else label(value)


def _cells(column: pd.Series) -> list[str]:
    values = column.tolist()
    if column.dtype.kind != "f":
        return list(map(str, values))
    if column.name == "p_value":
        return p_values(values)
    if column.name == "df":
        return ["Inf" if value == math.inf else degrees(value) for value in values]
    if column.name == "statistic":
        return [f"{value:.3f}".replace("nan", "NaN") for value in values]
    return together(zapped(values, ZAPPED_DIGITS))
