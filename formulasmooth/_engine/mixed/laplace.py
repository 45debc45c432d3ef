"""The Laplace approximation to the deviance of a generalised linear mixed model, with its exact gradient.

As in lme4, the determinant uses the expected information, and the fixed effects maximise the whole
approximation. The gradient follows the conditional modes by implicit differentiation, with one more solve.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cholesky, solve_triangular

from formulasmooth._base.arrays import Matrix, Vector, dot
from formulasmooth._base.cached import cached
from formulasmooth._engine.mixed.descent import Candidate
from formulasmooth._engine.mixed.profiled import ROUNDING
from formulasmooth._engine.newton import newton_states
from formulasmooth._families.family import Family
from formulasmooth._families.negative_binomial import NegativeBinomial
from formulasmooth._numerics.elimination import Elimination
from formulasmooth._numerics.group_columns import BlockColumns, split
from formulasmooth._numerics.nested import penalised_products
from formulasmooth._terms.components import Layout, PrincipalAxes

MODE_TOLERANCE = 1e-7  # in conditional standard deviations; the determinant inherits an error of this size


class Mode(NamedTuple):
    """The spherical random effects u, the penalised deviance there, and Newton's next step."""

    coefficients: Vector
    deviance: float
    eta: Vector
    scores: Vector
    weights: Vector  # the expected information
    curvatures: Vector  # the observed information
    weight_slopes: Vector | None  # the derivative of the weights in eta, if it came with the curvatures
    factor: Elimination  # with the observed information
    step: Vector
    length: float


class Conditional(NamedTuple):
    """The fit at the conditional modes."""

    coefficients: Vector  # of the columns: the random effects, then the fixed
    spherical: Sequence[Matrix]  # each factor's u, of shape (levels, k)
    family: Family
    eta: Vector
    scores: Vector
    weights: Vector
    curvatures: Vector
    deviance: float  # given the random effects
    penalty: float  # what the criterion adds to minus twice the conditional log-likelihood
    fixed_triangle: Matrix  # the lower Cholesky factor of the fixed effects' working information


