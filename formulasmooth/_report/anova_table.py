"""Frames of results that print whole, with R's digits, and export for a report."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like, is_number, is_scalar

from formulasmooth._formula import label
from formulasmooth._report import html, latex, markdown, text
from formulasmooth._report.blocks import Block, Notes, TableBlock, Text
from formulasmooth._report.numbers import degrees, number, p_values, together, zapped
from formulasmooth._report.summary import with_stars

Lines = Sequence[str]
DIGITS = 5  # as in R's print.anova
TITLES = {
    "df_residual": "Res.Df",
    "rss": "RSS",
    "df": "Df",
    "sum_sq": "Sum of Sq",
    "mean_sq": "Mean Sq",
    "deviance": "Deviance",
    "residual_deviance": "Resid. Dev",
    "aic": "AIC",
    "f": "F",
    "chisq": "Chisq",
    "p_value": "Pr(>F)",
}
# For a report, the headings of columns that print under their own names.
READABLE = {
    "estimate": "Estimate", "std_error": "Std. error", "statistic": "Statistic", "p_value": "p-value",
    "lower": "Lower", "upper": "Upper", "df": "df", "nobs": "Rows", "df_residual": "Residual df",
    "sigma": "Sigma", "rss": "RSS", "r_squared": "R-squared", "adj_r_squared": "Adj. R-squared", "f": "F",
    "f_statistic": "F", "loocv": "LOOCV", "gcv": "GCV", "aic": "AIC", "bic": "BIC", "deviance": "Deviance",
    "log_likelihood": "Log-likelihood", "ref_df": "Ref. df", "den_df": "Den. df",
}  # fmt: skip
MOST_ROWS, FIRST_ROWS = 1000, 20  # a longer table has a row per observation, and nobody reads it whole
_STATISTICS = ("F", "F value", "Chisq", "Statistic")
MOST_PRINTED = 200  # rows of estimates; with more, the lines beneath them would be out of sight
KEY_DIGITS = 7  # as R prints a number by default
ZAPPED_DIGITS = 7  # a value this many digits below its column's largest would only widen the column
# Left to itself, pandas writes a small p-value as 0.000000, and needs the multirow package for a MultiIndex.
_LATEX_DEFAULTS: dict[str, Any] = {"float_format": "%.7g", "na_rep": "", "multirow": False}
_DOUBLED_BRACES = str.maketrans({"{": "{{", "}": "}}"})
_MARKDOWN_FORMATS = ("pipe", "github")  # of tabulate, which also writes other languages


class AnovaTable(pd.DataFrame):
    """A frame with a heading and R's column titles. Whatever is derived from it is a plain frame."""

    _metadata = ["_heading", "_titles", "_remarks"]
    _heading: Lines = ()
    _titles: Mapping[str, str] = TITLES
    _remarks: Lines = ()

    @classmethod
    def of(
        cls, frame: pd.DataFrame, heading: Lines, notes: Lines = (), titles: Mapping[str, str] | None = None
    ) -> "AnovaTable":
        """The frame, printing under ``heading`` (a title, then other lines) and above ``notes``.

        ``titles`` replaces some of ``TITLES``, the printed names of the columns.
        """
        table = cls(frame)
        table._heading = tuple(heading.split("\n") if isinstance(heading, str) else heading)
        table._titles, table._remarks = {**TITLES, **(titles or {})}, tuple(notes)
        return table

    def labelled_parts(self) -> tuple[pd.DataFrame, Lines, Lines, Mapping[str, str]]:
        """The arguments that ``of`` was given."""
        return pd.DataFrame(self), self._heading, self._remarks, self._titles

    def __deepcopy__(self, memo: Any = None) -> "AnovaTable":
        """A copy that keeps the heading, and shares nothing that can be edited."""
        frame = self.copy().set_axis(self.index.copy()).set_axis(self.columns.copy(deep=True), axis=1)
        table = type(self)(frame)
        for name in self._metadata:
            setattr(table, name, getattr(self, name))
        return table

    def _blocks(self, readable: bool = True) -> list[Block]:
        """The heading, the table and the notes. An export, which is ``readable``, has every row.

        A table with no heading is plain, and leaves out a column with no value.
        """
        shown, notes, plain = pd.DataFrame(self), list(self._remarks), not self._heading
        if plain and shown.notna().any(axis=None):
            shown = shown.dropna(axis=1, how="all")
        if len(shown) > MOST_ROWS and not readable:
            shown = shown.head(FIRST_ROWS)
            notes.insert(0, f"These are the first {FIRST_ROWS} of {len(self):,} rows.")
        names = {**(READABLE if readable else {}), **({} if plain else self._titles)}
        space = " " if readable else "_"
        titles = [names.get(name, _label(name).replace("_", space)) for name in shown.columns]
        columns = [_cells(own, title, plain) for (_, own), title in zip(shown.items(), titles, strict=True)]
        numbered = plain and shown.index.name and shown.index.dtype.kind in "iuf"
        labels = [f"{shown.index.name} = {each}" if numbered else _label(each) for each in shown.index]
        table = TableBlock("", titles, list(zip(*columns, strict=True)), labels)
        if shown.columns[-1] == "p_value":
            table = with_stars(table, shown.iloc[:, -1].tolist())
        heading = Text([line for line in self._heading[1:] if line], "".join(self._heading[:1]))
        return [heading, table, Notes(notes)]

    def __repr__(self) -> str:
        if self.empty:
            return "\n".join([*self._heading, "It has no terms."]) if self._heading else super().__repr__()
        return "\n".join([*self._heading, text.render(self._blocks(readable=False)[1:])])

    def _repr_html_(self) -> str | None:
        if self.empty:
            return html.literal(super()._repr_html_() or "")
        return html.render(self._blocks(readable=False))

    def to_html(self, *args: Any, **options: Any) -> Any:
        """HTML with readable headings and p-values. Given any argument, this is pandas's method."""
        if args or options or self.empty:
            return super().to_html(*args, **options)
        return html.render(self._blocks())

    def to_markdown(self, *args: Any, **options: Any) -> Any:
        """Markdown with readable headings and p-values. Given any argument, this is pandas's method."""
        if not (args or options or self.empty):
            return markdown.render(self._blocks())
        if options.get("tablefmt", "pipe") not in _MARKDOWN_FORMATS:
            return pd.DataFrame(self).to_markdown(*args, **options)
        escape = _on_text(markdown.escape)
        if is_list_like(options.get("headers")):
            options["headers"] = list(map(escape, options["headers"]))
        frame = _escaped(self, escape)
        if frame.index.nlevels > 1:  # tabulate would show each label as Python writes a tuple
            frame.index = pd.Index([", ".join(map(str, labels)) for labels in frame.index])
        return frame.to_markdown(*args, **options)

    def to_latex(self, *args: Any, **options: Any) -> Any:
        """LaTeX for the booktabs package. Given any argument but ``caption`` or ``label``, it is pandas's."""
        if not (args or options.keys() - {"caption", "label"} or self.empty):
            return latex.render(self._blocks(), **options)
        options, escape = _LATEX_DEFAULTS | options, _on_text(latex.escape)
        if options.pop("escape", None) is False:  # all the text is the caller's own LaTeX
            return pd.DataFrame(self).to_latex(*args, escape=False, **options)
        latex.check_label(options.get("label"))
        for name in "columns", "header":
            if is_list_like(options.get(name)):
                options[name] = list(map(escape, options[name]))
        if is_list_like(options.get("header")):  # pandas reads each of these as a format string
            options["header"] = [str(name).translate(_DOUBLED_BRACES) for name in options["header"]]
        if isinstance(formatters := options.get("formatters"), Mapping):
            options["formatters"] = {escape(name): formatter for name, formatter in formatters.items()}
        if isinstance(caption := options.get("caption"), tuple):  # braces let the short caption hold a ]
            options["caption"] = tuple(f"{{{escape(text)}}}" for text in caption)
        else:
            options["caption"] = escape(caption)
        return _escaped(self, escape).to_latex(*args, escape=False, **options)


