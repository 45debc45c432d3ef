"""What misleads leave-one-out error: rows that repeat others or lie apart, and serially correlated noise.

``x`` has a column per numeric predictor, ``levels`` holds each row's level code, and ``y`` is a vector or has
a column per response. A site is a distinct x within a level.

A fit that follows correlated noise leaves none in its residuals, so the response is examined. Each value is
compared with the line through the values 1, 2 and 4 places to either side. Independent noise gives the same
variance at every lag. A smooth signal adds a part that grows as the fourth power of the lag. Correlated noise
gives a variance that rises at once, and then no faster. A *rise* is the ratio of the variances at two lags.
"""

import math

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, example_rows
from formulasmooth._numerics.line import kth_distance, ordered, sd, tame, unordered
from formulasmooth._smoothing.by_level import members

FEWEST_REPEATS = 0.1  # share of the rows; fewer repeats hardly move the choice. A bootstrap sample has 0.37
AGREEMENT = 0.7  # rows at a site share one error if their variance is below this share of that between sites
SIGNIFICANCE = 0.01  # of the F test that must confirm it, so that independent replicates are left alone
MANY_SITES, MOST_PREDICTORS = 30, 3  # in sparser data, neighbouring sites may differ by the signal alone
BEYOND_CHANCE = 3  # equal responses are copies if this many times as common within sites as between them
DISCRETE = 0.1  # a response is discrete if two random rows are equal with a greater chance than this
LEAST_EXCESS = 0.15  # share of the equal pairs expected by chance; the signal can cause a smaller excess
MOST_COMPARED = 2000  # sites; this many are enough to compare with their neighbours, however many rows

NEIGHBOUR = 3  # without a row, a local line needs two others to exist and a third to be steady
FAR = 4  # times the upper quartile of that distance; under 1 in 10,000 uniformly random rows is further
NEAR = 0.005  # of a predictor's sd; rows this close are not isolated, however dense the others are
FEWEST_SITES = 30  # distinct values of a predictor; fewer cannot show correlation
ENOUGH_SITES = 20_000  # this many from the middle of the range are enough, so the rest are not sorted
CHANCE = 5.0  # CHANCE / sqrt(n) is about 2.5 standard errors of the log rise, for independent noise
LEAST_RISE = 1.15  # the rise from an autocorrelation near 0.1, which does no harm
MOST_RISE = 6.0  # a random walk gives 2 and a smooth curve 16; a greater rise is noise only if it then stops
QUICKENING = 1.8  # a second rise this many times the first comes from the signal
CLIPPED = 0.9  # departures are clipped at this quantile, so that a few jumps or outliers decide nothing
ROUNDING = 1e-9  # of the range of the response; smaller departures are not noise


def has_ties(column: Vector) -> bool:
    """Whether enough values equal another for repeated rows to matter."""
    rising = np.sort(column)
    return bool(np.count_nonzero(rising[1:] == rising[:-1]) >= FEWEST_REPEATS * len(column))


