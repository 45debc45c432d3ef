"""The reader of a linear equation in a model's coefficient names. The text is matched, never evaluated."""

import difflib
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from formulasmooth._base import Error, Matrix, listing

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")
_OPERATORS = "+-*/="
Token = int | float | str  # a coefficient's position, a number or an operator


def equations(text: str, names: Sequence[str]) -> Matrix:
    """A row per equals sign: the multiple of each coefficient, then the right-hand side.

    Text without an equals sign is equated to zero.
    """
    tokens, unread = _tokens(text, names)
    if unread:
        # Names hold their expressions as typed, and nobody should have to repeat the spacing.
        tokens, still_unread = _tokens(_without_spaces(text), [_without_spaces(name) for name in names])
        if still_unread or re.search(r"[\d.]\s+[\d.]", unread):
            near = difflib.get_close_matches(re.split(r"\s[-+=]|=", unread)[0].strip(), names)
            hint = f"Did you mean {' or '.join(near)}?" if near else f"They are {listing(names, 12)}."
            if not any(set(name) & set(",;<>") for name in names) and set(unread) & set(",;<>"):
                hint = "Only equalities can be tested, and several go in a list: ['a = 0', 'b = 0']."
            raise Error(
                f"In the hypothesis {text!r}, {unread!r} does not start with a coefficient's name. {hint}"
            )
    counts = Counter(names)
    for name in (names[token] for token in tokens if isinstance(token, int)):
        if counts[name] > 1:
            raise Error(f"{counts[name]} coefficients are named {name!r}. Give the hypothesis as a matrix.")
    cuts = [-1, *(at for at, token in enumerate(tokens) if token == "="), len(tokens)]
    sides = np.array([_side(tokens[start + 1 : end], len(names), text) for start, end in pairwise(cuts)])
    rows = sides[:-1] - sides[1:] if len(sides) > 1 else sides
    rows[:, -1] *= -1
    return rows


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _tokens(text: str, names: Sequence[str]) -> tuple[list[Token], str]:
    """The tokens, and whatever could not be read. Names may hold operators, so the longest one wins."""
    longest_first = sorted(range(len(names)), key=lambda j: -len(names[j]))
    tokens: list[Token] = []
    rest = text.lstrip()
    while rest.strip():
        whole = (j for j in longest_first if rest.startswith(names[j]))
        found = next((j for j in whole if rest[len(names[j]) :].lstrip()[:1] in _OPERATORS), None)
        if found is not None:
            tokens.append(found)
            length = len(names[found])
        elif number := _NUMBER.match(rest):
            tokens.append(float(number[0]))
            length = number.end()
        elif rest[0] in _OPERATORS:
            tokens.append(rest[0])
            length = 2 if rest.startswith("==") else 1
        else:
            return tokens, rest
        rest = rest[length:].lstrip()
    return tokens, ""


def _side(tokens: Sequence[Token], count: int, text: str) -> list[float]:
    """The multiple of each coefficient in a sum, then its constant."""
    shape = "".join("c" if isinstance(t, int) else "n" if isinstance(t, float) else t for t in tokens)
    term = r"(?:(?:n(?:[*/]n)*\*?)?c|n)(?:[*/]n)*"
    if not re.fullmatch(rf"[-+]?{term}(?:[-+]{{1,2}}{term})*", shape):
        raise Error(
            f"The hypothesis {text!r} is not a linear equation. Each side must add up numbers and "
            "multiples of coefficients, as in 'a - 2*b = 1'."
        )
    total = [0.0] * (count + 1)
    for match in re.finditer(r"[-+]*[^-+]+", shape):
        multiple, position, previous = (-1.0) ** match[0].count("-"), count, None
        for token in tokens[match.start() : match.end()]:
            if isinstance(token, int):
                position = token
            elif isinstance(token, float):
                if previous == "/" and token == 0:
                    raise Error(f"The hypothesis {text!r} divides by zero.")
                multiple = multiple / token if previous == "/" else multiple * token
            previous = token
        total[position] += multiple
    return total
