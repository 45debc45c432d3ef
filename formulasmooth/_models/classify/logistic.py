"""Logistic regression as a classifier, for two classes or many."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.cached import cached
from formulasmooth._base.threads import each
from formulasmooth._models.classify.maximum import Newton, maximise
from formulasmooth._models.classify.multinomial import (
    class_probabilities,
    class_scores,
    is_separated,
    newton_at,
    row_blocks,
)
from formulasmooth._models.classify.parametric import Parametric
from formulasmooth._smoothing.protocol import FULL_LEVERAGE


class Logistic(Parametric):
    """Unpenalised multinomial logit. Scores are log odds against the first class. R: ``nnet::multinom``."""

    link = "logit"

    @cached
    def _swap(self) -> Positions:
        """The iterations take a far row's class as the first, so that its curvature is on the diagonal."""
        swap, row = np.arange(self.count), self.basis.far_row
        if row is not None:
            swap[[0, self.codes[row]]] = self.codes[row], 0
        return swap

    def _against_first(self, scores: Matrix) -> Matrix:
        """Scores with a column for each swapped class, as log odds against the true first class."""
        return scores[:, self._swap] - scores[:, self._swap[:1]] if self._swap[0] else scores

    def size(self, rank: int) -> int:
        return rank * (self.count - 1)

    @property
    def observations(self) -> float:
        return len(self.codes) * (self.count - 1)

    def names(self, columns: Sequence[str], classes: pd.Index) -> tuple[pd.Index, Positions]:
        names = pd.MultiIndex.from_product([classes[1:], columns], names=["class", "term"])
        return names, np.tile(np.arange(len(columns)), self.count - 1)

    def _maximise(self, z: Matrix, weights: Vector, near: Matrix | None = None) -> tuple[Newton, bool]:
        codes = self._swap[self.codes]
        evaluate = partial(newton_at, z, codes, weights)
        start = np.zeros((z.shape[1], self.count - 1)) if near is None else near
        return maximise(evaluate, start, partial(is_separated, z, codes), self.basis.farthest)

    def _scores(self, z: Matrix, coefficients: Matrix) -> Matrix:
        return self._against_first(class_scores(z, coefficients).T)

    def _to_predictors(self) -> Matrix:
        contrasts = self._against_first(np.eye(self.count)[1:])[:, 1:].T
        return np.kron(contrasts, self.basis.column_root()).astype(float, copy=False)

    def _delete(self, z: Matrix, root: Matrix) -> tuple[Vector, Matrix]:
        """A row's block of the hat matrix is formed as a product of a matrix with its transpose.

        So it stays positive, however little curvature separation leaves.
        """
        root = root.reshape(self.count - 1, z.shape[1], -1)
        identity = np.eye(self.count)

        def of_block(rows: slice) -> tuple[Vector, Matrix]:
            mu, complement, _ = (
                part.T for part in class_probabilities(class_scores(z[rows], self.last.coefficients))
            )
            weights, shares = self.weights[rows, None], self.shares[rows, None, None]
            # For each row, a square root of the covariance of its scores.
            covariance_root = (z[rows] @ root).transpose(1, 0, 2)
            # For each class that the row might have had: its residuals, times the root of its probability.
            outcomes = np.where(identity[:, 1:], complement[:, None, 1:], -mu[:, None, 1:])
            gradients = (np.sqrt(weights * mu)[:, :, None] * outcomes) @ covariance_root
            hat = gradients @ gradients.transpose(0, 2, 1)
            observed = shares * (identity[self._swap[self.codes[rows]]] * np.sqrt(weights / mu))[:, :, None]
            inflated = np.linalg.solve((1 + FULL_LEVERAGE) * identity - shares * hat, observed)
            change = -covariance_root @ (gradients.transpose(0, 2, 1) @ inflated)
            return np.einsum("ijj->i", hat), np.pad(change[:, :, 0], ((0, 0), (1, 0)))

        hats, changes = zip(*each(of_block, row_blocks(len(z), self.count * int(self.edf))), strict=True)
        return np.concatenate(hats), self._against_first(np.vstack(changes))
