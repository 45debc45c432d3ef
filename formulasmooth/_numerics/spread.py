"""The standard deviation of a predictor, and a version that a missing-value code cannot inflate."""

import numpy as np

from formulasmooth._base import Vector

OUTLIER_JUMP = 5  # times as far from the median as any ordinary value; a long tail has no such jump
MOST_OUTLIERS = 0.1  # of the rows; more than this are a part of the distribution
INFLATION = 1.5  # far values that raise the sd by less than this factor do no harm


def sd(column: Vector, ddof: int = 1) -> float:
    """The standard deviation, in any unit without overflow; 0 for a constant."""
    width = np.ptp(column)
    return float(width and width * np.std((column - column[0]) / width, ddof=ddof))


def tame(column: Vector) -> Vector:
    """The column without its gross outliers: a few values far beyond all others that inflate the sd."""
    distance, most = np.abs(column - np.median(column)), max(1, MOST_OUTLIERS * len(column))
    if np.count_nonzero(distance >= distance.max() / OUTLIER_JUMP) > most:
        return column  # the usual case, which needs no sort
    rising, counts = np.unique(distance, return_counts=True)
    beyond = len(column) - np.cumsum(counts)[:-1]
    jumps = (rising[1:] / OUTLIER_JUMP > rising[:-1]) & (beyond <= most)
    # Where most rows share one value, the others hold all the information, and so are not outliers.
    jumps[: max(len(rising) // 2 - 1, 0)] = False
    for reach in rising[:-1][jumps]:
        kept = column[distance <= reach]
        if 0 < INFLATION * sd(kept) < sd(column):
            return kept
    return column
