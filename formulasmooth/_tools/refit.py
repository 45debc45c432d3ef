"""Refitting a model only for its predictions."""

import warnings
from typing import Any, TypeVar

from formulasmooth._base.errors import FitWarning
from formulasmooth._results.fit import Fit

F = TypeVar("F", bound=Fit)


def refitted(fit: F, **changes: Any) -> F:
    """``fit.update``, without the warning that an interpolating fit has no sigma."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The fit passes through all", FitWarning)
        return fit.update(**changes)
