"""Linear smoothers on arrays: the protocols, tuning, bands, influence and covariances."""

from formulasmooth._smoothing.basis import BasisSmoother, LeastSquares, Oblique, least_squares, linear_values
from formulasmooth._smoothing.by_level import ByLevel, TunableByLevel, members
from formulasmooth._smoothing.classes import Rule, harden, listed_out, log_probabilities, observation_weights
from formulasmooth._smoothing.covariance import Run, Scores, andrews, run_of, wald
from formulasmooth._smoothing.criteria import ratio, residual_df
from formulasmooth._smoothing.irregular import has_ties, is_correlated
from formulasmooth._smoothing.knn import TunableKnn
from formulasmooth._smoothing.protocol import BLOCK_NUMBERS, Score, Smoother, Sweep, Where, altered, one_minus
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodel, Submodels
from formulasmooth._smoothing.tuning import AUTO, DefaultNumber, Tuned, recalled, recalling
