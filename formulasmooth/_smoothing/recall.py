"""What the searches of a saved fit chose, so that loading the fit repeats none of them.

A state's ``choices`` gives these values by name, and a search first asks for ``recalled`` of that name.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_CHOICES: ContextVar[Mapping[str, Any]] = ContextVar("choices")


def recalled(name: str) -> Any:
    """The saved value, or None unless a fit that has one is being loaded."""
    return _CHOICES.get({}).get(name)


@contextmanager
def recalling(choices: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, a model fitted on this thread takes these values as chosen."""
    token = _CHOICES.set(choices)
    try:
        yield
    finally:
        _CHOICES.reset(token)
