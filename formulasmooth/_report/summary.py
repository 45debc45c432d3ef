"""The summary object, and the tables that many summaries share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Vector, sorted_quartiles
from formulasmooth._base.public import public
from formulasmooth._report import html, latex, markdown, text
from formulasmooth._report.blocks import Block, TableBlock
from formulasmooth._report.numbers import DIGITS, STARS, STARS_LEGEND, p_values, stars, together, zapped

QUARTILE_NAMES = ("Min", "1Q", "Median", "3Q", "Max")


@dataclass(frozen=True, repr=False, eq=False)
class Summary:
    """A model's summary. It prints as text, renders as HTML in a notebook, and exports for a report."""

    blocks: Sequence[Block]

    @public
    def to_text(self) -> str:
        """The text that ``print`` shows."""
        return text.render(self.blocks)

    @public
    def to_html(self) -> str:
        """One HTML element, with inline styles."""
        return html.render(self.blocks)

    @public
    def to_markdown(self) -> str:
        """Markdown with pipe tables, as Quarto, Pandoc and GitHub read it."""
        return markdown.render(self.blocks)

    @public
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        """LaTeX for the booktabs package. With a caption or a label, it is a floating table."""
        return latex.render(self.blocks, caption, label)

    def __repr__(self) -> str:
        return self.to_text()

    _repr_html_ = to_html


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide(Summary):
    """Finished text in a column per model. Its one block is a table, whose title is the caption."""

    blocks: Sequence[TableBlock]
    label: str | None = None

    @public
    def to_frame(self) -> pd.DataFrame:
        """The cells, as a frame of text."""
        [table] = self.blocks
        return pd.DataFrame(list(table.cells), table.labels, table.headings)

    @public
    def to_text(self) -> str:
        [table] = self.blocks
        # Padding after each number lines up the last digits, whatever stars or bracket follow them.
        head, *body = (
            [f" {' '.join(cell.split())}" + " " * (3 - len(cell) + len(cell.rstrip("*)]"))) for cell in row]
            for row in (table.headings, *table.cells)
        )
        labels = [" ".join(label.split()) for label in table.labels or ()]
        return text.render([table._replace(headings=head, cells=body, labels=labels)])

    @public
    def to_latex(self, *, caption: str | None = None, label: str | None = None) -> str:
        [table] = self.blocks
        return latex.render([table._replace(title="")], caption or table.title or None, label or self.label)


def quartiles(values: Vector) -> list[float]:
    """The least value, the quartiles and the greatest. R: ``quantile``."""
    # The sort is vectorised, and so quicker than np.quantile's selection at every size.
    return sorted_quartiles(np.sort(values))


def quartile_table(title: str, five: Sequence[float]) -> TableBlock:
    """Quartiles as R shows those of residuals."""
    return TableBlock(title, QUARTILE_NAMES, [together(zapped(five, DIGITS + 1))])


def with_stars(table: TableBlock, p: Sequence[float]) -> TableBlock:
    """The table with R's significance codes, if any p-value earns one."""
    if not any(value < STARS[-1][0] for value in p):
        return table
    cells = [[*row, stars(value)] for row, value in zip(table.cells, p, strict=True)]
    return table._replace(headings=[*table.headings, ""], cells=cells, footer=[STARS_LEGEND, *table.footer])


def coefficient_table(names: Sequence[str], columns: Matrix, df: float, title: str) -> TableBlock:
    """Estimates, errors, statistics and p-values, rounded as in R. A NaN estimate is an aliased column."""
    count, letter = len(names), "z" if math.isinf(df) else "t"
    pair, tests, p = columns[:2].ravel().tolist(), columns[2].tolist(), columns[3].tolist()
    smallest = min((abs(value) for value in pair if value and math.isfinite(value)), default=1.0)
    places = max(1, DIGITS - 1 - math.floor(math.log10(smallest)))
    shown = together(round(value, places) for value in pair)
    width = max(map(len, shown), default=0)
    shown = [text.rjust(width) for text in shown] + together(round(t, DIGITS - 1) for t in tests)
    shown += p_values(p)
    aliased = [math.isnan(value) for value in pair[:count]]
    cells = [["NA"] * 4 if aliased[i] else shown[i::count] for i in range(count)]
    if any(aliased):
        title += f" ({sum(aliased)} not defined because of singularities)"
    headings = ["Estimate", "Std. Error", f"{letter} value", f"Pr(>|{letter}|)"]
    return with_stars(TableBlock(title, headings, cells, names), p)


def with_one_legend(tables: Sequence[TableBlock]) -> list[TableBlock]:
    """Tables of coefficients, of which only the last that has stars explains them."""
    last = max((i for i, table in enumerate(tables) if table.footer), default=0)
    return [each if i == last else each._replace(footer=[]) for i, each in enumerate(tables)]
