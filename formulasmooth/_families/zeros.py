"""Extra zeros and hurdles, as one wrapper in logarithms over any family (Lambert 1992; Mullahy 1986).

The last linear predictor is the logit of the chance of a zero that does not come from the family.
"""

import numpy as np

from formulasmooth._base import Mask, Vector
from formulasmooth._families.density import Density, log_chances


def truncated(own: Density, at_zero: Density) -> Density:
    """The log-likelihood given that the response is not zero."""
    odds, score = 1 / np.expm1(-at_zero.log), at_zero.score
    return Density(
        own.log + np.log1p(odds),
        own.score + odds * score,
        own.information + odds * (at_zero.information - (1 + odds) * score * score[:, None]),
    )


def with_zeros(own: Density, is_zero: Mask, logit: Vector, mixed: bool) -> Density:
    """The log-likelihood with the zero part. If ``mixed``, the family gives some of the zeros."""
    k, n = own.score.shape
    log_chance, log_rest = log_chances(logit)
    chance, rest = np.exp(log_chance), np.exp(log_rest)
    # These are the chances of each source, given the response.
    extra, usual, log_zero = is_zero * 1.0, ~is_zero * 1.0, logit
    if mixed:
        logs = log_chances(logit - own.log)
        extra, usual = extra * np.exp(logs[0]), usual + extra * np.exp(logs[1])
        log_zero = np.maximum(logit, own.log) - np.maximum(*logs)
    log = log_rest + np.where(is_zero, log_zero, own.log)
    out = Density(log, np.empty((k + 1, n)), np.empty((k + 1, k + 1, n)))
    out.score[:k], out.score[k] = usual * own.score, extra * rest - usual * chance
    out.information[k, :k] = out.information[:k, k] = across = extra * out.score[:k]
    for j in range(k):
        out.information[j, :k] = usual * own.information[j] - across[j] * own.score
    out.information[k, k] = chance * rest - extra * usual
    return out
