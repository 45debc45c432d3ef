"""Choosing a tuning value: by leave-one-out error, by GCV, or to match effective degrees of freedom.

Rebuilding a saved fit repeats no search: each first asks for what is ``recalled`` from the fit's ``choices``.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import KW_ONLY, astuple, dataclass, replace
from typing import Any, Literal

import numpy as np

from formulasmooth._base import Error, Matrix, Vector, exhaust, positive, progress
from formulasmooth._numerics import Axis, Evaluation, minimise, minimise_each
from formulasmooth._numerics.search import descend_to, first_grid, first_lowest
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.protocol import Score, Smoother, Tunable

_CHOICES: ContextVar[Mapping[str, Any]] = ContextVar("choices")
LEAST_ONE_MINUS_HAT = 1e-8  # with any 1 - h below this, cancellation makes false minima
ALWAYS_PER_ROW = 20_000  # up to this many rows, every candidate gets a leave-one-out error
CHEAP, DEAR = 500, 1e5  # values of ``Tunable.cost``: a search has its full budget, or its least precision
MOST_WORK = 2**31  # a batch's steps times the cost of each, past which it is not widened
MOST_LISTED = 5000  # in a longer batch, a step that repeats the last fit is left out of the search's table
# The fewest and the most candidates in a search. A criterion that moves in steps is jagged, and needs more.
LEAST_BUDGET, SMOOTH_BUDGET, STEPPED_BUDGET = 20, 240, 700
STEPPED_WORK = 1200 * CHEAP  # the total cost of such a search, between those bounds
# The relative precision of the chosen value. On many rows the criterion is flat near its minimum.
FINE, MEDIUM, COARSE = 1e-4, 0.01, 0.04
# A hat value above HIGH_LEVERAGE earns further candidates, up to this number and this total cost.
HIGH_LEVERAGE, MOST_EXTRA, EXTRA_WORK = 0.3, 100, 400 * CHEAP
FLOOR_SHARE = 0.99  # of the mean squared residual, which can fall by a little as smoothing increases
SAME_EDF = 1e-6  # effective df this close, relatively, belong to the same fit
EDF_TOLERANCE = 1e-3  # a target edf that lies beyond the method's limit by less than this share is accepted


def recalled(name: str, usual: Any = None) -> Any:
    """The saved value, or the usual one unless a fit that has one is being rebuilt."""
    return _CHOICES.get({}).get(name, usual)


@contextmanager
def recalling(choices: Mapping[str, Any]) -> Iterator[None]:
    """Within the block, a model fitted on this thread takes these values as chosen."""
    token = _CHOICES.set(choices)
    try:
        yield
    finally:
        _CHOICES.reset(token)


class DefaultText(str):
    """A default in a signature. ``edf=`` may replace it, but may not replace a value that the user gave."""


class DefaultNumber(float):
    """The same, for a default that is a number."""


AUTO: Any = DefaultText("auto")


@dataclass(frozen=True)
class Search:
    """The candidates that were tried, in ascending order. A criterion is NaN where it was skipped."""

    values: Matrix  # a vector, or a column per predictor
    edf: Vector
    loocv: Vector
    gcv: Vector
    rss: Vector | None = None
    auto: Vector | None = None  # only where "auto" departed from the textbook criterion


@dataclass(frozen=True)
class TuningChoice:
    """A tuning value, and how it came about."""

    argument: str
    value: Any  # a number, or a vector with one per predictor
    _: KW_ONLY
    chosen_by: Literal["user", "loocv", "gcv", "edf", "dpill"] = "user"
    search: Search | None = None
    edge: Literal["rough", "smooth"] | None = None  # the end of the range at which the optimum lies
    remarks: tuple[str, ...] = ()  # how "auto" departed from the textbook criterion


@dataclass(frozen=True)
class Tuned(TuningChoice):
    """A tuning value, with its smoother."""

    smoother: Smoother


def tune(tunable: Tunable, y: Matrix, value: Any, edf: float | None = None) -> Tuned:
    """Choose the tuning value, or accept the one given, and return its smoother.

    ``value`` is what ``tunable.at`` takes, or ``"loocv"`` or ``"gcv"``; here ``"auto"`` is the method's
    own criterion, on all rows. With ``edf`` it must be None or a default. ``y`` is a vector, or has a
    column per response; the criteria then sum over columns.
    """
    if saved := recalled("tuning"):  # a choice with remarks was made for the lenient version
        with recalling({}):  # a user's method may fit models of its own
            smoother = (tunable.lenient() if saved.remarks else tunable).at(saved.value)
        return Tuned(**vars(saved), smoother=smoother)
    name = tunable.argument
    if edf is not None:
        if value is not None and not isinstance(value, DefaultText | DefaultNumber):
            raise Error(f"{name}={value!r} and edf={edf!r} both set the smoothness. Give one of them.")
        return _match(_Trials(tunable, y, "edf"), positive("edf", edf))
    if value is None or isinstance(value, str):
        if value not in ("auto", "loocv", "gcv"):
            raise Error(f"{name}={value!r} is not known. Give a number, 'auto', 'loocv' or 'gcv'.")
        goal = tunable.criterion if value == "auto" else "loocv" if value == "loocv" else "gcv"
        return _optimise(_Trials(tunable, y, goal))
    return Tuned(name, float(value) if isinstance(value, DefaultNumber) else value, tunable.at(value))


def loocv_at(tunable: Tunable, y: Matrix, value: Any) -> float:
    """The leave-one-out error of one tuning value, as a search sees it."""
    return _Trials(tunable, y, "loocv").objective(tunable.score(value, y))


def with_candidate(tuned: Tuned, tunable: Tunable, y: Matrix, value: float) -> Tuned:
    """The outcome of a search for one number, with this value chosen instead and added to its table."""
    old, new = tuned.search, _Trials(tunable, y, tunable.criterion)
    new.score(value)
    added = new.result((value,))
    assert old and added.search
    _, order = np.unique(np.append(old.values, value), return_index=True)
    columns = zip(astuple(old)[:-1], astuple(added.search)[:-1], strict=True)  # all but ``auto``
    return replace(added, search=Search(*(np.append(*pair)[order] for pair in columns)))


class _Trials:
    """Scores candidates, and remembers them. A candidate's key is a tuple of positions on the axis."""

    def __init__(self, tunable: Tunable, y: Matrix, goal: Literal["loocv", "gcv", "edf"]) -> None:
        self.tunable, self.y, self.goal = tunable, y, goal
        self.n = tunable.count()
        self.total = tunable.total_weight()
        self.per_row = goal == "loocv" or self.n <= ALWAYS_PER_ROW
        self.cost = tunable.cost(self.per_row)
        self.scales = tunable.scales if tunable.per_predictor else np.ones(1)
        steps = tunable.steps()
        low, high = map(float, tunable.limits())
        self.axis = Axis(low if steps is None else float(steps[0]), high, steps, tunable.smooth)
        self.scores: dict[tuple[float, ...], Score] = {}
        self.exact = tunable.exact_below(y)

    def value(self, key: tuple[float, ...]) -> Any:
        return np.array(key) * self.scales if self.tunable.per_predictor else key[0]

    def score(self, position: Any) -> Score:
        key = (position,) * len(self.scales) if isinstance(position, float) else tuple(position.tolist())
        if key not in self.scores:
            self.scores[key] = self.tunable.score(self.value(key), self.y, self.per_row)
        return self.scores[key]

    def score_together(self, values: Vector) -> None:
        table = self.tunable.scores(values, self.y)
        listed = ~np.isnan(table[:, 0])
        if len(table) > MOST_LISTED:  # tied rows make runs of steps that are all one fit
            listed[1:] &= (table[1:] != table[:-1]).any(axis=1)
        rows = zip(values[listed].tolist(), table[listed].tolist(), strict=True)
        self.scores = {(value,): Score(*row) for value, row in rows}

    def loocv(self, score: Score) -> float:
        unsafe = 1 - score.largest_hat < LEAST_ONE_MINUS_HAT and not self.tunable.refits
        return math.nan if unsafe else score.press / self.total

    def gcv(self, score: Score) -> float:
        unsafe = 1 - score.largest_hat < LEAST_ONE_MINUS_HAT
        return math.nan if unsafe else criteria.gcv(score.rss, self.total, score.edf, self.n)

    def objective(self, score: Score) -> float:
        """What the search minimises: the criterion, and infinity for a candidate to skip."""
        found = self.loocv(score) if self.goal == "loocv" else self.gcv(score)
        return max(found, self.exact) if math.isfinite(found) else math.inf

    def criterion(self, position: Any) -> Evaluation:
        # Both criteria exceed the mean squared residual, which rises with smoothing, or very nearly.
        score = self.score(position)
        # One row of high leverage can cut narrow dips in a criterion, or hide them among skipped values.
        extra = int(min(EXTRA_WORK / self.cost, MOST_EXTRA)) if score.largest_hat > HIGH_LEVERAGE else 0
        found = self.objective(score)
        too_rough = math.isinf(found) and score.edf > self.n / 2  # before that, "auto" may need its GCV
        return Evaluation(found, FLOOR_SHARE * score.rss / self.total, extra, too_rough)

    def result(self, key: tuple[float, ...], edge: Literal["rough", "smooth"] | None = None) -> Tuned:
        keys = sorted(self.scores)
        scores = [self.scores[key] for key in keys]
        table = np.array([(s.edf, self.loocv(s), self.gcv(s), s.rss) for s in scores])
        search = Search(np.array([self.value(key) for key in keys]), *table.T)
        value = self.value(key)
        smoother = self.tunable.at(value)
        return Tuned(self.tunable.argument, value, smoother, chosen_by=self.goal, search=search, edge=edge)


