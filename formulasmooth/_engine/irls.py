"""Maximum likelihood for a generalised linear model, by iteratively reweighted least squares."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import cast

import numpy as np

from formulasmooth._base import Error, Matrix, Vector
from formulasmooth._engine.maximum import newton_states
from formulasmooth._engine.rows import HeldRows, RowPass
from formulasmooth._engine.scoring import Iterate, Scoring
from formulasmooth._engine.separation import Ray, find_ray
from formulasmooth._families import EPS, Family
from formulasmooth._numerics import Solution, column_norms, each_block

TOLERANCE = 1e-9  # the iterations stop at a step of this many standard errors, well below printed digits
DEVIANCE_TOLERANCE = 1e-6  # this is enough if only the deviance is wanted, as its error is the step squared
# Separation is looked for once a step is this many standard errors or fewer, as the likelihood is then flat.
SHORT_STEP = 0.03
PATIENT_STEPS = 20  # it is also looked for after this many steps, which an ordinary fit does not need
R_TOLERANCE, R_DEVIANCE_FLOOR = 1e-8, 0.1  # R stops when |change| < 1e-8 * (|deviance| + 0.1)
FISHER_STEPS = 25  # if Fisher scoring needs more, it is slow or oscillating, and Newton's method takes over
WARM_STEPS = 8  # a warm start that needs more was not close, or the model is separated
LEAST_CURVATURE = 1e-3  # of the expected information, so a Newton step is at most 1,000 Fisher steps long
NEAR_CURVATURE = 0.25  # from this share of the expected information, Newton's step is as safe as Fisher's
# A start can extrapolate wildly at an outlying row, whose weight then swamps the others' in rounding error.
WILD_WEIGHT = 1e6  # the first step has done so if it multiplies the total weight by more than this
WILD_DEVIANCE = 2  # a fit to a sample may have, if the mean deviance of all rows is this many times its own
ROUNDING = 8 * EPS  # the relative error that a few floating-point operations leave in the linear predictor
RayFinder = Callable[[Scoring, Iterate, bool], Ray | None]


class NotConverged(Error):
    """The iterations found no maximum."""


def at_guess(family: Family, rows: HeldRows) -> RowPass:
    """The pass at the family's starting means."""
    guess = family.predictor(family.start(rows.y, rows.weights)) if len(rows.y) else rows.y
    if (sums := rows.sums(family, np.zeros(len(rows.shift)), len(rows.shift) > 0, guess)) is None:
        raise no_start(family)
    return sums


def no_start(family: Family) -> NotConverged:
    """The error if the iterations cannot begin."""
    return NotConverged(f"The {family.link.name} link gives this response no starting values. Try another.")


def no_maximum(family: Family, penalised: bool = False) -> NotConverged:
    """The error if they cannot end."""
    likelihood, remedy = ("penalised likelihood", "") if penalised else ("likelihood", " or fewer terms")
    return NotConverged(
        f"The fit did not converge: the {likelihood} of the {family.name} family with the "
        f"{family.link.name} link has no maximum that Fisher scoring can reach. Try another link{remedy}."
    )


def from_guess(family: Family, rows: HeldRows, limits: Vector) -> tuple[Iterate, Solution, Ray | None, int]:
    """``maximise_from`` the starting means. The second value says which columns are aliased."""
    scoring = Scoring(family, rows, limits)
    state = scoring.state(np.zeros(len(limits)), at_guess(family, rows))
    if not len(rows.y):
        return state, state.solution, None, 0
    last, ray, steps = maximise_from(scoring, first_step(scoring, state), state.deviance)
    return last, state.solution, ray, steps


def maximise_from(
    scoring: Scoring, state: Iterate, before: float, look: RayFinder = find_ray
) -> tuple[Iterate, Ray | None, int]:
    """Iterate to the maximum or a separating direction. Return the state, direction and number of steps.

    ``before`` is the deviance before this state, and ``look`` finds separation.
    """
    settled = count = 0
    steps = enumerate(iterate(scoring, state), start=1)
    try:
        for count, (state, length) in steps:
            change = abs(state.deviance - before) / (abs(state.deviance) + R_DEVIANCE_FLOOR)
            if not settled and change < R_TOLERANCE:
                settled = count
            before = state.deviance
            # If the dispersion is estimated, steps along a separating direction need not get shorter.
            suspect = length < SHORT_STEP or count > PATIENT_STEPS
            if suspect and (ray := look(scoring, state, length == 0)):
                return state, ray, count
    except NotConverged:
        refuse_boundary(state)
        raise
    refuse_boundary(state)
    return state, None, settled or count + 1


