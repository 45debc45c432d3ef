"""Multinomial logit by Newton's method, on columns that are orthonormal under the weights.

The columns ``z`` have shape (n, p). For k classes the coefficients have shape (p, k - 1), because the first
class's score is zero.
"""

from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import blocks, each
from formulasmooth._likelihood.newton import newton_states
from formulasmooth._likelihood.separation import has_maximum

TOLERANCE = 1e-12  # a smaller fall in the mean deviance is not worth another step
QUICK_FALL = 0.01  # near a maximum a step cuts the gain to less than this share; under separation, to 1 / e
MOST_STATES = 101  # a separated fit can creep on with almost nothing to gain, so it is cut off at 100 steps
BLOCK_NUMBERS = 2**18  # a block of 2 MB stays in the processor's cache
LEAST_BLOCK_ROWS = 256  # matrix products on fewer rows are inefficient
# A score is held this near the highest, as products of smaller probabilities are subnormal, and slow.
LEAST_SCORE = -100
ROUNDING = 4e-16  # the rounding error in the information's eigenvalues, as a share of its trace
LEAST_RIDGE = 1e-22  # keeps the step defined when separation has taken all the curvature away


class Newton(NamedTuple):
    """The mean deviance at some coefficients, and the quadratic that approximates it."""

    coefficients: Matrix
    deviance: float
    information: Matrix  # ordered by class and then by column
    step: Matrix
    gain: float  # the fall in deviance that the quadratic predicts for the step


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


def ridged_cholesky(information: Matrix, share: float) -> Matrix:
    """The upper Cholesky factor, once at least this share of the trace is added to the diagonal.

    Under separation, rounding can leave the information indefinite. The ridge then grows until it is not.
    """
    ridge = share * information.trace() + LEAST_RIDGE
    while True:
        triangle, failure = dpotrf(information + ridge * np.eye(len(information)))
        if not failure or not np.isfinite(ridge):
            return triangle
        ridge *= 10


def _at(z: Matrix, codes: Positions, weights: Vector, coefficients: Matrix) -> Newton:
    p, others = coefficients.shape

    def of_block(rows: slice) -> tuple[float, Matrix, Matrix]:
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
        return -2 * float(w @ logs[own]), -(mu[1:] * w) @ block.T, information

    deviance, score, information = 0.0, np.zeros((others, p)), np.zeros((p * others,) * 2)
    for part in each(of_block, row_blocks(len(z), p * others)):
        deviance, score, information = deviance + part[0], score + part[1], information + part[2]
    step = dpotrs(ridged_cholesky(information, ROUNDING), score.ravel())[0]
    return Newton(coefficients, deviance, information, step.reshape(others, p).T, float(step @ score.ravel()))


def maximise(z: Matrix, codes: Positions, weights: Vector, count: int) -> Newton:
    """Maximise the likelihood of ``count`` classes, starting from zero. The weights add up to 1.

    Under separation there is no maximum, and the iterations end when the deviance has almost stopped falling.
    """
    evaluate = partial(_at, z, codes, weights)
    start = evaluate(np.zeros((z.shape[1], count - 1)))
    states = newton_states(start, evaluate, lambda state, _: state.step, lambda state: state.gain)
    previous = 0.0
    for state in islice(states, MOST_STATES):
        # A steep but finite fit can look separated until its last step, so go on while the gain falls fast.
        quick, previous = state.gain < QUICK_FALL * previous, state.gain
        if state.gain < TOLERANCE and not (quick and is_separated(z, codes, state)):
            break
    return state


def is_separated(z: Matrix, codes: Positions, last: Newton) -> bool:
    """Whether the iterations that ended at this state were following a separating direction."""

    def of_block(rows: slice) -> bool:
        change = class_scores(z[rows], last.step)
        if has_maximum(1.0, 2 * np.abs(change).max(axis=0)):  # this bounds the moves, and is quicker
            return True
        mu = class_probabilities(class_scores(z[rows], last.coefficients))[0]
        # To first order, the step removes this share of the probability of each class that was not observed.
        moves = (mu * change).sum(axis=0) - change
        moves[codes[rows], np.arange(moves.shape[1])] = 0
        return has_maximum(1.0, moves)

    return not all(each(of_block, row_blocks(len(z), last.step.size)))
