"""Ridge regression. R: ``MASS::lm.ridge``."""

import math
from typing import Any

import numpy as np

from formulasmooth._base import Error, Matrix, Points, Positions, Vector, cached
from formulasmooth._base.errors import is_number
from formulasmooth._numerics import Path, QRFactor, column_norms, each_block, solve, unshift
from formulasmooth._numerics.rank import DOUBLE_LIMIT
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Score, Tunable, linear_values, total_score
from formulasmooth._smoothing.tunable import Directions, exact_error


class RidgePath:
    """Ridge regression for every penalty, from the data's triangular factor alone.

    Columns are centred if there is an intercept, and scaled to a weighted mean square of 1. The weights
    count as if their mean were 1. A column that does not vary cannot be scaled, and is left out.
    """

    def __init__(self, factor: QRFactor, intercept: bool, limits: Vector | float = DOUBLE_LIMIT) -> None:
        self.factor, self.intercept, self.rank_limits, free = factor, intercept, limits, int(intercept)
        spread, size = column_norms(factor.x[free:]), column_norms(factor.about(0).x)
        self.kept = np.flatnonzero((spread > size / limits) | (np.arange(len(size)) < free))
        scales = spread[self.kept] / math.sqrt(factor.n)
        scales[:free] = 1
        # What the inputs' rounding alone adds to the scaled columns is no direction to fit along.
        rounding = (size / limits)[self.kept] / scales
        self.path = Path.of(factor.x[:, self.kept] / scales, factor.y, free).above(rounding)
        self.axes = np.zeros((len(size), len(self.path.lengths)))
        self.axes[self.kept] = self.path.axes / scales[:, None]

    def estimates(self, penalty: float) -> Vector:
        """The first response's coefficients in the columns' own units, and NaN for a column left out."""
        out = np.full(len(self.axes), np.nan)
        shifted = self.axes @ self.path.coordinates(penalty)[:, 0]
        out[self.kept] = unshift(shifted, self.factor.shift)[self.kept]
        return out

    def limits(self, margin: float = 1e6) -> tuple[float, float]:
        """From a penalty that takes ``1 / margin`` off any direction, to one that leaves that much."""
        squares = self.path.lengths[self.path.cost > 0] ** 2
        return (squares.min() / margin, squares.max() * margin) if len(squares) else (1.0, 2.0)


class TunableRidge(Tunable):
    """Ridge regressions of one response."""

    argument = "penalty"
    criterion = "gcv"
    smooth = True

    def __init__(
        self, points: Points, weights: Vector, y: Matrix, ridge: RidgePath, order: Positions | None = None
    ) -> None:
        """``ridge`` is the path of these rows, or of a larger data set if they are only a part of it."""
        self.points, self.weights, self.y, self.order = points, weights, y, order
        self.ridge, self.factor = ridge, ridge.factor

    def exact_below(self, y: Matrix) -> float:
        # With an intercept, the first row of the factor holds the mean and the others hold the variance.
        squares, free = np.square(self.factor.y) / self.total_weight(), int(self.ridge.intercept)
        return exact_error(squares[free:].sum(), squares[:free].sum())

    def at(self, value: Any) -> BasisSmoother:
        if not is_number(value) or value < 0:
            raise Error(f"penalty must be a number of at least 0, 'auto', 'gcv' or 'loocv', not {value!r}.")
        data = self.points, self.weights, self.y, self.factor
        if value == 0:
            solution = solve(self.factor, self.ridge.rank_limits)
            return LeastSquares(*data, solution, self.order, self.total_weight())
        return BasisSmoother(*data, self.ridge.axes / np.sqrt(self.ridge.path.precision(value)), self.order)

    def limits(self) -> tuple[float, float]:
        return self.ridge.limits()

    def cost(self, per_row: bool) -> float:
        return self.count() if per_row else 100

    @cached
    def _along_axes(self) -> Matrix:
        """The rows in the path's directions. Given these, a penalty's hat values take one pass."""
        return linear_values(self.points, self.factor.shift, self.ridge.axes)[0]

    def row_scores(self, penalties: Vector) -> Matrix:
        """These rows' part of the score of each penalty, from one pass."""
        along, path = self._along_axes, self.ridge.path

        def of_block(rows: slice) -> Matrix:
            return Directions(path, along[rows].T, self.y[rows], self.weights[rows]).scores(penalties)

        return total_score(np.array(list(each_block(of_block, along.shape))))

    def scores(self, values: Vector, y: Matrix) -> Matrix:
        table = self.row_scores(values)
        table[:, :2] = [self.score(value, y, per_row=False)[:2] for value in values]  # these lose no digits
        return table

    def score(self, value: Any, y: Matrix, per_row: bool = True) -> Score:
        if per_row:
            return Score(*self.scores(np.array([value]), y)[0].tolist())
        return Score(self.ridge.path.edf(value), self.ridge.path.rss(value), math.nan, math.nan)
