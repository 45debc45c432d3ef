"""Local polynomials on a fixed share of the rows (Cleveland and Devlin 1988). R: ``loess``.

The tricube is a polynomial in distance over radius. So each sum that a fit needs is a combination of four
running sums outward from its point, and those do not depend on the span.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple

import numpy as np

from formulasmooth._base import Error, Matrix, Positions, TuningRule, Vector, one_of, positive, whole
from formulasmooth._base.threads import blocks, progress
from formulasmooth._formula import ModelFrame
from formulasmooth._models.local.smoother import LocalSmoother, TunableLocal
from formulasmooth._models.local.surface import InterpolatedLoess
from formulasmooth._models.local.window import LARGEST_RATIO, Window
from formulasmooth._models.smoothing import smooth_fit, smoother_of
from formulasmooth._numerics import KERNELS, sd, terms
from formulasmooth._results.smooth import SmoothFit
from formulasmooth._smoothing import ByLevel, DefaultNumber, Smoother, Tuned, altered
from formulasmooth._smoothing.reweighting import bisquare, rounding_level
from formulasmooth._state import Call, InMemory, Method

LEAST_PIVOT = 1e-5  # A pivot below this share of the sum that cancelled to give it has lost too many digits.
LEAST_ONE_MINUS_HAT = 1e-3  # Dividing by a smaller 1 - h would magnify a residual's error too much.
LEAST_RADIUS = 1e-15  # High powers of a smaller radius underflow.
BLOCK_FITS = 2**13  # This many fits are solved at a time, which bounds the memory.
SPAN = DefaultNumber(0.75)
NO_DATA = {
    "direct": "the nearest rows all lie on the window's edge, where they get no weight. Use a larger span.",
    "interpolate": 'an interpolated surface ends with the range of the data. surface="direct" extrapolates.',
}
WIDEST_SPAN = 100.0  # The fit is then a global polynomial, to three digits.
CELL = 0.2  # A cell of the interpolated surface holds at most this share of a window's rows. R: ``cell``.
# Scoring every span at once takes quadratic time, so it is used only within this many rows and local terms.
EVERY_SPAN_ROWS, EVERY_SPAN_TERMS = 1600, 15
MOST_INTERPOLATED = 4  # A cell in d predictors has 2**d corners. R has the same limit.
COUNT_ROUNDING = 1e-5  # As in R, n * span counts as a whole number if it falls short by less than this.
REFITS = 3  # R's default of four robust iterations counts the first fit.
LEAST_SLOPE = 0.1  # This floor on mean(psi'), usually about 0.75, matters only if the refits do not settle.
BISQUARE_ROUNDING = 0.001  # As in R, a scaled residual this near to 0 or 1 is rounded to it.


def score_every_count(x: Matrix, scales: Vector, weights: Vector, y: Matrix, degree: int) -> Matrix:
    """The (n, 4) table of edf, rss, press and largest hat value, for windows of 1 to n rows.

    ``x`` is (n, d) and ``y`` is (n, responses). A row of the table is NaN where cancellation in the sums
    leaves that fit inaccurate.
    """
    sites, site_of = np.unique(x, axis=0, return_inverse=True)
    local_weights, y = weights / weights.max(), y - y.mean(axis=0)
    table = np.empty((len(x), 4))
    with np.errstate(all="ignore"):
        for counts, fits, own in _outward_fits(sites, x, scales, local_weights, y, degree):
            hat = own.take(site_of, axis=1) * local_weights
            hat[hat > 1 - LEAST_ONE_MINUS_HAT] = np.nan
            squares = np.square(y.T[:, None] - fits.take(site_of, axis=2)).sum(axis=0)
            scores = hat.sum(axis=1), squares @ weights, squares / (1 - hat) ** 2 @ weights, hat.max(axis=1)
            table[counts] = np.column_stack(scores)
    table[~np.isfinite(table).all(axis=1)] = np.nan
    return table


def _outward_fits(
    at: Matrix, x: Matrix, scales: Vector, local_weights: Vector, y: Matrix, degree: int
) -> Iterator[tuple[slice, Matrix, Matrix]]:
    """Yield a few window sizes at a time, with their fits and their hat values per unit of weight.

    The fits are (responses, counts, points), and the hat values are (counts, points).
    """
    d = x.shape[1]
    monomials = [m for k in range(2 * degree + 1) for m in combinations_with_replacement(range(d), k)]
    basis = [monomial for monomial in monomials if len(monomial) <= degree]
    parents = [monomials.index(monomial[:-1]) for monomial in monomials]
    products = np.array([[monomials.index(tuple(sorted(a + b))) for b in basis] for a in basis])
    # The normal equations, as positions among the sums: each monomial's, then each term's with each response.
    sides = len(monomials) + np.arange(len(basis) * y.shape[1]).reshape(len(basis), -1)
    layout = np.hstack([sides, products])

    squared = sum(np.square((x[:, k] - at[:, k, None]) / scales[k]) for k in range(d))
    order = np.argsort(squared, axis=1).T
    running = np.zeros((4, sides.max() + 1, len(at)))
    parts = blocks(len(x), max(1, BLOCK_FITS // len(at)))
    for counts in progress(parts, len(parts), "Scoring every span"):
        rows = order[counts]
        gaps = [(x[:, k].take(rows) - at[:, k]) / scales[k] for k in range(d)]
        radius = np.sqrt(sum(gap * gap for gap in gaps))
        cubes = (radius * radius * radius)[:, None]
        sums = np.empty((len(rows), *running.shape))
        sums[:, 0, 0] = local_weights.take(rows)
        for j in range(1, len(monomials)):
            np.multiply(sums[:, 0, parents[j]], gaps[monomials[j][-1]], out=sums[:, 0, j])
        for column, side in zip(y.T, sides.T, strict=True):
            sums[:, 0, side] = sums[:, 0, : len(basis)] * column.take(rows)[:, None]
        for power in range(3):
            np.multiply(sums[:, power], cubes, out=sums[:, power + 1])
        for added in sums:  # np.cumsum would take several times as long.
            running = np.add(added, running, out=added)
        u = 1 / np.where(radius[:, None] > LEAST_RADIUS, cubes, np.nan)
        windowed = sums[:, 0] - u * (3 * sums[:, 1] - u * (3 * sums[:, 2] - u * sums[:, 3]))
        yield counts, *_intercepts(windowed.transpose(1, 0, 2), sums[:, 0].transpose(1, 0, 2), layout)


def _intercepts(windowed: Matrix, unweighted: Matrix, layout: Positions) -> tuple[Matrix, Matrix]:
    """Each fit's intercept, and the intercept's entry of the inverse Gram matrix, by Gaussian elimination.

    ``windowed`` and ``unweighted`` are the sums with and without the kernel, each (sums, counts, points).
    """
    system, responses = windowed[layout], layout.shape[1] - len(layout)
    accurate = np.ones(system.shape[2:], dtype=bool)
    for k in reversed(range(len(layout))):
        pivot = system[k, responses + k]
        accurate &= pivot > LEAST_PIVOT * unweighted[layout[k, responses + k]]
        for i in range(k):  # The system is symmetric, so its lower triangle is enough.
            lower = slice(responses + i + 1)
            system[i, lower] -= system[k, responses + i] / pivot * system[k, lower]
    inverse = np.where(accurate, 1 / pivot, np.nan)
    return system[0, :responses] * inverse, inverse


def loess(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    span: float | TuningRule = SPAN,
    degree: int = 2,
    family: Literal["gaussian", "symmetric"] = "gaussian",
    surface: Literal["direct", "interpolate"] = "direct",
    edf: float | None = None,
) -> SmoothFit:
    """Fit a polynomial to the rows nearest each point. R: ``loess(surface="direct", statistics="exact")``.

    A symmetric fit also has ``robustness``, the final factor on each row's weight.

    >>> fit = fs.loess("dist ~ speed", fs.datasets.load("cars"))
    >>> round(fit.sigma, 1)
    15.3

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. The numeric columns are the coordinates, and a factor gives a fit for each level.
    span : float, "auto", "loocv" or "gcv"
        The share of the rows in each local fit, or the criterion that chooses it. It may exceed 1.
    degree : {0, 1, 2}
        Of the local polynomial.
    family : {"gaussian", "symmetric"}
        ``"symmetric"`` refits three times, giving less weight to rows with large residuals.
    surface : {"direct", "interpolate"}
        Fit at every point, or at the vertices of a k-d tree and blend, which is R's default.
    edf : float, optional
        In place of ``span``: take the span whose effective degrees of freedom are nearest this.
    """
    options = {"span": span, "degree": degree, "family": family, "surface": surface, "edf": edf}
    call = Call.of(loess, formula, data, weights, env, **options)
    robust = one_of("family", family, ("gaussian", "symmetric")) == "symmetric"
    source = InMemory.of(call)
    tuned, method = tuned_loess(source.frame, source.response, span, degree, surface, edf)
    if not robust:
        return smooth_fit(source, tuned, method)
    smoother, robustness, sum_of_squares = robust_fit(tuned.smoother, source.response)
    tuned, method = replace(tuned, smoother=smoother), replace(method, name=f"robust {method.name}")
    return smooth_fit(source, tuned, method, robustness, pearson_statistic=sum_of_squares)


def tuned_loess(
    frame: ModelFrame,
    y: Matrix,
    span: float | str = SPAN,
    degree: int = 2,
    surface: str = "direct",
    edf: float | None = None,
) -> tuple[Tuned, Method]:
    """The smoother of y, which may have several columns, and its description. It is not robust."""
    tuned = smoother_of(frame, partial(TunableLoess, degree=degree, surface=surface), y, span, edf)
    name = f"loess, local {('constant', 'linear', 'quadratic')[int(degree)]}"
    lazy = surface == "interpolate"
    averages = degree == 0 and not lazy
    return tuned, Method(name, [("Surface", surface)], NO_DATA[surface], averages=averages, lazy=lazy)


def trimmed_sd(column: Vector) -> float:
    """The 10% trimmed sd. If that is zero it is the ordinary sd, and for a constant it is 1."""
    trim = math.ceil(len(column) / 10)
    middle = np.sort(column)[trim:-trim]
    return (len(middle) and sd(middle)) or sd(column) or 1.0


class TunableLoess(TunableLocal):
    """Loess of one degree and surface, for any span."""

    argument = "span"

    def __init__(self, x: Matrix, weights: Vector, degree: int = 2, surface: str = "direct") -> None:
        super().__init__(x, weights, one_of("degree", whole("degree", degree, 0), (0, 1, 2)))
        self.surface = one_of("surface", surface, ("direct", "interpolate"))
        columns = self.sample.given.T
        if surface == "interpolate" and len(columns) > MOST_INTERPOLATED:
            rule = f'surface="interpolate" takes at most {MOST_INTERPOLATED} numeric predictors'
            raise Error(f'{rule}, and the formula has {len(columns)}. Use surface="direct", or fs.gam.')
        if len(columns) > 1:
            self.scales = np.array([trimmed_sd(column) for column in columns])
        else:  # One predictor's scale cancels, and is there only to keep squares from overflowing.
            self.scales = np.array([np.ptp(columns) or 1.0])

    def _count(self, span: float) -> int:
        return math.floor(len(self.weights) * min(span, 1) + COUNT_ROUNDING)

    def at(self, value: Any) -> LocalSmoother | InterpolatedLoess:
        span, n = positive("span", value), len(self.weights)
        count = self._count(span)
        if count < 1:
            rule = f"A local fit of degree {self.degree} needs a span of at least {self.limits()[0]:.3g}."
            raise Error(f"span={span:g} covers none of the {n:,} rows. {rule}")
        stretch = math.sqrt(min(max(span, 1), LARGEST_RATIO))
        tie_tolerance = self.sample.tie_tolerance(self.scales)
        window = Window(KERNELS["tricube"], self.scales, count, stretch, tie_tolerance)
        exact = LocalSmoother(self.sample, self.weights, window, self.degree)
        if self.surface == "direct":
            return exact
        return InterpolatedLoess(exact, math.floor(n * min(span * CELL, 1)))

    def limits(self) -> tuple[float, float]:
        """The smallest span interpolates: it has a row for each local term, and rows on the window's edge."""
        needed = len(terms(len(self.scales), self.degree)) + 2
        return min(needed / len(self.weights), 1.0), WIDEST_SPAN

    def within_reach(self, values: Any) -> Any:
        """Raise each span to twice the one that interpolates, or to 1 if that is less."""
        return np.maximum(values, min(2 * self.limits()[0], 1.0))

    def steps(self) -> Vector:
        """A span for each count of rows. Above 1, the fit changes smoothly."""
        n = len(self.weights)
        return np.arange(round(self.limits()[0] * n), n + 1) / n

    def batch(self) -> float:
        small = self.copies * len(self.weights) ** 2 <= EVERY_SPAN_ROWS**2
        small &= len(terms(len(self.scales), self.degree)) < EVERY_SPAN_TERMS
        return 1.0 if small and self.surface == "direct" and self.scored_rows is None else 0.0

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        columns = y.reshape(len(y), -1)
        table = score_every_count(self.sample.x, self.scales, self.weights, columns, self.degree)
        return table[[self._count(span) - 1 for span in values.tolist()]]


