"""The result interface of every regression."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Unpack, cast, overload

import numpy as np
import pandas as pd

from formulasmooth._base import CovarianceArgs, Vector
from formulasmooth._base.public import IntervalName, PredictionType
from formulasmooth._report import Block, Summary, Text, degrees, general, number, printed
from formulasmooth._results.fit import Fit, augmented
from formulasmooth._results.summary_blocks import leverage_summary, residual_summary
from formulasmooth._smoothing.tuning import Search
from formulasmooth._state import CovarianceChoice, Feature, FittedRows, in_place, influence_table, prediction
from formulasmooth._state.fit import RegressionState, Tuning
from formulasmooth._state.simulation import quantile_residuals, simulate

GLANCE = ("nobs", "edf", "df_residual", "sigma", "rss", "r_squared", "loocv", "gcv", "aic", "bic")


class PredictOptions(CovarianceArgs, total=False):
    """The arguments of ``predict`` that do not affect the type of its result."""

    level: float
    robust: bool
    weights: Any
    derivative: int | str
    random: bool
    new_levels: bool


class MeanOptions(PredictOptions, total=False):
    """Those of a prediction that has one value for each row."""

    type: PredictionType


class Regression(Fit):
    """A fitted linear smoother, ``fitted = S @ y``. Every regression's result has all of this.

    If the data are a Dask frame, each result with a value per row is a lazy Dask Series or frame.
    """

    _state: RegressionState
    _glance_names: tuple[str, ...] = GLANCE

    def _series(self, name: str, values: Callable[[FittedRows], Vector]) -> pd.Series:
        return self._state.workings.map(lambda rows: rows.source.series(values(rows), name))

    @property
    def fitted(self) -> pd.Series:
        """The fitted values, on the scale of the response. R: ``fitted``."""
        return self._series("fitted", lambda rows: rows.fitted)

    @property
    def residuals(self) -> pd.Series:
        """The response less the fitted values or, for a ``glm``, deviance residuals. R: ``residuals``."""
        return self._series("residuals", lambda rows: rows.residuals)

    @property
    def quantile_residuals(self) -> pd.Series:
        """Each response's place in its fitted distribution, as a normal score. R: ``statmod::qresiduals``.

        They are standard normal if the model holds, even for small counts (Dunn and Smyth 1996). Where the
        distribution jumps, the place is random, but the same on every call. Random effects are as fitted.
        """
        return self._series("quantile_residuals", quantile_residuals(self._state))

    @property
    def hatvalues(self) -> pd.Series:
        """The weight of each row in its own fitted value: the diagonal of S. R: ``hatvalues``."""
        return self._series("hatvalues", lambda rows: rows.hat)

    @property
    def leverage(self) -> pd.Series:
        """Another name for ``hatvalues``."""
        return self.hatvalues

    @property
    def rstandard(self) -> pd.Series:
        """Residuals over their own standard deviations. R: ``rstandard``."""
        return self._series("rstandard", self._state.statistics.rstandard)

    @property
    def cooks_distance(self) -> pd.Series:
        """How far the fit moves when each row is left out. R: ``cooks.distance``."""
        return self._series("cooks_distance", self._state.statistics.cooks_distance)

    @property
    def loo_residuals(self) -> pd.Series:
        """Each row's residual from the fit that leaves it out. R: ``rstandard(type="predictive")``.

        For a ``glm`` this is one step of a refit, with the other rows' working weights held. If a binomial
        or Poisson response and its weights are all whole numbers, the weights are counts, and only one of
        the row's observations is left out.
        """
        return self._series("loo_residuals", lambda rows: rows.left_out)

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the sum of the hat values. With no penalty, that is the rank."""
        return self._state.edf

    @property
    def df_residual(self) -> float:
        """Residual degrees of freedom. For least squares, ``nobs - edf``. R: ``df.residual``."""
        return self._state.df_residual

    @property
    def rss(self) -> float:
        """The weighted residual sum of squares or, for a ``glm``, the deviance. R: ``deviance``."""
        return self._state.deviance

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit, at dispersion 1. R: ``deviance``."""
        return self._state.deviance

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimates, with normal errors unless there is a family. R: ``logLik``."""
        return self._state.statistics.log_likelihood

    @property
    def sigma(self) -> float:
        """The residual standard error, which is the root of the dispersion. R: ``sigma``."""
        return self._state.sigma

    @property
    def r_squared(self) -> float:
        """The share of the response's variation, or of the null deviance, that the fit explains.

        For an ``lm`` without an intercept, the variation is about zero, as in R.
        """
        return self._state.statistics.r_squared

    @property
    def loocv(self) -> float:
        """The weighted mean of the squared ``loo_residuals``. For a binary response, the Brier score."""
        return self._state.statistics.loocv

    @property
    def gcv(self) -> float:
        """Generalised cross-validation: ``(rss / sum(w)) / (1 - edf / nobs)**2``."""
        self._state.require(Feature.HAT_VALUES)
        return self._state.statistics.gcv

    @property
    def aic(self) -> float:
        """Akaike's criterion: minus twice ``log_likelihood``, plus 2 for each parameter. R: ``AIC``.

        The parameters are ``edf`` coefficients and those of the errors, such as sigma. For ``lmer`` and
        ``glmer`` they are the fixed effects and the variance parameters, as in lme4.
        """
        return self._state.statistics.information(2)

    @property
    def bic(self) -> float:
        """Schwarz's criterion, which is ``aic`` with a cost of log(n) for each parameter. R: ``BIC``."""
        return self._state.statistics.information(math.log(self._state.statistics.observations))

    @overload
    def predict(self, new: Any = None, *, interval: None = None, **how: Unpack[MeanOptions]) -> pd.Series: ...
    @overload
    def predict(
        self, new: Any = None, *, interval: IntervalName, **how: Unpack[MeanOptions]
    ) -> pd.DataFrame: ...
    @overload
    def predict(
        self, new: Any = None, *, type: Literal["terms"], interval: Any = None, **how: Unpack[PredictOptions]
    ) -> pd.DataFrame: ...
    def predict(
        self,
        new: Any = None,
        *,
        type: PredictionType | Literal["terms"] = "response",
        interval: IntervalName | None = None,
        level: float = 0.95,
        robust: bool = False,
        weights: Any = None,
        derivative: int | str = 0,
        random: bool = True,
        new_levels: bool = False,
        **choice: Unpack[CovarianceArgs],
    ) -> pd.Series | pd.DataFrame:
        """The fit at new rows, with an interval if asked. R: ``predict``.

        The result is on the index of ``new``, and NaN where a predictor is missing. With an interval, the
        columns are ``fit``, ``se`` (of the fit), ``lower`` and ``upper``; for terms, each of those has a
        column per term. It is also NaN, with a warning, where a smoother has no data near enough, and where
        the linear predictor gives no mean in the family's range.

        >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
        >>> fit.predict({"speed": [10]}, interval="confidence").round(2)
             fit    se  lower  upper
        0  21.74  3.12  15.46  28.03

        Parameters
        ----------
        new : DataFrame, optional
            The predictors. By default, the rows of the fit.
        type : {"response", "link", "terms", "conditional", "zero", "dispersion"}
            The mean, or the linear predictor, which is R's default for a ``glm``. ``"terms"`` gives a column
            per term, centred as in R; with ``attrs["constant"]`` and any offset they add up to the latter.
            The last three are the parts of a fit with ``zero=``, ``hurdle=`` or ``dispersion=``.
        interval : {None, "confidence", "prediction", "simultaneous"}
            For the expected fit at each row; for a new observation there; or for the whole expected fit at
            once, over the range of the data and at the new rows. Intervals use Student's t on
            ``df_residual`` and ignore smoothing bias. They are made on the link scale and then transformed,
            so they stay within the response's range. ``"prediction"`` needs normal errors.
        level : float
            The interval's coverage. Like ``robust``, it is refused without an interval.
        robust : bool
            Estimate each row's variance from its own residual, and not by one sigma. A new observation
            then has the variance of the rows near it.
        weights : str, Series, array or number, optional
            The new rows' precision weights, for a prediction interval. If the fit's weights are a column
            that the new rows have too, that is the default.
        derivative : {0, 1} or str
            With 1, the slope in the one numeric predictor as the formula has it, without any offset.
            For ``locpoly`` and ``loess`` that is the slope of the local polynomial. For a ``gam`` that
            smooths several variables, give the name of one.
        cov, cluster, lags, strata : optional
            For a confidence interval of a model with coefficients, their covariance, as in ``tidy``.
            The clusters are those of the rows of the fit.
        random : bool
            Whether to include a fit's random effects. Without them the groups' columns are not needed.
            R: ``re.form=NA``, or mgcv's ``exclude``.
        new_levels : bool
            Give a group that the fit did not have, or a missing one, a random effect of zero. The prediction
            interval for such a row, or for the population, allows for the variation among groups.
        """
        how: dict[str, Any] = {"interval": interval, "level": level, "robust": robust, "weights": weights}
        how |= {"type": type, "derivative": derivative, "random": random, "new_levels": new_levels}
        return prediction.predict(self._state, new, choice=CovarianceChoice(**choice), **how)

    def simulate(self, draws: int = 1, seed: int = 0) -> pd.DataFrame:
        """New responses from the fitted distribution, with a column for each draw. R: ``simulate``.

        They are on the scale of ``fitted``, so a binomial response is a proportion of its trials.
        Each draw has new random effects.

        >>> fs.lm("dist ~ speed", fs.datasets.load("cars")).simulate(3).columns.tolist()
        ['sim_1', 'sim_2', 'sim_3']
        """
        return simulate(self._state, draws, seed)

    def smoother_matrix(self, at: Any = None) -> pd.DataFrame:
        """Rows of S: the weight that each fitted value gives to each row's response.

        The rows are at the data ``at``, or by default at the rows of the fit, which gives the hat matrix.

        >>> fit = fs.lm("dist ~ speed", fs.datasets.load("cars"))
        >>> fit.smoother_matrix({"speed": [10, 20]}).shape
        (2, 50)
        """
        return prediction.smoother_matrix(self._state, at)

    def glance(self) -> pd.DataFrame:
        """The model's numbers as one row, labelled by the call. R: ``broom::glance``."""
        return self._glance(self._glance_names)

    def augment(self) -> pd.DataFrame:
        """Every input row with its results, NaN where the row was dropped. R: ``broom::augment``.

        A result whose name the data already uses gets a leading dot.
        """
        state = self._state

        def of_rows(rows: FittedRows) -> pd.DataFrame:
            results = {"fitted": rows.fitted, "residuals": rows.residuals}
            if Feature.HAT_VALUES not in state.method.lacks:
                results["hatvalues"] = rows.hat
                results["rstandard"] = state.statistics.rstandard(rows)
                results["cooks_distance"] = state.statistics.cooks_distance(rows)
                results["loo_residuals"] = rows.left_out
            used = rows.source.frame.rows
            return augmented(rows.source.call.table, {k: in_place(used, v) for k, v in results.items()})

        return state.workings.map(of_rows, *state.call.table.names)

    def influence(self) -> pd.DataFrame:
        """Each row's leverage and influence. R: ``influence.measures``.

        A ``flag_`` column says that a measure passes R's cut-off, and ``influential`` that any does.

        >>> table = fs.lm("dist ~ speed", fs.datasets.load("cars")).influence()
        >>> table.index[table["influential"]].tolist()
        [0, 1, 22, 48, 49]
        """
        table = self._state.workings.map(partial(influence_table, self._state))
        return printed(table) if self._state.source.in_memory else table

    def summary(self) -> Summary:
        """The fit in the shape of R's ``summary``, followed by its hat values and most influential rows."""
        state = self._state
        return self._summary(residual_summary(state), *self._model_blocks(), *leverage_summary(state))

    def _model_blocks(self) -> list[Block]:
        """What stands between the residuals and the leverage block."""
        return [Text([*self._sigma_lines(), f"R-squared: {general(self.r_squared)}"])]

    def _sigma_lines(self) -> list[str]:
        sigma, df = number(self.sigma), degrees(self.df_residual)
        return [f"Residual standard error: {sigma} on {df} degrees of freedom", *self._dropped_lines()]

    def _notes(self) -> list[str]:
        tuning = self._state.tuning
        if not (tuning and tuning.from_data):
            return super()._notes()
        caveat = (
            f"The fit is linear only given the {tuning.argument} that was chosen from these data. "
            "Degrees of freedom, standard errors and tests do not allow for that choice."
        )
        return [*super()._notes(), caveat, *tuning.notes()]


def tuning_table(fit: Regression) -> pd.DataFrame:
    """The search: a row for each candidate tried, with its value, ``edf``, ``loocv`` and ``gcv``.

    A criterion is NaN where the candidate was skipped. Without a search, the one row is the fit's.
    Where ``"auto"`` departed from the textbook criterion, its own scores are in a column ``auto``.

    >>> fit = fs.knn("dist ~ speed", fs.datasets.load("cars"))
    >>> round(float(fit.tuning["loocv"].min()), 2), round(fit.loocv, 2)
    (249.62, 249.62)
    """
    tuning, own = cast(Tuning, fit._state.tuning), fit._state.statistics
    one = (tuning.value, own.edf, own.loocv, own.gcv) if tuning.tuned.search is None else ()
    return tuning.table(tuning.tuned.search or Search(*(np.array([value]) for value in one)))
