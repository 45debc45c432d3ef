"""Maximum likelihood for a negative binomial model whose theta is unknown. R: ``MASS::glm.nb``.

Log(theta) is one more linear predictor, and Newton's method finds it together with the coefficients. The fit
is then that of a ``glm`` in which theta is held, as in MASS.
"""

import math
from collections import deque
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector, dot
from formulasmooth._engine.irls import NotConverged, iterate
from formulasmooth._engine.maximum import PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import FunctionObjective, Summed
from formulasmooth._engine.problem import Estimate, P, Problem
from formulasmooth._engine.rows import HeldRows, RowPass
from formulasmooth._engine.scoring import LOOSE_CONDITION, Iterate, PenalisedScoring
from formulasmooth._families import NegativeBinomial
from formulasmooth._families.saturated import saturated
from formulasmooth._smoothing import recalled

# The last step squares the error. It gains at most so much for each row, and so much in all.
LAST_GAIN, MOST_LAST_GAIN = 1e-10, 1e-5
LAST_STEP = 1e-4  # and it is at most so long in log(theta)
TOLERANCE = 1e-7  # in standard errors; coefficients so near their best at that theta need no more steps
RESTART = 1.0  # the geometric distribution's theta, which is far from the Poisson limit
FAR = 30  # at so many times the largest count, the likelihood is quadratic in 1 / theta
ONWARD = 0.25  # Newton's step in log(theta) tends to 0 at a maximum, and to 1/2 or 1 at the Poisson limit


class Theta(NamedTuple):
    """What depends on log(theta) when the coefficients are held fixed."""

    saturated: float  # the log-likelihood of a perfect fit
    slope: float  # the log-likelihood's first derivative
    curvature: float  # and its second
    score: Vector  # the score's derivative, along the axes

    @classmethod
    def at(cls, scoring: PenalisedScoring, state: Iterate) -> "Theta":
        if (sums := state.sums.theta) is None:
            sums = scoring.rows.over(state.sums, theta_sums, sum)
        return cls(sums[0], sums[1], sums[2], sums[3:] @ scoring.axes)


def theta_sums(part: HeldRows, own: RowPass) -> Vector:
    """The fields of ``Theta`` in one vector, for rows in memory and the model matrix's own columns."""
    family, p = cast(NegativeBinomial, own.family), len(part.shift)

    def of_block(rows: Any, used: Any, block: Matrix) -> Vector:
        y, weights, eta = part.y[rows], part.weights[rows], own.eta[rows]
        mu, score = family.mean(eta), np.zeros(p)
        score[used] = (own.weights[rows] * own.residuals[rows] * mu / (mu + family.theta)) @ block
        perfect = saturated(family, y, weights, weights)(0.0)[0]
        return np.r_[perfect, family.density_sums(y, eta, weights, family.theta)[1:], score]

    return sum(part.x.each(of_block), start=np.zeros(3 + p))


def maximise(problem: P, columns: Positions | None = None) -> tuple[P, Estimate]:
    """``problem.fit``, and the problem at the estimated theta if its family has one to estimate."""
    if not problem.family.estimates_theta:
        return problem, problem.fit(columns)
    if theta := recalled("theta"):
        return (held := _at(problem, theta)), replace(held.fit(columns), iterations=1)
    with suppress(NotConverged):
        if (pilot := problem.pilot()) and (found := _from_pilot(problem, pilot, columns)):
            return found
    limit = None
    # The Poisson fit is the quickest start. It can be a local maximum, or lie on the edge of the range.
    with suppress(NotConverged):
        estimate = (poisson := _at(problem, math.inf)).fit(columns)
        scoring = poisson.scoring(columns, estimate.finite)
        excess, squares = scoring.rows.over(estimate.state.sums, _moments, sum)
        if excess > 0 and (found := _jointly(_at(problem, squares / excess), columns, estimate)):
            return found
        limit = poisson, replace(estimate, iterations=1)
    with suppress(NotConverged) if limit else nullcontext():
        held = _at(problem, RESTART)
        if found := _jointly(held, columns, held.fit(columns), FAR if limit else math.inf):
            return max(limit, found, key=_log_likelihood) if limit else found
    if limit is None:
        raise _no_maximum(problem)
    return limit