class Reweighted(NamedTuple):
    """The last fit, its robustness weights, and the sum that replaces rss in ``sigma**2 = rss / df``."""

    smoother: Smoother
    robustness: Vector
    sum_of_squares: float


def robust_fit(smoother: Smoother, y: Vector) -> Reweighted:
    """Refit, each time multiplying the weights by the bisquare of the last residuals (Cleveland 1979)."""
    robustness = np.ones(len(y))
    if isinstance(smoother, ByLevel):
        levels = zip(smoother.parts, smoother.rows_of, strict=True)
        parts, factors, sums = zip(*(robust_fit(part, y[rows]) for part, rows in levels), strict=True)
        robustness[np.concatenate(smoother.rows_of)] = np.concatenate(factors)
        return Reweighted(altered(smoother, parts=parts), robustness, sum(sums))
    assert isinstance(smoother, LocalSmoother | InterpolatedLoess)
    residuals = y - smoother.apply(y)
    rounding = rounding_level(y)
    for _ in range(REFITS):
        median = np.median(np.abs(residuals))
        if median <= rounding:
            break
        robustness = bisquare(_scaled(residuals, median))
        smoother = smoother.reweighted(robustness)
        residuals = y - smoother.apply(y)
        undefined = np.isnan(residuals)
        if undefined.any():
            # Every row near these was rejected. They cannot all be outliers, so they count in full.
            robustness = np.where(undefined, 1.0, robustness)
            smoother = smoother.reweighted(robustness)
            residuals = y - smoother.apply(y)

    # The variance of an M-estimate: mean(psi**2) / mean(psi')**2, with psi = r e.
    median = np.median(np.abs(residuals))
    squared = _scaled(residuals, median) ** 2 if median > rounding else 1 - np.sqrt(robustness)
    slope = max(np.mean(np.sqrt(robustness) * (1 - 5 * squared)), LEAST_SLOPE)
    return Reweighted(smoother, robustness, float(smoother.weights @ (robustness * residuals / slope) ** 2))


def _scaled(residuals: Vector, median: float) -> Vector:
    """The scaled residuals ``u = |e| / (6 median|e|)``, capped at 1."""
    u = np.abs(residuals) / (6 * median)
    return np.where(u > 1 - BISQUARE_ROUNDING, 1, u * (u > BISQUARE_ROUNDING))
