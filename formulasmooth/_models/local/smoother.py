"""Local polynomial regression: what locpoly and loess share. They differ only in their window."""

import math
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, Vector, cached, compiling_pays, is_ready
from formulasmooth._models.local.sums import SiteSums
from formulasmooth._models.local.window import Window
from formulasmooth._numerics import Line, Sites, grid_rounding, local_rows, terms
from formulasmooth._smoothing.protocol import Score, Smoother, Sweep, Tunable, Where, altered

SECONDS_PER_PAIR = 1.5e-8  # NumPy takes about this long for one entry of S.
SECONDS_ALONG_LINE = 1e-8  # In one predictor, it takes this long for a pair of distinct x.
SECONDS_PER_ROW = 2e-6  # This is the unit of ``Tunable.cost``: one pass over one row.
SECONDS_SAVED = SECONDS_PER_PAIR / 2  # In several predictors, compiled loops save only half of the time.
CANDIDATES = 12  # A search takes at least as long as this many fits with wide windows.
FITS_WHILE_COMPILING = 4e5  # NumPy makes about this many fits in the time that the loops take to compile.
REHEARSAL = "fs.slopes(fs.loess('y ~ x', {'x': range(20_000), 'y': [0, 1] * 10_000}))"  # It uses every loop.
SMALL_JOB = 2**16  # Below this many entries of S times local terms, the definition is the quickest way.


def _sites(x: Matrix) -> Line:
    return Line(x[:, 0]) if x.shape[1] == 1 else Sites(x)


class TrainingPoints:
    """The training points, and the orderings and sums of them that all tuning values share."""

    def __init__(self, x: Matrix, copies: float = 1.0) -> None:
        self.given, self.copies = np.asarray(x, dtype=float), copies
        self.last_sums: SiteSums | None = None
        self._large = False  # Once a search has loaded the compiled loops, its final fit uses them too.

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingPoints, (self.given, self.copies)

    @cached
    def line(self) -> Line:
        return _sites(self.given)

    @cached
    def x(self) -> Matrix:
        """The points. In one predictor, values that differ only by rounding are made equal."""
        return self.line.x[self.line.codes, None] if self.line.rounded else self.given

    @cached
    def _rounding(self) -> Vector:
        columns = [self.line.x] if self.given.shape[1] == 1 else map(np.sort, self.given.T)
        return np.array([grid_rounding(column) for column in columns])

    def tie_tolerance(self, scales: Vector) -> float:
        """The most that rounding of x can separate two equal distances, in units of ``scales``."""
        return math.hypot(*self._rounding / scales)

    def sums(
        self, smoother: "LocalSmoother", y: Matrix | None, row_variance: Vector | None, fits: float
    ) -> SiteSums:
        """The sums for local fits at ``fits`` targets in all.

        The latest sums are kept, because a search or a later prediction usually needs the same ones.
        """
        sums, nodes, fits = self.last_sums, 0, max(fits, len(self.line.x)) * self.copies
        self._large = self._large or compiling_pays(SECONDS_ALONG_LINE * len(self.line.x) * fits)
        if self._large and self.given.shape[1] == 1:
            from formulasmooth._models.local.line.fits import local_fits, nodes_needed
            from formulasmooth._models.local.line.tree import spread_to_points

            loop = spread_to_points if y is None and row_variance is None else local_fits
            if fits > FITS_WHILE_COMPILING or is_ready(loop, REHEARSAL):
                nodes = nodes_needed(smoother.window.kernel, smoother.degree, row_variance is not None)
        if sums is None or not sums.serves(smoother.local_weights, y, row_variance, nodes):
            self.last_sums = sums = None  # Free the old sums before allocating the new.
            self.last_sums = sums = SiteSums(self.line, smoother.local_weights, y, row_variance, nodes)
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
        if not m or (d > 1 and m * n * (len(terms(d, self.degree)) + 1) <= SMALL_JOB):
            return super().sweep(y, at, row_variance, hat)
        targets = self.sample.line if at is None else _sites(np.asarray(at[:], dtype=float))
        sums = self.sample.sums(self, y, row_variance, len(targets.x))
        return sums.sweep(self._quickest(targets), self.degree, self.slope, targets, hat)

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        targets = _sites(np.asarray(at, dtype=float))
        sums = self.sample.sums(self, None, None, len(targets.x))
        return sums.combine(self._quickest(targets), self.degree, self.slope, targets, multipliers)

    def _quickest(self, targets: Line) -> Window:
        """The window, with compiled kernel weights if there are several predictors and many pairs."""
        if targets.x.ndim == 1:
            return self.window
        typical = self.window.count or np.count_nonzero(self.window.weights(targets.x[:1], self.sample.x))
        if not compiling_pays(SECONDS_SAVED * len(targets.x) * typical * self.sample.copies):
            return self.window
        from formulasmooth._models.local.window_compiled import CompiledWindow

        return CompiledWindow(**vars(self.window))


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
