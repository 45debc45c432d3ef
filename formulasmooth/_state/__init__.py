"""The frozen state of a fit and its parts. Results, plots and tools read a fit through it."""

from formulasmooth._state.additive import terms_of
from formulasmooth._state.aliases import alias_table, aliased_columns
from formulasmooth._state.covariance import CovarianceChoice, sandwich
from formulasmooth._state.equations import RowEquations, Sandwich, SmootherEquations
from formulasmooth._state.estimates import Estimates, coefficients_of, estimates_of, has_errors, wald_frame
from formulasmooth._state.fit import FitState, PartColumns, Selection, Tuning, parts_of
from formulasmooth._state.intervals import canonical_order
from formulasmooth._state.labels import Labels
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.linear_predictor import Variance
from formulasmooth._state.marginal.sums import LinearForm, linear_form
from formulasmooth._state.method import Feature, Footing, Loss, Method, TermTest
from formulasmooth._state.mixed import predictor_of, require_seen
from formulasmooth._state.normal import NormalErrors, NormalRows
from formulasmooth._state.prediction import Predictions, predict, require_interval
from formulasmooth._state.predictor import BasisPredictor, CoefficientPath, Coefficients, Predictor
from formulasmooth._state.random_columns import RandomColumns
from formulasmooth._state.source import (
    Call,
    InMemory,
    RowAccount,
    RowSource,
    SummarisedSource,
    Totals,
    in_place,
)
from formulasmooth._state.statistics import Workings

__all__ = [
    "BasisPredictor", "Call", "CoefficientPath", "Coefficients", "CovarianceChoice", "Estimates", "Feature",
    "FitState", "FittedRows", "Footing", "InMemory", "Labels", "Likelihood", "LinearForm", "Loss", "Method",
    "NormalErrors", "NormalRows", "PartColumns", "Predictions", "Predictor", "RandomColumns", "RowAccount",
    "RowEquations", "RowSource", "Sandwich", "Selection", "SmootherEquations", "SummarisedSource", "TermTest",
    "Totals", "Tuning", "Variance", "Workings", "alias_table", "aliased_columns", "canonical_order",
    "coefficients_of", "estimates_of", "has_errors", "in_place", "linear_form", "parts_of", "predict",
    "predictor_of", "require_interval", "require_seen", "sandwich", "terms_of", "wald_frame",
]  # fmt: skip
