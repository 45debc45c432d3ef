"""Each row's share of the information of a likelihood, and Pregibon's (1981) step without the row.

V is the inverse of the penalised information, P the covariance that it gives a row's K linear predictors, and
I the row's own information about them. The hat value is ``tr(P I)``.
"""

from typing import Any, NamedTuple

import numpy as np

from formulasmooth._base import Matrix, Vector
from formulasmooth._families import Density
from formulasmooth._smoothing.protocol import FULL_LEVERAGE, one_minus

FEW_PREDICTORS = 4  # with no more, elimination in all the rows at once is quicker than LAPACK in each


class Leverages(NamedTuple):
    """The rows are on the last axis of each array."""

    covariances: Matrix  # P, of shape (K, K, n)
    products: Matrix  # P I
    scores: Matrix  # (K, n)

    @classmethod
    def of(cls, covariances: Matrix, density: Density) -> "Leverages":
        if len(covariances) <= FEW_PREDICTORS:
            products = np.einsum("ijn,jkn->ikn", covariances, density.information)
        else:  # both are symmetric
            products = (np.ascontiguousarray(density.information.T) @ np.ascontiguousarray(covariances.T)).T
        return cls(covariances, products, density.score)

    @property
    def hat(self) -> Vector:
        return np.einsum("iin->n", self.products)

    def deletion(self, shares: Vector | float = 1.0) -> tuple[Matrix, Matrix]:
        """The scores that the step without this share of each row undoes, and its changes to the row's fit.

        Both have shape (K, n). The change in the coefficients is minus V times the gradient of those scores.
        """
        identity, scores = np.eye(len(self.scores)), shares * self.scores
        rest = identity[:, :, None] - shares * self.products.transpose(1, 0, 2)
        if len(rest) > FEW_PREDICTORS:
            regular = rest.transpose(2, 0, 1) + FULL_LEVERAGE * identity
            inflated: Any = np.linalg.solve(regular, scores.T[:, :, None])[:, :, 0].T
        else:
            with np.errstate(all="ignore"):
                for k in range(len(rest)):  # Gauss-Jordan elimination
                    ratios = rest[:, k] / one_minus(1 - rest[k, k])
                    ratios[k] = 0
                    rest, scores = rest - ratios[:, None] * rest[k], scores - ratios * scores[k]
                inflated = scores / one_minus(1 - np.einsum("iin->in", rest))
        return inflated, -np.einsum("ijn,jn->in", self.covariances, inflated)
