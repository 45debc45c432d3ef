"""A summary as Markdown, with pipe tables."""

import re
from collections.abc import Iterable
from html import escape

from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~#])", r"\\\1", escape(" ".join(text.split()), quote=False))


def render(blocks: Iterable[Block]) -> str:
    """The blocks, with an empty line between their paragraphs."""
    return "\n\n".join(paragraph for block in blocks for paragraph in _paragraphs(block) if paragraph)


def _paragraphs(block: Block) -> list[str]:
    if isinstance(block, Notes):
        return [f"*Note:* {_escape(text)}" for text in block.sentences]
    titles = [f"**{_escape(line)}**" for line in block.title.removesuffix(":").splitlines() if line.strip()]
    if isinstance(block, Facts):
        return [*titles, "\n".join(f"- {_escape(name)}: {_escape(value)}" for name, value in block.pairs)]
    if not isinstance(block, TableBlock):
        return [*titles, *map(_escape, block.lines)]
    head, *body = ([_escape(cell) for cell in row] for row in block.grid())
    rows = [head, ["---:" if heading else ":---" for heading in head], *body]
    return [*titles, "\n".join(f"| {' | '.join(row)} |" for row in rows), *map(_escape, block.footer)]
