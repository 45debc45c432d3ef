"""Fit an additive model: choose its penalties, and find the coefficients that go with them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from formulasmooth._base import Error, Mask, Vector, listing
from formulasmooth._dask.likelihood import PartitionedProblem
from formulasmooth._engine import GlmProblem, NotConverged, PenalisedScoring, Problem, Separation, irls
from formulasmooth._engine.maximum import MOST_STEPS
from formulasmooth._engine.rows import HeldRows, ModelRows, Pass, RowPass, Submatrix
from formulasmooth._engine.separation import coefficient_signs, may_be_separated
from formulasmooth._families import EPS, Family, NegativeBinomial
from formulasmooth._families.saturated import normal
from formulasmooth._formula import Term
from formulasmooth._models.gam import iterated
from formulasmooth._models.gam.criterion import Criterion, Point
from formulasmooth._models.gam.iterated import Reduced, Start, working_factor
from formulasmooth._models.gam.search import LEAST_GAIN, PenaltySearch, balanced, meet_targets, search_range
from formulasmooth._numerics import QRFactor, Solution
from formulasmooth._smoothing import recalled
from formulasmooth._terms import PenalisedTerm
from formulasmooth._terms.penalties import Penalties

EXACT = 1e-9  # where IRLS stops along a separating direction, the rows that it separates are closer than this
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
Terms = Sequence[Term | PenalisedTerm]


def _separation(problem: Problem, penalties: Penalties, last: Pass, converged: bool) -> Separation | None:
    """Any rows that the unpenalised axes fit exactly. ``last`` is where the iterations ended."""
    if penalties.free.any() and may_be_separated(problem.totals, last, EXACT if converged else np.inf):
        axes, shift = penalties.axes[:, penalties.free], problem.shifted(None)
        limits = problem.limits[: axes.shape[1]]
        free = problem.transformed(lambda x: Submatrix(x, shift, axes=axes), limits, np.zeros(len(limits)))
        with suppress(NotConverged):
            if found := free.fit().separation:
                return found._replace(directions=axes @ found.directions)
    return None


def _refuse_complete(found: Separation, terms: Terms, problem: Problem) -> None:
    """Raise an error if no rows are left from which to choose the penalties."""
    if not found.finite.any():
        moved = coefficient_signs(found.directions, problem.shifted(None))
        names = [term.name for term in terms if moved[term.columns].any()]
        raise Error(
            f"Complete separation: the unpenalised part of {listing(names)} predicts every response "
            "exactly, so the likelihood has no maximum and no curve can be estimated. Drop or coarsen the "
            "term that separates."
        )


class Chosen(NamedTuple):
    """A fitted additive model."""

    family: Family  # with its theta
    penalties: Penalties  # without the aliased axes
    unpenalised: Solution  # which says what is aliased
    factor: QRFactor  # of the model matrix and the working response
    point: Point
    converged: bool = True  # whether the search reached a minimum
    separation: Separation | None = None

    @property
    def coefficients(self) -> Vector:
        """Those of the model matrix's shifted columns."""
        return self.penalties.axes @ self.point.fitted.coefficients


def fit_least_squares(problem: Problem, penalties: Penalties, method: str, weighted: bool) -> Chosen:
    """The Gaussian family with the identity link, which takes one pass over the rows."""
    factor, n = iterated.least_squares_factor(problem, penalties), problem.totals.n
    penalties, solution = iterated.without_aliased(penalties, factor, problem.limits)
    reduced = Reduced.of(factor, penalties.axes)
    criterion = Criterion(reduced.fit, penalties.members, method, n, False, problem.saturated())
    balance, low, high = search_range(penalties, factor)
    search = PenaltySearch(criterion, low, high, cautious=method == "gcv")
    starts = [balance]
    if method == "gcv" and n <= SMALL_SAMPLE and weighted:
        # mgcv's start ignores the weights. If they are far from 1, GCV is flat there and gives no direction.
        unweighted = balanced(penalties, problem.sample().points[:])
        starts = [unweighted, balance] if (np.abs(unweighted - balance) > FAR_APART).any() else [unweighted]
    best, *others = (meet_targets(search, start, penalties, lambda _: reduced) for start in starts)
    for other in others:
        interpolates = np.sum((reduced.triangle[:, :-1] @ other.fitted.root) ** 2) > n - 1
        if other.criterion.value < best.criterion.value - LEAST_GAIN and not interpolates:
            best = other
    return Chosen(problem.family, penalties, solution, factor, best)


