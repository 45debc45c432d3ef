"""The k-d tree of interpolated loess, and the cubic blending of its vertices (Cleveland and Grosse 1991)."""

from itertools import product

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector

PADDING = 0.005  # As in R, the outer box extends this share of each predictor's range beyond the data.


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
