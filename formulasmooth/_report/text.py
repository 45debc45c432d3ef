"""A summary as plain text."""

import textwrap
from collections.abc import Iterable, Sequence

from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock

WIDTH = 80
WIDEST_TABLE = 110  # a table may pass the width of text, as most terminals and notebooks show this much


def render(blocks: Iterable[Block]) -> str:
    """The blocks, with an empty line between them."""
    paragraphs = ("\n".join(line.rstrip() for line in _lines(block)) for block in blocks)
    return "\n\n".join(filter(None, paragraphs))


def _lines(block: Block) -> list[str]:
    if isinstance(block, Notes):
        wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent="  ")
        return [line for sentence in block.sentences for line in wrapper.wrap(f"Note: {sentence}")]
    title = [block.title] if block.title else []
    if isinstance(block, Facts):
        width = max((len(name) for name, _ in block.pairs), default=0) + 1
        return title + [f"{name + ':':<{width}} {value}" for name, value in block.pairs]
    if isinstance(block, TableBlock):
        if block.printed:
            return [*title, *block.printed]
        body = _vector(block.headings, block.cells[0]) if block.labels is None else _grid(block)
        return title + body + (["---", *block.footer] if block.footer else [])
    return [*title, *block.lines]


def _vector(names: Sequence[str], values: Sequence[str]) -> list[str]:
    width = max(map(len, [*names, *values]))
    across = max(1, WIDTH // (width + 1))
    lines = (row[start : start + across] for start in range(0, len(names), across) for row in (names, values))
    return [" ".join(text.rjust(width) for text in line) for line in lines]


def _grid(table: TableBlock) -> list[str]:
    columns = []
    for texts in zip(*table.grid(), strict=True):
        width, align = max(map(len, texts)), str.rjust if texts[0] else str.ljust
        columns.append([align(text, width) for text in texts])
    # As in R, the columns of a wide table continue below, beside the labels again.
    panels, used = [[columns[0]]], 0
    for column in columns[1:]:
        used += len(column[0]) + 1
        if used > max(WIDEST_TABLE - len(columns[0][0]), WIDTH // 2) and column[0].strip() and panels[-1][1:]:
            panels, used = [*panels, [columns[0]]], len(column[0]) + 1
        panels[-1].append(column)
    return [" ".join(row) for panel in panels for row in zip(*panel, strict=True)]
