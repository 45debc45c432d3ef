"""Fit an additive model: choose its penalties, and find the coefficients that go with them."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._dask.likelihood import saturated_on_partitions
from formulasmooth._dask.scoring import PartitionedProblem
from formulasmooth._likelihood.families import Family, NegativeBinomial
from formulasmooth._likelihood.irls import (
    WILD_DEVIANCE,
    GlmProblem,
    NotConverged,
    at_guess,
    first_step,
    refuse_boundary,
)
from formulasmooth._likelihood.links import EPS
from formulasmooth._likelihood.newton import MOST_STEPS
from formulasmooth._likelihood.penalised import PenalisedIterate, PenalisedScoring
from formulasmooth._likelihood.saturated import Saturated, normal, saturated
from formulasmooth._likelihood.scoring import RowPass, Scoring
from formulasmooth._models.gam.criterion import Criterion, Fitted, Point
from formulasmooth._models.gam.iterated import Iterated, advance
from formulasmooth._models.gam.penalties import Penalties
from formulasmooth._models.gam.reduced import Reduced, least_squares_factor, without_aliased, working_factor
from formulasmooth._models.gam.search import LEAST_GAIN, PenaltySearch, balanced, bounds
from formulasmooth._models.gam.target_edf import meet_targets
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import Solution
from formulasmooth._smoothing.recall import recalled

SMALL_SAMPLE = 5000  # on more rows, a start that ignores the weights is not worth a second pass over them
FAR_APART = math.log(100)  # starts that differ by more than this are both tried
# The search ends at this gradient, in units of deviance, or at this much for each row if that is more. The
# penalties are then within a hundredth of a standard error of the minimum, even on a million rows.
FLAT, FLAT_PER_ROW = 1e-4, 1e-8
STEEP = 1000  # a search that ends on this many times that gradient has failed
HEAVIER = (0, 4, 8, 16)  # rises in the log penalties, tried in turn until the first fit has a maximum
PILOT_ROWS, PILOT_ROWS_PER_COLUMN = 10_000, 100  # a fit to so many is two or three steps from the whole one
PILOT_SHARE = 0.25  # a larger share of the rows saves too little
WORKING_STEPS = 8  # the most steps on which the working model chooses the penalties
NEAR = 0.01  # a step of this many standard errors changes the weights too little to move the penalties
THETA_RANGE = (1e-6, 1e12)  # at the upper end, the variance is the Poisson's for any count in practice
POISSON_THETA = 1e4  # a search that passes this many times the mean count is on its way to infinity


class Chosen(NamedTuple):
    """A fitted additive model."""

    family: Family  # with its theta
    penalties: Penalties  # without the aliased axes
    unpenalised: Solution  # which says what is aliased
    factor: QRFactor  # of the model matrix and the working response
    point: Point
    score: float
    converged: bool = True  # whether the search reached a minimum

    @property
    def fitted(self) -> Fitted:
        return cast(Fitted, self.point.fitted)

    @property
    def coefficients(self) -> Vector:
        """Those of the model matrix's shifted columns."""
        return self.penalties.axes @ self.fitted.coefficients


def _saturated(problem: GlmProblem, rows: Mask | slice, trials: Vector) -> Saturated:
    if isinstance(problem, PartitionedProblem):
        return saturated_on_partitions(problem)
    return saturated(problem.family, problem.y[rows], problem.weights[rows], trials[rows])


def fit_least_squares(problem: GlmProblem, penalties: Penalties, method: str) -> Chosen:
    """The Gaussian family with the identity link, which takes one pass over the rows."""
    factor, n = least_squares_factor(problem, penalties), len(problem.y)
    penalties, solution = without_aliased(penalties, factor, problem.limits)
    reduced, x = Reduced.of(factor, penalties.axes), factor.about(0).x
    perfect = _saturated(problem, slice(None), problem.weights)
    criterion, balance = (
        Criterion(reduced, penalties.members, method, n, False, perfect),
        balanced(penalties, x),
    )
    search, starts = (
        PenaltySearch(criterion, *bounds(penalties, x, balance), cautious=method == "gcv"),
        [balance],
    )
    if method == "gcv" and n <= SMALL_SAMPLE and not problem.weights.min() == problem.weights.max() == 1:
        # mgcv's start ignores the weights. If they are far from 1, GCV is flat there and gives no direction.
        whole = problem.on(problem.source.sample) if isinstance(problem, PartitionedProblem) else problem
        unweighted = balanced(penalties, whole.points[:])
        starts = [unweighted, balance] if (np.abs(unweighted - balance) > FAR_APART).any() else [unweighted]
    best, *others = (meet_targets(search, start, penalties, lambda _: reduced) for start in starts)
    for other in others:
        interpolates = np.sum((reduced.triangle[:, :-1] @ cast(Fitted, other.fitted).root) ** 2) > n - 1
        if other.criterion.value < best.criterion.value - LEAST_GAIN and not interpolates:
            best = other
    return Chosen(problem.family, penalties, solution, factor, best, criterion.score(best))


