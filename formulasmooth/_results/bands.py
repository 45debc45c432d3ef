"""What intervals need beyond a standard error: the multiple for a whole curve, and the local variance."""

import math

import numpy as np

from formulasmooth._base.arrays import Points, Vector
from formulasmooth._formula import DesignRows
from formulasmooth._results.statistics import Statistics
from formulasmooth._smoothing import bands
from formulasmooth._smoothing.knn import TunableKnn
from formulasmooth._smoothing.protocol import Smoother
from formulasmooth._state.landmarks import between, canonical_order, numeric_sources, places, thinned

POINTS_PER_DF = 200  # along one predictor, more would add nothing to the largest error
PER_PREDICTOR = 6  # times as many for each further predictor
MOST_NEIGHBOURS = 100  # for a local variance in several predictors


class Bands(Statistics):
    """A regression's simultaneous bands and robust prediction intervals."""

    @property
    def _sigma_df(self) -> float:
        """The degrees of freedom behind sigma: infinite if it is known."""
        return self.df_residual

    def _reported(self, smoother: Smoother) -> Smoother:
        """The smoother whose variances give the plain standard errors."""
        return smoother

    def _band_multiple(self, smoother: Smoother, new: DesignRows, level: float, robust: bool) -> float:
        """So many standard errors hold the fit over the data's range and at the new rows."""
        own = self._frame.rows
        order = canonical_order(own, smoother.weights)
        extra = np.clip(len(numeric_sources(own)) - 1, 0, 10)
        most = int(max(1000, POINTS_PER_DF * self.edf * PER_PREDICTOR**extra))
        parts = [thinned(own, order, self._hat, most)]
        parts.append(between(thinned(own, order, self._hat, 20_000), self._call.table))
        if new is not own:
            parts.append(thinned(new, canonical_order(new), np.ones(len(new)), most))
        at: list[Points] = [self._points(part) for part in parts if len(part)]
        if robust:
            return bands.robust_critical_value(smoother, at, order, level, self._smoother, self._hat)
        posterior = self._reported(smoother) is not smoother
        return bands.critical_value(smoother, at, order, level, self._sigma_df, posterior)

    def _local_variance(self, rows: DesignRows, fit: Vector) -> tuple[Vector, float]:
        """The variance of an observation of weight 1 at each row, from the nearest residuals, and its df."""
        own, squares = self._frame.rows, (self._rstandard * self.sigma) ** 2
        known = np.flatnonzero(np.isfinite(squares))
        if not (len(known) and len(rows)):
            return np.full(len(rows), 0.0 if self.sigma == 0 else math.nan), self.df_residual
        x = places(own, self._smooth if own.offset is None else self._smooth + own.offset)[known]
        count = min(
            len(known), max(10, round(len(known) ** 0.6)), len(x) if x.shape[1] == 1 else MOST_NEIGHBOURS
        )
        nearest = TunableKnn(x, np.ones(len(known))).at(count)
        return nearest.apply(squares[known], np.nan_to_num(places(rows, fit))), min(count, self.df_residual)
