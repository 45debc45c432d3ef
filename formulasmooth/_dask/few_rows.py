"""The few rows of partitioned data that the client holds: a random sample, and the responses' extremes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from formulasmooth._base import Positions, Vector
from formulasmooth._formula import ModelFrame

# A fit to so many rows is three steps from that to 1e8, and they bracket a quartile within 2% of the rows.
SAMPLE_ROWS = 2**16
SAMPLE_NUMBERS = 2**22  # a sample of many columns has fewer rows, so that it stays within 32 MB
_BY_ROW = "values", "offset", "part_offsets"


def sample_share(n: int, columns: int) -> float:
    """The share of each partition's rows that goes into the sample."""
    return min(1.0, min(SAMPLE_ROWS, SAMPLE_NUMBERS // max(columns, 1)) / n)


def sample_of(frame: ModelFrame, share: float, seed: int) -> ModelFrame:
    """This share of the rows, rounded up. The same seed gives a restarted worker the same rows."""
    n = len(frame.rows)
    chosen = np.random.default_rng(seed).choice(n, int(np.ceil(share * n)), replace=False, shuffle=False)
    return joined([_take(frame, np.sort(chosen))])


def witnesses_of(frame: ModelFrame) -> ModelFrame:
    """Rows that show the range of the responses and weights, and whether any of them is not whole."""
    if not len(frame.rows):
        return joined([frame])
    w, y = frame.weights, frame.y.reshape(len(frame.rows), -1)
    first, total = y[:, 0], y.sum(axis=1)
    with np.errstate(all="ignore"):  # only the order of the values matters here
        inside = first * (1 - first)
        measures = [*y.T, *-y.T, inside, *map(_fraction, y.T)]
        if frame.weighted:
            measures += [np.abs(first) * np.sqrt(w), -w, _fraction(w), _fraction(w * first) * (inside > 0)]
        if y.shape[1] > 1:
            measures += [total, first / total, -first / total]
    return joined([_take(frame, np.unique([measure.argmax() for measure in measures]))])


def _fraction(values: Vector) -> Vector:
    return np.abs(values - np.round(values))


def _take(frame: ModelFrame, rows: Positions) -> ModelFrame:
    return replace(frame, rows=frame.rows.take(rows), y=frame.y[rows], weights=frame.weights[rows])


def joined(frames: Sequence[ModelFrame]) -> ModelFrame:
    """The rows of these frames in one, numbered from 0."""

    def together(arrays: list[Any]) -> Any:
        """Arrays end to end, or the same for each name in dicts of arrays."""
        if isinstance(arrays[0], dict):
            return {name: together([own[name] for own in arrays]) for name in arrays[0]}
        return None if arrays[0] is None else np.concatenate(arrays)

    y = together([frame.y for frame in frames])
    fields = {name: together([getattr(frame.rows, name) for frame in frames]) for name in _BY_ROW}
    rows = replace(frames[0].rows, **fields, input_index=pd.RangeIndex(len(y)), kept=None, y=y)
    return replace(frames[0], rows=rows, y=y, weights=together([frame.weights for frame in frames]))
