"""Maximum likelihood for a negative binomial model whose theta is unknown. R: ``MASS::glm.nb``.

Theta and the coefficients are orthogonal (Lawless 1987), so maximising over each in turn converges quickly.
On partitions each evaluation is a pass, so the last steps are Newton's in both at once.
"""

import copy
import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from scipy.linalg.lapack import dpotrf

from formulasmooth._base.arrays import Matrix, Positions, Vector, dot
from formulasmooth._engine.irls import TOLERANCE, NotConverged, iterate
from formulasmooth._engine.problem import Estimate, P
from formulasmooth._engine.rows import HeldRows, ModelRows, Pass, RowPass
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._families.negative_binomial import VAST_MEAN, NegativeBinomial
from formulasmooth._families.saturated import saturated
from formulasmooth._smoothing.recall import recalled

THETA_TOLERANCE = 1e-8  # a change in log(theta) of this size, or this many standard errors, ends a search
LONGEST_STEP = 2.0  # in log(theta); far out, the likelihood is nearly linear, so Newton overshoots
MOST_STEPS = 200  # a guard against an endless loop: each search ordinarily takes under 10 steps
ROUGH = 1e-2  # while theta still moves, the coefficients are fitted to within this share of its last move
# Means that are far below their counts draw theta towards 0, where its derivatives overflow.
LEAST_LOG_THETA = -100
RESTART = 1.0  # the geometric distribution's theta, which is far from the Poisson limit


class Theta(NamedTuple):
    """What depends on log(theta) when the coefficients are held fixed."""

    saturated: float  # the log-likelihood of a perfect fit
    slope: float  # the log-likelihood's first derivative
    curvature: float  # and its second
    score: Vector  # the score's derivative

    @classmethod
    def at(cls, scoring: Scoring, state: Iterate) -> "Theta":
        """Its ``score`` has an element for each column of the model matrix."""
        if (sums := state.sums.theta) is None:
            sums = scoring.rows.over(state.sums, theta_sums, sum)
        return cls(sums[0], sums[1], sums[2], sums[3:])


def theta_sums(part: HeldRows, own: RowPass) -> Vector:
    """The fields of ``Theta`` in one vector, for rows in memory."""
    family, p = cast(NegativeBinomial, own.family), len(part.shift)

    def of_block(rows: Any, used: Any, block: Matrix) -> Vector:
        y, weights, eta = part.y[rows], part.weights[rows], own.eta[rows]
        mu, score = family.mean(eta), np.zeros(p)
        score[used] = (own.weights[rows] * own.residuals[rows] * mu / (mu + family.theta)) @ block
        perfect = saturated(family, y, weights, weights)(0.0)[0]
        return np.r_[perfect, family.log_theta_derivatives(y, mu, weights), score]

    return sum(part.x.each(of_block), start=np.zeros(3 + p))


def maximise(problem: P, columns: Positions | None = None) -> tuple[P, Estimate]:
    """``problem.fit``, and the problem at the estimated theta if its family has one to estimate."""
    family = problem.family
    if not (isinstance(family, NegativeBinomial) and family.estimates_theta):
        return problem, problem.fit(columns)
    if theta := recalled("theta"):
        return alternate(problem, family.at(theta), columns)
    found = []
    # The Poisson fit is the quickest start. It can be a local maximum, or lie on the edge of the range.
    with suppress(NotConverged):
        found.append(alternate(problem, family.at(math.inf), columns))
    if not found:
        found.append(alternate(problem, family.at(RESTART), columns))
    elif math.isinf(cast(NegativeBinomial, found[0][0].family).theta):
        with suppress(NotConverged):
            found.append(alternate(problem, family.at(RESTART), columns))

    def log_likelihood(fit: tuple[P, Estimate]) -> float:
        at_theta, estimate = fit
        return at_theta.log_likelihood(estimate, estimate.deviance)

    return max(found, key=log_likelihood) if len(found) > 1 else found[0]


