"""The one decorator for compiled loops. Import a module that uses it only if ``compiling_pays``."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# Sums may be reordered and fused, which lets them vectorise. NaN and infinity keep their meaning.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


def jit(function: F) -> F:
    """Compile on first use, to run without the GIL. The cache misses edits to a callee in another file."""
    try:
        return cast(F, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:  # a read-only install, with nowhere to keep the cache
        return cast(F, numba.njit(**_OPTIONS)(function))
