"""How much each training row counts in the local fit at a point, and which rows a window can reach."""

import operator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector
from formulasmooth._base.threads import while_wanted
from formulasmooth._numerics.kernels import TIE, Kernel

LARGEST_RATIO = 1e100  # Ratios of lengths are capped here, so that their squares cannot overflow.
REACH_MARGIN = 1 + 1e-6  # A search for a window's rows looks this much further, so that rounding loses none.
CACHED_NUMBERS = 2**17  # A block this size stays in cache, and is large enough that threads seldom wait.
FEW_TARGETS = 200  # Halving a box of no more targets than this costs more than it saves.
ROUNDING = 1e-12  # This bounds the relative error of a squared distance, generously.


@dataclass(frozen=True, eq=False)
class Window:
    """A kernel of the Euclidean distance, after dividing each predictor by its scale.

    The radius is 1, or if ``count`` is given, ``stretch`` times the distance to the count-th nearest row.
    A row within ``tie_tolerance`` of the edge is on it.
    """

    kernel: Kernel
    scales: Vector
    count: int = 0
    stretch: float = 1.0
    tie_tolerance: float = 0.0

    def squared_distances(self, at: Matrix, x: Matrix) -> Matrix:
        """The (m, n) squared distances from ``at`` (m, d) to ``x`` (n, d).

        Subtracting before scaling keeps ties, wherever the origin is.
        """
        gaps = (np.subtract(x[:, k], at[:, k, None]) * (1 / scale) for k, scale in enumerate(self.scales))
        return reduce(operator.iadd, (np.square(gap, out=gap) for gap in gaps))

    def weights(self, at: Matrix, x: Matrix) -> Matrix:
        """The kernel weight of each x at each point. x must hold every row that the windows reach."""
        squared, radius = self.squared_distances(at, x), np.ones(len(at))
        if self.count:
            radius = np.partition(squared, self.count - 1, axis=1)[:, self.count - 1] * self.stretch**2
        return self.within(squared, radius)

    def snapped(self, squared: Matrix, radius: Vector) -> Matrix:
        """The squared distances, with those that tie with the edge moved onto it, in place."""
        edge = np.sqrt(radius)
        if self.tie_tolerance > TIE * edge.min():
            tied = np.abs(np.sqrt(squared) - edge[:, None]) <= self.tie_tolerance
            np.copyto(squared, radius[:, None], where=tied)
        return squared

    def within(self, squared: Matrix, radius: Vector) -> Matrix:
        """The kernel weights, from the squared distances to every row in reach, and the squared radii."""
        nearest = self.snapped(squared, radius).min(axis=1)
        if self.count:
            # Where no row is inside the radius, the rows that tie on it share the weight.
            empty = nearest >= radius * self.kernel.reach**2
            if empty.any():
                squared[empty] = squared[empty] > radius[empty, None] * (1 + TIE) ** 2
                radius = np.where(empty, 1, radius)
        return self.profile(squared, radius, nearest)

    def profile(self, squared: Matrix, radius: Vector, nearest: Vector) -> Matrix:
        """The kernel, given each point's squared distances, squared radius and least squared distance."""
        if self.count:
            squared *= 1 / radius[:, None]
        elif not self.kernel.compact:
            # A common factor cancels in the fit, and without it a distant point's weights underflow.
            squared -= nearest[:, None]
        return self.kernel(squared)


