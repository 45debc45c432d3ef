"""The parts of a summary. They hold finished text; the renderers only lay it out."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Text(NamedTuple):
    """Lines printed as they are."""

    lines: Sequence[str]
    title: str = ""


class TableBlock(NamedTuple):
    """Right-aligned cells under headings. A column whose heading is empty, as for stars, aligns left."""

    title: str
    headings: Sequence[str]
    cells: Sequence[Sequence[str]]  # by row
    labels: Sequence[str] | None = None  # without labels, the one row prints as an R vector does
    footer: Sequence[str] = ()
    printed: Sequence[str] = ()  # its lines as text, footer included, where R's layout is not the usual one
    rules: Sequence[int] = ()  # the rows that start a new part of the table

    def grid(self) -> list[Sequence[str]]:
        """The headings and then each row, with any label as its first cell."""
        if self.labels is None:
            return [self.headings, *self.cells]
        return [["", *self.headings], *([a, *row] for a, row in zip(self.labels, self.cells, strict=True))]


class Facts(NamedTuple):
    """Named values, one to a line."""

    pairs: Sequence[tuple[str, str]]
    title: str = ""


class Notes(NamedTuple):
    """Sentences for the reader, wrapped to fit."""

    sentences: Sequence[str]


Block: TypeAlias = Text | TableBlock | Facts | Notes
