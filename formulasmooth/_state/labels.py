"""The classes of a response, in the user's own type."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, Vector, example_rows, listing
from formulasmooth._formula import DesignRows, ModelFrame, Table

MANY_CLASSES = 100


@dataclass(frozen=True)
class Labels:
    """The classes in order, and how they appear in an evaluated response."""

    classes: pd.Series  # of the response's own dtype
    values: Vector  # ascending: the numbers, or the level codes

    @classmethod
    def of(cls, frame: ModelFrame, table: Table) -> tuple["Labels", Positions]:
        """The classes of a frame's response, and the class of each of its rows."""
        name, levels = str(frame.design.response), frame.design.response_levels
        if frame.y.ndim != 1:
            remedy = "For counts, use fs.glm or weights=."
            raise Error(f"classify needs one column of labels, not {name}. {remedy}")
        codes, values = pd.factorize(frame.y, sort=True)
        if levels is None and _continuous(values, len(codes)):
            raise Error(
                f"The response {name} looks continuous: it has {len(values):,} different numbers in "
                f"{len(codes):,} rows, and classify needs classes. Use a regression such as fs.lm, group "
                f"it with cut({name}, 3), or write factor({name}) if each number is a class."
            )
        if len(values) > max(MANY_CLASSES, len(codes) / 2):
            raise Error(
                f"The response {name} has {len(values):,} classes in {len(codes):,} rows, so it looks like "
                f"an identifier. Above {MANY_CLASSES} classes, they must average two rows each. Merge some "
                "classes."
            )
        if name.strip("`") in table:
            column, kept = table.column(name.strip("`")), frame.rows.kept
            column = column if kept is None else column.iloc[kept]
            if np.abs(values).max() >= 2**53 and column.nunique() > len(values):
                raise Error(
                    f"The labels in {name} have too many digits to be told apart as numbers. "
                    "Make them text with .astype(str)."
                )
            classes = column.iloc[example_rows(codes)].reset_index(drop=True)
        else:
            classes = pd.Series(values if levels is None else [levels[int(code)] for code in values])
        if len(classes) < 2:
            raise Error(
                f"The response {name} has only one class, {classes.tolist()[0]!r}, in the {len(codes):,} "
                "usable rows. A classifier needs rows of at least two."
            )
        return cls(classes, values), codes

    @property
    def brier_share(self) -> float:
        """The Brier score's share of a squared error summed over the classes. Two repeat one error."""
        return 0.5 if len(self.classes) == 2 else 1.0

    def index(self, name: str | None = None) -> pd.Index:
        """The classes, to label rows or columns."""
        return pd.Index(self.classes.tolist(), name=name, tupleize_cols=False)

    def decode(self, codes: Positions, index: pd.Index, name: str) -> pd.Series:
        """The labels for these codes, missing for -1. Integers and booleans then become nullable."""
        classes: Any = self.classes
        if classes.dtype.kind in "iub" and (codes < 0).any():
            classes = classes.convert_dtypes()
        return pd.Series(classes.array.take(codes, allow_fill=True), index.copy(), classes.dtype, name)

    def encode(self, rows: DesignRows) -> Positions:
        """The class of each of some new rows that have a response."""
        codes = pd.Index(self.values).get_indexer(rows.y)
        if (codes < 0).any():
            raise Error(
                f"Rows {listing(rows.index[codes < 0])} have a class that the fit did not see. "
                f"Its classes are {listing(self.classes.tolist())}. Leave those rows out."
            )
        return codes


def _continuous(values: Vector, n: int) -> bool:
    """Whether these distinct numbers are too many to be the names of classes."""
    count = len(values)
    if (values % 1).any():
        return count > max(2, min(5, n / 2))
    return count > max(5, min(n / 2, max(10, n**0.5)))
