"""Smoothing splines."""

import math
from collections.abc import Mapping
from itertools import cycle
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from formulasmooth._base import Error, TuningRule, cached, is_number, listing, require_memory, whole
from formulasmooth._base.arrays import Matrix, Positions, Vector, sorted_quartiles
from formulasmooth._base.threads import blocks, progress, run
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._models.spline.dense import BLOCK_ROWS, FREE, DenseInverse, DenseSystem, Intervals
from formulasmooth._numerics import Knots, ordered
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import AUTO, Score, Smoother, Sweep, Where, altered, recalled
from formulasmooth._smoothing.protocol import Directions, Spectrum, Tunable
from formulasmooth._state import Call, InMemory, Method

if TYPE_CHECKING:
    from formulasmooth._models.spline.chain import ChainSystem

MOST_DENSE = 600  # With more knots than this, loading numba costs less than the dense decomposition.
LEAST_PENALTY = 1e-29  # Below this penalty per row, rounding error outweighs the penalty.
SAME_X = 1e-6  # As in R, values within this share of the interquartile range count as one.
COUNT_ROUNDING = 1e-9  # It keeps a whole number of knots from being truncated to one fewer.
NUMBERS_PER_KNOT = 300  # The chain holds about this many floats for each knot.
# In the units of ``Tunable.cost``: the work for each knot, and for one score of the dense system.
KNOT_COST, DENSE_COST = 8, 100
# A search runs from this share of the penalty that smooths out one knot, where the fit interpolates, to this
# penalty per row, where the fit is a straight line.
ROUGHEST_SHARE, SMOOTHEST_PENALTY = 1e-4, 1e2
MOST_HELD = 2**17  # Up to this many rows times knots, a search holds the basis at every row.
MOST_ROOT = 2**24  # A root of the fit's covariance may have this many entries, which is 128 MB.
FULL_HAT = 1 - 1e-8  # A row with a larger hat value decides its own fit, to within rounding.


def distinct(ordered: Vector) -> Vector:
    """The sorted values that may be knots. As in R, those in one narrow bin count once."""
    least, low, _, high, greatest = sorted_quartiles(ordered)
    scale = high - low or greatest - least or 1.0
    bins = np.rint((ordered - ordered.mean()) / (SAME_X * scale))
    values = ordered[np.concatenate([[True], bins[1:] > bins[:-1]])]
    values[-1] = ordered[-1]
    return values


def knot_count(m: int) -> int:
    """The default number of knots for m distinct values. R: ``.nknots.smspl``."""
    if m < 50:
        return m
    if m >= 3200:
        return int(200 + (m - 3200) ** 0.2 + COUNT_ROUNDING)
    count = 2 ** np.interp(m, [50, 200, 800, 3200], np.log2([50, 100, 140, 200]))
    return int(count + COUNT_ROUNDING) - (m in (50, 200))  # At these two, rounding gives R one fewer.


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
    if (count := len(knots)) <= MOST_DENSE:
        return DenseSystem(knots, data)
    require_memory(NUMBERS_PER_KNOT * count, f"A spline with {count:,} knots", "Use fewer, or the default.")
    from formulasmooth._models.spline.chain import ChainSystem

    return ChainSystem(knots, data)


