"""The result interface of every regression: tables and the summary."""

import math
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Vector
from formulasmooth._report.blocks import Block, TableBlock, Text
from formulasmooth._report.leverage import Leverage, leverage, leverage_blocks
from formulasmooth._report.numbers import degrees, general, number, together
from formulasmooth._report.summary import Summary, quartile_table, quartiles
from formulasmooth._results.prediction import Prediction, in_place
from formulasmooth._smoothing import influence

GLANCE = ("nobs", "edf", "df_residual", "sigma", "rss", "r_squared", "loocv", "gcv", "aic", "bic")
AUGMENT = ("fitted", "residuals", "hatvalues", "rstandard", "cooks_distance", "loo_residuals")


class Regression(Prediction):
    """A fitted linear smoother, ``fitted = S @ y``. Every regression's result has all of this."""

    _glance_names: tuple[str, ...] = GLANCE

    def glance(self) -> pd.DataFrame:
        """The model's numbers as one row, labelled by the call. R: ``broom::glance``."""
        numbers = {name: [getattr(self, name)] for name in self._glance_names}
        return pd.DataFrame(numbers, index=pd.Index([str(self._call)], name="model"))

    def augment(self) -> pd.DataFrame:
        """Every input row with its results, NaN where the row was dropped. R: ``broom::augment``.

        A result whose name the data already uses gets a leading dot.
        """
        out = self._call.table.to_pandas()
        for name in AUGMENT:
            values = in_place(self._frame.rows, getattr(self, name).to_numpy())
            while name in out.columns:
                name = f".{name}"
            out[name] = values
        return out

    def influence(self) -> pd.DataFrame:
        """Each row's leverage and influence. R: ``influence.measures``.

        A ``flag_`` column says that a measure passes R's cut-off, and ``influential`` that any does.

        Examples
        --------
        >>> table = fs.lm("dist ~ speed", fs.datasets.load("cars")).influence()
        >>> table.index[table["influential"]].tolist()
        [0, 1, 22, 48, 49]
        """
        measures = self._measures()
        flags = self._flags(measures)
        columns = measures | flags | {"influential": np.any(list(flags.values()), axis=0)}
        return pd.DataFrame(columns, index=self._frame.rows.index.copy(), copy=False)

    def _measures(self) -> dict[str, Vector]:
        return {"hat": self._hat.copy(), "rstandard": self._rstandard, "cooks_distance": self._cooks}

    def _flags(self, measures: dict[str, Vector]) -> dict[str, Any]:
        return influence.flags(measures, self.edf, self._all_rows)

    def summary(self) -> Summary:
        """The fit in the shape of R's ``summary``, followed by its hat values and most influential rows."""
        return self._summary(self._residual_block(), *self._model_blocks(), *self._leverage_blocks())

    def _model_blocks(self) -> list[Block]:
        """What stands between the residuals and the leverage block."""
        return [Text([*self._sigma_lines(), f"R-squared: {general(self.r_squared)}"])]

    def _sigma_lines(self) -> list[str]:
        sigma = (
            f"Residual standard error: {number(self.sigma)} on {degrees(self.df_residual)} degrees of freedom"
        )
        return [sigma, *self._dropped_lines()]

    def _residual_block(self) -> Block:
        title = "Weighted Residuals:" if self._weights_vary() else "Residuals:"
        if self.df_residual == 0:
            return Text([f"ALL {self.nobs} residuals are 0: no residual degrees of freedom!"], title)
        if self.df_residual > 5:
            return quartile_table(title, self._residual_quartiles())
        residuals = self._labelled_residuals()
        return TableBlock(title, [str(label) for label in residuals.index], [together(residuals.to_numpy())])

    def _weights_vary(self) -> bool:
        return self._frame.weighted and bool(np.ptp(self._frame.weights))

    def _residual_quartiles(self) -> list[float]:
        return quartiles(self._pearson)

    def _labelled_residuals(self) -> pd.Series:
        return self._series(self._pearson, "residuals")

    def _leverage(self) -> Leverage:
        return leverage(self._frame.rows.index, self._hat, self._cooks, self.edf / self.nobs)

    def _leverage_blocks(self) -> list[Block]:
        loocv = "undefined, as a row has hat value 1" if math.isnan(self.loocv) else number(self.loocv)
        errors = ("Leave-one-out MSE", f"{loocv},  GCV: {number(self.gcv)}")
        return leverage_blocks(self.edf, self._leverage(), errors)
