"""Drops the rows that the absorbed factors alone fit perfectly, as fixest does."""

from dataclasses import replace

import numpy as np

from formulasmooth._base import Error, Positions, Vector
from formulasmooth._formula import ModelFrame


def informative_rows(
    frame: ModelFrame, side: Vector | None = None, singletons: bool = True
) -> Positions | None:
    """The rows that are left, or None if all are. Dropping some can leave others fitted perfectly.

    A level is fitted perfectly if it has one row, or if only one infinite effect fits all its rows. ``side``
    is ``Family.side`` of each response. Without ``singletons``, a level of one row stays.
    """
    codes = [frame.rows.codes(grouping) for grouping in frame.design.absorbed]
    counts = [np.bincount(levels) for levels in codes]
    sides = [0 * own for own in counts] if side is None else [np.bincount(levels, side) for levels in codes]
    kept, dropping = np.ones(len(frame.rows), dtype=bool), True
    while dropping:
        dropping = False
        for levels, count, total in zip(codes, counts, sides, strict=True):
            if (lost := ((count == 1) & singletons) | ((np.abs(total) == count) & (count > 0))).any():
                rows, dropping = np.flatnonzero(lost.take(levels) & kept), True
                kept[rows] = False
                for other, their_count, their_total in zip(codes, counts, sides, strict=True):
                    np.subtract.at(their_count, other[rows], 1)
                    if side is not None:
                        np.subtract.at(their_total, other[rows], side[rows])
    return None if kept.all() else np.flatnonzero(kept)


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
    rows, weights = frame.rows.take(kept), frame.weights[kept if frame.weighted else slice(len(kept))]
    return replace(frame, rows=rows, y=rows.y, weights=weights, n_perfect=dropped)
