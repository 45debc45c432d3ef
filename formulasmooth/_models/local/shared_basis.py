"""Many local fits at once, by matrix products.

Nearby points see nearly the same rows with nearly the same weights. Polynomials that are orthonormal for
a block of points together are therefore close to orthonormal for each one, and in that basis the normal
equations lose nothing. A large block gets them from the kernel matrix in pieces, and a small one from every
weight. A point that loses digits is tried in a smaller block, and at last is fitted by the definition.

Over a box of targets, the weight of most rows is a smooth function of the target and its window's radius.
Their weights at a few targets, the skeleton, then give those at all the others. This is cross approximation
(Bebendorf 2000). The other rows are near the box or a window's edge, and are passed on to each half of it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from formulasmooth._base import Mask, Matrix, Positions, Vector, blocks, each
from formulasmooth._base.threads import cores, while_wanted
from formulasmooth._models.local.line import HAT, RESPONSES, VAR_WEIGHT, VARIANCE, WEIGHT
from formulasmooth._models.local.window import CACHED_NUMBERS, FEW_TARGETS, Box, Window
from formulasmooth._numerics.polynomials import Polynomials, local_rows

CHECKS = 6  # The last targets to join a skeleton were the worst predicted, so this many measure its error.
MOST_RANK, RANK_SHARE = 800, 0.6  # A skeleton saves too little beyond this size, or share of the targets.
PAIRS_PER_RANK = 2500  # Finding a skeleton costs about this many kernel weights for each of its targets.
GAUSSIAN_WIDTH = 3  # In a box with a larger half width, in sd, the Gaussian's rank is too high.
CELLS = 4  # A box's half width spans about this many of the cells from which rows are sampled.
ROUNDING = 1e-14  # This is the relative error of a sum over pieces. Rows that add less are left out.

# The weights at the targets are the product of the two matrices and those at the box's few targets.
Skeleton: TypeAlias = tuple[Positions, Box, Matrix, Matrix]
LARGEST_CONDITION = 1e6  # Normal equations with a larger condition number leave fewer than ten digits.
LEAST_TRACE = 1e-100  # A system with a smaller trace is near underflow, so it is left to the definition.
# Pieces give kernel weights to within this. The second is for one predictor, where it costs little, and for
# fits at new points without their variances, whose differences may be divided by a small step.
TOLERANCE, FINE_TOLERANCE = 1e-8, 1e-11
FIT_ERROR, VARIANCE_ERROR = 2e-7, 4e-8  # The most for these estimated errors. The first is a generous one.
FEWEST_SHARING = 4  # A shared basis saves nothing for fewer points than this.
HELD_NUMBERS = 2**22  # One thread holds about this many entries of S at a time, which is 32 MB.
ROWS_PER_TARGET = 12  # A block has one target per this many rows in reach, so its windows nearly coincide.
SMALL_BLOCK, LARGE_BLOCK = 100, 360  # These bound the most targets whose rows of S are formed together.
TASKS = 16  # The targets are divided into at least this many cells, for the threads and the progress bar.
# Pieces pay from so many targets and pairs, with up to so many predictors and responses.
FEWEST_TARGETS, FEWEST_PAIRS, MOST_PREDICTORS, MOST_RESPONSES = 200, 2**20, 3, 12
GAUSSIAN_BLOCK = 8  # One basis serves a box with this half width, in sd.
LABEL = 'Exact local fits (narrower windows, or loess with surface="interpolate", are faster)'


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


@dataclass
class NearbyFits:
    """Fits to the distinct points ``x`` (d, n), which have the sums ``channels``, written into ``out``."""

    window: Window
    degree: int
    slope: bool
    x: Matrix
    channels: Matrix
    own: bool  # whether the targets are those points
    out: Matrix  # It has a row per result, or else one row of multipliers for the targets' rows of S.

    def run(self, at: Matrix, rows: Matrix) -> Vector:
        """Fit at the targets (m, d), and return any combination of the rows of S, per unit of weight.

        ``rows`` is every row's x, as (d, rows).
        """
        window, n = self.window, self.x.shape[1]

        def of_cell(box: Box) -> Vector:
            if window.count:
                box.radius = box.kth(rows, window.count) * window.stretch**2
            elif not window.kernel.compact:
                box.radius = box.radius * window.kernel.reach**2 + (0 if self.own else box.kth(self.x, 1))
            totals = np.zeros(n if len(self.out) == 1 else 0)
            self._visit(box, np.arange(n), self.x, totals)
            return totals

        cells = Box.around(window, at).split(max(len(at) / max(TASKS, 2 * cores()) + 1, self._block(n)))
        return sum(each(of_cell, cells, LABEL), np.zeros(1))

    def _block(self, rows: int) -> float:
        """The most targets whose rows of S are formed together, if they reach so many rows."""
        if self.x.shape[1] <= 2 * LARGE_BLOCK:  # Setting up a block then costs more than filling it.
            return LARGE_BLOCK
        # A Gaussian's reach overstates its width, so its blocks stay small.
        most = LARGE_BLOCK if self.window.kernel.compact else SMALL_BLOCK
        return min(max(rows / ROWS_PER_TARGET, SMALL_BLOCK), max(HELD_NUMBERS / rows, FEWEST_SHARING), most)

    def _visit(self, box: Box, near: Positions, x: Matrix, totals: Vector) -> None:
        """Fit at the targets in a box, whose windows hold no points but these."""
        reached = box.reaches(x)
        reached[0] |= not reached.any()  # One row of weight zero makes the fit NaN.
        near, x = near[reached], x.compress(reached, axis=1)
        large = len(box) >= FEWEST_TARGETS and len(box) * len(near) >= FEWEST_PAIRS
        simple = len(x) <= MOST_PREDICTORS and len(self.channels) <= RESPONSES + MOST_RESPONSES
        widest = np.sqrt(box.radius.min()) if self.window.kernel.compact else GAUSSIAN_BLOCK
        if large and simple and box.half.max() < widest and np.isfinite(box.radius).all():
            good = self._by_pieces(box, near, x, totals)
            if good.all():
                return
            box = box.take(~good)
        if len(box) <= self._block(len(near)):
            self._by_rows(box, near, x, totals)
        else:
            for half in while_wanted(box.halves()):
                self._visit(box.take(half), near, x, totals)

    def _basis(self, at: Matrix, x: Matrix, weights: Vector) -> tuple[Matrix, Matrix]:
        """Orthonormal polynomials at the points (p, n), and their values and any slopes at the targets."""
        root = np.sqrt(weights)
        polynomials = Polynomials(x.T, root[None], self.degree)
        kept = polynomials.kept[0]
        basis = polynomials.weighted[0, kept] / np.where(root > 0, root, 1)
        return basis, polynomials.at(at, self.slope).T[kept]

    def _by_rows(self, box: Box, near: Positions, x: Matrix, totals: Vector) -> None:
        """Form the targets' rows of S, per unit of weight, and use them."""
        window, channels = self.window, self.channels.take(near, axis=1)
        weights, parts = channels[WEIGHT], blocks(len(box), max(FEWEST_SHARING, CACHED_NUMBERS // len(near)))
        kernel = np.empty((len(box), len(near)))
        for part in parts:
            kernel[part] = window.within(window.squared_distances(box.at[part], x.T), box.radius[part])
        good, shared = np.zeros(len(box), dtype=bool), np.nan_to_num(kernel.sum(axis=0)) * weights
        if len(box) >= FEWEST_SHARING and shared.any():
            basis, wanted = self._basis(box.at, x, shared)
            coef = np.einsum("ijm,jm->mi", invert_each(_grams(kernel, basis, basis * weights)), wanted[:, -1])
            good[:] = coef.any(axis=1)
        for part in parts:
            rows, rest, targets = kernel[part], ~good[part], box.targets[part]
            if rest.any():
                rows[rest] = unit_rows(x.T, weights, box.at[part][rest], rows[rest], self.degree, self.slope)
            if not rest.all():
                factors = coef[part] @ basis
                factors[rest] = 1
                rows *= factors
            if len(totals):
                totals[near] += self.out[0, targets] @ rows
            else:
                self.out[:, targets] = results_of(rows, near.searchsorted(targets), channels)

    def _by_pieces(self, box: Box, near: Positions, x: Matrix, totals: Vector) -> Mask:
        """Fit from sums over pieces of the kernel matrix. Returns which of the fits are accurate."""
        channels, (largest, _) = self.channels.take(near, axis=1), box.weight_bounds(x)
        basis, wanted = self._basis(box.at, x, largest * channels[WEIGHT])
        if len(basis) <= self.slope:
            return np.zeros(len(box), dtype=bool)
        i, j = np.triu_indices(len(basis))
        places, lengths = np.zeros((len(basis),) * 2, dtype=np.intp), (basis * basis).sum(axis=0)
        places[i, j] = places[j, i] = np.arange(len(i))

        def summands(rows: Positions) -> list[Matrix]:
            own, values = basis.take(rows, axis=1), channels.take(rows, axis=1)
            pairs, responses = own[i] * own[j], (values[RESPONSES:, None] * own).reshape(-1, len(rows))
            return [np.vstack([pairs * values[WEIGHT], responses]), pairs * values[VAR_WEIGHT]]

        orders = 2 if channels[VAR_WEIGHT].any() else 1
        tolerance = TOLERANCE if len(x) > 1 and (self.own or orders > 1) else FINE_TOLERANCE
        matrix = KernelMatrix(box, x, lengths * channels[WEIGHT], orders, tolerance)
        (sums, squares), (errors, square_errors) = matrix.times(summands)
        inverse = invert_each(sums[places])
        coef = np.einsum("ijm,jm->im", inverse, wanted[:, -1])
        variance = np.einsum("im,ijm,jm->m", coef, squares[places], coef)
        square_errors += ROUNDING * (lengths * largest**2) @ channels[VAR_WEIGHT]
        lost = np.einsum("im,ijm,jm->m", np.abs(coef), square_errors[places], np.abs(coef))
        good = coef.any(axis=0) & (lost <= VARIANCE_ERROR * variance)
        good &= (np.abs(inverse) * (errors[places] + ROUNDING)).sum(axis=(0, 1)) <= FIT_ERROR
        if len(totals):
            totals[near] += (matrix.after(coef * self.out[0, box.targets] * good) * basis).sum(axis=0)
        else:
            values = (sums[len(i) :].reshape(-1, *coef.shape) * coef).sum(axis=1)
            self.out[:, box.targets] = np.vstack([(coef * wanted[:, 0]).sum(axis=0), variance, values])
        return good


def unit_rows(x: Matrix, weights: Vector, at: Matrix, kernel: Matrix, degree: int, slope: bool) -> Matrix:
    """The rows of S by the definition, per unit of the weight at each x."""
    rows = kernel * weights
    used = rows.sum(axis=0) != 0
    used[0] = True  # The first column carries the NaN of a point with no data.
    rows[:, used] = local_rows(x[used], at, rows[:, used], degree, slope)
    return rows / np.where(weights > 0, weights, 1) + 0 * rows[:, :1]


def results_of(rows: Matrix, own: Positions, channels: Matrix) -> Matrix:
    """The results of fits with these rows of S, which are overwritten. ``own`` is each target's column."""
    out = np.empty((len(channels), len(rows)))
    out[HAT] = rows[np.arange(len(rows)), np.minimum(own, rows.shape[1] - 1)]
    out[RESPONSES:] = channels[RESPONSES:] @ rows.T
    variances = channels[VAR_WEIGHT]
    out[VARIANCE] = np.square(rows, out=rows) @ variances if variances.any() else 0 * out[HAT]
    return out


def _grams(kernel: Matrix, basis: Matrix, weighted: Matrix) -> Matrix:
    """Each point's weighted Gram matrix (p, p, m), from its kernel weights (m, n) and the basis (p, n)."""
    i, j = np.triu_indices(len(basis))
    sums = np.zeros((len(kernel), len(i)))
    for part in blocks(kernel.shape[1], max(64, CACHED_NUMBERS // len(i))):
        sums += kernel[:, part] @ (basis[i, part] * weighted[j, part]).T
    grams = np.empty((len(basis), len(basis), len(kernel)))
    grams[i, j] = grams[j, i] = sums.T
    return grams


@np.errstate(all="ignore")  # A singular system may overflow, and is then reported as ill conditioned.
def invert_each(grams: Matrix) -> Matrix:
    """Invert m positive definite matrices (p, p, m). One that is ill conditioned gives zeros."""
    trace = np.einsum("iim->m", grams)
    inverse = grams / trace
    for k in range(len(inverse)):  # This is Gauss-Jordan inversion in place, of all the systems at once.
        column = inverse[:, k].copy()
        inverse[:, k], inverse[k, k] = 0, 1
        row = inverse[k] / column[k]
        inverse -= column[:, None] * row
        inverse[k] = row
    good = (trace > LEAST_TRACE) & (np.abs(inverse).max(axis=(0, 1)) < LARGEST_CONDITION)
    return np.where(good, inverse / trace, 0)
