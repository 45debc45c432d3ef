"""The predictor of a mixed model, and of a fit whose smooths stand beside random terms or absorbed factors.

The points, coefficients and covariance of each are the population's, so the tools see the fixed effects.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Deferred, Mask, Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._base.errors import Error, Undefined, listing, warn
from formulasmooth._engine.mixed.uncertainty import Satterthwaite, Variances, pooled_df
from formulasmooth._formula import Design, DesignRows, Grouping
from formulasmooth._numerics import BlockColumns, CrossProducts, Elimination, each_block, gram_triangle
from formulasmooth._numerics.group_columns import DENSE_COPIES
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.fit import FitState
from formulasmooth._state.predictor import Predictor, SlopeRule
from formulasmooth._terms import BasisPoints, CombinedBasis, MixedBasis, PrincipalAxes
from formulasmooth._terms.grouped import LevelEffects, level_effects

PINNED = 1e-6  # of an effect's scale; the data determine a combination that a pinned level moves by less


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


@dataclass(frozen=True, eq=False, kw_only=True)
class CombinedPredictor(MixedPredictor):
    """Its coefficients include the effects of any eliminated smooths, and those of ``dense`` do not.

    The absorbed effects are in every prediction at rows that have their levels.
    """

    basis: CombinedBasis
    dense: AdditivePredictor
    groupings: tuple[Grouping, ...]  # the absorbed factors
    used: Mask  # whether each effect's level has a row

    @cached
    def root(self) -> Matrix:
        """With eliminated smooths it has a column for each of their levels, and so is made only on demand."""
        if not self.basis.smooths:
            return self.dense.root
        p, effects = len(self.dense.estimates), np.r_[tuple(map(self.basis.span, self.basis.of_smooths))]
        places = np.zeros(len(self.effects), dtype=np.intp)
        places[effects] = p + np.arange(len(effects))
        return self.joint_root(effects)[self.basis.spliced(np.arange(p), places)]

    def joint_root(self, effects: Positions) -> Matrix:
        """A root of the covariance of the dense coefficients and then of some effects."""
        count, what = len(self.dense_effect_root), f"The covariance of {len(effects):,} random effects"
        require_memory(DENSE_COPIES * count * len(effects), what, "Use tidy() or predict() for their errors.")
        units, dense = np.zeros((count, len(effects))), self.dense.root
        units[effects, np.arange(len(effects))] = 1
        own = gram_triangle(self.variances.dispersion * self.elimination.coefficients(units)[effects]).T
        return np.block([[dense, np.zeros((len(dense), len(own)))], [self.dense_effect_root[effects], own]])

    def columns(self, rows: DesignRows) -> BlockColumns:
        """The grouped columns, and the dense ones along their axes."""
        return self.basis.columns(rows, self.dense.points(rows))

    def probe(self, rows: DesignRows) -> list[Matrix]:
        return [*self.dense.probe(rows), self.grouped_part(self.basis.groups(rows))]

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        """It has all the effects that the rows have levels for, and is NaN where those are not known."""
        rows = cast(BasisPoints, points).parametric
        groups, dense = self.basis.groups(rows), self.dense.points(rows)
        values = self.dense.at(dense)[0] + self.grouped_part(groups) + self._unknown(rows)
        if isinstance(variance, np.ndarray):
            return values, super().at(points, variance)[1]
        return values, self.error_variances(dense, groups) + 0 * values if variance else np.empty(0)

    def _groups(self, rows: DesignRows, random: bool) -> BlockColumns:
        """The grouped columns. Without ``random``, those of the random terms are zero."""
        absorbed = {own.key: rows.codes(own) for own in rows.design.absorbed if own.key in rows.grouped}
        return self.basis.groups(rows if random else replace(rows, grouped=absorbed))

    def linear_predictors(self, rows: DesignRows, random: bool = False) -> list[Vector]:
        first, *others = self.dense.linear_predictors(rows)
        return [first + self.grouped_part(self._groups(rows, random)) + self._unknown(rows), *others]

    def variances_of(self, rows: DesignRows, slopes: Matrix, root: Matrix | None, random: bool) -> Vector:
        if root is not None:
            return super().variances_of(rows, slopes, root, random=False)
        gradient = self.dense.gradients(self.dense.points(rows)[:], slopes)
        return self.error_variances(gradient, self._groups(rows, random), slopes[0])

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        if self.places and design.absorbed:
            remedy = "Use fs.slopes, or write the absorbed factors as terms."
            raise Error(f"This family's slope in each row needs a column for each level. {remedy}")
        return AdditivePredictor.slope_rule(self, design, derivative, of_mean)

    @cached
    def null_direction(self) -> Vector:
        """A random change in the absorbed effects that changes the fit at no row."""
        layout = self.basis.layout
        pinned, scales = np.zeros(len(self.dense_effect_root)), layout.scales(self.components)
        for factor in layout.absorbed:
            own = self.basis.span(factor)
            pinned[own] = cast(Vector, layout.penalty)[own] / scales[factor].item() ** 2
        return self.elimination.coefficients(pinned * np.random.default_rng(0).uniform(1, 2, len(pinned)))

    def _unknown(self, rows: DesignRows) -> Vector | float:
        """NaN in the rows whose absorbed effects have no estimate, and zero in the others."""
        if not self.groupings or self.groupings[0].key not in rows.grouped:
            return 0.0
        require_absorbed_levels(rows)
        if (lost := np.abs(self._groups(rows, False).times(self.null_direction)) > PINNED).any():
            warn(
                f"The fit is NaN in rows {listing(rows.index[lost])}: no rows of the fit link their levels "
                "of the absorbed factors, or all the rows of a level were fitted perfectly and dropped."
            )
        return np.where(lost, np.nan, 0.0)

    def absorbed_effects(self) -> dict[str, pd.Series]:
        found = {}
        for own, factor in zip(self.groupings, self.basis.layout.absorbed, strict=True):
            effects = pd.Series(self.effects[self.basis.span(factor)], pd.Index(own.levels, name=own.name))
            found[own.name] = effects.rename("effect")[self.used[self.basis.span(factor)]]
        return with_first_levels_zero(found) if found else {}

    def table_rows(self) -> dict[str, str | float]:
        effects = self.absorbed_effects().items()
        return super().table_rows() | {f"Absorbed {name}": f"{len(own):,} levels" for name, own in effects}


def require_absorbed_levels(rows: DesignRows) -> None:
    """Refuse rows with a level of an absorbed factor that the fit did not have."""
    for grouping in rows.design.absorbed:
        if (new := rows.codes(grouping) < 0).any():
            raise Error(
                f"{grouping.name} has a new level in rows {listing(rows.index[new])}, and an "
                "absorbed factor has an effect only for the levels of the fit. Correct or drop those "
                "rows. To predict for new groups, use fs.lmer or fs.glmer."
            )


def with_first_levels_zero(effects: dict[str, pd.Series], constant: float = 0.0) -> dict[str, pd.Series]:
    """The same sums of effects plus a constant, with every first level but the first factor's at zero."""
    first, *others = effects
    constant += sum(effects[name].iloc[0] for name in others)
    from_zero = {name: effects[name] - effects[name].iloc[0] for name in others}
    return {first: effects[first] + constant} | from_zero
