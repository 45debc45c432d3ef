"""What intervals need beyond a standard error: a whole curve's critical value, and a new row's variance."""

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtrit

from formulasmooth._base import Error, Matrix, Positions, Vector, listing, positive, warn
from formulasmooth._formula import DesignRows, Table, read_weights
from formulasmooth._formula.weights import as_weights
from formulasmooth._smoothing import bands
from formulasmooth._smoothing.knn import TunableKnn
from formulasmooth._state.landmarks import between, canonical_order, numeric_sources, places, thinned
from formulasmooth._state.regression import RegressionState
from formulasmooth._state.source import InMemory

POINTS_PER_DF = 200  # along one predictor, more would add nothing to the largest error
PER_PREDICTOR = 6  # times as many for each further predictor
FEWEST_POINTS = 1000  # so few cost little, whatever the edf
MOST_ENDS = 20_000  # rows between which further points are placed
MOST_NEIGHBOURS = 100  # for a local variance in several predictors
FEWEST_NEIGHBOURS = 10  # fewer give a variance too noisy to use


def band_rows(
    state: RegressionState, order: Positions, hat: Vector, new: DesignRows | None
) -> list[DesignRows]:
    """The rows that a band covers: some of the fit's, points between them, and some of the new ones."""
    own = state.frame.rows
    extra = np.clip(len(numeric_sources(own)) - 1, 0, 10)
    most = int(max(FEWEST_POINTS, POINTS_PER_DF * state.edf * PER_PREDICTOR**extra))
    parts = [thinned(own, order, hat, most), between(thinned(own, order, hat, MOST_ENDS), state.call.table)]
    return parts if new is None else [*parts, thinned(new, canonical_order(new), np.ones(len(new)), most)]


def posterior_multiple(gradients: Matrix, root: Matrix, level: float, df: float) -> float:
    """The critical value under the posterior. With sigma on ``df``, a limit keeps its chance of a miss."""
    return float(-stdtrit(df, ndtr(-bands.normal_critical_value(gradients, root, level))))


def local_variance(state: RegressionState, rows: DesignRows, fit: Vector) -> tuple[Vector, float]:
    """The variance of an observation of weight 1 at each row, from the nearest residuals, and its df."""
    squares = (state.statistics.rstandard(state.rows) * state.sigma) ** 2
    known = np.flatnonzero(np.isfinite(squares))
    if not (len(known) and len(rows)):
        return np.full(len(rows), 0.0 if state.sigma == 0 else math.nan), state.df_residual
    x = places(state.frame.rows, state.rows.linear_predictor)[known]
    most = len(x) if x.shape[1] == 1 else min(len(x), MOST_NEIGHBOURS)
    count = min(most, max(FEWEST_NEIGHBOURS, round(len(x) ** 0.6)))  # it grows, but more slowly than the rows
    nearest = TunableKnn(x, np.ones(len(x))).at(count)
    return nearest.apply(squares[known], np.nan_to_num(places(rows, fit))), min(count, state.df_residual)


def new_weights(state: RegressionState, rows: DesignRows, data: Table | InMemory, weights: Any) -> Vector:
    """The precision of a new observation at each complete row, of new data or of a partition of the fit."""
    if weights is None:
        if isinstance(data, InMemory):
            return data.frame.weights
        if state.source.tally.weighted:
            warn("The fit is weighted, but the new rows have no weights=. Each is taken to have weight 1.")
        return np.ones(len(rows))
    if isinstance(weights, Real):
        return np.full(len(rows), positive("weights", weights))
    if isinstance(data, InMemory):
        values = as_weights(data.per_row("weights", weights), "weights")
    else:
        values = read_weights(weights, data)[slice(None) if rows.kept is None else rows.kept]
    if (lacking := ~(values > 0)).any():
        raise Error(
            "A prediction interval needs a positive weight for every new row, and it is zero or missing "
            f"in rows {listing(rows.index[lacking])}."
        )
    return values
