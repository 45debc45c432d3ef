"""The places at which a band must hold, chosen so that the order of the rows plays no part."""

import numpy as np
import pandas as pd

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._formula import DesignRows, Table
from formulasmooth._smoothing.thinning import GOLDEN

BETWEEN = 400  # points added between the rows


def variables(rows: DesignRows) -> list[Vector]:
    """Every column of the evaluated variables. A factor is its codes."""
    return [column for values in rows.values.values() for column in np.atleast_2d(values.T)]


def canonical_order(rows: DesignRows, *last: Vector) -> Positions:
    """The rows sorted by their variables, and then by ``last``."""
    keys = [*variables(rows), *last]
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
    grouping = {name for variable in design.factors for name in variable.sources}
    read = (name for variable in design.variables for name in variable.sources)
    return [name for name in dict.fromkeys(read) if name not in grouping]


def between(rows: DesignRows, table: Table) -> DesignRows:
    """Points on lines between rows of the same levels. With one predictor, a grid over its range."""
    design = rows.design
    names = [name for name in numeric_sources(rows) if name in table and _has_midpoints(table.column(name))]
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


def _has_midpoints(column: pd.Series) -> bool:
    return column.dtype.kind in "iufmM" and not column.isna().all()


def places(rows: DesignRows, fit: Vector) -> Matrix:
    """Coordinates in which near rows have like variances: the variables if few, and otherwise the fit."""
    columns = [np.atleast_2d(values.T)[0] for values in rows.values.values()]
    return np.column_stack(columns if 0 < len(columns) <= 3 else [fit]).astype(float)
