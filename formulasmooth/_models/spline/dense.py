"""The penalised spline as one small dense problem, for a few hundred knots."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from formulasmooth._base import Matrix, Positions, Vector, each
from formulasmooth._numerics import Knots, Path, Places, triangle_of
from formulasmooth._smoothing.protocol import Directions

BLOCK_ROWS = 2**15  # One thread takes about this many rows at a time, so that its arrays stay in cache.
FREE = 2  # The constant and the line go unpenalised.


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


class DenseSystem:
    """Ridge regression on the knots' basis, with no penalty on the constant and linear terms.

    ``data`` is the result of ``Intervals.reduce``, of shape (intervals, 4, 4 + responses).
    """

    def __init__(self, knots: Knots, data: Matrix) -> None:
        basis = knots.basis()
        p = basis.shape[2]
        rows = np.concatenate([data[:, :, :4] @ basis, data[:, :, 4:]], axis=2).reshape(4 * len(data), -1)
        triangle = triangle_of(rows[rows.any(axis=1)])
        self.path = Path.of(triangle[:, :p], triangle[:, p:], free=FREE)
        self.axes = (basis.reshape(-1, p) @ self.path.axes).reshape(len(data), 4, -1)

    def score(self, penalty: float) -> tuple[float, float]:
        """The edf, and the residual sum of squares of the reduced rows."""
        return self.path.edf(penalty), self.path.rss(penalty)

    def inverse(self, penalty: float) -> "DenseInverse":
        return DenseInverse(self, penalty)

    def directions(self, intervals: Intervals, y: Matrix) -> Directions:
        """The directions at every row, in the order of x. The weights count as if their mean were 1."""
        places, y = intervals.places, y[intervals.order]
        values = (places.terms().T[:, None] @ (intervals.maps @ self.axes)[places.piece])[:, 0].T
        return Directions(self.path, values, y - y.mean(axis=0), intervals.weights)


class DenseInverse:
    """The inverse of ``X'WX + penalty``, held as a square root of shape (intervals, 4, coefficients).

    The second axis is an interval's local numbers, which ``_numerics.splines`` defines. In each method,
    ``maps`` are 4 x 4 matrices from local numbers to the terms of a polynomial.
    """

    def __init__(self, system: DenseSystem, penalty: float) -> None:
        self.path, self.sizes = system.path, np.sqrt(system.path.precision(penalty))
        self.root = system.axes / self.sizes

    def sampling_blocks(self, maps: Matrix, source: Positions) -> Matrix:
        """The sandwich of ``blocks`` around ``X'WX`` itself, which is diagonal along the directions."""
        left = maps @ (self.root * (self.path.lengths / self.sizes))[source]
        return left @ left.mT

    def error_root(self) -> Matrix:
        """A root of the sampling covariance of the local numbers."""
        # The directions' signs depend on rounding, and so on the order of the rows. This rotation from
        # the directions back to the knots' basis cancels them.
        axes = self.path.axes
        rotation = block_diag(np.diag(np.sign(axes.diagonal()[:FREE])), axes[FREE:, FREE:]).T
        return np.tensordot(self.root * (self.path.lengths / self.sizes), rotation, 1)

    def solve(self, xtwy: Matrix) -> Matrix:
        """The solution's local numbers, from each interval's part of ``X'Wy``. Both are (intervals, 4, k)."""
        flat = self.root.reshape(-1, self.root.shape[2])
        return (flat @ (flat.T @ xtwy.reshape(len(flat), -1))).reshape(xtwy.shape)

    def blocks(self, maps: Matrix, source: Positions, meat: tuple[Matrix, Matrix] | None = None) -> Matrix:
        """The inverse between the terms of each piece or, given a meat, the sandwich around it.

        The meat is a map and a 4 x 4 matrix of terms for each interval.
        """
        left = maps @ self.root[source]
        if meat is None:
            return left @ left.mT
        inner, size = meat[0] @ self.root, self.root.shape[2]
        middle = inner.reshape(-1, size).T @ (meat[1] @ inner).reshape(-1, size)
        return (left.reshape(-1, size) @ middle).reshape(left.shape) @ left.mT
