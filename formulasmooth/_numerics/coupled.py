"""The information of grouping factors whose levels are all coupled, as those that share a risk set are.

Nothing can be eliminated level by level, so it is one dense block after a first factor that has no levels.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics.elimination import CrossProducts, Elimination
from formulasmooth._numerics.group_columns import BlockColumns, GroupColumns


class CoupledProducts(CrossProducts):
    """All of it is in ``rest``."""

    @classmethod
    def of(cls, shapes: tuple[tuple[int, int], ...], block: Matrix) -> "CoupledProducts":
        return cls(shapes, np.empty((0, 1, 1)), np.empty((0, len(block))), block)

    def eliminate(self, penalty: Vector | float = 0.0, scales: Sequence[Matrix] | None = None) -> Elimination:
        padded = CrossProducts(((0, 1), *self.shapes), self.first, self.link, self.rest)
        eliminated = padded.eliminate(penalty, None if scales is None else [np.eye(1), *scales])
        return CoupledElimination(**vars(eliminated))


class CoupledElimination(Elimination):
    """What it gives for each factor leaves out that first one."""

    def inverse_blocks(self) -> list[Matrix]:
        return self._later_blocks()

    def explained(self) -> list[Matrix]:
        return super().explained()[1:]

    def covariance_root(self) -> Matrix:
        """A root of ``T inv(M) T'``."""
        return self.scaled(dtrtri(self.root, lower=True)[0].T)

    def unit_variances(self, rows: BlockColumns) -> Vector:
        first = GroupColumns(np.empty(0, dtype=np.intp), 0)
        return super().unit_variances(BlockColumns((first, *rows.groups), rows.dense))
