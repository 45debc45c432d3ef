"""The search for an additive model's penalties, on the scale of their logarithms.

GCV often has several minima. In a fifth of small samples the lowest is not the one that mgcv finds, and it
can interpolate the data. Users expect mgcv's, so the search starts where mgcv's does and takes the steps of
Wood (2004), "Stable and efficient multiple smoothing parameter estimation for generalized additive models".
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.threads import progress, serial_blas
from formulasmooth._models.gam.criterion import Criterion, Objective
from formulasmooth._models.gam.smoother import AdditiveProblem

# These five decide which minimum is reached, and so have mgcv's values.
DATA_SHARE = 0.4  # the least share of a typical coefficient that the data decide at the start
LONGEST_STEP = 5.0
NEWTON_TRIES = 3  # lengths of Newton's step that are tried before the gradient's direction
STRIDE = 2.0
MOST_STRIDES = 5

SMALL_SAMPLE = 5000  # on more rows, a start that ignores the weights is not worth a second pass over them
FAR_APART = math.log(100)  # starts that differ by more than this are both tried
REACH = 25.0  # this far from the balance with the data, a penalty is as good as zero or infinite
MOST_STEPS = 300
CAUTIOUS_STEPS = 30  # steepest descent has found its valley by then, and only zigzags along it
SHORTEST_STEP = 1e-5  # this changes no printed digit of a fit
FLAT = 1e-7  # a gradient this small, in units of deviance, is zero
GENTLE = 1e-3  # a gradient this small leads into no other valley
LEAST_GAIN = 1e-4  # a smaller fall, in units of deviance, is no reason to leave a minimum


class Point(NamedTuple):
    """The logarithms of the penalties, and the criterion there."""

    logs: Vector
    height: Objective


@serial_blas()
def choose_penalties(problem: AdditiveProblem, method: str) -> tuple[Vector, float]:
    """A penalty for each curve, and the criterion there."""
    criterion, balance = Criterion(problem.reduced, method), _balanced(problem, problem.factor.about(0).x)
    sizes = np.sum(problem.reduced.triangle[:, :-1] ** 2, axis=0) @ problem.reduced.members
    search = Descent(criterion, balance - REACH, np.log(np.maximum(sizes, np.exp(balance))) + REACH)
    starts = [balance]
    if method == "gcv" and len(problem.y) <= SMALL_SAMPLE and (problem.weights != 1).any():
        # mgcv's start ignores the weights. If they are far from 1, GCV is flat there and gives no direction.
        unweighted = _balanced(problem, problem.points[:])
        starts = [unweighted, balance] if (np.abs(unweighted - balance) > FAR_APART).any() else [unweighted]
    best, *others = map(search.minimum_from, starts)
    for other in others:
        interpolates = problem.at(np.exp(other.logs)).column_edf.sum() > len(problem.y) - 1
        if other.height.value < best.height.value - LEAST_GAIN and not interpolates:
            best = other
    return np.exp(best.logs), best.height.value


def _balanced(problem: AdditiveProblem, x: Matrix) -> Vector:
    """Log penalties with about the weight of the data, whose model matrix has the cross-product of ``x``.

    In mgcv's basis, each penalty matrix is given the trace of its curve's ``X'X``. All then move by the same
    power of ten, to the heaviest at which the data keep ``DATA_SHARE`` of the diagonal on average.
    """
    penalties, ratios = [], []
    for curve in problem.points.curves:
        basis = np.linalg.pinv(curve.to_knots)
        data, roughness = (
            np.sum(part**2, axis=0) for part in (x[:, curve.columns] @ basis, basis[curve.free :])
        )
        penalties.append(data.sum() / roughness.sum() or 1.0)
        ratios.extend(penalties[-1] * roughness[data > 0] / data[data > 0])
    if not ratios:
        return np.log(penalties)
    powers = 10.0 ** np.arange(-16, 17)
    shares = np.mean(1 / (1 + np.outer(powers, ratios)), axis=1)
    return np.log(penalties) + np.log(powers[shares >= DATA_SHARE].max(initial=powers[0]))


class Descent(NamedTuple):
    """The minimisation of a criterion, between bounds on the log penalties."""

    criterion: Criterion
    low: Vector
    high: Vector

    def minimum_from(self, start: Vector) -> Point:
        """The minimum downhill from the start, or a lower one that long strides reach from there."""
        nearest = self._descend(self._at(start))
        further = self._stride(nearest) if self.criterion.method == "gcv" else nearest
        return nearest if further is nearest else self._descend(further)

    def _at(self, logs: Vector) -> Point:
        logs = np.clip(logs, self.low, self.high)
        return Point(logs, self.criterion(logs))

    def _descend(self, here: Point) -> Point:
        for count in progress(range(MOST_STEPS), None, "Choosing penalties"):
            tried = (self._at(here.logs + step) for step in self._steps(here, count < CAUTIOUS_STEPS))
            lower = next((point for point in tried if point.height.value < here.height.value), None)
            if lower is None:
                break
            here = lower
        return here

    def _steps(self, here: Point, cautious: bool) -> Iterator[Vector]:
        """The steps to try, in order. There are none at a minimum.

        A cautious search goes down the gradient where the criterion curves downwards or Newton's step fails,
        which keeps to the nearest valley. Otherwise a negative curvature is mirrored.
        """
        gradient = here.height.gradient
        blocked = np.where(gradient > 0, here.logs <= self.low, here.logs >= self.high)
        moving = (np.abs(gradient) > FLAT) & ~blocked
        if not moving.any():
            return
        gradient, step = gradient * moving, np.zeros_like(gradient)
        curvatures, axes = np.linalg.eigh(self.criterion.curvature(here.height)[np.ix_(moving, moving)])
        step[moving] = -axes @ (axes.T @ gradient[moving] / np.maximum(np.abs(curvatures), FLAT / 100))
        step *= min(1, LONGEST_STEP / np.abs(step).max())
        if cautious and (steepest := np.abs(gradient).max()) > GENTLE:
            if curvatures[0] > 0:
                yield from (step / 2**halvings for halvings in range(NEWTON_TRIES))
            step = -gradient / steepest
        yield step
        while np.abs(step := step / 2).max() > SHORTEST_STEP:
            yield step

    def _stride(self, here: Point) -> Point:
        """Raise each penalty in turn while that helps, so that a shallow dip holds no curve back."""
        for stride in STRIDE * np.eye(len(here.logs)):
            for _ in range(MOST_STRIDES):
                there = self._at(here.logs + stride)
                if not there.height.value < here.height.value - LEAST_GAIN:
                    break
                here = there
        return here
