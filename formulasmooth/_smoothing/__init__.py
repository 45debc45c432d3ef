"""Linear smoothers on arrays: the protocols, tuning, bands, influence and covariances."""

from formulasmooth._smoothing.basis import (
    BasisSmoother,
    LeastSquares,
    Relations,
    linear_values,
    squared_lengths,
    weighted_gram,
)
from formulasmooth._smoothing.covariance import Scores, wald
from formulasmooth._smoothing.criteria import ratio
from formulasmooth._smoothing.protocol import (
    Score,
    Smoother,
    Sweep,
    Tunable,
    Where,
    altered,
    one_minus,
    total_score,
)
from formulasmooth._smoothing.submodels import LinearSubmodels, Submodel, Submodels
from formulasmooth._smoothing.tuning import recalled, recalling

__all__ = [
    "BasisSmoother", "LeastSquares", "LinearSubmodels", "Relations", "Score", "Scores", "Smoother",
    "Submodel", "Submodels", "Sweep", "Tunable", "Where", "altered", "linear_values", "one_minus", "ratio",
    "recalled", "recalling", "squared_lengths", "total_score", "wald", "weighted_gram",
]  # fmt: skip
