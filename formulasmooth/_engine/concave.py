"""The maximum of a concave likelihood, or a proof that it has none, on columns where a far row does no harm.

``ascend`` takes a direction with almost no information for a limit. Here the last step decides, by Stiemke's
lemma, so that neither a steep but finite fit nor a far row is mistaken for separation.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from formulasmooth._base import Matrix, Vector, cached
from formulasmooth._engine.maximum import PenalisedFit, newton_states
from formulasmooth._engine.rows import Submatrix
from formulasmooth._numerics import each_block
from formulasmooth._smoothing import LeastSquares
from formulasmooth._terms import Rotation

FAR = 1e3  # a row this many spreads from a column's median costs the information about six digits
SAMPLE_ROWS = 500  # enough to place a column's median and its spread
TOLERANCE = 1e-12  # a smaller fall in the mean deviance is not worth another step
QUICK_FALL = 0.01  # near a maximum a step cuts the gain to less than this share; under separation, to 1 / e
# A far row looks separated until its residual times its distance is below the other rows' score. A smaller
# score than this would not show in the deviance.
WEAKEST_PULL = 1e-7
CREEPING = 1e-7  # a separated fit can go on for ever with less than this to gain at each step
ROUNDING = 4e-16  # the rounding error in the information's eigenvalues, as a share of its trace
RESOLVED = 10 * ROUNDING  # with this much curvature, the step is within a tenth of Newton's
LEAST_RIDGE = 1e-30  # keeps the factor defined when separation has taken all the curvature away


class NewtonBasis(NamedTuple):
    """The ``rotation`` of X is orthonormal under the weights' shares. Any intercept stays first.

    A far row would squeeze all the others together, although it has no information once it is fitted well.
    So in the choice of the basis, such a row counts as if it lay at the distance ``FAR``.
    """

    rotation: Rotation  # an aliased column has no shift, and a row of zeros
    farthest: float  # the greatest distance of a value from its column's median, in spreads
    far_row: int | None = None  # the row at that distance, if it is far

    @classmethod
    def of(cls, fit: LeastSquares, intercept: bool) -> "NewtonBasis":
        """From least squares on the same points and weights, which has found the aliased columns."""
        points, kept, weights = fit.points, fit.solution.kept, fit.weights / fit.weights.sum()
        sample = points[np.arange(0, len(points), max(1, len(points) // SAMPLE_ROWS))][:, kept]
        centre = np.quantile(sample, 0.5, axis=0, method="lower") * intercept
        centre[: int(intercept)] = 0
        spreads = np.array([_spread(np.abs(column)) for column in (sample - centre).T])
        x = Submatrix(points, centre, kept)
        parts = each_block(lambda rows: (np.abs(x[rows]) / spreads).max(axis=1, initial=1.0), x.shape)
        distances = np.concatenate(list(parts))
        if (farthest := float(distances.max())) <= FAR:
            shift = fit.solution.padded(fit.factor.shift[kept], len(fit.root))
            return cls(Rotation(shift, fit.root * np.sqrt(fit.weights.sum())), farthest)
        # The columns in which that row is far go last, or the root would mix its size into the others.
        row = int(distances.argmax())
        order = np.argsort(np.abs(x[[row]][0]) > FAR * spreads, kind="stable")
        x, root = Submatrix(points, centre[order], kept[order]), np.zeros(fit.root.shape)
        triangle = x.factor(weights / np.maximum(distances / FAR, 1) ** 2).triangle
        root[kept[order]] = solve_triangular(triangle, np.eye(len(kept)))
        return cls(Rotation(fit.solution.padded(centre, len(root)), root), farthest, row)


def _spread(deviations: Vector) -> float:
    """The median of the deviations that are not zero, so that an indicator's spread is 1."""
    return float(np.quantile(deviations[deviations > 0], 0.5, method="lower")) if deviations.any() else np.inf


def _ridge(information: Matrix, share: float) -> Vector:
    """This share of the trace, in the units that make the diagonal 1.

    Rounding is relative to each coordinate's own curvature, which a far row makes differ by many digits.
    """
    return share * len(information) * information.diagonal() + LEAST_RIDGE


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


class ConcaveFit(PenalisedFit):
    """It has no groups and no penalty. Its steps need no damping, and the proof needs them whole."""

    @cached
    def step(self) -> Vector:
        return dpotrs(ridged_cholesky(self.sums.information, ROUNDING), self.sums.score)[0]

    @cached
    def root(self) -> Matrix:
        return dtrtri(ridged_cholesky(self.sums.information, 0))[0]

    def covariance_root(self) -> Matrix:
        return self.root

    @property
    def deviance(self) -> float:
        return self.sums.deviance

    @property
    def gain(self) -> float:
        return float(self.step @ self.sums.score) / self.objective.unit


def maximum_or_limit(
    start: PenalisedFit, is_separated: Callable[[PenalisedFit], bool], farthest: float
) -> tuple[PenalisedFit, bool] | None:
    """The last fit and whether it is separated, if the steps converge. The unit is the total weight.

    Under separation there is no maximum, and the iterations end when the deviance has almost stopped falling.
    """
    evaluate = partial(start.at, start.objective, start.shrinkage)
    previous, suspect = 0.0, None
    for fit in newton_states(start, evaluate, lambda own, _: own.step, lambda own: own.gain):
        # A steep but finite fit can look separated until its last step, so go on while the gain falls fast.
        quick, previous = (gain := fit.gain) < QUICK_FALL * previous, gain
        if gain >= TOLERANCE:
            suspect = None
            continue
        # Deep in a tail, the ridge shortens the step and hides separation. The gain then falls slowly.
        if (quick or suspect is None) and not is_separated(fit):
            if farthest <= FAR or not dpotrf(fit.information - np.diag(_ridge(fit.information, RESOLVED)))[1]:
                return fit, False
            if not suspect:
                return None
        suspect = suspect or fit
        if not quick and gain < WEAKEST_PULL / farthest:
            break
    if suspect:
        return suspect, True
    return (fit, True) if fit.gain < CREEPING and is_separated(fit) else None
