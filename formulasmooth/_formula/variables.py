"""A formula's variables, once the data has shown what each one is."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Error, Positions, cached
from formulasmooth._formula.contrasts import Contrast
from formulasmooth._formula.labels import label
from formulasmooth._formula.values import as_factor, numbers


@dataclass(frozen=True)
class Variable:
    """A column or an expression of columns: a number, several numbers or a factor."""

    name: str  # as typed
    sources: tuple[str, ...]  # the columns of the data that it reads
    levels: tuple[Any, ...] | None = None
    contrast: Contrast | None = None  # None is treatment coding against the first level
    suffixes: tuple[str, ...] = ("",)  # of a numeric variable's columns

    @cached
    def labels(self) -> tuple[str, ...]:
        """The levels as text."""
        return tuple(map(label, self.levels or ()))

    def encode(self, value: Any) -> Any:
        """Evaluated values as floats, or as codes into the levels."""
        if self.levels is not None:
            return as_factor(value).codes_in(self.labels, self.name)
        array = numbers(value)
        if (width := array.shape[1] if array.ndim == 2 else 1) != len(self.suffixes):
            raise Error(f"{self.name} had {len(self.suffixes)} columns at the fit, but here it has {width}.")
        return array


def combination_keys(factors: tuple[Variable, ...], values: dict[str, Any]) -> Positions:
    """One number for each row's combination of levels."""
    keys = values[factors[0].name].astype(np.intp)
    for factor in factors[1:]:
        keys *= len(factor.labels)
        keys += values[factor.name]
    return keys
