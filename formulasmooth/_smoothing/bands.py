"""The critical value of a simultaneous confidence band.

It is a quantile of the largest of many correlated t statistics, found by simulation from a fixed seed.
Random numbers are assigned to the rows in ``order``, so the answer does not depend on the data's row order.

A band's critical value and the test of a curve are simulated, and depend on a smoother only through the
covariance of its fits. That hardly changes if one row, with their weight, stands for several of low leverage.
The time saved buys more draws, so the result is more precise.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr, stdtrit

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, blocks, each, progress
from formulasmooth._numerics import BlockColumns, triangle_of, unordered
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.protocol import Smoother, one_minus

Parts: TypeAlias = Sequence[Points]  # the points that a band must cover

NORMAL_DF = 1e7  # t is normal beyond this
LEAST_DF = 0.1  # on fewer, the simulated t overflows, and a band is all but a fixed multiple of an interval
STUDENTISED_DRAWS, BATCHES = 8000, 16  # enough for a 95% quantile to about 1%; a batch is one thread's task
STUDENTISED_SIZE = 2e6  # entries of S, up to which robust errors are simulated in full
LEAST_TAIL = 20  # draws beyond the quantile; with fewer, importance sampling is more accurate
HELD = 2**22  # numbers in one array of simulated curves
CACHED = 2**18  # entries of S that one thread computes at a time, so that they stay in cache
FEWEST_ANCHORS, MOST_ANCHORS = 16, 256  # between these, as many as fit in ``HELD``
PILOT_DRAWS, SIGNS, SORTINGS = 32, 14, 12  # of the draws, mixtures of them, and rounds that set the chances
USUAL_LIMIT = 2.5  # a guess at the critical value, which only guides the choice of anchors
LEAST_CHANCE = 0.01  # of being an anchor, as a share of what a point would have with the narrowest margin
LIMIT_TOLERANCE, MOST_ROUNDS = 0.003, 30  # a smaller relative change is below the simulation's own error
FEWEST_KEPT = 30_000  # rows; a simulation on so many is quick
MOST_LEVERAGE = 0.005  # of a row that stands for others, so that a fit still averages 200 rows or more
EVEN_PER_UNEVEN = 30  # rows kept evenly for each one kept for its leverage, so that spans keep their meaning
LARGEST_SHARE = 0.5  # keeping more of the rows would save too little
CHECKED = 500  # rows at which the variance of the fit is checked
VARIANCE_TOLERANCE = 1 / 3  # relative; about three times the error to be expected of a variance from 200 rows
GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples fall evenly, and never in step with a design's own period


class Errors(NamedTuple):
    """Simulated errors of the fit, in standard errors. Both matrices have shape (anchors, points).

    The anchors are a sample of the points, at which ``_solve`` forces the error to exceed the limit.
    """

    draws: NDArray[np.float32]
    correlations: NDArray[np.float32]  # of each anchor with every point
    anchors: Positions
    chances: Vector  # of each point's being drawn as an anchor
    df: Vector  # of each anchor's standard error
    excess: Vector  # the factor by which each anchor's standard error is too large, on average
    margins: Vector  # each point's reported standard error over its true one


def critical_value(
    smoother: Smoother, at: Parts, order: Positions, level: float, df: float, posterior: bool
) -> float:
    """The critical value for standard errors that share one sigma on ``df`` degrees of freedom.

    If ``posterior`` is true, the reported variances are ``smoother.posterior_variance(points)``. The errors
    that the band must cover still have the sampling variance, ``smoother.variance(points)``.
    """
    if 0 < df < LEAST_DF:
        factor = stdtrit(df, (1 - level) / 2) / stdtrit(LEAST_DF, (1 - level) / 2)
        return float(factor) * critical_value(smoother, at, order, level, LEAST_DF, posterior)
    errors = _errors(smoother, at, order, min(df, NORMAL_DF), None, posterior) if df > 0 else None
    return _solve(errors, level)


def normal_critical_value(
    gradients: Matrix, root: Matrix, level: float, groups: Sequence[BlockColumns] = (), factor: Any = None
) -> float:
    """The critical value for normal estimates with these gradients in coefficients with this root.

    Each may have a further error: its row of the ``groups``, times effects with that ``Elimination``.
    """
    spread = gradients @ _lower_root(root)
    variance = np.square(spread).sum(axis=1)
    if groups:
        variance += np.concatenate(list(map(factor.unit_variances, groups)))
    if not (usable := variance > 0).any():
        return math.nan
    count = int(np.clip(HELD / len(variance), FEWEST_ANCHORS, MOST_ANCHORS)) if groups else MOST_ANCHORS
    rng, sd = np.random.default_rng(0), np.sqrt(variance[usable, None])
    units = spread[usable] / sd
    draws = rng.standard_normal((count, units.shape[1])) @ units.T
    if groups:
        own = (scipy.sparse.vstack([part.sparse() for part in groups], format="csr")[usable] / sd).tocsr()
        draws += (own @ factor.root_times(rng.standard_normal((own.shape[1], count)))).T
    anchors, chances = _anchors(draws := draws.astype(np.float32), variance[usable], np.ones(len(units)))
    correlations = units[anchors] @ units.T
    if groups:
        correlations += (own @ factor.coefficients(own[anchors].T.toarray())).T
    rest = np.full(count, NORMAL_DF), np.ones(count), np.ones(len(units))
    return _solve(Errors(draws, correlations.astype(np.float32), anchors, chances, *rest), level)


def robust_critical_value(
    smoother: Smoother, at: Parts, order: Positions, level: float, own: Smoother, hat: Vector
) -> float:
    """The critical value for sandwich standard errors, from the residuals of ``own`` and its hat values.

    Those standard errors are themselves noisy at points that depend on few rows.
    """
    n, m = len(order), sum(map(len, at))
    inflation = np.nan_to_num(one_minus(hat) ** -2.0)
    if n * (n + m) > STUDENTISED_SIZE or (1 - level) * STUDENTISED_DRAWS < LEAST_TAIL:
        errors = _errors(smoother, at, order, math.nan, np.sqrt(inflation).clip(1), posterior=False)
        return _solve(errors, level)
    sd = np.sqrt(smoother.row_variance)
    rows = np.vstack([smoother.matrix(points[:]) for points in at]) * sd
    rows = rows[np.square(rows).sum(axis=1) > 0]
    residual = (np.eye(n) - own.matrix(own.points[:])) * sd / sd[:, None]
    squares, ranks = rows**2, ranks_of(order)

    def largest(seed: int) -> Vector:
        noise = np.random.default_rng(seed).standard_normal((n, STUDENTISED_DRAWS // BATCHES))[ranks]
        # As in the band itself, sigma stands in where a row decides its own fit.
        variances = np.square(residual @ noise) * inflation[:, None] + (inflation == 0)[:, None]
        return np.max(np.square(rows @ noise) / (squares @ variances), axis=0, initial=0)

    return math.sqrt(np.quantile(np.concatenate(list(each(largest, range(BATCHES), "Simulating"))), level))


def ranks_of(order: Positions) -> Positions:
    """Each row's place in this order. Gathering rows by rank is quicker than scattering them in order."""
    return unordered(order, np.arange(len(order)))


