"""A regression's predictions and intervals, as labelled tables."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from formulasmooth._base import Error, Matrix, Vector, one_of, proportion, refuse_unused, require_memory
from formulasmooth._base.threads import blocks, run
from formulasmooth._families import Family
from formulasmooth._formula import DesignRows, Table
from formulasmooth._numerics import each_block
from formulasmooth._smoothing import BLOCK_NUMBERS, bands
from formulasmooth._state import intervals, linear_predictor as estimates
from formulasmooth._state.covariance import OWN_COVARIANCE, CovarianceChoice, robust_sandwich, sandwich
from formulasmooth._state.fit import FitState, RegressionState, parts_of
from formulasmooth._state.linear_predictor import Variance
from formulasmooth._state.method import Feature
from formulasmooth._state.predictor import SlopeRule
from formulasmooth._state.random_columns import with_new_levels
from formulasmooth._state.reliability import within_range
from formulasmooth._state.source import InMemory, in_place

INTERVALS = {"prediction": Feature.PREDICTION_INTERVAL, "simultaneous": Feature.SIMULTANEOUS_INTERVAL}


def predict(
    state: RegressionState,
    new: Any = None,
    *,
    type: str = "response",
    interval: str | None = None,
    level: float = 0.95,
    robust: bool = False,
    weights: Any = None,
    derivative: int | str = 0,
    choice: CovarianceChoice = OWN_COVARIANCE,
    random: bool = True,
    new_levels: bool = False,
) -> Any:
    """``Regression.predict``, which documents the arguments."""
    kind: Any = state.method.predictions or Predictions
    if one_of("type", type, kind.types) == "terms":
        _require_terms(state, derivative)
    if one_of("interval", interval, (None, "confidence", *INTERVALS)):
        state.require(Feature.STANDARD_ERRORS)
    if interval in INTERVALS:
        state.require(INTERVALS[interval])
    proportion("level", level)
    require_interval(interval, level, one_of("robust", robust, (False, True)), weights)
    require_random_effects(state, random, new_levels)
    if type == "terms" and interval not in (None, "confidence"):
        raise Error(f'type="terms" takes interval="confidence" or none, not {interval!r}.')
    if interval == "prediction" and derivative:
        raise Error('A slope is never observed, so it has no prediction interval. Use interval="confidence".')
    if interval == "prediction":
        kind.require_observable(state, weights)
    sloped = isinstance(derivative, str) or one_of("derivative", derivative, (0, 1))
    slope = state.predictor.slope_rule(state.design, derivative, type == "response") if sloped else None
    if interval == "simultaneous" or (interval == "prediction" and robust):
        state.source.collect()  # these need all the rows, and must refuse now and not in a worker
    variance, df = (Variance(robust=robust), state.statistics.dispersion_df) if interval else (None, np.nan)
    has_root = type == "terms" or Feature.PREDICTION_COVARIANCE not in state.method.lacks
    if robust and state.coefficients and has_root:
        root, _, df, *_ = robust_sandwich(state)
        variance = Variance(root, robust)
    elif interval and state.coefficients and not state.source.in_memory:
        _ = state.linear.covariance.value  # each worker would otherwise compute it again
    if choice.is_given:
        if interval != "confidence" or robust:
            raise Error(
                'cov=, cluster=, lags= and strata= go with interval="confidence", and without robust=True, '
                "which is the way to allow for unequal variances in the other intervals."
            )
        if type != "terms":
            state.require(Feature.PREDICTION_COVARIANCE)
    if chosen := sandwich(state, choice):
        variance, df = Variance(chosen.root, adjustment=chosen.adjustment), chosen.df
    table = kind(state, type, interval, level, random, new_levels, slope, variance, df).table
    if new is None:
        return state.source.map(table, **{"new weights": weights})
    if weights is None and interval == "prediction" and isinstance(name := state.call.weights, str):
        weights = name if name in (new.columns if hasattr(new, "dask") else Table.of(new)) else None
    return state.source.map_new(table, new, weights)


@dataclass(frozen=True, eq=False)
class Predictions:
    """What ``predict`` was asked for, to be worked out on the fit's partitions or on new data."""

    types: ClassVar[tuple[str, ...]] = ("response", "link", "terms")
    state: RegressionState
    type: str
    interval: str | None
    level: float
    random: bool
    new_levels: bool
    slope: SlopeRule | None
    variance: Variance | None
    df: float

    @staticmethod
    def require_observable(state: RegressionState, weights: Any) -> None:
        """Refuse a prediction interval that the model does not give."""
        if not state.family.is_linear:
            raise no_prediction_interval(state.family)

    def quantile(self, df: Any) -> Any:
        return stdtrit(df, 0.5 + self.level / 2)

    def rows(self, data: Table | InMemory) -> DesignRows:
        """The complete rows."""
        if isinstance(data, InMemory):
            return data.frame.rows if self.random else replace(data.frame.rows, population=True)
        design = self.state.design
        # The population needs no groups, but its new observations need the random slopes.
        needs_slopes = design.random and self.interval == "prediction"
        if self.new_levels if self.random else (design.absorbed or needs_slopes):
            return with_new_levels(design, data, self.random)
        return design.evaluate(data, groups=self.random)

    def at(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        """The linear predictor or its slope at these rows of the data, with any error and limits."""
        state, variance = self.state, self.variance
        fit, spread = self.estimate(rows, data)
        if variance is None:
            return {"fit": fit}
        multiple, total = self.quantile(self.df), spread
        if variance.adjustment:
            points = (self.slope or state).points(rows)
            each = each_block(lambda block: variance.adjustment.combination_df(points[block]), points.shape)
            multiple = self.quantile(np.concatenate([np.empty(0), *each]))
        elif self.interval == "simultaneous":
            multiple = max(multiple, self.band(None if isinstance(data, InMemory) else rows, variance.robust))
        elif self.interval == "prediction":
            common = state.dispersion, state.df_residual
            scatter, df = intervals.local_variance(state, rows, fit) if variance.robust else common
            multiple = self.quantile(df)
            total = spread + scatter / intervals.new_weights(state, rows, data, weights)
            if self.new_levels or not self.random:
                total += state.dispersion * self.unseen_variances(rows)
        return with_limits(fit, spread, multiple * np.sqrt(total))

    def estimate(self, rows: DesignRows, data: Table | InMemory) -> tuple[Vector, Vector]:
        """That linear predictor or slope, and its variance."""
        state, is_fitted = self.state, isinstance(data, InMemory) and self.random
        if self.slope:
            return estimates.slope(state, self.slope, rows, is_fitted, self.variance)
        if is_fitted:
            return estimates.at_own_rows(state, state.workings.on(cast(InMemory, data)), self.variance)
        return estimates.at_new_rows(state, rows, self.variance)

    def band(self, new: DesignRows | None, robust: bool) -> float:
        """The critical value of the simultaneous band, over the data's range and at the new rows."""
        state, slope = self.state, self.slope
        smoother = slope.smoother if slope and slope.smoother else state.smoother
        points = slope.points if slope else state.points
        hat, df = state.rows.hat, state.statistics.dispersion_df
        order = intervals.canonical_order(state.frame.rows, smoother.weights)
        parts = intervals.band_rows(state, order, hat, new)
        at = [points(replace(part, population=not self.random)) for part in parts if len(part)]
        if robust:
            return bands.robust_critical_value(smoother, at, order, self.level, state.smoother, hat)
        if state.design.has_random_effects or state.method.correlated:  # the rows are not independent
            gradients = np.vstack([each[:] for each in at]) - state.linear.shift
            return intervals.posterior_multiple(gradients, state.linear.root, self.level, df)
        if state.method.local:  # in a gap between the rows, a fit may rest on far fewer than elsewhere
            [smoother], order = bands.thinned([smoother], order, hat, points(parts[1]))
        return bands.critical_value(smoother, at, order, self.level, df, state.method.bayesian)

    def unseen_variances(self, rows: DesignRows) -> Vector:
        """The variance, at dispersion 1, of the random effects that the prediction takes as zero."""
        if (random := self.state.linear.random) is None:
            self.state.source.collect()  # a fit saved without the variances says how to get them again
        assert random
        # To have every random effect in force, a row of no known level takes the first.
        codes = {name: np.maximum(rows.values[name], 0) for name in rows.design.random_factors}
        in_groups = replace(rows, values=rows.values | codes, population=False)
        every = random.row_variances(self.state.points(in_groups))
        return every - random.row_variances(self.state.points(rows))

    def columns(self, rows: DesignRows, data: Table | InMemory, weights: Any) -> dict[str, Vector]:
        """The same on the scale that was asked for."""
        columns, family = self.at(rows, data, weights), self.state.family
        is_mean = self.type == "response" and not (self.slope or family.is_linear)
        return on_response_scale(family, columns, rows.index) if is_mean else columns

    def table(self, data: Table | InMemory, weights: Any) -> pd.Series | pd.DataFrame:
        """The result, with a row for each of the data's."""
        state, rows, own = self.state, self.rows(data), isinstance(data, InMemory)
        index = (rows.index if own else rows.input_index).copy()

        def placed(values: Matrix) -> Matrix:
            return values if own else in_place(rows, values)

        if self.type == "terms":
            fit, se = estimates.term_estimates(state, rows, self.variance)
            out = self._term_table(placed(fit), placed(se), index)
            for part in parts_of(state):
                out.attrs[f"{part.prefix}constant"] = estimates.term_constant(state, part)
            return out
        columns = self.columns(rows, data, weights)
        if self.interval is None:
            return pd.Series(placed(columns["fit"]), index=index, name="fit", copy=own)
        return pd.DataFrame({name: placed(values) for name, values in columns.items()}, index=index)

    def _term_table(self, fit: Matrix, se: Matrix, index: pd.Index) -> pd.DataFrame:
        names = [term.name for term in self.state.linear.coefficients.terms(self.state.design)]
        if se.shape != fit.shape or not names:
            return pd.DataFrame(fit, index=index, columns=pd.Index(names, name="term"), copy=False)
        columns = pd.MultiIndex.from_product([["fit", "se", "lower", "upper"], names], names=[None, "term"])
        half = self.quantile(self.df) * se
        return pd.DataFrame(np.hstack([fit, se, fit - half, fit + half]), index, columns, copy=False)


def require_interval(interval: str | None, level: float, robust: bool = False, weights: Any = None) -> None:
    """Refuse the arguments of an interval that was not asked for."""
    if interval is None:
        remedy = 'Add one, such as interval="confidence", or leave it out.'
        refuse_unused("without an interval", remedy, level=proportion("level", level) != 0.95, robust=robust)
    if interval != "prediction":
        remedy = 'It gives the precision of new observations, for interval="prediction".'
        refuse_unused(f"with interval={interval!r}", remedy, weights=weights is not None)


def require_random_effects(state: FitState, random: Any, new_levels: Any) -> None:
    """Check those arguments of ``predict``."""
    one_of("random", random, (True, False))
    one_of("new_levels", new_levels, (False, True))
    if (new_levels or not random) and not state.design.has_random_effects:
        raise Error(f"random= and new_levels= concern random effects, and {state.call} has none. Omit them.")


def with_limits(fit: Vector, variance: Vector, half: Vector) -> dict[str, Vector]:
    """The columns of a prediction with an interval."""
    return {"fit": fit, "se": np.sqrt(variance), "lower": fit - half, "upper": fit + half}


def _require_terms(state: RegressionState, derivative: int | str) -> None:
    if not state.coefficients:
        raise Error(f'{state.call} is not a sum of terms, so it has no type="terms". Use fs.gam for that.')
    if derivative:
        raise Error('type="terms" has no derivative. Leave one of the two out.')
    _ = state.statistics.term_centres  # they take a pass, which must not be left to the workers


def no_prediction_interval(family: Family) -> Error:
    """The error for a family whose responses are not a mean plus an error."""
    return Error(
        f"A prediction interval needs normal errors on the link scale, which the {family.name} family with "
        f'the {family.link.name} link does not have. Use interval="confidence" for the mean.'
    )


def on_response_scale(family: Family, columns: dict[str, Vector], index: pd.Index) -> dict[str, Vector]:
    """A linear predictor, perhaps with its error and limits, carried through the inverse link."""
    eta = within_range(family, columns["fit"], index)
    out = {"fit": family.mean(eta)}
    if "se" in columns:
        out["se"] = columns["se"] * np.abs(family.slope(eta))
        out["lower"], out["upper"] = family.mean_between(eta, columns["lower"], columns["upper"])
    return {name: np.where(np.isnan(eta), np.nan, values) for name, values in out.items()}


def smoother_matrix(state: RegressionState, at: Any) -> pd.DataFrame:
    """Rows of S at new data, or at the fit's own rows."""
    state.require(Feature.SMOOTHER_MATRIX)
    own, rows, n = state.source.collect().index, state.rows_at(at), state.n
    index = own if at is None else rows.input_index
    what = f"A smoother matrix of {len(index):,} by {n:,}"
    require_memory(2 * len(index) * n, what, "Ask for a few of its rows with at=.")
    points = state.smoother.points if at is None else state.smoother_points(rows)
    matrix = np.empty((len(rows), n))

    def fill(block: slice) -> None:
        matrix[block] = state.smoother.matrix(points[block])

    run(fill, blocks(len(rows), max(1, 8 * BLOCK_NUMBERS // n)), "Smoothing")
    matrix = matrix if at is None else in_place(rows, matrix)
    return pd.DataFrame(matrix, index=index.copy(), columns=own.copy(), copy=False)
