"""Random intercepts and slopes: the columns of an interaction, under a ridge penalty. R: ``bs="re"``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, are_whole, require_memory, warn
from formulasmooth._terms.bases.protocol import Functions, Margin, PenalisedBasis

SQUARE_COPIES = 20  # a fit holds about this many square matrices over its coefficients


@dataclass(frozen=True, eq=False)
class Indicators:
    """For each combination of the factors' levels, the first varying fastest, the numbers' product there."""

    levels: tuple[int | None, ...]
    along: int | None = None  # the number in which the product is differentiated

    @property
    def width(self) -> int:
        return math.prod(filter(None, self.levels))

    def locate(self, values: Sequence[Vector]) -> tuple[Positions, Vector]:
        """Each row's one column, and its value there. A row of no known level, with code -1, has value 0."""
        column, entry = np.zeros(len(values[0]), np.intp), np.ones(len(values[0]))
        for j, x in reversed(list(enumerate(values))):
            if count := self.levels[j]:
                column = column * count + np.maximum(x, 0).astype(np.intp)
                entry = entry * (x >= 0)
            elif j != self.along:
                entry = entry * x
        return column, entry

    def fill(self, located: tuple[Positions, Vector], rows: Any, out: Matrix) -> None:
        out[:] = 0
        out[np.arange(len(out)), located[0][rows]] = located[1][rows]

    def times(self, matrix: Matrix) -> Functions:
        raise NotImplementedError("The penalty identifies random effects, so they take no constraint.")

    def slopes(self, along: int) -> "Indicators":
        return Indicators(self.levels, along)


@dataclass(frozen=True, eq=False)
class Eliminated:
    """Random effects that are a grouping factor's, and so have no dense column."""

    indicators: Indicators
    penalty: float  # on each effect, at an ``sp`` of 1
    width = 0

    def locate(self, values: Sequence[Vector]) -> tuple[Positions, Vector]:
        return self.indicators.locate(values)

    def fill(self, located: Any, rows: Any, out: Matrix) -> None:
        pass

    def times(self, matrix: Matrix) -> Functions:
        return self

    def slopes(self, along: int) -> Functions:
        return self


def eliminated(margin: Margin) -> PenalisedBasis:
    """The same model as ``random_effects`` gives once it is standardised."""
    located = (indicators := Indicators(margin.levels)).locate(margin.values)
    functions = Eliminated(indicators, float(np.square(located[1]).max()) or 1.0)
    return PenalisedBasis(functions, located, len(margin.values[0]), (np.empty((1, 0)),), 0, False)


def random_effects(margin: Margin) -> PenalisedBasis:
    """A coefficient for each group, all penalised alike."""
    if not any(margin.levels) and are_whole(np.abs(margin.values[0])):
        name = margin.names[0]
        warn(f"{name} is a number, so {margin.term} is one slope. If it labels groups, write factor({name}).")
    functions = Indicators(margin.levels)
    what = f"{margin.term}, with {functions.width:,} coefficients,"
    require_memory(SQUARE_COPIES * functions.width**2, what, "Fit it in memory and without edf= or fx=.")
    located = functions.locate(margin.values)
    return PenalisedBasis(functions, located, len(margin.values[0]), (np.eye(functions.width),), 0, False)
