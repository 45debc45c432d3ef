"""Choosing an additive model's penalties by GCV or REML, from its triangular factor alone.

Newton's method runs on the logarithms of the penalties. With D the diagonal penalty, every derivative
comes from ``K = D**0.5 inv(X'X + D) D**0.5`` and ``c = D**0.5 b``.
"""

import math
from typing import NamedTuple

import numpy as np

from formulasmooth._numerics.arrays import Matrix, Vector
from formulasmooth._numerics.penalised import solve_penalised
from formulasmooth._numerics.threads import progress, serial_blas
from formulasmooth._smoothers.additive import AdditiveProblem

LONGEST_STEP = 5.0
MOST_STEPS = 300
CAUTIOUS_STEPS = 30
FLAT = 1e-7  # a gradient this small, in units of deviance, is zero


class Height(NamedTuple):
    """A criterion and its derivatives."""

    value: float
    gradient: Vector
    hessian: Matrix

    def log(self) -> "Height":
        gradient = self.gradient / self.value
        return Height(
            math.log(self.value), gradient, self.hessian / self.value - np.outer(gradient, gradient)
        )


class Criterion:
    """``n log(GCV)``, or minus twice the restricted log-likelihood without its term in the weights."""

    def __init__(self, problem: AdditiveProblem, method: str) -> None:
        self.triangle, self.n = problem.triangle, problem.factor.n
        self.members, self.method = problem.members, method
        # Below this the residuals are rounding error, and the smoothest exact fit is the best.
        self.floor = 1e-28 * float(np.sum(self.triangle[:, -1] ** 2)) + 1e-290

    def __call__(self, logs: Vector) -> Height:
        members = self.members
        penalty = members @ np.exp(logs)
        root, coefficients, rss = solve_penalised(self.triangle, penalty)
        scaled = np.sqrt(penalty)[:, None] * root
        k, c = scaled @ scaled.T, np.sqrt(penalty) * coefficients
        parts = members * c[:, None]
        k_parts = k @ parts
        traces, overlaps = k.diagonal() @ members, members.T @ (k * k) @ members
        if self.method == "reml":
            ranks, sizes = members.sum(axis=0), c @ parts
            df = self.n - len(penalty) + ranks.sum()
            fit = Height(rss + self.floor + float(c @ c), sizes, np.diag(sizes) - 2 * parts.T @ k_parts).log()
            determinants = -2 * np.log(np.abs(root.diagonal())).sum() - ranks @ logs
            return Height(
                df * (fit.value + 1 + math.log(2 * math.pi / df)) + determinants,
                df * fit.gradient + traces - ranks,
                df * fit.hessian + np.diag(traces) - overlaps,
            )
        rest = self.n - len(penalty) + traces.sum()  # n - edf
        if rest < 1e-8 * self.n:
            return Height(math.inf, traces, overlaps)
        rise = traces - overlaps.sum(axis=0)
        left = Height(
            rest, rise, np.diag(rise) - 2 * overlaps + 2 * members.T @ (k * (k @ k)) @ members
        ).log()
        slope, cross = c @ k_parts, (members * (k @ c)[:, None]).T @ k_parts
        bend = np.diag(slope) + (parts - k_parts).T @ k_parts - cross - cross.T
        fit = Height(rss + self.floor, 2 * slope, 2 * bend).log()
        return Height(
            self.n * (fit.value - 2 * left.value + math.log(self.n)),
            self.n * (fit.gradient - 2 * left.gradient),
            self.n * (fit.hessian - 2 * left.hessian),
        )


@serial_blas()
def choose_penalties(problem: AdditiveProblem, method: str) -> tuple[Vector, float]:
    """A penalty for each curve, and the criterion there.

    GCV often has several minima. Like mgcv, this takes the one downhill from where data and penalty have
    equal weight, and not the lowest: in a fifth of small samples they differ, and users expect mgcv's.
    """
    criterion, start = Criterion(problem, method), np.log(problem.balanced())
    sizes = np.sum(problem.triangle[:, :-1] ** 2, axis=0) @ problem.members
    low, high = start - 25, np.log(np.maximum(sizes, np.exp(start))) + 25
    logs, height = _descend(criterion, start, low, high)
    # A shallow dip in GCV should not hold a curve back from a smoother fit.
    for stride in 2 * np.eye(len(logs)) if method == "gcv" else ():
        if criterion(logs + stride).value < height - 1e-4:
            logs, height = _descend(criterion, np.minimum(logs + stride, high), low, high)
    return np.exp(logs), height


def _descend(criterion: Criterion, logs: Vector, low: Vector, high: Vector) -> tuple[Vector, float]:
    """The nearest minimum downhill, and its height."""
    here = criterion(logs)
    for count in progress(range(MOST_STEPS), None, "Choosing penalties"):
        blocked = np.where(here.gradient > 0, logs <= low, logs >= high)
        moving = (np.abs(here.gradient) > FLAT) & ~blocked
        if not moving.any():
            break
        step = np.zeros_like(logs)
        step[moving] = _step(
            here.gradient[moving], here.hessian[np.ix_(moving, moving)], count < CAUTIOUS_STEPS
        )
        while (there := criterion(tried := np.clip(logs + step, low, high))).value >= here.value:
            step /= 2
            if np.abs(step).max() < 1e-5:
                return logs, here.value
        logs, here = tried, there
    return logs, here.value


def _step(gradient: Vector, hessian: Matrix, cautious: bool) -> Vector:
    """Newton's step. Where the criterion curves downwards, a short one down the gradient at first.

    That keeps to the nearest valley (Wood 2004), but can zigzag, so later the curvature is mirrored instead.
    """
    curvatures, axes = np.linalg.eigh(hessian)
    if cautious and curvatures[0] <= 0 and np.abs(gradient).max() > 1e-3:
        return -gradient / np.abs(gradient).max()
    step = -axes @ (axes.T @ gradient / np.maximum(np.abs(curvatures), FLAT / 100))
    return step * min(1, LONGEST_STEP / np.abs(step).max())
