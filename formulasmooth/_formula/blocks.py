"""The columns of one term, and a fast way to fill them. patsy's matrix is the definition."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, cached
from formulasmooth._formula.contrasts import Coding


class Part(NamedTuple):
    """One variable of a term. A numeric variable has no coding."""

    name: str
    suffixes: tuple[str, ...]
    coding: Coding | None = None


@dataclass(frozen=True)
class TermBlock:
    """A term's columns: every product of one column from each part, with the first part changing fastest."""

    start: int
    parts: tuple[Part, ...]

    @cached
    def width(self) -> int:
        return math.prod(len(part.suffixes) for part in self.parts)

    def column_names(self) -> list[str]:
        backwards = [[part.name + suffix for suffix in part.suffixes] for part in reversed(self.parts)]
        return [":".join(reversed(names)) for names in product(*backwards)]

    @cached
    def _plan(self) -> tuple[list[Any], list[Any], Any]:
        """The dense parts, the indicator parts, and the columns for the products of the dense parts.

        A row has at most one nonzero among a factor's indicators. So each level needs only the offset of
        its column, and a multiplier that is 0 for the reference level and 1 for the others.
        """
        dense, indicators = [], []
        columns, stride = np.array([self.start]), 1
        for name, suffixes, coding in self.parts:
            places = stride * np.arange(len(suffixes))
            if coding is None or coding.matrix is not None:
                dense.append((name, coding and coding.matrix))
                columns = np.add.outer(places, columns).ravel()
            elif (at := coding.reference) is None:
                indicators.append((name, places, np.ones(len(places))))
            else:
                shifts = np.concatenate([places[:at], [0], places[at:]])
                indicators.append((name, shifts, (np.arange(len(shifts)) != at).astype(float)))
            stride *= len(suffixes)
        return dense, indicators, columns

    def fill(self, values: dict[str, Any], rows: Any, out: Matrix) -> None:
        """Write the term's columns for these rows into ``out``, which has shape (len(rows), p)."""
        dense, indicators, columns = self._plan
        entries: Any = None
        for name, contrasts in dense:
            x = values[name][rows] if contrasts is None else contrasts[values[name][rows]]
            x = x[:, None] if x.ndim == 1 else x
            if entries is not None:
                x = (x[:, :, None] * entries[:, None, :]).reshape(len(x), x.shape[1] * entries.shape[1])
            entries = x
        if not indicators:
            out[:, self.start : self.start + self.width] = entries
            return
        for name, shifts, present in indicators:
            codes = values[name][rows, None]
            columns = columns + shifts.take(codes)
            entries = present.take(codes) if entries is None else entries * present.take(codes)
        out[:, self.start : self.start + self.width] = 0.0
        out[np.arange(len(out))[:, None], columns] = entries
