"""Weighted sums of a fit's linear predictor, and their standard errors.

Every prediction is ``row @ parameters``. For a model with coefficients the row is that of its basis. For any
other smoother it is a row of S, and the parameters are the responses. A weighted sum of predictions is
therefore the same sum of rows, and so is the gradient of a weighted sum of means.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Matrix, Vector, blocks
from formulasmooth._formula import DesignRows, Grouping, Reader, linear_rates
from formulasmooth._numerics.local_steps import STEP
from formulasmooth._smoothing import BLOCK_NUMBERS
from formulasmooth._state.classifier import ClassPredictor, LinearClasses
from formulasmooth._state.covariance import CovarianceChoice, sandwich
from formulasmooth._state.equations import Sandwich
from formulasmooth._state.estimates import has_errors
from formulasmooth._state.fit import FitState, RegressionState

FAR = 10.0  # the search for a limit takes a linear predictor further than this
LEAST_SCORE = -1e100  # stands for the logarithm of a prior of 0, which could not be averaged


class Estimated(NamedTuple):
    """Some estimates with their errors. NaN marks one that the data do not determine."""

    estimate: Vector
    std_error: Vector
    df: Vector


class LinearForm(ABC):
    """A fit's linear predictor as a linear function of its parameters, whose covariance is known."""

    chosen: Sandwich | None = None  # a covariance that is not the model's own
    absorbed: Sequence[tuple[Grouping, slice]] = ()  # the columns of each absorbed factor's levels
    classes: pd.Index | None = None  # if a mean has a value for each
    undetermined_reason: str

    def __init__(self, state: FitState, width: int) -> None:
        self.state, self.width = state, width
        self.entries = width  # the numbers that a reader holds for each row
        self.gradient_size = width  # those in the gradient of a mean

    def blocks(self, count: int, sums: bool = False) -> list[slice]:
        """Blocks of so many of a reader's rows, or of sums of them, small enough to stay in the cache."""
        return blocks(count, max(1, BLOCK_NUMBERS // max(1, self.gradient_size if sums else self.entries)))

    @abstractmethod
    def reader(self, rows: DesignRows) -> Reader:
        """The rows that give the predictions at these data, less any offset."""

    def offsets(self, of_mean: Vector | None, of_parts: Mapping[str, Vector]) -> Any:
        """The offset of each row, which has a column for each linear predictor if there are several."""
        return of_mean

    def folded(self, gradients: Matrix) -> Matrix:
        """Gradients in the parameters, from a row of the basis for each linear predictor, side by side."""
        return gradients

    def rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Reader:
        """The derivative of those rows, if the variables change at these rates."""
        return self.state.predictor.basis_rates(rows, rates) or linear_rates(self.reader, rows, rates)

    @abstractmethod
    def times(self, rows: Matrix) -> Vector:
        """Each row times the parameters."""

    @abstractmethod
    def spread(self, rows: Matrix) -> Matrix:
        """A root of the covariance of those products, with a row for each."""

    def other_variance(self, rows: Matrix) -> Vector:
        """Any part of each product's variance that ``spread`` leaves out."""
        return np.zeros(len(rows))

    def covariance(self, rows: Matrix) -> Matrix:
        """The whole covariance of the products."""
        spread = self.spread(rows)
        return spread @ spread.T

    def value(self, rows: Matrix) -> Vector:
        """``times``, made infinite where separation makes it so."""
        return self.times(rows)

    def undetermined(self, rows: Matrix) -> Mask:
        """Whether the data leave each row's product open."""
        return np.isnan(rows.sum(axis=1))

    def df(self, rows: Matrix) -> Vector:
        """The degrees of freedom of each row's product."""
        if self.chosen:
            return self.chosen.combination_df(rows)
        return np.full(len(rows), float(self.state.statistics.dispersion_df))

    def estimates(self, values: Vector, rows: Matrix, spread: Matrix | None = None) -> Estimated:
        """The errors of values whose gradients are these rows. ``spread`` may be given if it is at hand."""
        error = np.linalg.norm(self.spread(rows) if spread is None else spread, axis=1)
        values = np.where(self.undetermined(rows) & ~np.isinf(values), np.nan, values)
        known, df = np.isfinite(values) & ~np.isnan(error), np.full(len(values), np.nan)
        if known.any():
            df[known] = self.df(rows[known])
            error[known] = np.hypot(error[known], np.sqrt(self.other_variance(rows[known])))
        return Estimated(values, np.where(known, error, np.nan), df)


class OnBasis(LinearForm):
    """The parameters are the coefficients."""

    predictor: Any
    undetermined_reason = (
        "it needs a combination of predictors that the data lack, such as an empty cell. Choose levels that "
        "occur with at= or by=, or drop the interaction or the aliased term."
    )

    def __init__(self, state: FitState, choice: CovarianceChoice) -> None:
        self.predictor = predictor = cast(RegressionState, state).linear
        self.chosen = sandwich(state, choice)
        self.root = (self.chosen or predictor).root
        super().__init__(state, len(self.root))
        self.shift, self.parameters = predictor.shift, predictor.estimates

    def df(self, rows: Matrix) -> Vector:
        return (self.chosen or self.predictor).combination_df(rows)

    def reader(self, rows: DesignRows) -> Reader:
        return self.state.points(rows).__getitem__

    def _centred(self, rows: Matrix) -> Matrix:
        """The shift comes off once for each unit of total weight, which the intercept's column holds."""
        if not self.shift.any():
            return rows
        parts = rows.reshape(-1, self.width)  # a row for each linear predictor
        return (parts - parts[:, :1] * self.shift).reshape(rows.shape)

    def _as_points(self, rows: Matrix) -> Matrix:
        """Points that are these rows once the smoother has taken its shift off them."""
        return rows + (1 - rows[:, :1]) * self.shift if self.shift.any() else rows

    def times(self, rows: Matrix) -> Vector:
        return self._centred(rows) @ self.parameters

    def spread(self, rows: Matrix) -> Matrix:
        return self._centred(rows) @ self.root

    def value(self, rows: Matrix) -> Vector:
        values = self.times(rows)
        if not self.predictor.separated:
            return values
        values = self.predictor.in_the_limit(self._as_points(rows), values)
        far = self.predictor.unbounded(rows) & (np.abs(values) > FAR)
        return np.where(far, np.copysign(np.inf, values), values)

    def undetermined(self, rows: Matrix) -> Mask:
        count = rows.shape[1] // self.width if self.width else 1  # of linear predictors
        broken = self.predictor.undetermined(self._as_points(rows.reshape(len(rows) * count, self.width)))
        is_aliased = broken.reshape(-1, count).any(axis=1)
        return super().undetermined(rows) | is_aliased | self.predictor.unbounded(rows)


class OnPredictors(OnBasis):
    """A fit with K linear predictors on one basis."""

    matrix: Matrix  # the estimates, with a column for each
    constants: Any = 0.0

    def predictors(self, rows: Matrix) -> Matrix:
        """The linear predictors, less their constants, at rows of the basis. The shape is (rows, K)."""
        return self._centred(rows) @ self.matrix

    def tangents(self, rows: Matrix, values: Matrix, weights: Matrix) -> tuple[Matrix, Vector]:
        """Rows and offsets for functions of them with these values and derivatives: the delta method."""
        gradients = self.folded((weights[..., None] * rows[:, None, None]).reshape(values.size, -1))
        return gradients, values.ravel() - self.times(gradients)


class OnParts(OnPredictors):
    """Those of a joint family, each of which has its own columns of the basis."""

    def __init__(self, state: FitState, choice: CovarianceChoice) -> None:
        super().__init__(state, choice)
        self.matrix, self.members = self.predictor.by_part, self.predictor.members

    def offsets(self, of_mean: Vector | None, of_parts: Mapping[str, Vector]) -> Matrix:
        return self.predictor.offsets(of_mean, of_parts)

    def _as_points(self, rows: Matrix) -> Matrix:
        """The relations among each part's aliased columns have a shift, which its intercept carries."""
        if (relations := self.predictor.relations) is None:
            return rows
        totals = rows[:, self.members.argmax(axis=0)] @ self.members.T
        return rows + (1 - totals) * np.pad(relations.shift, (0, self.width - len(relations.shift)))

    def folded(self, gradients: Matrix) -> Matrix:
        return np.einsum("ikj,jk->ij", gradients.reshape(len(gradients), -1, self.width), self.members)


class OnResponses(LinearForm):
    """The parameters are the responses, which are independent."""

    state: RegressionState

    def __init__(self, state: RegressionState) -> None:
        super().__init__(state, state.n)
        self.undetermined_reason = f"the fit had no rows of some levels together, or {state.method.no_data}"

    def reader(self, rows: DesignRows) -> Reader:
        return fitted_where_seen(self, rows, self.state.smoother.matrix)

    def times(self, rows: Matrix) -> Vector:
        return rows @ self.state.y

    def spread(self, rows: Matrix) -> Matrix:
        return rows * (self.state.sigma * np.sqrt(self.state.smoother.row_variance))


class OnClasses(OnPredictors):
    """A classifier's K linear predictors, whose basis is the model matrix.

    The parameters are those of each predictor in turn, so a gradient is K rows of the basis side by side.
    """

    def __init__(self, state: FitState, choice: CovarianceChoice) -> None:
        self.predictor = predictor = cast(ClassPredictor, state.predictor)
        self.classes: pd.Index = predictor.labels.index("class")
        self.shift, self.matrix, self.constants, root = self._linear(state)
        has_errors(state, needed=choice.is_given)
        self.chosen = sandwich(state, choice)
        self.root = self.chosen.root if self.chosen else root
        LinearForm.__init__(self, state, len(self.shift))
        self.parameters = self.matrix.T.ravel()
        self.gradient_size = len(self.classes) * self.matrix.size
        self.entries = max(self.width, len(self.classes) * self.matrix.shape[1])

    def _linear(self, state: FitState) -> tuple[Vector, Matrix, Any, Matrix]:
        """The shift, estimates and constants of the linear predictors, and a root of their covariance."""
        own = cast(LinearClasses, state.predictor)
        if state.design.intercept:
            return own.shift, own.estimates, own.constants, own.root
        # No column holds a sum's total weight, so the shift goes into the constants.
        return 0 * own.shift, own.estimates, own.constants - own.shift @ own.estimates, own.root

    def value(self, rows: Matrix) -> Vector:
        return self.times(rows)

    def _as_points(self, rows: Matrix) -> Matrix:
        """The relations among aliased columns have a shift of their own."""
        relations = self.predictor.relations
        return rows[:, : len(relations.shift)] + (1 - rows[:, :1]) * relations.shift if relations else rows


class OnScores(OnClasses):
    """A classifier that is not linear in the model matrix. Its own scores are the basis."""

    def _linear(self, state: FitState) -> tuple[Vector, Matrix, Any, Matrix]:
        count = len(self.classes)
        return np.zeros(count), np.eye(count), 0.0, np.full((count**2, 1), np.nan)

    def reader(self, rows: DesignRows) -> Reader:
        def scores(at: Any) -> Matrix:
            return np.maximum(self.predictor.scores(at), LEAST_SCORE)

        return fitted_where_seen(self, rows, scores)

    def rates(self, rows: DesignRows, rates: Mapping[str, Any]) -> Reader:
        """Central differences, with steps that grow where a large origin rounds a variable."""
        own, speeds = self.state.frame.rows.values, [np.zeros(len(rows))]
        for name, rate in rates.items():
            size, spread = np.abs(own[name]).max(axis=0), own[name].std(axis=0)
            speeds.append(rate / np.cbrt(size * spread**2))
        fastest = np.abs(np.column_stack(speeds)).max(axis=1)
        step = STEP / np.where(fastest > 0, fastest, 1.0)

        def moved(by: Vector) -> Reader:
            values = {name: rows.values[name] + (by * rate.T).T for name, rate in rates.items()}
            return self.reader(replace(rows, values=rows.values | values))

        below, above = moved(-step), moved(step)
        return lambda block: (above(block) - below(block)) / (2 * step[block, None])

    undetermined = LinearForm.undetermined


def seen_points(state: FitState, rows: DesignRows) -> tuple[Mask, Matrix]:
    """Which rows have levels that a local fit had together, and the rows as points, or zeros if not."""
    groups = rows.coordinates().groups if state.method.local else None
    seen = np.ones(len(rows), dtype=bool) if groups is None else groups >= 0
    known = state.points(rows if seen.all() else rows.take(seen))[:]
    points = np.zeros((len(rows), known.shape[1]))
    points[seen] = known
    return seen, points


def fitted_where_seen(form: LinearForm, rows: DesignRows, function: Callable[[Matrix], Matrix]) -> Reader:
    """A reader of a function of the points, which is NaN at the other rows."""

    def read(block: slice) -> Matrix:
        seen, points = seen_points(form.state, rows.take(np.arange(*block.indices(len(rows)))))
        out = np.full((len(seen), form.width), np.nan)
        if seen.any():
            out[seen] = function(points[seen])
        return out

    return read


def linear_form(state: FitState, choice: CovarianceChoice) -> LinearForm:
    """The form of this fit, with the covariance that these arguments of ``tidy`` choose."""
    if own := state.method.form:
        return own(state, choice)
    if state.family.is_joint:
        return OnParts(state, choice)
    if state.coefficients is None and not choice.is_given:
        return OnResponses(cast(RegressionState, state))
    return OnBasis(state, choice)
