"""What an expression can evaluate to, and how levels are written and sorted.

One value per row: a float64 array, a ``Basis``, a ``Factor`` or ``Times``.
The same for all rows: a float, a bool, a string, None, or a tuple of those.
"""

import datetime
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached, is_number, listing

MAX_EXACT_INTEGER = 2**53  # float64 holds every whole number up to this one
INEXACT = "Whole numbers this large lose their last digits. Convert the column with .astype(str)."
_PRINTED_EXACTLY = 1e15  # R prints 15 digits, which would give larger whole numbers the same label
_NEVER_SCIENTIFIC = 1e5  # the first whole number that R writes with an exponent

# Unicode's default collation puts these before the digits and letters, in this order.
_SYMBOLS = "\t\n\v\f\r _-–—,;:!¡?¿.…·'‘’\"“”«»()[]{}§¶@*/\\&#%`´^°©®+±÷×<=>¬|~≤≥¤¢$£¥€"
_ACCENTS = "\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304"
_RANKS = {ord(symbol): "\0" + chr(rank) for rank, symbol in enumerate(_SYMBOLS)}
# Letters that sort as an accented or doubled plain letter, though Unicode does not decompose them.
_LETTERS = {"ø": "o\u0338", "ł": "l\u0338", "đ": "d\u0338", "ð": "d\u036f", "æ": "a\u036fe", "œ": "o\u036fe"}
_DECOMPOSED = str.maketrans(_LETTERS | {old.upper(): new.upper() for old, new in _LETTERS.items()})
# Spaces of every width, and the invisible marks that files and web pages leave around a value.
_OUTER = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\0\u200b\u200e\u200f\u2060\ufeff"
# No-break and wide spaces, ligatures, and full-width or half-width letters mean what their plain forms do.
# Unicode's other compatibility forms may not: 10² is not 102.
_VARIANTS = (0xA0, 0x2007, 0x202F, 0x3000, *range(0xFB00, 0xFB07), *range(0xFF01, 0xFFEF))
_PLAIN_FORMS = {code: unicodedata.normalize("NFKC", chr(code)) for code in _VARIANTS}
Codes = NDArray[np.signedinteger[Any]]

_MICROSECONDS_PER_DAY = 86_400e6


def tidy(text: str) -> str:
    """The canonical spelling of a level: no outer spaces, and each character in its plain, composed form."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_PLAIN_FORMS))
    return text.strip(_OUTER)


def collation_key(text: str) -> tuple[str, tuple[int, ...], str]:
    """Sorts by letters, then by accents, then lower case first."""
    if text.isascii():
        return text.lower().translate(_RANKS), (), text.swapcase()
    letters, accents = [], []
    for character in unicodedata.normalize("NFKD", text.translate(_DECOMPOSED)):
        if unicodedata.combining(character):
            accents.append(1 + _ACCENTS.index(character) if character in _ACCENTS else ord(character))
        else:
            letters.append(character)
            accents.append(0)
    plain = "".join(letters)
    return plain.casefold().translate(_RANKS), tuple(accents) if any(accents) else (), plain.swapcase() + text


def label(value: Any) -> str:
    """A level as it appears in a coefficient's name. R: ``as.character``."""
    if isinstance(value, str):
        return tidy(value)
    if type(value) is int and abs(value) < _NEVER_SCIENTIFIC:  # the usual identifier, of which there are many
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "TRUE" if value else "FALSE"
    if isinstance(value, int | np.integer) and abs(int(value)) >= _PRINTED_EXACTLY:
        return str(value)
    if isinstance(value, int | float | np.integer | np.floating):
        return _number(float(value))
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def _number(value: float) -> str:
    if not math.isfinite(value):
        return {"inf": "Inf", "-inf": "-Inf", "nan": "NA"}[str(value)]
    in_full = abs(value) < _NEVER_SCIENTIFIC or _PRINTED_EXACTLY < abs(value) <= MAX_EXACT_INTEGER
    if value.is_integer() and in_full:
        return str(int(value))
    rounded = float(f"{value:.15g}")
    fixed = np.format_float_positional(rounded, trim="-")
    scientific = np.format_float_scientific(rounded, trim="-")
    return fixed if len(fixed) <= len(scientific) else scientific


@dataclass(frozen=True)
class Factor:
    """Codes into levels, with -1 for missing. The levels of ``text`` are in no particular order."""

    codes: Codes
    levels: tuple[Any, ...]
    kind: Literal["text", "logical", "factor", "ordered"]
    column: str | None = None  # the column that an error message should name
    contrast: Any = None

    @cached
    def labels(self) -> tuple[str, ...]:
        return self.levels if self.kind == "text" else tuple(map(label, self.levels))

    def counts(self) -> Positions:
        """How many rows have each level."""
        if len(self.codes) and self.codes.min() < 0:
            return np.bincount(self.codes[self.codes >= 0], minlength=len(self.levels))
        return np.bincount(self.codes, minlength=len(self.levels))

    def by_row(self, per_level: Any, missing: Any) -> NDArray[Any]:
        """Look up each row's level in ``per_level``. A row without a level gets ``missing``."""
        return np.array([*per_level, missing]).take(self.codes)

    def codes_in(self, labels: Sequence[str], name: str | None = None) -> Codes:
        """The codes into other labels. A level not among them is an error if ``name`` is given, else -1."""
        if self.labels == labels:
            return self.codes
        position = {text: code for code, text in enumerate(labels)}
        moved = [position.get(text, -1) for text in self.labels]
        if name and -1 in moved:
            rows = zip(self.labels, moved, self.counts(), strict=True)
            if new := [repr(text) for text, code, count in rows if count and code < 0]:
                fault = f"{name} has the new level{'s' if len(new) > 1 else ''} {listing(new)}."
                known = listing([repr(text) for text in labels], 10)
                raise Error(f"{fault} The model was fitted with {known}. Correct or drop those rows.")
        return self.by_row(moved, -1)


