"""The objective of least squares, which one pass over the rows gives at all coefficients."""

from dataclasses import dataclass
from typing import Any, Self, cast

import numpy as np

from formulasmooth._base import Matrix, Vector, dot
from formulasmooth._engine.objective import ResponseRows, Summed
from formulasmooth._numerics import CrossProducts, Elimination


@dataclass(frozen=True, eq=False)
class QuadraticObjective:
    """The sums at ``origin``. That should be near the minimum, so that the deviance keeps its digits."""

    origin: Vector
    sums: Summed
    groups: Any  # the sparse (q, q) cross-products
    unit: float

    @classmethod
    def of(cls, rows: ResponseRows, origin: Vector, unit: float) -> Self:
        sums = cast(Summed, rows.sums(origin))
        sums = sums._replace(products=cast(CrossProducts, sums.products).for_reuse())
        return cls(origin, sums, group_products(rows, rows.weights), unit)

    def at(self, coefficients: Vector) -> Summed | None:
        sums, step = self.sums, coefficients - self.origin
        score = sums.score - information_times(sums, self.groups, step)
        return sums._replace(deviance=sums.deviance - dot(step, sums.score + score), score=score)

    def determinant_gradient(self, coefficients: Vector, root: Matrix, groups: Elimination | None) -> Vector:
        return np.zeros(len(coefficients))


def group_products(rows: ResponseRows, weights: Vector | None) -> Any:
    """``Z' W Z``, as a sparse matrix."""
    z = rows.sparse
    return z.T @ (z if weights is None else z.multiply(weights[:, None]).tocsr())


def information_times(sums: Summed, groups: Any, right: Matrix) -> Matrix:
    """The information times a vector or a matrix, given its block for the groups."""
    effects, dense = np.split(right, [len(sums.link)])
    top = groups @ effects + sums.link @ dense
    return np.concatenate([top, sums.link.T @ effects + sums.information @ dense])
