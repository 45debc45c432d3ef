"""A summary as Markdown, with pipe tables."""

import html
import re
from collections.abc import Iterable

from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock

# What Pandoc, Quarto or GitHub would read as markup. A backslash before it makes it text in all three.
_MARKUP = re.compile(
    r"""[\\`*_\[\]{}|$~#^@'"]
    | :(?=[\w+-]+:|//)  # an emoji, or a link
    | (?<=www)\.
    | (?<=-)- | (?<=\.)\.  # a dash, or an ellipsis
    """,
    re.VERBOSE,
)
# At the start of a line, the last character of each of these would begin a list, a title or a caption.
_OPENING = re.compile(r"^(\(?(?:\d+|[^\W\d]|[ivxlcdmIVXLCDM]+)(?=[.)](?: |$))|[Tt]able(?=:)|(?=[-+:%]))")


def escape(text: str) -> str:
    """The text on one line, for a cell or the inside of a line."""
    return _MARKUP.sub(r"\\\g<0>", html.escape(" ".join(text.split()), quote=False))


def _line(text: str) -> str:
    return _OPENING.sub(r"\1\\", escape(text))


def render(blocks: Iterable[Block]) -> str:
    """The blocks, with an empty line between their paragraphs."""
    return "\n\n".join(paragraph for block in blocks for paragraph in _paragraphs(block) if paragraph)


def _paragraphs(block: Block) -> list[str]:
    if isinstance(block, Notes):
        return [f"*Note:* {escape(text)}" for text in block.sentences]
    titles = [f"**{escape(line)}**" for line in block.title.removesuffix(":").splitlines() if line.strip()]
    if isinstance(block, Facts):
        return [*titles, "\n".join("- " + _line(f"{name}: {value}") for name, value in block.pairs)]
    if not isinstance(block, TableBlock):
        return [*titles, *map(_line, block.lines)]
    head, *body = ([escape(cell) for cell in row] for row in block.grid())
    rows = [head, ["---:" if heading else ":---" for heading in head], *body]
    return [*titles, "\n".join(f"| {' | '.join(row)} |" for row in rows), *map(_line, block.footer)]
