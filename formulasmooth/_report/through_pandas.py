"""pandas's own exports of a table, with its text escaped as it is in ours."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from pandas.api.types import is_list_like, is_number, is_scalar

from formulasmooth._report import latex, latex_text, markdown

# Left to itself, pandas writes a small p-value as 0.000000, and needs the multirow package for a MultiIndex.
_LATEX_DEFAULTS: dict[str, Any] = {"float_format": "%.7g", "na_rep": "", "multirow": False}
_MARKDOWN_FORMATS = ("pipe", "github")  # of tabulate, which also writes other languages


def _on_text(escape: Callable[[str], str]) -> Callable[[Any], Any]:
    """The escape, for any label or cell. Numbers and gaps are left for pandas to format."""
    return lambda value: (
        value if is_number(value) or (is_scalar(value) and pd.isna(value)) else escape(str(value))
    )


def _escaped(table: pd.DataFrame, escape: Callable[[Any], Any]) -> pd.DataFrame:
    frame = pd.DataFrame(table).rename(index=escape, columns=escape)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biuf":
            frame.isetitem(position, frame.iloc[:, position].astype(object).map(escape))
    index, columns = (list(map(escape, axis.names)) for axis in frame.axes)
    return frame.rename_axis(index=index, columns=columns)


def to_markdown(table: pd.DataFrame, *args: Any, **options: Any) -> Any:
    """``DataFrame.to_markdown``."""
    if options.get("tablefmt", "pipe") not in _MARKDOWN_FORMATS:
        return pd.DataFrame(table).to_markdown(*args, **options)
    escape = _on_text(markdown.escape)
    if is_list_like(options.get("headers")):
        options["headers"] = list(map(escape, options["headers"]))
    frame = _escaped(table, escape)
    if frame.index.nlevels > 1:  # tabulate would show each label as Python writes a tuple
        frame.index = pd.Index([", ".join(map(str, labels)) for labels in frame.index])
    return frame.to_markdown(*args, **options)


def to_latex(table: pd.DataFrame, *args: Any, **options: Any) -> Any:
    """``DataFrame.to_latex``. With ``escape=False``, all the text is the caller's own LaTeX."""
    options, escape = _LATEX_DEFAULTS | options, _on_text(latex_text.escape)
    if options.pop("escape", None) is False:
        return pd.DataFrame(table).to_latex(*args, escape=False, **options)
    latex.check_label(options.get("label"))
    for name in "columns", "header":
        if is_list_like(options.get(name)):
            options[name] = list(map(escape, options[name]))
    if is_list_like(options.get("header")):  # pandas reads each of these as a format string
        options["header"] = [str(text).replace("{", "{{").replace("}", "}}") for text in options["header"]]
    if isinstance(formatters := options.get("formatters"), Mapping):
        options["formatters"] = {escape(name): formatter for name, formatter in formatters.items()}
    if isinstance(caption := options.get("caption"), tuple):  # braces let the short caption hold a ]
        options["caption"] = tuple(f"{{{escape(text)}}}" for text in caption)
    else:
        options["caption"] = escape(caption)
    return _escaped(table, escape).to_latex(*args, escape=False, **options)
