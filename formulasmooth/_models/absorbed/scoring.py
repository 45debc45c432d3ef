"""Generalised linear models with absorbed factors, by Fisher scoring.

At any coefficients the effects are maximised over first. The profile's information is that of the columns'
residuals on the factors, so the iterations, profiles and submodels of an ordinary ``glm`` apply unchanged.
"""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Positions, Vector, cached, dot, listing
from formulasmooth._engine import Estimate, GlmProblem, Iterate, NotConverged, Scoring, Summed, irls, maximise
from formulasmooth._engine.maximum import newton_states
from formulasmooth._engine.rows import LARGEST_SUM, Blocks, HeldRows, RowPass, Submatrix
from formulasmooth._engine.separation import SAFE_SHARE
from formulasmooth._families import Family, NegativeBinomial
from formulasmooth._families.joint import joint
from formulasmooth._models.absorbed import absorber as absorption, perfect
from formulasmooth._models.absorbed.absorber import Absorber, CodedRows, Within
from formulasmooth._models.absorbed.state import AbsorbedSmoother, absorbed_state
from formulasmooth._models.solved import workings_of
from formulasmooth._numerics import BlockColumns
from formulasmooth._smoothing import recalled
from formulasmooth._state import MAXIMUM_LIKELIHOOD, InMemory, RegressionState
from formulasmooth._state.generalised import GlmLikelihood

# A step separates if, beside its largest move, it moves no row the wrong way by more than this share.
# Rounding hides the step once the separated rows' weights have fallen to about the square of it.
RAY_ERROR = 1e-5
RAY_MOVE = 1e-2  # the rows that such a step moves by more than this share are the separated ones
FIRST_ROWS = 1000  # so many are usually enough to show that a step does not separate
FISHER_STEPS = 4  # in the effects, before Newton's steps, each of which takes a second factorisation


class SeparatedRows(NotConverged):
    """Some rows tend to a perfect fit. ``by_factors`` says that the absorbed effects alone do it."""

    rows: Mask
    by_factors: bool


@dataclass(frozen=True, kw_only=True)
class AbsorbedProblem(GlmProblem):
    """The points are the columns beside the factors."""

    factors: BlockColumns  # their dummies
    fisher_steps: float = FISHER_STEPS

    @cached
    def absorber(self) -> Absorber:
        """The projection under the prior weights. Working weights can be too uneven to judge a rank."""
        return Absorber(self.factors, self.weights)

    def pilot(self) -> None:
        """A sample would have too few rows in each level."""

    def scoring(self, columns: Positions | None = None, finite: Mask | None = None) -> "ProfiledScoring":
        return ProfiledScoring(self, np.arange(self.points.shape[1]) if columns is None else columns)

    def fit(self, columns: Positions | None = None, near: Estimate | None = None) -> Estimate:
        scoring, steps = self.scoring(columns), 0
        state = scoring.start()
        for state, _ in irls.iterate(scoring, state):  # noqa: B020
            steps += 1
            step = scoring.anchor.reduced.x @ (state.root @ state.effects)
            scoring.refuse_ray(step, state.sums.collect().residuals, False)
        if state.sums.on_boundary():
            raise scoring.failure()
        assert scoring.first
        return Estimate(state, scoring.first, steps, absorbed=self.absorber.rank)


@dataclass(frozen=True, eq=False)
class Effects:
    """The model at one linear predictor, which the search for the effects treats as its ``coefficients``."""

    coefficients: Vector
    deviance: float
    residuals: Vector
    weights: Vector  # the working weights
    absorber: Absorber  # under them

    @cached
    def step(self) -> Vector:
        return self.absorber.fitted(self.residuals)

    @cached
    def length(self) -> float:
        return math.sqrt(dot(self.weights * self.step, self.step))


@dataclass(frozen=True, eq=False)
class Anchor:
    """The best state so far. Moving along its residual columns is Newton's step in the effects too."""

    coefficients: Vector
    eta: Vector
    reduced: Within
    deviance: float
    family: Family


