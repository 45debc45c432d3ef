"""The first pass over partitions: what each column holds, and a few rows to try a formula on."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error
from formulasmooth._dask.partitions import Partitions
from formulasmooth._formula import ColumnType, Factor, Table, label, read_column, read_weights
from formulasmooth._formula.columns import column_type, tidied
from formulasmooth._formula.observe import no_weighted_rows

SPECIMEN_ROWS = 64  # enough to show the type of each term, and few enough to send from every partition

# If a column has the first type of a pair in some partitions and the second in others, it gets the second.
_WIDENED = {("logical", "number"), *((kind, "text") for kind in ("datetime", "factor", "logical", "number"))}


class Survey(NamedTuple):
    n: int
    n_weighted: int  # the rows whose weight is not zero
    types: dict[str, set[ColumnType]]  # of the partitions in which a column has values
    categories: dict[str, list[tuple[Any, ...]]]  # the different lists of categories that a column has
    specimen: pd.DataFrame


def _specimen_rows(n: int) -> Any:
    """Evenly spaced positions among ``n`` rows."""
    return np.linspace(0, n - 1, min(n, SPECIMEN_ROWS)).astype(np.intp)


def _of_partition(names: Sequence[str], weights: str | None, table: Table) -> Survey:
    n = len(table)
    if weights is not None:
        table = table.take(np.flatnonzero(read_weights(weights, table)))
    types: dict[str, set[ColumnType]] = {name: set() for name in names}
    categories: dict[str, list[tuple[Any, ...]]] = {name: [] for name in names}
    for name in names:
        series = table.raw(name)
        if isinstance(series.dtype, pd.CategoricalDtype):
            categories[name].append(tuple(series.cat.categories.tolist()))
        if (present := series.notna().to_numpy()).any():
            examined = series if series.dtype == object else series.iloc[[present.argmax()]]
            types[name].add(column_type(examined, read_column(examined, name))._replace(levels=()))
    specimen = table.take(_specimen_rows(len(table))).to_pandas().set_axis(table.names, axis=1)
    return Survey(n, len(table), types, categories, specimen)


def _merge(parts: Sequence[Survey]) -> Survey:
    names = parts[0].types
    frames = [part.specimen for part in parts if part.n_weighted] or [parts[0].specimen]
    mixed = {name: object for name in frames[0] if len({frame[name].dtype for frame in frames}) > 1}
    specimen = pd.concat([frame.astype(mixed) for frame in frames])
    types = {name: set().union(*(part.types[name] for part in parts)) for name in names}
    lists = {name: list(dict.fromkeys(chain(*(part.categories[name] for part in parts)))) for name in names}
    n, n_weighted = sum(part.n for part in parts), sum(part.n_weighted for part in parts)
    return Survey(n, n_weighted, types, lists, specimen.iloc[_specimen_rows(len(specimen))])


def survey(
    data: Partitions, names: Sequence[str], weights: str | None
) -> tuple[int, dict[str, ColumnType], pd.DataFrame]:
    """The number of rows, the type of each column, and rows from all over the data that have those types."""
    found = data.reduce([*names, weights], partial(_of_partition, names, weights), _merge)
    if found is None or not found.n_weighted:
        raise no_weighted_rows(found.n if found else 0)
    types, specimen = {}, found.specimen.copy()
    for name in names:
        types[name] = _common_type(name, found.types[name])
        if types[name].kind in ("factor", "ordered"):
            levels = _common_categories(name, found.categories[name], types[name].kind == "ordered")
            specimen[name] = pd.Categorical(specimen[name], list(levels))
            if types[name].kind == "ordered":
                spelt = tidied(Factor(np.empty(0, np.intp), levels, "ordered")).levels
                types[name] = types[name]._replace(levels=spelt)
    return found.n, types, specimen


def _common_type(name: str, types: set[ColumnType]) -> ColumnType:
    kinds = sorted({each.kind for each in types}) or ["number"]
    kind = kinds[-1] if len(kinds) == 1 or (kinds[0], kinds[-1]) in _WIDENED else None
    zones = sorted({each.zone for each in types}, key=str) or [None]
    if kind is None or (kind == "datetime" and len(zones) > 1 and None in zones):
        held = " and ".join(kinds) if kind is None else "dates with and without a time zone"
        raise Error(
            f"Column {name!r} differs in type between partitions: it holds {held}. "
            "Give it one dtype, with .astype(...) or the dtype= of the reader."
        )
    return ColumnType(kind, max([0.0, *(each.epsilon for each in types)]), zones[0])


def _common_categories(name: str, lists: Sequence[tuple[Any, ...]], ordered: bool) -> tuple[Any, ...]:
    """One order for categories that differ by partition, as they do where Dask calls them unknown."""
    levels = pd.Index(list(dict.fromkeys(chain(*lists))), tupleize_cols=False)
    if all(pd.Index(each, tupleize_cols=False).is_monotonic_increasing for each in lists):
        # Each partition sorted its own, as pandas would have sorted them all.
        return tuple(pd.Categorical(levels).categories.tolist())
    longest = max(lists, key=len)
    if all([level for level in longest if level in own] == list(own) for own in map(dict.fromkeys, lists)):
        return longest
    if ordered:
        raise Error(
            f"Column {name!r} is ordered, but its partitions disagree on the order of {label(levels[0])!r} "
            "and the other levels. Set it with .astype(pd.CategoricalDtype(levels, ordered=True))."
        )
    return tuple(levels.tolist())
