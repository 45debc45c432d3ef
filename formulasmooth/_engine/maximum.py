"""Newton's method with step-halving, and the maximum of a penalised likelihood with the groups eliminated.

The dense columns should have a mean square of about 1, so that a step's length is the typical change in a
linear predictor. Where the likelihood is not concave, or a step would be too long, it is damped as in
Levenberg (1944). Where it has no maximum, the steps go on towards its limit until nothing is left to gain.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from formulasmooth._base import Matrix, Positions, Vector, cached, dot, progress
from formulasmooth._engine.objective import Objective, Summed
from formulasmooth._families import EPS
from formulasmooth._numerics import CrossProducts, Elimination, by_factor, column_norms
from formulasmooth._terms import Layout

MOST_STEPS = 200  # a guard against an endless loop: an ordinary fit takes under 10, and a separated one 40
MOST_HALVINGS = 80  # a row deep in the wrong tail has almost no weight, and can make the step 1e20 too long
DEVIANCE_ROUNDING = 1e-6  # a relative rise in deviance this small may be rounding error
TOLERANCE = 1e-13  # a smaller fall in deviance would move the estimates by 3e-7 standard errors
STALLED = 1e-6  # if rounding error stops the steps with less than this to gain, they have converged
FLAT = 1e-6  # with less information, a linear predictor's standard error is over 1,000: it has no estimate
FLAT_AMONG_GROUPS = 1e-4  # a search over variances stops further from a limit, as its criterion is less exact
# Wald's statistic vanishes at a limit (Hauck and Donner 1977). It does not if the information is small only
# because a far row has set a column's scale.
NO_EVIDENCE = 1e-2
LONGEST_STEP, GROWTH = 3.0, 0.25  # a step is at most so long, plus this share of the coefficients' length
CREEPING, STEADY = 1e-5, 0.01  # with less to gain, two steps that differ by this share lead to a limit
ROUNDINGS = 4  # the last bits of the coefficients, which no step can settle
UNRESOLVED = 0.1  # with more rounding error in the deviance, some rows are fitted exactly
DAMPINGS = 4.0 ** np.arange(-4, 60)


class State(Protocol):
    """A model evaluated at one set of coefficients."""

    @property
    def coefficients(self) -> Matrix: ...
    @property
    def deviance(self) -> float: ...


S = TypeVar("S", bound=State)


def newton_states(
    state: S,
    evaluate: Callable[[Matrix], S | None],
    step: Callable[[S, int], Matrix],
    length: Callable[[S], float],
) -> Iterator[S]:
    """Yield the starting state and each better one after it. The caller stops when it has converged.

    ``evaluate`` gives the state at some coefficients, or None if they are impossible. ``step`` gives the
    full step from a state, given the number of steps so far, and ``length`` gives that step's size. The
    states run out if no fraction of a step helps, or after ``MOST_STEPS``.
    """
    for count in progress(range(MOST_STEPS), None, "Iterating"):
        yield state
        full = step(state, count)
        for halvings in range(MOST_HALVINGS):
            trial = evaluate(state.coefficients + full / 2**halvings)
            if trial is None:
                continue
            # Near the maximum, rounding hides the fall in deviance, but the steps still get shorter.
            level = trial.deviance < state.deviance + DEVIANCE_ROUNDING * abs(state.deviance)
            if trial.deviance < state.deviance or (level and length(trial) < length(state)):
                state = trial
                break
        else:
            return


class Shrinkage(NamedTuple):
    """The penalty on the coefficients. Dense ones beyond its ``diagonal`` are held where they are."""

    diagonal: Vector
    layout: Layout = Layout((), ())
    scales: Sequence[Matrix] = ()  # they give each factor's effects from its spherical ones


def damped_factor(
    products: CrossProducts, layout: Layout, scales: Sequence[Matrix]
) -> tuple[Elimination, bool]:
    """The factor of the spherical effects' information, and whether it was positive without damping."""
    for damping in 0, *DAMPINGS[4:]:
        with suppress(np.linalg.LinAlgError):
            return products.eliminate(layout.penalty + damping, scales), not damping
    raise np.linalg.LinAlgError("The groups' information is not finite.")


