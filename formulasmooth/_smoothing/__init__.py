"""Linear smoothers on arrays: the protocols, tuning, bands, influence and covariances."""

from formulasmooth._smoothing.basis import (
    BasisSmoother,
    Relations,
    linear_values,
    squared_lengths,
    weighted_gram,
)
from formulasmooth._smoothing.covariance import Scores, wald
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._smoothing.protocol import Smoother, Sweep, Where, altered, one_minus
from formulasmooth._smoothing.recall import recalled, recalling
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodel, Submodels
from formulasmooth._smoothing.tunable import Score, Tunable, total_score

__all__ = [
    "BasisSmoother", "LeastSquares", "LinearSubmodels", "Relations", "Score", "Scores", "Smoother",
    "Submodel", "Submodels", "Sweep", "Tunable", "Where", "altered", "linear_values", "one_minus", "ratio",
    "recalled", "recalling", "squared_lengths", "total_score", "wald", "weighted_gram",
]  # fmt: skip