class TunableSpline(Tunable):
    """Smoothing splines on one set of knots. The penalty is for x on [0, 1] and weights of mean 1."""

    argument = "penalty"
    criterion = "gcv"
    smooth = True

    def __init__(
        self, points: Matrix, weights: Vector, knots: int | str | None = None, ranks: Positions | None = None
    ) -> None:
        self.points, self.weights = points, weights
        self.mean_weight = float(weights.mean())
        order, x = ordered(points[:, 0])
        self.knots = choose_knots(x, knots) if ranks is None else Knots(x[ranks])
        self.intervals = Intervals(self.knots, x, order, weights / self.mean_weight)
        self._reduced: tuple[Matrix, DenseSystem | ChainSystem, float] | None = None
        self._directions: Directions | None = None
        self._first: tuple[Matrix, Vector, Matrix] | None = None

    def system(self, y: Matrix | None = None) -> "tuple[DenseSystem | ChainSystem, float]":
        """The reduced least-squares problem, and the residual sum of squares that the reduction omits.

        The latest one is kept. It is used again for the same y, and whenever no y is needed.
        """
        reduced = self._reduced
        if reduced is None or (y is not None and y is not reduced[0]):
            y = np.empty((len(self.weights), 0)) if y is None else y
            columns = y.reshape(len(self.weights), -1)
            data, left_over = self.intervals.reduce(columns - columns.mean(axis=0))
            reduced = self._reduced = y, _system_for(self.knots, data), left_over
            self._directions = None
        return reduced[1:]

    @cached
    def default_variance_sums(self) -> Matrix:
        """The interval sums (intervals, 7, 1) for a variance, if row variances are ``1 / weights``."""
        return self.intervals.sums(1 / self.weights[:, None], 6, 2)

    def centred_xtwy(self, y: Matrix) -> tuple[Vector, Matrix]:
        """The mean of y, and each interval's part of ``X'W(y - mean)``, as (intervals, 4, responses).

        Centring keeps a large mean from costing digits. The results for the first y are kept, because it is
        the fit's response and every prediction needs them.
        """
        if self._first is not None and np.array_equal(y, self._first[0]):
            return self._first[1:]
        columns = y.reshape(len(y), -1)
        mean = columns.mean(axis=0)
        xtwy = self.intervals.maps.mT @ self.intervals.sums(columns - mean, 3, 1)
        self._first = self._first or (y, mean, xtwy)
        return mean, xtwy

    def at(self, value: Any) -> "Spline":
        if not is_number(value) or value <= 0:
            raise Error(f"penalty must be a positive number, 'auto', 'gcv' or 'loocv', not {value!r}.")
        return Spline(self, float(value))

    def limits(self) -> tuple[float, float]:
        # A bump at one knot between gaps a and b has a roughness of about 1 / (a**2 (a + b)).
        h, totals = self.knots.widths, np.add.reduceat(self.intervals.weights, self.intervals.starts[:-1])
        around = np.convolve(h, np.ones(3))[1:-1]
        # A search may pass the least penalty, to show that the optimum is beyond it, but not so far that
        # rounding fakes a minimum.
        n, roughest = len(self.weights), float(ROUGHEST_SHARE * np.min(totals * h**2 * around))
        return max(roughest, LEAST_PENALTY * n / 10), SMOOTHEST_PENALTY * n

    def cost(self, per_row: bool) -> float:
        chain = KNOT_COST * len(self.knots)
        return (chain if len(self.knots) > MOST_DENSE else DENSE_COST) + per_row * (len(self.weights) + chain)

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        system, _ = self.system(y)
        held = len(self.weights) * len(self.knots) <= MOST_HELD and self.scored_rows is None
        if isinstance(system, DenseSystem) and held:
            self._directions = self._directions or system.directions(self.intervals, y)
            table = self._directions.scores(values)
            table[:, 1:3] *= self.mean_weight
        else:
            penalties = progress(values, len(values), "Scoring")
            table = np.array([Tunable.score(self, penalty, y) for penalty in penalties])
        # A far outlier in x has hat value 1 at every useful penalty, so leave-one-out error is undefined.
        # GCV stays accurate until the fit nears interpolation, so give only what GCV needs.
        for row, (edf, _, _, largest_hat) in enumerate(table.tolist()):
            if not (largest_hat < FULL_HAT or edf > len(self.weights) / 2):
                table[row] = self.score(values[row], y, per_row=False)
        return table

    def spectrum(self, y: Matrix) -> Spectrum | None:
        system, left_over = self.system(y)
        if not isinstance(system, DenseSystem):
            return None
        path, weight = system.path, self.mean_weight
        squares = weight * np.square(path.effects[FREE:]).sum(axis=1)
        unexplained = weight * (path.unexplained + left_over)
        return Spectrum(path.lengths[FREE:] ** 2, squares, unexplained, len(y) - FREE)

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        if per_row:
            return Score(*self.scores(np.array([value]), y)[0].tolist())
        system, left_over = self.system(y)
        edf, rss = system.score(value)
        return Score(edf, (rss + left_over) * self.mean_weight, math.nan, math.nan)


