"""The state of a fit with absorbed factors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Points, Positions, dot
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error, listing, warn
from formulasmooth._formula import DesignRows
from formulasmooth._models.absorbed.absorber import Absorber, largest_first
from formulasmooth._models.absorbed.marginal import OnEffects
from formulasmooth._models.absorbed.smoother import AbsorbedSmoother
from formulasmooth._models.absorbed.within import CodedRows
from formulasmooth._numerics.group_columns import is_nested
from formulasmooth._report.summary import quartiles
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._state.fit import Method
from formulasmooth._state.regression import PERFECT, RegressionState

AS_DUMMIES = "Write the factors as terms, as in 'y ~ x + factor(g)', in place of absorbing them."
LACKS = {
    "simultaneous interval": f"It would have to hold for the effect of every level. {AS_DUMMIES}",
    "covariance of its predictions": (
        f"The absorbed effects have no rows in it. For intervals, use predict(robust=True). {AS_DUMMIES}"
    ),
    "specification tests": f"They need a column for each level. {AS_DUMMIES}",
    "statsmodels form": f"statsmodels needs a column for each level. {AS_DUMMIES}",
}
NO_LEVERAGE = (
    "Hat values are left out, as they need a dense matrix of all the levels outside the largest factor. "
    "Ask for fit.hatvalues to have them computed."
)


def method_of(absorber: Absorber) -> Method:
    """What the shared code must know of a fit with these factors."""
    return Method(
        unpenalised=True,
        no_data="the fit dropped all the rows of their level, which the absorbed factors fit perfectly.",
        lacks=LACKS | ({"quick hat values": NO_LEVERAGE} if absorber.iterative else {}),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class EliminatedState(RegressionState):
    """A fit that has no triangular factor of all its columns."""

    @property
    def is_perfect(self) -> bool:
        return self.deviance <= PERFECT**2 * dot(self.smoother.weights * self.y, self.y)


@dataclass(frozen=True, eq=False, kw_only=True)
class AbsorbedState(EliminatedState):
    """The smoother is that of the model with dummies. The coefficients are those of its other columns."""

    @property
    def _smoother(self) -> AbsorbedSmoother:
        return cast(AbsorbedSmoother, self.smoother)

    @property
    def basis_smoother(self) -> BasisSmoother:
        return self._smoother.slopes

    def points(self, rows: DesignRows) -> Points:
        codes = [rows.codes(grouping) for grouping in largest_first(rows)]
        for grouping, levels in zip(largest_first(rows), codes, strict=True):
            if (levels < 0).any():
                raise Error(
                    f"{grouping.name} has a new level in rows {listing(rows.index[levels < 0])}, and an "
                    "absorbed factor has an effect only for the levels of the fit. Correct or drop those "
                    "rows. To predict for new groups, use fs.lmer or fs.glmer."
                )
        if (lost := self._smoother.without_effect(codes)).any():
            warn(f"The fit is NaN in rows {listing(rows.index[lost])}: {self.method.no_data}")
        return CodedRows(rows, self._smoother.reduced.centre)

    def own_form(self) -> Callable[..., Any]:
        return OnEffects

    def _level_counts(self) -> dict[str, int]:
        used = dict(zip(largest_first(self.frame.rows), self._smoother.absorber.used, strict=True))
        return {grouping.name: int(used[grouping].sum()) for grouping in self.design.absorbed}

    def table_rows(self) -> dict[str, str | float]:
        return {f"Absorbed {name}": f"{count:,} levels" for name, count in self._level_counts().items()}

    def absorbed_effects(self) -> dict[str, pd.Series]:
        smoother, groupings = self._smoother, largest_first(self.frame.rows)
        effects, coefficients = smoother.estimates(self.y)
        parts = zip(smoother.absorber.by_factor(effects), smoother.absorber.used, strict=True)
        found = {
            grouping.name: pd.Series(own, pd.Index(grouping.levels, name=grouping.name), name="effect")[used]
            for grouping, (own, used) in zip(groupings, parts, strict=True)
        }
        first, *others = (grouping.name for grouping in self.design.absorbed)
        constant = sum(found[name].iloc[0] for name in others) - smoother.reduced.centre @ coefficients
        return {first: found[first] + constant} | {name: found[name] - found[name].iloc[0] for name in others}

    def clustered_df(self, clusters: Sequence[Positions]) -> float:
        """As in fixest, the levels of a factor that is nested in some clusters are not counted."""
        size = self._smoother.slopes.solution.rank + 1
        for levels in map(self.frame.rows.codes, self.design.absorbed):
            if not any(is_nested(levels, codes) for codes in clusters):
                size += int(np.count_nonzero(np.bincount(levels))) - 1
        return self.n - size

    @cached
    def quartiles(self) -> list[list[float]]:
        hat = [] if self._smoother.absorber.iterative else quartiles(self.rows.hat)
        return [hat, quartiles(self.rows.pearson)]
