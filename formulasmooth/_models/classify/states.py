"""The states of the classifiers that have more to tell than their scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from formulasmooth._base.arrays import Positions
from formulasmooth._base.cached import cached
from formulasmooth._base.remedies import Undefined
from formulasmooth._formula import ModelFrame
from formulasmooth._likelihood.scoring import Submatrix
from formulasmooth._models.classify.discriminant import Linear
from formulasmooth._models.classify.parametric import Parametric
from formulasmooth._numerics.rank import column_norms
from formulasmooth._smoothing.least_squares import least_squares
from formulasmooth._smoothing.submodels import Submodel
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.projection import aliasing_limits


@dataclass(frozen=True, eq=False, kw_only=True)
class ParametricState(ClassifierState):
    """A classifier with coefficients and a likelihood."""

    rule: Parametric

    def estimates(self) -> pd.Series:
        """Every coefficient, under its label."""
        if self.rule.separated:
            raise Undefined(
                "There is separation among the classes, so the coefficients have no finite estimate. "
                "predict and predict_proba still work; for two classes, fs.glm names the terms that separate."
            )
        return pd.Series(
            self.rule.estimates(), self.rule.names(self.design.column_names, self.labels.index())
        )

    def tests(self) -> pd.DataFrame:
        """The Wald test that each coefficient is zero."""
        estimate = self.estimates()
        error = np.where(estimate.isna(), np.nan, column_norms(self.rule.covariance_root().T))
        columns = {"estimate": estimate, "std_error": error, "statistic": (z := estimate / error)}
        return pd.DataFrame(columns | {"p_value": 2 * ndtr(-z.abs())})

    def submodel(self, frame: ModelFrame, columns: Positions) -> Submodel:
        """The number of coefficients and the deviance on some columns of a frame of the same rows."""
        rule, intercept = self.rule, frame.design.intercept
        if len(columns) == len(frame.design.column_names):
            return Submodel(int(rule.edf), rule.deviance)
        if not len(columns):
            return Submodel(0, 2 * rule.total * np.log(rule.count))
        points, limits = Submatrix(frame.rows, np.zeros(len(columns)), columns), aliasing_limits(frame.design)
        basis = least_squares(
            points, np.empty((self.n, 0)), frame.weights, intercept=intercept, limits=limits[columns]
        )
        smaller = type(rule)(basis, intercept, rule.codes, rule.count)
        return Submodel(int(smaller.edf), smaller.deviance)


@dataclass(frozen=True, eq=False, kw_only=True)
class DiscriminantState(ClassifierState):
    """Linear discriminant analysis, with the axes along which the classes differ."""

    rule: Linear

    @cached
    def axis_names(self) -> list[str]:
        return [f"LD{number}" for number in range(1, len(self.rule.axes.shares) + 1)]

    def own_plots(self) -> dict[str, Callable[..., Any]]:
        from formulasmooth._plots.classes import plot_discriminants, plot_lda  # matplotlib is slow to import

        return {"fit": plot_lda, "discriminants": plot_discriminants} if self.axis_names else {}
