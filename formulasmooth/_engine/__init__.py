"""The maximisation of a likelihood, for any family and any terms."""

from formulasmooth._engine.irls import NotConverged
from formulasmooth._engine.leverage import Leverages
from formulasmooth._engine.maximum import PenalisedFit, Shrinkage, ascend
from formulasmooth._engine.objective import LinearPredictor, ResponseRows, RowObjective, Summed, unless_ones
from formulasmooth._engine.problem import Estimate, GlmProblem, Problem, Separation, SmootherRows
from formulasmooth._engine.rows import DataTotals, RowPass, Submatrix
from formulasmooth._engine.scoring import Iterate, PenalisedScoring, Scoring, from_gram
from formulasmooth._engine.theta import Theta, maximise, theta_sums