def repeats(x: Matrix, levels: Positions, y: Matrix) -> Positions | None:
    """A code for each row, shared by the rows that are one observation. None if few rows repeat another.

    Rows that merely share an x are separate observations, and they are the best evidence of the noise.
    """
    if not all(map(has_ties, x.T)):
        return None
    site = row_codes(levels, *x.T)
    counts = np.bincount(site)
    if len(counts) > (1 - FEWEST_REPEATS) * len(x):
        return None
    first = example_rows(site)
    own, beside, further = _neighbouring(x[first], levels[first])
    if not len(own):
        return None
    columns = y.reshape(len(y), -1).T
    columns = (columns - columns[:, :1]) / (np.ptp(columns) or 1.0)
    means = np.array([np.bincount(site, column) for column in columns]) / counts
    squares = np.bincount(site, np.square(columns - means[:, site]).sum(axis=0))
    within = squares.sum() / (len(x) - len(counts))
    if within <= np.finfo(float).eps * columns.var():
        return site
    dense = len(own) >= MANY_SITES and x.shape[1] <= MOST_PREDICTORS
    if dense:
        from scipy.special import fdtri

        # The signal's part of a squared difference grows as the squared distance, and the noise's does not.
        # So the line through two distances, taken to zero, is the noise in a site's mean: the nugget.
        near, far = (_semivariance(means.T, own, other) for other in (beside, further))
        short, long = (_semivariance(_scaled(x[first]), own, other) for other in (beside, further))
        nugget = near - max(far - near, 0) * short / (long - short or np.inf)
        between = nugget + np.mean((squares / counts)[own])
        by_chance = fdtri(len(x) - len(counts), len(own) / 2, SIGNIFICANCE)
        if nugget > near / 2 and within < between * min(AGREEMENT, by_chance):
            return site
    return _copies(site, row_codes(*columns), own, beside, dense) if has_ties(columns[0]) else None


def _semivariance(values: Matrix, own: Positions, other: Positions) -> float:
    """Half the mean squared distance between these pairs of rows."""
    return float(np.square(values[own] - values[other]).sum(axis=1).mean() / 2)


