"""The user's data, whichever library holds it."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Positions, cached, listing
from formulasmooth._formula import foreign
from formulasmooth._formula.columns import with_one_spelling
from formulasmooth._formula.language.syntax import quote

_COPY_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_COLLECT = {"dask": ".compute()", "polars": ".collect()"}
_LISTED = 20  # the most column names that an error message lists
_NAME_LENGTH = 80  # the most characters of a name that are shown, or compared for a near match


class Table(ABC):
    """Named columns, whose names are always text. Until ``snapshot``, they may share the user's memory."""

    names: tuple[str, ...]
    index: pd.Index
    # For the rows of a loaded fit: the knots and centres that were learnt before other rows were dropped.
    learnt: Mapping[str, Any] = MappingProxyType({})
    # Whether a tool took these rows from data that was already accepted, as for a fold or a bootstrap draw.
    # A rule that judges the rows as a whole could refuse them by chance, and is not applied again.
    resampled = False

    @staticmethod
    def of(data: Any) -> "Table":
        """The table for a pandas, Polars or Arrow frame, or for a dict of arrays."""
        if isinstance(data, Table):
            return data
        if isinstance(data, pd.DataFrame):
            return _Pandas(data.copy(deep=False))
        if isinstance(data, Mapping):
            return _Pandas(_from_mapping(data))
        if isinstance(data, np.ndarray) and data.dtype.names:
            return _Pandas(pd.DataFrame(data))
        library, kind = foreign.library_of(data), type(data).__name__
        if (library, kind) == ("polars", "DataFrame"):
            return _Foreign(*foreign.polars_columns(data))
        if library == "pyarrow" and kind in ("Table", "RecordBatch"):
            return _Foreign(*foreign.arrow_columns(data))
        if (library, kind) in (("dask", "DataFrame"), ("polars", "LazyFrame")):
            raise Error(
                f"This cannot run on partitions, and the data is a {library.title()} {kind}. "
                "Only fs.lm, fs.ridge, fs.glm and fs.gam fit a Dask frame, and only they predict on one. "
                f"If the columns you need fit in memory, select them and call {_COLLECT[library]} first."
            )
        advice = "Make one with pd.DataFrame(...), with a name for each column."
        if isinstance(data, str):
            advice = "The formula comes first, then the data. To use a file, read it with pandas."
        if isinstance(data, pd.Series):
            advice = "For one row, write data.iloc[[0]]; for one column, data[[name]]."
        fault = f"The data must be a pandas, Polars or Arrow frame, or a dict of arrays, not {kind}."
        raise Error(f"{fault} {advice}")

    def __len__(self) -> int:
        return len(self.index)

    def __contains__(self, name: object) -> bool:
        return name in self._positions

    @cached
    def _positions(self) -> dict[str, int]:
        """Where each name is, or -1 for one that several columns share."""
        positions = {name: position for position, name in enumerate(self.names)}
        if len(positions) < len(self.names):
            positions.update((name, -1) for name, count in Counter(self.names).items() if count > 1)
        return positions

    def _position(self, name: str) -> int:
        if name not in self._positions:
            raise Error(self.unknown(name))
        if self._positions[name] < 0:
            raise Error(f"{self.names.count(name)} columns are named {name!r}. Rename or drop all but one.")
        return self._positions[name]

    def unknown(self, name: str, others: Iterable[str] = ()) -> str:
        """The message for a name that is not a column: near matches, and the columns that exist."""
        message = f"There is no column {name!r} in the data."
        if near := near_matches(name, [*self.names, *others]):
            message += f" Did you mean {' or '.join(map(quote, near))}?"
        if not self.names:
            return f"{message} It has no columns at all."
        shown = [repr(column[:_NAME_LENGTH]) for column in self.names]
        message += f" The columns are {listing(shown, _LISTED)}."
        if name in self.index.names:
            return f"{message} {name!r} is the index: make it a column with data.reset_index()."
        if name in map(str.strip, self.names):
            return f"{message} Remove the spaces around the names: data.columns = data.columns.str.strip()."
        if any(name in column and set(column) & set(";,\t|") for column in self.names):
            return f"{message} If they come from a file, check the separator (sep=)."
        if not near and len(self.names) > 1 and self.names[-1].startswith("Unnamed: "):
            return f"{message} If they come from a file, check for rows above the header (skiprows=)."
        return message

    def raw(self, name: str) -> pd.Series:
        """A column as it was given."""
        return self._column(self._position(name))

    def column(self, name: str) -> pd.Series:
        """A column in which each level has one spelling."""
        return with_one_spelling(self.raw(name))

    def snapshot(self) -> "Table":
        """A table that later edits to the user's frame, or to the arrays behind it, do not change."""
        return self

    def select(self, names: Iterable[str]) -> "Table":
        return self._select([self._position(name) for name in dict.fromkeys(names)])

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        """This table and further columns, matched by position."""
        if not columns:
            return self
        frame = self.to_pandas()
        for name, values in columns.items():
            frame[name] = values
        return _Pandas(frame, resampled=self.resampled)

    def withholding(self, names: Sequence[str]) -> "Table":
        """This table, for saving. The named columns keep only which rows are missing."""
        codes = {name: -self.raw(name).isna().to_numpy(np.int8) for name in names}
        gaps = {name: pd.Categorical.from_codes(code, ["<not saved>"]) for name, code in codes.items()}
        return self.select(name for name in self.names if name not in gaps).with_columns(gaps)

    def to_pandas(self) -> pd.DataFrame:
        """A frame that the caller may change."""
        columns = {position: self._column(position).array for position in range(len(self.names))}
        return pd.DataFrame(columns, index=self.index).set_axis(list(self.names), axis=1)

    @abstractmethod
    def take(self, positions: Positions) -> "Table":
        """Only these rows, with their labels."""

    @abstractmethod
    def _column(self, position: int) -> pd.Series: ...

    @abstractmethod
    def _select(self, positions: list[int]) -> "Table": ...


