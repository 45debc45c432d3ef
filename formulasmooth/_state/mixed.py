"""The predictor of a mixed model.

Its points, coefficients and covariance are the population's, so the tools see the fixed effects.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from formulasmooth._base import Deferred, Error, Matrix, Points, Undefined, Vector, cached, listing
from formulasmooth._engine.mixed.uncertainty import Satterthwaite, Variances, pooled_df
from formulasmooth._formula import Design, DesignRows
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, each_block
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.fit import FitState
from formulasmooth._state.predictor import Predictor, SlopeRule
from formulasmooth._terms.components import PrincipalAxes
from formulasmooth._terms.grouped import LevelEffects, MixedBasis, level_effects


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedPredictor(AdditivePredictor):
    """The fixed effects, the variance components, and the conditional modes of the random effects."""

    basis: MixedBasis
    effects: Vector  # of every random column, and then of the orthonormal fixed ones
    variances: Variances
    products: Deferred[CrossProducts]  # of those columns, under the working weights
    satterthwaite: Deferred[Satterthwaite] | None  # a generalised model takes z, and has none
    # If the products are of the random columns alone, the effects' rows of the root of the covariance.
    effect_root: Deferred[Matrix] | None = None

    @property
    def is_linear(self) -> bool:
        return self.satterthwaite is not None

    @property
    def components(self) -> list[PrincipalAxes]:
        return [component.snapped() for component in self.variances.components]

    @cached
    def elimination(self) -> Elimination:
        """The factor of the penalised least squares problem."""
        layout = self.basis.layout
        return self.products.value.eliminate(layout.penalty, layout.scales(self.components))

    def points(self, rows: DesignRows) -> Any:
        """A linear model has no smooths, and no coefficients for the columns of its dispersion."""
        return rows if self.is_linear else super().points(rows)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Any:
        return None if self.is_linear else super().basis_rates(rows, rates)

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [*super().probe(rows), self.basis.columns(rows, self.points(rows)).times(self.effects)]

    @property
    def dense_effect_root(self) -> Matrix:
        """The effects' rows beside the root of the dense coefficients' covariance."""
        return cast(Deferred[Matrix], self.effect_root).value

    def grouped_part(self, groups: BlockColumns) -> Vector:
        """The part of the linear predictor that these columns give."""
        return groups.times(self.effects[: groups.shape[1]])

    def linear_predictors(self, rows: DesignRows, random: bool = False) -> list[Vector]:
        first, *others = super().linear_predictors(rows)
        return [first + self.grouped_part(self.basis.groups(rows)) if random else first, *others]

    def error_variances(self, gradient: Points, groups: BlockColumns, slope: Any = 1.0) -> Vector:
        """Those of sums with this gradient in the dense coefficients, and these columns times a slope.

        The error in a group's effects is partly that in the coefficients, and partly their own.
        """
        columns, slope = groups.sparse(), np.broadcast_to(slope, len(groups))
        root, effect_root = self.covariance.value, self.dense_effect_root

        def of_block(at: slice) -> Vector:
            return np.square(gradient[at] @ root + slope[at, None] * (columns[at] @ effect_root)).sum(axis=1)

        own = self.variances.dispersion * slope**2 * self.elimination.unit_variances(groups)
        return np.concatenate([np.empty(0), *each_block(of_block, gradient.shape)]) + own

    def variances_of(self, rows: DesignRows, slopes: Matrix, root: Matrix | None, random: bool) -> Vector:
        if not random:
            return super().variances_of(rows, slopes, root, random=False)
        gradient = self.gradients(self.points(rows)[:], slopes)
        return self.error_variances(gradient, self.basis.groups(rows), slopes[0])

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        return (AdditivePredictor if self.places else Predictor).slope_rule(self, design, derivative, of_mean)

    def variance_df(self, variances: Callable[[Variances], Vector]) -> Vector | float:
        """The df of variances that depend on the estimated components."""
        return self.satterthwaite.value.df(variances) if self.satterthwaite else math.inf

    def combination_df(self, matrix: Matrix) -> Vector:
        if not self.is_linear:
            return super().combination_df(matrix)
        rotated = (matrix @ self.basis.fixed.back).T
        return np.zeros(len(matrix)) + self.variance_df(lambda at: at.of_fixed(rotated))

    def hypothesis_df(self, matrix: Matrix) -> float:
        if not self.is_linear:
            return math.inf
        root = self.basis.fixed.back @ np.linalg.inv(self.variances.fixed_triangle).T
        axes = np.linalg.svd(matrix @ root, full_matrices=False)[0]
        return pooled_df(self.combination_df(axes.T @ matrix))

    def term_roots(self, components: Sequence[PrincipalAxes] | None = None) -> list[Matrix]:
        """A root of each term's covariance, for its standardised columns and at dispersion 1."""
        places = self.basis.layout.terms
        return [at.unit * own.root for at, own in zip(places, components or self.components, strict=True)]

    def unseen_variances(
        self, rows: DesignRows, random: bool, components: Sequence[PrincipalAxes] | None = None
    ) -> Vector:
        """At dispersion 1, that of each row's random terms with a new level or, unless ``random``, of all."""
        out = np.zeros(len(rows))
        for j, (term, root) in enumerate(zip(self.basis.terms, self.term_roots(components), strict=True)):
            unseen = rows.codes(term) < 0 if random else True
            out += unseen * np.square(self.basis.term_columns(j, rows) @ root).sum(axis=1)
        return out

    def covariances(self) -> list[Matrix]:
        """Each term's covariance, in the units of the data."""
        roots = (to.back @ root for to, root in zip(self.basis.rotations, self.term_roots(), strict=True))
        return [self.variances.dispersion * root @ root.T for root in roots]

    def level_effects(self, se: bool) -> dict[str, LevelEffects]:
        """The conditional modes of each grouping factor, with their standard deviations if asked."""
        if not se:
            return level_effects(self.basis, self.effects, None)
        # As in lme4, the deviations take the fixed effects as known.
        fixed = self.basis.fixed.matrix.shape[1] if self.effect_root is None else 0
        blocks = self.elimination.without_last(fixed).inverse_blocks()
        sigma = math.sqrt(self.variances.dispersion)
        scales = (sigma * each for each in self.basis.layout.scales(self.components))
        return level_effects(self.basis, self.effects, list(zip(scales, blocks, strict=True)))

    def table_rows(self) -> dict[str, str | float]:
        terms, out = self.basis.terms, dict[str, str | float]()
        for term, own in zip(terms, self.covariances(), strict=True):
            for name, variance in zip(term.column_names, own.diagonal().tolist(), strict=True):
                out[f"SD of {name} in {term.group}"] = math.sqrt(variance)
        if self.is_linear and not len(self.variances.log_sd):
            out["Residual SD"] = math.sqrt(self.variances.dispersion)
        return out | {f"Levels of {term.group}": str(len(term.grouping)) for term in terms}


def predictor_of(state: FitState) -> MixedPredictor:
    """The predictor of a fit's random terms. A classifier's is that of its log odds."""
    if not (state.design.random or isinstance(state.predictor, MixedPredictor) and state.predictor.is_linear):
        raise Undefined(f"{state.call} has no random term, such as (1 | g).")
    return cast(MixedPredictor, getattr(state.predictor, "mixed", state.predictor))


def require_seen(state: FitState, rows: DesignRows) -> None:
    """Refuse rows of a group that the fit did not have."""
    for term in state.design.random:
        if (unseen := rows.codes(term) < 0).any():
            raise Error(
                f"Rows {listing(rows.index[unseen])} have a level of {term.group} that the fit did not have; "
                f"its levels are {listing(term.levels)}. To predict new groups by the population's mean, use "
                "predict(new_levels=True), or random=False."
            )
