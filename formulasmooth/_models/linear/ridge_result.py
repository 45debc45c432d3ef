"""The result of ``ridge``."""

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._models.linear.ridge_path import RidgePath
from formulasmooth._report.blocks import Block, Facts
from formulasmooth._results.basis import BasisFit
from formulasmooth._results.fit import Call, cached
from formulasmooth._results.projection import warn_if_undetermined
from formulasmooth._results.tuned import TunedFit, tuning_text
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._smoothing.tuning import Tuned

PATH_STEPS = 100


class RidgeFit(BasisFit, TunedFit):
    """A ridge regression. Its standard errors measure the sampling variation of biased estimates."""

    def __init__(self, call: Call, frame: ModelFrame, tuned: Tuned, y: Vector, ridge: RidgePath) -> None:
        super().__init__(call, frame, tuned, y)
        self._ridge = ridge

    @property
    def penalty(self) -> float:
        """The penalty used. R: ``lambda``."""
        return self._value("penalty")

    @cached
    def _estimates(self) -> Vector:
        if not isinstance(self._smoother, LeastSquares):
            return self._ridge.estimates(self.penalty)
        return np.where(self._smoother.root.any(axis=1), self._smoother.estimates(), np.nan)

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        if isinstance(smoother, LeastSquares) and rows is not self._frame.rows:
            warn_if_undetermined(smoother, rows)
        return super()._estimate(smoother, rows, row_variance)

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row per penalty: from hardly shrunk to nearly zero, and the fit's own.

        Examples
        --------
        >>> fit = fs.ridge("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=2)
        >>> bool((fit.path.loc[2] == fit.coef).all())
        True
        """
        penalties = np.union1d(np.geomspace(*self._ridge.limits(margin=100), PATH_STEPS), self.penalty)
        rows = [
            self._estimates if value == self.penalty else self._ridge.estimates(value) for value in penalties
        ]
        return pd.DataFrame(
            np.array(rows), index=pd.Index(penalties, name="penalty"), columns=self.coef.index
        )

    def _model_blocks(self) -> list[Block]:
        return [Facts([("Penalty", tuning_text(self._tuned, ()))]), *super()._model_blocks()]

    def _notes(self) -> list[str]:
        bias = (
            "Ridge estimates are biased towards zero. Their standard errors and tests measure sampling "
            "variation only, so intervals need not cover the true coefficients."
        )
        return [*super()._notes(), bias] if self.penalty else super()._notes()
