"""The state of a mixed model.

Its smoother, points and coefficients are the population's, so the tools that work on coefficients see the
fixed effects. Its rows include the random effects.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, cast

import numpy as np
from scipy.linalg import solve_triangular

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._base.cached import cached
from formulasmooth._formula.groups import RandomTerm
from formulasmooth._likelihood.sampling import draw
from formulasmooth._models.mixed.basis import MixedBasis
from formulasmooth._models.mixed.components import PrincipalAxes
from formulasmooth._models.mixed.descent import Candidate, blas_threads
from formulasmooth._models.mixed.effects import LevelEffects, level_effects
from formulasmooth._models.mixed.laplace import LaplaceDeviance
from formulasmooth._models.mixed.profiled import ProfiledDeviance
from formulasmooth._models.mixed.smoothers import PopulationSmoother
from formulasmooth._models.mixed.uncertainty import Curvature, pooled_df
from formulasmooth._numerics.group_columns import split
from formulasmooth._numerics.qr import triangle_of
from formulasmooth._state.fit import Method
from formulasmooth._state.regression import RegressionState, Variance
from formulasmooth._state.source import in_place


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedState(RegressionState):
    """A criterion at its minimum. ``misfit`` is minus twice the log-likelihood, or the REML criterion."""

    smoother: PopulationSmoother
    basis: MixedBasis
    criterion: ProfiledDeviance | LaplaceDeviance
    optimum: Candidate
    misfit: float

    @property
    def reml(self) -> bool:
        return isinstance(self.criterion, ProfiledDeviance) and self.criterion.reml

    @property
    def quadrature(self) -> int:
        """The points along each effect. One is Laplace's approximation, which is exact for a linear model."""
        return self.criterion.points if isinstance(self.criterion, LaplaceDeviance) else 1

    @property
    def components(self) -> list[PrincipalAxes]:
        return [component.snapped() for component in self.optimum.components]

    @property
    def parameters(self) -> int:
        """The number of fixed effects and of variance parameters. lme4: ``npar``."""
        return self.smoother.root.shape[1] + self.optimum.spans[-1].stop + self.family.extra_parameters

    @cached
    def df_residual(self) -> float:
        return self.n - self.parameters

    @cached
    def dispersion(self) -> float:
        return self.optimum.solution.dispersion if self.likelihood.least_squares else 1.0

    @cached
    def log_likelihood(self) -> float:
        return -self.misfit / 2

    def choices(self) -> dict[str, Any]:
        roots = [own.root for own in self.optimum.components]
        return {"variances": (roots, self.optimum.extras), "quadrature": self.quadrature}

    def information(self, cost: float) -> float:
        return self.misfit + cost * self.parameters

    @cached
    def curvature(self) -> Curvature:
        with blas_threads(self.criterion):
            return Curvature.of(self.criterion, self.optimum)

    def covariance_root(self, variance: Variance) -> Matrix:
        if variance == "robust":
            self.require("robust covariance")
        if self.likelihood.least_squares or not self.optimum.fixed:
            return self.sigma * self.smoother.root
        return self.basis.fixed.matrix @ triangle_of(self.curvature.fixed_root.T.copy()).T

    def variance_df(self, variances: Callable[[Candidate], Vector]) -> Vector | float:
        """The df of variances that depend on the estimated components. A generalised model takes z."""
        if not self.likelihood.least_squares:
            return math.inf
        return self.curvature.satterthwaite(variances, cast(ProfiledDeviance, self.criterion).df)

    def combination_df(self, matrix: Matrix) -> Vector:
        rotated = (matrix[:, : len(self.basis.fixed.shift)] @ self.basis.fixed.back).T
        return np.zeros(len(matrix)) + self.variance_df(lambda at: fixed_variances(at, rotated))

    def hypothesis_df(self, matrix: Matrix) -> float:
        if not self.likelihood.least_squares:
            return self.df_residual
        axes = np.linalg.svd(matrix @ self.basis.fixed.back @ self._orthonormal_root, full_matrices=False)[0]
        return pooled_df(self.combination_df(axes.T @ matrix))

    @property
    def _orthonormal_root(self) -> Matrix:
        return np.linalg.inv(self.optimum.solution.fixed_triangle).T

    def term_roots(self, components: Sequence[PrincipalAxes] | None = None) -> list[Matrix]:
        """A root of each term's covariance, for its standardised columns and at dispersion 1."""
        places = self.basis.layout.terms
        return [at.unit * own.root for at, own in zip(places, components or self.components, strict=True)]

    def draw_responses(self, rng: np.random.Generator, count: int) -> Matrix:
        """As in lme4, each draw has new random effects."""
        groups, offset = self.smoother.groups, self.frame.rows.offset
        columns = groups.points
        fixed = columns.dense @ split(groups.estimates, columns.shapes)[1]
        eta = np.tile(fixed if offset is None else fixed + offset, (count, 1))
        for own in eta:
            for group, scale in zip(columns.groups, groups.scales, strict=True):
                own += group.times(self.sigma * rng.normal(size=(group.levels, group.width)) @ scale.T)
        return draw(self.family, rng, self.family.mean(eta), self.rows.weights, self.dispersion)

    def level_effects(self, se: bool) -> dict[str, LevelEffects]:
        """The conditional modes of each grouping factor, with their standard deviations if asked."""
        return level_effects(self.basis, self.smoother.groups, self.sigma if se else None)

    @property
    def conditional(self) -> RegressionState:
        """The fit as a smoother that includes the random effects."""
        method = Method(basis=self.basis.columns)
        return RegressionState(source=self.source, method=method, smoother=self.smoother.groups, y=self.y)

    def group_means(self, new: Any, term: RandomTerm) -> Vector:
        """The means at new rows, with the effects of one grouping factor and of those it is nested in."""
        rows, estimates = self.design.evaluate(new), self.smoother.groups.estimates.copy()
        codes = self.frame.rows.codes(term)
        firsts, effects = (
            np.unique(codes, return_index=True)[1],
            split(estimates, self.basis.layout.shapes)[0],
        )
        for group, own in zip(self.criterion.columns.groups, effects, strict=True):
            own *= (group.codes[firsts][codes] == group.codes).all()
        eta = self.basis.columns(rows).times(estimates)
        return in_place(rows, self.family.mean(eta if rows.offset is None else eta + rows.offset))

    def covariances(self) -> list[Matrix]:
        """Each term's covariance, in the units of the data."""
        roots = (to.back @ root for to, root in zip(self.basis.rotations, self.term_roots(), strict=True))
        return [self.dispersion * root @ root.T for root in roots]

    def table_rows(self) -> dict[str, str | float]:
        terms, out = self.basis.terms, dict[str, str | float]()
        for term, own in zip(terms, self.covariances(), strict=True):
            for name, variance in zip(term.column_names, own.diagonal().tolist(), strict=True):
                out[f"SD of {name} in {term.group}"] = math.sqrt(variance)
        if self.likelihood.least_squares:
            out["Residual SD"] = self.sigma
        return out | {f"Levels of {term.group}": str(len(term.grouping)) for term in terms}

    def own_plots(self) -> dict[str, Callable[..., Any]]:
        from formulasmooth._plots import random_effects, rows  # matplotlib is slow to import

        def with_groups(plot: Callable[..., Any]) -> Callable[..., Any]:
            return wraps(plot)(lambda state, ax, **options: plot(state.conditional, ax, **options))

        return {
            "random_effects": random_effects.plot_caterpillar,
            "groups": random_effects.plot_groups,
            "weights": with_groups(rows.plot_weights),
            "matrix": with_groups(rows.plot_matrix),
        }


def fixed_variances(at: Candidate, combinations: Matrix) -> Vector:
    """In a linear model, the variance of each column's combination of the orthonormal fixed effects."""
    whitened = solve_triangular(at.solution.fixed_triangle, combinations, lower=True, check_finite=False)
    return at.solution.dispersion * np.square(whitened).sum(axis=0)
