"""Rows whose linear predictors all have the same columns, each with coefficients of its own."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from formulasmooth._base import Matrix, R, blocks, each
from formulasmooth._engine.leverage import FEW_PREDICTORS
from formulasmooth._engine.objective import BLOCK_ROWS, ResponseRows
from formulasmooth._numerics import Elimination
from formulasmooth._terms.grouped import lower_triangle

BLOCK_NUMBERS = 2**17  # a block of 1 MB stays in the processor's cache
LEAST_BLOCK_ROWS = 256  # matrix products on fewer rows are inefficient


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows that fit in the cache with ``width`` numbers for each row."""
    return blocks(n, min(BLOCK_ROWS, max(LEAST_BLOCK_ROWS, BLOCK_NUMBERS // width)))


class SharedColumnRows(ResponseRows):
    """Every block of the information is ``x' W x``. W is positive on the diagonal, and negative off it."""

    def dense_information(self, information: Matrix) -> tuple[Matrix, Matrix]:
        if self.groups:
            return super().dense_information(information)
        x, (first, second) = self.linear[0].x.T, lower_triangle(len(self.linear))
        weights, sums = information[first, second], np.empty((len(first), len(x), len(x)))
        if len(x) < 2 * len(weights):  # the products of two columns then cost less than the weighted columns
            for j, column in enumerate(x):
                sums[:, j, j:] = sums[:, j:, j] = weights @ (column * x[j:]).T
        else:
            for j, root in enumerate(np.sqrt(np.abs(weights))):
                sums[j] = (scaled := root * x) @ scaled.T * (1 if first[j] == second[j] else -1)
        places, out = np.array([own.places for own in self.linear]), np.empty((self.width, self.width))
        down, across = places[first, :, None], places[second, None]
        out[down, across] = out[across, down] = sums
        return out, np.empty((0, self.width))

    def covariances(self, root: Matrix, groups: Elimination | None) -> Matrix:
        if self.groups or len(self.linear) <= FEW_PREDICTORS:
            return super().covariances(root, groups)
        spreads = np.stack(self.spreads(root), axis=1)
        return (spreads @ spreads.mT).T

    def reduce(self, work: Callable[[ResponseRows], R], merge: Callable[[Any], Any]) -> R:
        """The information of one block can be large, so each is merged as it comes."""
        parts = row_blocks(len(self.y), len(self.linear) ** 2)
        if self.groups or len(parts) < 2:
            return work(self)
        return reduce(lambda *pair: merge(pair), each(lambda rows: work(self.take(rows)), parts))
