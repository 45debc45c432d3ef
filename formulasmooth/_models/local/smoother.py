"""Local polynomial regression: what locpoly and loess share. They differ only in their window."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain
from typing import Any, Self, TypeAlias, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, compiling_pays
from formulasmooth._base.threads import R, blocks, each, exhaust
from formulasmooth._models.local.line.smoother import LineSums
from formulasmooth._models.local.shared_basis import nearby_rows
from formulasmooth._models.local.window import BOX, Boxes, Window, nearby_order
from formulasmooth._numerics import Line, grid_rounding, local_rows, terms
from formulasmooth._smoothing.protocol import Score, Smoother, Sweep, Tunable, Where, altered

RowsOfBlock: TypeAlias = Iterator[tuple[Positions, Matrix]]  # as ``nearby_rows`` yields them

SECONDS_PER_PAIR = 1.5e-8  # NumPy takes about this long for one entry of S.
SECONDS_ALONG_LINE = 1e-8  # In one predictor, it takes this long for a pair of distinct x.
SECONDS_PER_ROW = 2e-6  # This is the unit of ``Tunable.cost``: one pass over one row.
COMPILED_GAIN = 2  # In several predictors, compiled loops save only half of the time.
CANDIDATES = 12  # A search takes at least as long as this many fits with wide windows.
SMALL_JOB = 2**16  # Below this many entries of S times local terms, the definition is the quickest way.
HELD_NUMBERS = 2**22  # One thread holds about this many entries of S at a time, which is 32 MB.
ROWS_PER_TARGET = 16  # A block has one target per this many rows in a window, so its windows nearly coincide.
LARGEST_BLOCK = 4 * BOX  # At most this many targets share one basis.


class TrainingPoints:
    """The training points, and the orderings and sums of them that all tuning values share."""

    def __init__(self, x: Matrix, copies: float = 1.0) -> None:
        self.given, self.copies = np.asarray(x, dtype=float), copies
        self._boxes: Boxes | None = None
        self.last_sums: LineSums | None = None
        self._compiled = False  # Once a search has loaded the compiled loops, its final fit uses them too.

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingPoints, (self.given, self.copies)

    @cached
    def line(self) -> Line:
        return Line(self.given[:, 0])

    @cached
    def x(self) -> Matrix:
        """The points. In one predictor, values that differ only by rounding are made equal."""
        if self.given.shape[1] > 1 or not self.line.rounded:
            return self.given
        return self.line.x[self.line.codes, None]

    @cached
    def _rounding(self) -> Vector:
        columns = [self.line.x] if self.given.shape[1] == 1 else map(np.sort, self.given.T)
        return np.array([grid_rounding(column) for column in columns])

    def tie_tolerance(self, scales: Vector) -> float:
        """The most that rounding of x can separate two equal distances, in units of ``scales``."""
        return math.hypot(*self._rounding / scales)

    def boxes(self, scales: Vector) -> Boxes:
        """The bounding boxes of the rows. They are valid for any scales, so the first ones made are kept."""
        if self._boxes is None:
            self._boxes = Boxes(self.x, self.line.order if len(scales) == 1 else nearby_order(self.x, scales))
        return self._boxes

    def sums(
        self, smoother: "LocalSmoother", y: Matrix | None, row_variance: Vector | None, fits: int
    ) -> LineSums:
        """The sums for local fits in one predictor, at ``fits`` targets in all.

        The latest sums are kept, because a search or a later prediction usually needs the same ones.
        """
        distinct, sums, nodes = len(self.line.x), self.last_sums, 0
        if self._compiled or compiling_pays(SECONDS_ALONG_LINE * distinct * fits * self.copies):
            from formulasmooth._models.local.line.fits import nodes_needed

            self._compiled = True
            nodes = nodes_needed(smoother.window.kernel, smoother.degree, row_variance is not None)
        if sums is None or not sums.serves(smoother.local_weights, y, row_variance, nodes):
            self.last_sums = sums = None  # Free the old sums before allocating the new.
            self.last_sums = sums = LineSums(self.line, smoother.local_weights, y, row_variance, nodes)
        return sums


class LocalSmoother(Smoother):
    """At each point, a weighted polynomial fit to the rows in a window around it."""

    def __init__(self, sample: TrainingPoints, weights: Vector, window: Window, degree: int) -> None:
        super().__init__(sample.x, weights)
        self.sample, self.window, self.degree = sample, window, degree
        self.local_weights, self.slope = weights, False

    def reweighted(self, robustness: Vector) -> Self:
        """A copy whose local fits multiply the weights by ``robustness``. Row variances do not change."""
        return altered(self, local_weights=self.weights * robustness)

    def matrix(self, at: Matrix) -> Matrix:
        weights = self.window.weights(at, self.sample.x)
        weights *= self.local_weights
        return local_rows(self.sample.x, at, weights, self.degree, self.slope)

    def thinned(self, rows: Positions, counts: Vector) -> "LocalSmoother":
        window = replace(self.window, count=min(math.ceil(self.window.count / counts.max()), len(rows)))
        sample = TrainingPoints(self.sample.x[rows], self.sample.copies)
        smoother = LocalSmoother(sample, self.weights[rows] * counts, window, self.degree)
        return altered(smoother, local_weights=self.local_weights[rows] * counts, slope=self.slope)

    def derivative(self) -> Smoother:
        if self.sample.x.shape[1] > 1:
            return super().derivative()
        if self.degree == 0:
            raise Error("derivative=1 needs a local slope, and degree=0 fits none. Use degree=1 or more.")
        return altered(self, slope=True)

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        n, d = self.sample.x.shape
        m = n if at is None else len(at)
        if m and d == 1:
            targets = self.sample.line if at is None else Line(np.asarray(at[:], dtype=float)[:, 0])
            sums = self.sample.sums(self, y, row_variance, max(len(targets.x), len(self.sample.line.x)))
            return sums.sweep(self.window, self.degree, self.slope, targets, hat)
        if m * n * (len(terms(d, self.degree)) + 1) <= SMALL_JOB:
            return super().sweep(y, at, row_variance, hat)
        out = Sweep.empty(m, y, row_variance, hat)

        def fill(targets: Positions, reached: Positions, parts: RowsOfBlock) -> None:
            responses, variances = (np.empty(0) if a is None else a[reached] for a in (y, row_variance))
            own = np.arange(len(targets)) + (np.argmax(reached == targets[0]) if hat else 0)
            for chosen, rows in parts:
                if y is not None:
                    out.values[targets[chosen]] = rows @ responses
                if hat:
                    out.hat[targets[chosen]] = rows[np.arange(len(rows)), own[chosen]]
                if row_variance is not None:
                    out.variance[targets[chosen]] = np.square(rows, out=rows) @ variances

        exhaust(self._by_nearby_blocks(None if at is None else at[:], fill))
        return out

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        if self.sample.x.shape[1] == 1:
            targets = Line(at[:, 0])
            sums = self.sample.sums(self, None, None, max(len(targets.x), len(self.sample.line.x)))
            return sums.combine(self.window, self.degree, self.slope, targets, multipliers)

        def total(targets: Positions, reached: Positions, parts: RowsOfBlock) -> tuple[Positions, Vector]:
            return reached, np.sum([multipliers[targets[chosen]] @ rows for chosen, rows in parts], axis=0)

        out = np.zeros(len(self.weights))
        for reached, part in self._by_nearby_blocks(at, total):
            out[reached] += part
        return out

    def _by_nearby_blocks(
        self, at: Matrix | None, use: Callable[[Positions, Positions, RowsOfBlock], R]
    ) -> Iterator[R]:
        """Call ``use`` with each block of nearby targets, the rows that they reach, and that part of S."""
        window, boxes = self.window, self.sample.boxes(self.window.scales)
        points = self.sample.x if at is None else at
        order = boxes.order if at is None else nearby_order(at, window.scales)
        typical = len(boxes.within(window, points[order[len(order) // 2], None])) + 1
        # A Gaussian's reach overstates its width, so its blocks stay small.
        largest = LARGEST_BLOCK if window.kernel.compact else BOX
        most_targets = np.clip(typical / ROWS_PER_TARGET, BOX, largest)
        if len(self.weights) <= 2 * LARGEST_BLOCK:  # Setting up a block then costs more than filling it.
            most_targets = LARGEST_BLOCK
        size = 2 ** int(np.log2(np.clip(HELD_NUMBERS / typical, 4, most_targets)))
        if compiling_pays(SECONDS_PER_PAIR * len(points) * typical * self.sample.copies / COMPILED_GAIN):
            from formulasmooth._models.local.window_compiled import CompiledWindow

            window = CompiledWindow(**vars(window))

        def of_block(block: slice) -> list[R]:
            targets = order[block]
            reached = boxes.within(window, points[targets])
            if len(targets) > 1 and len(targets) * len(reached) > 4 * HELD_NUMBERS:
                # Scattered targets reach many more rows than is typical, so halve the block to save memory.
                middle = (block.start + block.stop) // 2
                return of_block(slice(block.start, middle)) + of_block(slice(middle, block.stop))
            if not len(reached):
                reached = boxes.order[:1]  # One row of weight zero makes the fit NaN.
            x, local_weights = self.sample.x.T.take(reached, axis=1).T, self.local_weights[reached]
            parts = nearby_rows(window, self.degree, x, local_weights, points[targets])
            return [use(targets, reached, parts)]

        return chain.from_iterable(each(of_block, blocks(len(points), size), self._label()))

    def _label(self) -> str:
        if self.window.count:
            return 'Exact loess (surface="interpolate" is faster)'
        faster = "a smaller bandwidth" if self.window.kernel.compact else 'kernel="tricube"'
        return f'Exact locpoly ({faster} or loess with surface="interpolate" is faster)'


class TunableLocal(Tunable):
    """The part of a search that locpoly and loess share."""

    surface = "direct"

    def __init__(self, x: Matrix, weights: Vector, degree: int) -> None:
        self.sample, self.weights, self.degree = TrainingPoints(x), weights, degree

    def among(self, rows: int) -> None:
        super().among(rows)
        self.sample.copies = self.copies

    def cost(self, per_row: bool) -> float:
        n, d = self.sample.given.shape
        return n if d == 1 else n * max(1, n * SECONDS_PER_PAIR / SECONDS_PER_ROW)

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        if self.surface != "direct" or self.sample.given.shape[1] > 1:
            return super().score(value, y, per_row)
        smoother = cast(LocalSmoother, self.at(value))
        sums = self.sample.sums(smoother, y, None, CANDIDATES * len(self.sample.line.x))
        return sums.score(smoother.window, self.degree, self.scored_rows)