def _copies(
    site: Positions, value: Positions, own: Positions, beside: Positions, dense: bool
) -> Positions | None:
    """Codes for the copies, if rows equal in both site and response are too many to be so by chance."""
    n, counts, width = len(site), np.bincount(site), int(value.max()) + 1
    keys = site * width + value
    cells, sizes = np.unique(keys, return_counts=True)
    if len(cells) > (1 - FEWEST_REPEATS) * n:
        return None
    partner = np.full(len(counts), -1)
    partner[own] = beside
    wanted = partner[cells // width] * width + cells % width
    found = cells.searchsorted(wanted).clip(max=len(cells) - 1)
    across = sizes @ (sizes[found] * (cells[found] == wanted))
    # These count the ordered pairs of equal rows. A bootstrap sample has n more than chance gives.
    observed = sizes @ (sizes - 1)
    expected = counts @ (counts - 1) * (across / (counts[own] @ counts[beside]))
    if observed > BEYOND_CHANCE * expected and np.square(np.bincount(value) / n).sum() <= DISCRETE:
        return cells.searchsorted(keys)
    # In a coarse response copies cannot be told from coincidences, so each site is left out whole,
    # if the excess is nearer a bootstrap sample's than none.
    excess = observed - expected
    return site if dense and excess > max(n / 2, LEAST_EXCESS * expected) else None


def merged(codes: Positions, y: Matrix, weights: Vector) -> tuple[Positions, Matrix, Vector]:
    """For each code: one of its rows, its weighted mean response, and its total weight."""
    total = np.bincount(codes, weights).astype(float)
    sums = np.array([np.bincount(codes, weights * column) for column in y.reshape(len(y), -1).T])
    return example_rows(codes), (sums / total).T.reshape(-1, *y.shape[1:]), total


def isolated(x: Matrix, levels: Positions) -> Mask:
    """Which rows are far from their third nearest neighbour, in comparison with most rows.

    A site with four or more rows is never isolated, because that distance is zero.
    """
    x, distance = _scaled(x), np.empty(len(x))
    for rows in members(levels, int(levels.max()) + 1):
        distance[rows] = _third_neighbour_distance(x[rows]) if len(rows) > NEIGHBOUR else np.inf
    usual = distance[np.isfinite(distance)]
    if not usual.any():
        return np.zeros(len(x), dtype=bool)
    quartile = np.quantile(usual, 0.75)
    if quartile == 0:  # most rows are tied, and the gaps between their sites are the scale
        first = example_rows(row_codes(levels, *x.T))
        own, beside, _ = _neighbouring(x[first], levels[first])
        quartile = np.median(np.linalg.norm(x[first[own]] - x[first[beside]], axis=1))
    return distance > max(FAR * quartile, NEAR)


def _third_neighbour_distance(x: Matrix) -> Vector:
    """The distance from each row to its third nearest other row."""
    if x.shape[1] > 1:
        from scipy.spatial import KDTree

        return KDTree(x).query(x, [NEIGHBOUR + 1])[0][:, 0]
    order, line = ordered(x[:, 0])
    return unordered(order, kth_distance(line, line, NEIGHBOUR + 1))


def _neighbouring(x: Matrix, levels: Positions) -> Positions:
    """A sample of sites, each one's nearest site in its level, and one about twice as far: shape (3, m)."""
    from scipy.spatial import KDTree

    x, stride = _scaled(x), -(-len(x) // MOST_COMPARED)
    found = [np.empty((0, 3), dtype=np.intp)]
    for rows in members(levels, int(levels.max()) + 1):
        if len(rows) > 1:
            # On a grid, so many sites lie within one step along every axis.
            ranks = [1, 2, min(3 ** min(x.shape[1], MOST_PREDICTORS) + 1, len(rows))]
            found.append(rows[KDTree(x[rows], balanced_tree=False).query(x[rows[::stride]], ranks)[1]])
    return np.concatenate(found).T


def _scaled(x: Matrix) -> Matrix:
    return x / [sd(tame(column)) or 1.0 for column in x.T]


def row_codes(*columns: Vector | Positions) -> Positions:
    """Each row's rank among the distinct rows of these columns."""
    codes = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        if np.ptp(column):
            ranks = _ranks(column)
            codes = _ranks(codes * (ranks.max() + 1) + ranks) if codes.any() else ranks
    return codes


def _ranks(column: Vector | Positions) -> Positions:
    order, rising = ordered(column.astype(float))
    return unordered(order, np.cumsum(np.r_[False, rising[1:] > rising[:-1]], dtype=np.intp))


def is_correlated(x: Vector, levels: Positions, y: Vector, weights: Vector) -> bool:
    """Whether the noise in y is positively correlated between neighbours in x, within each level."""
    if len(x) > ENOUGH_SITES and np.mean(np.diff(rising := np.sort(x)) == 0) < FEWEST_REPEATS:
        low, high = rising[(len(x) - ENOUGH_SITES) // 2], rising[(len(x) + ENOUGH_SITES) // 2 - 1]
        middle = np.flatnonzero((low <= x) & (x <= high))
        x, levels, y, weights = x[middle], levels[middle], y[middle], weights[middle]
    first, y, weights = merged(row_codes(levels, x), y, weights)
    departures = [_departures(x[first], levels[first], y, weights / weights.mean(), k) for k in (1, 2, 4)]
    if len(departures[0]) < FEWEST_SITES or not len(departures[-1]):
        return False
    one, two, four = (float(np.minimum(each, np.quantile(each, CLIPPED)).mean()) for each in departures)
    if min(one, two) <= ROUNDING * np.ptp(y):
        return False
    rise, next_rise = (two / one) ** 2, (four / two) ** 2
    least = max(LEAST_RISE, math.exp(CHANCE / math.sqrt(len(departures[0]))))
    return rise > least and next_rise < QUICKENING * (rise if rise < MOST_RISE else 1)


def _departures(x: Vector, levels: Positions, y: Vector, weights: Vector, lag: int) -> Vector:
    """How far each y is from the line through those ``lag`` places away, in sds of independent noise."""
    left = np.flatnonzero(levels[: -2 * lag] == levels[2 * lag :])
    middle, right = left + lag, left + 2 * lag
    share = (x[right] - x[middle]) / (x[right] - x[left])
    variance = share**2 / weights[left] + 1 / weights[middle] + (1 - share) ** 2 / weights[right]
    return np.abs(y[middle] - share * y[left] - (1 - share) * y[right]) / np.sqrt(variance)