def fit_iterated(
    problem: GlmProblem,
    rows: Mask,
    trials: Vector,
    penalties: Penalties,
    method: str,
    check: Callable[[Vector], None],
) -> Chosen:
    """Any other family, on these rows. ``check`` sees the first fit's linear predictor, and may object."""
    start, family = _start(problem, rows, penalties, method), problem.family
    plain, penalties, n = start.plain, start.penalties, len(start.plain.y)
    for heavier in HEAVIER:
        logs = np.clip(start.logs + heavier, start.low, start.high)
        scoring = start.scoring(logs)
        state = scoring.penalised(start.state.coefficients, start.state.sums) or start.state
        state, length = advance(scoring, state, MOST_STEPS, newton=False)
        check(np.full_like(state.eta, np.nan) if length else state.eta)
        if not (length or family.on_boundary(family.mean(state.eta))):
            break
    else:
        refuse_boundary(family, state)
        raise _no_maximum(family)
    low, high = start.low, start.high
    if isinstance(family, NegativeBinomial) and family.estimates_theta and math.isfinite(family.theta):
        extras = np.log([_moment_theta(family, plain, state), *THETA_RANGE])
        logs, low, high = (np.append(*pair) for pair in zip((logs, low, high), extras, strict=True))
    perfect = _saturated(problem, rows, trials)
    if (saved := recalled("coefficients")) is not None:  # from elsewhere, the last digits would differ
        state = start.scoring(start.logs).at(np.linalg.lstsq(penalties.axes, saved, rcond=None)[0]) or state
    model = Iterated(plain, penalties.axes, state)
    criterion = Criterion(model, penalties.members, method, n, family.known_dispersion, perfect)
    search, solution = PenaltySearch(criterion, low, high, False, max(FLAT, FLAT_PER_ROW * n)), start.solution
    del start

    def factor(point: Point) -> QRFactor:
        last = cast(Fitted, point.fitted).state
        return _factor(plain, last.sums, penalties.axes @ last.coefficients, penalties)

    best = meet_targets(search, logs, penalties, lambda point: Reduced.of(factor(point), penalties.axes))
    if best.fitted is None:
        raise _no_maximum(family)
    refuse_boundary(family, best.fitted.state)
    if len(logs) > len(penalties.each):
        family = cast(NegativeBinomial, family).at(math.exp(best.logs[-1]))
        if family.theta > POISSON_THETA * plain.y.mean():
            return fit_iterated(
                replace(problem, family=family.at(math.inf)), rows, trials, penalties, method, check
            )
    steep = search._replace(flat=STEEP * search.flat).moving(best)
    steep[: len(penalties.each)] &= penalties.chosen
    converged = (
        not steep.any() or best.fitted.deviance < best.fitted.floor / EPS
    )  # a perfect fit has no minimum
    return Chosen(family, penalties, solution, factor(best), best, criterion.score(best), converged)


def _no_maximum(family: Family) -> NotConverged:
    return NotConverged(
        f"The fit did not converge: the penalised likelihood of the {family.name} family with the "
        f"{family.link.name} link has no maximum that Fisher scoring can reach. Try another link."
    )


class Start(NamedTuple):
    """Where the search begins, and its bounds."""

    plain: Scoring
    penalties: Penalties
    solution: Solution
    state: PenalisedIterate
    logs: Vector
    low: Vector
    high: Vector

    def scoring(self, logs: Vector) -> PenalisedScoring:
        penalty = self.penalties.members @ np.exp(logs)
        return PenalisedScoring(self.plain, self.plain.family, self.penalties.axes, penalty)


def _factor(plain: Scoring, sums: RowPass, coefficients: Vector, penalties: Penalties) -> QRFactor:
    exact = partial(plain.x.x.factor, None, sums.weights, plain.x.order)
    return working_factor(sums, coefficients, penalties, exact, plain.x.x.shift, len(plain.y))