class ProfiledScoring(Scoring):
    """The likelihood of the coefficients alone."""

    def __init__(self, problem: AbsorbedProblem, columns: Positions) -> None:
        self.y, self.weights, self.offset = problem.y, problem.weights, problem.offset
        x = Submatrix(problem.points, np.zeros(len(columns)), columns)
        self.held = HeldRows(Blocks(x, held=0), self.y, self.weights, self.offset)
        super().__init__(problem.family, self.held, problem.limits[columns])
        self.columns, self.points = problem.factors, x[:]
        self.side = self.family.side(self.y)
        self.fisher_steps = problem.fisher_steps
        self.anchor = self._first_anchor()

    def failure(self) -> NotConverged:
        family = self.family
        opening = f"The fit did not converge: with the {family.link.name} link, no effects of the absorbed"
        if family.concave or family.link.name == family.safe_link:
            remedy = "Look for extreme responses, weights or offsets, or absorb fewer factors."
            return NotConverged(f"{opening} factors were found that maximise the likelihood. {remedy}")
        goal = f"keep every mean inside the {family.name} family's range"
        remedy = f'Use link="{family.safe_link}", which cannot leave the range.'
        return NotConverged(f"{opening} factors were found that {goal}. {remedy}")

    def _first_anchor(self) -> Anchor:
        """The least squares fit to R's first guess or, if that is out of range or wild, a constant."""
        family, guess = self.family, self.family.start(self.y, self.weights)
        if (state := self._effects(family.predictor(guess))) is None:
            raise self.failure()
        working = state.coefficients + state.residuals - self.offset
        reduced = absorption.within(state.absorber, self.points, working[:, None], self.limits)
        self.first = solution = reduced.solve()
        coefficients = solution.padded(solution.coefficients()[:, 0], len(self.limits))
        eta = self.offset + working - reduced.y[:, 0] + reduced.x @ coefficients
        if (found := self._effects(eta)) and found.weights.sum() <= irls.WILD_WEIGHT * state.weights.sum():
            return Anchor(coefficients, eta, reduced, math.inf, family)
        level = family.predictor(np.array([np.average(guess, weights=self.weights)])) + self.offset
        for at in (level - self.offset.min(), level - self.offset.max()):
            if self._effects(at):
                return Anchor(np.zeros(len(coefficients)), at, reduced, math.inf, family)
        raise self.failure()

    def start(self) -> Iterate:
        if (state := self.at(self.anchor.coefficients)) is None:
            raise self.failure()
        return state

    def _effects(self, eta: Vector) -> Effects | None:
        weights, residuals = np.empty((2, len(eta)))

        @np.errstate(all="ignore")  # a step that is too long overflows, and is then refused
        def of_block(rows: slice) -> float:
            score, information, deviances = self.family.working(self.y[rows], eta[rows])
            weights[rows], residuals[rows] = self.weights[rows] * information, score / information
            return dot(self.weights[rows], deviances)

        deviance = sum(map(of_block, self.held.x.parts))
        if not (deviance < LARGEST_SUM and 1 / LARGEST_SUM < weights.min() <= weights.max() < LARGEST_SUM):
            return None
        return Effects(eta, deviance, residuals, weights, Absorber(self.columns, weights))

    def _step(self, state: Effects, count: int) -> Vector:
        """Fisher's step in the effects, and later Newton's if that differs and the likelihood is concave.

        In a level of few rows the observed information can be far from the expected. Fisher scoring then
        crawls, or oscillates if the observed is over twice as large.
        """
        if count < self.fisher_steps or self.family.is_canonical or not self.family.concave:
            return state.step
        slope = self.family.derivatives(self.y, state.coefficients).score[1]
        observed = np.maximum(-self.weights * slope, irls.LEAST_CURVATURE * state.weights)
        return Absorber(self.columns, observed).fitted(state.residuals * (state.weights / observed))

    def _best_effects(self, eta: Vector) -> Effects | None:
        if (start := self._effects(eta)) is None:
            return None
        floor = 0 if self.family.link.has_units else 1
        for state in newton_states(start, self._effects, self._step, lambda state: state.length):
            self.refuse_ray(state.step, state.residuals, True)
            unit = self.standard_error(state.deviance) * math.sqrt(self.columns.groups[0].levels)
            size = dot(state.weights, state.coefficients**2 + state.residuals**2 + floor)
            if state.length <= irls.TOLERANCE * unit + irls.ROUNDING * math.sqrt(size):
                return state
        return None

    def at(self, coefficients: Vector) -> Iterate | None:
        anchor = self.anchor
        state = self._best_effects(anchor.eta + anchor.reduced.x @ (coefficients - anchor.coefficients))
        if state is None:
            return None
        reduced = absorption.within(state.absorber, self.points, np.empty((len(self.y), 0)), self.limits)
        eta, score = state.coefficients, (state.weights * state.residuals) @ reduced.x
        # The caller may still refuse a step that lowers the deviance no more than rounding error does.
        if state.deviance <= anchor.deviance * (1 + irls.TOLERANCE) or anchor.family != self.family:
            self.anchor = Anchor(coefficients, eta, reduced, state.deviance, self.family)
        assert self.first
        solution = reduced.solve_on(self.first.kept)
        rows = eta, state.weights, state.residuals
        sums = RowPass(self.family, state.deviance, score, np.empty((0, 0)), state.weights.sum(), *rows)
        return Iterate(coefficients, state.deviance, score, reduced.factor, solution, sums)

    def curvature(self, state: Iterate) -> Matrix:
        """The observed information of the columns' residuals on the factors, under the observed weights.

        The projection needs positive weights, so this is exact only if the likelihood is concave in each row.
        """
        own = state.sums.collect()
        observed = own.weights + self.held.excess_weights(own, slice(None))
        columns = np.asfortranarray(self.points @ state.root)
        Absorber(self.columns, np.maximum(observed, irls.LEAST_CURVATURE * own.weights)).remove(columns)
        return columns.T @ (observed[:, None] * columns)

    def with_theta(self, start: Iterate, axes: Matrix, steps: Vector) -> Summed | None:
        """The effects move with log(theta) as they would with the coefficient of one more column."""
        self.family = cast(NegativeBinomial, self.family).at(np.exp(steps[-1]))
        if (state := self.at(start.coefficients + axes @ steps[:-1])) is None:
            return None
        last = state.sums.collect()
        own = joint(self.family).density(self.y, [last.eta, steps[-1:]]).times(self.weights)
        observed = np.maximum(own.information[0, 0], irls.LEAST_CURVATURE * last.weights)
        columns = np.vstack([(self.points @ axes).T, own.information[0, 1] / observed]).T
        rest = own.information[1, 1].sum() - dot(own.information[0, 1], columns[:, -1])
        Absorber(self.columns, observed).remove(columns := np.asfortranarray(columns))
        information = columns.T @ (observed[:, None] * columns)
        information[-1, -1] += rest
        score = np.append(state.score @ axes, own.score[1].sum())
        return Summed(-2 * own.log.sum(), score, information, np.empty((0, len(score))))

    def refuse_ray(self, step: Vector, residuals: Vector, by_factors: bool) -> None:
        """Raise ``SeparatedRows`` if this step of the linear predictor improves some rows and harms none."""
        harm = np.abs(step[:FIRST_ROWS][self.side[:FIRST_ROWS] == 0]).max(initial=0)
        if harm > RAY_ERROR * max(step.max(), -step.min()) or not self.side.any():
            return
        moves = np.where(self.side, self.side * step, -np.abs(step))
        largest = moves.max()
        if moves.min() < -RAY_ERROR * largest or not largest > 0:
            return
        rows = moves > RAY_MOVE * largest
        if (moves[rows] > SAFE_SHARE * np.abs(residuals[rows])).any():
            error = SeparatedRows(
                f"The fit did not converge: the predictors and the absorbed factors separate {rows.sum():,} "
                "rows, whose fitted means go to the end of the family's range, so some coefficient has no "
                "finite estimate. Drop or coarsen the term that separates, or drop those rows."
            )
            error.rows, error.by_factors = rows, by_factors
            raise error


