"""Moves an MM-estimate off outliers that alone decide a coefficient, as in a small level of a factor.

A random candidate passes through one row of each level, so with many levels none avoids every outlier, and
reweighting never returns to rows that it has rejected. Exchanging rows mends one level at a time. An exchange
never raises the loss, which is all that Yohai (1987) asks of an MM-estimate.
``q`` has orthonormal columns, with shape (n, p), and ``y`` has shape (n,).
"""

import math
from collections.abc import Iterator

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, progress
from formulasmooth._models.robust import estimate
from formulasmooth._models.robust.estimate import MEstimate
from formulasmooth._smoothing.reweighting import PSI, bisquare

LOW_WEIGHT = 0.5  # a row with less is not counted as kept, and may be brought back
LEAST_INFLUENCE = 0.05  # a row that may be given up has this hat value, and this weight in the other's fit
DECISIVE = 0.9  # rows decide a direction if they hold this share of the information on it
NEGLIGIBLE = 1e-8  # of a share of information, or of the loss, which is 1 for a rejected row
MOST_ROUNDS = 20  # each makes every exchange that helps, so two or three are usual


def exchanged(q: Matrix, y: Vector, found: MEstimate) -> MEstimate:
    """The estimate once no exchange lowers the bisquare loss at its scale.

    Of fits with equal loss, as when no two rows of a level agree, the least absolute residuals decide.
    """
    psi = PSI["bisquare"]
    cutoff = psi.cutoff * found.scale or math.sqrt(len(y)) * estimate.exact_level(y)
    for _ in range(MOST_ROUNDS):
        coefficients, residuals = found.coefficients, found.residuals
        gains = [(_gain(residuals, q @ step, cutoff), step) for step in _steps(q, residuals, cutoff)]
        helpful = sorted((each for each in gains if each[0] > (0, 0)), key=lambda each: each[0], reverse=True)
        if not helpful:
            break
        for _, step in helpful:  # an earlier step may have mended the same level
            if _gain(residuals, change := q @ step, cutoff) > (0, 0):
                coefficients, residuals = coefficients + step, residuals - change
        found = estimate.m_estimate(q, y, psi, coefficients, float(found.scale))
    return found


def _gain(residuals: Vector, change: Vector, cutoff: float) -> tuple[float, float]:
    """How far this change in the fit lowers the loss and the absolute residuals. A slight amount is 0."""
    after = residuals - change
    loss = np.sum(bisquare(after / cutoff) ** 1.5 - bisquare(residuals / cutoff) ** 1.5)
    distance = np.sum(np.abs(residuals) - np.abs(after)) / cutoff
    return loss * (abs(loss) > NEGLIGIBLE), distance * (abs(distance) > 1)


def _steps(q: Matrix, residuals: Vector, cutoff: float) -> Iterator[Vector]:
    """For each exchange, the step to the weighted fit with one row brought back and others given up."""
    weights = bisquare(residuals / cutoff)
    product = estimate.cross_product(q, weights)
    exchanges = list(_exchanges(q, weights >= LOW_WEIGHT))
    for row, given_up in progress(exchanges, len(exchanges), "Exchanging rows"):
        rows, change = np.r_[row, given_up], np.r_[1 - weights[row], -weights[given_up]]
        weighted = q[rows].T * change
        yield estimate.decided_inverse(product + weighted @ q[rows])[0] @ (weighted @ residuals[rows])


def _exchanges(q: Matrix, kept: Mask) -> Iterator[tuple[int, Positions]]:
    """Each row that is not kept, with each set of the kept rows of its level that decides its fit.

    A level is any few rows without which the columns would lose rank. Rows that are only far out in a
    predictor are not one, and the S-estimate's verdict on them stands.
    """
    product = estimate.cross_product(q, kept.astype(float))
    solved, rows = q @ estimate.decided_inverse(product)[0], np.flatnonzero(~kept)
    # A part of a row is left over if its whole level is rejected, and then nothing need be given up.
    left_over = np.square(q[rows] - solved[rows] @ product).sum(axis=1) > NEGLIGIBLE
    yield from ((row, rows[:0]) for row in rows[left_over])
    influential = np.flatnonzero(kept & (np.einsum("ij,ij->i", solved, q) >= LEAST_INFLUENCE))
    own, spare = q[influential], np.count_nonzero(kept) - q.shape[1]
    hat = solved[influential] @ own.T
    for row in rows if len(influential) else ():
        influence = np.abs(own @ solved[row])
        ranked = np.argsort(-influence)[: min(np.count_nonzero(influence >= LEAST_INFLUENCE), spare)]
        shares, directions = np.linalg.eigh(hat[np.ix_(ranked, ranked)])
        level = ranked[np.square(directions[:, shares > 1 - NEGLIGIBLE]).sum(axis=1) > NEGLIGIBLE]
        for chosen in [*level[:, None], *(level[:count] for count in range(2, len(level) + 1))]:
            if np.linalg.eigvalsh(hat[np.ix_(chosen, chosen)])[-1] > DECISIVE:
                yield int(row), influential[chosen]
