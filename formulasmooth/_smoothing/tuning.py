"""Choosing a tuning value: by leave-one-out error, by GCV, or to match effective degrees of freedom."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.errors import Error, positive
from formulasmooth._base.threads import progress
from formulasmooth._numerics.search import Axis, Evaluation, descend_to, first_lowest, minimise
from formulasmooth._numerics.search_box import minimise_each
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._smoothing.tunable import Score, Tunable

LEAST_SLACK = 1e-8  # with any 1 - h below this, cancellation makes false minima
ALWAYS_PER_ROW = 20_000  # up to this many rows, every candidate gets a leave-one-out error
CHEAP = 500  # up to this ``Tunable.cost``, a search has its full budget of candidates
MOST_WORK = 2**31  # a batch's steps times the cost of each, past which it is not widened
MOST_LISTED = 5000  # in a longer batch, a step that repeats the last fit is left out of the search's table


class Default:
    """Marks a value as the signature's own, so that ``edf=`` may replace it but not one the user gave."""


class DefaultText(Default, str): ...


class DefaultNumber(Default, float): ...


AUTO = DefaultText("auto")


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
class Tuned:
    """A smoother, and how its tuning value came about."""

    argument: str
    value: Any  # a number, or a vector with one per predictor
    smoother: Smoother
    chosen_by: Literal["user", "loocv", "gcv", "edf"] = "user"
    search: Search | None = None
    edge: Literal["rough", "smooth"] | None = None  # the end of the range at which the optimum lies
    remarks: tuple[str, ...] = ()  # how "auto" departed from the textbook criterion


def tune(family: Tunable, y: Matrix, value: Any, edf: float | None = None) -> Tuned:
    """Settle a family's tuning value.

    ``value`` is what ``family.at`` takes, or ``"loocv"`` or ``"gcv"``; here ``"auto"`` is the family's
    own criterion, on all rows. With ``edf`` it must be None or a ``Default``. ``y`` is a vector, or has a
    column per response; the criteria then sum over columns.
    """
    name = family.argument
    if edf is not None:
        if value is not None and not isinstance(value, Default):
            raise Error(f"{name}={value!r} and edf={edf!r} both set the smoothness. Give one of them.")
        return _match(_Trials(family, y, "edf"), positive("edf", edf))
    if value is None or isinstance(value, str):
        if value not in ("auto", "loocv", "gcv"):
            raise Error(f"{name}={value!r} is not known. Give a number, 'auto', 'loocv' or 'gcv'.")
        goal = family.criterion if value == "auto" else "loocv" if value == "loocv" else "gcv"
        return _optimise(_Trials(family, y, goal))
    return Tuned(name, float(value) if isinstance(value, DefaultNumber) else value, family.at(value))


def height_at(family: Tunable, y: Matrix, value: Any) -> float:
    """The leave-one-out error of one tuning value, as a search sees it."""
    return _Trials(family, y, "loocv").height(family.score(value, y))


class _Trials:
    """Scores candidates, and remembers them. A candidate's key is a tuple of positions on the axis."""

    def __init__(self, family: Tunable, y: Matrix, goal: Literal["loocv", "gcv", "edf"]) -> None:
        self.family, self.y, self.goal = family, y, goal
        self.n = len(family.weights)
        scored = family.scored_rows
        self.total = float((family.weights if scored is None else family.weights[scored]).sum())
        self.per_row = goal == "loocv" or self.n <= ALWAYS_PER_ROW
        self.cost = family.cost(self.per_row)
        self.scales = family.scales if family.per_predictor else np.ones(1)
        steps = family.steps()
        low, high = map(float, family.limits())
        self.axis = Axis(low if steps is None else float(steps[0]), high, steps)
        self.scores: dict[tuple[float, ...], Score] = {}
        # Below this a fit is exact, and what is left of a criterion is rounding error.
        self.exact = float(1e-18 * y.var(axis=0).sum() + 1e-28 * np.square(y.mean(axis=0)).sum())

    def value(self, key: tuple[float, ...]) -> Any:
        return np.array(key) * self.scales if self.family.per_predictor else key[0]

    def score(self, position: Any) -> Score:
        key = (position,) * len(self.scales) if isinstance(position, float) else tuple(position.tolist())
        if key not in self.scores:
            self.scores[key] = self.family.score(self.value(key), self.y, self.per_row)
        return self.scores[key]

    def loocv(self, score: Score) -> float:
        unsafe = 1 - score.largest_hat < LEAST_SLACK and not self.family.refits
        return math.nan if unsafe else score.press / self.total

    def gcv(self, score: Score) -> float:
        slack = 1 - score.edf / self.n
        unsafe = 1 - score.largest_hat < LEAST_SLACK or slack < LEAST_SLACK
        return math.nan if unsafe else score.rss / self.total / slack**2

    def height(self, score: Score) -> float:
        """What the search minimises: the criterion, and infinity for a candidate to skip."""
        found = self.loocv(score) if self.goal == "loocv" else self.gcv(score)
        return max(found, self.exact) if math.isfinite(found) else math.inf

    def criterion(self, position: Any) -> Evaluation:
        # Both criteria exceed the mean squared residual, which rises with smoothing, or very nearly.
        score = self.score(position)
        # One row of high leverage can cut narrow dips in a criterion, or hide them among skipped values.
        extra = int(min(400 * CHEAP / self.cost, 100)) if score.largest_hat > 0.3 else 0
        return Evaluation(self.height(score), 0.99 * score.rss / self.total, extra)

    def result(self, key: tuple[float, ...], edge: Literal["rough", "smooth"] | None = None) -> Tuned:
        keys = sorted(self.scores)
        scores = [self.scores[key] for key in keys]
        table = np.array([(s.edf, self.loocv(s), self.gcv(s), s.rss) for s in scores])
        search = Search(np.array([self.value(key) for key in keys]), *table.T)
        value = self.value(key)
        return Tuned(self.family.argument, value, self.family.at(value), self.goal, search, edge)