def _start(problem: GlmProblem, rows: Mask, penalties: Penalties, method: str, pilot: bool = False) -> Start:
    """One step from the family's starting means. On many rows, go on from a fit to a sample of them."""
    plain = problem.scoring(rows=rows)
    n, p = plain.x.x.shape
    size, sampled, sums = max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * p), None, None
    if isinstance(problem, PartitionedProblem):
        own = problem.on(problem.source.sample)
        if len(own.y) == n:  # the start is then the one in memory, which matters if there are several minima
            whole = _start(own, np.ones(n, dtype=bool), penalties, method)
            if state := whole._replace(plain=plain).scoring(whole.logs).at(whole.state.coefficients):
                return whole._replace(plain=plain, state=state)
        rough = _pilot(own, np.ones(len(own.y), dtype=bool), len(own.y), penalties, method)
        coefficients, sums = problem.start(
            plain, rough and (rough.penalties.axes @ rough.state.coefficients, rough.state.sums.deviance)
        )
    elif size < PILOT_SHARE * n and (sampled := _pilot(problem, rows, size, penalties, method)):
        coefficients = sampled.penalties.axes @ sampled.state.coefficients
        sums = plain.sums(coefficients)
        if sums and sums.deviance / n > WILD_DEVIANCE * sampled.state.sums.deviance / size:
            sums = None
    if sums is None:
        coefficients, sampled, sums = np.zeros(p), None, at_guess(plain, plain.sums)
    factor = _factor(plain, sums, coefficients, penalties)
    penalties, solution = without_aliased(penalties, factor, problem.limits)
    x = factor.about(0).x
    balance = balanced(penalties, x)
    low, high = bounds(penalties, x, balance)
    start = Start(
        plain, penalties, solution, cast(PenalisedIterate, None), np.clip(balance, low, high), low, high
    )
    scoring = start.scoring(start.logs)
    state = scoring.penalised(
        np.linalg.lstsq(penalties.axes, coefficients, rcond=None)[0].astype(float), sums
    )
    if state is None:
        raise NotConverged(
            f"The {plain.family.link.name} link gives this response no starting values. Try another link."
        )
    start = start._replace(
        state=state if sampled or plain.partitions else cast(PenalisedIterate, first_step(scoring, state))
    )
    del state, sums
    return _by_working_model(start, method) if size < PILOT_SHARE * n or pilot else start


def _pilot(problem: GlmProblem, rows: Mask, size: int, penalties: Penalties, method: str) -> Start | None:
    """A rough fit to a sample of the rows. It changes only the speed, so one that fails is not used."""
    sample = np.zeros_like(rows)
    sample[np.random.default_rng(0).choice(np.flatnonzero(rows), size, replace=False)] = True
    try:
        start = _start(replace(problem, order=None), sample, penalties, method, pilot=True)
        settled = advance(start.scoring(start.logs), start.state, 2)[1] == 0
    except NotConverged:
        return None
    return start if settled else None


def _by_working_model(start: Start, method: str) -> Start:
    """Choose the penalties anew at each step, as if the weights were fixed (Gu's performance iteration).

    On many rows this ends so near the criterion's minimum that the exact search has little left to do.
    """
    plain, penalties, n = start.plain, start.penalties, len(start.plain.y)
    for _ in range(WORKING_STEPS):
        state = start.state
        reduced = Reduced.of(
            _factor(plain, state.sums, penalties.axes @ state.coefficients, penalties), penalties.axes
        )
        criterion = Criterion(
            reduced, penalties.members, method, n, plain.family.known_dispersion, partial(normal, n, 0.0)
        )
        logs = PenaltySearch(criterion, start.low, start.high, False, FLAT).minimum_from(start.logs).logs
        scoring = start.scoring(logs)
        if (moved := scoring.penalised(state.coefficients, state.sums)) is None:
            break
        state, length = advance(scoring, moved, 1, newton=False)
        start = start._replace(state=state, logs=logs)
        if length < NEAR:
            break
    return start


def _moment_theta(family: NegativeBinomial, plain: Scoring, state: PenalisedIterate) -> float:
    """The theta at which the variances add up to the squared residuals, within a range where both matter."""

    def sums(part: Scoring, own: PenalisedIterate) -> Vector:
        mu = family.mean(own.eta)
        return np.array([part.weights @ ((part.y - mu) ** 2 - mu), part.weights @ mu**2, mu.sum()])

    excess, squares, total = plain.over(sums, sum, state).tolist()
    least = 0.1 * len(plain.y) / total
    if len(plain.y) > SMALL_SAMPLE:  # so many rows resolve a smaller 1 / theta, down to its standard error
        least = min(least, math.sqrt(2 / squares))
    return 1 / min(max(excess / squares, least), 10)
