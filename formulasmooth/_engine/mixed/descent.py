"""Minimises a mixed model's criterion over its covariances, by Newton's method with exact gradients.

The first steps are Fisher scoring's, taken as if the groups were balanced. The average information then
stands in for the Hessian. Where that converges slowly, as it does with few groups, differences of the
gradient give the Hessian itself.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from formulasmooth._base import Matrix, Vector, cached, progress
from formulasmooth._families import EPS
from formulasmooth._terms.grouped import LEAST_SD, Layout, PrincipalAxes, lower_triangle

TOLERANCE = 1e-9  # a fall in deviance this small would move the estimates by 3e-5 standard errors
MOST_STEPS = 100  # a guard against an endless loop: an ordinary fit takes under 10
SECANT_STEPS = 40  # a search that needs more has strayed too far from the coordinates of its start
RIVAL_STEPS = 15  # a further search that is still worse after so many is in a flat region
SETTLED = 1e-5  # nor can it do better once Newton's method predicts a smaller fall than this
MOST_HALVINGS = 20  # a millionth of a step that does not help will not help when it is shorter
LONGEST_STEP = 2.0  # in a coordinate's units; the quadratic model means nothing further out
LEAST_CURVATURE = 1e-8  # a direction that is flatter is not identified
SADDLE = 1e-3  # a negative curvature beyond this is more than the error of the Hessian
ESCAPE = 0.5  # the length of the first try along such a direction
NEAR, SLOW = 1.0, 0.1  # within a unit of deviance, a step should cut the distance at least tenfold
DIFFERENCE = 1e-4  # the shortest step of a finite difference; its square is the error of a central one
FAR_OFF = 1.5  # scoring goes on while it would change a variance by more than this factor
MOST_SHRINKAGE = 0.05  # one scoring step leaves at least this share of a variance


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    """The criterion and its derivatives at some covariances and other parameters, the extras.

    The coordinates are those of each term's move and then one for each column of ``directions``.
    """

    components: Sequence[PrincipalAxes]
    extras: Vector
    value: float
    rounding: float  # the error that ``value`` may have
    slopes: Sequence[Matrix]  # for each term, root' G root, where G is the derivative in its covariance
    traces: Sequence[Matrix]  # the part of that which comes from the log-determinant
    extra_slopes: Vector
    directions: Matrix
    fixed: int = 0  # how many of the last coordinates are fixed effects, whose steps may be of any length
    information: Matrix  # the average information, without the curvature of the coordinates themselves
    solution: Any  # what the model found on the way

    @cached
    def spans(self) -> list[slice]:
        """Each term's coordinates."""
        ends = np.cumsum([0, *(len(component.step_sizes) for component in self.components)])
        return [slice(*pair) for pair in pairwise(ends.tolist())]

    @property
    def variances(self) -> int:
        """The number of coordinates that the terms have."""
        return self.spans[-1].stop if self.spans else 0

    @cached
    def derivatives(self) -> list[Matrix]:
        """Each term's G, on its principal axes."""
        return [slope / np.outer(c.sd, c.sd) for slope, c in zip(self.slopes, self.components, strict=True)]

    def roots(self, step: Vector) -> list[Matrix]:
        return [each.moved(step[own]) for each, own in zip(self.components, self.spans, strict=True)]

    def gradient_at(self, other: "Candidate", step: Vector) -> Vector:
        """The gradient in these coordinates at another evaluation, which is this step away."""
        parts = []
        terms = zip(self.components, other.components, other.derivatives, self.roots(step), strict=True)
        for own, theirs, derivative, root in terms:
            full = 2 * (own.axes.T @ theirs.axes) @ derivative @ (theirs.axes.T @ root)
            parts.append(full[lower_triangle(len(root))] * own.step_sizes)
        return np.concatenate([*parts, other.extra_slopes @ self.directions])

    @cached
    def gradient(self) -> Vector:
        return self.gradient_at(self, np.zeros(len(self.information)))

    @cached
    def usable_gradient(self) -> Vector:
        """The gradient, less the part that exists only because a deviation of zero is held above zero."""
        free = [c.sd[lower_triangle(len(c.sd))[1]] > 2 * LEAST_SD for c in self.components]
        return self.gradient * np.concatenate([*free, np.ones(self.directions.shape[1])])

    @property
    def difference(self) -> float:
        """The step of a finite difference. Rounding error grows as the largest variance, and so must it."""
        largest = max((component.sd[0] for component in self.components), default=0)
        return max(DIFFERENCE, float(np.cbrt(EPS * largest**2)))

    def approximate_hessian(self) -> Matrix:
        out = self.information.copy()
        for component, derivative, own in zip(self.components, self.derivatives, self.spans, strict=True):
            (a, b), sizes = lower_triangle(len(derivative)), component.step_sizes
            out[own, own] += 2 * derivative[a[:, None], a] * (b[:, None] == b) * np.outer(sizes, sizes)
        return out


class MixedCriterion(Protocol):
    """Minus twice a log-likelihood."""

    @property
    def layout(self) -> Layout: ...

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        """Evaluate it, perhaps starting from a point nearby. None says that it cannot be computed there.

        With ``rough``, only the value and gradient must be exact, and ``near``'s information may be reused.
        """


def moved(criterion: MixedCriterion, point: Candidate, step: Vector, rough: bool = False) -> Candidate | None:
    """The evaluation that is a step away from another."""
    extras = point.extras + point.directions @ step[point.variances :]
    return criterion.at(point.roots(step), extras, point, rough)


def evaluated(criterion: MixedCriterion, point: Candidate) -> Candidate | None:
    """A criterion at the parameters of another's evaluation."""
    return criterion.at([own.root for own in point.components], point.extras, point)