class Spline(Smoother):
    """A smoothing spline with its penalty fixed, or that spline's slope."""

    exact_derivative = True

    def __init__(self, tunable: TunableSpline, penalty: float) -> None:
        super().__init__(tunable.points, tunable.weights)
        self.tunable, self.penalty, self.slope = tunable, penalty, False
        self.knots, self.intervals = tunable.knots, tunable.intervals
        self.inverse = tunable.system()[0].inverse(penalty)

    def derivative(self) -> "Spline":
        return altered(self, slope=True)

    def thinned(self, rows: Positions, counts: Vector) -> "Spline":
        points = self.tunable.points[rows]
        count = min(len(self.knots), len(distinct(np.sort(points[:, 0]))))
        tunable = TunableSpline(points, self.weights[rows] * counts, count)
        # The penalty is for weights of mean 1, and for x on [0, 1]. The sample's range may be narrower.
        factor = self.tunable.mean_weight / tunable.mean_weight * (self.knots.span / tunable.knots.span) ** 3
        return altered(tunable.at(self.penalty * factor), slope=self.slope)

    def matrix(self, at: Matrix) -> Matrix:
        return self._sums_of_rows(at, np.ones(len(at)), np.arange(len(at)))

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        return self._sums_of_rows(at, multipliers, np.zeros(len(at), dtype=np.intp))[0]

    def _sums_of_rows(self, at: Matrix, multipliers: Vector, groups: Positions) -> Matrix:
        """For each group of the points, the sum of their rows of S times the multipliers."""
        # The inverse is symmetric, so a row of S is the fit whose X'Wy is the basis at that point.
        places, count = self.knots.locate(at[:, 0]), groups.max(initial=-1) + 1
        maps, cells = self.knots.polynomials(self.slope), places.piece * count + groups
        totals = [np.bincount(cells, multipliers * term, len(maps) * count) for term in places.terms()]
        xtwy = np.zeros((len(self.knots) - 1, 4, count))
        np.add.at(xtwy, self.knots.source, maps.mT @ np.reshape(totals, (4, len(maps), count)).swapaxes(0, 1))
        curves = (self.intervals.maps @ self.inverse.solve(xtwy)).transpose(1, 2, 0)
        out = np.empty((count, len(self.weights)))
        out[:, self.intervals.order] = self.intervals.places.evaluate(curves) * self.intervals.weights
        return out

    def error_root(self, at: Matrix) -> Matrix | None:
        """A root (points, coefficients) of the covariance of the fit there, or None if it is too large."""
        if not isinstance(self.inverse, DenseInverse) or len(at) * len(self.knots) > MOST_ROOT:
            return None
        places, maps = self.knots.locate(at[:, 0]), self.knots.polynomials(self.slope)
        curves = maps @ self.inverse.error_root()[self.knots.source] / math.sqrt(self.tunable.mean_weight)
        return places.evaluate(curves.transpose(1, 2, 0)).T

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        if hat and self.slope:
            return super().sweep(y, at, row_variance, hat)
        tunable = self.tunable
        intervals, source = self.intervals, self.knots.source
        maps = self.knots.polynomials(self.slope)
        m = len(self.weights if at is None else at)
        out = Sweep.empty(m, y, row_variance, hat)
        if y is not None:
            mean, xtwy = tunable.centred_xtwy(y)
            local = self.inverse.solve(xtwy)
            local[:, 0] += mean
            curves = np.ascontiguousarray((maps @ local[source]).transpose(1, 2, 0))
        usual = self.has_variances(row_variance)
        if usual and isinstance(self.inverse, DenseInverse):
            variances = _form_polynomials(self.inverse.sampling_blocks(maps, source)) / tunable.mean_weight
        elif row_variance is not None:
            sums = tunable.default_variance_sums if usual else intervals.sums(row_variance[:, None], 6, 2)
            meat = sums[:, np.add.outer(range(4), range(4)), 0]
            variances = _form_polynomials(self.inverse.blocks(maps, source, (intervals.maps, meat)))
        if hat:
            leverages = _form_polynomials(self.inverse.blocks(maps, source))

        def fill(block: slice) -> None:
            places = intervals.places.take(block) if at is None else self.knots.locate(at[block][:, 0])
            rows = intervals.order[block] if at is None else block
            if y is not None:
                out.values[rows] = places.evaluate(curves).T.reshape(-1, *y.shape[1:])
            if row_variance is not None:
                out.variance[rows] = np.maximum(places.evaluate(variances), 0)
            if hat:
                out.hat[rows] = places.evaluate(leverages) * intervals.weights[block]

        run(fill, blocks(m, BLOCK_ROWS), "Smoothing")
        return out


