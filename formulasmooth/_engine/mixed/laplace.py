"""The Laplace approximation to the deviance of a generalised linear mixed model, with its exact gradient.

The coefficients of all the linear predictors maximise the whole approximation. The gradient follows the
conditional modes by implicit differentiation, with one more solve.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular
from scipy.special import expit

from formulasmooth._base import Matrix, Vector, are_whole, cached, dot
from formulasmooth._engine.maximum import FLAT, LONGEST_STEP, NO_EVIDENCE, damped_factor, newton_states
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.profiled import ROUNDING
from formulasmooth._engine.objective import ResponseRows
from formulasmooth._families import Density, Family
from formulasmooth._numerics import BlockColumns, Elimination, GroupColumns, by_factor, products_of, split
from formulasmooth._terms import Layout, PrincipalAxes

MODE_TOLERANCE = 1e-7  # in conditional standard deviations; the determinant inherits an error of this size


class Mode(NamedTuple):
    """The spherical random effects u, the penalised deviance there, and Newton's next step."""

    coefficients: Vector
    deviance: float
    eta: list[Vector]
    density: Density
    factor: Elimination  # with the observed information
    step: Vector
    length: float


class Conditional(NamedTuple):
    """The fit at the conditional modes."""

    coefficients: Vector  # of the columns: the random effects, then the fixed
    spherical: Sequence[Matrix]  # each factor's u, of shape (levels, k)
    eta: list[Vector]
    density: Density
    weights: Vector  # the information in the determinant
    weight_slopes: Matrix  # its derivatives in the linear predictors, of shape (K, n)
    penalty: float  # what the criterion adds to minus twice the conditional log-likelihood
    fixed_triangle: Matrix  # the lower Cholesky factor of the fixed effects' working information


