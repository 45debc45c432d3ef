"""A table of several models, in each format that pandas writes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from html import escape

import pandas as pd

from formulasmooth._base.errors import import_extra
from formulasmooth._report.html import literal

_LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a row's closing \\, a bare [ or * would be read as part of that command
    "*": "{*}",
}


def _for_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def _for_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", escape(text, quote=False))


@dataclass(frozen=True, repr=False, eq=False)
class SideBySide:
    """Finished text in a column per model. It prints as text, and renders as HTML in a notebook."""

    _cells: pd.DataFrame
    _notes: tuple[str, ...]

    def _escaped(self, safe: Callable[[str], str]) -> pd.DataFrame:
        def one_line(text: str) -> str:
            return safe(re.sub(r"[\r\n\t]", " ", text))

        return self._cells.map(one_line).rename(index=one_line, columns=one_line)

    def to_frame(self) -> pd.DataFrame:
        """The cells, as a frame of text."""
        return self._cells.copy()

    def to_text(self) -> str:
        """The table as plain text."""
        # Padding after each number lines up the last digits, whatever stars or bracket follow them.
        cells = self._escaped(str).map(lambda text: text + " " * (3 - len(text) + len(text.rstrip("*)"))))
        with pd.option_context("display.max_colwidth", None):
            lines = cells.rename(columns=lambda name: f"{name}   ").to_string().splitlines()
        return "\n".join([*(line.rstrip() for line in lines), "---", *self._notes])

    def to_html(self) -> str:
        """The table as HTML."""
        table = self._escaped(str).to_html(border=0, sparsify=False)
        return literal("\n".join([table, *(f"<p>{escape(note)}</p>" for note in self._notes)]))

    def to_markdown(self) -> str:
        """The table as Markdown. It needs the ``tables`` extra."""
        import_extra("tabulate", "tables")
        sides = ["left", *["right"] * self._cells.shape[1]]
        table = self._escaped(_for_markdown).to_markdown(disable_numparse=True, colalign=sides)
        return "\n\n".join([table, *map(_for_markdown, self._notes)])

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular`` for the booktabs package. It needs the ``tables`` extra."""
        import_extra("jinja2", "tables")
        count = self._cells.shape[1]
        table = self._escaped(_for_latex).to_latex(escape=False, column_format="l" + "r" * count)
        notes = "".join(
            f"\\multicolumn{{{count + 1}}}{{l}}{{\\footnotesize {_for_latex(note)}}} \\\\\n"
            for note in self._notes
        )
        return table.replace("\\end{tabular}", notes + "\\end{tabular}")

    __repr__ = to_text
    _repr_html_ = to_html