def from_warm_start(scoring: Scoring, eta: Vector) -> tuple[Iterate, Solution] | None:
    """The maximum and the first solution, or None unless it is unique and a few steps from ``eta``."""
    start = scoring.at_predictor(eta)
    # Vanishing weights can make a column look aliased.
    if start is None or start.solution.rank < len(scoring.limits):
        return None
    if first := scoring.at(start.root @ start.effects):
        with suppress(NotConverged):
            for state, length in islice(iterate(scoring, first, tolerance=DEVIANCE_TOLERANCE), WARM_STEPS):
                if length == 0:
                    return state, start.solution
    return None


def refuse_boundary(state: Iterate) -> None:
    """Raise an error if a fitted mean has reached an end of the family's range."""
    if state.sums.on_boundary():
        family = state.sums.family
        raise NotConverged(
            f"The fit did not converge inside the {family.name} family's range: the {family.link.name} link "
            "lets a fitted mean reach its boundary, where standard errors have no meaning. Use the default "
            "link, which cannot leave the range."
        )


def first_step(scoring: Scoring, start: Iterate) -> Iterate:
    """For rows in memory, the fit to the first guess or, if that is out of range or wild, a constant."""
    state = scoring.at(start.root @ start.effects)
    family, rows = scoring.family, cast(HeldRows, scoring.rows)
    if state is None or state.sums.weight > WILD_WEIGHT * start.sums.weight:
        wild, state = state, None
        mean = np.average(family.start(rows.y, rows.weights), weights=rows.weights, keepdims=True)
        x, weights = rows.x.x, start.sums.collect().weights
        totals = sum(each_block(lambda block: weights[block] @ x[block], x.shape))
        constant = start.root @ (totals @ scoring.column_root(start))
        for offset in (rows.totals.least_offset, rows.totals.greatest_offset):
            state = state or scoring.at(constant * (family.predictor(mean) - offset))
        state = min(filter(None, (state, wild)), key=lambda each: each.deviance, default=None)
    if state is None:
        refuse_boundary(start)
        raise NotConverged(
            f"The fit did not converge: no coefficients were found for which the {family.link.name} link "
            f"keeps every mean within the {family.name} family's range. Add an intercept, or try another "
            "link."
        )
    return state


def iterate(
    scoring: Scoring,
    start: Iterate,
    fixed: Vector | None = None,
    tolerance: float = TOLERANCE,
    fisher_steps: int = FISHER_STEPS,
    at: Callable[[Vector], Iterate | None] | None = None,
) -> Iterator[tuple[Iterate, float]]:
    """Yield each state with the length of its next step in standard errors, which is 0 at the maximum.

    ``fixed``, of shape (p,), is a linear combination of the coefficients that must not change.
    ``at`` makes the passes in place of ``scoring.at``.
    """

    def step(state: Iterate, count: int) -> Vector:
        effects = _project(state, fixed, state.effects)
        known = scoring.known_curvature(state)  # Newton's method then saves passes, and costs none
        near = known is not None and (np.linalg.eigvalsh(known) > NEAR_CURVATURE).all()
        newton = near or count >= fisher_steps
        return state.root @ (_newton(scoring, state, effects, fixed) if newton else effects)

    def length(state: Iterate) -> float:
        return math.hypot(*_project(state, fixed, state.effects).tolist())

    for state in newton_states(start, at or scoring.at, step, length):
        size, unit = length(state), scoring.standard_error(state.deviance)
        if size <= tolerance * unit + _rounding_error(scoring, state):
            yield state, 0.0
            return
        yield state, size / unit
    raise no_maximum(scoring.family)


def _project(state: Iterate, fixed: Vector | None, steps: Matrix) -> Matrix:
    """Project standardised steps, one in each column, onto those that keep a combination fixed."""
    if fixed is None:
        return steps
    normal = fixed @ state.root
    return (np.eye(len(normal)) - np.outer(normal, normal) / (normal @ normal)) @ steps


def _newton(scoring: Scoring, state: Iterate, effects: Vector, fixed: Vector | None) -> Vector:
    """The standardised Newton step, from the observed information with its eigenvalues made positive."""
    free = _project(state, fixed, np.eye(len(effects)))
    curvature = np.nan_to_num(scoring.curvature(state), posinf=0, neginf=0)
    values, vectors = np.linalg.eigh(free @ curvature @ free)
    return free @ vectors @ (vectors.T @ effects / np.maximum(np.abs(values), LEAST_CURVATURE))


def _rounding_error(scoring: Scoring, state: Iterate) -> float:
    """The length of standardised step that rounding error alone can cause."""
    terms = float(column_norms(state.factor.x) @ np.abs(state.coefficients))
    floor = 0 if scoring.family.link.has_units else 1
    rows = math.sqrt(scoring.rows.offset_squares(state.sums) + floor * state.sums.weight)
    return ROUNDING * (terms + rows + state.solution.condition * math.sqrt(abs(state.deviance)))
