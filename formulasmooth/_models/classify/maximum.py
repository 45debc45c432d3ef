"""The maximum of a classifier's likelihood, by Newton's method."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.newton import newton_states
from formulasmooth._models.classify.basis import FAR

TOLERANCE = 1e-12  # a smaller fall in the mean deviance is not worth another step
QUICK_FALL = 0.01  # near a maximum a step cuts the gain to less than this share; under separation, to 1 / e
# A far row looks separated until its residual times its distance is below the other rows' score. A smaller
# score than this would not show in the deviance.
WEAKEST_PULL = 1e-7
CREEPING = 1e-7  # a separated fit can go on for ever with less than this to gain at each step
# A score is held this near the highest, as products of smaller probabilities are subnormal, and slow.
LEAST_SCORE = -100
ROUNDING = 4e-16  # the rounding error in the information's eigenvalues, as a share of its trace
RESOLVED = 10  # with curvature this many times the ridge, the step is within a tenth of Newton's
LEAST_RIDGE = 1e-30  # keeps the step defined when separation has taken all the curvature away


class Newton(NamedTuple):
    """The mean deviance at some coefficients, and the quadratic that approximates it."""

    coefficients: Matrix
    deviance: float
    information: Matrix  # ordered as the columns of the coefficients, one after another
    step: Matrix
    gain: float  # the fall in deviance that the quadratic predicts for the step

    @classmethod
    def of(cls, coefficients: Matrix, parts: Iterable[tuple[float, Vector, Matrix]]) -> "Newton":
        """From the deviance, score and information of each block of rows."""
        size = coefficients.size
        deviance, score, information = 0.0, np.zeros(size), np.zeros((size, size))
        for part in parts:
            deviance, score, information = deviance + part[0], score + part[1], information + part[2]
        step = dpotrs(ridged_cholesky(information, ROUNDING), score)[0]
        return cls(
            coefficients, deviance, information, step.reshape(coefficients.T.shape).T, float(step @ score)
        )


def _ridge(information: Matrix, share: float) -> Vector:
    """This share of the trace, in the units that make the diagonal 1.

    Rounding is relative to each coordinate's own curvature, which a far row makes differ by many digits.
    """
    return share * len(information) * information.diagonal() + LEAST_RIDGE


def _is_resolved(information: Matrix) -> bool:
    """Whether the curvature in every direction is well above rounding, so that a step can be trusted."""
    return not dpotrf(information - np.diag(_ridge(information, RESOLVED * ROUNDING)))[1]


def ridged_cholesky(information: Matrix, share: float) -> Matrix:
    """The upper Cholesky factor, once a ridge of at least this share is added to the diagonal.

    Under separation, rounding can leave the information indefinite. The ridge then grows until it is not.
    """
    ridge = _ridge(information, share)
    while True:
        triangle, failure = dpotrf(information + np.diag(ridge))
        if not failure or not np.isfinite(ridge).all():
            return triangle
        ridge *= 10


def maximise(
    evaluate: Callable[[Matrix], Newton | None],
    start: Matrix,
    is_separated: Callable[[Newton], bool],
    farthest: float,
) -> tuple[Newton, bool]:
    """The last state, and whether the classes are separated. A fit that does not converge is an error.

    Under separation there is no maximum, and the iterations end when the deviance has almost stopped falling.
    """
    first, previous, suspect = evaluate(start), 0.0, None
    assert first
    for state in newton_states(first, evaluate, lambda state, _: state.step, lambda state: state.gain):
        # A steep but finite fit can look separated until its last step, so go on while the gain falls fast.
        quick, previous = state.gain < QUICK_FALL * previous, state.gain
        if state.gain >= TOLERANCE:
            suspect = None
            continue
        # Deep in a tail, the ridge shortens the step and hides separation. The gain then falls slowly.
        if (quick or suspect is None) and not is_separated(state):
            if farthest <= FAR or _is_resolved(state.information):
                return state, False
            if not suspect:
                break
        suspect = suspect or state
        if not quick and state.gain < WEAKEST_PULL / farthest:
            break
    if suspect:
        return suspect, True
    if state.gain < CREEPING and is_separated(state):
        return state, True
    raise NotConverged(
        "The classifier's likelihood did not converge. Extreme values of a predictor are the usual cause: "
        'correct them, or take logs. method="lda" needs no iterations.'
    )
