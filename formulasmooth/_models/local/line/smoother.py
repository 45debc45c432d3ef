"""The sweep of a local smoother in one predictor, from sums at each distinct x."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from formulasmooth._base import Mask, Matrix, R, Vector, blocks, each, progress
from formulasmooth._base.threads import cores, exhaust
from formulasmooth._models.local.line import pairs
from formulasmooth._models.local.line.pairs import HAT, RESPONSES, VAR_WEIGHT, VARIANCE, WEIGHT
from formulasmooth._models.local.window import Window
from formulasmooth._numerics import Line, unordered
from formulasmooth._smoothing import Score, Sweep, one_minus, total_score

# The targets that a thread fits at a time: enough to repay the thread, and few enough for the cache.
SMALLEST_BLOCK, LARGEST_BLOCK = 2**12, 2**15


class LineSums:
    """The sums at each distinct x, for one response and one set of row variances. They suit any window.

    If ``nodes`` is not zero, they form a ``SumTree`` for the compiled loops, with that many stand-ins a run.
    """

    def __init__(
        self, line: Line, local_weights: Vector, y: Matrix | None, row_variance: Vector | None, nodes: int
    ) -> None:
        self.line, self.local_weights, self.nodes = line, local_weights, nodes
        self.y = None if y is None else np.array(y, dtype=float)
        self.row_variance = None if row_variance is None else np.array(row_variance, dtype=float)
        self.rows = line.repeat(line.x)
        n = len(local_weights)
        # Taking whole rows of y reads each from memory once, however many responses there are.
        columns = np.empty((n, 0)) if self.y is None else self.y.reshape(n, -1).take(line.order, axis=0)
        self.sorted_y = np.ascontiguousarray(columns.T)
        # A constant is fitted exactly, so taking it out keeps rounding small beside the variation in y.
        self.centres = self.sorted_y.sum(axis=1, keepdims=True) / n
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
        from formulasmooth._models.local.line.bounds import find_bounds
        from formulasmooth._models.local.line.fits import LocalRule, local_fits

        rule = LocalRule(window.kernel.compact, window.kernel.power, window.kernel.exponent, degree, slope)
        local_fits(self.tree, find_bounds(window, at, self.tree.x, self.rows), rule, out, totals)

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
        else:
            found = pairs.rows_in_reach(window, degree, slope, line.x, self.channels[WEIGHT], self.rows, at)
            for block, near, unit_rows in found:
                sums[near] += multipliers[block] @ unit_rows
        return unordered(line.order, line.repeat(sums) * self.sorted_weights)

    def _fits(
        self, window: Window, degree: int, slope: bool, targets: Line, use: Callable[[slice, Matrix], R]
    ) -> Iterator[R]:
        """Call ``use`` with each block of the targets' sorted rows, and the results there."""

        def fit(block: slice) -> R:
            at = targets.x[block]
            if self.nodes:
                results = np.empty((len(self.undefined), len(at)))
                self._compiled_fits(window, degree, slope, at, results)
            else:
                results = pairs.pair_fits(window, degree, slope, self.line.x, self.channels, self.rows, at)
            results[self.undefined] = np.nan
            return use(targets.rows(block), targets.repeat(results, block))

        size = len(targets.x)
        if size > SMALLEST_BLOCK:
            size = min(max(-(-size // cores()), SMALLEST_BLOCK), LARGEST_BLOCK)
        return each(fit, blocks(len(targets.x), size), "Smoothing")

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
