"""Rows sorted into the intervals between knots, and the sums and reductions over each interval."""

from collections.abc import Callable

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, each
from formulasmooth._numerics import Knots, Places

BLOCK_ROWS = 2**15  # One thread takes about this many rows at a time, so that its arrays stay in cache.


class Intervals:
    """Weighted rows in the order of x. Every knot must be one of the rows, so that no interval is empty."""

    def __init__(self, knots: Knots, ordered: Vector, order: Positions, weights: Vector) -> None:
        self.knots, self.order, self.weights = knots, order, weights[order]
        self.starts = np.append(np.searchsorted(ordered, knots.at[:-1]), len(ordered))
        ends = [*range(0, len(ordered), BLOCK_ROWS), len(ordered)]
        self.cuts = sorted(set(self.starts.searchsorted(ends).tolist()))
        parts = self._each(lambda rows, _: knots.locate(ordered[rows]))
        self.places = Places(*map(np.concatenate, zip(*parts, strict=True)))
        self.maps = knots.polynomials()[:-2]

    def _each(self, work: Callable[[slice, Positions], object]) -> list:
        """``work(rows, starts)`` on runs of whole intervals. ``starts`` counts from the run's first row."""

        def of_run(run: int) -> object:
            starts = self.starts[self.cuts[run] : self.cuts[run + 1] + 1]
            return work(slice(starts[0], starts[-1]), starts[:-1] - starts[0])

        return list(each(of_run, range(len(self.cuts) - 1)))

    def sums(self, values: Matrix, degree: int, weight_power: int) -> Matrix:
        """The total of each term times ``values * weights**weight_power``, as (interval, term, column)."""

        def of_run(rows: slice, starts: Positions) -> Matrix:
            weighted = np.multiply(values[self.order[rows]].T, self.weights[rows] ** weight_power, order="C")
            return np.add.reduceat(self.places.take(rows).terms(degree)[:, None] * weighted, starts, axis=2)

        return np.ascontiguousarray(np.concatenate(self._each(of_run), axis=2).transpose(2, 0, 1))

    def reduce(self, y: Matrix) -> tuple[Matrix, float]:
        """Reduce each interval's rows to four with the same least-squares solution.

        Returns those rows (intervals, 4, 4 + responses) and the residual sum of squares that they omit. The
        columns are the interval's local numbers, then the responses. This is QR by modified Gram-Schmidt, in
        all intervals at once.
        """

        def of_run(rows: slice, starts: Positions) -> tuple[Matrix, float]:
            columns = np.vstack([self.places.take(rows).terms(), y[self.order[rows]].T])
            columns *= np.sqrt(self.weights[rows])
            counts = np.append(starts[1:], columns.shape[1]) - starts
            triangles = np.zeros((4, len(columns), len(starts)))
            for k in range(4):
                products = np.add.reduceat(columns[k:] * columns[k], starts, axis=1)
                squares = np.where(products[0] > 0, products[0], np.inf)
                triangles[k, k:] = products / np.sqrt(squares)
                columns[k + 1 :] -= (products[1:] / squares).repeat(counts, axis=1) * columns[k]
            return triangles.transpose(2, 0, 1), float(np.einsum("ij,ij->", columns[4:], columns[4:]))

        triangles, left_over = zip(*self._each(of_run), strict=True)
        data = np.ascontiguousarray(np.concatenate(triangles))
        data[:, :, :4] = data[:, :, :4] @ self.maps
        return data, sum(left_over)
