"""Loess fitted at the vertices of a k-d tree and blended between them. R: ``surface="interpolate"``.

The blending is cubic (Cleveland and Grosse 1991). ``S = blend @ vertex_rows``, so hat values and variances
are those of the surface itself.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any, Self

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, blocks, each, progress, run
from formulasmooth._models.local.shared_basis import HELD_NUMBERS
from formulasmooth._models.local.smoother import LocalSmoother
from formulasmooth._models.local.window import Box
from formulasmooth._numerics import Line, value_and_slope_rows
from formulasmooth._smoothing import BLOCK_NUMBERS, Smoother, Sweep, Where, altered

PADDING = 0.005  # As in R, the outer box extends this share of each predictor's range beyond the data.
VERTEX_COST = 10  # A vertex costs this many fits: its value and slope use windows too long for the cache.
MOST_VERTICES = 64  # The covariance matrix of a group grows as the square of its vertices, so cap them.
# A group may always hold this many numbers per row and extra predictor, or large data would need many groups.
HELD_PER_ROW = 48


def _lower_count(values: Vector) -> int:
    """The number of sorted values below a cut: half of them, moved to the nearer end of a run of ties."""
    half = (len(values) + 1) // 2
    fewer, more = (int(values.searchsorted(values[half - 1], side=side)) for side in ("left", "right"))
    if fewer and half - fewer < more - half:
        return fewer
    return more if more < len(values) else half


def _hermite(at: Vector, ends: Matrix, slope: bool = False) -> tuple[Matrix, Matrix]:
    """The cubic Hermite basis at m points, or its derivative if ``slope`` is true.

    ``ends`` is (2, m). The results are the weights on the values and on the slopes at the ends, each (2, m).
    """
    width = ends[1] - ends[0]
    u = (at - ends[0]) / width
    v = 1 - u
    if slope:
        upper = 6 * u * v / width
        return np.array([-upper, upper]), np.array([v * (1 - 3 * u), u * (1 - 3 * v)])
    upper, bump = u * u * (3 - 2 * u), u * v * width
    return np.array([1 - upper, upper]), np.array([bump * v, -bump * u])


class Cells:
    """Boxes that halve the rows until each holds at most ``most``. In one predictor, x must be sorted.

    Cell i is cut at ``cut[i]`` along ``axis[i]`` into ``lower[i]``, which keeps the points on the cut,
    and ``lower[i] + 1``. A leaf is its own ``lower``, with an infinite cut.
    """

    def __init__(self, x: Matrix, scales: Vector, most: int) -> None:
        d, columns = x.shape[1], np.ascontiguousarray(x.T)
        self.scales = scales
        self.least, self.greatest = columns.min(axis=1), columns.max(axis=1)
        margin = PADDING * np.where(self.greatest > self.least, self.greatest - self.least, scales)
        margin = np.maximum(margin, np.spacing(np.maximum(-self.least, self.greatest)))
        boxes, contents = [np.array([self.least - margin, self.greatest + margin])], {0: columns}
        splits, depths = [], [0]
        for cell, box in enumerate(boxes):  # The list grows as cells are cut.
            rows, axis = contents.pop(cell), 0
            if d > 1 and rows.shape[1] > most:
                axis = int(np.argmax(np.ptp(rows, axis=1) / scales))
                rows = rows.take(np.argsort(rows[axis]), axis=1)
            count = _lower_count(rows[axis]) if rows.shape[1] > most else 0
            if not count or (cut := rows[axis, count - 1]) in box[:, axis]:
                splits.append((0, np.inf, cell))
                continue
            if d > 1 and cut == rows[axis, -1]:  # The cut separates ties, so sort them fully.
                rows = rows[:, np.lexsort([*rows, rows[axis]])]
            splits.append((axis, cut, len(boxes)))
            for side, part in ((1, rows[:, :count]), (0, rows[:, count:])):
                contents[len(boxes)] = part
                boxes.append(box.copy())
                boxes[-1][side, axis] = cut
                depths.append(depths[cell] + 1)
        self.axis, self.cut, self.lower = map(np.array, zip(*splits, strict=True))
        self.depth, self.bounds = depths[-1], np.array(boxes).transpose(2, 1, 0).copy()  # (axis, side, cell)
        self.sides = np.array(list(product((0, 1), repeat=d)))  # of each corner, along each axis
        corners = self.bounds[np.arange(d), self.sides].transpose(0, 2, 1)
        self.vertices, found = np.unique(corners.reshape(-1, d), axis=0, return_inverse=True)
        self.corners = found.reshape(2**d, -1)

    def locate(self, at: Matrix) -> Positions:
        """The leaf that holds each point."""
        cell, points = np.zeros(len(at), dtype=np.intp), np.arange(len(at))
        for _ in range(self.depth):
            along = at[points, self.axis[cell]] if at.shape[1] > 1 else at[:, 0]
            cell = self.lower[cell] + (along > self.cut[cell])
        return cell

    def blend(self, at: Matrix, slope: bool = False) -> tuple[Positions, Matrix]:
        """Each point's vertices (k, points), and the weights on their value and slopes (k, 1 + d, points).

        Slopes are per unit of ``scales``, so that their variances cannot overflow. The weights are NaN
        outside the range of the data.
        """
        inside = at.clip(self.least, self.greatest)
        cell, d = self.locate(inside), at.shape[1]
        bases = [_hermite(inside[:, k], self.bounds[k].take(cell, axis=1), slope) for k in range(d)]
        vertices, weights = self.corners.take(cell, axis=1), np.ones((2**d, 1 + d, len(at)))
        for corner, k, part in product(range(2**d), range(d), range(1 + d)):
            weights[corner, part] *= bases[k][part == 1 + k][self.sides[corner, k]]
        if d == 2:
            edges = [self._edge(inside, cell, k, side, bases[k]) for k, side in product((0, 1), repeat=2)]
            vertices = np.concatenate([vertices, *(edge[0] for edge in edges)])
            weights = np.concatenate([-weights, *(edge[1] for edge in edges)])
        weights[:, 1:] /= self.scales[:, None]
        weights[:, :, (inside != at).any(axis=1)] = np.nan
        return vertices, weights

    def _edge(
        self, at: Matrix, cell: Positions, across: int, side: int, basis: tuple[Matrix, Matrix]
    ) -> tuple[Positions, Matrix]:
        """One edge's term in the blend in two predictors.

        The adjacent cell may be smaller, and then its vertices on this edge are the nearer ones to use.
        """
        along, beyond = 1 - across, at.copy()
        edge = self.bounds[across, side, cell]
        beyond[:, across] = np.nextafter(edge, np.inf) if side else edge
        other, ends = self.locate(beyond), []
        for end in (0, 1):
            nearer = (self.bounds[along, end, other] - self.bounds[along, end, cell]) * (1 - 2 * end) > 0
            own, facing = (end * 2**across + near * 2**along for near in (side, 1 - side))
            ends.append(np.where(nearer, self.corners[facing, other], self.corners[own, cell]))
        vertices = np.array(ends)
        value, tangent = _hermite(at[:, along], self.vertices[vertices, along])
        weights = np.empty((2, 3, len(at)))
        weights[:, 0], weights[:, 1 + along] = value * basis[0][side], tangent * basis[0][side]
        weights[:, 1 + across] = value * basis[1][side]
        return vertices, weights


class InterpolatedLoess(Smoother):
    """Interpolates an exact loess's values and slopes at the corners of cells of up to ``most`` rows."""

    # The last response and its vertex fits, which make predictions quick.
    _last: tuple[Matrix, Matrix] = np.empty(0), np.empty(0)

    def __init__(self, exact: LocalSmoother, most: int) -> None:
        super().__init__(exact.points, exact.weights)
        self.exact, self.slope, sample = exact, False, exact.sample
        x = sample.x if sample.x.shape[1] > 1 else sample.line.repeat(sample.line.x)[:, None]
        self.cells = Cells(x, exact.window.scales, most)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_last"}

    def reweighted(self, robustness: Vector) -> Self:
        """A copy whose vertex fits multiply the weights by ``robustness``."""
        # ``__getstate__`` keeps the last vertex fits out of the copy.
        return altered(self, exact=self.exact.reweighted(robustness))

    def matrix(self, at: Matrix) -> Matrix:
        vertices = np.unique(self.cells.blend(at)[0])
        rows, undefined = self._vertex_rows(vertices, np.arange(len(self.weights)))
        return self._blend(at, vertices, undefined) @ rows

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        vertices, n = self.cells.vertices, len(self.weights)
        totals = np.zeros((len(vertices), 1 + at.shape[1]))  # The weight on each vertex's value and slopes.
        for block in blocks(len(at), BLOCK_NUMBERS // 2 ** at.shape[1]):
            used, weights = self.cells.blend(at[block], self.slope)
            for part, weight in enumerate(weights.swapaxes(0, 1) * multipliers[block]):
                totals[:, part] += np.bincount(used.ravel(), weight.ravel(), len(vertices))
        out, used = np.zeros(n), np.flatnonzero(totals.any(axis=1))

        def of_block(block: Positions) -> tuple[Positions, Vector]:
            reached = self._reached(block)
            return reached, totals[block].ravel() @ self._vertex_rows(block, reached)[0]

        for reached, sums in each(of_block, self._vertex_blocks(used), "Averaging"):
            out[reached] += sums
        return out

    def derivative(self) -> Smoother:
        self.exact.derivative()  # This raises if the exact smoother has no derivative.
        return altered(self, slope=True)

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        points = self.exact.sample.x if at is None else at[:]
        out = Sweep.empty(len(points), y, row_variance, hat)
        if y is not None:
            self._fill_values(points, y, out)
        if row_variance is not None or hat:
            targets, vertices = np.arange(len(points)), np.arange(len(self.cells.vertices))
            groups = list(self._groups(points, 0, targets, vertices))
            if self.exact.window.count < BLOCK_NUMBERS:
                run(lambda group: self._fill_group(points, *group, row_variance, out), groups, "Smoothing")
            else:  # One group at a time saves memory, and has enough work for every thread.
                for group in progress(groups, len(groups), "Smoothing"):
                    self._fill_group(points, *group, row_variance, out)
        return out

    def _vertex_rows(self, vertices: Positions, reached: Positions) -> tuple[Matrix, Vector]:
        """The smoother rows for each vertex's value and slopes, as (vertices * (1 + d), reached).

        The second result is NaN for a vertex with no data, and 0 for the others.
        """
        exact, at = self.exact, self.cells.vertices[vertices]
        x, local_weights = exact.sample.x.T.take(reached, axis=1).T, exact.local_weights[reached]
        rows = np.empty((len(at), 1 + at.shape[1], len(x)))

        def fill(block: slice) -> None:
            weights = exact.window.weights(at[block], x)
            weights *= local_weights
            rows[block] = value_and_slope_rows(x, at[block], weights, exact.degree)
            rows[block, 1:] *= exact.window.scales[:, None]

        run(fill, blocks(len(at), max(1, BLOCK_NUMBERS // len(x))), "Smoothing")
        undefined = 0 * rows[:, 0, 0]
        rows[np.isnan(undefined)] = 0
        return rows.reshape(-1, len(x)), undefined

    def _blend(self, at: Matrix, vertices: Positions, undefined: Vector) -> Matrix:
        """The matrix from these vertices' values and slopes to the surface."""
        used, weights = self.cells.blend(at, self.slope)
        used, blend = vertices.searchsorted(used), np.zeros((len(at), len(vertices), weights.shape[1]))
        for vertex, weight in zip(used, weights, strict=True):
            blend[np.arange(len(at)), vertex] += weight.T
        return blend.reshape(len(at), -1) + undefined[used].sum(axis=0)[:, None]

    def _reached(self, vertices: Positions) -> Positions:
        """The rows that may be in these vertices' windows."""
        window, x = self.exact.window, np.ascontiguousarray(self.exact.sample.x.T)
        box = Box.around(window, self.cells.vertices[vertices])
        box.radius = box.kth(x, window.count) * window.stretch**2
        return np.flatnonzero(box.reaches(x))

    def _vertex_fits(self, y: Matrix) -> Matrix:
        """The value and slopes at each vertex: (1 + d, vertices, responses)."""
        exact, at = self.exact, self.cells.vertices
        if at.shape[1] == 1:
            sums, line = exact.sample.sums(exact, y, None, VERTEX_COST * len(at)), Line(at[:, 0])
            sweeps = (sums.sweep(exact.window, exact.degree, slope, line, False) for slope in (False, True))
            value, slope = (sweep.values for sweep in sweeps)
            exact.sample.last_sums = None  # Only the vertex fits are needed again, and they are far smaller.
            return np.array([value, np.nan_to_num(slope) * exact.window.scales * (exact.degree > 0)])
        fits = np.empty((len(at), 1 + at.shape[1], y.shape[1]))

        def fill(block: Positions) -> None:
            reached = self._reached(block)
            rows, undefined = self._vertex_rows(block, reached)
            fits[block] = (rows @ y[reached]).reshape(-1, *fits.shape[1:]) + undefined[:, None, None]

        run(fill, self._vertex_blocks(np.arange(len(at))), "Smoothing")
        return fits.transpose(1, 0, 2)

    def _vertex_blocks(self, vertices: Positions) -> list[Positions]:
        window = self.exact.window
        size = np.clip(2 * BLOCK_NUMBERS // window.count, 1, MOST_VERTICES)
        cells = Box.around(window, self.cells.vertices[vertices]).split(size) if len(vertices) else []
        return [vertices[cell.targets] for cell in cells]

    def _fill_values(self, at: Matrix, y: Matrix, out: Sweep) -> None:
        last, fits = self._last
        if not np.array_equal(y, last):
            fits = self._vertex_fits(y.reshape(len(y), -1))
            self._last = np.array(y), fits

        def fill(block: slice) -> None:
            used, weights = self.cells.blend(at[block], self.slope)
            values = np.einsum("kpm,pkmr->mr", weights, fits.take(used, axis=1))
            out.values[block] = values.reshape(-1, *y.shape[1:])

        run(fill, blocks(len(at), max(1, BLOCK_NUMBERS // (2 * len(fits) * fits.shape[2]))), "Smoothing")

    def _groups(
        self, at: Matrix, cell: int, targets: Positions, vertices: Positions
    ) -> Iterator[tuple[Positions, Positions]]:
        """Divide the points in a cell until the rows of the vertices around each group fit in memory."""
        cells, n, d = self.cells, *self.exact.sample.x.shape
        axis, cut, lower = cells.axis[cell], cells.cut[cell], cells.lower[cell]
        above, along = at[targets, axis] > cut, cells.vertices[vertices, axis]
        size = len(vertices) * (1 + d) * min(n, 4 * self.exact.window.count)
        small = len(vertices) <= MOST_VERTICES and size <= max(HELD_NUMBERS, HELD_PER_ROW * n * (d - 1))
        if lower == cell or (small and above.any() and not above.all()):
            yield targets, vertices
            return
        for child, inside, around in ((lower, ~above, along <= cut), (lower + 1, above, along >= cut)):
            if inside.any():
                yield from self._groups(at, child, targets[inside], vertices[around])

    def _fill_group(
        self, at: Matrix, targets: Positions, vertices: Positions, row_variance: Vector | None, out: Sweep
    ) -> None:
        """The variances and hat values at one group of points."""
        reached = self._reached(vertices)
        rows, undefined = self._vertex_rows(vertices, reached)
        covariance = None if row_variance is None else (rows * row_variance[reached]) @ rows.T

        def fill(block: slice) -> None:
            chosen = targets[block]
            blend = self._blend(at[chosen], vertices, undefined)
            if covariance is not None:
                out.variance[chosen] = np.maximum(np.vecdot(blend @ covariance, blend), 0)
            if len(out.hat):
                own = reached.searchsorted(chosen).clip(max=len(reached) - 1)
                out.hat[chosen] = np.vecdot(blend, rows[:, own].T) * (reached[own] == chosen)

        run(fill, blocks(len(targets), max(1, BLOCK_NUMBERS // len(rows))), "Smoothing")
