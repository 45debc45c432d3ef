"""M-estimates and S-estimates. ``q`` has orthonormal columns, with shape (n, p), and ``y`` has shape (n,).

A random candidate passes through one row of each level, so with many levels none avoids every outlier, and
reweighting never returns to rows that it has rejected. Exchanging rows mends one level at a time. An exchange
never raises the loss, which is all that Yohai (1987) asks of an MM-estimate.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Mask, Matrix, Positions, Vector, blocks, progress
from formulasmooth._models.solved import independent_rows, passing_through
from formulasmooth._numerics.qr import BLOCK_ROWS
from formulasmooth._smoothing.reweighting import PSI, Psi, bisquare, median, rounding_level

NORMAL_MAD = 0.6745  # the median absolute value of a standard normal, as MASS rounds it
TOLERANCE = 1e-9  # the iterations stop at a step of this many standard errors
ROUNDING = 16 * np.finfo(float).eps  # the relative error of a fitted value
MOST_STEPS = 2000  # most fits take 10 to 50, and a few small ones creep for hundreds
LEAST_WEIGHT = 1e-12  # a rejected row keeps this, so that the weighted columns keep their rank
UNDECIDED = 100 * LEAST_WEIGHT  # only rejected rows bear on a direction of this weight, so it stays put
STALE = 0.1  # a cross-product is kept until the weights could have changed it by this share

S_CUTOFF = 1.548  # with this bisquare, half of the rows can be outliers
CANDIDATES, FIRST_STEPS, FINALISTS = 500, 2, 5  # as Salibian-Barrera and Yohai (2006) advise
SEARCHED_ROWS, ROWS_PER_COLUMN = 1000, 10  # the candidates are judged on a sample of this size
CANDIDATE_TOLERANCE = 1e-3  # of the scale: enough to rank candidates that are not yet refined
SCALE_TOLERANCE = 1e-13
BATCH_NUMBERS = 2**17  # a batch of candidates times the model matrix is about this size, to stay in the cache
LOW_WEIGHT = 0.5  # a row with less is not counted as kept, and may be brought back
LEAST_INFLUENCE = 0.05  # a row that may be given up has this hat value, and this weight in the other's fit
DECISIVE = 0.9  # rows decide a direction if they hold this share of the information on it
NEGLIGIBLE = 1e-8  # of a share of information, or of the loss, which is 1 for a rejected row
MOST_ROUNDS = 20  # each makes every exchange that helps, so two or three are usual


class MEstimate(NamedTuple):
    """The coefficients of ``q``, the residuals and their scale, which is 0 if most rows fit exactly."""

    coefficients: Vector
    residuals: Vector
    scale: float
    converged: bool = True


def cross_product(q: Matrix, weights: Vector) -> Matrix:
    """``q' W q`` for each of any sets of weights, by blocks that stay in the cache."""
    weights, parts = np.maximum(weights, LEAST_WEIGHT)[..., None, :], blocks(len(q), 2 * BLOCK_ROWS)
    return sum(((q[at].T * weights[..., at]) @ q[at] for at in parts), start=np.zeros((q.shape[1],) * 2))


def decided_inverse(product: Matrix) -> tuple[Matrix, float]:
    """A cross-product's inverse along the directions that some kept row decides, and its least eigenvalue."""
    values, vectors = np.linalg.eigh(product)
    return vectors * (values > UNDECIDED) / np.maximum(values, UNDECIDED) @ vectors.T, values[0]


def exact_level(y: Vector) -> float:
    """The size of residual that counts as an exact fit."""
    return rounding_level(y) + ROUNDING * median(np.abs(y))


