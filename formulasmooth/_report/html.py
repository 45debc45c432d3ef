"""A summary as HTML. It sets no colour of its own but translucent grey, so it suits light and dark pages."""

from collections.abc import Iterable, Sequence
from html import escape

from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock

# Styles are inline, because some notebook viewers strip style sheets.
_PAGE = "font-variant-numeric:tabular-nums;line-height:1.45;text-align:left"
_TABLE = (
    "border-collapse:collapse;border:0;margin:0;width:auto;color:inherit;font-size:inherit;table-layout:auto"
)
_CELL = "padding:.1em .9em .1em 0;border:0;background:none;vertical-align:top;font-weight:normal"
_RULE = "border-bottom:1px solid rgba(128,128,128,.6)"

# MathJax would typeset the text between two dollar signs. Versions 2 and 3 each skip one of these classes.
_CLASSES = "formulasmooth tex2jax_ignore mathjax_ignore"


def literal(markup: str, style: str = "") -> str:
    """The markup in an element whose text a notebook does not read as mathematics."""
    return f'<div class="{_CLASSES}" style="{style}">{markup}</div>'


def render(blocks: Iterable[Block]) -> str:
    """The blocks as one element, with all text escaped."""
    parts = "".join(f'<div style="margin:.8em 0">{part}</div>' for part in map(_block, blocks) if part)
    return literal(parts, _PAGE)


def _block(block: Block) -> str:
    if isinstance(block, Notes):
        return _lines([f"Note: {text}" for text in block.sentences], "font-style:italic;max-width:46em")
    title = _lines([block.title.removesuffix(":")], "font-weight:bold") if block.title else ""
    if isinstance(block, Facts):
        rows = (_cell("th", a, "left", "opacity:.75") + _cell("td", b, "left") for a, b in block.pairs)
        return title + _rows(rows)
    if isinstance(block, TableBlock):
        return title + _table(block) + _lines(block.footer, "opacity:.75;font-size:90%")
    return title + _lines(block.lines, "")


def _lines(lines: Sequence[str], style: str) -> str:
    return "".join(f'<div style="{style}">{escape(line)}</div>' for line in lines)


def _cell(tag: str, text: str, side: str, style: str = "") -> str:
    return f'<{tag} style="{_CELL};text-align:{side};{style}">{escape(text)}</{tag}>'


def _rows(rows: Iterable[str]) -> str:
    body = "".join(f'<tr style="background:none">{row}</tr>' for row in rows)
    return f'<table style="{_TABLE}">{body}</table>'


def _table(table: TableBlock) -> str:
    sides = ["right" if heading else "left" for heading in table.headings]

    def row(tag: str, label: str, texts: Sequence[str], style: str) -> str:
        first = "" if table.labels is None else _cell("th", label, "left", style)
        return first + "".join(_cell(tag, text, side, style) for text, side in zip(texts, sides, strict=True))

    rows = [row("th", "", table.headings, _RULE)]
    for below, (label, cells) in enumerate(zip(table.labels or [""], table.cells, strict=False), start=1):
        rule = f";{_RULE}" if below in table.rules else ""
        rows.append(row("td", label, cells, f"white-space:nowrap{rule}"))
    return _rows(rows)
