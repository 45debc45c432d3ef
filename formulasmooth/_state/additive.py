"""The predictor of an additive model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from formulasmooth._base.arrays import Matrix
from formulasmooth._families.links import Link
from formulasmooth._formula import Design, DesignRows
from formulasmooth._state.additive_slopes import SlopePoints, basis_rates, slope_variable
from formulasmooth._state.predictor import BasisPredictor, SlopeRule
from formulasmooth._state.regression import RegressionState
from formulasmooth._terms.additive import BasisPoints, PenalisedTerm


@dataclass(frozen=True, eq=False, kw_only=True)
class AdditivePredictor(BasisPredictor):
    """The columns of the smooth terms follow those of the model matrix."""

    terms: Sequence[PenalisedTerm]
    link: Link

    def points(self, rows: DesignRows) -> BasisPoints:
        return BasisPoints.at(rows, self.terms)

    def basis_rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Callable[[Any], Matrix]:
        return basis_rates(self.points(rows), rates)

    def slope_rule(self, design: Design, derivative: int | str, of_mean: bool) -> SlopeRule:
        link = self.link if of_mean and not self.link.additive else None
        return SlopeRule(
            partial(SlopePoints, self, slope_variable(design, derivative), link), None, SlopePoints.values
        )


def terms_of(state: RegressionState) -> Sequence[PenalisedTerm]:
    """The smooth terms of an additive model."""
    return cast(AdditivePredictor, state.predictor).terms
