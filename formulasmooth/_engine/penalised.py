"""Fisher scoring with a quadratic penalty, along axes in which that penalty is diagonal."""

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._engine.rows import ModelRows, Pass
from formulasmooth._engine.scoring import LOOSE_CONDITION, Iterate, Scoring, from_gram
from formulasmooth._families.family import Family
from formulasmooth._numerics.penalised import square_triangle
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import Solution, solve


class PenalisedScoring(Scoring):
    """The deviance plus ``penalty @ b**2``, where the model matrix's coefficients are ``axes @ b``."""

    def __init__(self, family: Family, rows: ModelRows, axes: Matrix, penalty: Vector) -> None:
        super().__init__(family, rows, np.full(len(axes), np.inf))  # no axis is aliased
        self.axes, self.penalty = axes, penalty

    def at(self, coefficients: Vector) -> Iterate | None:
        sums = self.sums(self.axes @ coefficients)
        return self.penalised(coefficients, sums) if sums else None

    def penalised(self, coefficients: Vector, sums: Pass) -> Iterate | None:
        """The state from a pass that is already made. None if the weights leave an axis undetermined."""
        solution = self._solution(sums)
        if solution.rank < len(coefficients):
            return None
        shrinkage = self.penalty * coefficients
        deviance = sums.deviance + float(shrinkage @ coefficients)
        score = self.on_axes(sums.score) - shrinkage
        return Iterate(coefficients, deviance, score, solution.factor, solution, sums)

    def _solution(self, sums: Pass) -> Solution:
        n, shift = self.rows.totals.n, np.zeros(len(self.penalty))
        gram = self.axes.T @ sums.gram @ self.axes + np.diag(self.penalty)
        if len(gram) and (quick := from_gram(gram, shift, n, LOOSE_CONDITION)):
            return quick
        stacked = np.vstack([np.diag(np.sqrt(self.penalty)), self.rows.factor(sums).x @ self.axes])
        return solve(QRFactor(square_triangle(stacked), shift, n), np.inf)

    def on_axes(self, totals: Vector) -> Vector:
        return totals @ self.axes

    def column_root(self, state: Iterate) -> Matrix:
        return self.axes @ state.root
