"""A fingerprint of rows, which depends neither on their order nor on how they are divided."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from formulasmooth._base import Error, blocks
from formulasmooth._formula import Table

# The number of hashes kept. If one row in 500 changes, they fail to show it about once in 3,600 times.
SAMPLED = 4096
_CACHED_ROWS = 32_768  # the hashes of this many rows stay in the processor's cache between columns
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that multiplying by it loses no bits


class Fingerprint(NamedTuple):
    """The sum of the rows' hashes checks a whole pass. The smallest ones check a partition on its own."""

    columns: tuple[str, ...]
    total: int
    smallest: Any

    @classmethod
    def of(cls, table: Table, columns: tuple[str, ...]) -> "Fingerprint":
        hashes = _row_hashes(table, columns)
        return cls(columns, int(hashes.sum()), _smallest(hashes))

    @classmethod
    def merge(cls, parts: Sequence["Fingerprint"]) -> "Fingerprint":
        hashes = np.concatenate([part.smallest for part in parts])
        return cls(parts[0].columns, sum(part.total for part in parts) % 2**64, _smallest(hashes))

    def checked_total(self, table: Table) -> int:
        """The sum of a partition's hashes. A hash small enough for the sample must be in the sample."""
        hashes = _row_hashes(table, self.columns)
        sampled = hashes if len(self.smallest) < SAMPLED else hashes[hashes <= self.smallest.max()]
        if not np.isin(sampled, self.smallest).all():
            raise _other_rows()
        return int(hashes.sum())

    def require_total(self, total: int) -> None:
        """Refuse a pass whose partitions' totals do not add up to the fit's."""
        if total % 2**64 != self.total:
            raise _other_rows()


def _other_rows() -> Error:
    return Error(
        "The Dask frame now gives other rows than it gave the fit: its source has changed, or its recipe "
        "is random. Fit again with fit.update(), or hold the rows fixed with frame.persist() before fitting."
    )


def _smallest(hashes: Any) -> Any:
    return hashes if len(hashes) <= SAMPLED else np.partition(hashes, SAMPLED)[:SAMPLED].copy()


def _row_hashes(table: Table, columns: Sequence[str]) -> Any:
    hashes, bits = np.full(len(table), _MIXER), [_bits(table.column(name)) for name in columns]
    for rows in blocks(len(table), _CACHED_ROWS):
        block = hashes[rows]
        for column in bits:
            block ^= column[rows]
            _mix(block)
        _mix(block)  # without this, two rows could swap their last values and keep their sum
    return hashes


def _mix(hashes: Any) -> None:
    hashes ^= hashes >> 32  # multiplying affects only higher bits, and floats differ mostly in high bits
    hashes *= _MIXER


def _bits(column: pd.Series) -> Any:
    """64 bits for each value. They do not depend on the dtype, which a reader may widen."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan).view(np.uint64)
    codes, distinct = pd.factorize(column)
    values = pd.Series(distinct).infer_objects()
    bits = _bits(values) if values.dtype.kind in "biuf" else pd.util.hash_pandas_object(values, index=False)
    return np.append(bits, np.array([np.nan]).view(np.uint64))[codes]