class SearchEnd(NamedTuple):
    point: Candidate
    converged: bool
    slow: bool  # whether the average information was a poor guide, as it is if the data say little


def minimise(criterion: MixedCriterion, point: Candidate, rival: float | None = None) -> SearchEnd:
    """Descend from a start.

    A search that has a ``rival`` minimum to beat seeks the nearest minimum, and stops if it stays worse.
    """
    scoring = rival is None
    exact = False  # whether differences of the gradient give the Hessian
    last = np.inf
    for count in progress(range(MOST_STEPS), None, "Iterating"):
        if scoring and (better := _scored(criterion, point)):
            point = better
            continue
        scoring = False
        hessian = _hessian(criterion, point) if exact else point.approximate_hessian()
        curvatures, axes = np.linalg.eigh(hessian)
        slopes = point.usable_gradient @ axes
        step = -axes @ (slopes / np.maximum(np.abs(curvatures), LEAST_CURVATURE))
        fall = -float(step @ point.usable_gradient)
        if curvatures[0] < -max(SADDLE, fall):
            escape = -np.copysign(ESCAPE, slopes[0]) * axes[:, 0]
            if better := _along(criterion, point, escape, -point.rounding):
                point, last = better, np.inf
                continue
        if fall < TOLERANCE:
            return SearchEnd(point, True, exact)
        if rival is not None and point.value > rival and (count > RIVAL_STEPS or (exact and fall < SETTLED)):
            break
        longest = np.abs(step[: len(step) - point.fixed]).max()
        better = _along(criterion, point, step / max(1, longest / LONGEST_STEP), point.rounding)
        stalled = better is None or SLOW * last < fall < NEAR
        if stalled and exact and fall < point.rounding:
            return SearchEnd(point, True, True)
        if better is None and exact:
            break
        point, last = better or point, fall
        exact = exact or stalled
    return SearchEnd(point, False, True)


def approached(criterion: MixedCriterion, start: Candidate) -> Candidate:
    """A point at or near a minimum, by BFGS updates of the information (Nocedal and Wright 2006, eq. 6.19).

    It saves ``minimise`` most of its evaluations where they are costly and the information is a poor guide.
    """
    curvatures, axes = np.linalg.eigh(start.approximate_hessian())
    hessian = axes * np.maximum(np.abs(curvatures), SADDLE) @ axes.T
    point, position, gradient = start, np.zeros(len(hessian)), start.usable_gradient
    for _ in progress(range(SECANT_STEPS), None, "Iterating"):
        step = -np.linalg.solve(hessian, gradient)
        if -step @ gradient < TOLERANCE / 10:
            break
        step /= max(1, np.abs(step[: len(step) - start.fixed]).max() / LONGEST_STEP)
        for _ in range(MOST_HALVINGS):
            trial = moved(criterion, start, position + step)
            if trial and trial.value < point.value + point.rounding:
                break
            step /= 2
        else:
            break
        point, position = trial, position + step
        change = start.gradient_at(point, position) - gradient
        expected = hessian @ step
        if change @ step > LEAST_CURVATURE * (step @ step):
            hessian += np.outer(change, change) / (change @ step)
            hessian -= np.outer(expected, expected) / (expected @ step)
        gradient = gradient + change
    return point


def _along(criterion: MixedCriterion, point: Candidate, step: Vector, slack: float) -> Candidate | None:
    """The first of a step and its halves that leads to a lower value, give or take the slack."""
    for halvings in range(MOST_HALVINGS):
        trial = moved(criterion, point, step / 2**halvings)
        if trial and trial.value < point.value + slack:
            return trial
    return None


def differences(
    criterion: MixedCriterion, point: Candidate, coordinates: Sequence[int], sign: int
) -> Iterator[tuple[Candidate, Vector]]:
    """For each coordinate, the evaluation a short step to one side, and that column of the Hessian."""
    for j in progress(coordinates, len(coordinates), "Differentiating"):
        step = np.zeros(len(point.gradient))
        step[j] = sign * point.difference
        if (other := moved(criterion, point, step, rough=True)) is None:
            yield point, point.approximate_hessian()[j]
        else:
            yield other, (point.gradient_at(other, step) - point.gradient) / step[j]


def _hessian(criterion: MixedCriterion, point: Candidate) -> Matrix:
    out = np.array([column for _, column in differences(criterion, point, range(len(point.gradient)), 1)])
    return (out + out.T) / 2


def _scored(criterion: MixedCriterion, point: Candidate) -> Candidate | None:
    """The next point by scoring, if the variances are far off and the step helps."""
    roots, far = [], False
    counts: list[float] = [criterion.layout.shapes[term.factor][0] for term in criterion.layout.terms]
    # A smooth counts as so many groups as it has df, which gives the update of Wood and Fasiolo (2017).
    counts += [trace.item() for trace in point.traces[len(counts) :]]
    terms = zip(counts, point.components, point.slopes, point.traces, strict=True)
    for levels, component, slope, trace in terms:
        # With equal groups the expected information is trace (x) trace / levels.
        inverse = np.linalg.pinv(trace, hermitian=True)
        change = levels * inverse @ slope @ inverse
        factors, axes = np.linalg.eigh(np.eye(len(slope)) - change)
        factors = np.maximum(factors, MOST_SHRINKAGE)
        roots.append(component.root @ axes * np.sqrt(factors))
        far |= factors[-1] > FAR_OFF or (factors[0] < 1 / FAR_OFF and component.sd[-1] >= 1)
    if not far:
        return None
    own = slice(point.variances, None)
    step = -point.gradient[own] / np.maximum(np.abs(point.information.diagonal()[own]), 1)
    trial = criterion.at(roots, point.extras + point.directions @ step, point)
    return trial if trial and trial.value < point.value else None