class EstimateTable(AnovaTable):
    """Estimates, and how they were made. The heading's first line is the title, and the rest go beneath."""

    def _blocks(self, readable: bool = True) -> list[Block]:
        """An export, which is ``readable``, has every row."""
        shown, facts = pd.DataFrame(self), list(self._heading[1:])
        if len(self) > MOST_PRINTED and not readable:
            shown = shown.head(MOST_PRINTED)
            facts.insert(0, f"These are the first {MOST_PRINTED} of {len(self):,} rows.")
        keys = [list(map(_key, shown.index.get_level_values(i))) for i in range(shown.index.nlevels)]
        columns = [*keys, *(_estimate_cells(column) for _, column in shown.items())]
        headings = [str(name or "") for name in shown.index.names]
        headings += [READABLE.get(name, str(name)) if readable else str(name) for name in shown.columns]
        labels = [""] * len(shown)
        if readable:  # an export always has a column of labels, which has no heading
            name, labels = headings.pop(0), columns.pop(0)
            labels = labels if name in ("", "term", "contrast") else [f"{name} = {each}" for each in labels]
        table = TableBlock("".join(self._heading[:1]), headings, list(zip(*columns, strict=True)), labels)
        return [table, Text(facts), Notes(self._remarks)]

    def __repr__(self) -> str:
        return super().__repr__() if self.empty else text.render(self._blocks(readable=False))


