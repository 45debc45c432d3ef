"""The frozen state of a fit and its parts. Results, plots and tools read a fit through it."""

from formulasmooth._state.additive import AdditivePredictor, terms_of
from formulasmooth._state.classifier import ClassifierState
from formulasmooth._state.correlated import CorrelatedErrors, normalised, require_series, series_of
from formulasmooth._state.covariance import CovarianceChoice, robust_sandwich, sandwich
from formulasmooth._state.equations import GroupEffects, RowEquations, SmootherEquations
from formulasmooth._state.estimates import Estimates, coefficients_of, estimates_of, has_errors, wald_frame
from formulasmooth._state.fit import START, FitState, RegressionState, Selection, Tuning, parts_of
from formulasmooth._state.influence import dfbetas_table, influence_table
from formulasmooth._state.intervals import canonical_order, new_weights
from formulasmooth._state.labels import Labels
from formulasmooth._state.likelihood import FittedRows, Likelihood
from formulasmooth._state.linear_predictor import Variance, is_unbounded
from formulasmooth._state.marginal.sums import LinearForm, linear_form
from formulasmooth._state.method import Feature, Footing, Loss, Method, TermTest
from formulasmooth._state.mixed import CombinedPredictor, MixedPredictor, predictor_of, require_seen
from formulasmooth._state.normal import MAXIMUM_LIKELIHOOD, NormalErrors, aliasing_limits, project
from formulasmooth._state.prediction import Predictions, predict, require_interval, smoother_matrix
from formulasmooth._state.predictor import BasisPredictor, CoefficientPath, Coefficients, LocalPredictor
from formulasmooth._state.random_columns import RandomColumns, with_new_levels
from formulasmooth._state.simulation import draw_responses, quantile_residuals
from formulasmooth._state.source import Call, InMemory, RowSource, SummarisedSource, in_place, signature
from formulasmooth._state.statistics import NominalFamily, Statistics, Workings, column_means
