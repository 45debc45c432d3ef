"""Separation: a direction of the coefficients along which the likelihood rises without reaching a maximum.

Along it, some rows come to be fitted exactly and the other rows' fits do not change. ``find_ray`` checks
that on every row, so it never mistakes a steep but finite fit for one. See Albert and Anderson (1984).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from formulasmooth._base import Mask, Matrix, Points, Positions, Vector, fieldwise
from formulasmooth._engine.rows import DataTotals, HeldRows, Pass, RowPass, Submatrix
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._numerics import QRFactor, Solution, column_norms, each_block, solve, unshift
from formulasmooth._numerics.qr import merge

NEARLY_EXACT = 1e-3  # a row whose residual is a larger share of the largest response is not yet suspect
NEGLIGIBLE = 1e-10  # a sum that is this small a share of its terms' sizes is zero but for rounding error
# Under separation a step removes the whole of some residual, and at a maximum it removes none of any.
SAFE_SHARE = 0.5
CLOSE_CALL = 1e-6  # a margin in ``has_maximum`` that rounding error could account for


class Ray(NamedTuple):
    """A separating direction of the shifted columns' coefficients, and the rows that it makes exact."""

    direction: Vector
    size: int  # the number of those rows
    rows: Callable[[HeldRows, RowPass], Mask]  # which they are, in any partition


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
    rows, step = scoring.rows, state.root @ state.effects
    within = NEARLY_EXACT * (rows.totals.greatest or 1)
    if not may_be_separated(rows.totals, state.sums, within):
        return None
    if rows.over(state.sums, partial(_proves_maximum, step, last), all):
        return None
    trials = state.coefficients, step, -state.coefficients
    return next(filter(None, (_separating_part(scoring, state, trial, within) for trial in trials)), None)


def _separating_part(scoring: Scoring, state: Iterate, trial: Vector, within: float) -> Ray | None:
    """Keep the part of the trial that moves only the suspect rows, and clear those that it does not help."""
    directions: list[Vector] = []

    def suspects(part: HeldRows, own: RowPass) -> Mask:
        side = own.family.side(part.y)
        out = (side != 0) & (np.abs(part.y - own.mu) < within)
        for direction in directions:
            out &= side * signs(part.x.x, direction) > 0
        return out

    def of_part(part: HeldRows, own: RowPass) -> tuple[int, QRFactor]:
        exact, order = suspects(part, own), part.x.order
        others = np.flatnonzero(~exact) if order is None else order[~exact[order]]
        return int(exact.sum()), part.x.x.take(others).factor()

    before, kept = 0, cast(Solution, scoring.first).kept
    while True:
        count, others = scoring.rows.over(state.sums, of_part, fieldwise(sum, merge))
        if count and count == before:
            return Ray(directions[-1], count, suspects)
        solution = solve(others, scoring.limits)
        free = np.setdiff1d(kept, solution.kept)  # the columns that the other rows leave undetermined
        if not (count and len(free)):
            return None
        directions.append(null_space(others, solution, free) @ trial[free])
        before = count


def may_be_separated(totals: DataTotals, sums: Pass, within: float) -> bool:
    """Whether a mean is this near an asymptote of the link, and a response lies on one. It takes no pass."""
    if not sums.family.side(np.array([totals.least, totals.greatest])).any():
        return False
    return bool((np.abs(np.subtract.outer(sums.extreme_means(), sums.family.link.asymptotes)) < within).any())


def _proves_maximum(step: Vector, last: bool, part: HeldRows, own: RowPass) -> bool:
    """``has_maximum``, for this step of the coefficients."""
    side = own.family.side(part.y)
    # The test is unreliable for rows deep in a tail, so a close call is followed up only at the last step.
    residuals, moves = ((side * values)[side != 0] for values in (own.residuals, part.x.times(step)))
    return not side.any() or has_maximum(residuals, moves, CLOSE_CALL if last else -CLOSE_CALL)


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