def m_estimate(q: Matrix, y: Vector, psi: Psi, start: Vector, scale: float | str = "mad") -> MEstimate:
    """Iteratively reweighted least squares (Huber 1981, section 7.8). R: ``MASS::rlm``.

    The scale is held at a number, or is found at each step: ``"mad"`` from the median absolute residual,
    and ``"s"`` as the M-scale.
    """
    coefficients, exact, held, least = start, exact_level(y), np.ones(len(y)), 1.0
    inverse, size, moved = np.eye(len(start)), 0.0, math.inf
    for _ in progress(range(MOST_STEPS), None, "Reweighting"):
        residuals = y - q @ coefficients
        if scale == "s":
            size = float(m_scale(residuals, len(start), exact, SCALE_TOLERANCE, size or None))
        else:
            size = scale if isinstance(scale, float) else median(np.abs(residuals)) / NORMAL_MAD
        if size <= exact:
            return MEstimate(coefficients, residuals, 0.0)
        if moved <= TOLERANCE * size + ROUNDING * math.hypot(*coefficients):
            return MEstimate(coefficients, residuals, size)
        weights = psi.weight(residuals / (psi.cutoff * size))
        # Any matrix near the cross-product leads to the same solution, and making it is most of the cost.
        if np.abs(weights - held).max() > STALE * least:
            inverse, least = decided_inverse(cross_product(q, held := weights))
        step = inverse @ ((weights * residuals) @ q)
        coefficients, moved = coefficients + step, math.hypot(*step)
    return MEstimate(coefficients, y - q @ coefficients, size, converged=False)


