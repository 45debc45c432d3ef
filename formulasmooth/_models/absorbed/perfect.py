"""Drops the rows that the absorbed factors alone fit perfectly, as fixest does."""

from dataclasses import replace

import numpy as np

from formulasmooth._base.arrays import Mask, Positions, Vector
from formulasmooth._base.errors import Error
from formulasmooth._formula import ModelFrame


def informative_rows(frame: ModelFrame, side: Vector | None = None) -> Positions | None:
    """The rows that are left, or None if all are. Dropping some can leave others fitted perfectly.

    A level is fitted perfectly if it has one row, or if only one infinite effect fits all its rows. ``side``
    is ``Family.side`` of each response.
    """
    codes = [frame.rows.codes(grouping) for grouping in frame.design.absorbed]
    kept = None
    while True:
        perfect: Mask | None = None
        for levels in codes:
            counts = np.bincount(levels)
            lost = counts == 1
            if side is not None:
                lost |= (np.abs(np.bincount(levels, side)) == counts) & (counts > 0)
            if lost.any():
                perfect = lost[levels] if perfect is None else perfect | lost[levels]
        if perfect is None:
            return kept
        left = np.flatnonzero(~perfect)
        kept = left if kept is None else kept[left]
        codes, side = [levels[left] for levels in codes], None if side is None else side[left]


def on_rows(frame: ModelFrame, kept: Positions | None) -> ModelFrame:
    """The frame of those rows, with a count of the others."""
    if kept is None:
        return frame
    dropped = frame.n_perfect + len(frame.rows) - len(kept)
    if not len(kept):
        factors = " + ".join(grouping.name for grouping in frame.design.absorbed)
        raise Error(
            f"The absorbed factors ({factors}) fit all {dropped:,} rows perfectly, as each level has one row "
            "or a response that never leaves the end of its range. Absorb coarser groups."
        )
    return replace(
        frame, rows=frame.rows.take(kept), y=frame.y[kept], weights=frame.weights[kept], n_perfect=dropped
    )
