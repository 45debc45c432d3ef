"""The linear relations that make some columns of a model matrix aliased."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from formulasmooth._base import Mask, Matrix, Points, Vector
from formulasmooth._numerics import QRFactor, Solution, column_norms, each_block

RELATION_TOLERANCE = 1e-5  # of the size of its terms. Rounded data keep a relation only so well


class Relations(NamedTuple):
    """At the rows of the fit, ``(x - shift) @ combinations`` is zero. It has a column per aliased column."""

    shift: Vector
    combinations: Matrix
    typical: Vector  # the size of each shifted column

    @classmethod
    def of(cls, factor: QRFactor, solution: Solution, total_weight: float) -> "Relations | None":
        """The relations that a solution found in the factor's columns, if there are any."""
        if solution.rank == len(factor.shift):
            return None
        x = factor.x
        combinations = solution.null_space(x, np.setdiff1d(np.arange(x.shape[1]), solution.kept))
        return cls(factor.shift, combinations, column_norms(x) / np.sqrt(total_weight))

    @classmethod
    def joined(cls, blocks: Mapping[int, "Relations"]) -> "Relations | None":
        """Those of several blocks of columns together, from the first column of each."""
        width = max((start + len(own.shift) for start, own in blocks.items()), default=0)
        shift, typical, combinations = np.zeros(width), np.zeros(width), []
        for start, own in blocks.items():
            at = slice(start, start + len(own.shift))
            shift[at], typical[at] = own.shift, own.typical
            combinations.append(np.pad(own.combinations, ((start, width - at.stop), (0, 0))))
        return cls(shift, np.hstack(combinations), typical) if blocks else None

    def broken_by(self, at: Points) -> Mask:
        """Whether each point breaks one of them. Any columns after those of the relations play no part."""

        def breaks(rows: slice) -> Mask:
            block = at[rows][:, : len(self.shift)] - self.shift
            sizes = (np.abs(block) + self.typical) @ np.abs(self.combinations)
            return (np.abs(block @ self.combinations) > RELATION_TOLERANCE * sizes).any(axis=1)

        return np.concatenate([np.zeros(0, dtype=bool), *each_block(breaks, at.shape)])
