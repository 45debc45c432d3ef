"""The linear smoother: ``fitted = S @ y``. Every regression in the package is one."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Positions, T, Vector, blocks, each, run

Where: TypeAlias = Points | None  # the points at which to evaluate a smoother; None stands for its own rows

BLOCK_NUMBERS = 2**17  # entries of S that one thread holds at a time
NO_DERIVATIVE = "derivative=1 needs locpoly, loess or smooth_spline, with one numeric predictor, or a gam."
FULL_LEVERAGE = 1e-10  # below this, 1 - h is rounding error


class Sweep(NamedTuple):
    """What one pass over rows of S gives. A part that was not asked for is empty."""

    values: Matrix
    variance: Vector
    hat: Vector

    @classmethod
    def empty(cls, m: int, y: Matrix | None, row_variance: Vector | None, hat: bool) -> "Sweep":
        """Room for the parts that a call to ``sweep`` asks for, at m points."""
        values = np.empty(0 if y is None else (m, *y.shape[1:]))
        return cls(values, np.empty(0 if row_variance is None else m), np.empty(m if hat else 0))


class Smoother(ABC):
    """A method at fixed points, weights and tuning value.

    ``points`` has a row per observation and a column per predictor, and ``weights`` holds precisions.
    A method must define ``matrix``. It may override ``sweep`` and ``combine`` for speed, and
    ``leave_one_out`` where ``e / (1 - h)`` is not the answer. A row of S is NaN where the method has no
    data to use.
    """

    variance_waits = False  # whether the fitted values' variances are too seldom needed to come with them
    exact_derivative = False  # whether ``derivative`` gives the slope of the fitted curve itself

    def __init__(self, points: Points, weights: Vector) -> None:
        self.points = points
        self.weights = weights
        self.row_variance = 1 / weights  # each row's variance, in units of sigma squared

    @abstractmethod
    def matrix(self, at: Matrix) -> Matrix:
        """The rows of S at these points, of shape (m, n): the weight of each training row in each fit."""

    def sweep(
        self, y: Matrix | None = None, at: Where = None, row_variance: Vector | None = None, hat: bool = False
    ) -> Sweep:
        """``S @ y``, ``S**2 @ noise`` and the diagonal of S, in one pass.

        ``y`` is a vector or has a column per response. ``at`` defaults to the training points, and
        only they have a diagonal.
        """
        points = self.points if at is None else at
        out = Sweep.empty(len(points), y, row_variance, hat)

        def fill(block: slice) -> None:
            rows = self.matrix(points[block])
            if y is not None:
                out.values[block] = rows @ y
            if row_variance is not None:
                out.variance[block] = (rows * rows) @ row_variance
            if hat:
                out.hat[block] = rows.diagonal(block.start)

        run(fill, blocks(len(points), max(1, BLOCK_NUMBERS // len(self.weights))), "Smoothing")
        return out

    def fit(self, y: Matrix, row_variance: Vector | None = None, hat: bool = False) -> Sweep:
        """``sweep`` of the model's own response. A smoother that has solved for it uses that solution."""
        return self.sweep(y, None, row_variance, hat)

    def has_variances(self, row_variance: Vector | None) -> bool:
        """Whether these are the variances that the weights imply, for which there may be a quicker way."""
        return row_variance is not None and np.array_equal(row_variance, self.row_variance)

    def combine(self, at: Matrix, multipliers: Vector) -> Vector:
        """``multipliers @ S``: each training row's weight in a weighted sum of the fits at these points.

        There must be at least one point, and a fit at each.
        """
        parts = blocks(len(at), max(1, BLOCK_NUMBERS // len(self.weights)))
        sums = each(lambda block: multipliers[block] @ self.matrix(at[block]), parts, "Averaging")
        return sum(sums, np.zeros(len(self.weights)))

    def apply(self, y: Matrix, at: Where = None) -> Matrix:
        """The smooth of y."""
        return self.sweep(y, at).values

    def diagonal(self) -> Vector:
        """The hat values."""
        return self.sweep(hat=True).hat

    def variance(self, at: Where = None, row_variance: Vector | None = None) -> Vector:
        """The variance of the smooth, given that of each row, which by default is ``1 / weights``."""
        row_variance = self.row_variance if row_variance is None else row_variance
        return self.sweep(at=at, row_variance=row_variance).variance

    def posterior_variance(self, at: Where = None) -> Vector:
        """For a penalised fit, the Bayesian variance of the smooth, which allows for smoothing bias."""
        raise NotImplementedError

    def leave_one_out(self, y: Matrix, residuals: Matrix, hat: Vector) -> Matrix:
        """Each row's residual from a fit that gives it no weight. NaN where no such fit exists."""
        return (residuals.T / one_minus(hat)).T

    def thinned(self, rows: Positions, counts: Vector) -> "Smoother":
        """Much the same smoother on a sample of the rows, each of which stands for so many."""
        raise Error(f"{type(self).__name__} cannot be thinned.")

    def derivative(self) -> "Smoother":
        """The smoother whose rows give the slope in the one predictor."""
        raise Error(NO_DERIVATIVE)


def altered(original: T, **attributes: Any) -> T:
    """A shallow copy with these attributes changed, as ``dataclasses.replace`` gives for a dataclass."""
    new = copy(original)
    vars(new).update(attributes)
    return new


def one_minus(hat: Vector) -> Vector:
    """``1 - h``, and NaN where a row decides its own fit."""
    rest = 1 - hat
    rest[np.abs(rest) < FULL_LEVERAGE] = np.nan
    return rest
