"""A Dask Series as an argument, matched with a frame's rows one partition at a time.

Dask's own alignment is never used. Unless both have known divisions it shuffles on the index, and where
labels repeat, as they do after ``read_csv``, that gives rows the values of other rows.
"""

from functools import partial
from typing import Any

import pandas as pd

from formulasmooth._base import Error, listing


def without_rows(collection: Any) -> Any:
    """An empty pandas object with the dtypes that Dask expects. Dask documents this member."""
    return collection._meta  # noqa: SLF001


def _same_source(frame: Any, series: Any) -> bool:
    """Whether both are made from the same partitions, by steps that each keep to one partition."""
    from dask.base import tokenize
    from dask.dataframe.dask_expr._expr import are_co_aligned

    # Dask counts reads of different columns of one dataset as aligned, but may then divide them differently.
    ours, theirs = (
        {tokenize(step) for step in each.expr.walk() if not step.dependencies()} for each in (frame, series)
    )
    return bool(ours & theirs) and are_co_aligned(frame.expr, series.expr)


def require_matching(argument: str, frame: Any, series: Any) -> None:
    """Refuse a Series unless each of its partitions is known to go with the frame's at the same position."""
    if series.npartitions != frame.npartitions:
        counts = f"it has {series.npartitions} partitions where the frame has {frame.npartitions}"
        raise _unmatched(argument, counts)
    same_labels = frame.npartitions == 1 or (frame.known_divisions and frame.divisions == series.divisions)
    if not (same_labels or _same_source(frame, series)):
        raise _unmatched(argument, "it is not computed from this frame, nor has it the same known divisions")


def with_column(frame: Any, name: str, series: Any, argument: str) -> Any:
    """The frame with a Series that has passed ``require_matching`` as a further column."""
    import dask
    import dask.dataframe as dd

    same_source = _same_source(frame, series)
    join = partial(_joined, name, argument, same_source)
    meta = join(without_rows(frame), without_rows(series))
    if same_source:
        return frame.map_partitions(join, series, meta=meta, enforce_metadata=False)
    # Dask's full optimisation may merge the partitions of one and not of the other.
    parts = (each.simplify().to_delayed(optimize_graph=False) for each in (frame, series))
    joined = [dask.delayed(join)(*pair) for pair in zip(*parts, strict=True)]
    return dd.from_delayed(joined, meta, frame.divisions, verify_meta=False)


def _joined(name: str, argument: str, same_source: bool, rows: pd.DataFrame, values: pd.Series) -> Any:
    """One partition with its values. Those from the same source are missing where a step dropped the row."""
    # Rows that share a label may come in another order from another source, even if the indexes are equal.
    if len(rows) and not (same_source and values.index.equals(rows.index)):
        if not (values.index.is_unique and rows.index.is_unique):
            raise _unmatched(argument, "labels repeat within a partition")
        if not same_source and len(lacking := rows.index.difference(values.index, sort=False)):
            raise _unmatched(argument, f"its index lacks {listing(lacking)}")
        values = values.reindex(rows.index)
    return rows.assign(**{name: values.array[: len(rows)]})


def _unmatched(argument: str, reason: str) -> Error:
    return Error(
        f"The Dask Series given as {argument} cannot be matched with the frame's rows: {reason}. Give the "
        'name of a column, or compute the Series from the very frame that you pass, as in 1 / frame["v"], '
        "after any persist() or repartition()."
    )
