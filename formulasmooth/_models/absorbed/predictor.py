"""The predictor of a fit with absorbed factors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Matrix, Points, Vector
from formulasmooth._base.cached import Deferred
from formulasmooth._base.errors import listing, warn
from formulasmooth._formula import DesignRows
from formulasmooth._formula.groups import Grouping
from formulasmooth._models.absorbed.absorber import largest_first, spread
from formulasmooth._models.absorbed.smoother import AbsorbedSolution
from formulasmooth._models.absorbed.within import CodedRows
from formulasmooth._smoothing.relations import RELATION_TOLERANCE
from formulasmooth._state.combined import require_absorbed_levels, with_first_levels_zero
from formulasmooth._state.predictor import BasisPredictor

NO_ROWS = "the fit dropped all the rows of their level, which the absorbed factors fit perfectly."


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedPredictor(BasisPredictor):
    """It predicts as the model with dummies does. The coefficients are those of its other columns."""

    groupings: tuple[Grouping, ...]  # in the formula's order
    solved: AbsorbedSolution
    dispersion: float
    null_direction: Deferred[tuple[Vector, Vector] | None]  # as ``AbsorbedSmoother`` gives it

    def points(self, rows: DesignRows) -> Points:
        require_absorbed_levels(rows)
        codes = [rows.codes(grouping) for grouping in largest_first(rows.design.absorbed)]
        if (lost := self.solved.without_effect(codes)).any():
            warn(f"The fit is NaN in rows {listing(rows.index[lost])}: {NO_ROWS}")
        return CodedRows(rows, self.solved.centre)

    def at(self, points: Points, variance: bool | Matrix = False) -> tuple[Vector, Vector]:
        values, unit = self.solved.at(points, bool(variance))
        return values, self.dispersion * unit

    def undetermined(self, at: Points) -> Mask:
        """Whether each point joins levels that no rows link, or breaks a relation among the columns."""
        if self.null_direction.value is None:
            return np.zeros(len(at), dtype=bool)
        (effects, coefficients), block, p = self.null_direction.value, at[:], len(self.estimates)
        moved = spread(effects, self.solved.sizes, list(block[:, p:].T.astype(np.intp)))
        return np.abs(moved + block[:, :p] @ coefficients) > RELATION_TOLERANCE

    def _by_factor(self) -> dict[str, pd.Series]:
        """The effects of each factor's levels that have rows, before they are made identifiable."""
        solved, order = self.solved, largest_first(self.groupings)
        parts = zip(order, np.split(solved.effects, np.cumsum(solved.sizes)[:-1]), solved.used, strict=True)
        return {
            grouping.name: pd.Series(own, pd.Index(grouping.levels, name=grouping.name), name="effect")[used]
            for grouping, own, used in parts
        }

    def table_rows(self) -> dict[str, str | float]:
        used = dict(zip(largest_first(self.groupings), self.solved.used, strict=True))
        return {f"Absorbed {each.name}": f"{int(used[each].sum()):,} levels" for each in self.groupings}

    def absorbed_effects(self) -> dict[str, pd.Series]:
        found = self._by_factor()
        ordered = {grouping.name: found[grouping.name] for grouping in self.groupings}
        return with_first_levels_zero(ordered, -float(self.solved.centre @ self.estimates))