def _lower_root(root: Matrix) -> Matrix:
    """The Cholesky root of ``root root'``. Any other depends on the order in which rows were reduced."""
    used = root.any(axis=1)
    triangle = triangle_of(np.array(root[used].T, order="F"))
    out = np.zeros((len(root), len(triangle)))
    out[used] = triangle.T * np.where(triangle.diagonal() < 0, -1, 1)
    return out


def _errors(
    smoother: Smoother, at: Parts, order: Positions, df: float, inflation: Vector | None, posterior: bool
) -> Errors | None:
    """Simulate the fit's errors at the points. It gives None if no point has a positive variance.

    For robust errors, ``inflation`` is the mean of each row's variance estimate over its true variance.
    """
    variance = np.concatenate([smoother.variance(points) for points in at])
    usable = np.isfinite(variance) & (variance > 0)
    if not usable.any():
        return None
    variance = np.where(usable, variance, 0)
    scale = np.divide(1, np.sqrt(variance), where=usable, out=np.zeros(len(variance)))
    margins = np.ones(len(variance))
    if posterior:
        shown = np.concatenate([smoother.posterior_variance(points) for points in at])
        margins[usable] = np.sqrt(shown[usable]) * scale[usable]
    basis = smoother if isinstance(smoother, BasisSmoother) and inflation is None else None
    root = None  # of the fit's covariance. With one, errors are simulated without a pass over the rows
    if hasattr(smoother, "error_root") and inflation is None:
        root = smoother.error_root(np.vstack([points[:] for points in at]))
    work = len(variance) if basis or root is not None else 2 * (len(order) + len(variance))
    count = int(np.clip(HELD / work, FEWEST_ANCHORS, MOST_ANCHORS))

    rng, draws = np.random.default_rng(0), np.empty((count, len(variance)), dtype=np.float32)
    if basis:
        lower = _lower_root(basis.covariance_root(basis.row_variance))
        _fill_from_coefficients(draws, basis, at, lower @ rng.standard_normal((lower.shape[1], count)), scale)
    elif root is not None:
        root = root * scale[:, None]
        draws[:] = rng.standard_normal((count, root.shape[1])) @ root.T
    else:
        ranks = ranks_of(order)
        for part in _batches(count, len(order)):
            noise = rng.standard_normal((len(order), len(draws[part]))).take(ranks, axis=0)
            draws[part] = _smoothed(smoother, at, noise) * scale

    anchors, chances = _anchors(draws, variance, margins)
    starts = np.cumsum([0, *map(len, at)])
    own = [anchors[(first <= anchors) & (anchors < last)] - first for first, last in pairwise(starts)]
    anchor_points = np.vstack([points[chosen] for points, chosen in zip(at, own, strict=True) if len(chosen)])
    excess = np.ones(count)
    out = Errors(draws, np.empty_like(draws), anchors, chances, np.full(count, df), excess, margins)
    if basis:
        units = basis.rotated(anchor_points, lower) * scale[anchors, None]
        _fill_from_coefficients(out.correlations, basis, at, lower @ units.T, scale)
    elif root is not None:
        out.correlations[:] = root[anchors] @ root.T
    else:
        _correlate_responses(out, smoother, at, anchor_points, scale, inflation)
    return out


