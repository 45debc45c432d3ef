"""A table of several models."""

from dataclasses import dataclass
from typing import cast

import pandas as pd

from formulasmooth._base.public import public
from formulasmooth._report import latex, text
from formulasmooth._report.blocks import TableBlock
from formulasmooth._report.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Summary):
    """Finished text in a column per model. Its one block is a table, whose title is the caption."""

    label: str | None = None

    @property
    def _table(self) -> TableBlock:
        return cast(TableBlock, self.blocks[0])

    @public
    def to_frame(self) -> pd.DataFrame:
        """The cells, as a frame of text."""
        return pd.DataFrame(list(self._table.cells), self._table.labels, self._table.headings)

    @public
    def to_text(self) -> str:
        # Padding after each number lines up the last digits, whatever stars or bracket follow them.
        head, *body = (
            [f" {' '.join(cell.split())}" + " " * (3 - len(cell) + len(cell.rstrip("*)]"))) for cell in row]
            for row in (self._table.headings, *self._table.cells)
        )
        labels = [" ".join(label.split()) for label in self._table.labels or ()]
        return text.render([self._table._replace(headings=head, cells=body, labels=labels)])

    @public
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        table = self._table
        return latex.render([table._replace(title="")], caption or table.title or None, label or self.label)
