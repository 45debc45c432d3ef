"""The result of ``knn``, ``locpoly``, ``loess`` and ``smooth_spline``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Mask, Matrix, Vector
from formulasmooth._base.errors import Error, listing, one_of, warn
from formulasmooth._formula import DesignRows, ModelFrame
from formulasmooth._report.blocks import Block, Facts
from formulasmooth._results.fit import Call, cached
from formulasmooth._results.tuned import TunedFit, tuning_text
from formulasmooth._smoothing import criteria
from formulasmooth._smoothing.protocol import Smoother, Sweep
from formulasmooth._smoothing.serial import correlation_notes
from formulasmooth._smoothing.tuning import Tuned

EXPLODES = 100  # a fit this many times as variable as one observation gets a warning
ALWAYS_WATCHED = 20_000  # with more rows, a lazy method checks only predictions outside the range of y


@dataclass(frozen=True)
class Method:
    """What a result must know of its method, beyond the smoother."""

    name: str  # the summary's first setting
    settings: Sequence[tuple[str, str]] = ()  # those that follow the tuning value
    no_data: str = "no rows are near enough. Smooth more widely."  # why a fit can be NaN, and the remedy
    averages: bool = False  # whether the weights are all positive, and so cannot explode
    lazy: bool = False  # whether hat values cost so much more than fitted values that they should wait


def points(rows: DesignRows) -> Matrix:
    """Rows as a smoother takes them: the coordinates, after a column of level codes if there are factors."""
    coordinates = rows.coordinates()
    if coordinates.groups is None:
        return coordinates.x
    unseen = np.flatnonzero(coordinates.groups < 0)
    if len(unseen):
        factors = rows.design.factors
        first = " with ".join(f"{f.name}={f.labels[rows.values[f.name][unseen[0]]]!r}" for f in factors)
        raise Error(
            f"The fit had no rows of {first}, so it has no curve for rows {listing(rows.index[unseen])}. "
            "Each combination of levels is fitted on its own. Leave those rows out."
        )
    return np.column_stack([coordinates.groups, coordinates.x])


class SmoothFit(TunedFit):
    """A fitted curve or surface: one for each level, if the formula has factors."""

    def __init__(self, call: Call, frame: ModelFrame, tuned: Tuned, y: Vector, method: Method) -> None:
        columns = frame.rows.take([]).coordinates()
        super().__init__(call, frame, tuned, y, columns.names)
        self._method, self._levels = method, columns.group_labels

    @property
    def k(self) -> int:
        """The number of neighbours that ``knn`` used."""
        return self._value("k")

    @property
    def bandwidth(self) -> float | pd.Series:
        """The bandwidth that ``locpoly`` used. With several predictors, a Series of one each."""
        return self._value("bandwidth")

    @property
    def span(self) -> float:
        """The span that ``loess`` used."""
        return self._value("span")

    @property
    def penalty(self) -> float:
        """The penalty that ``smooth_spline`` used. R: ``lambda``."""
        return self._value("penalty")

    def _checked(self) -> Self:
        return self if self._method.lazy else super()._checked()

    def _points(self, rows: DesignRows) -> Matrix:
        return points(rows)

    @cached
    def _sweep(self) -> Sweep:
        smoother = self._smoother
        sweep = smoother.sweep(self._y, row_variance=smoother.row_variance, hat=True)
        if self._method.lazy:  # a local fit made at the row itself cannot explode, but one blended to it can
            self._warn_if_exploding(self._frame.rows, smoother.points, sweep.variance, smoother.row_variance)
        return sweep

    @cached
    def _smooth(self) -> Vector:
        values = self._smoother.apply(self._y) if self._method.lazy else self._sweep.values
        _warn_if_missing(self._frame.rows, np.isnan(values), "fit", self._method.no_data)
        return values

    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
        derivative: int = 0,
    ) -> pd.Series | pd.DataFrame:
        """The fit or its slope at new rows, with an interval if asked. R: ``predict``.

        Parameters
        ----------
        new, interval, level, robust, weights
            As for every regression.
        derivative : {0, 1}
            With 1, the slope in the one numeric predictor as the formula has it, without any offset.
            For ``locpoly`` and ``loess`` that is the slope of the local polynomial.

        Returns
        -------
        Series or DataFrame
            On the index of ``new``. NaN, with a warning, where no data are near enough.

        Examples
        --------
        >>> fit = fs.loess("dist ~ speed", fs.datasets.load("cars"))
        >>> fit.predict({"speed": [10]}).round(2).tolist()
        [21.87]
        >>> list(fit.predict({"speed": [10]}, derivative=1, interval="confidence"))
        ['fit', 'se', 'lower', 'upper']
        """
        if not one_of("derivative", derivative, (0, 1)):
            return self._predict(self._smoother, new, interval, level, robust, weights)
        if interval == "prediction":
            raise Error(
                'A slope is never observed, so it has no prediction interval. Use interval="confidence".'
            )
        return self._predict(self._smoother.derivative(), new, interval, level, robust, weights)

    def _estimate(
        self, smoother: Smoother, rows: DesignRows, row_variance: Vector | None
    ) -> tuple[Vector, Vector]:
        if smoother is not self._smoother:
            slope, variance = super()._estimate(smoother, rows, row_variance)
            reason = f"the rows in reach share one value of the predictor, or {self._method.no_data}"
            _warn_if_missing(rows, np.isnan(slope), "slope", reason)
            return slope, variance
        if rows is self._frame.rows:
            return super()._estimate(smoother, rows, row_variance)
        at, watched = self._points(rows), not self._method.averages
        if watched and row_variance is None and not (self._method.lazy and self.nobs > ALWAYS_WATCHED):
            row_variance = smoother.row_variance
        fit, variance, _ = smoother.sweep(self._y, at, row_variance)
        _warn_if_missing(rows, np.isnan(fit), "fit", self._method.no_data)
        if watched and row_variance is not None:
            self._warn_if_exploding(rows, at, variance, row_variance)
        elif watched and len(wild := np.flatnonzero((fit < self._y.min()) | (fit > self._y.max()))):
            even = np.ones(self.nobs)
            self._warn_if_exploding(rows.take(wild), at[wild], smoother.variance(at[wild], even), even)
        return fit, variance

    def _warn_if_exploding(self, rows: DesignRows, at: Any, variance: Vector, row_variance: Vector) -> None:
        """Warn where the squares of a row of S sum to more than ``EXPLODES``."""
        least = row_variance.min()
        suspects = np.flatnonzero(variance > EXPLODES * least)
        if not len(suspects):
            return
        even = row_variance.max() == least > 0
        squares = (
            variance[suspects] / least
            if even
            else self._smoother.variance(at[suspects], np.ones(len(row_variance)))
        )
        wild = suspects[squares > EXPLODES]
        if not len(wild):
            return
        own = self._smoother.points[:]
        beyond = ((at[wild] < own.min(axis=0)) | (at[wild] > own.max(axis=0))).any(axis=1)
        reasons = {
            "lie far beyond the data": wild[beyond],
            "lie in gaps, away from the tight clusters of data that decide their fit": wild[~beyond],
        }
        which = "; rows ".join(f"{listing(rows.index[at])} {why}" for why, at in reasons.items() if len(at))
        warn(
            f"The smoother's weights explode: rows {which}. The fit there is up to "
            f"{math.sqrt(np.nanmax(squares)):.3g} times as noisy as one observation. "
            "Do not rely on it; smooth more widely or with a lower degree, or stay near the data."
        )

    def _settings(self) -> list[tuple[str, str]]:
        tuning = self._tuned.argument, tuning_text(self._tuned, self._coordinates)
        pairs = [
            ("Method", self._method.name),
            ("Predictor" + "s" * (len(self._coordinates) > 1), listing(self._coordinates, 10)),
            (tuning[0] if tuning[0] == "k" else tuning[0].capitalize(), tuning[1]),
            *self._method.settings,
        ]
        if self._levels:
            factors = ":".join(factor.name for factor in self._frame.design.factors)
            pairs.append(
                ("Separate fits", f"{len(self._levels)} levels of {factors} ({listing(self._levels)})")
            )
        return pairs

    def _model_blocks(self) -> list[Block]:
        return [Facts(self._settings(), "Smoother:"), *super()._model_blocks()]

    def _notes(self) -> list[str]:
        if self._tuned.chosen_by not in ("loocv", "gcv"):
            return super()._notes()
        return [
            *super()._notes(),
            *correlation_notes(self._frame.rows, self._y, self._frame.weights, self.edf),
        ]


class RobustFit(SmoothFit):
    """A robust loess fit. Its sigma resists outliers too."""

    _robustness: Vector
    _sum_of_squares: float

    def _with(self, robustness: Vector, sum_of_squares: float) -> Self:
        self._robustness, self._sum_of_squares = robustness, sum_of_squares
        return self

    @property
    def robustness(self) -> pd.Series:
        """The factor on each row's weight in the last fit: 0 for a rejected outlier. R: ``robust``."""
        return self._series(self._robustness, "robustness")

    @cached
    def sigma(self) -> float:
        """The residual standard error, estimated so that outliers do not inflate it."""
        return math.sqrt(criteria.ratio(self._sum_of_squares, self.df_residual))

    def _settings(self) -> list[tuple[str, str]]:
        rejected = self._frame.rows.index[self._robustness == 0]
        rows = f"{len(rejected)} ({listing(rejected)})" if len(rejected) else "none"
        return [*super()._settings(), ("Rows rejected", rows)]

    def _notes(self) -> list[str]:
        notes = ["A robust fit is linear only given its final weights. Sigma is robust; R-squared is not."]
        if self._tuned.chosen_by != "user":
            notes.append("The span was chosen for the fit without robustness weights.")
        return [*super()._notes(), *notes]


def _warn_if_missing(rows: DesignRows, missing: Mask, what: str, reason: str) -> None:
    if missing.any():
        warn(f"The {what} is NaN in rows {listing(rows.index[missing])}: {reason}")