def _anchors(draws: NDArray[np.float32], variance: Vector, margins: Vector) -> tuple[Positions, Vector]:
    """An anchor for each draw, in ascending order, and each point's chance of being one.

    The estimate in ``_solve`` varies least if each set of points that move together has the same chance.
    Such points tend to share their signs in a few random mixtures of the draws (Charikar, 2002). So each
    pattern of signs gets the same chance, and is a stratum. Within it, a point of high variance is as a rule
    at the edge of the data, where the largest error tends to be, and so gets more.
    """
    usable = variance > 0
    rng, pilot = np.random.default_rng(2), draws[:PILOT_DRAWS, usable]
    shares, bits = np.zeros(pilot.shape[1]), 2 ** np.arange(SIGNS, dtype=np.float32)
    for _ in range(SORTINGS):
        mixtures = rng.standard_normal((SIGNS, len(pilot)), dtype=np.float32) @ pilot
        codes = (bits @ (mixtures > 0)).astype(np.intp)
        shares += variance[usable] / np.bincount(codes, variance[usable])[codes]
    # A point whose reported error is too large seldom exceeds the limit, and needs few anchors.
    tails = ndtr(-USUAL_LIMIT * margins[usable] / margins[usable].min())
    chances = np.zeros(len(usable))
    chances[usable] = np.maximum(tails, LEAST_CHANCE * tails.max()) * shares
    chances /= chances.sum()
    order = np.flatnonzero(usable)[np.lexsort([mixtures[0], codes])]
    places = np.searchsorted(np.cumsum(chances[order]), (np.arange(len(draws)) + 0.499) / len(draws))
    return np.sort(order[places]), chances


def _fill_from_coefficients(
    out: NDArray[np.float32], smoother: BasisSmoother, at: Parts, columns: Matrix, scale: Vector
) -> None:
    """Fill in the fit for each column of coefficients. ``scale`` is one over each point's error."""
    done = 0
    for points in at:
        for rows in blocks(len(points), 2**13):
            part = slice(done + rows.start, done + rows.stop)
            out[:, part] = (smoother.centred(points[rows]) @ columns).T * scale[part]
        done += len(points)


