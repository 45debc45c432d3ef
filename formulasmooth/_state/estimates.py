"""``Estimates``: the coefficients of any fit, with a chosen covariance, as the tools read them."""

import math
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from formulasmooth._base import Matrix, Undefined, Vector, cached, proportion
from formulasmooth._numerics import column_norms
from formulasmooth._state.classifier import LinearClasses
from formulasmooth._state.covariance import OWN_COVARIANCE, CovarianceChoice, sandwich
from formulasmooth._state.fit import FitState
from formulasmooth._state.method import Feature
from formulasmooth._state.predictor import BasisPredictor, Coefficients


class CoefficientTests(NamedTuple):
    """The columns of a table of coefficients."""

    estimate: Vector
    std_error: Vector
    statistic: Vector
    p_value: Vector


class Estimates:
    """A fit's coefficients under the covariance that the arguments of ``tidy`` choose.

    The model's own covariance has no ``name``. It rests on ``df`` degrees of freedom, and infinity gives the
    normal distribution. A model without standard errors has NaN for them.
    """

    def __init__(self, state: FitState, choice: CovarianceChoice = OWN_COVARIANCE) -> None:
        self.state, self.coefficients = state, coefficients_of(state)
        self.values = self.coefficients.estimates
        self.predictor = cast(BasisPredictor | LinearClasses, state.predictor)
        self.choice, self._sandwich = choice, sandwich(state, choice)
        self.name = self._sandwich.name if self._sandwich else ""
        self.df: float = self._sandwich.df if self._sandwich else self.predictor.df

    @cached
    def root(self) -> Matrix:
        """The covariance is ``root @ root.T``. A coefficient that is not finite has a row of NaN."""
        root = self.predictor.reported(self._sandwich.root if self._sandwich else self.predictor.root)
        root[~np.isfinite(self.values)] = np.nan
        return root

    @property
    def df_differ(self) -> bool:
        """Whether each combination of the coefficients has degrees of freedom of its own."""
        own = getattr(self.predictor, "satterthwaite", None)
        return bool(self._sandwich.adjustment if self._sandwich else own)

    @cached
    def coefficient_df(self) -> Vector:
        """The degrees of freedom of each coefficient's test and limits."""
        if not self.df_differ:
            return np.full(len(self.values), float(self.df))
        return self.combination_df(np.eye(len(self.values)))

    def combination_df(self, matrix: Matrix) -> Vector:
        """The degrees of freedom of each row's linear combination of the coefficients."""
        return (self._sandwich or self.predictor).combination_df(matrix)

    def hypothesis(self, matrix: Matrix) -> tuple[float, float]:
        """The denominator df of the F test that all these combinations are zero, and a factor on that F.

        The factor is not positive if there are too few clusters for the test.
        """
        if self._sandwich and self._sandwich.adjustment:
            return self._sandwich.adjustment.hypothesis(matrix)
        if self._sandwich and math.isfinite(self._sandwich.most_equations):
            return self.df, float(len(matrix) <= self._sandwich.most_equations)
        df = self.df if self.name else self.predictor.hypothesis_df(matrix)
        return df if math.isfinite(df) else self.state.statistics.df_residual, 1.0

    def tests(self) -> CoefficientTests:
        """The Wald test that each coefficient is zero."""
        if (unit := self.coefficients.unit_errors) is not None and not self.name:
            error = self.state.statistics.sigma * unit
        else:
            error = column_norms(self.root.T)
        error[~np.isfinite(self.values)] = np.nan
        with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
            statistic = self.values / error
        p_value = 2 * stdtr(self.coefficient_df, -np.abs(statistic))
        return CoefficientTests(self.values, error, statistic, p_value)

    def limits(self, level: float) -> pd.DataFrame:
        """Each coefficient's Wald limits: ``lower`` and ``upper``."""
        half = stdtrit(self.coefficient_df, 0.5 + proportion("level", level) / 2) * self.tests().std_error
        limits = {"lower": self.values - half, "upper": self.values + half}
        return pd.DataFrame(limits, self.coefficients.index())


def wald_frame(estimate: Vector, error: Vector, df: Vector, level: float) -> pd.DataFrame:
    """Estimates with their errors and df, the test that each is zero, and their limits."""
    with np.errstate(divide="ignore", invalid="ignore"):  # a perfect fit has errors of zero
        statistic = estimate / error
    half, p = stdtrit(df, 0.5 + level / 2) * error, 2 * stdtr(df, -np.abs(statistic))
    columns = {"estimate": estimate, "std_error": error, "df": df, "statistic": statistic, "p_value": p}
    return pd.DataFrame(columns | {"lower": estimate - half, "upper": estimate + half})


def coefficients_of(state: FitState) -> Coefficients:
    """The fit's coefficients, or the reason that it has none."""
    if state.coefficients:
        return state.coefficients
    if state.predictor.separated:
        raise Undefined(
            "There is separation among the classes, so the coefficients have no finite estimate. "
            "predict and predict_proba still work; for two classes, fs.glm names the terms that separate."
        )
    state.require(Feature.STANDARD_ERRORS)  # a classifier says which methods have coefficients
    raise Undefined(
        f"{state.call} has no coefficients, as it does not estimate an effect for each term. "
        "Compare two fits with fs.compare, or use fs.bootstrap with a statistic."
    )


def has_errors(state: FitState, needed: bool = False) -> bool:
    """Whether the fit has standard errors. If they are ``needed``, one without them says why."""
    if needed:
        state.require(Feature.STANDARD_ERRORS)
        if state.predictor.separated:
            coefficients_of(state)
    lost = state.predictor.separated and state.coefficients is None
    return not (lost or Feature.STANDARD_ERRORS in state.method.lacks)


def estimates_of(state: FitState, choice: CovarianceChoice = OWN_COVARIANCE) -> Estimates:
    """``Estimates``, for a use that needs standard errors."""
    estimates = Estimates(state, choice)
    state.require(Feature.STANDARD_ERRORS)
    return estimates
