"""P-values and limits that allow for making several comparisons."""

import math

import numpy as np
from scipy.special import stdtr, stdtrit

from formulasmooth._base.arrays import Vector
from formulasmooth._numerics import studentised_range

ADJUSTMENTS = ("tukey", "holm", "bonferroni", "fdr", "none")
NAMES = {
    "tukey": "Tukey",
    "sidak": "Sidak, since Tukey's is only for all pairs",
    "holm": "Holm for p-values and Bonferroni for limits",
    "bonferroni": "Bonferroni",
    "fdr": "Benjamini and Hochberg for p-values and Bonferroni for limits",
}


def family_size(df: Vector) -> int:
    """The number of comparisons that could be estimated. The others have no degrees of freedom."""
    return int(np.count_nonzero(~np.isnan(df)))


def adjusted(statistic: Vector, df: Vector, adjust: str, level: float) -> tuple[Vector, Vector]:
    """The p-values of one family of t statistics, and the multiples of their errors that give the limits."""
    count = family_size(df)
    p = 2 * stdtr(df, -np.abs(statistic))
    if count <= 1 or adjust == "none":
        return p, stdtrit(df, 0.5 + level / 2)
    if adjust == "tukey":
        means, root = (1 + math.sqrt(1 + 8 * count)) / 2, math.sqrt(2)  # so many means have this many pairs
        tail = studentised_range.upper_tail(root * np.abs(statistic), means, df)
        return tail, studentised_range.critical_value(level, means, df) / root
    if adjust == "sidak":
        with np.errstate(divide="ignore"):  # a p-value may be 1
            return -np.expm1(count * np.log1p(-p)), stdtrit(df, 0.5 + level ** (1 / count) / 2)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    rank = np.arange(len(order))
    if adjust == "holm":
        p[order] = np.maximum.accumulate((count - rank) * p[order])
    elif adjust == "fdr":
        p[order] = np.minimum.accumulate((count / (rank + 1) * p[order])[::-1])[::-1]
    else:
        p *= count
    return np.minimum(p, 1), -stdtrit(df, (1 - level) / (2 * count))
