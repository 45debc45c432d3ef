"""Weighted sums of a classifier's K linear predictors, and the probabilities that follow from them.

The parameters are those of each predictor in turn, so a gradient is K rows of the basis side by side.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from formulasmooth._base import Mask, Matrix, Vector
from formulasmooth._formula import DesignRows
from formulasmooth._numerics.local_steps import STEP
from formulasmooth._state.class_predictor import ClassPredictor, LinearClasses
from formulasmooth._state.covariance import CovarianceChoice, Sandwich, sandwich
from formulasmooth._state.estimates import has_errors
from formulasmooth._state.fit import FitState
from formulasmooth._state.marginal.sums import LinearForm, OnPredictors, Reader, fitted_where_seen

LEAST_SCORE = -1e100  # stands for the logarithm of a prior of 0, which could not be averaged


class OnClasses(OnPredictors):
    """The basis is the model matrix."""

    def __init__(self, state: FitState, choice: CovarianceChoice) -> None:
        self.predictor = predictor = cast(ClassPredictor, state.predictor)
        self.classes: pd.Index = predictor.labels.index("class")
        self.shift, self.matrix, self.constants, root = self._linear(state)
        has_errors(state, needed=choice.is_given)
        chosen = sandwich(state, choice) or Sandwich(root, "", np.inf)
        self.root, self.covariance_name, self.covariance_df = chosen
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

    def undetermined(self, rows: Matrix) -> Mask:
        return np.isnan(rows.sum(axis=1))
