"""Local polynomials with a fixed bandwidth (Fan and Gijbels 1996). R: ``KernSmooth::locpoly``, unbinned.

The plug-in bandwidth has the documented defaults of ``KernSmooth::dpill``. As there, the two pilot fits are
made on linearly binned data, which is part of the rule.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.polynomial import Polynomial

from formulasmooth._base import Error, Matrix, Vector, blocks, cached, listing, one_of, positive, whole
from formulasmooth._base.public import KernelName, TuningRule
from formulasmooth._formula import ModelFrame
from formulasmooth._models.local.all_pairs import AllPairs, suits
from formulasmooth._models.local.smoother import LocalSmoother, TunableLocal
from formulasmooth._models.local.window import LARGEST_RATIO, Window
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._numerics import KERNELS, Kernel, sd, tame
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import AUTO, BLOCK_NUMBERS, Score, Tuned
from formulasmooth._state import Call, InMemory, Method

TRIMMED = 0.01  # the share of the rows that is left out at each end
ROWS_PER_BLOCK, MOST_BLOCKS = 20, 5  # of the quartic fits that start the rule
EDGE = 0.05  # the share of the range at each end where the curvature is not trusted
BINS = 401
PILOT_REACH = 4  # the pilot kernels end at this many standard deviations
SINGULAR = 1e-12  # a window with too few bins leaves eigenvalues below this share of the largest
QUARTIC = 5  # coefficients in each block
NO_NOISE = 1e-20  # a residual variance this small a share of the response's is rounding error
ROUGHNESS = 1 / (2 * math.sqrt(math.pi))  # the integral of the squared Gaussian kernel
_REMEDY = 'Use bandwidth="auto", or give a number.'
NAMES = ("local constant (Nadaraya-Watson)", "local linear", "local quadratic", "local cubic")
PerPredictor: TypeAlias = Sequence[float] | Mapping[str, float] | Vector | pd.Series
GAUSSIAN_RADIUS = 4  # A Gaussian gives useful weight to rows up to about this many sd away.
WIDEST_RADIUS = 40  # In a window this many times the range of the data, the fit is a global polynomial.
MOST_DOUBTFUL = 0.25  # With a larger share of rows to fit by the definition, an ordinary sweep is quicker.


def direct_plug_in(x: Vector, y: Vector) -> float:
    """The bandwidth that minimises an estimate of the asymptotic mean integrated squared error."""
    cut = int(TRIMMED * len(x))
    order = np.argsort(x, kind="stable")[cut : len(x) - cut]
    x, y, n = x[order], y[order], len(order)
    if np.count_nonzero(np.diff(x)) < QUARTIC or not np.ptp(y):
        rule = "The plug-in rule needs six different values of x, and a response that varies."
        raise Error(f"{rule} {_REMEDY}")
    width, u, y = x[-1] - x[0], (x - x[0]) / (x[-1] - x[0]), (y - y.mean()) / y.std()
    block_counts = np.arange(1, max(1, min(n // ROWS_PER_BLOCK, MOST_BLOCKS)) + 1)
    rss, thetas = np.array([_quartics(u, y, count) for count in block_counts.tolist()]).T
    df = n - QUARTIC * block_counts
    if rss[-1] <= NO_NOISE * n:
        raise Error(f"The plug-in rule weighs bias against noise, and these data have no noise. {_REMEDY}")
    best = np.argmin(rss / (rss[-1] / df[-1]) - 2 * df)  # Mallows's Cp
    variance, theta = rss[best] / df[best], thetas[best]
    counts, sums = _binned(u, np.ones(n)), _binned(u, y)
    with np.errstate(all="ignore"):  # a rule that breaks down gives NaN, which is refused below
        pilot = ((3 / 4 if theta < 0 else 15 / 8) * ROUGHNESS * variance / np.abs(theta * n)) ** (1 / 7)
        inner = slice(int(EDGE * BINS), BINS - int(EDGE * BINS))
        curvature = (counts * (2 * _smoother(counts, pilot, 3, 2) @ sums) ** 2)[inner].sum() / n
        constant = 4 * (1 / 2 + 2 * math.sqrt(2) - 4 / 3 * math.sqrt(3)) / math.sqrt(2 * math.pi)
        smoother = _smoother(counts, (constant * (variance / (curvature * n)) ** 2) ** (1 / 9), 1, 0)
        fitted, left = smoother @ sums, n - 2 * counts @ smoother.diagonal() + counts @ smoother**2 @ counts
        variance = (y @ y - 2 * fitted @ sums + counts @ fitted**2) / left
        bandwidth = float(width * (ROUGHNESS * variance / (curvature * n)) ** (1 / 5))
    if not 0 < bandwidth < math.inf:
        raise Error(f"The plug-in rule breaks down here, as its pilot fits have too few rows. {_REMEDY}")
    return bandwidth


def canonical_bandwidth(kernel: Kernel) -> float:
    """Bandwidths in proportion to this smooth alike under any kernel. See Marron and Nolan (1988)."""
    square = replace(kernel, exponent=2 * kernel.exponent)
    roughness = square.volume(1) if kernel.compact else math.sqrt(math.pi)
    return (roughness / (kernel.volume(3) / (2 * math.pi)) ** 2) ** (1 / 5)


def _quartics(u: Vector, y: Vector, count: int) -> tuple[float, float]:
    """The residual sum of squares of quartics in so many blocks, and the mean of their ``m'' m''''``."""
    rss = theta = 0.0
    edges = len(u) // count * np.arange(1, count)
    for own, values in zip(np.split(u, edges), np.split(y, edges), strict=True):
        degree = min(QUARTIC - 1, int(np.count_nonzero(np.diff(own))))
        curve = Polynomial.fit(own, values, degree, domain=None if degree else (0.0, 1.0), full=True)[0]
        rss += float(np.square(values - curve(own)).sum())
        theta += float(curve.deriv(2)(own) @ curve.deriv(4)(own))
    return rss, theta / len(u)


def _binned(u: Vector, values: Vector) -> Vector:
    """Each value shared between the two nearest of the evenly spaced points from 0 to 1."""
    left = np.minimum((u * (BINS - 1)).astype(np.intp), BINS - 2)
    share = u * (BINS - 1) - left
    sums = np.bincount(left, values * (1 - share), BINS) + np.bincount(left + 1, values * share, BINS)
    return sums.astype(float, copy=False)


def _smoother(counts: Vector, bandwidth: float, degree: int, power: int) -> Matrix:
    """The matrix that takes binned sums to one coefficient of the local polynomial at each bin."""
    if not bandwidth > 0:
        return np.full((BINS, BINS), np.nan)
    bandwidth = min(bandwidth, BINS)  # a window this wide is flat, and the fit is a global polynomial
    unit, steps = min(bandwidth, 1), np.arange(1 - BINS, BINS) / (BINS - 1)
    kernel = np.exp(-((steps / bandwidth) ** 2) / 2) * (np.abs(steps) <= PILOT_REACH * bandwidth)
    terms = kernel * (steps / unit) ** np.arange(2 * degree + 1)[:, None]
    terms = np.lib.stride_tricks.sliding_window_view(terms, BINS, axis=1)[:, ::-1]  # by power, target and bin
    moments = (terms @ counts).T[:, np.add.outer(range(degree + 1), range(degree + 1))]
    inverse = np.linalg.pinv(moments, SINGULAR, hermitian=True)[:, power]
    return np.einsum("ik,kij->ij", inverse, terms[: degree + 1]) / unit**power


def locpoly(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    bandwidth: float | TuningRule | Literal["dpill"] | PerPredictor = AUTO,
    degree: int = 1,
    kernel: KernelName = "gaussian",
    edf: float | None = None,
) -> SmoothFit:
    """Fit a kernel-weighted polynomial around each point: exactly what R's ``KernSmooth::locpoly`` bins.

    >>> fit = fs.locpoly("accel ~ times", fs.datasets.load("mcycle"))
    >>> round(fit.bandwidth, 2)
    1.48

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    bandwidth : float, sequence, mapping, "auto", "loocv", "gcv" or "dpill"
        In the predictors' units: one for all, or one each, in order or by name. It is the Gaussian's
        standard deviation, and the radius of the other kernels. A criterion chooses one for each predictor.
        ``"auto"`` is leave-one-out error that repeated rows, isolated rows and small levels cannot mislead.
        In a small sample it also avoids a fit that is unstable between the rows, or that interpolates noise.
        ``"dpill"`` is the direct plug-in rule for a local linear fit to one predictor, as in KernSmooth.
    degree : {0, 1, 2, 3}
        Of the local polynomial. 0 is the Nadaraya-Watson estimator.
    kernel : {"gaussian", "epanechnikov", "tricube", "biweight", "triangular", "uniform"}
        How a row's weight falls with its distance.
    edf : float, optional
        In place of ``bandwidth``: the effective degrees of freedom to reach, with bandwidths that are a
        common multiple of the predictors' standard deviations.
    """
    options = {"bandwidth": bandwidth, "degree": degree, "kernel": kernel, "edf": edf}
    source = InMemory.of(Call.of(locpoly, formula, data, weights, env, **options))
    return smooth_fit(source, *tuned_locpoly(source.frame, source.response, **source.call.options))


def tuned_locpoly(
    frame: ModelFrame,
    y: Matrix,
    bandwidth: Any = AUTO,
    degree: int = 1,
    kernel: str = "gaussian",
    edf: float | None = None,
) -> tuple[Tuned, Method]:
    """The smoother of y, which may have several columns, and its description."""
    make = partial(TunableLocpoly, degree=degree, kernel=kernel)
    if isinstance(bandwidth, str) and bandwidth == "dpill":
        tuned = smoother_of(frame, make, y, _plug_in(frame, y, degree, kernel), edf)
        tuned = replace(tuned, chosen_by="dpill")
    else:
        tuned = smoother_of(frame, make, y, _in_order(frame, bandwidth), edf)
    no_data = "no data lie within the kernel's reach. Use a larger bandwidth, or stay near the data."
    name = NAMES[int(degree)]
    return tuned, Method(name, [("Kernel", kernel)], no_data, averages=degree == 0, jumps=kernel == "uniform")


def _plug_in(frame: ModelFrame, y: Matrix, degree: int, kernel: str) -> float:
    """The plug-in bandwidth. Another kernel gets the one that is equivalent to the Gaussian's."""
    x, shape = frame.rows.coordinates().x, KERNELS[one_of("kernel", kernel, KERNELS)]
    needs = {
        "one numeric predictor and no factor": x.shape[1] == 1 and not frame.design.factors,
        "a numeric response": y.ndim == 1,
        "degree=1": degree == 1,
        "equal weights": not np.ptp(frame.weights),
    }
    if unmet := [need for need, met in needs.items() if not met]:
        raise Error(f'bandwidth="dpill" needs {" and ".join(unmet)}. Use bandwidth="auto".')
    return direct_plug_in(x[:, 0], y) * canonical_bandwidth(shape) / canonical_bandwidth(KERNELS["gaussian"])


def _in_order(frame: ModelFrame, bandwidth: Any) -> Any:
    """Bandwidths given by name, as a list in the order of the predictors."""
    labelled = isinstance(bandwidth, pd.Series) and not isinstance(bandwidth.index, pd.RangeIndex)
    if not (labelled or isinstance(bandwidth, Mapping)):
        return bandwidth
    names, given = frame.design.coordinate_names, list(bandwidth.keys())
    if set(given) != set(names):
        problem = f"bandwidth names {listing(given)}, but the numeric predictors are {listing(names)}."
        raise Error(f"{problem} Give one for each of those.")
    return [bandwidth[name] for name in names]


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
