"""Turns values into JSON and arrays, and back.

JSON's own values stand for themselves. Any other is an object with one key, its tag.
"""

import dataclasses
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from formulasmooth._base import Error
from formulasmooth._saving.archive import ARRAY_KINDS, Member

# The columns, indexes and ranges of a file may have this many entries in all: some for each of its bytes, as
# one byte can be a code in a categorical in an index in a MultiIndex, and some for ranges that are constants.
ENTRIES_PER_BYTE, SPARE_ENTRIES = 8, 2**18
LONGEST_RANGE = 1000  # a longer one is written out, so that the file's bytes back it


class Record(NamedTuple):
    """How one kind of value is stored: as a tag and named fields."""

    tag: str
    kinds: Any  # the class of such values, or a tuple of classes
    fields: str | None = None  # their names in a file, between spaces. By default, all those of the class
    split: Callable[[Any], Sequence[Any]] | None = None  # by default, the attributes of those names
    # It takes the fields in the order above. By default, the class takes those that the file has, by name.
    join: Callable[..., Any] | None = None
    backed: Callable[[Any], bool] | None = None  # whether the sizes that a value claims are its arrays' own

    @property
    def names(self) -> Sequence[str]:
        if self.fields is not None:
            return self.fields.split()
        return getattr(self.kinds, "_fields", None) or [each.name for each in dataclasses.fields(self.kinds)]

    def suits(self, value: Any) -> bool:
        """The fields of a class do not describe its subclasses."""
        return type(value) is self.kinds if self.fields is None else isinstance(value, self.kinds)

    def made(self, fields: Mapping[str, Any]) -> Any:
        value = self.join(*(fields[name] for name in self.names)) if self.join else self.kinds(**fields)
        if self.backed and not self.backed(value):
            raise ValueError(f"the sizes in its {self.tag} are not those of their arrays")
        return value


# ``_loading/tags.py`` fills both. Nothing else can be named in a file.
RECORDS: dict[str, Record] = {}
FUNCTIONS: dict[str, Callable[..., Any]] = {}


class Encoder:
    """Collects the arrays of each part of a file, and the objects that are given again when it is loaded."""

    def __init__(self, beside: bool) -> None:
        """``beside`` says that any object can travel beside the file, as it can in a pickle."""
        _ = sys.modules["formulasmooth"].load  # importing the reader fills RECORDS and FUNCTIONS
        self.arrays: list[NDArray[Any]] = []
        self.given: dict[str, Any] = {}
        self._beside, self._numbers = beside, dict[int, int]()
        self._records: dict[type, Record | None] = {}

    def part(self, value: Any) -> Member:
        """A value, with arrays of its own."""
        self.arrays, self._numbers = [], {}
        return Member(self(value), self.arrays)

    def __call__(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str):
            return value
        if kind is float:
            return value if math.isfinite(value) else {"float": str(value)}
        if kind is list:  # a list of row labels can be very long
            return value if set(map(type, value)) <= {str} else list(map(self, value))
        if kind is range and len(value) > LONGEST_RANGE:
            return self(np.arange(value.start, value.stop, value.step))
        if kind is tuple:
            return {"tuple": list(map(self, value))}
        if kind is dict and all(type(key) is str for key in value):
            return {"fields": {key: self(item) for key, item in value.items()}}
        if kind is np.ndarray and value.dtype.kind in ARRAY_KINDS:
            if self._numbers.setdefault(id(value), len(self.arrays)) == len(self.arrays):
                self.arrays.append(value)
            return {"array": self._numbers[id(value)]}
        if kind is Given:
            self.given[value.name] = value.value
            return {"given": value.name}
        if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
            return self(float(value) if isinstance(value, np.floating) else value.item())
        if kind not in self._records:
            self._records[kind] = next((r for r in RECORDS.values() if r.suits(value)), None)
        if record := self._records[kind]:
            names = record.names
            parts = record.split(value) if record.split else [getattr(value, name) for name in names]
            return {record.tag: dict(zip(names, map(self, parts), strict=True))}
        return self._other(value)

    def _other(self, value: Any) -> Any:
        for tag, function in FUNCTIONS.items():
            if value is function:
                return {"function": tag}
        if not self._beside:
            raise Error(
                f"The fit holds {value!r}, and a saved file cannot hold a {type(value).__name__}. Make such "
                "labels text with .astype(str), in the columns and in the index, and fit again."
            )
        return self(Given(f"<object {len(self.given)}>", value))


class Given(NamedTuple):
    """Code of the user's. A file holds only the name under which ``env`` gives it again."""

    name: str
    value: Any


def decode(part: Member, env: Mapping[str, Any], size: int, records: Mapping[str, Record] = RECORDS) -> Any:
    """The value that an ``Encoder`` was given, from a file of ``size`` bytes."""
    entries = 0

    def backed(made: Any) -> Any:
        """A range, an empty array or one more use of an array can claim any length in a few bytes."""
        nonlocal entries
        if isinstance(made, np.ndarray):
            entries += max(made.shape, default=1)
        elif isinstance(made, range | pd.Index | pd.api.extensions.ExtensionArray):
            entries += len(made)
        if entries > SPARE_ENTRIES + ENTRIES_PER_BYTE * size:
            raise ValueError(f"it claims {entries:,} labels and values, and has only {size:,} bytes")
        return made

    def of(item: Any) -> Any:
        if isinstance(item, list):
            return list(map(of, item))
        if not isinstance(item, dict):
            return item
        [(tag, content)] = item.items()
        match tag:
            case "float":
                return float(content)
            case "tuple":
                return tuple(map(of, content))
            case "fields":
                return {key: of(field) for key, field in content.items()}
            case "array":
                return backed(part.arrays[content])
            case "given":
                return env[content]
            case "function":
                return FUNCTIONS[content]
        record = records[tag]
        return backed(record.made({name: of(content[name]) for name in record.names if name in content}))

    return of(part.document)
