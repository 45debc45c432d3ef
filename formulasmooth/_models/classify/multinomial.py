"""Multinomial logit by Newton's method, on columns that are orthonormal under the weights.

Coefficients have a column for each class but the first, whose score is zero.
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

TOLERANCE = 1e-12  # the gain in mean log-likelihood that is not worth another step
QUICK_FALL = 0.01  # near a maximum a step cuts the gain to less than this share; under separation, to 1 / e
MOST_STATES = 101  # a separated fit can creep on with almost nothing to gain, so it is cut off at 100 steps
BLOCK_NUMBERS = 2**18
LEAST_SCORE = -100  # below the likeliest class's; products of smaller probabilities are subnormal, and slow
ROUNDING = 4e-16  # of the information's trace: the error in its eigenvalues
LEAST_RIDGE = 1e-22  # keeps the step defined when separation has taken all the curvature away


class Newton(NamedTuple):
    """The mean negative log-likelihood at some coefficients, and the quadratic that approximates it."""

    coefficients: Matrix
    deviance: float
    information: Matrix  # ordered by class and then by column
    step: Matrix
    gain: float  # twice the fall in loss that the step promises


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows small enough to hold so many numbers for each row."""
    return blocks(n, max(256, BLOCK_NUMBERS // max(width, 1)))


def class_scores(z: Matrix, coefficients: Matrix) -> Matrix:
    """A row per class, which keeps the sums over classes quick."""
    return np.vstack([np.zeros(len(z)), coefficients.T @ z.T])


def chances(scores: Matrix) -> tuple[Matrix, Matrix, Matrix]:
    """Probabilities, one less each of them, and their logarithms. All have a row per class."""
    scores = scores - scores.max(axis=0)
    chance = np.exp(np.maximum(scores, LEAST_SCORE))
    total = chance.sum(axis=0)
    chance /= total
    # Subtraction would round the complement of a near certainty, so add up the other classes.
    return chance, (1 - np.eye(len(chance))) @ chance, scores - np.log(total)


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
        chance, rest, logs = chances(class_scores(block.T, coefficients))
        scaled = np.sqrt(w) * block
        if others > 1:
            spread = (chance[1:, None] * scaled).reshape(p * others, len(w))
            information = -(spread @ spread.T)
        else:
            information = np.empty((p, p))
        for k, variance in enumerate(chance[1:] * rest[1:]):
            part = scaled * np.sqrt(variance)
            information[k * p : (k + 1) * p, k * p : (k + 1) * p] = part @ part.T
        chance[own] = -rest[own]
        return -2 * float(w @ logs[own]), -(chance[1:] * w) @ block.T, information

    deviance, score, information = 0.0, np.zeros((others, p)), np.zeros((p * others,) * 2)
    for part in each(of_block, row_blocks(len(z), p * others)):
        deviance, score, information = deviance + part[0], score + part[1], information + part[2]
    step = dpotrs(ridged_cholesky(information, ROUNDING), score.ravel())[0]
    return Newton(coefficients, deviance, information, step.reshape(others, p).T, float(step @ score.ravel()))


def maximise(z: Matrix, codes: Positions, weights: Vector, count: int) -> Newton:
    """The last point of the climb from zero. The weights add up to 1.

    Under separation there is no maximum, and the climb ends once it has next to nothing left to gain.
    """
    evaluate = partial(_at, z, codes, weights)
    start = evaluate(np.zeros((z.shape[1], count - 1)))
    states = newton_states(start, evaluate, lambda state, _: state.step, lambda state: state.gain)
    previous = 0.0
    for state in islice(states, MOST_STATES):
        # A steep but finite fit can look separated until its last step, so a quick descent is seen through.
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
        chance = chances(class_scores(z[rows], last.coefficients))[0]
        # To first order, the step removes this share of the probability of each class that was not observed.
        moves = (chance * change).sum(axis=0) - change
        moves[codes[rows], np.arange(moves.shape[1])] = 0
        return has_maximum(1.0, moves)

    return not all(each(of_block, row_blocks(len(z), last.step.size)))