def _batches(count: int, n: int) -> Iterator[slice]:
    """The simulated responses of n rows to smooth in each pass."""
    parts = blocks(count, max(8, HELD // (2 * n)))
    return progress(parts, len(parts), "Simulating")


def _smoothed(smoother: Smoother, at: Parts, noise: Matrix) -> Matrix:
    """The fits (columns, points) to noise (rows, columns), which is scaled in place to each row's sd."""
    if all(isinstance(points, np.ndarray) for points in at):  # one pass over the rows then serves them all
        at = [np.vstack([points[:] for points in at])]
    noise *= np.sqrt(smoother.row_variance)[:, None]
    return np.nan_to_num(np.vstack([smoother.apply(noise, points) for points in at])).T


def _correlate_responses(
    out: Errors, smoother: Smoother, at: Parts, anchors: Matrix, scale: Vector, inflation: Vector | None
) -> None:
    """Fill in the correlations by smoothing the anchors' own rows of S."""
    sd = np.sqrt(smoother.row_variance)
    for part in _batches(len(anchors), len(sd)):
        chosen = anchors[part]
        cached = [chosen[few] for few in blocks(len(chosen), max(1, CACHED // len(sd)))]
        units = np.vstack(list(each(smoother.matrix, cached, "Simulating")))
        units *= sd
        units *= scale[out.anchors[part], None]
        if inflation is not None:  # Satterthwaite's df for a weighted sum of squared residuals
            shares = units**2 * inflation
            out.excess[part] = np.sqrt(shares.sum(axis=1))
            out.df[part] = np.maximum(out.excess[part] ** 4 / np.square(shares).sum(axis=1), 2)
        out.correlations[part] = _smoothed(smoother, at, np.ascontiguousarray(units.T)) * scale


def _solve(errors: Errors | None, level: float) -> float:
    """The limit that the largest absolute t statistic exceeds with probability ``1 - level``.

    This is importance sampling for a union of events (Owen, Maximov and Chertkov, 2019). The probability is
    the mean, over anchors, of the anchor's own chance of exceeding the limit, divided by the share of points
    that exceed it when the anchor does. Every draw exceeds it at its anchor, so few draws are enough.
    """
    if errors is None:
        return math.nan
    count, m = errors.draws.shape
    samples = count * int(np.clip(HELD / (count * m), 8, 16))
    anchor = np.arange(samples) % count
    draw = (anchor + np.arange(samples) // count) % count
    rng, df, excess = np.random.default_rng(1), errors.df[anchor], errors.excess[anchor]
    tail_share, chi_square = (rng.permutation(samples) + 0.5) / samples, rng.chisquare(df + 1)
    chances, shrink = errors.chances.astype(np.float32), (1 / errors.margins).astype(np.float32)

    def pointwise_chance(limit: float) -> Vector:
        return 2 * stdtr(errors.df, -limit * errors.excess * errors.margins[errors.anchors])[anchor]

    def shares_exceeding(limit: float) -> Vector:
        t = -stdtrit(df, tail_share * pointwise_chance(limit) / 2)
        sigma = np.sqrt(chi_square / (df + t**2))  # a large t is partly a small estimate of sigma
        shift = (t * sigma - errors.draws[draw, errors.anchors[anchor]]).astype(np.float32)

        def share(part: slice) -> Vector:
            curves = errors.correlations[anchor[part]] * shift[part, None]
            curves += errors.draws[draw[part]]
            curves *= shrink
            bounds = (limit * excess * sigma)[part, None].astype(np.float32)
            return (np.abs(curves, out=curves) > bounds) @ chances

        found = np.concatenate(list(each(share, blocks(samples, max(1, 2**20 // m)), "Simulating")))
        return np.maximum(found, errors.chances[errors.anchors[anchor]])

    def gap(limit: float, shares: Vector) -> float:
        return float(np.mean(pointwise_chance(limit) / shares)) - (1 - level)

    # The shares change slowly with the limit, so a few rounds settle both.
    limit = float(-stdtrit(np.median(df), (1 - level) / 20))
    for _ in range(MOST_ROUNDS):
        shares, before, high = shares_exceeding(limit), limit, 2 * limit
        while gap(high, shares) > 0:
            high *= 2
        limit = scipy.optimize.brentq(gap, 0, high, args=(shares,))
        if abs(limit - before) < LIMIT_TOLERANCE * limit:
            break
    return limit


def thinned(
    smoothers: Sequence[Smoother], order: Positions, hat: Vector, at: Points | None = None
) -> tuple[Sequence[Smoother], Positions]:
    """The smoothers on a sample of their rows, taken along ``order``, and the order of that sample.

    They are returned as they are unless each fit keeps its variance, at some of the rows and at ``at``.
    """
    n = len(order)
    if n * LARGEST_SHARE < FEWEST_KEPT:
        return smoothers, order
    # Each row's chance of being kept is what its leverage needs, and at least ``least``.
    needed = np.nan_to_num(hat[order] / MOST_LEVERAGE, nan=1).clip(max=1)
    least = max(FEWEST_KEPT / n, float(needed.mean()))
    while least < LARGEST_SHARE and least < EVEN_PER_UNEVEN * (needed - least).clip(0).mean():
        least *= math.sqrt(2)
    if least >= LARGEST_SHARE:
        return smoothers, order
    chances = np.maximum(needed, least)
    kept = np.arange(n) * GOLDEN % 1 < chances
    # The rows to check are spaced evenly in cumulative leverage, so most lie where the fit is least sure.
    rows, running = order[kept], np.cumsum(needed[kept] / chances[kept])
    checked = rows[running.searchsorted(np.linspace(0, running[-1], CHECKED))]
    found = {}
    for whole in dict.fromkeys(smoothers):
        points = whole.points[checked] if at is None else np.vstack([whole.points[checked], at[:]])
        try:
            found[whole] = whole.thinned(rows, 1 / chances[kept])
        except Error:  # the method cannot be thinned, or too few distinct values are left
            return smoothers, order
        variances = found[whole].variance(points), whole.variance(points)
        if not np.allclose(*variances, rtol=VARIANCE_TOLERANCE, atol=0, equal_nan=True):
            return smoothers, order
    return [found[whole] for whole in smoothers], np.arange(len(rows))
