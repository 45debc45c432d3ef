"""Refitting a model only for its predictions."""

from typing import Any, TypeVar

from formulasmooth._base.errors import held_warnings
from formulasmooth._results.fit import Fit

F = TypeVar("F", bound=Fit)


def refitted(fit: F, **changes: Any) -> F:
    """``fit.update``, without the warning that an interpolating fit has no sigma."""
    with held_warnings("The fit passes through all"):
        return fit.update(**changes)
