"""The statistics through which terms learn from the data."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Vector
from formulasmooth._formula import values
from formulasmooth._formula.limits import MAX_COLUMNS

_MAX_UINT64 = 2**64  # a larger float cannot have come from a column of integers
_ROWS_PER_DISTINCT = 100  # rows to search for each distinct value wanted, before searching them all


class Sample:
    """An expression's values on all the rows of a fit. Every statistic skips missing values.

    A term learns only through these methods. For data in partitions, a subclass overrides all but ``sd``
    and ``levels``, and lets ``value`` be any one partition's: terms read only its type.
    """

    origin: Any  # of a function's argument: the ``Expression`` that gave it

    def __init__(self, value: Any) -> None:
        self.value = value

    def __repr__(self) -> str:
        return values.describe(self.value)

    def map(self, function: Callable[[Any], Any]) -> "Sample":
        """The sample that results from applying a row-by-row function to this one."""
        return Sample(function(self.value))

    def moments(self) -> tuple[int, Any]:
        """The number of rows, and the mean of each column."""
        x = observed_numbers(values.numbers(self.value))
        return len(x), x.mean(axis=0)

    def extremes(self) -> tuple[float, float]:
        x = observed_numbers(values.numbers(self.value))
        return float(x.min()), float(x.max())

    def quantiles(self, probabilities: Any) -> Vector:
        """R's default quantiles, which are type 7 of Hyndman and Fan (1996)."""
        return np.quantile(observed_numbers(values.numbers(self.value)), probabilities)

    def distinct(self, enough: int | None = None) -> Vector:
        """The distinct numbers, in any order. It may stop once it has ``enough``."""
        x = observed_numbers(values.vector(self.value))
        if enough and len(first := pd.unique(x[: _ROWS_PER_DISTINCT * enough])) >= enough:
            return first
        return pd.unique(x)

    def used_levels(self) -> values.Factor:
        """A factor of no rows whose levels are the values that occur."""
        factor = values.as_factor(self.value)
        levels = tuple(level for level, count in zip(factor.levels, factor.counts(), strict=True) if count)
        return values.Factor(factor.codes[:0], levels, factor.kind, factor.column, factor.contrast)

    def sd(self, about: Any = None, ddof: int = 1) -> Any:
        """The root mean square about a centre, which is by default the mean."""
        centre = self.moments()[1] if about is None else about
        n, mean_square = self.map(lambda value: (values.numbers(value) - centre) ** 2).moments()
        return np.sqrt(mean_square * n / np.float64(n - ddof))

    def levels(self) -> tuple[Any, ...]:
        """The values that occur, in the order that R gives them."""
        factor = self.used_levels()
        if len(factor.levels) > MAX_COLUMNS:
            raise Error(
                f"As a factor this has {len(factor.levels):,} levels, and a model may have {MAX_COLUMNS:,} "
                "columns. Leave it out if it identifies rows, or merge its levels. fs.lm, fs.glm and "
                "fs.gam can absorb any number of levels, as in 'y ~ x | g', and (1 | g) has no limit either."
            )
        if factor.kind == "text":
            return tuple(sorted(factor.levels, key=values.collation_key))
        sizes = (abs(level) for level in factor.levels if isinstance(level, float))
        if any(values.MAX_EXACT_INTEGER < size < _MAX_UINT64 for size in sizes):
            raise Error(values.INEXACT)
        # As in R, numbers that agree to 15 digits are one level.
        return tuple({values.label(level): level for level in factor.levels}.values())


def observed_numbers(x: Any) -> Any:
    """The rows of a vector or matrix that have no missing value."""
    x = np.atleast_1d(x)
    if not np.isfinite(x.sum()):
        x = x[~np.isnan(x).reshape(len(x), -1).any(axis=1)]
        if np.isinf(x).any():
            raise Error("This cannot be computed from infinite values. Drop those rows or set them to NaN.")
    if not len(x):
        raise Error("This cannot be computed, as there are no usable rows: every value is missing.")
    return x
