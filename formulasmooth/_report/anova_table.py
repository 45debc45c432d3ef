"""A frame of tests that prints as R's ``anova`` tables do."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from formulasmooth._report import html, text
from formulasmooth._report.blocks import Notes, TableBlock, Text
from formulasmooth._report.numbers import p_values, together, zapped
from formulasmooth._report.summary import with_stars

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
_STATISTICS = ("F", "F value", "Chisq", "Statistic")


class AnovaTable(pd.DataFrame):
    """A frame with a heading and R's column titles. Whatever is derived from it is a plain frame."""

    _metadata = ["_heading", "_titles", "_remarks"]
    _heading: Sequence[str] = ()
    _titles: Mapping[str, str] = TITLES
    _remarks: Sequence[str] = ()

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        heading: str | Sequence[str],
        notes: Sequence[str] = (),
        titles: Mapping[str, str] | None = None,
    ) -> "AnovaTable":
        """The frame, printing under ``heading`` (a title, then other lines) and above ``notes``.

        ``titles`` replaces some of ``TITLES``, the printed names of the columns.
        """
        table = cls(frame)
        table._heading = tuple(heading.split("\n") if isinstance(heading, str) else heading)
        table._titles, table._remarks = {**TITLES, **(titles or {})}, tuple(notes)
        return table

    def __deepcopy__(self, memo: Any = None) -> "AnovaTable":
        """A copy that keeps the heading, and shares nothing that can be edited."""
        frame = self.copy().set_axis(self.index.copy()).set_axis(self.columns.copy(deep=True), axis=1)
        return self.of(frame, self._heading, self._remarks, self._titles)

    def _table(self) -> TableBlock:
        titles = [self._titles.get(name, str(name)) for name in self.columns]
        columns = [_cells(column, title) for (_, column), title in zip(self.items(), titles, strict=True)]
        table = TableBlock("", titles, list(zip(*columns, strict=True)), [str(label) for label in self.index])
        return with_stars(table, self.iloc[:, -1].tolist()) if self.columns[-1] == "p_value" else table

    def __repr__(self) -> str:
        if self.empty:
            return super().__repr__()
        return "\n".join([*self._heading, text.render([self._table(), Notes(self._remarks)])])

    def _repr_html_(self) -> str | None:
        if self.empty:
            return html.literal(super()._repr_html_() or "")
        heading = Text([line for line in self._heading[1:] if line], "".join(self._heading[:1]))
        return html.render([heading, self._table(), Notes(self._remarks)])


def _cells(column: pd.Series, title: str) -> list[str]:
    """One column as text, blank where it has no value."""
    present = column.dropna().tolist()
    if not pd.api.types.is_numeric_dtype(column):
        shown = [str(value) for value in present]
    elif column.name == "p_value":
        shown = p_values(present, DIGITS - 1)
    elif title in _STATISTICS:
        shown = together((round(value, DIGITS - 1) for value in present), DIGITS)
    else:
        shown = together(present if title.endswith("Df") else zapped(present, DIGITS), DIGITS)
    remaining = iter(shown)
    return ["" if missing else next(remaining) for missing in column.isna()]


anova_table = AnovaTable.of