def _log_likelihood(fit: tuple[Problem, Estimate]) -> float:
    return fit[0].log_likelihood(fit[1], fit[1].deviance)


def _at(problem: P, theta: float) -> P:
    return replace(problem, family=cast(NegativeBinomial, problem.family).at(float(theta)))


def _moments(part: HeldRows, own: RowPass) -> Vector:
    """Twice the score for 1 / theta at the Poisson limit, and the sum of the squared means."""
    return np.array([dot(part.weights, (part.y - own.mu) ** 2 - part.y), dot(part.weights, own.mu**2)])


def _from_pilot(problem: P, pilot: Problem, columns: Positions | None) -> tuple[P, Estimate] | None:
    """The maximum near a sample's. If that has no separation and no aliasing, nor have all the rows."""
    sampled, estimate = maximise(pilot, columns)
    if math.isinf(theta := cast(NegativeBinomial, sampled.family).theta):
        return None
    problem, first = _at(problem, theta), estimate.state.solution
    if estimate.separation or first.rank < len(estimate.state.score) or first.condition > LOOSE_CONDITION:
        estimate = problem.fit(columns)
    return _jointly(problem, columns, estimate, FAR)


def _jointly(
    problem: P, columns: Positions | None, start: Estimate, far: float = math.inf
) -> tuple[P, Estimate] | None:
    """The maximum from this fit and the problem's theta, or None if theta goes to infinity.

    It is taken to once it passes ``far`` times the largest count. Separation does not depend on theta.
    """
    scoring, origin, totals = problem.scoring(columns, start.finite), start.state, problem.totals
    scoring.first = origin.solution
    # A step of 1 along any of these axes changes the linear predictor by about its own unit.
    unit = origin.sums.totals().greatest_eta if problem.family.link.has_units else 1.0
    axes = origin.root * (unit * math.sqrt(origin.sums.weight))
    farthest = math.log(far * totals.greatest)

    def sums_at(steps: Vector) -> Summed | None:
        """Beyond the farthest log(theta) the likelihood counts as flat, so that the steps end."""
        sums = scoring.with_theta(origin, axes, steps)
        return sums._replace(score=0 * sums.score) if sums and steps[-1] > farthest else sums

    objective = FunctionObjective(sums_at, totals.weight / totals.n)
    at = np.append(np.zeros(axes.shape[1]), math.log(cast(NegativeBinomial, problem.family).theta))
    if scoring.rows.totals.n and (first := PenalisedFit.at(objective, Shrinkage(0 * at), at)):
        fit, converged = ascend(first, min(LAST_GAIN * totals.n, MOST_LAST_GAIN))
        if fit.step[-1] <= ONWARD and abs(fit.step[-1]) > LAST_STEP:
            fit, converged = ascend(fit)
        if fit.step[-1] > ONWARD or fit.coefficients[-1] > farthest:
            return None
        at = fit.coefficients + fit.step
        scoring.family = (problem := _at(problem, math.exp(at[-1]))).family
        if converged and (state := scoring.at(origin.coefficients + axes @ at[:-1])):
            state = deque(iterate(scoring, state, None, TOLERANCE), maxlen=1)[0][0]
            if not state.sums.on_boundary():
                return problem, replace(start, state=state, iterations=1)
    raise _no_maximum(problem)


def _no_maximum(problem: Problem) -> NotConverged:
    return NotConverged(
        f"The fit did not converge: with the {problem.family.link.name} link, no theta and coefficients were "
        'found that maximise the likelihood. Give theta=, or use fewer terms or family="quasipoisson".'
    )
