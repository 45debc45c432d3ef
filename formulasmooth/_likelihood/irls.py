"""Maximum likelihood for a generalised linear model, by iteratively reweighted least squares."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

from formulasmooth._base.arrays import Mask, Matrix, Points, Positions, Vector, dot
from formulasmooth._base.errors import Error
from formulasmooth._likelihood.families import Family
from formulasmooth._likelihood.links import EPS
from formulasmooth._likelihood.newton import newton_states
from formulasmooth._likelihood.scoring import Blocks, Iterate, Scoring, Submatrix
from formulasmooth._likelihood.separation import Ray, coefficient_signs, find_ray, null_space
from formulasmooth._numerics.qr import origin
from formulasmooth._numerics.rank import Solution, column_norms, unshift

R = TypeVar("R")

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


class NotConverged(Error):
    """The iterations found no maximum."""


@dataclass(frozen=True)
class Estimate:
    """A fitted model. Under separation, the separated rows fit exactly and the others are fitted alone."""

    state: Iterate  # the fit to the rows that are not separated
    finite: Mask  # shape (n,), true for the rows that are not separated
    whole: Solution  # the first pass over all rows, which says which columns are aliased
    directions: Matrix  # shape (p, d), with a column for each separating direction
    iterations: int  # the number that R's stopping rule would have taken

    @property
    def deviance(self) -> float:
        return max(self.state.deviance, 0.0)

    @property
    def rank(self) -> int:
        return self.whole.rank

    @property
    def separated(self) -> bool:
        return self.directions.shape[1] > 0

    @property
    def coefficients(self) -> Vector:
        """NaN for an aliased column, and infinite for one that separation leaves without an estimate."""
        state, shift, kept = self.state, self.state.factor.shift, self.whole.kept
        out = np.full(len(shift), np.nan)
        out[kept] = unshift(state.coefficients, shift)[kept]
        if self.separated:
            undetermined = null_space(state.factor, state.solution, np.setdiff1d(kept, state.solution.kept))
            for moves in coefficient_signs(np.hstack([self.directions, undetermined]), shift).T[::-1]:
                out = np.where(moves != 0, np.copysign(np.inf, moves), out)
        return out


@dataclass(frozen=True)
class GlmProblem:
    """A family, a model matrix and a response. A binomial's is a proportion, weighted by its trials."""

    family: Family
    points: Points
    y: Vector
    weights: Vector
    offset: Vector
    intercept: bool  # whether the first column is all ones
    limits: Vector  # each column's limit for aliasing, as ``rank.solve`` takes it
    order: Positions | None = None  # an order of the rows that makes blocks sparse, for ``qr.reduce``
    shift: Vector | None = None  # what to subtract from each column, if not its origin
    held: int | None = None  # the most numbers of the model matrix to keep between passes

    def shifted(self, columns: Positions | None) -> tuple[Positions, Vector]:
        """These columns, by default all, and what to subtract from each."""
        used = np.arange(self.points.shape[1]) if columns is None else columns
        centred = self.intercept and 0 in used[:1]
        shift = (
            (origin(self.points) if self.shift is None else self.shift)[used]
            if centred
            else np.zeros(len(used))
        )
        return used, shift

    def pearson(self, estimate: Estimate) -> float:
        """Pearson's statistic."""
        return dot(estimate.state.weights, estimate.state.residuals**2)

    def log_likelihood(self, estimate: Estimate, trials: Vector) -> float:
        """The log-likelihood of a fit, given each row's binomial trials."""
        eta = estimate.state.eta
        if estimate.separated:
            eta = np.copysign(np.inf, self.y - 0.5)
            eta[estimate.finite] = estimate.state.eta
        return self.family.log_likelihood(self.y, eta, self.weights, trials, estimate.deviance)

    def scoring(self, columns: Positions | None = None, rows: Mask | None = None) -> Scoring:
        """The likelihood of the model with these columns on these rows, by default all of each."""
        used, shift = self.shifted(columns)
        x = Submatrix(self.points, shift, columns)
        data, order = [self.y, self.weights, self.offset], self.order
        if rows is not None and not rows.all():
            x, data = x.take(np.flatnonzero(rows)), [values[rows] for values in data]
            order = None if order is None else (np.cumsum(rows) - 1)[order[rows[order]]]
        y, weights, offset = data
        return Scoring(self.family, Blocks(x, order, self.held), y, weights, offset, self.limits[used])

    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        """Maximise over the coefficients of these columns, by default all. R: ``glm.fit``.

        ``near`` is the fit of a similar model, to start from when only the rank and deviance are wanted.
        """
        if near and (estimate := _fit_from(self.scoring(columns), near)):
            return estimate
        finite = np.ones(len(self.y), dtype=bool)
        scoring = self.scoring(columns)
        state, ray, iterations = _maximise(scoring)
        whole, directions = scoring.first, np.empty((len(state.coefficients), 0))
        assert whole is not None
        while ray is not None:
            directions = np.column_stack([directions, ray.direction])
            finite[finite] = ~ray.rows
            state, ray, _ = _maximise(self.scoring(columns, finite))
        return Estimate(state, finite, whole, directions, iterations if len(directions) else 0)