def _optimise(trials: _Trials) -> Tuned:
    name, tunable, axis, cost = trials.tunable.argument, trials.tunable, trials.axis, trials.cost
    # With more rows a criterion is both dearer and smoother, so the budget falls faster than the cost rises.
    # One that moves in steps stays jagged, so its budget only keeps the total work constant.
    budget = int(np.clip(SMOOTH_BUDGET * (CHEAP / cost) ** 1.5, LEAST_BUDGET, SMOOTH_BUDGET))
    if axis.steps is not None:
        budget = int(np.clip(STEPPED_WORK / cost, LEAST_BUDGET, STEPPED_BUDGET))
    tolerance = FINE if cost <= 2 * CHEAP else MEDIUM if cost < DEAR else COARSE
    label, count = f"Choosing {name}", len(trials.scales)
    if batch := tunable.batch():
        _score_in_batches(trials, batch)
    if count > 1:
        # Once the other predictors are smoothed away, rows lie this much closer along the one that is left.
        wider = Axis(axis.low / trials.n ** (1 - 1 / count), axis.high, smooth=axis.smooth)
        stages = minimise_each(trials.criterion, wider, count, budget, min(tolerance, MEDIUM))
        exhaust(progress(stages, (count + 1) * budget, label))
    elif not batch or axis.is_free(axis.high):
        known = [key[0] for key in trials.scores]
        if trials.per_row and axis.steps is None and not tunable.per_predictor:
            trials.score_together(np.array(first_grid(axis, budget)))
        exhaust(progress(minimise(trials.criterion, axis, budget, tolerance, known), budget, label))

    objectives = {key: trials.objective(score) for key, score in trials.scores.items()}
    usable = sorted(key for key, found in objectives.items() if found < math.inf)
    if not usable:
        raise Error(
            f"{name}={trials.goal!r} cannot be chosen: at every value tried, some row decides its own fit or "
            f"has none. There are too few rows ({tunable.size()}), or one lies far from the rest. "
            f"Give {name}= a number, or give edf=."
        )
    exact = [key for key in usable if objectives[key] <= trials.exact]  # of these, the smoothest is taken
    best = exact[-1] if exact else usable[first_lowest([objectives[key] for key in usable])]
    return trials.result(best, _edge(trials, best, usable))


