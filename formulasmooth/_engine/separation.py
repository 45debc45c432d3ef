"""Separation: a direction of the coefficients along which the likelihood rises without reaching a maximum.

Along it, some rows come to be fitted exactly and the other rows' fits do not change. ``find_ray`` checks
that on every row, so it never mistakes a steep but finite fit for one. See Albert and Anderson (1984).
"""

from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector
from formulasmooth._engine.rows import DataTotals, HeldRows, Pass, RowPass, Submatrix
from formulasmooth._engine.scoring import Iterate, Scoring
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


def find_ray(rows: HeldRows, scoring: Scoring, state: Iterate, last: bool) -> Ray | None:
    """The separating direction that the iterations are following, if any. ``last`` marks the final step."""
    own = state.sums.collect()
    near = nearly_exact(rows, own, rows.totals.greatest or 1)
    if not near.any() or proves_maximum(state.root @ state.effects, last, rows, own):
        return None
    side = scoring.family.side(rows.y)

    def free_directions(exact: Mask) -> tuple[Positions, Matrix]:
        order = rows.x.order
        others = np.flatnonzero(~exact) if order is None else order[~exact[order]]
        return undetermined_by(scoring, rows.x.x.take(others).factor(None, None))

    candidates = free_directions(near)
    for trial in trial_directions(state):
        # Keep the part of the trial that moves only the suspect rows, and clear those that it does not help.
        suspects, (free, directions) = near, candidates
        while len(free):
            direction = directions @ trial[free]
            helped = suspects & (side * signs(rows.x.x, direction) > 0)
            if (helped == suspects).all():
                return Ray(direction, suspects)
            if not helped.any():
                break
            suspects, (free, directions) = helped, free_directions(helped)
    return None


def trial_directions(state: Iterate) -> tuple[Vector, ...]:
    """The directions of which a part may separate."""
    return state.coefficients, state.root @ state.effects, -state.coefficients


def nearly_exact(part: HeldRows, own: RowPass, largest: float) -> Mask:
    """The rows that are suspected of separation, given the largest response."""
    family, y = own.family, part.y
    return (family.side(y) != 0) & (np.abs(y - family.mean(own.eta)) < NEARLY_EXACT * largest)


def may_be_separated(totals: DataTotals, sums: Pass, within: float) -> bool:
    """Whether a mean is this near an asymptote of the link, and a response lies on one. It takes no pass."""
    if not sums.family.side(np.array([totals.least, totals.greatest])).any():
        return False
    return bool((np.abs(np.subtract.outer(sums.extreme_means(), sums.family.link.asymptotes)) < within).any())


def proves_maximum(step: Vector, last: bool, part: HeldRows, own: RowPass) -> bool:
    """``has_maximum``, for this step of the coefficients."""
    side = own.family.side(part.y)
    # The test is unreliable for rows deep in a tail, so a close call is followed up only at the last step.
    residuals, moves = ((side * values)[side != 0] for values in (own.residuals, part.x.times(step)))
    return not side.any() or has_maximum(residuals, moves, CLOSE_CALL if last else -CLOSE_CALL)


def undetermined_by(scoring: Scoring, factor: QRFactor) -> tuple[Positions, Matrix]:
    """The columns that this factor's rows leave free, and for each a direction that moves none of them."""
    assert scoring.first is not None
    solution = solve(factor, scoring.limits)
    free = np.setdiff1d(scoring.first.kept, solution.kept)
    return free, null_space(factor, solution, free)


def null_space(factor: QRFactor, solution: Solution, free: Positions) -> Matrix:
    """``Solution.null_space``, without the parts that are only rounding error."""
    out, kept = solution.null_space(factor.x, free), solution.kept
    shares = np.abs(out[kept]) * column_norms(factor.x[:, kept])[:, None]
    out[kept] = np.where(shares > NEGLIGIBLE * shares.sum(axis=0), out[kept], 0)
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


def with_infinities(estimates: Vector, directions: Matrix, shift: Vector) -> Vector:
    """The limits of the unshifted columns' coefficients along the directions."""
    for change in coefficient_signs(directions, shift).T[::-1]:
        estimates = np.where(change != 0, np.copysign(np.inf, change), estimates)
    return estimates


def limit_of(eta: Vector, x: Submatrix, directions: Matrix) -> Vector:
    """The limit of a linear predictor along the directions. An earlier direction dominates a later one."""
    for direction in directions.T[::-1]:
        moves = signs(x, direction)
        eta = np.where(moves != 0, np.copysign(np.inf, moves), eta)
    return eta