def at_guess(scoring: Scoring, evaluate: Callable[[Vector, Vector], R | None]) -> R:
    """``scoring.at`` or ``scoring.sums``, at the family's starting means."""
    family = scoring.family
    guess = family.predictor(family.start(scoring.y, scoring.weights)) if len(scoring.y) else scoring.y
    if (found := evaluate(np.zeros(scoring.x.x.shape[1]), guess)) is None:
        raise NotConverged(
            f"The {family.link.name} link gives this response no starting values. Try another link."
        )
    return found


def _maximise(scoring: Scoring) -> tuple[Iterate, Ray | None, int]:
    """Iterate to the maximum or a separating direction. Return the state, direction and number of steps."""
    state = at_guess(scoring, scoring.at)
    if not len(scoring.y):
        return state, None, 0
    try:
        start = first_step(scoring, state)
    except NotConverged:
        refuse_boundary(scoring.family, state)
        raise
    before = state.deviance
    del state  # this frees its rows
    return maximise_from(scoring, start, before, find_ray)


def maximise_from(
    scoring: Scoring, state: Iterate, before: float, look: Callable[[Scoring, Iterate, bool], Ray | None]
) -> tuple[Iterate, Ray | None, int]:
    """``_maximise`` from this state. ``before`` is the deviance before it, and ``look`` finds separation."""
    family, settled, count = scoring.family, 0, 0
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
        refuse_boundary(family, state)
        raise
    refuse_boundary(family, state)
    return state, None, settled or count + 1


def _fit_from(scoring: Scoring, near: Estimate) -> Estimate | None:
    """Fit from a warm start. Return None unless the maximum is unique and a few steps reach it."""
    if near.separated or not scoring.family.concave:
        return None
    p = scoring.x.x.shape[1]
    start = scoring.at(np.zeros(p), near.state.eta)
    if start is None or start.solution.rank < p:  # vanishing weights can make a column look aliased
        return None
    if first := scoring.at(start.root @ start.effects):
        with suppress(NotConverged):
            for state, length in islice(iterate(scoring, first, tolerance=DEVIANCE_TOLERANCE), WARM_STEPS):
                if length == 0:
                    return Estimate(state, near.finite, start.solution, np.empty((p, 0)), 0)
    return None


def refuse_boundary(family: Family, state: Iterate) -> None:
    if family.on_boundary(family.mean(state.eta)):
        raise NotConverged(
            f"The fit did not converge inside the {family.name} family's range: the {family.link.name} link "
            "lets a fitted mean reach its boundary, where standard errors have no meaning. Use the default "
            "link, which cannot leave the range."
        )