def m_scale(residuals: Matrix, p: int, exact: float, tolerance: float, guess: Any = None) -> Vector:
    """The scale at which the bisquare losses, each at most 1, add up to ``(n - p) / 2`` on the last axis."""
    sizes, n = np.abs(residuals) / S_CUTOFF, residuals.shape[-1]
    target = (n - p) / 2
    is_exact = (np.abs(residuals) > exact).sum(axis=-1) <= target
    if guess is None:  # from the median of the sizes that are not zero
        middle = n - 1 + (sizes == 0).sum(axis=-1, keepdims=True) + np.arange(2)
        pair = np.take_along_axis(np.sort(sizes), np.minimum(middle // 2, n - 1), axis=-1)
        guess = pair.mean(axis=-1) * S_CUTOFF / NORMAL_MAD
    scale, low, high = np.where(is_exact | (guess == 0), 1, guess), np.zeros(()), np.full((), np.inf)
    while True:  # Newton's method on the logarithm, within a bracket
        squared = np.minimum(sizes / scale[..., None], 1) ** 2
        rest = (1 - squared) ** 2
        excess, slope = n - np.vecdot(rest, 1 - squared) - target, 6 * np.vecdot(squared, rest)
        step = excess / np.maximum(np.maximum(slope, np.abs(excess)), ROUNDING)
        new = scale * np.vectorize(math.exp)(step)  # NumPy's own may differ in the last bit; see s_estimate
        if (done := is_exact | (np.abs(step) <= tolerance) | (high - low <= tolerance * scale)).all():
            return new * ~is_exact
        low, high = np.where(excess > 0, scale, low), np.where(excess > 0, high, scale)
        scale = np.where(done, scale, np.where((low < new) & (new < high), new, (low + high) / 2))


def s_estimate(q: Matrix, y: Vector, seed: int) -> MEstimate:
    """The coefficients with the least M-scale, by the search of Salibian-Barrera and Yohai (2006).

    Each candidate passes through p random rows. They are drawn to be independent (Koller and Stahel 2017),
    as few sets would be by chance if a factor has a rare level.
    """
    (n, p), rng, psi = q.shape, np.random.default_rng(seed), PSI["bisquare"]._replace(cutoff=S_CUTOFF)
    rows = np.argsort(y, kind="stable")  # so that the order of the rows does not matter
    size = max(SEARCHED_ROWS, ROWS_PER_COLUMN * p)
    if sampled := n > size:
        rows = np.r_[rng.choice(rows, size, replace=False), independent_rows(q)]
    triangle = np.linalg.qr(q[rows], mode="r")
    to_whole = np.linalg.inv(triangle)
    x, z, exact = q[rows] @ to_whole, y[rows], exact_level(y)
    unit = np.asfortranarray(x / np.maximum(np.linalg.norm(x, axis=1, keepdims=True), ROUNDING))
    # Elimination takes the row that is longest once the earlier ones are removed, so lengths set the order.
    lengths, batches = np.arange(1.0, len(x) + 1) ** -2, blocks(CANDIDATES, 1 + BATCH_NUMBERS // x.size)
    candidates, scales = np.empty((CANDIDATES, p)), np.empty(CANDIDATES)
    for batch in progress(batches, len(batches), "Searching"):
        shuffled = rng.permuted(np.tile(lengths, (len(scales[batch]), 1)), axis=1)
        through = np.array([independent_rows(unit * own[:, None]) for own in shuffled])
        candidates[batch], scales[batch] = _improved(x, z, passing_through(x, z, through), exact)
    best = candidates[np.argsort(scales, kind="stable")[:FINALISTS]]
    finalists = [m_estimate(x, z, psi, start, "s") for start in best]
    # A tiny level can give two minima one scale. Rounding then decides, and a file of format 1 relies on it.
    finalists.sort(key=lambda each: each.scale)
    # A sample can rank two different minima wrongly, so all the rows judge the finalists.
    starts = [to_whole @ each.coefficients for each in finalists]
    if sampled:
        starts.sort(key=lambda start: float(m_scale(y - q @ start, p, exact, SCALE_TOLERANCE)))
    return m_estimate(q, y, psi, starts[0], "s")


def _improved(q: Matrix, y: Vector, coefficients: Matrix, exact: float) -> tuple[Matrix, Vector]:
    """Candidates, which are rows, after their first steps of reweighting, and their scales."""
    residuals = y - (q @ coefficients[:, :, None])[:, :, 0]
    scales = m_scale(residuals, q.shape[1], exact, CANDIDATE_TOLERANCE)
    for _ in range(FIRST_STEPS):
        weights = bisquare(residuals / (S_CUTOFF * np.where(scales, scales, 1)[:, None]))
        steps = np.linalg.solve(cross_product(q, weights), ((weights * residuals)[:, None] @ q).mT)[:, :, 0]
        coefficients = coefficients + steps * (scales > 0)[:, None]
        residuals = y - (q @ coefficients[:, :, None])[:, :, 0]
        scales = m_scale(residuals, q.shape[1], exact, CANDIDATE_TOLERANCE, scales)
    return coefficients, scales


def exchanged(q: Matrix, y: Vector, found: MEstimate) -> MEstimate:
    """The estimate once no exchange lowers the bisquare loss at its scale.

    Of fits with equal loss, as when no two rows of a level agree, the least absolute residuals decide.
    """
    psi = PSI["bisquare"]
    cutoff = psi.cutoff * found.scale or math.sqrt(len(y)) * exact_level(y)
    for _ in range(MOST_ROUNDS):
        coefficients, residuals = found.coefficients, found.residuals
        gains = [(_gain(residuals, q @ step, cutoff), step) for step in _steps(q, residuals, cutoff)]
        helpful = sorted((each for each in gains if each[0] > (0, 0)), key=lambda each: each[0], reverse=True)
        if not helpful:
            break
        for _, step in helpful:  # an earlier step may have mended the same level
            if _gain(residuals, change := q @ step, cutoff) > (0, 0):
                coefficients, residuals = coefficients + step, residuals - change
        found = m_estimate(q, y, psi, coefficients, float(found.scale))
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
    product = cross_product(q, weights)
    exchanges = list(_exchanges(q, weights >= LOW_WEIGHT))
    for row, given_up in progress(exchanges, len(exchanges), "Exchanging rows"):
        rows, change = np.r_[row, given_up], np.r_[1 - weights[row], -weights[given_up]]
        weighted = q[rows].T * change
        yield decided_inverse(product + weighted @ q[rows])[0] @ (weighted @ residuals[rows])


def _exchanges(q: Matrix, kept: Mask) -> Iterator[tuple[int, Positions]]:
    """Each row that is not kept, with each set of the kept rows of its level that decides its fit.

    A level is any few rows without which the columns would lose rank. Rows that are only far out in a
    predictor are not one, and the S-estimate's verdict on them stands.
    """
    product = cross_product(q, kept.astype(float))
    solved, rows = q @ decided_inverse(product)[0], np.flatnonzero(~kept)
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
