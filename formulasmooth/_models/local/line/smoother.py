"""The sweep of a local smoother in one predictor, from sums at each distinct x."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._base.threads import blocks, cores, each
from formulasmooth._models.local.line.pairs import HAT, MASS, RESPONSES, SPREAD, VARIANCE, pair_fits
from formulasmooth._models.local.window import Window
from formulasmooth._numerics.line import Line
from formulasmooth._smoothing.protocol import Sweep, one_minus
from formulasmooth._smoothing.tunable import Score, total_score

R = TypeVar("R")

SMALLEST_BLOCK, LARGEST_BLOCK = 2**12, 2**15  # targets that one thread fits at a time


def _same(a: Matrix | None, b: Matrix | None) -> bool:
    return a is b if a is None or b is None else np.array_equal(a, b)


class LineSums:
    """The sums for one response and noise. They serve any window, so they are kept between sweeps.

    With ``nodes``, they form a tree for the compiled loops, with that many stand-ins for each run.
    """

    def __init__(
        self, line: Line, mass: Vector, y: Matrix | None, row_variance: Vector | None, nodes: int
    ) -> None:
        self.line, self.mass, self.nodes = line, mass, nodes
        self.y, self.row_variance = (
            None if a is None else np.array(a, dtype=float) for a in (y, row_variance)
        )
        self.rows = line.repeat(line.x)
        n = len(mass)
        columns = np.empty((0, n)) if self.y is None else self.y.reshape(n, -1).T
        # A constant is fitted exactly, so taking it out keeps rounding small beside the spread of y.
        self.centres = columns.mean(axis=1, keepdims=True)
        self.sorted_y = columns.take(line.order, axis=1)
        self.sorted_y -= self.centres
        self.sorted_mass = mass[line.order]
        self.sorted_mass /= mass.max()

        channels = np.empty((RESPONSES + len(columns), n))
        channels[MASS] = self.sorted_mass
        channels[SPREAD] = 0 if row_variance is None else row_variance[line.order] * self.sorted_mass**2
        np.multiply(self.sorted_y, self.sorted_mass, out=channels[RESPONSES:])
        self.undefined = ~np.isfinite(channels.sum(axis=1))  # one NaN spoils every row of a matrix product
        channels[self.undefined] = 0
        x, channels = line.x, line.totals(channels)
        if not nodes:
            self.channels = channels
            return
        from formulasmooth._models.local.line.tree import build_tree

        if not channels[MASS].all():
            x, channels = x[channels[MASS] > 0], channels[:, channels[MASS] > 0]
        self.tree = build_tree(x, np.ascontiguousarray(channels), nodes)

    def serves(self, mass: Vector, y: Matrix | None, row_variance: Vector | None, nodes: int) -> bool:
        return (
            mass is self.mass
            and nodes == self.nodes
            and _same(y, self.y)
            and _same(row_variance, self.row_variance)
        )

    def _results(self, window: Window, degree: int, slope: bool, at: Vector) -> Matrix:
        if not self.nodes:
            return pair_fits(window, degree, slope, self.line.x, self.channels, self.rows, at)
        from formulasmooth._models.local.line.bounds import find_bounds
        from formulasmooth._models.local.line.fits import LocalRule, local_fits

        kernel, results = window.kernel, np.empty((len(self.undefined), len(at)))
        method = LocalRule(kernel.compact, kernel.power, kernel.exponent, degree, slope)
        local_fits(self.tree, find_bounds(window, at, self.tree.x, self.rows), method, results)
        return results

    def _fits(
        self, window: Window, degree: int, slope: bool, targets: Line, use: Callable[[slice, Matrix], R]
    ) -> Iterator[R]:
        """Call ``use`` with each block of the targets' sorted rows, and the results there."""

        def fit(block: slice) -> R:
            results = self._results(window, degree, slope, targets.x[block])
            results[self.undefined] = np.nan
            return use(targets.rows(block), targets.repeat(results, block))

        size = min(max(-(-len(targets.x) // cores()), SMALLEST_BLOCK), LARGEST_BLOCK)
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
                out.hat[rows] = results[HAT] * self.sorted_mass[block]

        list(self._fits(window, degree, slope, targets, store))
        return out

    def score(self, window: Window, degree: int, scored: Mask | None = None) -> Score:
        """``Family.score``, which needs no result in the order of the rows. ``scored`` is sorted by x."""

        def summarise(block: slice, results: Matrix) -> Score:
            mass = self.sorted_mass[block]
            hat, residuals = results[HAT] * mass, self.sorted_y[:, block] - results[RESPONSES:]
            squares = (residuals * residuals).sum(axis=0) * mass
            edf = hat.sum()
            if scored is not None:
                hat[~scored[block]] = squares[~scored[block]] = 0
            return Score(edf, squares.sum(), (squares / one_minus(hat) ** 2).sum(), hat.max())

        parts = np.array(list(self._fits(window, degree, False, self.line, summarise)))
        edf, rss, press, largest_hat = total_score(parts).tolist()
        unit = float(self.mass.max())
        return Score(edf, rss * unit, press * unit, largest_hat)
