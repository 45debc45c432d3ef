"""The package's error and warning, and the argument checks that every function shares."""

import inspect
import math
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Real
from typing import Any, TypeVar

T = TypeVar("T")

_HOLDERS: ContextVar[tuple[tuple[str, list[str]], ...]] = ContextVar("holders", default=())


class Error(ValueError):
    """The base of every error that the package raises. The message names the cause and the remedy."""

    __module__ = "formulasmooth"


class FitWarning(UserWarning):
    """The base of every warning."""

    __module__ = "formulasmooth"


def warn(message: str) -> None:
    """Issue a FitWarning that points at the user's own line, unless ``held_warnings`` holds it back."""
    for start, held in reversed(_HOLDERS.get()):
        if message.startswith(start):
            held.append(message)
            return
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("formulasmooth", "functools"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, FitWarning, stacklevel=level)


@contextmanager
def held_warnings(start: str = "") -> Iterator[list[str]]:
    """Within the block, the package's warnings that begin with this text go to a list, and are not issued.

    Only the calling thread and its workers are affected. ``warnings.catch_warnings`` would change the filters
    of the whole process, and two threads that overlap in it leave them changed.
    """
    held: list[str] = []
    token = _HOLDERS.set((*_HOLDERS.get(), (start, held)))
    try:
        yield held
    finally:
        _HOLDERS.reset(token)


def listing(items: Sequence[Any] | Any, most: int = 5) -> str:
    """The first few items, for a message: ``a, b, c and 4 more``."""
    shown = ", ".join(str(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


def one_of(name: str, value: T, choices: Collection[Any]) -> T:
    """``value``, if it is among the choices."""
    if not isinstance(value, str | Real | None) or value not in choices:
        raise Error(f"{name}={value!r} is not known. Choose from {', '.join(map(repr, choices))}.")
    return value


def refuse_unused(reason: str, remedy: str, **given: Any) -> None:
    """Refuse arguments that would have no effect. Each keyword says whether that argument was given."""
    for name, is_given in given.items():
        if is_given:
            raise Error(f"{name}= has no effect {reason}. {remedy}")


def is_number(value: Any) -> bool:
    """Whether this is one finite real number. True and False are not."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def positive(name: str, value: Any) -> float:
    """``value`` as a float, if it is a finite number above zero."""
    if not is_number(value) or value <= 0:
        raise Error(f"{name} must be a positive number, not {value!r}.")
    return float(value)


def whole(name: str, value: Any, least: int = 1) -> int:
    """``value`` as an int, if it is a whole number of at least ``least``."""
    if not is_number(value) or value != int(value) or value < least:
        raise Error(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def proportion(name: str, value: Any) -> float:
    """``value`` as a float, if it lies strictly between 0 and 1."""
    if not is_number(value) or not 0 < value < 1:
        raise Error(f"{name} must lie between 0 and 1, not {value!r}.")
    return float(value)
