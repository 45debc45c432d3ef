"""Ridge regression, and its result."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Error, Matrix, Points, Positions, TuningRule, Vector, cached, is_number
from formulasmooth._models.linear.lm import reduced, refined_estimates, row_order
from formulasmooth._models.solved import workings_of
from formulasmooth._numerics import Path, QRFactor, each_block, reduce
from formulasmooth._numerics.rank import DOUBLE_LIMIT, column_norms, solve, unshift
from formulasmooth._report import Block, Facts
from formulasmooth._results import BasisFit, tuning_table, tuning_value
from formulasmooth._smoothing import BasisSmoother, LeastSquares, Score, criteria, has_ties, linear_values
from formulasmooth._smoothing.automatic import Observations, tune_on
from formulasmooth._smoothing.protocol import Directions, Tunable, exact_error, total_score
from formulasmooth._smoothing.tuning import AUTO, Tuned, tune
from formulasmooth._state import CoefficientPath, Coefficients, Feature, Method, aliasing_limits
from formulasmooth._state.fit import RegressionState, Tuning, basis_state
from formulasmooth._state.source import InMemory, RowSource

ROWS_PER_COLUMN = 20  # with more, even no penalty overfits little, so repeated rows cannot do much harm
PATH_STEPS = 100  # enough for the plot of the path to look smooth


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


class RidgeFit(BasisFit):
    """A ridge regression. Its standard errors measure the sampling variation of biased estimates."""

    tuning = property(tuning_table)

    @property
    def penalty(self) -> float:
        """The penalty used. R: ``lambda``."""
        return tuning_value(self, "penalty")

    @property
    def path(self) -> pd.DataFrame:
        """The coefficients, with a row per penalty: from hardly shrunk to nearly zero, and the fit's own.

        >>> fit = fs.ridge("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=2)
        >>> bool((fit.path.loc[2] == fit.coef).all())
        True
        """
        return self._state.workings.own().estimates

    def _model_blocks(self) -> list[Block]:
        return [Facts([cast(Tuning, self._state.tuning).setting()]), *super()._model_blocks()]

    def _notes(self) -> list[str]:
        bias = (
            "Ridge estimates are biased towards zero. Their standard errors and tests measure sampling "
            "variation only, so intervals need not cover the true coefficients."
        )
        return [*super()._notes(), bias] if self.penalty else super()._notes()


def ridge(
    formula: str,
    data: Any,
    *,
    weights: Any = None,
    env: Mapping[str, Any] | None = None,
    penalty: float | TuningRule = AUTO,
    edf: float | None = None,
) -> RidgeFit:
    """Fit a linear model with a penalty on its standardised coefficients. R: ``MASS::lm.ridge``.

    The fit's coefficients are in the columns' own units.

    >>> fit = fs.ridge("mpg ~ wt + hp", fs.datasets.load("mtcars"), penalty=5)
    >>> fit.coef.round(2).to_dict()
    {'(Intercept)': 35.54, 'wt': -3.36, 'hp': -0.03}

    Parameters
    ----------
    formula, data, weights, env
        As for ``lm``. There may be more columns than rows.
    penalty : float, "auto", "gcv" or "loocv"
        The cost of the squared coefficients of columns scaled to variance 1, or the criterion that
        chooses it. The intercept is free. R: ``lambda``. ``"auto"`` is GCV, except that with few rows for
        each column, rows that repeat others count once.
    edf : float, optional
        In place of ``penalty``: the effective degrees of freedom, the intercept included.
    """
    source, factor = reduced(ridge, formula, data, weights, env, penalty=penalty, edf=edf)
    path = RidgePath(factor, source.design.intercept, aliasing_limits(source.design))
    tuning = Tuning(tuned := _tuned(source, path, penalty, edf))
    smoother = cast(BasisSmoother, tuned.smoother)
    if isinstance(smoother, LeastSquares):  # there is no penalty
        estimates = refined_estimates(source, smoother)
    else:
        estimates = path.estimates(tuning.value)
    along = partial(_path, source, path, tuning.value, estimates)
    # The rows of the factor have the same sums of squares as the rows of the data.
    rotated = factor.x @ smoother.root
    trace = float(np.square(rotated).sum())
    df = criteria.residual_df(source.n, trace, float(np.square(rotated.T @ rotated).sum()))
    rss = float(np.square(factor.y[:, 0] - factor.x @ smoother.estimates).sum())
    workings = workings_of(source, METHOD, smoother, own=along)
    coefficients = Coefficients(source.design.column_names, estimates)
    state = basis_state(workings, coefficients, edf=trace, df_residual=df, deviance=rss)
    return RidgeFit(replace(state, tuning=tuning))


def _plots(state: RegressionState) -> dict[str, Callable[..., Any]]:
    from formulasmooth._plots.tuning import plot_ridge_path  # matplotlib is slow to import

    return {"path": plot_ridge_path}


SHRUNK = (
    "Its penalty biases every coefficient, and moves part of each term's effect to the terms like it. Test "
    "terms with fs.lm, select them with fs.lasso, or test two fits with fs.anova(smaller, larger)."
)
METHOD = Method(plots=_plots, lacks={Feature.TERM_TESTS: SHRUNK})


def _tuned(source: RowSource, path: RidgePath, penalty: float | str, edf: float | None) -> Tuned:
    points, weights, y = source.smoother_rows()
    if not source.in_memory:
        return tune(RidgeOnPartitions(source, path), y, penalty, edf)
    tunable = TunableRidge(points, weights, y, path, row_order(source))
    if len(y) > ROWS_PER_COLUMN * points.shape[1] or not has_ties(y):
        return tune(tunable, y, penalty, edf)

    def on(data: Observations) -> TunableRidge:
        factor = reduce(data.x, data.y, data.weights, intercept=path.intercept)
        return TunableRidge(data.x, data.weights, data.y, RidgePath(factor, path.intercept, path.rank_limits))

    observations = Observations(points[:], np.zeros(len(y), dtype=np.intp), weights, y)
    return tune_on(tunable, observations, on, penalty, edf)


class RidgeOnPartitions(TunableRidge):
    """A candidate's leave-one-out error takes a pass over the partitions, which a whole grid can share."""

    def __init__(self, source: RowSource, path: RidgePath) -> None:
        super().__init__(*source.smoother_rows(), path)
        self.source = source

    def total_weight(self) -> float:
        return self.source.totals.weight

    def count(self) -> int:
        return self.source.n

    def row_scores(self, penalties: Vector) -> Matrix:
        path = self.ridge

        def of_part(part: InMemory) -> Matrix:
            return TunableRidge(*part.smoother_rows(), path).row_scores(penalties)

        return self.source.reduce(of_part, lambda parts: total_score(np.array(parts)))


def _path(source: RowSource, path: RidgePath, own: float, estimates: Vector) -> CoefficientPath:
    """The coefficients from hardly shrunk to nearly zero, and at the fit's own penalty."""
    penalties = np.union1d(np.geomspace(*path.limits(margin=100), PATH_STEPS), own)
    rows = np.array([estimates if value == own else path.estimates(value) for value in penalties])
    terms = pd.Index(source.design.column_names, name="term")
    table = pd.DataFrame(rows, pd.Index(penalties, name="penalty"), terms)
    edf = np.array([path.path.edf(value) if value else math.nan for value in penalties])
    spreads = column_norms(path.factor.x[int(path.intercept) :]) / math.sqrt(source.totals.weight)
    return CoefficientPath(table, edf, spreads)
