"""Catches text columns that a file's reader left half parsed, or whose levels are typed in several ways."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, listing
from formulasmooth._formula.language.syntax import quote
from formulasmooth._formula.values import Factor

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽¢]|USD|EUR|GBP|CHF)"
# Thousands come in threes, or in India in twos before the last three. So "14.6 9" is two numbers, not one.
_GROUPED = r"\d{1,3}(?:[.,'’\s_]\d\d)*(?:[.,'’\s_]\d{3})+"
_DIGITS = rf"(?:{_GROUPED}(?:[.,]\d*)?|\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?"
_NUMBER = re.compile(rf"""[\s'"=(]*[-+−–]?\s?{_CURRENCY}?\s?[-+−]?{_DIGITS}\s?(?:{_CURRENCY}|%|-)?[\s'")]*""")
# Between a day and a year, a word that starts like a month is one. Elsewhere it may be "Market 2020".
_LIKE_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_MONTH = r"""(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?
    |sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"""
_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?\s?(?:[ap]m)?\s?(?:Z|UTC|GMT|[-+]\d\d:?\d\d)?"
_DAY = rf"""\d{{4}}([-/.])\d\d?\1\d\d? | \d\d?([-/.])\d\d?\2(?:\d\d){{1,2}}
    | (?:19|20)\d\d[-/](?:0[1-9]|1[0-2]) | {_MONTH}-\d\d
    | (?:[a-z]{{3,9}},?\s)? (?: \d\d?(?:st|nd|rd|th|\.)?[-\s/]?{_LIKE_MONTH}[-\s/,]*\d{{2,4}}
                             | {_MONTH}[-\s](?:\d\d?(?:st|nd|rd|th)?,?[-\s])?\d{{4}} )"""