def fit_iterated(
    problem: Problem, terms: Terms, penalties: Penalties, method: str, separation: Separation | None = None
) -> Chosen:
    """Any other family. As in a glm, separated rows are fitted exactly and the others are fitted alone."""
    every_axis, finite = penalties, separation.finite if separation else None
    start, family = _start(problem, finite, penalties, method), problem.family
    rows, penalties, n = start.rows, start.penalties, start.rows.totals.n
    for heavier in HEAVIER:
        logs = np.clip(start.logs + heavier, start.low, start.high)
        scoring = start.scoring(logs)
        state = scoring.penalised(start.state.coefficients, start.state.sums) or start.state
        state, length = iterated.advance(scoring, state, MOST_STEPS, newton=False)
        if not separation and (found := _separation(problem, every_axis, state.sums, converged=not length)):
            _refuse_complete(found, terms, problem)
            return fit_iterated(problem, terms, every_axis, method, found)
        if not (length or state.sums.on_boundary()):
            break
    else:
        irls.refuse_boundary(state)
        raise irls.no_maximum(family, penalised=True)
    low, high = start.low, start.high
    if isinstance(family, NegativeBinomial) and family.estimates_theta and math.isfinite(family.theta):
        extras = np.log([_moment_theta(rows, state.sums), *THETA_RANGE])
        logs, low, high = (np.append(*pair) for pair in zip((logs, low, high), extras, strict=True))
    perfect = problem.saturated(finite)
    if (saved := recalled("coefficients")) is not None:  # from elsewhere, the last digits would differ
        state = start.scoring(start.logs).at(np.linalg.lstsq(penalties.axes, saved, rcond=None)[0]) or state
    start = start._replace(state=state)
    criterion = Criterion(start.fit, penalties.members, method, n, family.known_dispersion, perfect)
    search = PenaltySearch(criterion, low, high, False, max(FLAT, FLAT_PER_ROW * n))
    best = meet_targets(search, logs, penalties, lambda point: start.reduced(point.fitted.state))
    if best.fitted is None:
        raise irls.no_maximum(family, penalised=True)
    irls.refuse_boundary(best.fitted.state)
    if len(logs) > len(penalties.each):
        family = cast(NegativeBinomial, family).at(math.exp(best.logs[-1]))
        if family.theta > POISSON_THETA * rows.totals.response / n:
            poisson = replace(problem, family=family.at(math.inf))
            return fit_iterated(poisson, terms, penalties, method, separation)
    steep = search._replace(flat=STEEP * search.flat).moving(best)
    steep[: len(penalties.each)] &= penalties.chosen
    # A perfect fit has no minimum.
    converged = not steep.any() or best.fitted.deviance < best.fitted.floor / EPS
    factor = start.factor(best.fitted.state)
    return Chosen(family, penalties, start.solution, factor, best, converged, separation)


def _start(
    problem: Problem, finite: Mask | None, penalties: Penalties, method: str, pilot: bool = False
) -> Start:
    """One step from the family's starting means. On many rows, go on from a fit to a sample of them."""
    own = problem.sample()
    size = max(PILOT_ROWS, PILOT_ROWS_PER_COLUMN * len(problem.limits))
    if isinstance(problem, PartitionedProblem):
        rows: ModelRows = problem.rows()
        if len(own.y) == rows.totals.n:  # the start in memory matters if there are several minima
            whole = _start(own, None, penalties, method)._replace(rows=rows)
            if state := whole.scoring(whole.logs).at(whole.state.coefficients):
                return whole._replace(state=state)
        rough = _pilot(own, None, len(own.y), penalties, method)
        coefficients, sums = problem.start(rough and (rough.coefficients, rough.state.sums.deviance))
        start = _start_at(problem, rows, coefficients, sums, penalties)
    else:
        rows = own.rows(finite=finite)
        rough = _pilot(own, finite, size, penalties, method) if size < PILOT_SHARE * rows.totals.n else None
        start = _start_in_memory(own, rows, rough, penalties)
    return _by_working_model(start, method) if pilot or size < PILOT_SHARE * rows.totals.n else start


