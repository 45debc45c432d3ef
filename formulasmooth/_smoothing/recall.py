"""What the searches of a saved fit chose, so that rebuilding the fit on its rows repeats none of them.

The statistic ``choices`` gives these values by name, and a search first asks for ``recalled`` of that name.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_CHOICES: ContextVar[Mapping[str, Any]] = ContextVar("choices")


def recalled(name: str, usual: Any = None) -> Any:
    """The saved value, or the usual one unless a fit that has one is being rebuilt."""
    return _CHOICES.get({}).get(name, usual)


@contextmanager
def recalling(choices: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, a model fitted on this thread takes these values as chosen."""
    token = _CHOICES.set(choices)
    try:
        yield
    finally:
        _CHOICES.reset(token)
