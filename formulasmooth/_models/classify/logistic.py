"""Logistic regression as a classifier, for two classes or many."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from formulasmooth._base.arrays import Matrix, Points, Positions, Vector, require_memory
from formulasmooth._base.cached import cached
from formulasmooth._base.errors import Error
from formulasmooth._base.threads import each, progress
from formulasmooth._models.classify.multinomial import (
    class_probabilities,
    class_scores,
    is_separated,
    maximise,
    ridged_cholesky,
    row_blocks,
)
from formulasmooth._numerics.qr import each_block
from formulasmooth._numerics.rank import unshift
from formulasmooth._smoothing.classes import Rule, harden, observation_weights, softmax
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import FULL_LEVERAGE

MOST_COEFFICIENTS = 5000  # the information matrix then takes 200 MB
# The most work that leave-one-out may spend on refits, counted as refits times rows times coefficients.
REFIT_BUDGET = 1e8
REFIT_OVERHEAD = 300  # the fixed cost of a refit, as a number of rows
STEP_MULTIPLES = (0.5, 3)  # a refit is taken to move a row's scores by between these multiples of one step
HIGH_LEVERAGE = 0.1  # above this, one Newton step may be far from the refit
HAT_RIDGE = 1e-13  # as a share of the information's trace, well above the rounding that inflates hat values


class Logistic(Rule):
    """Unpenalised multinomial logit. Scores are log odds against the first class. R: ``nnet::multinom``.

    ``basis`` is least squares on the same points and weights, which has found the aliased columns.
    """

    def __init__(self, basis: LeastSquares, codes: Positions, count: int) -> None:
        rank, total = basis.solution.rank, basis.weights.sum()
        self.edf = rank * (count - 1)
        if not 0 < self.edf <= MOST_COEFFICIENTS:
            raise Error(
                f"{count:,} classes and {rank:,} columns give {self.edf:,} coefficients, and logistic "
                f"takes from 1 to {MOST_COEFFICIENTS:,}. Change the terms, merge classes, or use "
                'method="lda".'
            )
        require_memory(len(codes) * (rank + 4 * count), "A logistic classifier", "Use fewer rows or terms.")
        self.smoother, self.codes, self.count = basis, codes, count
        self.root, self.weights = basis.root * np.sqrt(total), basis.weights / total
        self.shares = observation_weights(basis.weights) / basis.weights  # one observation's share of its row
        z = self._columns(basis.points)
        self.last = maximise(z, codes, self.weights, count)
        self.separated = is_separated(z, codes, self.last)
        self.slopes = self.last.coefficients + (0 if self.separated else self.last.step)

    def _columns(self, points: Points) -> Matrix:
        """The points in the basis that is orthonormal on the training rows, of shape (n, rank)."""
        z = np.empty((len(points), self.root.shape[1]), order="F")
        for rows, block in each_block(
            lambda rows: (rows, self.smoother.rotated(points[rows], self.root)), points.shape
        ):
            z[rows] = block
        return z

    def coefficients(self) -> Matrix:
        """A column for each class but the first, and NaN for aliased columns."""
        out = unshift(self.root @ self.slopes, self.smoother.factor.shift)
        out[~self.root.any(axis=1)] = np.nan
        return out

    def scores(self, at: Points | None = None) -> Matrix:
        return class_scores(self._columns(self.smoother.points if at is None else at), self.slopes).T

    @cached
    def _deletion(self) -> tuple[Vector, Matrix]:
        """Each row's hat value, and how its scores move in a Newton step without one of its observations.

        This is Pregibon's (1981) step. A row's block of the hat matrix is formed as a product of a matrix
        with its transpose, so that it stays positive however little curvature separation leaves.
        """
        z, others = self._columns(self.smoother.points), self.count - 1
        root = dtrtri(ridged_cholesky(self.last.information, HAT_RIDGE))[0].reshape(others, z.shape[1], -1)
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
            observed = shares * (identity[self.codes[rows]] * np.sqrt(weights / mu))[:, :, None]
            inflated = np.linalg.solve((1 + FULL_LEVERAGE) * identity - shares * hat, observed)
            change = -covariance_root @ (gradients.transpose(0, 2, 1) @ inflated)
            return np.einsum("ijj->i", hat), np.pad(change[:, :, 0], ((0, 0), (1, 0)))

        hats, changes = zip(*each(of_block, row_blocks(len(z), self.count * int(self.edf))), strict=True)
        return np.concatenate(hats), np.vstack(changes)

    @property
    def hat(self) -> Vector:  # type: ignore[override]
        return self._deletion[0]

    @cached
    def _doubtful(self) -> Positions:
        """The rows whose left-out class could differ between one Newton step and a full refit."""
        scores, (hat, change) = self.scores(), self._deletion
        short, long = (harden(softmax(scores + times * change)) == self.codes for times in STEP_MULTIPLES)
        return np.flatnonzero((short != long) | (hat * self.shares > HIGH_LEVERAGE))

    @property
    def refits(self) -> bool:
        """Whether ``left_out`` can afford to fit again without each doubtful row."""
        return len(self._doubtful) * (len(self.codes) + REFIT_OVERHEAD) * self.edf <= REFIT_BUDGET

    def left_out(self) -> Matrix:
        scores = self.scores() + self._deletion[1]
        if self.refits:
            z = self._columns(self.smoother.points)
            for i in progress(self._doubtful, len(self._doubtful), "Leaving out"):
                weights = self.weights.copy()
                weights[i] *= 1 - self.shares[i]
                refit = maximise(z, self.codes, weights, self.count)
                scores[i] = class_scores(z[[i]], refit.coefficients + refit.step)[:, 0]
        return scores
