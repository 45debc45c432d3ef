"""The kernel matrix of many nearby targets, in pieces of low rank.

Over a box of targets, the weight of most rows is a smooth function of the target and its window's radius.
Their weights at a few targets, the skeleton, then give those at all the others. This is cross approximation
(Bebendorf 2000). The other rows are near the box or a window's edge, and are passed on to each half of it.
"""

from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from formulasmooth._base import Matrix, Positions, Vector, blocks
from formulasmooth._base.threads import while_wanted
from formulasmooth._models.local.window import CACHED_NUMBERS, FEW_TARGETS, Box

CHECKS = 6  # The last targets to join a skeleton were the worst predicted, so this many measure its error.
MOST_RANK, RANK_SHARE = 800, 0.6  # A skeleton saves too little beyond this size, or share of the targets.
PAIRS_PER_RANK = 2500  # Finding a skeleton costs about this many kernel weights for each of its targets.
GAUSSIAN_WIDTH = 3  # In a box with a larger half width, in sd, the Gaussian's rank is too high.
CELLS = 4  # A box's half width spans about this many of the cells from which rows are sampled.
ROUNDING = 1e-14  # This is the relative error of a sum over pieces. Rows that add less are left out.

# The weights at the targets are the product of the two matrices and those at the box's few targets.
Skeleton: TypeAlias = tuple[Positions, Box, Matrix, Matrix]


class KernelMatrix:
    """The weights of the rows ``x`` (d, n) at a box's targets and, with two ``orders``, their squares.

    ``leverage`` is what each row adds to the trace of the normal equations for each unit of kernel weight.
    """

    def __init__(self, box: Box, x: Matrix, leverage: Vector, orders: int, tolerance: float) -> None:
        self.box = Box(box.window, box.at, np.arange(len(box)), box.radius)
        self.x, self.leverage, self.orders = x, leverage, orders
        # Rows near the edge may have small weights and yet decide the fits, which calls for a smaller error.
        share = min(30 / leverage.sum(), 1) if box.window.kernel.compact else 0.1
        self.tolerance = max(tolerance * share, ROUNDING)

    def times(self, summands: Callable[[Positions], list[Matrix]]) -> tuple[list[Matrix], list[Matrix]]:
        """For each order, the sums (k, targets) of the summands (k, rows), and their estimated errors."""
        sums = [np.zeros((len(self.box), len(own))) for own in summands(np.arange(1))]
        errors = [np.zeros_like(own) for own in sums]
        for rows, targets, skeleton, lower, inverse in self._pieces(self.box, np.arange(len(self.leverage))):
            parts = [np.zeros((own.shape[1], len(skeleton))) for own in sums]
            for tile, weights in self._tiles(skeleton, rows):
                first, second = summands(tile)
                parts[0] += first @ weights.T
                if self.orders > 1:
                    parts[1] += second @ np.square(weights, out=weights).T
            for total, error, part in zip(sums, errors, parts, strict=True):
                steps = inverse @ part.T
                total[targets] += lower @ steps
                if len(skeleton) < len(targets):
                    error[targets] += np.abs(steps[-CHECKS:]).max(axis=0)
        return [own.T for own in sums], [own.T for own in errors]

    def after(self, left: Matrix) -> Matrix:
        """``left`` (k, targets) times the matrix."""
        out = np.zeros((len(left), len(self.leverage)))
        for rows, targets, skeleton, lower, inverse in self._pieces(self.box, np.arange(len(self.leverage))):
            at_skeleton = left[:, targets] @ lower @ inverse
            for tile, weights in self._tiles(skeleton, rows):
                out[:, tile] += at_skeleton @ weights
        return out

    def _pieces(self, box: Box, rows: Positions) -> Iterator[tuple[Positions, *Skeleton]]:
        """Yield each piece's rows and its skeleton, which in a small box may be all of the targets."""
        x, kernel = self.x.take(rows, axis=1), box.window.kernel
        if box is self.box:
            self.rank = 32 * len(x) ** 2  # From here on, each skeleton's size is a guess at that of the next.
        largest, smooth = box.weight_bounds(x)
        left = largest * self.leverage[rows] > ROUNDING / len(self.leverage)
        smooth &= left & (kernel.compact or box.half.max() <= GAUSSIAN_WIDTH)
        if kernel.power % 2:  # An odd power has a kink at the target.
            smooth &= box.squared_gaps(x) >= box.half.max() ** 2
        if found := self._skeleton(box, x.compress(smooth, axis=1), largest[smooth]):
            yield rows[smooth], *found
            left &= ~smooth
        if len(box) <= FEW_TARGETS:
            yield rows[left], box.targets, box, np.eye(len(box)), np.eye(len(box))
        elif left.any():
            for half in box.halves():
                yield from self._pieces(box.take(half), rows[left])

    def _tiles(self, box: Box, rows: Positions) -> Iterator[tuple[Positions, Matrix]]:
        for part in while_wanted(blocks(len(rows), CACHED_NUMBERS // min(2 * len(box), 256))):
            yield rows[part], box.weights(self.x.take(rows[part], axis=1))

    def _skeleton(self, box: Box, x: Matrix, largest: Vector) -> Skeleton | None:
        """A skeleton for these rows, by Gaussian elimination on a sample of them, if one pays."""
        most, size = min(int(RANK_SHARE * min(len(box), x.shape[1])), MOST_RANK), 0
        if len(box) * x.shape[1] < PAIRS_PER_RANK * self.rank or most < 0.75 * self.rank:
            return None
        # The sample is even in space, however the rows cluster, and is denser near the box.
        place = np.floor(CELLS * np.arcsinh(box.place(x) / (box.half.max() or 1)))
        cells = np.pi ** np.arange(len(x)) @ place  # An irrational base gives each cell its own number.
        _, cell, counts = np.unique(cells, return_inverse=True, return_counts=True)
        rarity = counts[cell] / (1 if box.window.kernel.compact else largest**0.25)
        sample = np.argsort(np.random.default_rng(0).random(len(cell)) * rarity)
        while size < most:
            size = min(3 * max(size, self.rank) // 2, most)
            weights = box.weights(x.take(sample[:size], axis=1))
            weights[:, ::2] **= self.orders
            factors, swaps, _ = lapack.dgetrf(weights)  # Unlike ``lu``, it lets other threads run.
            pivots = np.abs(np.triu(factors[:size])).max(axis=1)
            rank = int(np.flatnonzero(pivots > self.tolerance).max(initial=0)) + 1 + CHECKS
            if rank <= size:
                order = lapack.dlaswp(np.arange(len(box), dtype=float)[:, None], swaps)[:, 0].astype(np.intp)
                lower, self.rank = factors[:, :rank], rank
                lower[:rank] = np.tril(lower[:rank], -1) + np.eye(rank)
                inverse = lapack.dtrtri(lower[:rank], lower=True)[0]
                return box.targets[order], box.take(order[:rank]), lower, inverse
        return None