def near_matches(name: str, candidates: Sequence[str]) -> list[str]:
    """Up to three candidates that resemble the name, whatever their case, spaces and punctuation."""

    def plain(text: str) -> str:
        return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text[:_NAME_LENGTH]))).casefold()

    spellings = {plain(candidate): candidate for candidate in reversed(candidates)}
    if plain(name) in spellings:
        return [spellings[plain(name)]]
    close = get_close_matches(plain(name), spellings)
    # This finds the start of a name with a space or a dash in it, typed without back-ticks.
    close += [key for key, text in spellings.items() if text.startswith(name) and key not in close]
    return [spellings[key] for key in close[:3]]


def _from_mapping(data: Mapping[Any, Any]) -> pd.DataFrame:
    one_row = bool(data) and all(pd.api.types.is_scalar(value) for value in data.values())
    try:
        return pd.DataFrame(dict(data), index=[0] if one_row else None, copy=False)
    except (ValueError, TypeError) as error:
        shapes = [f"{name!r}: {len(value)}" for name, value in data.items() if hasattr(value, "__len__")]
        lengths = f"Their lengths are {listing(shapes, 10)}."
        raise Error(f"The data must hold one-dimensional arrays of one length ({error}). {lengths}") from None


class _Pandas(Table):
    def __init__(self, frame: Any, owned: bool = False, resampled: bool = False, rows: Any = None) -> None:
        if frame.columns.nlevels > 1:
            remedy = 'Join them: data.columns = ["_".join(map(str, name)) for name in data.columns].'
            raise Error(f"The data's columns have several levels of names, and a formula needs one. {remedy}")
        self._whole, self._rows, self.resampled = frame, rows, resampled
        self.index = frame.index if rows is None else frame.index[rows]
        self._labels = frame.columns.to_numpy(object).tolist()  # pandas lists Arrow's text one item at a time
        self.names, self._owned = tuple(map(str, self._labels)), owned

    @cached
    def _frame(self) -> pd.DataFrame:
        """A refit seldom reads the rows that were taken, so they are copied only then."""
        return self._whole if self._rows is None else self._whole.iloc[self._rows]

    def snapshot(self) -> Table:
        return self if self._owned else _Pandas(foreign.snapshot_frame(self._frame), True, self.resampled)

    def _column(self, position: int) -> pd.Series:
        name = self._labels[position]
        by_name = isinstance(name, str) and len(self._positions) == len(self.names)
        return self._frame[name] if by_name else self._frame.iloc[:, position]  # by name is twice as fast

    def _select(self, positions: list[int]) -> Table:
        frame = self._frame.iloc[:, positions]
        frame.attrs = {}
        return _Pandas(frame, self._owned, self.resampled)

    def take(self, positions: Positions) -> Table:
        return _Pandas(self._frame, self._owned, resampled=True, rows=positions)

    def to_pandas(self) -> pd.DataFrame:
        return self._frame.copy(deep=not _COPY_ON_WRITE)


@dataclass(eq=False, repr=False)
class _Foreign(Table):
    """Polars or Arrow columns. Each is converted only when it is read, and its rows are taken after that."""

    names: tuple[str, ...]
    _columns: Sequence[Any]
    index: pd.Index
    _rows: Positions | None = None
    _owned: bool = False
    resampled: bool = False

    def snapshot(self) -> Table:
        if self._owned:
            return self
        columns = list(map(foreign.copy_column, self._columns))
        return replace(self, _columns=columns, index=foreign.snapshot(self.index), _owned=True)

    def _column(self, position: int) -> pd.Series:
        series = foreign.to_series(self._columns[position])
        return (series if self._rows is None else series.iloc[self._rows]).set_axis(self.index)

    def _select(self, positions: list[int]) -> Table:
        names = tuple(self.names[at] for at in positions)
        return replace(self, names=names, _columns=[self._columns[at] for at in positions])

    def take(self, positions: Positions) -> Table:
        rows = positions if self._rows is None else self._rows[positions]
        return replace(self, index=self.index[positions], _rows=rows, resampled=True)
