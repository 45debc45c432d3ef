"""Loess at every span at once, for a search on small data.

The tricube is a polynomial in distance over radius. So each sum that a fit needs is a combination of four
running sums outward from its point, and those do not depend on the span.
"""

from collections.abc import Iterator
from itertools import combinations_with_replacement

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import blocks, progress

LEAST_PIVOT = 1e-5  # as a share of the sum that cancelled to give it; below this, digits are lost
LEAST_SLACK = 1e-3  # of 1 - h, which magnifies the error of a leave-one-out residual
LEAST_RADIUS = 1e-15  # below this, high powers underflow
FITS = 2**13  # solved at a time


def score_every_count(x: Matrix, scales: Vector, weights: Vector, y: Matrix, degree: int) -> Matrix:
    """A row of edf, rss, press and the largest hat value for windows of 1 to n rows.

    A row is NaN where the sums cancel too far to give that count's fit in full.
    """
    sites, site_of = np.unique(x, axis=0, return_inverse=True)
    mass, y = weights / weights.max(), y - y.mean(axis=0)
    table = np.empty((len(x), 4))
    with np.errstate(all="ignore"):
        for counts, fits, own in _outward_fits(sites, x, scales, mass, y, degree):
            hat = own.take(site_of, axis=1) * mass
            hat[hat > 1 - LEAST_SLACK] = np.nan
            squares = np.square(y.T[:, None] - fits.take(site_of, axis=2)).sum(axis=0)
            scores = hat.sum(axis=1), squares @ weights, squares / (1 - hat) ** 2 @ weights, hat.max(axis=1)
            table[counts] = np.column_stack(scores)
    table[~np.isfinite(table).all(axis=1)] = np.nan
    return table


def _outward_fits(
    at: Matrix, x: Matrix, scales: Vector, mass: Vector, y: Matrix, degree: int
) -> Iterator[tuple[slice, Matrix, Matrix]]:
    """For a few counts at a time: the fits (responses, counts, points), and the hat values per unit mass."""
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
    parts = blocks(len(x), max(1, FITS // len(at)))
    for counts in progress(parts, len(parts), "Scoring every span"):
        rows = order[counts]
        gaps = [(x[:, k].take(rows) - at[:, k]) / scales[k] for k in range(d)]
        radius = np.sqrt(sum(gap * gap for gap in gaps))
        cubes = (radius * radius * radius)[:, None]
        sums = np.empty((len(rows), *running.shape))
        sums[:, 0, 0] = mass.take(rows)
        for j in range(1, len(monomials)):
            np.multiply(sums[:, 0, parents[j]], gaps[monomials[j][-1]], out=sums[:, 0, j])
        for column, side in zip(y.T, sides.T, strict=True):
            sums[:, 0, side] = sums[:, 0, : len(basis)] * column.take(rows)[:, None]
        for power in range(3):
            np.multiply(sums[:, power], cubes, out=sums[:, power + 1])
        for added in sums:  # np.cumsum would take several times as long
            running = np.add(added, running, out=added)
        u = 1 / np.where(radius[:, None] > LEAST_RADIUS, cubes, np.nan)
        windowed = sums[:, 0] - u * (3 * sums[:, 1] - u * (3 * sums[:, 2] - u * sums[:, 3]))
        yield counts, *_intercepts(windowed.transpose(1, 0, 2), sums[:, 0].transpose(1, 0, 2), layout)


def _intercepts(windowed: Matrix, plain: Matrix, layout: Positions) -> tuple[Matrix, Matrix]:
    """Eliminate every term but the constant. Gives its coefficients, and its entry of the inverse."""
    system, responses = windowed[layout], layout.shape[1] - len(layout)
    sound = np.ones(system.shape[2:], dtype=bool)
    for k in reversed(range(len(layout))):
        pivot = system[k, responses + k]
        sound &= pivot > LEAST_PIVOT * plain[layout[k, responses + k]]
        for i in range(k):  # the system is symmetric, so its lower triangle is enough
            system[i, : responses + i + 1] -= (
                system[k, responses + i] / pivot * system[k, : responses + i + 1]
            )
    inverse = np.where(sound, 1 / pivot, np.nan)
    return system[0, :responses] * inverse, inverse
