"""Extra zeros and hurdles, as one wrapper in logarithms over any family (Lambert 1992; Mullahy 1986).

The last linear predictor is the logit of the chance of a zero that does not come from the family.
"""

import numpy as np
from scipy.special import expit, log_expit

from formulasmooth._base.arrays import Mask, Vector
from formulasmooth._families.density import Density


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
    chance, rest, log_rest = expit(logit), expit(-logit), log_expit(-logit)
    log_odds = np.where(is_zero, logit - own.log if mixed else np.inf, -np.inf)
    extra, usual = expit(log_odds), expit(-log_odds)  # the chances of each source, given the response
    log = log_rest + np.where(is_zero, np.logaddexp(logit, own.log) if mixed else logit, own.log)
    out = Density(log, np.empty((k + 1, n)), np.empty((k + 1, k + 1, n)))
    out.score[:k], out.score[k] = usual * own.score, extra * rest - usual * chance
    out.information[k, :k] = out.information[:k, k] = across = extra * out.score[:k]
    out.information[:k, :k] = usual * own.information - across * own.score[:, None]
    out.information[k, k] = chance * rest - extra * usual
    return out