def _form_polynomials(forms: Matrix) -> Matrix:
    """Quadratic forms (pieces, 4, 4) in the cubic terms, as polynomials of degree six (7, pieces)."""
    out = np.zeros((7, len(forms)))
    for k in range(4):
        out[k : k + 4] += forms[:, k].T
    return out


def smooth_spline(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | TuningRule = AUTO,
    knots: int | Literal["all"] | None = None,
    edf: float | None = None,
) -> SmoothFit:
    """Fit a cubic smoothing spline in one predictor, straight beyond the data. R: ``smooth.spline``.

    >>> fit = fs.smooth_spline("accel ~ times", fs.datasets.load("mcycle"))
    >>> round(fit.edf, 1)
    12.2

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``, with one numeric predictor. A factor gives a curve for each level.
    penalty : float, "auto", "gcv" or "loocv"
        The cost of the integrated squared curvature, with x scaled to [0, 1] and the weights to mean 1,
        or the criterion that chooses it. R: ``lambda``. ``"auto"`` is GCV, as in R, except that if many
        rows repeat others, as in a bootstrap sample, each counts once, and that REML decides if GCV would
        nearly interpolate a small sample.
    knots : int or "all", optional
        How many of the distinct x are knots, at evenly spaced ranks. By default R's count: all of them
        below 50, and about 200 in large data.
    edf : float, optional
        In place of ``penalty``: the effective degrees of freedom. R: ``df``.
    """
    if isinstance(knots, str) and knots != "all":
        raise Error(f"knots={knots!r} is not known. Give a number of knots, or 'all'.")
    count = knots if knots is None or isinstance(knots, str) else whole("knots", knots, 2)
    call = Call.of(smooth_spline, formula, data, weights, env, penalty=penalty, knots=knots, edf=edf)
    source = InMemory.of(call)
    frame, y = source.frame, source.response
    names = frame.design.coordinate_names
    if len(names) > 1:
        problem = f"A smoothing spline takes one numeric predictor, and this has {len(names)}"
        raise Error(f"{problem}: {listing(names)}. Use fs.gam with an s() for each, or fs.loess.")
    saved = cycle(recalled("knot_ranks", [None]))  # each level's, in the order in which they are fitted
    tuned = smoother_of(frame, lambda x, w: TunableSpline(x, w, count, next(saved)), y, penalty, edf)
    if tuned.value < LEAST_PENALTY * len(y):
        raise Error(
            f"penalty={tuned.value:.3g} is too small to compute with: the least is {LEAST_PENALTY:g} a row. "
            "A search comes to that when a few values lie millions of times further out than the rest. "
            "Check for a missing-value code, or transform the predictor, as with log()."
        )
    curves: list[Any] = getattr(tuned.smoother, "parts", [tuned.smoother])
    counts = sorted({len(curve.knots) for curve in curves})
    shown = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    method = Method("cubic smoothing spline", [("Knots", shown)])
    # A knot's own value could differ from its row's by another machine's rounding, and its rank cannot.
    ranks = [np.append(curve.intervals.starts[:-1], len(curve.weights) - 1) for curve in curves]
    return smooth_fit(source, tuned, method, choices={"knot_ranks": ranks})