def _on_text(escape: Callable[[str], str]) -> Callable[[Any], Any]:
    """The escape, for any label or cell. Numbers and gaps are left for pandas to format."""
    return lambda cell: cell if is_number(cell) or (is_scalar(cell) and pd.isna(cell)) else escape(str(cell))


def _escaped(table: pd.DataFrame, escape: Callable[[Any], Any]) -> pd.DataFrame:
    """A plain frame for pandas to export, with its text escaped as it is in our own exports."""
    frame = pd.DataFrame(table).rename(index=escape, columns=escape)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(escape))
    index, columns = (list(map(escape, axis.names)) for axis in frame.axes)
    return frame.rename_axis(index=index, columns=columns)


def _key(value: Any) -> str:
    """A level, or a number such as a column's mean, as text."""
    return number(value, KEY_DIGITS) if isinstance(value, float) and not value.is_integer() else label(value)


def _estimate_cells(column: pd.Series) -> list[str]:
    values = column.tolist()
    if column.dtype.kind != "f":
        return list(map(str, values))
    if column.name == "p_value":
        return p_values(values)
    if column.name == "df":
        return ["Inf" if value == math.inf else degrees(value) for value in values]
    if column.name == "statistic":
        return [f"{value:.3f}".replace("nan", "NaN") for value in values]
    return together(zapped(values, ZAPPED_DIGITS))


def _label(value: Any) -> str:
    return ", ".join(map(_label, value)) if isinstance(value, tuple) else str(value)


def _cells(column: pd.Series, title: str, plain: bool) -> list[str]:
    """One column as R prints it in a data frame if ``plain``, or else in an anova. A gap is blank."""
    present = column.dropna().tolist()
    if column.dtype.kind != "f":
        shown = [str(value) for value in present]
    elif column.name == "p_value":
        shown = p_values(present) if plain else p_values(present, DIGITS - 1)
    elif plain or title.endswith("Df"):
        shown = together(present, DIGITS)
    elif title in _STATISTICS:
        shown = together((round(value, DIGITS - 1) for value in present), DIGITS)
    else:
        shown = together(zapped(present, DIGITS), DIGITS)
    remaining = iter(shown)
    return ["" if missing else next(remaining) for missing in column.isna()]


anova_table = AnovaTable.of
printed = AnovaTable  # a plain table: one with no heading, which prints under the names of its columns