def absorbed_glm(source: InMemory, whole: GlmProblem) -> RegressionState:
    """The fit of a formula with a bar."""
    call, frame, family = source.call, source.frame, whole.family
    y, prior, trials = whole.y, whole.weights, whole.trials
    # Neither a saved fit nor the rows that a tool resamples are judged again.
    judged = family.is_proportion and not (recalled("frame") or call.table.resampled)
    kept = perfect.informative_rows(frame, family.side(y))
    while True:
        if kept is not None:
            frame, y, prior, trials = perfect.on_rows(frame, kept), y[kept], prior[kept], trials[kept]
        if judged and perfect.counts_trials(frame):
            perfect.refuse_few_trials(frame)
        rows, source = frame.rows, InMemory(call, frame)
        data = y, prior, rows.offset_or_zeros(), trials
        factors = absorption.dummies_of(rows)
        problem = AbsorbedProblem(family, rows, *data, intercept=False, limits=whole.limits, factors=factors)
        problem = replace(problem, fisher_steps=recalled("fisher_steps", problem.fisher_steps))
        try:
            state = _state(source, *maximise(problem))
            return _with_bias(state) if judged else state
        except SeparatedRows as separated:
            kept = np.flatnonzero(~separated.rows)
            if not separated.by_factors:
                raise Error(f"{separated} They are {listing(rows.index[separated.rows])}.") from None
            if (
                left := perfect.informative_rows(perfect.on_rows(frame, kept), family.side(y[kept]))
            ) is not None:
                kept = kept[left]


def _with_bias(state: RegressionState) -> RegressionState:
    """A binomial fit with its note on bias. Only now can fractions be judged, by their dispersion."""
    frame, dispersion = state.frame, state.statistics.estimated_dispersion
    perfect.refuse_few_trials(frame, dispersion)
    if not frame.rows.shape[1]:
        return state
    effects = round(state.edf) - state.workings.basis.root.shape[1]
    notes = perfect.bias_notes(frame, effects, dispersion, quasi=not state.family.known_dispersion)
    source = InMemory(state.call, replace(frame, notes=frame.notes + notes))
    return replace(state, source=source) if notes else state


def _state(source: InMemory, problem: AbsorbedProblem, estimate: Estimate) -> RegressionState:
    rows, last = source.frame.rows, estimate.state.sums.collect()
    absorber, y = Absorber(problem.factors, last.weights), last.eta + last.residuals - problem.offset
    reduced = absorption.within(absorber, rows, y[:, None], problem.limits)
    absorption.refuse_explained(rows.design, np.setdiff1d(reduced.explained, estimate.whole.kept))
    solution = reduced.solve_on(estimate.whole.kept)
    smoother = AbsorbedSmoother(CodedRows(rows, reduced.centre), last.weights, y, reduced, solution)
    likelihood = GlmLikelihood(problem, estimate)
    given = likelihood.given(source.n) | {"choices": {"fisher_steps": problem.fisher_steps}}
    workings = workings_of(source, MAXIMUM_LIKELIHOOD, smoother, likelihood=likelihood)
    return absorbed_state(workings, estimate.coefficients, **given)
