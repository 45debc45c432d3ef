"""The search for an additive model's penalties, on the scale of their logarithms.

GCV often has several minima. In a fifth of small samples the lowest is not the one that mgcv finds, and it
can interpolate the data. Users expect mgcv's, so the search starts where mgcv's does. For least squares it
takes the steps of Wood (2004), "Stable and efficient multiple smoothing parameter estimation for generalized
additive models", and otherwise those of Wood (2011).
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from formulasmooth._base import Error, Mask, Matrix, Vector, progress
from formulasmooth._engine import NotConverged
from formulasmooth._models.gam.criterion import Point
from formulasmooth._models.gam.iterated import Reduced
from formulasmooth._numerics import QRFactor
from formulasmooth._smoothing import recalled
from formulasmooth._terms.penalties import Penalties

# These five decide which minimum is reached, and so have mgcv's values.
DATA_SHARE = 0.4  # the least share of a typical coefficient that the data decide at the start
LONGEST_STEP = 5.0
NEWTON_TRIES = 3  # lengths of Newton's step that are tried before the gradient's direction
PROBE_STEP = 2.0
MOST_PROBES = 5

REACH = 25.0  # this far from the balance with the data, a penalty is as good as zero or infinite
MOST_STEPS = 300
CAUTIOUS_STEPS = 30  # steepest descent has found its local minimum's basin by then, and only zigzags
SHORTEST_STEP = 1e-5  # this changes no printed digit of a fit
FLAT = 1e-7  # a gradient this small, in units of deviance, is zero
GENTLE = 1e-3  # a gradient this small leads to no other local minimum
LEAST_GAIN = 1e-4  # a smaller fall, in units of deviance, is no reason to leave a minimum
LEAST_CURVATURE = 1e-9  # a smaller one is rounding error
TAIL_GRADIENT, SETTLED = 0.1, 0.01  # the steepest gradients in a flat tail, and in the parameters beside it
TAIL_SHAPE = 0.1  # a curvature within this share of the gradient marks an exponential tail

# For the penalties that must give terms the edf asked of them, while the criterion chooses the others.
EDF_TOLERANCE = 1e-6  # below the printed digits, and above what the search for the other penalties leaves
OUT_OF_REACH = 1e-3  # an edf this near a limit is the limit, which only a penalty of 0 or infinity attains
MOST_ROUNDS = 100  # a guard against an endless loop: terms that are not collinear need under ten


def balanced(penalties: Penalties, x: Matrix) -> Vector:
    """Log penalties with about the weight of the data, whose model matrix has the cross-product of ``x``.

    Each penalty matrix is given the trace of its columns' ``X'X``. All then move by the same power of ten,
    to the heaviest at which the data keep ``DATA_SHARE`` of the diagonal on average.
    """
    data, roughness, sizes = np.sum(x**2, axis=0), np.zeros(x.shape[1]), []
    for one in penalties.each:
        touched = one.diagonal > 1e-12 * one.diagonal.max()
        sizes.append(data[one.columns][touched].sum() / one.diagonal[touched].sum() or 1.0)
        roughness[one.columns] += sizes[-1] * one.diagonal * touched
    if not (used := (data > 0) & (roughness > 0)).any():
        return np.log(sizes)
    powers = 10.0 ** np.arange(-16, 17)
    shares = np.mean(1 / (1 + np.outer(powers, roughness[used] / data[used])), axis=1)
    return np.log(sizes) + np.log(powers[shares >= DATA_SHARE].max(initial=powers[0]))


def search_range(penalties: Penalties, factor: QRFactor) -> tuple[Vector, Vector, Vector]:
    """The balanced log of each penalty, then its least and its greatest, which are equal if it is given."""
    balance = balanced(penalties, x := factor.about(0).x)
    data, members = np.sum((x @ penalties.axes) ** 2, axis=0)[:, None], penalties.members
    heaviest = np.divide(data, members, out=np.zeros_like(members), where=members > 0).sum(axis=0)
    high = np.log(np.maximum(heaviest, np.exp(balance))) + REACH
    return balance, penalties.with_given(balance - REACH), penalties.with_given(high)


class PenaltySearch(NamedTuple):
    """The minimisation of a criterion, between bounds on its parameters."""

    criterion: Any  # a ``Criterion``, or a ``PenalisedModel``, which has the same interface
    low: Vector
    high: Vector
    cautious: bool  # whether to take the steps of Wood (2004)
    flat: float = FLAT

    def minimum_from(self, start: Vector, near: Point | None = None) -> Point:
        """The minimum downhill from the start, or a lower one that long steps reach from there."""
        nearest = self._descend(self.at(start, near))
        further = self._probe(nearest) if self.cautious else nearest
        return self._descend(further) if further.criterion.value < nearest.criterion.value else nearest

    def at(self, logs: Vector, near: Point | None = None) -> Point:
        return self.criterion(np.clip(logs, self.low, self.high), near)

    def moving(self, here: Point) -> Mask:
        """The parameters whose gradient is not zero and does not point beyond a bound."""
        gradient = here.criterion.gradient
        has_room = np.where(gradient > 0, here.logs > self.low, here.logs < self.high)
        return (np.abs(gradient) > self.flat) & has_room

    def _descend(self, here: Point) -> Point:
        for count in progress(range(MOST_STEPS), None, "Choosing penalties"):
            steps = self._steps(here, self.cautious and count < CAUTIOUS_STEPS)
            tried = (self.at(here.logs + step, here) for step in steps)
            lower = next((point for point in tried if point.criterion.value < here.criterion.value), None)
            if lower is None:
                break
            here = lower
        return here

    def _steps(self, here: Point, cautious: bool) -> Iterator[Vector]:
        """The steps to try, in order. There are none at a minimum.

        A cautious search goes down the gradient where the criterion curves downwards or Newton's step fails,
        which keeps to the nearest minimum. Otherwise a negative curvature is mirrored.
        """
        if not (moving := self.moving(here)).any():
            return
        gradient = here.criterion.gradient * moving
        hessian, whole = self.criterion.hessian(here), here.criterion.gradient
        if self.criterion.method == "gcv":  # Wood (2004) applies Newton's method to GCV, not to its logarithm
            hessian = hessian + np.outer(whole, whole) / self.criterion.n
        # A parameter that is at its minimum must follow the others, or they would take turns.
        moving |= (hessian.diagonal() > GENTLE) & (here.logs > self.low) & (here.logs < self.high)
        step = np.zeros_like(gradient)
        curvatures, axes = np.linalg.eigh(hessian[np.ix_(moving, moving)])
        step[moving] = -axes @ (axes.T @ gradient[moving] / np.maximum(np.abs(curvatures), LEAST_CURVATURE))
        step *= min(1, LONGEST_STEP / np.abs(step).max())
        if cautious and (steepest := np.abs(gradient).max()) > GENTLE:
            if curvatures[0] > 0:
                yield from (step / 2**halvings for halvings in range(NEWTON_TRIES))
            step = -gradient / steepest
        # Towards an infinite penalty the criterion falls exponentially, and Newton's steps stay at length 1.
        # A long one is safe once the other parameters have settled, and so cannot change that slope.
        tail = np.abs(hessian.diagonal() + gradient) < -TAIL_SHAPE * gradient
        settled = np.abs(gradient) < np.where(tail, TAIL_GRADIENT, SETTLED)
        if tail.any() and settled.all() and not self.cautious:
            yield np.where(tail, LONGEST_STEP, step)
        yield step
        while np.abs(step := step / 2).max() > SHORTEST_STEP:
            yield step

    def _probe(self, here: Point) -> Point:
        """Raise each penalty in turn while that helps, to escape a shallow local minimum."""
        for step in PROBE_STEP * np.eye(len(here.logs)):
            for _ in range(MOST_PROBES):
                there = self.at(here.logs + step)
                if not there.criterion.value < here.criterion.value - LEAST_GAIN:
                    break
                here = there
        return here


def meet_targets(
    search: PenaltySearch, start: Vector, penalties: Penalties, working: Callable[[Point], Reduced]
) -> Point:
    """The minimum of the criterion. Setting the penalties that have a target alternates with the search."""
    saved = recalled("log_penalties")
    if saved is not None and (here := search.at(saved[: len(start)])).fitted is not None:
        return here
    targets = [i for i, one in enumerate(penalties.each) if one.edf is not None]
    if not targets:
        return search.minimum_from(start)
    here = search.at(start)
    for count in range(MOST_ROUNDS):
        if here.fitted is None:
            return here
        reduced, logs, low, high = working(here), here.logs.copy(), search.low.copy(), search.high.copy()
        misses = [_set(i, logs, (low[i], high[i]), penalties, reduced) for i in targets]
        low[targets] = high[targets] = logs[targets]
        here = search._replace(low=low, high=high).minimum_from(logs, here)
        if count and max(moved for moved, _ in misses) < EDF_TOLERANCE:
            break
    else:
        raise NotConverged("No penalties give every term its edf=. Fix fewer terms, or fix them with sp=.")
    for i, (_, (least, most)) in zip(targets, misses, strict=True):
        one = penalties.each[i]
        if not least - OUT_OF_REACH <= float(one.edf or 0) <= most + OUT_OF_REACH:
            raise Error(
                f"edf={one.edf:g} is out of reach of {one.name}, whose edf lies between {least:.3g} and "
                f"{most:.3g} here. Ask for an edf in that range, which k sets."
            )
    return here


def _set(
    i: int, logs: Vector, ends: tuple[float, float], penalties: Penalties, reduced: Reduced
) -> tuple[float, tuple[float, float]]:
    """Set one log penalty, given the others. Return how far its term's edf moved, and that edf's range."""
    one = penalties.each[i]

    def edf(log: float) -> float:
        logs[i] = log
        penalty = penalties.members @ np.exp(logs[: len(penalties.each)])
        lost = penalty * np.sum(reduced.fit(penalty).root ** 2, axis=1)
        return float(np.sum(1 - lost[penalties.owners == one.term]))

    before, most, least = edf(logs[i]), edf(ends[0]), edf(ends[1])
    target = min(max(float(one.edf or 0), least), most)
    logs[i] = scipy.optimize.brentq(lambda log: edf(log) - target, *ends)
    return abs(target - before), (least, most)
