"""What intervals need beyond a standard error: the places that a band covers, and a new row's variance.

The places are chosen so that the order of the rows plays no part.
"""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from formulasmooth._base import Error, Matrix, Positions, Vector, listing, positive, warn
from formulasmooth._formula import DesignRows, Table, as_weights, read_weights
from formulasmooth._smoothing import TunableKnn, bands
from formulasmooth._smoothing.bands import GOLDEN
from formulasmooth._state.fit import FitState, RegressionState
from formulasmooth._state.source import InMemory

POINTS_PER_DF = 200  # along one predictor, more would add nothing to the largest error
PER_PREDICTOR = 6  # times as many for each further predictor
FEWEST_POINTS = 1000  # so few cost little, whatever the edf
MOST_ENDS = 20_000  # rows between which further points are placed
MOST_NEIGHBOURS = 100  # for a local variance in several predictors
FEWEST_NEIGHBOURS = 10  # fewer give a variance too noisy to use
BETWEEN = 400  # points added between the rows


def band_rows(state: FitState, order: Positions, hat: Vector, new: DesignRows | None) -> list[DesignRows]:
    """The rows that a band covers: some of the fit's, points between them, and some of the new ones."""
    own = state.frame.rows
    extra = np.clip(len(numeric_sources(own)) - 1, 0, 10)
    most = int(max(FEWEST_POINTS, POINTS_PER_DF * state.edf * PER_PREDICTOR**extra))
    parts = [thinned(own, order, hat, most), between(thinned(own, order, hat, MOST_ENDS), state.call.table)]
    return parts if new is None else [*parts, thinned(new, canonical_order(new), np.ones(len(new)), most)]


def posterior_multiple(gradients: Matrix, root: Matrix, level: float, df: float, *effects: Any) -> float:
    """The critical value under the posterior. With sigma on ``df``, a limit keeps its chance of a miss."""
    return float(-stdtrit(df, ndtr(-bands.normal_critical_value(gradients, root, level, *effects))))


def local_variance(state: RegressionState, rows: DesignRows, fit: Vector) -> tuple[Vector, float]:
    """The variance of an observation of weight 1 at each row, from the nearest residuals, and its df."""
    squares = (state.statistics.rstandard(state.rows) * state.sigma) ** 2
    known = np.flatnonzero(np.isfinite(squares))
    if not (len(known) and len(rows)):
        return np.full(len(rows), 0.0 if state.sigma == 0 else np.nan), state.df_residual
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


def canonical_order(rows: DesignRows, *last: Vector) -> Positions:
    """The rows sorted by each column of their variables, and then by ``last``. A factor is its codes."""
    keys = [*(column for values in rows.values.values() for column in np.atleast_2d(values.T)), *last]
    if not keys:
        return np.arange(len(rows))
    first = next((key for key in keys if key.dtype.kind == "f"), keys[0])
    order = np.argsort(first)
    return order if np.diff(first[order]).all() else np.lexsort([*keys[::-1], first])


def thinned(rows: DesignRows, order: Positions, importance: Vector, most: int) -> DesignRows:
    """About ``most`` of the rows, in that order: both ends, and others in proportion to their importance."""
    if len(order) <= most:
        return rows.take(order)
    running = np.cumsum(np.nan_to_num(importance[order]).clip(0))
    chosen = np.searchsorted(running, np.linspace(0, running[-1], most))
    return rows.take(order[np.union1d(chosen, [len(order) - 1])])


def numeric_sources(rows: DesignRows) -> list[str]:
    """The data columns that the model reads as numbers only."""
    design = rows.design
    grouping = {name for variable in design.all_factors for name in variable.sources}
    read = (name for variable in design.variables for name in variable.sources)
    return [name for name in dict.fromkeys(read) if name not in grouping]


def between(rows: DesignRows, table: Table) -> DesignRows:
    """Points on lines between rows of the same levels. With one predictor, a grid over its range."""
    design = rows.design
    columns = {name: table.column(name) for name in numeric_sources(rows) if name in table}
    names = [name for name, own in columns.items() if own.dtype.kind in "iufmM" and own.notna().any()]
    if not names or design.env_columns:
        return rows.take([])
    used = table.select(design.data_columns).take(np.asarray(rows.kept)).to_pandas().reset_index(drop=True)
    levels = [rows.values[factor.name] for factor in design.factors] or [np.zeros(len(rows))]
    groups = used[names[0]].groupby(levels)
    count = max(BETWEEN, min(50 * groups.ngroups, 10 * BETWEEN))
    share = np.arange(1, count + 1) * GOLDEN % 1  # evenly spread, and never a round number
    if len(names) == 1:
        start, end = (np.resize(ends.to_numpy(), count) for ends in (groups.idxmin(), groups.idxmax()))
    else:
        codes, rng = groups.ngroup().to_numpy(), np.random.default_rng(0)
        spaced = np.arange(count) * len(rows) // count
        start, end = (np.lexsort([rng.random(len(rows)), codes])[spaced] for _ in range(2))
    out = used.iloc[start].reset_index(drop=True)
    for name in names:
        column = used[name].astype(float) if pd.api.types.is_numeric_dtype(used[name]) else used[name]
        low, high = (column.iloc[ends].reset_index(drop=True) for ends in (start, end))
        out[name] = low + (high - low) * share
    return design.evaluate(out)


def places(rows: DesignRows, fit: Vector) -> Matrix:
    """Coordinates in which near rows have like variances: the variables if few, and otherwise the fit."""
    columns = [np.atleast_2d(values.T)[0] for values in rows.values.values()]
    return np.column_stack(columns if 0 < len(columns) <= 3 else [fit]).astype(float)