class Box:
    """The box around some targets ``at`` (m, d), which bounds their distances to rows ``x`` (d, n).

    ``targets`` numbers them, and ``radius`` is the squared radius of each one's window. Lengths are in
    units of the window's scales.
    """

    def __init__(self, window: Window, at: Matrix, targets: Positions, radius: Vector) -> None:
        self.window, self.at, self.targets, self.radius = window, at, targets, radius
        columns = np.ascontiguousarray(at.T)
        self.centre = columns.min(axis=1, keepdims=True) / 2 + columns.max(axis=1, keepdims=True) / 2
        self.offsets = self.place(columns)
        self.half = np.abs(self.offsets).max(axis=1)

    @classmethod
    def around(cls, window: Window, at: Matrix) -> "Box":
        return cls(window, at, np.arange(len(at)), np.ones(len(at)))

    def __len__(self) -> int:
        return len(self.at)

    def take(self, some: Positions | Mask) -> "Box":
        return Box(self.window, self.at[some], self.targets[some], self.radius[some])

    def halves(self) -> list[Positions]:
        """The targets on each side of the median along the widest predictor."""
        order = np.argpartition(self.offsets[self.half.argmax()], len(self) // 2)
        return [order[: len(self) // 2], order[len(self) // 2 :]]

    def split(self, most: float) -> list["Box"]:
        """The cells of a k-d tree, with up to this many targets each."""
        if len(self) <= most:
            return [self]
        return [cell for half in self.halves() for cell in self.take(half).split(most)]

    def place(self, x: Matrix) -> Matrix:
        return (x - self.centre) / self.window.scales[:, None]

    def squared_gaps(self, x: Matrix) -> Vector:
        """Each row's squared distance from the box, or a little less."""
        gaps = np.maximum(np.abs(self.place(x)) - (1 + ROUNDING) * self.half[:, None], 0)
        return (gaps * gaps).sum(axis=0)

    def reaches(self, x: Matrix) -> Mask:
        """Which rows may be in a window."""
        reach = np.sqrt(self.radius.max()) * REACH_MARGIN + self.window.tie_tolerance
        return self.squared_gaps(x) <= reach * reach

    def weights(self, x: Matrix) -> Matrix:
        """The kernel weights (m, n) of any of the rows. A window with no row inside it gives none."""
        squared = self.window.snapped(self.window.squared_distances(self.at, x.T), self.radius)
        return self.window.profile(squared, self.radius, np.zeros(len(self)))

    def _keys(self, z: Matrix, pivot: Vector) -> tuple[Vector, Vector]:
        """Bounds on ``|z|**2 - 2 t (z - pivot)``, which orders the rows as their distances from t do.

        The bounds are tight for rows near the pivot, so it is put among the rows on the windows' edges.
        """
        squares, spread = (z * z).sum(axis=0), 2 * self.half @ np.abs(z - pivot[:, None])
        spread += ROUNDING * (squares + spread)
        return squares - spread, squares + spread

    def weight_bounds(self, x: Matrix) -> tuple[Vector, Mask]:
        """A bound on each row's kernel weight, and whether it is clearly inside every window."""
        kernel = self.window.kernel
        if not kernel.compact:
            return kernel(self.squared_gaps(x)), np.ones(x.shape[1], dtype=bool)
        t = self.offsets.T
        limits = self.radius - np.vecdot(t, t)
        slopes = np.linalg.lstsq(t - t.mean(axis=0), limits - limits.mean(), rcond=0.01)[0]
        limits -= t @ slopes
        low, high = self._keys(self.place(x), -slopes / 2)
        edge = np.sqrt(self.radius.max())
        room = (edge * (1 + 2 * TIE) + self.window.tie_tolerance) ** 2 - edge**2
        least = np.maximum(1 - (limits.max() - low + room) / self.radius.min(), 0)
        return kernel(least), high + room < limits.min()

    def kth(self, x: Matrix, k: int) -> Vector:
        """The squared distance from each target to its k-th nearest row."""
        if len(self) * x.shape[1] > CACHED_NUMBERS:
            z = self.place(x)
            low, high = self._keys(z, z.mean(axis=1))
            nearer, farther = high < np.partition(low, k - 1)[k - 1], low > np.partition(high, k - 1)[k - 1]
            x, k = x.compress(~(nearer | farther), axis=1), k - int(nearer.sum())
        if len(self) > 1 and len(self) * x.shape[1] > (2 if len(self) > FEW_TARGETS else 8) * CACHED_NUMBERS:
            out = np.empty(len(self))
            for half in while_wanted(self.halves()):
                out[half] = self.take(half).kth(x, k)
            return out
        squared = self.window.squared_distances(self.at, x.T)
        squared.partition(k - 1, axis=1)
        return squared[:, k - 1].copy()
