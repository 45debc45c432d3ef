"""Loess at every span at once, for a search on small data.

The tricube is a polynomial in distance over radius. So each sum that a fit needs is a combination of four
running sums outward from its point, and those do not depend on the span.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, blocks, progress

LEAST_PIVOT = 1e-5  # A pivot below this share of the sum that cancelled to give it has lost too many digits.
LEAST_ONE_MINUS_HAT = 1e-3  # Dividing by a smaller 1 - h would magnify a residual's error too much.
LEAST_RADIUS = 1e-15  # High powers of a smaller radius underflow.
BLOCK_FITS = 2**13  # This many fits are solved at a time, which bounds the memory.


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
