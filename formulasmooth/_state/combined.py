"""The predictor of a fit whose smooths stand beside random terms or absorbed factors."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Matrix, Points, Positions, Vector, cached, require_memory
from formulasmooth._base.errors import Error, listing, warn
from formulasmooth._formula import Design, DesignRows, Grouping
from formulasmooth._numerics import BlockColumns, gram_triangle
from formulasmooth._numerics.group_columns import DENSE_COPIES
from formulasmooth._state.additive import AdditivePredictor
from formulasmooth._state.mixed import MixedPredictor
from formulasmooth._state.predictor import SlopeRule
from formulasmooth._terms.additive import BasisPoints
from formulasmooth._terms.combined import CombinedBasis

PINNED = 1e-6  # of an effect's scale; the data determine a combination that a pinned level moves by less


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
            raise Error(
                "This family's slope in each row needs a column for each level. Use fs.slopes, or write the "
                "absorbed factors as terms."
            )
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
