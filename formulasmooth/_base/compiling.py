"""When a job is large enough for numba. This module does not load it."""

WORTH_COMPILING = 0.3  # seconds: about what it takes to load numba and the cached loops


def compiling_pays(seconds: float) -> bool:
    """Whether to use compiled loops for a job that would take NumPy about this long.

    The answer depends on the job alone, so the last digits of a result never depend on what ran before.
    """
    return seconds > WORTH_COMPILING
