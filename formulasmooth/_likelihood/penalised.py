"""Fisher scoring with a quadratic penalty, along axes in which that penalty is diagonal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from formulasmooth._base.arrays import Matrix, Vector
from formulasmooth._likelihood.families import Family
from formulasmooth._likelihood.scoring import Iterate, RowPass, Scoring, from_gram
from formulasmooth._numerics.penalised import square_triangle
from formulasmooth._numerics.qr import QRFactor
from formulasmooth._numerics.rank import Solution, solve

PENALISED_CONDITION = 1e4  # cross-products then leave eight digits, which is more than a penalty is known to


@dataclass(frozen=True)
class PenalisedIterate(Iterate):
    """A state along the axes, whose deviance, score and factor include the penalty."""

    sums: RowPass  # the same state without the penalty, for the model matrix's own columns


class PenalisedScoring(Scoring):
    """The deviance plus ``penalty @ b**2``, where the model matrix's coefficients are ``axes @ b``."""

    def __init__(self, plain: Scoring, family: Family, axes: Matrix, penalty: Vector) -> None:
        super().__init__(family, plain.x, plain.y, plain.weights, plain.offset, plain.limits)
        self.axes, self.penalty = axes, penalty

    def at(self, coefficients: Vector, guess: Vector | None = None) -> PenalisedIterate | None:
        sums = self.sums(self.axes @ coefficients, guess)
        return None if sums is None else self.penalised(coefficients, sums)

    def penalised(self, coefficients: Vector, sums: RowPass) -> PenalisedIterate | None:
        """The state from a pass that is already made. None if the weights leave an axis undetermined."""
        solution = self._solution(sums)
        if solution.rank < len(coefficients):
            return None
        shrinkage = self.penalty * coefficients
        deviance = sums.deviance + float(shrinkage @ coefficients)
        score = sums.score @ self.axes - shrinkage
        return PenalisedIterate(coefficients, *sums[:3], deviance, solution.factor, solution, score, sums)

    def _solution(self, sums: RowPass) -> Solution:
        n, shift = len(self.y), np.zeros(len(self.penalty))
        gram = self.axes.T @ sums.gram @ self.axes + np.diag(self.penalty)
        if len(gram) and (quick := from_gram(gram, shift, n, PENALISED_CONDITION)):
            return quick
        data = self.x.x.factor(None, sums.weights, self.x.order).x @ self.axes
        stacked = np.vstack([np.diag(np.sqrt(self.penalty)), data])
        return solve(QRFactor(square_triangle(stacked), shift, n), np.inf)

    def totals(self, values: Vector) -> Vector:
        return super().totals(values) @ self.axes

    def _column_root(self, state: Iterate) -> Matrix:
        return self.axes @ state.root

    def _summed_curvature(self, state: Iterate) -> Matrix:
        return np.eye(state.root.shape[1]) + self.over(PenalisedScoring._excess, sum, state)

    def _excess(self, state: Iterate) -> Matrix:
        root = self._column_root(state)

        def excess(rows: Any, used: Any, block: Matrix) -> Matrix:
            z = block @ root[used]
            return z.T * self.excess_weights(state, rows) @ z

        return sum(self.x.each(excess), start=np.zeros((root.shape[1],) * 2))
