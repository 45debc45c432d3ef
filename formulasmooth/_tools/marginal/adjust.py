"""P-values and limits that allow for making several comparisons."""

import math

import numpy as np
from scipy.special import stdtr, stdtrit

from formulasmooth._base import Matrix, Vector
from formulasmooth._numerics.multivariate_t import largest_t
from formulasmooth._numerics.studentised import largest_pair

NAMES = {
    "tukey": "Tukey",
    "mvt": "multivariate t",
    "sidak": "Sidak",
    "holm": "Holm for p-values and Bonferroni for limits",
    "bonferroni": "Bonferroni",
    "fdr": "Benjamini and Hochberg for p-values and Bonferroni for limits",
}
NO_LIMITS_OF_THEIR_OWN = ("holm", "fdr")


def family_size(df: Vector) -> int:
    """The number of comparisons that could be estimated. The others have no degrees of freedom."""
    return int(np.count_nonzero(~np.isnan(df)))


def adjusted(
    statistic: Vector, df: Vector, adjust: str, level: float, covariance: Matrix | None = None
) -> tuple[Vector, Vector]:
    """The p-values of one family of t statistics, and the multiples of their errors that give the limits.

    ``"mvt"`` needs the covariance of the estimates that have degrees of freedom.
    """
    count = family_size(df)
    p = 2 * stdtr(df, -np.abs(statistic))
    if count <= 1 or adjust == "none":
        return p, stdtrit(df, 0.5 + level / 2)
    if adjust in ("tukey", "mvt"):
        means = (1 + math.sqrt(1 + 8 * count)) / 2  # so many means have this many pairs
        largest = largest_pair(means) if covariance is None else largest_t(_correlation(covariance))
        return largest.upper_tail(np.abs(statistic), df), largest.critical_value(level, df)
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


def _correlation(covariance: Matrix) -> Matrix:
    """The correlations among the estimates that vary. In a perfect fit none does, and one test is left."""
    varies = np.diag(covariance) > 0
    sd = np.sqrt(np.diag(covariance)[varies])
    return covariance[np.ix_(varies, varies)] / sd / sd[:, None] if varies.any() else np.ones((1, 1))
