"""The likelihoods of a class, whether or not the classes are in order."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np

from formulasmooth._base import Matrix, Positions, Vector
from formulasmooth._families.density import Density

LEAST_LOG = -100  # of a probability. Products of smaller ones would be subnormal, and slow


class Multinomial:
    """The multinomial logit. The response is the code of a class, from 0.

    The linear predictors are the log odds of each later class against the first.
    """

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


@dataclass(frozen=True)
class ProportionalOdds:
    """The model of McCullagh (1980): ``logit P(class <= k) = cut[k] - latent``.

    The linear predictors are the latent one, and the cuts above and below each row's own class. A row's
    probability ``F(upper - latent) - F(lower - latent)`` equals ``F(upper - latent) F(latent - lower)
    (1 - exp(lower - upper))`` for the logistic F. So the likelihood is that of two binary outcomes, with a
    factor for the gap between the cuts, and nothing cancels in the tails.
    """

    count: int  # of the classes. The response is the code of one, from 0

    def density(self, y: Vector, eta: Sequence[Vector]) -> Density:
        log, (above, below, gap), (of_above, of_below, of_gap) = _derivatives(self._margins(y, eta))
        return Density.of(
            log,
            [below - above, above + gap, -below - gap],
            [of_above + of_below],
            [-of_above, of_above + of_gap],
            [-of_below, -of_gap, of_below + of_gap],
        )

    def moves(self, y: Vector, eta: Sequence[Vector], change: Sequence[Vector]) -> Matrix:
        """To first order, the share of the log-likelihood's slope in each margin that this change removes."""
        _, slopes, curvatures = _derivatives(margins := self._margins(y, eta))
        return np.where(margins < -LEAST_LOG, curvatures / slopes * self._margins(y, change), 0)

    def _margins(self, y: Vector, eta: Sequence[Vector]) -> Matrix:
        """The latent value's distance inside the upper cut and the lower, and their gap: shape (3, n)."""
        upper, lower = np.where(y < self.count - 1, eta[1], np.inf), np.where(y > 0, eta[2], -np.inf)
        return np.array([upper - eta[0], eta[0] - lower, upper - lower])


def _derivatives(margins: Matrix) -> tuple[Vector, Matrix, Matrix]:
    """Each row's log-likelihood, its slope in each margin, and minus its curvature."""
    slopes, curvatures = np.empty((2, *margins.shape))
    odds = np.exp(np.maximum(-np.abs(margins[:2]), LEAST_LOG))  # of the less likely outcome
    likelier = 1 / (1 + odds)
    slopes[:2], curvatures[:2] = np.maximum(odds, margins[:2] < 0) * likelier, odds * likelier**2
    slopes[2] = 1 / np.expm1(np.minimum(margins[2], -LEAST_LOG))
    curvatures[2] = slopes[2] * (1 + slopes[2])
    log = np.minimum(margins[:2], 0).sum(axis=0) - np.log1p(odds[0] + odds[1] + odds[0] * odds[1])
    return log - np.log1p(slopes[2]), slopes, curvatures
