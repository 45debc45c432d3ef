"""Separation: a direction of the coefficients along which the likelihood rises without reaching a maximum.

Along it, some rows come to be fitted exactly and the other rows' fits do not change. ``find_ray`` checks
that on every row, so it never mistakes a steep but finite fit for one. See Albert and Anderson (1984).
"""

from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._likelihood.scoring import Iterate, Scoring, Submatrix
from formulasmooth._numerics.qr import QRFactor, each_block
from formulasmooth._numerics.rank import Solution, column_norms, solve, unshift

NEARLY_EXACT = 1e-3  # a row whose residual is a larger share of the largest response is not yet suspect
NEGLIGIBLE = 1e-10  # a sum that is this small a share of its terms' sizes is zero but for rounding error
# Under separation a step removes the whole of some residual, and at a maximum it removes none of any.
SAFE_SHARE = 0.5
CLOSE_CALL = 1e-6  # a margin in ``has_maximum`` that rounding error could account for


class Ray(NamedTuple):
    """A separating direction of the shifted columns' coefficients, and the rows that it makes exact."""

    direction: Vector
    rows: Mask


def has_maximum(residuals: Matrix | float, moves: Matrix, margin: float = 0.0) -> bool:
    """Whether a Newton step proves that the data are not separated.

    Each element belongs to an outcome that only an infinite linear predictor fits exactly. ``residuals`` are
    the working residuals, and ``moves`` are the step's changes to the linear predictor, both signed so that
    the exact fit lies in the positive direction. The weighted residuals after the step are orthogonal to
    the model matrix. If they are all still positive, no separating direction exists (Stiemke's lemma).
    """
    return bool((SAFE_SHARE * residuals - moves).min() > margin)


def find_ray(scoring: Scoring, state: Iterate, last: bool) -> Ray | None:
    """The separating direction that the iterations are following, if any. ``last`` marks the final step."""
    near = nearly_exact(scoring, state, scoring.y.max() or 1)
    if not near.any() or proves_maximum(scoring, state, last):
        return None
    side, step = scoring.family.side(scoring.y), state.root @ state.effects
    candidates = _free_directions(scoring, near)
    trials = (state.coefficients, step, -state.coefficients)
    return next(filter(None, (_ray_from(scoring, trial, side, near, candidates) for trial in trials)), None)


def nearly_exact(scoring: Scoring, state: Iterate, largest: float) -> Mask:
    """The rows that are suspected of separation, given the largest response."""
    family, y = scoring.family, scoring.y
    return (family.side(y) != 0) & (np.abs(y - family.mean(state.eta)) < NEARLY_EXACT * largest)


def proves_maximum(scoring: Scoring, state: Iterate, last: bool) -> bool:
    """``has_maximum``, for the state's next step."""
    side, step = scoring.family.side(scoring.y), state.root @ state.effects
    # The test is unreliable for rows deep in a tail, so a close call is followed up only at the last step.
    residuals, moves = ((side * values)[side != 0] for values in (state.residuals, scoring.x.times(step)))
    return not side.any() or has_maximum(residuals, moves, CLOSE_CALL if last else -CLOSE_CALL)


def _free_directions(scoring: Scoring, rows: Mask) -> tuple[Positions, Matrix]:
    """The columns that only these rows determine, and for each a direction that moves no other row."""
    order = scoring.x.order
    others = np.flatnonzero(~rows) if order is None else order[~rows[order]]
    return undetermined_by(scoring, scoring.x.x.take(others).factor(None, None))


def undetermined_by(scoring: Scoring, factor: QRFactor) -> tuple[Positions, Matrix]:
    """The columns that this factor's rows leave free, and for each a direction that moves none of them."""
    assert scoring.first is not None
    solution = solve(factor, scoring.limits)
    free = np.setdiff1d(scoring.first.kept, solution.kept)
    return free, null_space(factor, solution, free)


def _ray_from(
    scoring: Scoring, trial: Vector, side: Vector, rows: Mask, candidates: tuple[Positions, Matrix]
) -> Ray | None:
    """The part of a trial direction that moves only these rows. Rows that it does not improve are dropped."""
    free, directions = candidates
    while len(free):
        direction = directions @ trial[free]
        helped = rows & (side * signs(scoring.x.x, direction) > 0)
        if (helped == rows).all():
            return Ray(direction, rows)
        if not helped.any():
            break
        rows, (free, directions) = helped, _free_directions(scoring, helped)
    return None


def null_space(factor: QRFactor, solution: Solution, free: Positions) -> Matrix:
    """For each of these aliased columns, the combination with the kept ones that is zero in every row."""
    x, kept = factor.x, solution.kept
    combinations = solution.inverse @ ((x[:, kept] @ solution.inverse).T @ x[:, free])
    shares = np.abs(combinations) * column_norms(x[:, kept])[:, None]
    out = np.zeros((x.shape[1], len(free)))
    out[kept] = np.where(shares > NEGLIGIBLE * shares.sum(axis=0), -combinations, 0)
    out[free, np.arange(len(free))] = 1
    return out


def signs(x: Points, direction: Vector) -> Vector:
    """Whether the direction raises each row's linear predictor, lowers it or leaves it: 1, -1 or 0."""

    def of_block(rows: slice) -> Vector:
        block = x[rows]
        return _sign(block @ direction, np.abs(block) @ np.abs(direction))

    return np.concatenate([np.empty(0), *each_block(of_block, x.shape)])


def _sign(total: Matrix, size: Matrix) -> Matrix:
    return np.sign(total) * (np.abs(total) > NEGLIGIBLE * size)


def coefficient_signs(directions: Matrix, shift: Vector) -> Matrix:
    """The sign of each direction's change to the coefficients of the unshifted columns, of shape (p, d)."""
    return _sign(unshift(directions, shift), unshift(np.abs(directions), -np.abs(shift)))


def limit_of(eta: Vector, x: Submatrix, directions: Matrix) -> Vector:
    """The limit of a linear predictor along the directions. An earlier direction dominates a later one."""
    for direction in directions.T[::-1]:
        moves = signs(x, direction)
        eta = np.where(moves != 0, np.copysign(np.inf, moves), eta)
    return eta
