"""A regression at new rows: predictions, intervals and rows of the smoother matrix."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from formulasmooth._base.arrays import Matrix, Vector, require_memory
from formulasmooth._base.errors import Error, listing, one_of, positive, proportion, warn
from formulasmooth._base.threads import blocks, run
from formulasmooth._formula import DesignRows, Table
from formulasmooth._formula.weights import as_weights, read_weights
from formulasmooth._results.bands import Bands
from formulasmooth._smoothing.protocol import BLOCK_NUMBERS, Smoother, one_minus

INTERVALS = (None, "confidence", "prediction", "simultaneous")


def in_place(rows: DesignRows, values: Matrix) -> Matrix:
    """Values for the complete rows, set among NaN for the other input rows."""
    if rows.kept is None:
        return values
    out = np.full((len(rows.input_index), *values.shape[1:]), np.nan)
    out[rows.kept] = values
    return out


class Prediction(Bands):
    """The methods that take new rows."""

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
    ) -> pd.Series | pd.DataFrame:
        """The fit at new rows, with an interval if asked. R: ``predict``.

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.
        interval : {None, "confidence", "prediction", "simultaneous"}
            For the expected fit at each row; for a new observation there; or for the whole expected fit at
            once, over the range of the data and at the new rows. Intervals use Student's t on
            ``df_residual`` and ignore smoothing bias.
        level : float
            The interval's coverage.
        robust : bool
            Estimate each row's variance from its own residual, and not by one sigma. A new observation
            then has the variance of the rows near it.
        weights : str, Series, array or number, optional
            The new rows' precision weights, for a prediction interval.

        Returns
        -------
        Series or DataFrame
            On the index of ``new``, NaN where a predictor is missing. With an interval, the columns are
            ``fit``, ``se`` (of the fit), ``lower`` and ``upper``.

        Examples
        --------
        >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
        >>> fit.predict({"speed": [10]}, interval="confidence").round(2)
             fit    se  lower  upper
        0  21.74  3.12  15.46  28.03
        """
        return self._predict(self._smoother, new, interval, level, robust, weights)

    def _predict(
        self, smoother: Smoother, new: Any, interval: str | None, level: float, robust: bool, weights: Any
    ) -> pd.Series | pd.DataFrame:
        """``smoother`` is the fit's own, or one made from it, such as its derivative."""
        one_of("interval", interval, INTERVALS)
        proportion("level", level)
        one_of("robust", robust, (False, True))
        table = None if new is None else Table.of(new)
        rows = self._frame.rows if table is None else self._frame.design.evaluate(table)
        row_variance = None if interval is None else self._robust_noise() if robust else smoother.row_variance
        fit, variance = self._estimate(smoother, rows, row_variance)
        if rows.offset is not None and smoother is self._smoother:
            fit = fit + rows.offset
        if interval is not None:
            variance = variance if robust else variance * self.sigma**2
        index = rows.index if table is None else rows.input_index

        def placed(values: Vector) -> Vector:
            return values if table is None else in_place(rows, values)

        if interval is None:
            return pd.Series(placed(fit), index=index.copy(), name="fit", copy=table is None)
        multiple, scatter = self._quantile(level), np.zeros(1)
        if interval == "simultaneous":
            multiple = max(multiple, self._band_multiple(smoother, rows, level, robust))
        elif interval == "prediction":
            if robust:
                nearby, df = self._local_variance(rows, fit)
                multiple = float(stdtrit(df, 0.5 + level / 2))
            scatter = placed((nearby if robust else self.sigma**2) / self._new_weights(table, rows, weights))
        fit, se = placed(fit), np.sqrt(placed(variance))
        half = multiple * np.sqrt(se**2 + scatter) if interval == "prediction" else multiple * se
        columns = {"fit": fit, "se": se, "lower": fit - half, "upper": fit + half}
        return pd.DataFrame(columns, index=index.copy())

    def _quantile(self, level: float) -> float:
        """The multiple of a standard error that gives this two-sided coverage."""
        return float(stdtrit(self.df_residual, 0.5 + level / 2))

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        """The smooth at complete rows, and its variance if the fit's rows have variances ``row_variance``."""
        if rows is not self._frame.rows:
            return smoother.sweep(self._y, self._points(rows), row_variance)[:2]
        if smoother is not self._smoother:
            return smoother.sweep(self._y, row_variance=row_variance)[:2]
        if row_variance is None:
            return self._smooth, np.empty(0)
        return (
            self._smooth,
            self._sweep.variance
            if row_variance is smoother.row_variance
            else smoother.variance(None, row_variance),
        )

    def _robust_noise(self) -> Vector:
        row_variance = (self._residuals / one_minus(self._hat)) ** 2
        alone = np.isnan(row_variance)
        if alone.any():
            warn(
                f"The hat value is 1 in rows {listing(self._frame.rows.index[alone])}, so their residuals "
                "say nothing of their variance. The common sigma stands in for it."
            )
            row_variance[alone] = self.sigma**2 * self._smoother.row_variance[alone]
        return row_variance

    def _new_weights(self, table: Table | None, rows: DesignRows, weights: Any) -> Vector:
        """The precision of a new observation at each complete row."""
        if weights is None:
            if table is None:
                return self._frame.weights
            if self._frame.weighted:
                warn(
                    "The fit is weighted, but the new rows have no weights=. Each is taken to have weight 1."
                )
            return np.ones(len(rows))
        if isinstance(weights, Real):
            return np.full(len(rows), positive("weights", weights))
        if table is None:
            values = as_weights(self._on_rows("weights", weights), "weights")
        else:
            values = read_weights(weights, table)[slice(None) if rows.kept is None else rows.kept]
        if (lacking := ~(values > 0)).any():
            raise Error(
                "A prediction interval needs a positive weight for every new row, and it is zero or missing "
                f"in rows {listing(rows.index[lacking])}."
            )
        return values

    def smoother_matrix(self, at: Any = None) -> pd.DataFrame:
        """Rows of S: the weight that each fitted value gives to each row's response.

        Parameters
        ----------
        at : DataFrame, optional
            Where to take the rows. By default at the rows of the fit, which gives the hat matrix.

        Examples
        --------
        >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
        >>> fit.smoother_matrix({"speed": [10, 20]}).shape
        (2, 50)
        """
        own = self._frame.rows
        rows = own if at is None else self._frame.design.evaluate(at)
        index = own.index if at is None else rows.input_index
        what = f"A smoother matrix of {len(index):,} by {self.nobs:,}"
        require_memory(2 * len(index) * self.nobs, what, "Ask for a few of its rows with at=.")
        points = self._smoother.points if at is None else self._points(rows)
        matrix = np.empty((len(rows), self.nobs))

        def fill(block: slice) -> None:
            matrix[block] = self._smoother.matrix(points[block])

        run(fill, blocks(len(rows), max(1, 8 * BLOCK_NUMBERS // self.nobs)), "Smoothing")
        matrix = matrix if at is None else in_place(rows, matrix)
        return pd.DataFrame(matrix, index=index.copy(), columns=own.index.copy(), copy=False)
