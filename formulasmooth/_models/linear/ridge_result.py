"""The result of ``ridge``."""

from typing import cast

import pandas as pd

from formulasmooth._report.blocks import Block, Facts
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import tuning_value
from formulasmooth._results.regression import tuning_table
from formulasmooth._state.tuning import Tuning


class RidgeFit(BasisFit):
    """A ridge regression. Its standard errors measure the sampling variation of biased estimates."""

    tuning = property(tuning_table)

    @property
    def penalty(self) -> float:
        """The penalty used. R: ``lambda``."""
        return tuning_value(self, "penalty")

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row per penalty: from hardly shrunk to nearly zero, and the fit's own.

        Examples
        --------
        >>> fit = fs.ridge("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=2)
        >>> bool((fit.path.loc[2] == fit.coef).all())
        True
        """
        return self._state.workings.own().estimates

    def _model_blocks(self) -> list[Block]:
        return [Facts([cast(Tuning, self._state.tuning).setting()]), *super()._model_blocks()]

    def _notes(self) -> list[str]:
        bias = (
            "Ridge estimates are biased towards zero. Their standard errors and tests measure sampling "
            "variation only, so intervals need not cover the true coefficients."
        )
        return [*super()._notes(), bias] if self.penalty else super()._notes()
