"""The linear smoother, ``fitted = S @ y``, and the smoothing method whose tuning value is not yet chosen."""

from abc import ABC, abstractmethod
from copy import copy
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from formulasmooth._base import Error, Mask, Matrix, Points, Positions, T, Vector, blocks, each, progress, run
from formulasmooth._numerics import Path

Where: TypeAlias = Points | None  # the points at which to evaluate a smoother; None stands for its own rows

BLOCK_NUMBERS = 2**17  # entries of S that one thread holds at a time
NO_DERIVATIVE = "derivative=1 needs locpoly, loess or smooth_spline, with one numeric predictor, or a gam."
FULL_LEVERAGE = 1e-10  # below this, 1 - h is rounding error
# A fit is exact if its mean squared error is below these shares of the response's variance and squared mean.
EXACT_OF_VARIANCE, EXACT_OF_MEAN = 1e-18, 1e-28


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


class Score(NamedTuple):
    """How one candidate fits. Sums run over rows, and over responses if there are several."""

    edf: float
    rss: float
    press: float  # the weighted sum of squared leave-one-out residuals
    largest_hat: float


class Spectrum(NamedTuple):
    """A penalised fit in the directions that its penalty shrinks separately (Demmler and Reinsch 1975)."""

    strengths: Vector  # the penalty that halves each direction
    squares: Vector  # the weighted sum of squares of the response along each
    unexplained: float  # that of the residuals with no penalty
    df: int  # the rows, less the unpenalised coefficients


class Directions:
    """A path's directions at some rows. A penalty shrinks each on its own, so a fit is two products.

    ``values`` has shape (directions, rows), and ``y`` is a vector or has a column per response.
    """

    def __init__(self, path: Path, values: Matrix, y: Matrix, weights: Vector) -> None:
        self.values, self.squares, self.weights = values, values**2, weights
        self.strengths, self.cost = path.lengths**2, path.cost
        self.y, self.sums = y.reshape(len(y), -1).T[:, None], (path.lengths * path.effects.T)[:, None]

    def scores(self, penalties: Vector) -> Matrix:
        """These rows' part of the score of each penalty: a row for each, with the fields of ``Score``."""
        variances = 1 / (self.strengths + penalties[:, None] * self.cost)
        hat = variances @ self.squares * self.weights
        squares = np.square(self.y - self.sums * variances @ self.values).sum(axis=0)
        press = squares / one_minus(hat) ** 2 @ self.weights
        return np.column_stack([hat.sum(axis=1), squares @ self.weights, press, hat.max(axis=1)])


def total_score(parts: Matrix) -> Matrix:
    """The scores of separate sets of rows, stacked along the first axis, as the score of them all."""
    return np.concatenate([parts[..., :3].sum(axis=0), parts[..., 3:].max(axis=0)], axis=-1)


def exact_error(variance: Vector | float, squared_mean: Vector | float) -> float:
    """The mean squared error below which a fit is exact, for responses with these moments."""
    return float(np.sum(EXACT_OF_VARIANCE * variance + EXACT_OF_MEAN * squared_mean))