def _optimise(trials: _Trials) -> Tuned:
    family, axis, cost = trials.family, trials.axis, trials.cost
    # A criterion over more rows is smoother as well as dearer, unless it moves in jumps.
    budget = int(np.clip(240 * (CHEAP / cost) ** 1.5, 20, 240))
    if axis.steps is not None:
        budget = int(np.clip(1200 * CHEAP / cost, 20, 700))
    tolerance = 1e-4 if cost <= 1000 else 0.01 if cost < 1e5 else 0.04
    label, count = f"Choosing {family.argument}", len(trials.scales)
    if batch := family.batch():
        _score_in_batches(trials, batch)
    if count > 1:
        # Once the other predictors are smoothed away, rows lie this much closer along the one that is left.
        wider = Axis(axis.low / trials.n ** (1 - 1 / count), axis.high)
        stages = minimise_each(trials.criterion, wider, count, budget, min(tolerance, 0.01))
        deque(progress(stages, (count + 1) * budget, label), maxlen=0)
    elif not batch or axis.is_free(axis.high):
        known = [key[0] for key in trials.scores]
        deque(progress(minimise(trials.criterion, axis, budget, tolerance, known), budget, label), maxlen=0)

    usable = sorted(key for key, score in trials.scores.items() if math.isfinite(trials.height(score)))
    if not usable:
        raise Error(
            f"{family.argument}={trials.goal!r} cannot be chosen: at every value tried, some row decides its "
            f"own fit or has none. There are too few rows ({family.size()}), or one lies far from the rest. "
            f"Give {family.argument}= a number, or give edf=."
        )
    heights = np.array([trials.height(trials.scores[key]) for key in usable])
    if heights.min() <= trials.exact:  # of the fits that are exact, the smoothest
        best = usable[np.flatnonzero(heights <= trials.exact)[-1]]
    else:
        best = usable[first_lowest(heights)]
    return trials.result(best, _edge(trials, best, usable))


def _score_in_batches(trials: _Trials, last: float) -> None:
    """Score the steps up to ``last`` together, and more of them for as long as the best is near it."""
    steps = trials.axis.steps
    assert steps is not None
    while True:
        count = int(steps.searchsorted(last, "right"))
        table = trials.family.scores(steps[:count], trials.y)
        listed = ~np.isnan(table[:, 0])
        if len(table) > MOST_LISTED:  # tied rows make runs of steps that are all one fit
            listed[1:] &= (table[1:] != table[:-1]).any(axis=1)
        values, scores = steps[:count][listed].tolist(), [Score(*row) for row in table[listed].tolist()]
        trials.scores = {(value,): score for value, score in zip(values, scores, strict=True)}
        if count == len(steps) or 2 * count * trials.cost > MOST_WORK:
            return
        heights = np.array([trials.height(score) for score in scores])
        past_best = len(heights) - first_lowest(heights[::-1])
        if past_best < len(heights) and values[past_best] <= last / 1.5:
            return
        last *= 2


def _edge(trials: _Trials, best: tuple[float, ...], usable: list[Any]) -> Literal["rough", "smooth"] | None:
    """Whether no usable candidate is smoother than the best, or none rougher."""
    edf = np.array([trials.scores[key].edf for key in usable])
    own = trials.scores[best].edf
    if own <= edf.min() * (1 + 1e-6) or max(best) >= trials.axis.high * 0.99 and len(best) > 1:
        return "smooth"
    return "rough" if own >= edf.max() * (1 - 1e-6) else None


def _match(trials: _Trials, target: float) -> Tuned:
    """The candidate whose effective df is nearest the target."""
    name, axis = trials.family.argument, trials.axis

    def edf(position: float) -> float:
        return trials.score(position).edf

    def nearest(along: Axis) -> tuple[float, ...]:
        deque(progress(descend_to(target, edf, along), 20, f"Choosing {name}"), maxlen=0)
        return min(
            sorted(trials.scores), key=lambda key: np.nan_to_num(abs(edf(key[0]) - target), nan=np.inf)
        )

    best = nearest(axis)
    if axis.is_free(axis.high) and best[0] == axis.high and edf(axis.high) > target:
        best = nearest(Axis(axis.high, axis.high * 1e6))  # the smoothest fit is only a limit
    elif axis.steps is None and edf(axis.low) < target:
        best = nearest(Axis(axis.low / 1e3, axis.low))
    allowance = 1e-3 * target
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
