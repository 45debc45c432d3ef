"""The multinomial logit. Its linear predictors are the log odds of each later class against the first."""

from collections.abc import Sequence
from typing import cast

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._families.density import Density

LEAST_LOG = -100  # of a probability. Products of smaller ones would be subnormal, and slow


class Multinomial:
    """The response is the code of a class, from 0."""

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        (mu, logs), later = _probabilities(eta), np.arange(len(eta))
        own = cast(Positions, y), np.arange(len(y))
        # Subtraction would round the complement of a near certainty, so add up the other classes.
        complement = (1 - np.eye(len(mu))) @ mu
        score = -mu
        information = score[1:, None] * mu[1:]
        information[later, later] = mu[1:] * complement[1:]
        score[own] = complement[own]
        return Density(logs[own], score[1:], information)

    def moves(self, y: Vector, eta: Sequence[Vector], change: Sequence[Vector]) -> Matrix:
        """To first order, the share of each unobserved class's probability that this change removes."""
        (mu, logs), scores = _probabilities(eta), np.vstack([np.zeros(len(y)), *change])
        moves = (mu * scores).sum(axis=0) - scores
        moves[y, np.arange(len(y))] = 0
        return moves * (logs > LEAST_LOG)  # the others had no part in the step, and magnify its rounding


def _probabilities(eta: Sequence[Vector]) -> tuple[Matrix, Matrix]:
    """Those of all the classes, and their logarithms, each of shape (classes, n)."""
    scores = np.vstack([np.zeros(len(eta[0])), *eta])
    scores -= scores.max(axis=0)
    mu = np.exp(np.maximum(scores, LEAST_LOG))
    total = mu.sum(axis=0)
    mu /= total
    scores -= np.log(total)
    return mu, scores