class Tunable(ABC):
    """A smoothing method on fixed rows, for every value of its tuning argument.

    Subclass it to add a method whose smoothness can be chosen by leave-one-out error, by GCV or from a
    target ``edf``. A subclass sets ``argument`` and defines two methods: ``at(value)`` returns the
    ``Smoother`` for one tuning value, and ``limits()`` returns the range to search. Larger values must give
    smoother fits.

    The other methods have working defaults. Override ``steps`` if only some values are allowed, such as whole
    numbers, and ``score`` if a fit can be scored without computing it in full. Work that all tuning values
    share, such as sorting the rows, belongs in ``__init__``. That takes the numeric predictors ``x``, of
    shape (rows, predictors), and each row's positive ``weights``, and stores them under those names.

    Attributes
    ----------
    argument : str
        The name of the tuning argument, such as ``"bandwidth"``, for summaries and error messages.
    criterion : {"loocv", "gcv"}
        The criterion that ``"auto"`` starts from. The default is ``"loocv"``.
    """

    argument: str
    scales: Vector  # needed only with ``per_predictor``
    per_predictor = False  # whether ``at`` takes a vector, and ``limits`` counts in multiples of ``scales``
    refits = False  # whether leave-one-out is a true refit, which is still defined where h is 1
    smooth = False  # whether scores change smoothly with the tuning value, so that fewer need be tried
    copies = 1.0  # the rows of all levels over the rows of this one; see ``among``
    criterion: Literal["loocv", "gcv"] = "loocv"
    scored_rows: Mask | None = None  # the rows that a ``Score`` covers, apart from its edf; None for all

    def __init__(self, x: Matrix, weights: Vector) -> None:
        self.x, self.weights = x, weights

    def among(self, rows: int) -> None:
        """Record the number of rows in all levels, so that the total work decides whether to use numba."""
        self.copies = rows / len(self.weights)

    def scoring(self, rows: Mask) -> Self:
        """A copy that fits every row but scores only these. ``refits`` must be false."""
        return altered(self, scored_rows=rows)

    def lenient(self) -> Self:
        """A version in which a factor's small levels do not limit the tuning value of the other levels."""
        return self

    def within_reach(self, values: Any) -> Any:
        """The nearest tuning values that these rows allow. It is used for a factor's small levels."""
        return values

    @abstractmethod
    def at(self, value: Any) -> Smoother:
        """The smoother for one tuning value."""

    @abstractmethod
    def limits(self) -> tuple[float, float]:
        """The positive range to search, from the roughest fit to the smoothest."""

    def steps(self) -> Vector | None:
        """The tuning values that give distinct fits, ascending, or None if the fit changes continuously.

        Between the last step and the upper limit, every value is allowed.
        """
        return None

    def cost(self, per_row: bool) -> float:
        """The work of one ``score``, in passes over one row. The search is finer where this is small."""
        return len(self.weights)

    def total_weight(self) -> float:
        """The sum of the weights of the rows that are scored."""
        return float((self.weights if self.scored_rows is None else self.weights[self.scored_rows]).sum())

    def count(self) -> int:
        """The number of rows."""
        return len(self.weights)

    def exact_below(self, y: Matrix) -> float:
        """The criterion below which a fit is exact, so that what is left of it is rounding error."""
        return exact_error(y.var(axis=0), y.mean(axis=0) ** 2)

    def batch(self) -> float:
        """The largest of ``steps`` to score in one call to ``scores``, or 0 if that would save no work."""
        return 0

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        """Score ascending values: a row for each, with the fields of ``Score``.

        They are ``steps`` or, if there are none, a search's first grid. A row of NaN is left to ``score``.
        """
        return np.array([self.score(value, y) for value in progress(values.tolist(), len(values), "Scoring")])

    def spectrum(self, y: Matrix) -> Spectrum | None:
        """What REML needs, if the tuning value is a quadratic penalty, so that ``"auto"`` can check GCV."""
        return None

    def size(self) -> str:
        """A phrase that gives the number of rows, for the error message that there are too few."""
        return f"the fit has {len(self.weights):,}"

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        """Score one tuning value. With ``per_row=False``, ``press`` and ``largest_hat`` may be NaN."""
        smoother = self.at(value)
        fitted, _, hat = smoother.sweep(y, hat=True)
        residuals = y - fitted
        return self._score_of(residuals, smoother.leave_one_out(y, residuals, hat), hat)

    def _score_of(self, residuals: Matrix, left_out: Matrix, hat: Vector) -> Score:
        """The score of a fit with these residuals, leave-one-out residuals and hat values."""
        rows = slice(None) if self.scored_rows is None else self.scored_rows
        rss, press = (float((self.weights[rows] @ e[rows] ** 2).sum()) for e in (residuals, left_out))
        return Score(float(hat.sum()), rss, press, float(hat[rows].max(initial=0)))