@dataclass(frozen=True, eq=False)
class LaplaceDeviance:
    """The extras are log(theta), if the family estimates that, and then the dense columns' coefficients."""

    layout: Layout
    columns: BlockColumns
    family: Family
    y: Vector
    weights: Vector
    offset: Vector
    points: int = 1  # Laplace's approximation is adaptive quadrature with one point

    @cached
    def random(self) -> BlockColumns:
        return BlockColumns(self.columns.groups, self.columns.dense[:, :0])

    def at(
        self, roots: Sequence[Matrix], extras: Vector, near: Candidate | None, rough: bool = False
    ) -> Candidate | None:
        family, count = self.family, self.family.extra_parameters
        if count and isinstance(family, NegativeBinomial):
            family = family.at(math.exp(extras[0]))
        components = [PrincipalAxes.of(root) for root in roots]
        scales = self.layout.scales(components)
        fixed = self.columns.dense @ extras[count:] + self.offset
        try:
            with np.errstate(all="ignore"):  # a step too far overflows, and is then halved
                mode = self._mode(family, scales, fixed, near.solution if near else None)
            return mode and self._evaluation(family, components, extras, mode, near if rough else None)
        except np.linalg.LinAlgError:
            return None

    def _state(self, family: Family, scales: Sequence[Matrix], fixed: Vector, u: Vector) -> Mode | None:
        random, shapes = self.random, self.layout.shapes
        effects = [own @ scale.T for own, scale in zip(split(u, shapes)[0], scales, strict=True)]
        eta = sum((group.times(own) for group, own in zip(random.groups, effects, strict=True)), fixed)
        score, information, deviances = family.working(self.y, eta)
        if not math.isfinite(deviance := dot(self.weights, deviances) + dot(u, u)):
            return None
        scores, weights, slopes = self.weights * score, self.weights * information, None
        curvatures = weights
        if not family.is_canonical:
            more = family.derivatives(self.y, eta)
            curvatures, slopes = -self.weights * more.score[1], self.weights * more.information[1]
        factor = penalised_products(random, curvatures).eliminate(1.0, scales)
        gradient = factor.scaled(random.sums(scores), transposed=True) - u
        step = factor.solve(gradient)
        length = math.sqrt(abs(dot(step, gradient)))
        return Mode(u, deviance, eta, scores, weights, curvatures, slopes, factor, step, length)

    def _mode(
        self, family: Family, scales: Sequence[Matrix], fixed: Vector, near: Conditional | None
    ) -> Mode | None:
        """The conditional modes. The search starts with a Newton step from the nearby fit, or at zero."""
        u = np.zeros(sum(group.size for group in self.columns.groups))
        if near:
            sums = self.random.sums(near.scores + near.curvatures * (near.eta - fixed))
            factor = penalised_products(self.random, near.curvatures).eliminate(1.0, scales)
            u = factor.solve(factor.scaled(sums, transposed=True))
        state_at = partial(self._state, family, scales, fixed)
        start = state_at(u) or state_at(0 * u)
        if start is None:
            return None
        floor = ROUNDING * math.sqrt(dot(self.weights, self.y)) * (1 + np.abs(fixed).max())
        for mode in newton_states(start, state_at, lambda mode, _: mode.step, lambda mode: mode.length):
            if mode.length < MODE_TOLERANCE + floor:
                return mode
        return None

    def _evaluation(
        self,
        family: Family,
        components: Sequence[PrincipalAxes],
        extras: Vector,
        mode: Mode,
        earlier: Candidate | None,
    ) -> Candidate:
        """The information costs most when there are many columns, so an ``earlier`` one's may be reused."""
        layout, random, x, observed = self.layout, self.random, self.columns.dense, mode.factor
        factor, weight_slopes = observed, mode.weight_slopes
        if weight_slopes is None:  # with a canonical link, the weights are the variance function
            weight_slopes = mode.weights * family.variances(self.y - mode.scores / self.weights, 1)[1]
        else:
            factor = penalised_products(random, mode.weights).eliminate(1.0, observed.scales)
        variances = factor.unit_variances(random)
        eta_gradient = variances * weight_slopes  # of the log-determinant, in each row's eta
        adjoint = observed.solve(observed.scaled(random.sums(eta_gradient), transposed=True))
        shift = random.times(observed.scaled(adjoint))
        extra_slopes = (eta_gradient - mode.curvatures * shift - 2 * mode.scores) @ x

        u, traces = split(mode.coefficients, layout.shapes)[0], factor.explained()
        slopes = []
        for trace, own, other in zip(traces, u, split(adjoint, layout.shapes)[0], strict=True):
            slopes.append(trace - own.T @ own + (own.T @ other + other.T @ own) / 2)
        if earlier:
            information, directions = earlier.information, earlier.directions
            triangle = earlier.solution.fixed_triangle * math.sqrt(2)
        else:
            information, directions, triangle = self._information(components, mode, u)
        log_determinant = factor.log_determinant()
        value = mode.deviance + log_determinant
        penalty = dot(mode.coefficients, mode.coefficients)

        count, size = family.extra_parameters, abs(value)
        if count and isinstance(family, NegativeBinomial):
            y, prior = self.y, self.weights
            size += dot(prior * y, np.abs(mode.eta))  # terms of this size cancel in the log-likelihood
            value = penalty + log_determinant - 2 * family.log_likelihood(y, mode.eta, prior, prior, math.nan)
            first, second = family.log_theta_derivatives(y, family.mean(mode.eta), prior)
            mixed = family.mixed_derivatives(y, mode.eta)[0]
            slope = dot(prior, variances * mixed.information[0] + shift * mixed.score[0]) - 2 * first
            extra_slopes = np.r_[slope, extra_slopes]
            if not earlier:
                directions = block_diag(1.0, directions)
                at = len(information) - x.shape[1]
                information = np.insert(np.insert(information, at, 0, axis=0), at, 0, axis=1)
                information[at, at] = 2 * abs(second)
        coefficients = np.concatenate([observed.scaled(mode.coefficients), extras[count:]])
        return Candidate(
            components=components,
            extras=extras,
            value=value,
            rounding=MODE_TOLERANCE * (1 + math.sqrt(len(adjoint))) + ROUNDING * size,
            slopes=layout.by_term(slopes),
            traces=layout.by_term(traces),
            extra_slopes=extra_slopes,
            directions=directions,
            fixed=x.shape[1],
            information=information,
            solution=Conditional(
                coefficients,
                u,
                family,
                mode.eta,
                mode.scores,
                mode.weights,
                mode.curvatures,
                mode.deviance - penalty,
                penalty + log_determinant,
                triangle / math.sqrt(2),
            ),
        )

    def _information(
        self, components: Sequence[PrincipalAxes], mode: Mode, u: Sequence[Matrix]
    ) -> tuple[Matrix, Matrix, Matrix]:
        """The working model's information, directions that whiten its fixed part, and that part's root."""
        x, factor = self.columns.dense, mode.factor
        weighted, linked = x * mode.curvatures[:, None], np.empty((len(mode.step), x.shape[1]))
        for j, column in enumerate(weighted.T):
            linked[:, j] = self.random.sums(column)
        linked = factor.scaled(linked, transposed=True)
        working = self.layout.working_effects(components, u, 0)
        solved, identity = factor.solve(linked), np.eye(x.shape[1])
        triangle = cholesky(2 * (x.T @ weighted - linked.T @ solved), lower=True, check_finite=False)
        directions = solve_triangular(triangle, identity, lower=True, check_finite=False).T
        across = 2 * working.T @ solved @ directions
        own = working.T @ (working - factor.solve(working))
        return np.block([[own, across], [across.T, identity]]), directions, triangle
