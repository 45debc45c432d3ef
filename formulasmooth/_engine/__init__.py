"""The maximisation of a likelihood, for any family and any terms."""

from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.leverage import Leverages
from formulasmooth._engine.maximum import PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import (
    QuadraticObjective,
    ResponseRows,
    RowObjective,
    Summed,
    group_products,
    information_times,
)
from formulasmooth._engine.problem import Estimate, GlmProblem, Problem, Separation
from formulasmooth._engine.scoring import Iterate, PenalisedScoring, Scoring, from_gram
from formulasmooth._engine.shared_columns import SharedColumnRows, row_blocks
from formulasmooth._engine.theta import Theta, maximise, theta_sums

__all__ = [
    "Estimate", "GlmProblem", "Iterate", "Leverages", "NotConverged", "PenalisedFit", "PenalisedScoring",
    "Problem", "QuadraticObjective", "ResponseRows", "RowObjective", "Scoring", "Separation",
    "SharedColumnRows", "Shrinkage", "Summed", "Theta", "ascend", "from_gram", "group_products",
    "information_times", "maximise", "row_blocks", "theta_sums",
]  # fmt: skip
