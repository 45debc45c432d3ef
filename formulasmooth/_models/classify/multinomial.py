"""Multinomial logit by Newton's method, on columns that are orthonormal under the weights.

Coefficients have a column for each class but the first, whose score is zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from formulasmooth._base.arrays import Matrix, Positions, Vector
from formulasmooth._base.threads import blocks, each, progress

TOLERANCE = 1e-12  # the gain in mean log-likelihood that is not worth another step
MOST_STEPS = 100
MOST_HALVINGS = 30
BLOCK_NUMBERS = 2**18
LEAST_SCORE = -100  # below the likeliest class's; products of smaller probabilities are subnormal, and slow
ROUNDING = 4e-16  # of the information's trace: the error in its eigenvalues
LEAST_RIDGE = 1e-22  # keeps the step defined when separation has taken all the curvature away


class Newton(NamedTuple):
    """The mean negative log-likelihood at some coefficients, and the quadratic that approximates it."""

    coefficients: Matrix
    loss: float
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
        return -float(w @ logs[own]), -(chance[1:] * w) @ block.T, information

    loss, score, information = 0.0, np.zeros((others, p)), np.zeros((p * others,) * 2)
    for part in each(of_block, row_blocks(len(z), p * others)):
        loss, score, information = loss + part[0], score + part[1], information + part[2]
    step = dpotrs(ridged_cholesky(information, ROUNDING), score.ravel())[0]
    return Newton(coefficients, loss, information, step.reshape(others, p).T, float(step @ score.ravel()))


def maximise(z: Matrix, codes: Positions, weights: Vector, count: int) -> Newton:
    """The last point of the climb from zero. The weights add up to 1.

    Under separation there is no maximum, and the climb ends once it has next to nothing left to gain.
    """
    state = _at(z, codes, weights, np.zeros((z.shape[1], count - 1)))
    for _ in progress(range(MOST_STEPS), None, "Iterating"):
        if state.gain < TOLERANCE:
            break
        trials = (
            _at(z, codes, weights, state.coefficients + state.step / 2**i) for i in range(MOST_HALVINGS)
        )
        better = next((trial for trial in trials if trial.loss < state.loss), None)
        if better is None:
            break
        state = better
    return state
