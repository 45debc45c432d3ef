"""A frame of estimates that prints how they were made."""

from collections.abc import Sequence

import pandas as pd

from formulasmooth._formula.labels import label
from formulasmooth._report import html, text
from formulasmooth._report.blocks import Block, Notes, TableBlock, Text
from formulasmooth._report.numbers import degrees, p_values, together, zapped

MOST_ROWS = 200  # a longer table prints only its ends, so that the lines beneath stay in sight
ZAPPED_DIGITS = 7  # a value this many digits below its column's largest would only widen the column


class EstimateTable(pd.DataFrame):
    """A frame with a title above it, and facts and notes beneath. Frames derived from it are plain."""

    _metadata = ["_title", "_facts", "_remarks"]
    _title: str = ""
    _facts: Sequence[str] = ()
    _remarks: Sequence[str] = ()

    @classmethod
    def of(
        cls, frame: pd.DataFrame, title: str, facts: Sequence[str], notes: Sequence[str]
    ) -> "EstimateTable":
        table = cls(frame)
        table._title, table._facts, table._remarks = title, tuple(facts), tuple(notes)
        return table

    def _blocks(self) -> list[Block]:
        shown, facts = pd.DataFrame(self), list(self._facts)
        if len(self) > MOST_ROWS:
            shown = shown.iloc[[*range(MOST_ROWS // 2), *range(-MOST_ROWS // 2, 0)]]
            facts.insert(0, f"The middle {len(self) - MOST_ROWS:,} of {len(self):,} rows are not shown.")
        keys = [list(map(label, shown.index.get_level_values(i))) for i in range(shown.index.nlevels)]
        columns = [*keys, *(_cells(column) for _, column in shown.items())]
        headings = [str(name) for name in (*shown.index.names, *shown.columns)]
        table = TableBlock(self._title, headings, list(zip(*columns, strict=True)), [""] * len(shown))
        return [table, Text(facts), Notes(self._remarks)]

    def __repr__(self) -> str:
        return super().__repr__() if self.empty else text.render(self._blocks())

    def _repr_html_(self) -> str | None:
        return html.literal(super()._repr_html_() or "") if self.empty else html.render(self._blocks())


def _cells(column: pd.Series) -> list[str]:
    values = column.tolist()
    if column.dtype.kind != "f":
        return list(map(str, values))
    if column.name == "p_value":
        return p_values(values)
    if column.name == "df":
        return ["Inf" if value == float("inf") else degrees(value) for value in values]
    if column.name == "statistic":
        return [f"{value:.3f}".replace("nan", "NaN") for value in values]
    return together(zapped(values, ZAPPED_DIGITS))