def _score_in_batches(trials: _Trials, last: float) -> None:
    """Score the steps up to ``last`` together, and double ``last`` for as long as the best is near it."""
    steps = trials.axis.steps
    assert steps is not None
    while True:
        count = int(steps.searchsorted(last, "right"))
        trials.score_together(steps[:count])
        if count == len(steps) or 2 * count * trials.cost > MOST_WORK:
            return
        values = [key[0] for key in trials.scores]
        errors = [trials.objective(score) for score in trials.scores.values()]
        past_best = len(errors) - first_lowest(errors[::-1])
        if past_best < len(errors) and values[past_best] <= last / 1.5:
            return
        last *= 2


def _edge(trials: _Trials, best: tuple[float, ...], usable: list[Any]) -> Literal["rough", "smooth"] | None:
    """Which end of the usable candidates the best one lies at, if either."""
    edf = np.array([trials.scores[key].edf for key in usable])
    own = trials.scores[best].edf
    if own <= edf.min() * (1 + SAME_EDF) or max(best) >= trials.axis.high * 0.99 and len(best) > 1:
        return "smooth"
    return "rough" if own >= edf.max() * (1 - SAME_EDF) else None


def _match(trials: _Trials, target: float) -> Tuned:
    """The candidate whose effective df is nearest the target."""
    name, axis = trials.tunable.argument, trials.axis

    def edf(position: float) -> float:
        return trials.score(position).edf

    def nearest(along: Axis) -> tuple[float, ...]:
        exhaust(progress(descend_to(target, edf, along), LEAST_BUDGET, f"Choosing {name}"))
        misses = {key: abs(score.edf - target) for key, score in sorted(trials.scores.items())}
        return min(misses, key=lambda key: np.nan_to_num(misses[key], nan=np.inf))

    best = nearest(axis)
    if axis.is_free(axis.high) and best[0] == axis.high and edf(axis.high) > target:
        best = nearest(Axis(axis.high, axis.high * 1e6))  # the smoothest fit is only a limit
    elif axis.steps is None and edf(axis.low) < target:
        best = nearest(Axis(axis.low / 1e3, axis.low))
    allowance = EDF_TOLERANCE * target
    if not axis.is_free(best[0]) and (beside := axis.between(axis.low, axis.high, best[0])):
        allowance = np.clip(2 * abs(edf(beside) - edf(best[0])), allowance, max(0.5, allowance))
    found = [score.edf for score in trials.scores.values()]
    if max(np.nanmin(found) - target, target - np.nanmax(found)) > allowance:
        bound = "least" if target < np.nanmin(found) else "most"
        raise Error(
            f"edf={target:g} is out of reach: whatever the {name}, this fit has at {bound} "
            f"{edf(best[0]):.4g} effective degrees of freedom. Ask for a value within that limit."
        )
    return trials.result(best)
