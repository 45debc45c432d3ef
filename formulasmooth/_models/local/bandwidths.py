"""Local polynomials with a fixed bandwidth (Fan and Gijbels 1996). R: ``KernSmooth::locpoly``, unbinned."""

from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, blocks, cached, one_of, positive
from formulasmooth._base.errors import whole
from formulasmooth._models.local.all_pairs import AllPairs, suits
from formulasmooth._models.local.smoother import LocalSmoother, TunableLocal
from formulasmooth._models.local.window import LARGEST_RATIO, Window
from formulasmooth._numerics import sd, tame
from formulasmooth._numerics.kernels import KERNELS
from formulasmooth._smoothing import Score
from formulasmooth._smoothing.protocol import BLOCK_NUMBERS

GAUSSIAN_RADIUS = 4  # A Gaussian gives useful weight to rows up to about this many sd away.
WIDEST_RADIUS = 40  # In a window this many times the range of the data, the fit is a global polynomial.
MOST_DOUBTFUL = 0.25  # With a larger share of rows to fit by the definition, an ordinary sweep is quicker.


class TunableLocpoly(TunableLocal):
    """Local polynomials of one degree and kernel, for any bandwidth."""

    argument = "bandwidth"
    per_predictor = True

    def __init__(self, x: Matrix, weights: Vector, degree: int = 1, kernel: str = "gaussian") -> None:
        super().__init__(x, weights, one_of("degree", whole("degree", degree, 0), (0, 1, 2, 3)))
        self.kernel = KERNELS[one_of("kernel", kernel, KERNELS)]
        self.smooth = not self.kernel.compact
        self.ranges = np.ptp(self.sample.given, axis=0)
        self.scales = np.array([sd(tame(column)) or 1.0 for column in self.sample.given.T])
        self._pairs: AllPairs | None = None

    def at(self, value: Any) -> LocalSmoother:
        """The smoother for one bandwidth, or one per predictor."""
        d = len(self.ranges)
        given = np.asarray(value, dtype=object)
        if given.ndim > 1 or given.size not in (1, d):
            problem = f"bandwidth has {given.size} values for {d} numeric predictor{'s' if d > 1 else ''}."
            raise Error(f"{problem} Give one number, or one per predictor.")
        bandwidths = np.array([positive("bandwidth", each) for each in given.ravel().tolist()])
        # Any narrower window holds the same rows, and its squared distances would overflow.
        scales = np.maximum(bandwidths, self.ranges / LARGEST_RATIO)
        # The cap of half the radius keeps a row at the centre from tying with the edge.
        tie_tolerance = min(self.sample.tie_tolerance(scales), 0.5) if self.kernel.compact else 0.0
        window = Window(self.kernel, scales, tie_tolerance=tie_tolerance)
        return LocalSmoother(self.sample, self.weights, window, self.degree)

    @cached
    def _by_all_pairs(self) -> bool:
        return len(self.ranges) > 1 and not self.kernel.compact and suits(self.sample.given, self.degree)

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        x, n = self.sample.given, len(y)
        if not self._by_all_pairs:
            return super().score(value, y, per_row)
        if self._pairs is None or self._pairs.y is not y:
            self._pairs = AllPairs(x, self.weights, self.degree, y)
        smoother, scored = self.at(value), slice(None) if self.scored_rows is None else self.scored_rows
        residuals, hat, doubtful = self._pairs.fits(smoother.window.scales, scored)
        again = np.flatnonzero(doubtful)
        if len(again) > MOST_DOUBTFUL * n:
            return super().score(value, y, per_row)
        for part in blocks(len(again), max(1, BLOCK_NUMBERS // n)):
            rows, columns = again[part], y.reshape(n, -1)
            matrix = smoother.matrix(x[rows])
            residuals[rows], hat[rows] = columns[rows] - matrix @ columns, matrix[range(len(rows)), rows]
        return self._score_of(residuals, smoother.leave_one_out(y, residuals, hat), hat)

    def limits(self) -> tuple[float, float]:
        """Multiples of ``scales``, from below the typical gap between rows to well beyond their range."""
        varying = np.flatnonzero(self.ranges)
        if not len(varying):
            return 1.0, 10.0
        spacings = []
        for k in varying:
            x = self.sample.line.x if len(self.ranges) == 1 else np.unique(self.sample.given[:, k])
            gap = np.median(np.diff(x))
            spacings.append(max(gap, gap * len(x) / len(self.weights) ** (1 / len(varying))) / self.scales[k])
        width = 1 if self.kernel.compact else GAUSSIAN_RADIUS
        widest = WIDEST_RADIUS * np.linalg.norm(self.ranges / self.scales)
        return float(min(spacings) / width), float(widest / width)
