"""Evaluated variables, from which any block of the model matrix can be made."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error
from formulasmooth._formula.blocks import TermBlock
from formulasmooth._formula.variables import Variable

if TYPE_CHECKING:
    from formulasmooth._formula.design import Design


class Coordinates(NamedTuple):
    """The rows as a local smoother sees them: points in space, and a group for each."""

    names: tuple[str, ...]
    x: Matrix
    groups: Positions | None  # -1 for a combination of levels that the fit did not have
    group_labels: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class DesignRows:
    """The complete rows of some data under a design. Indexing gives those rows of the model matrix."""

    design: "Design"
    values: dict[str, Any]
    input_index: pd.Index
    kept: Positions | None
    offset: Vector | None = None
    y: Any = None
    # While a Series lives, pandas copies its memory before the user's frame can write to it.
    shared: tuple[pd.Series, ...] = field(default=(), repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "shared": ()}

    def __len__(self) -> int:
        return len(self.input_index if self.kept is None else self.kept)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), len(self.design.column_names)

    @cached
    def index(self) -> pd.Index:
        """The labels of the rows."""
        return self.input_index if self.kept is None else self.input_index[self.kept]

    def __getitem__(self, rows: Any) -> Matrix:
        if not isinstance(rows, slice):
            rows = _positions(rows)
        size = len(range(len(self))[rows] if isinstance(rows, slice) else rows)
        out = np.empty((size, len(self.design.column_names)), order="F")
        self.fill(rows, out)
        return out

    def fill(self, rows: Any, out: Matrix) -> None:
        """Write these rows of the model matrix into ``out``."""
        values = self.values
        copied, computed = self.design.fill_plan
        if self.design.intercept:
            out[:, 0] = 1.0
        for column, name in copied:
            out[:, column] = values[name][rows]
        for block in computed:
            block.fill(values, rows, out)

    def take(self, positions: Any) -> "DesignRows":
        """Some of the rows."""
        positions = _positions(positions)
        return replace(
            self,
            values={name: value[positions] for name, value in self.values.items()},
            kept=positions if self.kept is None else self.kept[positions],
            offset=None if self.offset is None else self.offset[positions],
            y=None if self.y is None else self.y[positions],
            shared=(),
        )

    def coordinates(self) -> Coordinates:
        """Each numeric variable once, so that ``a:b`` is a surface, and the combinations of levels."""
        numeric = (part for block in self.design.blocks for part in block.parts if not part.coding)
        names: list[str] = []
        blocks = []
        for part in dict.fromkeys(numeric):
            blocks.append(TermBlock(len(names), (part,)))
            names += blocks[-1].column_names()
        x = np.empty((len(self), len(names)))
        for block in blocks:
            block.fill(self.values, slice(None), x)

        factors, seen = self.design.factors, self.design.combinations
        if not factors:
            return Coordinates(tuple(names), x, None, ())
        if seen is None:
            raise Error("The factors have too many combinations for a fit within each. Use fewer factors.")
        keys = combination_keys(factors, self.values)
        groups = np.minimum(np.searchsorted(seen, keys), len(seen) - 1)
        groups[seen[groups] != keys] = -1
        codes = np.unravel_index(seen, [len(factor.labels) for factor in factors])
        labels = ([factor.labels[code] for code in part] for factor, part in zip(factors, codes, strict=True))
        return Coordinates(tuple(names), x, groups, tuple(map(":".join, zip(*labels, strict=True))))


def combination_keys(factors: tuple[Variable, ...], values: dict[str, Any]) -> Positions:
    """One number for each row's combination of levels."""
    keys = values[factors[0].name].astype(np.intp)
    for factor in factors[1:]:
        keys *= len(factor.labels)
        keys += values[factor.name]
    return keys


def _positions(rows: Any) -> Positions:
    rows = np.asarray(rows)
    return np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
