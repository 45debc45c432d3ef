"""The tokens of a formula, and errors that underline them."""

import re
from typing import NamedTuple

from formulasmooth._base import Error

# Python's \w leaves out combining marks, which most scripts of South Asia need.
_MARKS = "\u0300-\u036f\u0900-\u0dff\u0e31-\u0e4e"
_NAME = rf"(?:[^\W\d]|\.(?!\d))[\w.{_MARKS}]*"
_TOKEN = re.compile(
    rf"""(?P<space>(?:\s|\\\n|\#[^\n]*)+)
    |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?L?)
    |(?P<name>{_NAME})
    |(?P<quoted>`(?:[^`\\]|\\.)*`)
    |(?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
    |(?P<operator>%in%|%/%|%%|\*\*|//|::|[<>=!]=|&&|\|\||[-+*/^:%<>=!&|~,()\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_PLAIN_NAME = re.compile(_NAME)
_ESCAPE = re.compile(r"\\([\\`'\"nt])")
_SHOWN = 45  # the characters of the formula that are shown on each side of an error


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class FormulaError(Error):
    """An error whose message already shows its place in the formula."""


def fault(message: str, formula: str, start: int, end: int) -> FormulaError:
    """An error that ends with the formula, underlined from ``start`` to ``end``."""
    first, end = max(start - _SHOWN, 0), min(end, start + 2 * _SHOWN)
    lead = "..." if first else ""
    tail = "..." if end + _SHOWN < len(formula) else ""
    line = re.sub(r"\s", " ", formula[first : end + _SHOWN])
    marks = " " * (len(lead) + start - first) + "^" * max(end - start, 1)
    return FormulaError(f"{message}\n    {lead}{line}{tail}\n    {marks}")


def tokenize(formula: str) -> list[Token]:
    """The tokens in order, closed by one of kind ``end``."""
    tokens, at = [], 0
    while at < len(formula):
        match = _TOKEN.match(formula, at)
        if not match:
            raise fault(_stray(formula[at]), formula, at, at + 1)
        if match.lastgroup != "space":
            tokens.append(Token(str(match.lastgroup), match.group(), at, match.end()))
        at = match.end()
    return [*tokens, Token("end", "", at, at)]


def _stray(character: str) -> str:
    if character in "`'\"":
        return f"The quote {character} is never closed."
    if character == "$":
        return "A formula takes its columns from data, so write x in place of frame$x."
    if character in "‘’“”−–—∼˜ˆ×∗":
        return f"{character!r} is a typeset character. Retype it as its plain equivalent: - * ^ ~ or a quote."
    return f"{character!r} has no meaning in a formula. If it is part of a name, put that in `back-ticks`."


def unquote(text: str) -> str:
    """The content of a string or of a back-ticked name."""
    return _ESCAPE.sub(lambda match: {"n": "\n", "t": "\t"}.get(match[1], match[1]), text[1:-1])


def quote(name: str) -> str:
    """A column's name as a formula must spell it."""
    if name != "." and _PLAIN_NAME.fullmatch(name):
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`").replace("\n", "\\n") + "`"