def alternate(problem: P, family: NegativeBinomial, columns: Positions | None) -> tuple[P, Estimate]:
    """Start from the fit at the family's theta. Which rows are separated does not depend on theta."""
    estimate = replace(problem, family=family).fit(columns)
    scoring, state = problem.scoring(columns, estimate.finite), estimate.state
    scoring.family, scoring.first = family, state.solution
    for _ in range(MOST_STEPS):
        if state.sums.theta is not None and (found := _jointly(scoring, state)):
            return replace(problem, family=found[0]), replace(estimate, state=found[1], iterations=1)
        theta, error = _search(family, scoring.rows, state.sums)
        moved = 0.0 if theta == family.theta else abs(math.log(theta) - math.log(family.theta))
        settled = moved <= THETA_TOLERANCE * max(error, 1.0) and math.isfinite(moved)
        scoring.family = family = family.at(theta)
        if (start := scoring.at(state.coefficients)) is None:
            break
        estimate, state = replace(estimate, state=start), start  # this frees the rows at the last theta
        tolerance = TOLERANCE if settled else max(TOLERANCE, ROUGH * min(1.0, moved / error))
        steps, (state, _length) = deque(enumerate(iterate(scoring, start, None, tolerance), 1), maxlen=1)[0]
        if steps == 1 and (settled or tolerance == TOLERANCE):
            if state.sums.on_boundary():
                break
            return replace(problem, family=family), replace(estimate, state=state, iterations=steps)
    raise NotConverged(
        f"The fit did not converge: with the {family.link.name} link, no theta and coefficients were found "
        'that maximise the likelihood. Give theta=, or use fewer terms or family="quasipoisson".'
    )


def _jointly(scoring: Scoring, start: Iterate) -> tuple[NegativeBinomial, Iterate] | None:
    """Newton's method in the coefficients and 1 / theta. None unless each step is half the last or less.

    The likelihood is nearly quadratic in 1 / theta even at the Poisson limit, where it is flat in log(theta).
    """
    scoring, before = copy.copy(scoring), math.inf
    state: Iterate | None = start
    while state is not None:
        family, theta = cast(NegativeBinomial, scoring.family), Theta.at(scoring, state)
        cross = -(theta.score @ state.root)[:, None]
        information = np.block([[scoring.curvature(state), cross], [cross.T, -theta.curvature - theta.slope]])
        if not np.isfinite(information).all() or dpotrf(information)[1]:
            break
        gradient = np.append(state.effects, theta.slope)
        step = np.linalg.solve(information, gradient)
        fall = step[-1]  # the share by which 1 / theta falls
        settled = abs(fall) <= THETA_TOLERANCE * max(information[-1, -1] ** -0.5, 1.0)
        if settled and next(iterate(scoring, state))[1] == 0:
            return None if state.sums.on_boundary() else (family, state)
        length = math.sqrt(abs(step @ gradient))
        if not (length < before / 2 and fall < 1):
            break
        scoring.family, before = family.at(family.theta / (1 - fall)), length
        state = scoring.at(state.coefficients + state.root @ step[:-1])
    return None


def _moments(y: Vector, mu: Vector, weights: Vector) -> tuple[float, float, float]:
    """Twice the score for 1 / theta at the Poisson limit, the sum of squared means, and the largest mean."""
    mu = np.minimum(mu, VAST_MEAN)  # only a finite theta allows such a mean, and then only the sign is used
    return dot(weights, (y - mu) ** 2 - y), dot(weights, mu**2), mu.max()


def _search(family: NegativeBinomial, rows: ModelRows, sums: Pass) -> tuple[float, float]:
    """The best theta at a pass's means, and the standard error of its logarithm."""

    def one_pass(work: Callable[[Vector, Vector, Vector], Any], merge: Callable[[Any], Any]) -> Any:
        return rows.over(sums, lambda part, own: work(part.y, own.mu, part.weights), merge)

    excess, squares, largest = one_pass(
        _moments, lambda parts: (*np.sum(parts, axis=0)[:2], np.max(parts, axis=0)[2])
    )
    if math.isinf(family.theta) and excess <= 0:
        return math.inf, math.inf
    by_moments = math.isinf(family.theta)
    at = math.log(squares / excess if by_moments else family.theta)
    low, high = -math.inf, math.inf
    for _ in range(MOST_STEPS):
        if at < LEAST_LOG_THETA:
            break
        slope, curvature = one_pass(family.at(math.exp(at)).log_theta_derivatives, partial(np.sum, axis=0))
        if excess <= 0 < slope and math.exp(at) > largest / THETA_TOLERANCE**0.5:
            return math.inf, math.inf  # so far out, the likelihood goes on rising to the Poisson limit
        low, high = (at, high) if slope > 0 else (low, at)
        error = (-curvature) ** -0.5 if curvature < 0 else math.inf
        step = float(np.clip(slope * error**2 if slope else 0, -LONGEST_STEP, LONGEST_STEP))
        if min(step**2, high - low) <= THETA_TOLERANCE**1.5:  # a Newton step squares the error
            return math.exp(at + step * (step**2 <= high - low)), error
        at = at + step if low < at + step < high else (low + high) / 2
    raise NotConverged('The search for theta did not converge. Give theta=, or use family="quasipoisson".')
