"""Multinomial logit by Newton's method, on columns that are orthonormal under the weights.

Coefficients have a column for each class but the first, whose score is zero.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from formulasmooth._numerics.arrays import Matrix, Positions, Vector
from formulasmooth._numerics.threads import blocks, each, progress

TOLERANCE = 1e-12  # the gain in mean log-likelihood that is not worth another step
MOST_STEPS = 100
MOST_HALVINGS = 30
BLOCK_NUMBERS = 2**18


class Newton(NamedTuple):
    """The mean negative log-likelihood at some coefficients, and the quadratic that approximates it."""

    coefficients: Matrix
    loss: float
    triangle: Matrix  # the Cholesky factor of the information, ordered by class and then by column
    step: Matrix
    gain: float  # twice the fall in loss that the step promises


def row_blocks(n: int, width: int) -> list[slice]:
    """Blocks of rows small enough to hold so many numbers for each row."""
    return blocks(n, max(256, BLOCK_NUMBERS // max(width, 1)))


def class_scores(z: Matrix, coefficients: Matrix) -> Matrix:
    """A row per class, which keeps the sums over classes quick."""
    return np.vstack([np.zeros(len(z)), coefficients.T @ z.T])


def _at(z: Matrix, codes: Positions, weights: Vector, coefficients: Matrix) -> Newton:
    p, others = coefficients.shape

    def of_block(rows: slice) -> tuple[float, Matrix, Matrix]:
        block, w = z[rows].T, weights[rows]
        own = codes[rows], np.arange(len(w))
        scores = class_scores(block.T, coefficients)
        scores -= scores.max(axis=0)
        chance = np.exp(np.maximum(scores, -100))  # products of smaller ones are subnormal, and slow
        total = chance.sum(axis=0)
        chance /= total
        scaled = np.sqrt(w) * block
        if others > 1:
            spread = (chance[1:, None] * scaled).reshape(p * others, len(w))
            information = -(spread @ spread.T)
        else:
            information = np.empty((p, p))
        for k, share in enumerate(chance[1:]):
            part = scaled * np.sqrt(share * (1 - share))
            information[k * p : (k + 1) * p, k * p : (k + 1) * p] = part @ part.T
        chance[own] -= 1
        return float(w @ (np.log(total) - scores[own])), -(chance[1:] * w) @ block.T, information

    loss, score, information = 0.0, np.zeros((others, p)), np.zeros((p * others,) * 2)
    for part in each(of_block, row_blocks(len(z), p * others)):
        loss, score, information = loss + part[0], score + part[1], information + part[2]
    # Separation takes the curvature away. This much more is rounding error, and it keeps the step defined.
    information.flat[:: len(information) + 1] += 4e-16 * information.trace() + 1e-22
    triangle = dpotrf(information)[0]
    step = dpotrs(triangle, score.ravel())[0]
    return Newton(coefficients, loss, triangle, step.reshape(others, p).T, float(step @ score.ravel()))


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
