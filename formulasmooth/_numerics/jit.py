"""The decorators for compiled loops. Import a module that uses them only if ``compiling_pays``."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True, "fastmath": {"contract"}}


def jit(function: F) -> F:
    """Compile on first use, to run without the GIL. The cache misses edits to a callee in another file."""
    try:
        return cast(F, numba.njit(cache=True, nogil=True, **OPTIONS)(function))
    except RuntimeError:  # a read-only install, with nowhere to keep the cache
        return cast(F, numba.njit(nogil=True, **OPTIONS)(function))


def inner(function: F, **options: Any) -> F:
    """For a function that only compiled code calls. With no entry from Python, it compiles sooner."""
    options = OPTIONS | {"no_cpython_wrapper": True} | options
    return cast(F, numba.njit(**options)(function))


def inner_sums(function: F) -> F:
    """``inner``, free to reorder sums so that they vectorise. That would spoil a careful ``(a - b) + c``."""
    return inner(function, fastmath={"contract", "reassoc", "nsz"})


@inner
def plain(number: int) -> int:
    """A constant as an ordinary integer. numba compiles a callee once more for each literal it is passed."""
    return number + 0