def damped_step(information: Matrix, gradient: Vector, longest: float) -> Vector:
    """Newton's step, with the least damping that makes it go uphill and keeps it within a length."""
    ridge = 2 * EPS * len(gradient) * np.abs(information.diagonal())  # rounding error can hide a curvature
    for damping in (0, *DAMPINGS * np.linalg.norm(gradient) / longest) if gradient.any() else ():
        triangle, failed = dpotrf(information + np.diag(ridge + damping))
        if not failed and column_norms(step := dpotrs(triangle, gradient)[0]) <= longest:
            return step
    return np.zeros(len(gradient))


@dataclass(frozen=True, eq=False)
class PenalisedFit:
    """An objective at some coefficients: q spherical effects, m dense ones that are free, and any others."""

    objective: Objective
    shrinkage: Shrinkage
    coefficients: Vector
    sums: Summed

    @classmethod
    def at(cls, objective: Objective, shrinkage: Shrinkage, coefficients: Vector) -> "PenalisedFit | None":
        sums = objective.at(by_factor(shrinkage.scales, shrinkage.layout.shapes, coefficients))
        return sums and cls(objective, shrinkage, coefficients, sums)

    def scaled(self, matrix: Matrix, transposed: bool = False) -> Matrix:
        """``Elimination.scaled``, which leaves the dense rows as they are."""
        scales = [scale.T if transposed else scale for scale in self.shrinkage.scales]
        return by_factor(scales, self.shrinkage.layout.shapes, matrix)

    @property
    def sizes(self) -> tuple[int, int]:
        """q and m."""
        return len(self.sums.link), len(self.shrinkage.diagonal)

    @cached
    def penalty(self) -> Vector:
        """That on each coefficient."""
        (q, m), out = self.sizes, np.zeros(len(self.coefficients))
        out[:q], out[q : q + m] = self.shrinkage.layout.penalty, self.shrinkage.diagonal
        return out

    @cached
    def deviance(self) -> float:
        """With the penalty."""
        return self.sums.deviance + dot(self.penalty * self.coefficients, self.coefficients)

    @cached
    def gradient(self) -> Vector:
        """That of the penalised log-likelihood."""
        return self.scaled(self.sums.score, transposed=True) - self.penalty * self.coefficients

    @cached
    def _factor(self) -> tuple[Elimination | None, bool]:
        _, layout, scales = self.shrinkage
        return damped_factor(self.sums.products, layout, scales) if self.sums.products else (None, True)

    @property
    def groups(self) -> Elimination | None:
        """The factor of the effects' penalised information."""
        return self._factor[0]

    @cached
    def link(self) -> Matrix:
        """The (q, p) information between the spherical effects and the dense coefficients."""
        return self.scaled(self.sums.link, transposed=True)

    @cached
    def regression(self) -> Matrix:
        """The (q, p) rates at which the best effects fall as the dense coefficients rise."""
        return self.groups.solve(self.link) if self.groups and self.link.size else self.link

    @cached
    def information(self) -> Matrix:
        """The (p, p) penalised information of the dense coefficients, once the effects are eliminated."""
        return self.sums.information - self.link.T @ self.regression + np.diag(self.penalty[self.sizes[0] :])

    def solve(self, right: Matrix, of_dense: Callable[[Matrix], Matrix] | None = None) -> Matrix:
        """The inverse of the free coefficients' information, times a vector or a matrix."""
        (q, m), out = self.sizes, np.zeros(right.shape)
        regression = self.regression[:, :m]
        reduced = right[q : q + m] - regression.T @ right[:q]
        out[q : q + m] = of_dense(reduced) if of_dense else self.root @ (self.root.T @ reduced)
        if self.groups:
            out[:q] = self.groups.solve(right[:q]) - regression @ out[q : q + m]
        return out

    @cached
    def step(self) -> Vector:
        (q, m), information = self.sizes, self.information
        longest = LONGEST_STEP + GROWTH * float(np.linalg.norm(self.coefficients[q:]))
        return self.solve(self.gradient, lambda right: damped_step(information[:m, :m], right, longest))

    @property
    def gain(self) -> float:
        """About the fall in deviance that the step gives, in the objective's units."""
        return abs(dot(self.step, self.gradient)) / self.objective.unit

    @cached
    def rounding(self) -> float:
        """The error in the deviance from that in the linear predictors, which may have a far origin."""
        information = np.abs(self.sums.information.diagonal()) / self.objective.unit
        return ROUNDINGS * EPS * float(np.abs(self.coefficients[self.sizes[0] :]) @ np.sqrt(information))

    @cached
    def flat(self) -> Matrix:
        """Orthonormal directions, of shape (m, d), in which the likelihood has reached a limit."""
        free, is_random = np.flatnonzero(self.shrinkage.diagonal == 0), np.all(self.shrinkage.layout.penalty)
        # Random effects can take most of a column's information, however large the weights, but never all.
        block = (self.sums.information if is_random else self.information)[np.ix_(free, free)]
        floor = (FLAT_AMONG_GROUPS if is_random and self.sizes[0] else FLAT) * self.objective.unit
        least = np.sqrt(floor + ROUNDINGS**2 * EPS * len(free) * np.abs(block.diagonal()))
        block = block / np.outer(least, least)
        if not len(free) or not dpotrf(block - np.eye(len(free)))[1]:
            return np.empty((self.sizes[1], 0))
        values, vectors = np.linalg.eigh(block)
        along = self.coefficients[self.sizes[0] + free] * least @ vectors
        is_flat = (np.abs(values) < 1) & (np.abs(values) * along**2 < NO_EVIDENCE * self.objective.unit)
        return np.eye(self.sizes[1])[:, free] @ np.linalg.qr(vectors[:, is_flat] / least[:, None])[0]

    @cached
    def root(self) -> Matrix:
        """The upper triangular root of the inverse of ``information``, with any flat direction pinned."""
        m = self.sizes[1]
        triangle, failed = dpotrf(self.information[:m, :m] + self.objective.unit * self.flat @ self.flat.T)
        if failed or not self._factor[1]:
            raise np.linalg.LinAlgError("The likelihood is not at a maximum.")
        return dtrtri(triangle)[0] if m else triangle

    @property
    def is_concave(self) -> bool:
        """Whether there is such a root."""
        with suppress(np.linalg.LinAlgError):
            return self.root is not None
        return False

    def covariance_root(self) -> Matrix:
        """A root of the covariance of the free dense coefficients, which is zero along a flat direction."""
        return self.root - self.flat @ (self.flat.T @ self.root)

    def with_constants_free(self) -> "PenalisedFit":
        """The same point, with no coefficient held."""
        return replace(self, shrinkage=self.shrinkage._replace(diagonal=self.penalty[self.sizes[0] :]))

    def redrawn(self, random: Positions, rng: np.random.Generator) -> Vector:
        """The scaled coefficients, with new draws at these places. The penalty on each is its precision."""
        out = self.coefficients.copy()
        out[random] = rng.standard_normal(len(random)) / np.sqrt(self.penalty[random])
        return self.scaled(out)

    @property
    def estimates(self) -> Vector:
        """The coefficients, with the effects on their own scale."""
        return self.scaled(self.coefficients)

    @property
    def whole_root(self) -> Matrix:
        """``covariance_root``, with a row for each of those estimates."""
        return self.scaled(self.joint_root(self.covariance_root()))

    def joint_root(self, root: Matrix) -> Matrix:
        """Some columns of that root, with rows for the spherical effects and the held coefficients."""
        m, held = self.sizes[1], len(self.coefficients) - sum(self.sizes)
        return np.vstack([-self.regression[:, :m] @ root, root, np.zeros((held, root.shape[1]))])


def ascend(start: PenalisedFit, tolerance: float = TOLERANCE) -> tuple[PenalisedFit, bool]:
    """The last fit that the steps reach, and whether it is a maximum or the limit of one."""
    evaluate, fit, last = partial(PenalisedFit.at, start.objective, start.shrinkage), start, 0 * start.step

    def step(own: PenalisedFit, _: int) -> Vector:
        """On the way to a limit the steps are equal and each divides the gain by e, so many go as one."""
        nonlocal last
        change, last = np.linalg.norm(own.step - last), own.step
        if own.gain < CREEPING and change < STEADY * np.linalg.norm(own.step):
            return own.step * (1 + np.log(own.gain / tolerance))
        return own.step

    for fit in newton_states(start, evaluate, step, lambda own: own.gain):
        if fit.gain < max(tolerance, fit.rounding**2):
            break
    is_level = fit.gain < max(STALLED, tolerance, fit.rounding**2) and fit.rounding < UNRESOLVED
    return fit, is_level and (tolerance > STALLED or fit.is_concave)
