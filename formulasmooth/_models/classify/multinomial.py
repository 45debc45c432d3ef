"""Multinomial logit by Newton's method, on columns that are orthonormal under the weights.

The columns ``z`` have shape (n, p). For k classes the coefficients have shape (p, k - 1), because the first
class's score is zero.
"""

import numpy as np

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import blocks, each
from formulasmooth._engine.separation import has_maximum
from formulasmooth._models.classify.maximum import LEAST_SCORE, Newton

BLOCK_NUMBERS = 2**18  # a block of 2 MB stays in the processor's cache
LEAST_BLOCK_ROWS = 256  # matrix products on fewer rows are inefficient


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows that fit in the cache with ``width`` numbers for each row."""
    return blocks(n, max(LEAST_BLOCK_ROWS, BLOCK_NUMBERS // max(width, 1)))


def class_scores(z: Matrix, coefficients: Matrix) -> Matrix:
    """The log odds against the first class. Their shape is (k, n), which makes sums over classes quick."""
    return np.vstack([np.zeros(len(z)), coefficients.T @ z.T])


def class_probabilities(scores: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """The probabilities, their complements and their logarithms, each of shape (k, n)."""
    scores = scores - scores.max(axis=0)
    mu = np.exp(np.maximum(scores, LEAST_SCORE))
    total = mu.sum(axis=0)
    mu /= total
    # Subtraction would round the complement of a near certainty, so add up the other classes.
    return mu, (1 - np.eye(len(mu))) @ mu, scores - np.log(total)


def newton_at(z: Matrix, codes: Positions, weights: Vector, coefficients: Matrix) -> Newton:
    """The state at these coefficients. The weights add up to about 1."""
    p, others = coefficients.shape

    def of_block(rows: slice) -> tuple[float, Vector, Matrix]:
        block, w = z[rows].T, weights[rows]
        own = codes[rows], np.arange(len(w))
        mu, complement, logs = class_probabilities(class_scores(block.T, coefficients))
        scaled = np.sqrt(w) * block
        if others > 1:
            stacked = (mu[1:, None] * scaled).reshape(p * others, len(w))
            information = -(stacked @ stacked.T)
        else:
            information = np.empty((p, p))
        for k, variance in enumerate(mu[1:] * complement[1:]):
            part = scaled * np.sqrt(variance)
            information[k * p : (k + 1) * p, k * p : (k + 1) * p] = part @ part.T
        mu[own] = -complement[own]
        return -2 * float(w @ logs[own]), (-(mu[1:] * w) @ block.T).ravel(), information

    return Newton.of(coefficients, each(of_block, row_blocks(len(z), coefficients.size)))


def is_separated(z: Matrix, codes: Positions, last: Newton) -> bool:
    """Whether the iterations that ended at this state were following a separating direction."""

    def of_block(rows: slice) -> bool:
        change = class_scores(z[rows], last.step)
        if has_maximum(1.0, 2 * np.abs(change).max(axis=0)):  # this bounds the moves, and is quicker
            return True
        mu, _, logs = class_probabilities(class_scores(z[rows], last.coefficients))
        # To first order, the step removes this share of the probability of each class that was not observed.
        moves = (mu * change).sum(axis=0) - change
        moves[codes[rows], np.arange(moves.shape[1])] = 0
        # These have no part in the step, which magnifies rounding in a far row.
        moves[logs <= LEAST_SCORE] = 0
        return has_maximum(1.0, moves)

    return not all(each(of_block, row_blocks(len(z), last.step.size)))
