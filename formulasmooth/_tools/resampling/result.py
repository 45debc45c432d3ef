"""The result of ``bootstrap``."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._base.errors import proportion
from formulasmooth._base.public import public
from formulasmooth._report.anova_table import printed

RANK_ROUNDING = 1e-9  # keeps 1000 * 0.025 from falling just short of 25


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The fit's own ``estimate`` of a statistic, and its ``draws``: a row per draw and a column per value."""

    estimate: pd.Series
    draws: pd.DataFrame
    description: str

    def __repr__(self) -> str:
        return f"{self.description}\n\n{self.tidy()}"

    @public
    def tidy(self, level: float = 0.95) -> pd.DataFrame:
        """A row per value: ``estimate``, ``bias``, ``std_error``, and percentile limits ``lower``, ``upper``.

        Draws that are NaN are left out. R: ``boot::boot.ci(type="perc")``.
        """
        tail = (1 - proportion("level", level)) / 2
        rows = [_summarised(*each, tail) for each in zip(self.estimate, self.draws.to_numpy().T, strict=True)]
        columns = ["estimate", "bias", "std_error", "lower", "upper"]
        return printed(pd.DataFrame(rows, self.estimate.index.copy(), columns))


def _summarised(estimate: float, draws: Vector, tail: float) -> list[float]:
    """The limits are order statistics, as in Davison and Hinkley (1997), so infinite draws count too."""
    draws = np.sort(draws[~np.isnan(draws)])
    if len(draws) < 2:
        return [estimate, *[math.nan] * 4]
    rank = max(1, int((len(draws) + 1) * tail + RANK_ROUNDING))
    if not np.isfinite(draws).all():
        return [estimate, math.nan, math.inf, draws[rank - 1], draws[-rank]]
    return [estimate, draws.mean() - estimate, draws.std(ddof=1), draws[rank - 1], draws[-rank]]