def _start_at(
    problem: Problem, rows: ModelRows, coefficients: Vector, sums: Pass, penalties: Penalties
) -> Start:
    """The start from a pass at these coefficients, with penalties of about the weight of the data."""
    factor = working_factor(rows, sums, coefficients, penalties)
    penalties, solution = iterated.without_aliased(penalties, factor, problem.limits)
    balance, low, high = search_range(penalties, factor)
    logs = np.clip(balance, low, high)
    scoring = PenalisedScoring(problem.family, rows, penalties.axes, penalties.members @ np.exp(logs))
    along = np.linalg.lstsq(penalties.axes, coefficients, rcond=None)[0].astype(float)
    if (state := scoring.penalised(along, sums)) is None:
        raise irls.no_start(problem.family)
    return Start(rows, penalties, solution, state, logs, low, high)


def _start_in_memory(problem: GlmProblem, rows: HeldRows, rough: Start | None, penalties: Penalties) -> Start:
    """From the fit to a sample if that suits all the rows, and otherwise from the family's starting means."""
    if rough and (found := rows.sums(problem.family, rough.coefficients)):
        wild = irls.WILD_DEVIANCE * rough.state.sums.deviance / rough.rows.totals.n
        if found.deviance / rows.totals.n <= wild:
            return _start_at(problem, rows, rough.coefficients, found, penalties)
    guess = irls.at_guess(problem.family, rows)
    start = _start_at(problem, rows, np.zeros(len(rows.shift)), guess, penalties)
    return start._replace(state=irls.first_step(start.scoring(start.logs), start.state))


def _pilot(
    problem: GlmProblem, finite: Mask | None, size: int, penalties: Penalties, method: str
) -> Start | None:
    """A rough fit to a sample of the rows. It changes only the speed, so one that fails is not used."""
    sample = np.zeros(len(problem.y), dtype=bool)
    among = np.arange(len(sample)) if finite is None else np.flatnonzero(finite)
    sample[np.random.default_rng(0).choice(among, size, replace=False)] = True
    try:
        start = _start(replace(problem, order=None), sample, penalties, method, pilot=True)
        settled = iterated.advance(start.scoring(start.logs), start.state, 2)[1] == 0
    except NotConverged:
        return None
    return start if settled else None


def _by_working_model(start: Start, method: str) -> Start:
    """Choose the penalties anew at each step, as if the weights were fixed (Gu's performance iteration).

    On many rows this ends so near the criterion's minimum that the exact search has little left to do.
    """
    penalties, n, known = start.penalties, start.rows.totals.n, start.state.sums.family.known_dispersion
    for _ in range(WORKING_STEPS):
        state = start.state
        reduced = start.reduced(state)
        criterion = Criterion(reduced.fit, penalties.members, method, n, known, partial(normal, n, 0.0))
        logs = PenaltySearch(criterion, start.low, start.high, False, FLAT).minimum_from(start.logs).logs
        scoring = start.scoring(logs)
        if (moved := scoring.penalised(state.coefficients, state.sums)) is None:
            break
        state, length = iterated.advance(scoring, moved, 1, newton=False)
        start = start._replace(state=state, logs=logs)
        if length < NEAR:
            break
    return start


def _moment_theta(rows: ModelRows, last: Pass) -> float:
    """The theta at which the variances add up to the squared residuals, within a range where both matter."""

    def sums(part: HeldRows, own: RowPass) -> Vector:
        mu = own.family.mean(own.eta)
        return np.array([part.weights @ ((part.y - mu) ** 2 - mu), part.weights @ mu**2, mu.sum()])

    excess, squares, total = rows.over(last, sums, sum).tolist()
    least = 0.1 * rows.totals.n / total
    if rows.totals.n > SMALL_SAMPLE:  # so many rows resolve a smaller 1 / theta, down to its standard error
        least = min(least, math.sqrt(2 / squares))
    return 1 / min(max(excess / squares, least), 10)
