"""Tensor products of bases in one variable (Wood 2006). R: ``mgcv::te`` and ``ti``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import inv

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._models.gam.bases.protocol import Functions, PenalisedBasis, evaluate

DEFAULT_MARGIN_K = 5
STABLE = np.finfo(float).eps ** -0.66  # mgcv's limit on the condition number of a change of coordinates


@dataclass(frozen=True, eq=False)
class Products:
    """Every product of one function from each margin, the last varying fastest."""

    margins: tuple[Functions, ...]
    mixture: Matrix | None = None  # from the products to these functions, if they differ

    @property
    def width(self) -> int:
        if self.mixture is None:
            return math.prod(margin.width for margin in self.margins)
        return self.mixture.shape[1]

    def locate(self, values: Sequence[Vector]) -> tuple[Any, ...]:
        return tuple(margin.locate([x]) for margin, x in zip(self.margins, values, strict=True))

    def fill(self, located: tuple[Any, ...], rows: Any, out: Matrix) -> None:
        pairs = zip(self.margins, located, strict=True)
        products, *others = (evaluate(margin, places, rows, len(out)).T for margin, places in pairs)
        for other in others:
            products = (products[:, None] * other).reshape(len(products) * len(other), len(out))
        if self.mixture is None:
            out[:] = products.T
        else:
            np.matmul(self.mixture.T, products, out=out.T)

    def times(self, matrix: Matrix) -> "Products":
        return replace(self, mixture=matrix if self.mixture is None else self.mixture @ matrix)

    def slopes(self, along: int) -> "Products":
        margins = (margin.slopes(0) if j == along else margin for j, margin in enumerate(self.margins))
        return replace(self, margins=tuple(margins))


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
    return PenalisedBasis(
        functions=Products(tuple(margin.functions for margin in margins)),
        located=tuple(margin.located for margin in margins),
        n=margins[0].n,
        roots=roots,
        null_dim=math.prod(margin.null_dim for margin in margins),
        can_grow=any(margin.can_grow for margin in margins),
    )