def first_step(scoring: Scoring, start: Iterate) -> Iterate:
    """The least squares fit to the first guess or, if that is out of range or wild, a constant."""
    state = scoring.at(start.root @ start.effects)
    family, y, weights = scoring.family, scoring.y, scoring.weights
    if state is None or state.weights.sum() > WILD_WEIGHT * start.weights.sum():
        wild, state = state, None
        level = family.predictor(np.array([dot(weights, family.start(y, weights)) / weights.sum()]))
        constant = scoring.totals(start.weights) @ start.root
        for offset in (scoring.offset.min(), scoring.offset.max()):
            state = state or scoring.at(start.root @ constant * (level - offset))
        state = min(filter(None, (state, wild)), key=lambda each: each.deviance, default=None)
    if state is None:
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
) -> Iterator[tuple[Iterate, float]]:
    """Yield each state with the length of its next step in standard errors, which is 0 at the maximum.

    ``fixed``, of shape (p,), is a linear combination of the coefficients that must not change.
    """

    def step(state: Iterate, count: int) -> Vector:
        effects = _project(state, fixed, state.effects)
        known = scoring.known_curvature(state)  # Newton's method then saves passes, and costs none
        near = known is not None and (np.linalg.eigvalsh(known) > NEAR_CURVATURE).all()
        newton = near or count >= fisher_steps
        return state.root @ (_newton(scoring, state, effects, fixed) if newton else effects)

    def length(state: Iterate) -> float:
        return math.hypot(*_project(state, fixed, state.effects).tolist())

    for state in newton_states(start, scoring.at, step, length):
        size, unit = length(state), _standard_error(scoring, state)
        if size <= tolerance * unit + _rounding_error(scoring, state):
            yield state, 0.0
            return
        yield state, size / unit
    raise NotConverged(
        f"The fit did not converge: the likelihood of the {scoring.family.name} family with the "
        f"{scoring.family.link.name} link has no maximum that Fisher scoring can reach. "
        "Try another link or fewer terms."
    )


def _project(state: Iterate, fixed: Vector | None, steps: Matrix) -> Matrix:
    """Project standardised steps, one in each column, onto those that keep a combination fixed."""
    if fixed is None:
        return steps
    normal = fixed @ state.root
    return (np.eye(len(normal)) - np.outer(normal, normal) / (normal @ normal)) @ steps


def _newton(scoring: Scoring, state: Iterate, effects: Vector, fixed: Vector | None) -> Vector:
    """The standardised Newton step, from the observed information with its eigenvalues made positive."""
    free = _project(state, fixed, np.eye(len(effects)))
    values, vectors = np.linalg.eigh(
        free @ np.nan_to_num(scoring.curvature(state), posinf=0, neginf=0) @ free
    )
    return free @ vectors @ (vectors.T @ effects / np.maximum(np.abs(values), LEAST_CURVATURE))


def _standard_error(scoring: Scoring, state: Iterate) -> float:
    """The length of a standardised step of one standard error."""
    if scoring.family.known_dispersion:
        return math.sqrt(min(1.0, scoring.mean_weight))
    return math.sqrt(max(state.deviance, 0.0) / len(scoring.y))


def _rounding_error(scoring: Scoring, state: Iterate) -> float:
    """The length of standardised step that rounding error alone can cause."""
    terms = float(column_norms(state.factor.x) @ np.abs(state.coefficients))
    floor = 0 if scoring.family.link.has_units else 1
    if scoring.partitions:  # the largest offset stands for them all, which spares a pass
        offsets = state.weights.sum() * max(-scoring.offset.min(), scoring.offset.max()) ** 2
    else:
        offsets = dot(state.weights, np.square(scoring.offset))
    rows = math.sqrt(offsets + floor * state.weights.sum())
    return ROUNDING * (terms + rows + state.solution.condition * math.sqrt(abs(state.deviance)))
