"""How levels are written and sorted, as in R under an English locale."""

import datetime
import math
import unicodedata
from typing import Any

import numpy as np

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