@dataclass(frozen=True, eq=False)
class LaplaceDeviance:
    """The extras are the dense coefficients of the rows.

    The determinant has the observed information, as in glmmTMB. For the ``lme4`` families it has the expected
    information, and any log(theta) is the first extra, which the covariance takes as known.
    """

    layout: Layout
    rows: ResponseRows
    lme4: Family | None = None
    points: int = 1  # Laplace's approximation is adaptive quadrature with one point

    @property
    def random(self) -> BlockColumns:
        return cast(BlockColumns, self.rows.groups)

    @cached
    def columns(self) -> BlockColumns:
        """Those of the first linear predictor."""
        return BlockColumns(self.random.groups, self.rows.linear[0].x)

    @property
    def unit(self) -> float:
        """That of the first linear predictor."""
        return self.rows.linear[0].unit

    @cached
    def _prior(self) -> Vector:
        return np.ones(len(self.rows.y)) if self.rows.weights is None else self.rows.weights

    @cached
    def _cancelled(self) -> float:
        """The size of the terms that cancel in a log-likelihood of counts."""
        y = np.abs(self.rows.y)
        return dot(self._prior * y, np.log1p(y)) if self.unit == 1 and are_whole(y) else 0.0

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        components = [PrincipalAxes.of(root) for root in roots]
        scales, fixed = self.layout.scales(components), self.rows.predictors(extras)
        try:
            with np.errstate(all="ignore"):  # a step too far overflows, and is then halved
                mode = self._mode(scales, fixed, near.solution if near else None)
            return mode and self._evaluation(components, extras, mode, near if rough else None)
        except np.linalg.LinAlgError:
            return None

    def _state(self, scales: Sequence[Matrix], fixed: Sequence[Vector], u: Vector) -> Mode | None:
        random = self.random
        effects = split(by_factor(scales, random.shapes, u), random.shapes)[0]
        eta = [sum(map(GroupColumns.times, random.groups, effects), fixed[0]), *fixed[1:]]
        own = self.rows.density(eta)
        if not math.isfinite(deviance := dot(u, u) - 2 * own.log.sum()):
            return None
        factor, exact = damped_factor(products_of(random, own.information[0, 0]), self.layout, scales)
        gradient = factor.scaled(random.sums(own.score[0]), transposed=True) - u
        step = factor.solve(gradient)
        length = math.sqrt(abs(dot(step, gradient))) if exact else np.inf
        return Mode(u, deviance, eta, own, factor, step, length)

    def _mode(
        self, scales: Sequence[Matrix], fixed: Sequence[Vector], near: Conditional | None
    ) -> Mode | None:
        """The conditional modes. The search starts with a Newton step from the nearby fit, or at zero."""
        u = np.zeros(self.random.shape[1])
        if near:
            information, changes = near.density.information[0], map(np.subtract, near.eta, fixed)
            sums = self.random.sums(sum(map(np.multiply, information, changes), near.density.score[0]))
            factor = damped_factor(products_of(self.random, information[0]), self.layout, scales)[0]
            u = factor.solve(factor.scaled(sums, transposed=True))
        state_at = partial(self._state, scales, fixed)
        start = state_at(u) or state_at(0 * u)
        if start is None:
            return None
        size = math.sqrt(self._cancelled + np.abs(start.density.information[0, 0]).sum())
        floor = ROUNDING * size * (self.unit + np.abs(fixed[0]).max())
        for mode in newton_states(start, state_at, lambda mode, _: mode.step, lambda mode: mode.length):
            if mode.length < MODE_TOLERANCE + floor:
                return mode
        return None

    def _weights(self, mode: Mode) -> tuple[Vector, Matrix]:
        """The information in the determinant, and its derivative in each linear predictor."""
        family, y, prior, (eta, *others) = self.lme4, self.rows.y, self._prior, mode.eta
        observed = mode.density.information[0, 0]
        if family is None:
            return observed, self.rows.information_slopes(mode.eta, 0)[0]
        if others:  # the negative binomial's, with the log link
            share, rest = expit(eta - others[0]), expit(others[0] - eta)
            weights = prior * np.exp(others[0]) * share
            return weights, weights * np.array([rest, share])
        if family.is_canonical:  # the weights are then the variance function
            return observed, observed * family.variances(y - mode.density.score / prior, 1)[1]
        weights, slopes = prior * np.array(family.derivatives(y, eta).information[:2])
        return weights, slopes[None]

    def _evaluation(
        self, components: Sequence[PrincipalAxes], extras: Vector, mode: Mode, earlier: Candidate | None
    ) -> Candidate:
        """The information costs most when there are many columns, so an ``earlier`` one's may be reused."""
        layout, random, own, observed = self.layout, self.random, mode.density, mode.factor
        factor, (weights, weight_slopes) = observed, self._weights(mode)
        if self.lme4 and not self.lme4.is_canonical:
            factor = products_of(random, weights).eliminate(1.0, observed.scales)

        in_eta = factor.unit_variances(random) * weight_slopes  # the log-determinant's derivatives
        adjoint = observed.solve(observed.scaled(random.sums(in_eta[0]), transposed=True))
        shift = random.times(observed.scaled(adjoint))
        extra_slopes = self.rows.totals(in_eta - own.information[0] * shift - 2 * own.score)
        u, traces = split(mode.coefficients, layout.shapes)[0], factor.explained()
        slopes = []
        for trace, effects, other in zip(traces, u, split(adjoint, layout.shapes)[0], strict=True):
            slopes.append(trace - effects.T @ effects + (effects.T @ other + other.T @ effects) / 2)

        held = self.lme4.extra_parameters if self.lme4 else 0
        if earlier:
            information, directions = earlier.information, earlier.directions
            triangle = earlier.solution.fixed_triangle
        else:
            information, directions, triangle = self._information(components, mode, extras, extra_slopes)
        value = mode.deviance + factor.log_determinant()
        coefficients = np.concatenate([observed.scaled(mode.coefficients), extras[held:]])
        penalty = value + 2 * own.log.sum()
        return Candidate(
            components=components,
            extras=extras,
            value=value,
            rounding=MODE_TOLERANCE * (1 + math.sqrt(len(adjoint)))
            + ROUNDING * (abs(value) + self._cancelled),
            slopes=layout.by_term(slopes),
            traces=layout.by_term(traces),
            extra_slopes=extra_slopes,
            directions=directions,
            fixed=directions.shape[1] - held,
            information=information,
            solution=Conditional(coefficients, u, mode.eta, own, weights, weight_slopes, penalty, triangle),
        )

    def _information(
        self, components: Sequence[PrincipalAxes], mode: Mode, extras: Vector, slopes: Vector
    ) -> tuple[Matrix, Matrix, Matrix]:
        """The working model's information, directions that whiten its fixed part, and that part's root."""
        held = self.lme4.extra_parameters if self.lme4 else 0
        factor, (dense, link) = mode.factor, self.rows.dense_information(mode.density.information)
        solved = factor.solve(link := factor.scaled(link, transposed=True))
        reduced, triangle = dense - link.T @ solved, np.empty((0, 0))
        if self.lme4:
            triangle = cholesky(reduced[held:, held:], lower=True, check_finite=False)
            whitening = solve_triangular(triangle, np.eye(len(triangle)), lower=True, check_finite=False).T
            directions = block_diag(np.eye(held), whitening / math.sqrt(2))
        else:  # a direction in which the likelihood has reached its limit is no coordinate
            curvatures, axes = np.linalg.eigh(2 * reduced)
            curvatures = np.maximum(np.abs(curvatures), np.abs(slopes @ axes) / LONGEST_STEP)
            unit = min(self._prior.mean(), 1)
            kept = (curvatures > FLAT * unit) | (curvatures * (extras @ axes) ** 2 > NO_EVIDENCE * unit)
            directions = axes[:, kept] / np.sqrt(curvatures[kept])
        own = np.diag(np.r_[2 * np.abs(dense.diagonal()[:held]), np.ones(directions.shape[1] - held)])
        working = self.layout.working_effects(components, split(mode.coefficients, self.layout.shapes)[0], 0)
        across = 2 * working.T @ solved @ directions
        across[:, :held] = 0
        variances = working.T @ (working - factor.solve(working))
        return np.block([[variances, across], [across.T, own]]), directions, triangle
