"""The cubic smoothing spline. R: ``smooth.spline``."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Points, Vector, require_memory
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error, is_number
from formulasmooth._base.threads import blocks, run
from formulasmooth._models.spline.dense import DenseInverse, DenseSystem
from formulasmooth._models.spline.intervals import BLOCK_ROWS, Intervals
from formulasmooth._numerics.line import ordered
from formulasmooth._numerics.splines import Knots
from formulasmooth._smoothing.protocol import Smoother, Sweep
from formulasmooth._smoothing.tunable import Score, Tunable

if TYPE_CHECKING:
    from formulasmooth._models.spline.chain import ChainInverse, ChainSystem

MOST_DENSE = 600  # knots; past this, loading numba costs less than the dense decomposition
LEAST_PENALTY = 1e-29  # per row; below it, rounding outweighs the penalty
SAME_X = 1e-6  # of the interquartile range


def distinct(ordered: Vector) -> Vector:
    """The sorted values that may be knots. As in R, those in one narrow bin count once."""
    low, high = np.interp([0.25, 0.75], [0, 1], [0, len(ordered) - 1])
    spread = _at_rank(ordered, high) - _at_rank(ordered, low) or ordered[-1] - ordered[0] or 1.0
    bins = np.rint((ordered - ordered.mean()) / (SAME_X * spread))
    values = ordered[np.r_[True, bins[1:] > bins[:-1]]]
    values[-1] = ordered[-1]
    return values


def _at_rank(ordered: Vector, rank: float) -> float:
    below = ordered[math.floor(rank)]
    return below + rank % 1 * (ordered[math.ceil(rank)] - below)


def knot_count(m: int) -> int:
    """The default number of knots for m distinct values. R: ``.nknots.smspl``."""
    if m < 50:
        return m
    if m >= 3200:
        return int(200 + (m - 3200) ** 0.2 + 1e-9)
    count = 2 ** np.interp(m, [50, 200, 800, 3200], np.log2([50, 100, 140, 200]))
    return int(count + 1e-9) - (m in (50, 200))  # at these two, R truncates a rounding error


def choose_knots(ordered: Vector, knots: int | str | None) -> Knots:
    """Knots at evenly spaced ranks of the distinct values."""
    values = distinct(ordered)
    m = len(values)
    if m < 4:
        raise Error(
            f"A smoothing spline needs at least 4 distinct values of its predictor, and there are {m} "
            f"(values within {SAME_X:g} of the interquartile range count as one). Use fs.lm."
        )
    count = knot_count(m) if knots is None else m if isinstance(knots, str) else knots
    if count > m:
        raise Error(f"knots={count} is more than the predictor's {m} distinct values. Use fewer, or 'all'.")
    return Knots(values[np.linspace(1, m, count).astype(np.intp) - 1])


def _system_for(knots: Knots, data: Matrix) -> "DenseSystem | ChainSystem":
    if len(knots) <= MOST_DENSE:
        return DenseSystem(knots, data)
    require_memory(300 * len(knots), f"A spline with {len(knots):,} knots", "Use fewer, or the default.")
    from formulasmooth._models.spline.chain import ChainSystem

    return ChainSystem(knots, data)


class TunableSpline(Tunable):
    """Smoothing splines on one set of knots. The penalty is for x on [0, 1] and weights of mean 1."""

    argument = "penalty"
    criterion = "gcv"

    def __init__(self, points: Matrix, weights: Vector, knots: int | str | None = None) -> None:
        self.points, self.weights = points, weights
        self.mean_weight = float(weights.mean())
        order, x = ordered(points[:, 0])
        self.knots = choose_knots(x, knots)
        self.intervals = Intervals(self.knots, x, order, weights / self.mean_weight)
        self._reduced: tuple[Matrix, DenseSystem | ChainSystem, float] | None = None
        self._first: tuple[Matrix, Vector, Matrix] | None = None

    def _system(self, y: Matrix | None = None) -> "tuple[DenseSystem | ChainSystem, float]":
        """The problem with the rows reduced away, and the sum of squares lost with them.

        The last one is kept. It serves again for the same y, and whenever no y is needed.
        """
        reduced = self._reduced
        if reduced is None or (y is not None and y is not reduced[0]):
            y = np.empty((len(self.weights), 0)) if y is None else y
            columns = y.reshape(len(self.weights), -1)
            data, left_over = self.intervals.reduce(columns - columns.mean(axis=0))
            reduced = self._reduced = y, _system_for(self.knots, data), left_over
        return reduced[1:]

    @cached
    def own_noise_sums(self) -> Matrix:
        """What a variance needs of the rows, if their own variances are ``1 / weights``."""
        return self.intervals.sums(1 / self.weights[:, None], 6, 2)

    def pull(self, y: Matrix) -> tuple[Vector, Matrix]:
        """The mean of y, and each interval's share of ``X'W(y - mean)``. A large mean then costs no digits.

        Those of the first y are kept: it is the fit's response, and comes back with every prediction.
        """
        if self._first is not None and y is self._first[0]:
            return self._first[1:]
        columns = y.reshape(len(y), -1)
        level = columns.mean(axis=0)
        pull = self.intervals.maps.mT @ self.intervals.sums(columns - level, 3, 1)
        self._first = self._first or (y, level, pull)
        return level, pull

    def at(self, value: Any) -> "Spline":
        if not is_number(value) or value <= 0:
            raise Error(f"penalty must be a positive number, 'auto', 'gcv' or 'loocv', not {value!r}.")
        return Spline(self, self._system()[0].inverse(float(value)))

    def limits(self) -> tuple[float, float]:
        # A bump at one knot between gaps a and b costs about 1 / (a**2 (a + b)) for its height.
        h, mass = self.knots.widths, np.add.reduceat(self.intervals.weights, self.intervals.starts[:-1])
        around = np.convolve(np.pad(h, 1), np.ones(3), "valid")
        # A search may pass the least penalty, to show that the optimum is beyond it, but not so far that
        # rounding fakes a minimum.
        n = len(self.weights)
        return max(float(1e-4 * np.min(mass * h**2 * around)), LEAST_PENALTY * n / 10), 1e2 * n

    def cost(self, per_row: bool) -> float:
        count = len(self.knots)
        return (8 * count if count > MOST_DENSE else 100) + per_row * (len(self.weights) + 8 * count)

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        system, left_over = self._system(y)
        if per_row:
            score = super().score(value, y)
            # A far outlier in x has hat value 1 at every useful penalty. That spoils leave-one-out error,
            # but GCV has nothing to cancel until the fit nears interpolation, so let it judge without.
            if score.largest_hat < 1 - 1e-8 or score.edf > len(self.weights) / 2:
                return score
        edf, rss = system.score(value)
        return Score(edf, (rss + left_over) * self.mean_weight, math.nan, math.nan)


class Spline(Smoother):
    """A smoothing spline with its penalty fixed, or that spline's slope."""

    def __init__(self, family: TunableSpline, inverse: "DenseInverse | ChainInverse", slope: bool = False):
        super().__init__(family.points, family.weights)
        self.family, self.inverse, self.slope = family, inverse, slope
        self.knots, self.intervals = family.knots, family.intervals

    def derivative(self) -> "Spline":
        return Spline(self.family, self.inverse, slope=True)

    def matrix(self, at: Matrix) -> Matrix:
        # The inverse is symmetric, so a row of S is the smooth of a pull at that one point.
        places = self.knots.locate(at[:, 0])
        maps = self.knots.polynomials(self.slope)[places.piece]
        pulls = np.zeros((len(self.knots) - 1, 4, len(at)))
        pulls[self.knots.source[places.piece], :, np.arange(len(at))] = np.einsum(
            "ti,itl->il", places.terms(), maps
        )
        curves = (self.intervals.maps @ self.inverse.solve(pulls)).transpose(1, 2, 0)
        out = np.empty((len(at), len(self.weights)))
        out[:, self.intervals.order] = self.intervals.places.evaluate(curves) * self.intervals.weights
        return out

    def sweep(
        self,
        y: Matrix | None = None,
        at: Points | None = None,
        row_variance: Vector | None = None,
        hat: bool = False,
    ) -> Sweep:
        if hat and self.slope:
            return super().sweep(y, at, row_variance, hat)
        intervals, source = self.intervals, self.knots.source
        maps = self.knots.polynomials(self.slope)
        out = Sweep.empty(len(self.weights if at is None else at), y, row_variance, hat)
        if y is not None:
            level, pull = self.family.pull(y)
            local = self.inverse.solve(pull)
            local[:, 0] += level
            curves = np.ascontiguousarray((maps @ local[source]).transpose(1, 2, 0))
        if row_variance is not None:
            sums = (
                self.family.own_noise_sums
                if row_variance is self.row_variance
                else intervals.sums(row_variance[:, None], 6, 2)
            )
            meat = sums[:, np.add.outer(range(4), range(4)), 0]
            variances = _squared(self.inverse.blocks(maps, source, (intervals.maps, meat)))
        if hat:
            leverages = _squared(self.inverse.blocks(maps, source))

        def fill(block: slice) -> None:
            places = intervals.places.take(block) if at is None else self.knots.locate(at[block][:, 0])
            rows = intervals.order[block] if at is None else block
            if y is not None:
                out.values[rows] = places.evaluate(curves).T.reshape(-1, *y.shape[1:])
            if row_variance is not None:
                out.variance[rows] = np.maximum(places.evaluate(variances), 0)
            if hat:
                out.hat[rows] = places.evaluate(leverages) * intervals.weights[block]

        run(fill, blocks(len(self.weights if at is None else at), BLOCK_ROWS), "Smoothing")
        return out


def _squared(forms: Matrix) -> Matrix:
    """A quadratic form in each piece's cubic terms, as a polynomial of degree six."""
    out = np.zeros((7, len(forms)))
    for k in range(4):
        out[k : k + 4] += forms[:, k].T
    return out
