"""Tensor products of bases in one variable (Wood 2006). R: ``mgcv::te`` and ``ti``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np
from scipy.linalg import inv

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics import each_block
from formulasmooth._terms.bases.protocol import Functions, PenalisedBasis, evaluate

DEFAULT_MARGIN_K = 5
STABLE = np.finfo(float).eps ** -0.66  # mgcv's limit on the condition number of a change of coordinates


@dataclass(frozen=True, eq=False)
class Products:
    """Every product of one function from each margin, the last varying fastest."""

    margins: tuple[Functions, ...]
    mixture: Matrix  # from the products to these functions

    @property
    def width(self) -> int:
        return self.mixture.shape[1]

    def locate(self, values: Sequence[Vector]) -> tuple[Any, ...]:
        return tuple(margin.locate([x]) for margin, x in zip(self.margins, values, strict=True))

    def factors(self, located: tuple[Any, ...], rows: Any, count: int) -> list[Matrix]:
        """Each margin at ``count`` of the located points, as (function, row)."""
        pairs = zip(self.margins, located, strict=True)
        return [evaluate(margin, places, rows, count).T for margin, places in pairs]

    def fill(self, located: tuple[Any, ...], rows: Any, out: Matrix) -> None:
        np.matmul(self.mixture.T, reduce(_products, self.factors(located, rows, len(out))), out=out.T)

    def times(self, matrix: Matrix) -> "Products":
        return replace(self, mixture=self.mixture @ matrix)

    def slopes(self, along: int) -> "Products":
        margins = (margin.slopes(0) if j == along else margin for j, margin in enumerate(self.margins))
        return replace(self, margins=tuple(margins))


def _products(left: Matrix, right: Matrix) -> Matrix:
    return (left[:, None] * right).reshape(len(left) * len(right), left.shape[1])


@dataclass(frozen=True, eq=False)
class TensorBasis(PenalisedBasis):
    """The products themselves, unmixed, whose sums and norm follow from the margins."""

    functions: Products

    def sums_and_norm(self) -> tuple[Vector, float]:
        def of_block(rows: slice) -> tuple[Matrix, float]:
            factors = self.functions.factors(self.located, rows, rows.stop - rows.start)
            *first, last = factors
            sums = reduce(_products, first) @ last.T if first else last.sum(axis=1)
            return sums, float(np.prod([np.abs(factor).sum(axis=0) for factor in factors], axis=0).max())

        sums, sizes = zip(*each_block(of_block, (self.n, self.functions.width)), strict=True)
        return np.sum(sums, axis=0).ravel(), max(sizes)

    def times(self, matrix: Matrix) -> PenalisedBasis:
        return PenalisedBasis(**vars(self)).times(matrix)


def by_values(basis: PenalisedBasis, x: Vector) -> PenalisedBasis:
    """The basis whose coefficients are its values at even steps of x, unless that would be unstable.

    A margin's penalty then measures roughness in one direction, summed over a grid in the others.
    """
    functions = basis.functions
    grid = functions.locate([np.linspace(x.min(), x.max(), functions.width)])
    values = evaluate(functions, grid, slice(None), functions.width)
    return basis.times(inv(values)) if np.linalg.cond(values) < STABLE else basis


def tensor(margins: Sequence[PenalisedBasis]) -> PenalisedBasis:
    """The product of the margins, with a penalty for each."""
    widths = [margin.functions.width for margin in margins]
    roots = tuple(
        np.kron(np.kron(np.eye(math.prod(widths[:j])), margin.roots[0]), np.eye(math.prod(widths[j + 1 :])))
        for j, margin in enumerate(margins)
    )
    functions = Products(tuple(margin.functions for margin in margins), np.eye(math.prod(widths)))
    located = tuple(margin.located for margin in margins)
    null_dim = math.prod(margin.null_dim for margin in margins)
    can_grow = any(margin.can_grow for margin in margins)
    return TensorBasis(functions, located, margins[0].n, roots, null_dim, can_grow)
