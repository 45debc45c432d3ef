"""A summary as LaTeX. Its tables need the booktabs package."""

import re
from collections.abc import Iterable, Sequence

from formulasmooth._base import Error
from formulasmooth._report.blocks import Block, Facts, Notes, TableBlock
from formulasmooth._report.latex_text import escape


def check_label(label: str | None) -> None:
    """A label is a key, and so cannot be escaped."""
    if label is not None and not re.fullmatch(r"[\w:.-]+", str(label)):
        raise Error(f"label={label!r} must hold only letters, digits and : . _ -, as in 'tab:models'.")


def render(blocks: Iterable[Block], caption: str | None = None, label: str | None = None) -> str:
    """The blocks as paragraphs and tables. With a caption or a label, they go in a floating table."""
    body = "\n\n\\medskip\n".join(filter(None, map(_block, blocks)))
    if caption is None and label is None:
        return f"{body}\n"
    check_label(label)
    head = f"\\caption{{{escape(str(caption or ''))}}}" + (f"\\label{{{label}}}" if label else "")
    return f"\\begin{{table}}[htbp]\n\\centering\n{head}\n{body}\n\\end{{table}}\n"


def _block(block: Block) -> str:
    if isinstance(block, Notes):
        return _lines([f"Note: {text}" for text in block.sentences], r"\footnotesize ")
    parts = [_lines(block.title.removesuffix(":").splitlines(), r"\bfseries ")]
    if isinstance(block, TableBlock):
        parts += [_table(block), _lines(block.footer, r"\footnotesize ")]
    else:
        lines = [f"{a}: {b}" for a, b in block.pairs] if isinstance(block, Facts) else block.lines
        parts.append(_lines(lines))
    return "\n".join(filter(None, parts))


def _lines(lines: Sequence[str], style: str = "") -> str:
    return "\n".join(f"{{\\noindent {style}{escape(line)}\\par}}" for line in lines if line)


def _table(table: TableBlock) -> str:
    head, *body = (" & ".join(map(escape, row)) + r" \\" for row in table.grid())
    for position in sorted(table.rules, reverse=True):
        body.insert(position, r"\midrule")
    sides = "".join("r" if heading else "l" for heading in table.grid()[0])
    start = rf"\noindent\begin{{tabular}}{{{sides}}}"
    end = r"\end{tabular}\par\smallskip"
    return "\n".join([start, r"\toprule", head, r"\midrule", *body, r"\bottomrule", end])
