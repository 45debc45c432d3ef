"""The sweep of a local smoother, from sums at each distinct x."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from formulasmooth._base import Mask, Matrix, R, Vector, blocks, each, exhaust, progress
from formulasmooth._base.threads import cores
from formulasmooth._models.local.line import HAT, RESPONSES, VAR_WEIGHT, VARIANCE, WEIGHT
from formulasmooth._models.local.shared_basis import NearbyFits, invert_each, results_of, unit_rows
from formulasmooth._models.local.window import LARGEST_RATIO, REACH_MARGIN, Window
from formulasmooth._numerics.line import Line, kth_distance, unordered
from formulasmooth._smoothing.protocol import Score, Sweep, one_minus, total_score

# The targets that a thread fits at a time: enough to repay the thread, and few enough for the cache.
SMALLEST_BLOCK, LARGEST_BLOCK = 2**12, 2**15
BLOCK_PAIRS = 50_000  # A block of this many pairs stays in cache.
FEW_PAIRS, NARROW = 2**21, 1500  # NumPy takes each pair if there are so few in all, or in each window.
STRIDE = 128  # A block spans at most this many distinct x, as each target visits the rows of all its windows.


class SiteSums:
    """The sums at each distinct x, for one response and one set of row variances. They suit any window.

    If ``nodes`` is not zero, they form a ``SumTree`` for the compiled loops, with that many stand-ins a run.
    Otherwise nearby targets share a basis, unless NumPy can take each pair quickly.
    """

    def __init__(
        self, line: Line, local_weights: Vector, y: Matrix | None, row_variance: Vector | None, nodes: int
    ) -> None:
        self.line, self.local_weights, self.nodes = line, local_weights, nodes
        self.y = None if y is None else np.array(y, dtype=float)
        self.row_variance = None if row_variance is None else np.array(row_variance, dtype=float)
        self.rows = line.repeat(np.ascontiguousarray(line.x.T))  # This is every row's x, in order.
        n = len(local_weights)
        # Taking whole rows of y reads each from memory once, however many responses there are.
        columns = np.empty((n, 0)) if self.y is None else self.y.reshape(n, -1).take(line.order, axis=0)
        self.sorted_y = np.ascontiguousarray(columns.T)
        # A constant is fitted exactly, so taking it out keeps rounding small beside the variation in y.
        some = np.sort(self.sorted_y[:, :: 1 + n // 16], axis=1)  # An outlier would move their mean.
        self.centres = some[:, some.shape[1] // 2, None]
        self.sorted_y -= self.centres
        self.sorted_weights = local_weights[line.order]
        self.sorted_weights /= local_weights.max()

        channels = np.empty((RESPONSES + len(self.sorted_y), n))
        channels[WEIGHT] = weights = self.sorted_weights
        channels[VAR_WEIGHT] = 0 if row_variance is None else row_variance[line.order] * weights**2
        np.multiply(self.sorted_y, weights, out=channels[RESPONSES:])
        self.undefined = ~np.isfinite(channels.sum(axis=1))  # One NaN would spoil a whole matrix product.
        channels[self.undefined] = 0
        x, channels = line.x, line.totals(channels)
        if not nodes:
            self.channels = channels
            return
        from formulasmooth._models.local.line.tree import build_tree

        if not channels[WEIGHT].all():
            x, channels = x[channels[WEIGHT] > 0], channels[:, channels[WEIGHT] > 0]
        self.tree = build_tree(x, np.ascontiguousarray(channels), nodes)

    def serves(self, local_weights: Vector, y: Any, row_variance: Any, nodes: int) -> bool:
        """Whether these sums were made from the same arguments, and so can be used again."""
        own: tuple[Any, ...] = self.local_weights, self.y, self.row_variance
        return nodes == self.nodes and all(map(np.array_equal, (local_weights, y, row_variance), own))

    def _compiled_fits(
        self, window: Window, degree: int, slope: bool, at: Vector, out: Matrix, totals: Any = None
    ) -> None:
        from formulasmooth._models.local.line.fits import LocalRule, local_fits
        from formulasmooth._models.local.window_compiled import find_bounds

        rule = LocalRule(window.kernel.compact, window.kernel.power, window.kernel.exponent, degree, slope)
        local_fits(self.tree, find_bounds(window, at, self.tree.x, self.rows), rule, out, totals)

    def _pair_fits(self, window: Window, degree: int, slope: bool, at: Vector, out: Matrix) -> None:
        """Fill in the (results, targets) array from every pair of distinct x in reach, with no compiler."""
        for block, near, rows in self._rows_in_reach(window, degree, slope, at):
            own = self.line.x[near].searchsorted(at[block])
            out[:, block] = results_of(rows, own, self.channels[:, near])

    def _nearby_fits(self, window: Window, degree: int, slope: bool, at: Matrix, out: Matrix) -> Vector:
        x, rows = np.atleast_2d(np.ascontiguousarray(self.line.x.T), self.rows)
        fits = NearbyFits(window, degree, slope, x, self.channels, np.array_equal(at, self.line.x), out)
        return fits.run(at.reshape(len(at), -1), rows)

    def _takes_pairs(self, window: Window, at: Matrix) -> bool:
        """Whether there is one predictor, and a small job or narrow windows."""
        x, reach = self.line.x, window.kernel.reach * float(window.scales[0])
        if at.ndim > 1 or len(at) * len(x) <= FEW_PAIRS:
            return at.ndim == 1
        return (window.count or np.mean(x.searchsorted(at + reach) - x.searchsorted(at - reach))) < NARROW

    def _rows_in_reach(
        self, window: Window, degree: int, slope: bool, at: Vector
    ) -> Iterator[tuple[slice, slice, Matrix]]:
        """Yield blocks of the targets, the distinct x that they reach, and S there per unit of weight."""
        x, weights = self.line.x, self.channels[WEIGHT]
        scale = window.scales[0]
        nearest = kth_distance(self.rows, at, 1) / scale
        radius = np.ones(len(at))
        if window.count:
            radius = kth_distance(self.rows, at, window.count) * (window.stretch / scale)
        reach = radius if window.kernel.compact else np.hypot(window.kernel.reach, nearest)
        with np.errstate(over="ignore"):
            reach = (reach * REACH_MARGIN + window.tie_tolerance) * scale
        lo, hi = np.minimum(x.searchsorted(at - reach), len(x) - 1), x.searchsorted(at + reach, "right")

        size = min(BLOCK_PAIRS // max((hi - lo).max(), 1), STRIDE * max(len(at) // len(x), 1))
        # A short last block would cost nearly as much as a full one.
        count = max(round(len(at) / max(size, 1)), 1)
        for block in blocks(len(at), -(-len(at) // count)):
            first = lo[block].min()
            near = slice(first, max(hi[block].max(), first + 1))
            gaps = x[near] - at[block, None]
            kernel = window.within(np.square(gaps * (1 / scale)), radius[block] ** 2)
            yield block, near, _rows_by_powers(x[near], weights[near], at[block], gaps, kernel, degree, slope)

    def combine(self, window: Window, degree: int, slope: bool, targets: Line, multipliers: Vector) -> Vector:
        """``Smoother.combine``. The multipliers are in the order in which the targets were given."""
        line, at, multipliers = self.line, targets.x, targets.totals(multipliers[targets.order])
        sums = np.zeros(len(line.x))
        if self.nodes:
            from formulasmooth._models.local.line.tree import empty_like, spread_to_points

            totals, parts = empty_like(self.tree), blocks(len(at), LARGEST_BLOCK)
            for block in progress(parts, len(parts), "Averaging"):
                self._compiled_fits(window, degree, slope, at[block], multipliers[None, block], totals)
            spread_to_points(totals)
            sums[line.x.searchsorted(totals.x)] = totals.channels[0]
        elif self._takes_pairs(window, at):
            for block, near, rows in self._rows_in_reach(window, degree, slope, at):
                sums[near] += multipliers[block] @ rows
        else:
            sums = self._nearby_fits(window, degree, slope, at, multipliers[None])
        return unordered(line.order, line.repeat(sums) * self.sorted_weights)

    def _fits(
        self, window: Window, degree: int, slope: bool, targets: Line, use: Callable[[slice, Matrix], R]
    ) -> Iterator[R]:
        """Call ``use`` with each block of the targets' sorted rows, and the results there."""
        size = min(max(-(-len(targets.x) // cores()), SMALLEST_BLOCK), LARGEST_BLOCK)
        parts = blocks(len(targets.x), size)
        fill: Callable[..., object] = self._compiled_fits if self.nodes else self._pair_fits
        if not (self.nodes or self._takes_pairs(window, targets.x)):  # These divide the targets themselves.
            fill, parts = self._nearby_fits, [slice(0, len(targets.x))]

        def fit(block: slice) -> R:
            results = np.empty((len(self.undefined), block.stop - block.start))
            fill(window, degree, slope, targets.x[block], results)
            results[self.undefined] = np.nan
            return use(targets.rows(block), targets.repeat(results, block))

        return each(fit, parts, "Smoothing")

    def sweep(self, window: Window, degree: int, slope: bool, targets: Line, hat: bool) -> Sweep:
        out = Sweep.empty(len(targets.order), self.y, self.row_variance, hat)

        def store(block: slice, results: Matrix) -> None:
            rows = targets.order[block]
            if self.y is not None:
                values = results[RESPONSES:] if slope else results[RESPONSES:] + self.centres
                out.values[rows] = values.T.reshape(len(rows), *self.y.shape[1:])
            if self.row_variance is not None:
                out.variance[rows] = results[VARIANCE]
            if hat:
                out.hat[rows] = results[HAT] * self.sorted_weights[block]

        exhaust(self._fits(window, degree, slope, targets, store))
        return out

    def score(self, window: Window, degree: int, scored: Mask | None) -> Score:
        """``Tunable.score``, without restoring the order of the rows. ``scored`` is ``scored_rows``."""

        def summarise(block: slice, results: Matrix) -> Score:
            local_weights = self.sorted_weights[block]
            hat, residuals = results[HAT] * local_weights, self.sorted_y[:, block] - results[RESPONSES:]
            squares = (residuals * residuals).sum(axis=0) * local_weights
            edf = hat.sum()
            if scored is not None:
                unscored = ~scored[self.line.order[block]]
                hat[unscored] = squares[unscored] = 0
            return Score(edf, squares.sum(), (squares / one_minus(hat) ** 2).sum(), hat.max())

        parts = np.array(list(self._fits(window, degree, False, self.line, summarise)))
        edf, rss, press, largest_hat = total_score(parts).tolist()
        unit = float(self.local_weights.max())
        return Score(edf, rss * unit, press * unit, largest_hat)


def _rows_by_powers(
    x: Vector, local_weights: Vector, at: Vector, gaps: Matrix, kernel: Matrix, degree: int, slope: bool
) -> Matrix:
    """The rows of S (targets, distinct x), per unit of the weight at each x.

    Powers of the distance from a target are a good basis for all but a few windows, and those few are fitted
    by the definition.
    """
    unit = max(x[-1] - at[0], at[-1] - x[0]) or 1.0
    gaps *= 1 / unit
    powers = np.empty((2 * degree + 1, *kernel.shape))
    powers[0] = kernel
    for k in range(2 * degree):
        np.multiply(powers[k], gaps, out=powers[k + 1])
    moments, terms = powers @ local_weights, np.arange(degree + 1)[:, None]
    sizes = np.sqrt(np.maximum(moments[::2], LARGEST_RATIO**-2))
    inverse = invert_each(moments[terms + terms.T] / (sizes[:, None] * sizes))
    coef = (inverse * ((terms == slope) / sizes)).sum(axis=1) / (sizes * unit if slope else sizes)
    rows = (coef.T[:, None] @ powers[: degree + 1].transpose(1, 0, 2))[:, 0]
    if not (good := coef.any(axis=0)).all():
        rows[~good] = unit_rows(x[:, None], local_weights, at[~good, None], kernel[~good], degree, slope)
    return rows