_DATE = re.compile(rf"\s*(?:(?:{_DAY})(?:[T,\s]+{_CLOCK})?|{_CLOCK})\s*", re.VERBOSE | re.IGNORECASE)
_PLAIN = re.compile(r"\s*[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?\s*")
_MEASURE = re.compile(rf"\s*[-+−]?{_DIGITS}\s?(?P<unit>[A-Z]?[a-zµ°][a-zA-Z/²³]{{0,5}})\.?\s*")
_SEASON = re.compile(r"\d\d(\d\d)[-/](\d\d)")
_PLACEHOLDER = re.compile(r"\W*(?:n\W?a\W?n?|null)?\W*", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_SCREENED = 1000  # the most distinct values that are screened before all of them are examined
_MANY = 10  # this many distinct numbers are a measurement, however many rows hold a placeholder
_SAME_UNIT = 0.8  # the share of distinct values that must have one unit, for a column to be a measurement
_MAX_CLASSES_PER_ROW = 0.75  # with more distinct values than this, they repeat too seldom to be classes


def refuse_unparsed(text: Factor, index: pd.Index, classes: bool = False) -> None:
    """Refuse a text column that is mostly dates or numbers. A few ``classes`` may have such labels."""
    if not is_text_column(text) or (classes and _are_classes(text)):
        return
    screened = text.levels[:: 1 + len(text.levels) // _SCREENED]
    if not _DIGIT.search("".join(screened)) or all(map(_is_season, screened)):
        return
    for pattern in (_DATE, _NUMBER):
        if not any(map(pattern.fullmatch, screened)):
            continue
        counts = text.counts()
        matches = np.array([pattern.fullmatch(level) is not None for level in text.levels]) & (counts > 0)
        most_distinct = matches.sum() >= max(_MANY, np.count_nonzero(counts) / 2)
        if 2 * counts[matches].sum() > counts.sum() or most_distinct:
            raise Error(_unparsed(text, index, matches, dates=pattern is _DATE))
    # A few doses, such as "5 mg" and "10 mg", are groups. Many values in one unit are a measurement.
    units = Counter(match["unit"] for match in map(_MEASURE.fullmatch, screened) if match)
    if max(units.values(), default=0) > max(_MANY, _SAME_UNIT * len(screened)):
        matches = np.array([_MEASURE.fullmatch(level) is not None for level in text.levels])
        raise Error(_unparsed(text, index, matches & (text.counts() > 0), dates=False))


def _are_classes(text: Factor) -> bool:
    """Whether the values repeat as classes do, and none is a mark for a missing number."""
    counts = text.counts()
    used, n = np.flatnonzero(counts), counts.sum()
    most = min(max(_MANY, n**0.5), max(2, _MAX_CLASSES_PER_ROW * n))
    return len(used) <= most and not any(_PLACEHOLDER.fullmatch(text.levels[code]) for code in used)


def _is_season(text: str) -> bool:
    """Whether this is two years in a row, as in 2010-11, which also reads as a month."""
    match = _SEASON.fullmatch(text)
    return match is not None and (int(match[2]) - int(match[1])) % 100 == 1


def _unparsed(text: Factor, index: pd.Index, matches: np.ndarray, dates: bool) -> str:
    counts, column = text.counts(), f"data[{text.column!r}]"
    strays = np.flatnonzero(~matches & (counts > 0))
    found = np.flatnonzero(matches)
    formatted = [] if dates else [i for i in found[:_SCREENED] if not _PLAIN.fullmatch(text.levels[i])]
    shown = [*strays[:1], *formatted[:1]] or [found[0]]
    places = [f"row {index[np.argmax(text.codes == code)]} holds {text.levels[code]!r}" for code in shown]
    if dates:
        remedy = f'Convert it with pd.to_datetime({column}, format=..., errors="coerce")'
    elif not formatted:
        remedy = f'Convert it with pd.to_numeric({column}, errors="coerce")'
    else:
        remedy = (
            "Read the file with its decimal= and thousands= marks, or remove the other characters "
            f"with {column}.str.replace(...) and convert it with pd.to_numeric"
        )
    return (
        f"Column {text.column!r} is text, but {counts[matches].sum():,} of its {counts.sum():,} values are "
        f"{'dates or times' if dates else 'numbers'}; {' and '.join(places)}.\n"
        f"{remedy}, or write factor({quote(str(text.column))}) to treat it as groups."
    )


def refuse_lookalikes(value: Any, labels: Iterable[str]) -> None:
    """Refuse text whose levels differ only in case or a final dot. They may be one group or several."""
    if is_text_column(value):
        name = value.column
        column, term = (name, "...") if name.endswith("()") else (f"Column {name!r}", quote(name))
        _refuse_alike(column, labels, f"write factor({term})")


def refuse_lookalike_groups(argument: str, labels: pd.Index) -> None:
    """``refuse_lookalikes``, for the distinct labels of an argument such as ``cluster``."""
    if labels.dtype.kind == "O" and not isinstance(labels, pd.CategoricalIndex):
        texts = (each for each in labels.tolist() if isinstance(each, str))
        _refuse_alike(argument, texts, "make the column categorical")


def _refuse_alike(subject: str, labels: Iterable[str], remedy: str) -> None:
    groups = defaultdict(list)
    for text in labels:
        groups[_plain(text)].append(text)
    if alike := [" and ".join(map(repr, group)) for group in groups.values() if len(group) > 1]:
        raise Error(
            f"{subject} has levels that differ only in case, a final dot or the form of a character: "
            f"{listing(alike, 10)}.\nIf they are one group, give them one spelling, as with "
            f".str.normalize('NFKC').str.lower().str.rstrip('.'). If they are different groups, {remedy}."
        )


def refuse_near_misses(value: Any, wanted: Collection[str]) -> None:
    """Refuse to compare text with a value from which some rows differ only in case or a final dot."""
    if is_text_column(value):
        sought = {_plain(text): text for text in wanted}
        for text in value.labels:
            if text not in wanted and _plain(text) in sought:
                refuse_lookalikes(value, (sought[_plain(text)], text))


def is_text_column(value: Any) -> bool:
    """Whether this is text that comes straight from a column, which an error can then name."""
    return isinstance(value, Factor) and value.kind == "text" and value.column is not None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).rstrip(". ").casefold()
