"""The variance of the absorbed effects at many points, when the rows have unequal variances."""

import numpy as np

from formulasmooth._base.arrays import Positions, Vector, require_memory
from formulasmooth._models.absorbed.absorber import Absorber

# So many are held at once, each with a row for every level and a column for each outside the first factor.
TABLES = 5


def effect_variances(absorber: Absorber, weights: Vector, meat: Vector, codes: list[Positions]) -> Vector:
    """``d' A C' diag(meat) C A d`` for the dummies d of each point, where A inverts ``C' W C``.

    By block elimination, ``A d = e / total + G t``. Here e marks the point's level of the first factor, of
    that total weight, and G holds A's columns for the other factors. The vector t is the point's dummies of
    those factors, less their mean in its level. So one pass over the rows serves all the points.
    """
    first, (levels, *sizes) = absorber.codes[0], absorber.sizes
    totals = np.bincount(first, weights, levels)
    totals[totals == 0] = 1  # a level with no rows has no effect, which the caller marks
    own = codes[0]
    variance = (np.bincount(first, meat, levels) / totals / totals)[own]
    if not sizes:
        return variance
    width, starts = sum(sizes), np.cumsum([0, *sizes[:-1]])
    require_memory(TABLES * (levels + width) * width, "These variances", "Predict at fewer points.")
    dummies = absorber.columns.sparse()
    means = (dummies.T[:levels] @ (dummies[:, levels:] * weights[:, None])).toarray() / totals[:, None]
    g = absorber.elimination.solve(np.eye(levels + width, width, -levels))
    met = (dummies.T @ (dummies * meat[:, None])) @ g
    inner, cross = g.T @ met, met[:levels] / totals[:, None]
    # The rest is 2 cross t + t' inner t, which is expanded in the point's dummies and its level's means.
    linear = cross - means @ inner
    variance -= np.einsum("ij,ij->i", cross + linear, means)[own]
    places = [at + start for at, start in zip(codes[1:], starts, strict=True)]
    for place in places:
        variance += 2 * linear[own, place] + sum(inner[place, other] for other in places)
    return variance