@dataclass(frozen=True)
class Times:
    """Days since 1970, or the length of a duration in days."""

    days: Vector
    kind: Literal["datetime", "duration"]
    zone: Any = None

    def to_pandas(self) -> Any:
        """The times as a pandas index, rounded to the microsecond."""
        elapsed = np.round(self.days * _MICROSECONDS_PER_DAY).astype("timedelta64[us]")
        if self.kind == "duration":
            return pd.TimedeltaIndex(elapsed)
        times = pd.DatetimeIndex(np.datetime64(0, "us") + elapsed)
        return times.tz_localize("UTC").tz_convert(self.zone) if self.zone else times


@dataclass(frozen=True)
class Basis:
    """An (n, k) matrix of numbers, and the suffix that each column adds to the term's name."""

    matrix: Matrix
    suffixes: tuple[str, ...]


PER_ROW = (np.ndarray, Factor, Times, Basis)


def numbered(count: int) -> tuple[str, ...]:
    return tuple(str(number) for number in range(1, count + 1))


def basis(matrix: Matrix, suffixes: Sequence[str] = ()) -> Basis | Vector:
    """A matrix as a value. One column is a plain vector, which R also names without a suffix."""
    if matrix.shape[1] == 1:
        return np.ascontiguousarray(matrix[:, 0])
    return Basis(np.asfortranarray(matrix), tuple(suffixes) or numbered(matrix.shape[1]))


def logical(truth: Any, unknown: Any = False) -> Factor:
    return Factor(np.where(unknown, np.int8(-1), np.asarray(truth, np.int8)), (False, True), "logical")


def describe(value: Any) -> str:
    """What a value is, for a message."""
    if isinstance(value, Factor):
        kind = {"text": "text", "logical": "TRUE or FALSE"}.get(value.kind, "a factor")
        return f"column {value.column!r}, which is {kind}" if value.column else kind
    if isinstance(value, Basis):
        return f"a matrix of {len(value.suffixes)} columns"
    if isinstance(value, PER_ROW):
        return "a column"
    if isinstance(value, tuple):
        return f"c({listing([describe(item) for item in value])})"
    return label(value) if isinstance(value, float | bool) else repr(value)


class NotNumbers(Error):
    """Text or a factor was given where numbers are needed. The value is kept to find out why."""

    value: Any = None


def numbers(value: Any) -> Any:
    """The value as floats: a scalar, a vector or a matrix."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, float | bool):
        return np.float64(value)
    if isinstance(value, Times):
        return value.days
    if isinstance(value, Basis):
        return value.matrix
    if isinstance(value, Factor) and value.kind == "logical":
        return value.by_row([0.0, 1.0], np.nan)
    if isinstance(value, tuple) and all(isinstance(item, float | bool) for item in value):
        return np.array(value, dtype=float)
    error = NotNumbers(f"This needs numbers, but it was given {describe(value)}.")
    error.value = value
    raise error


def vector(value: Any) -> Vector:
    """The value as one float for each row."""
    if isinstance(value, Basis) or not isinstance(value, PER_ROW):
        raise Error(f"This needs one column of numbers, but it was given {describe(value)}.")
    return numbers(value)


def constants(name: str, value: Any) -> Vector:
    """An option that is one number or several."""
    listed = value if isinstance(value, tuple) else (value,)
    if not all(isinstance(item, float) and item == item for item in listed):
        raise Error(f"{name} must be numbers, such as c(1, 2), not {describe(value)}.")
    return np.array(listed, dtype=float)


def number(name: str, value: Any) -> float:
    """An option that is one finite number."""
    if not is_number(value):
        raise Error(f"{name} must be one finite number, not {describe(value)}.")
    return float(value)


def count(name: str, value: Any, least: int = 1) -> int:
    """An option that is a whole number."""
    if not is_number(value) or value != int(value) or value < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {describe(value)}.")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """An option that is TRUE or FALSE."""
    if not isinstance(value, bool | float) or value not in (0, 1):
        raise Error(f"{name} must be TRUE or FALSE, not {describe(value)}.")
    return bool(value)


def items(name: str, value: Any) -> tuple[Any, ...]:
    """An option that is one level or several."""
    if not isinstance(value, tuple | str | float | bool):
        raise Error(f'{name} must be fixed values, such as c("a", "b"), not {describe(value)}.')
    return value if isinstance(value, tuple) else (value,)


def missing(value: Any) -> Mask:
    """Which rows lack a value."""
    if isinstance(value, Factor):
        return value.codes < 0
    absent = np.isnan(numbers(value))
    return absent.any(axis=1) if absent.ndim == 2 else absent


def take(value: Any, rows: Positions) -> Any:
    if isinstance(value, Factor):
        return replace(value, codes=value.codes[rows])
    if isinstance(value, Basis):
        return replace(value, matrix=np.asfortranarray(value.matrix[rows]))
    return replace(value, days=value.days[rows]) if isinstance(value, Times) else value[rows]


def as_factor(value: Any) -> Factor:
    """Any column as a factor, with numbers and times in increasing order."""
    if isinstance(value, Factor):
        return value
    codes, distinct = pd.factorize(vector(value), sort=True)
    if isinstance(value, Times):
        return Factor(codes, tuple(replace(value, days=distinct).to_pandas()), "factor")
    whole = (np.abs(distinct) <= MAX_EXACT_INTEGER).all() and (distinct == np.round(distinct)).all()
    return Factor(codes, tuple((distinct.astype(np.int64) if whole else distinct).tolist()), "factor")
