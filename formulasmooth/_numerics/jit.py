"""The decorator for compiled loops. Import a module that uses it only if ``compiling_pays``."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F, reorder: bool = False) -> F:
    """Compile on first use, to run without the GIL. The cache misses edits to a callee in another file."""
    fastmath = {"contract", "reassoc", "nsz"} if reorder else {"contract"}
    options: dict[str, Any] = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
        "fastmath": fastmath,
    }
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # a read-only install, with nowhere to keep the cache
        return cast(F, numba.njit(**options)(function))


@jit
def plain(number: int) -> int:
    """A constant as an ordinary integer. numba compiles a callee once more for each literal it is passed."""
    return number + 0


# A sum vectorises only if its terms may be reordered, which would spoil a careful ``(a - b) + c``.
jit_sums = partial(jit, reorder=True)
