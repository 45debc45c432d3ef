"""The proportional odds model of McCullagh (1980): ``logit P(class <= k) = cut[k] - latent``.

A row's probability ``F(upper - latent) - F(lower - latent)`` equals ``F(upper - latent) F(latent - lower)
(1 - exp(lower - upper))`` for the logistic F. So the likelihood is that of two binary outcomes, with a factor
for the gap between the cuts, and nothing cancels in the tails.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._families.density import Density
from formulasmooth._families.multinomial import LEAST_LOG


@dataclass(frozen=True)
class ProportionalOdds:
    """The linear predictors are the latent one, and the cuts above and below each row's own class."""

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
