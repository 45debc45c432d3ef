"""The additive model as one penalised regression. R: ``mgcv::gam``."""

from typing import cast

import numpy as np

from formulasmooth._base.arrays import Points, Positions, Vector
from formulasmooth._models.gam.fitting import Chosen
from formulasmooth._numerics.rank import column_norms, solve
from formulasmooth._smoothing.basis import BasisSmoother
from formulasmooth._smoothing.least_squares import LeastSquares
from formulasmooth._terms.additive import BasisPoints


class Additive(BasisSmoother):
    """An additive model with its penalties and working weights fixed. Aliased axes get coefficients of 0."""

    variance_waits = True  # the standard errors are Bayesian, and come from the hat values

    def __init__(
        self,
        points: Points,
        weights: Vector,
        response: Vector,
        chosen: Chosen,
        order: Positions | None,
        limits: Vector,
        total_weight: float,
    ) -> None:
        factor, penalties, root = chosen.factor, chosen.penalties, chosen.fitted.root
        super().__init__(points, weights, response, factor, penalties.axes @ root, order)
        self.penalties, self.axis_root, self.estimates = penalties, root, chosen.coefficients
        self.axis_coefficients = chosen.fitted.coefficients
        self.sizes = np.exp(chosen.point.logs[: len(penalties.each)])
        # F maps unpenalised coefficients to penalised ones. It is I - inv(X'WX + D) D.
        shrinkage = np.sqrt(penalties.members @ self.sizes)[:, None] * root
        lost = shrinkage @ shrinkage.T
        self.axis_edf = 1 - lost.diagonal()  # the diagonal of F
        self.axis_rank = 1 - column_norms(lost) ** 2  # and that of 2 F - F F
        parametric = cast(BasisPoints, points).parametric
        first = slice(parametric.shape[1])
        own = factor.of_columns(first)
        # The ordinary terms alone, for the relations among them.
        self.plain = LeastSquares(
            parametric, weights, response, own, solve(own, limits[first]), None, total_weight
        )

    def by_term(self, values: Vector, count: int) -> Vector:
        """The sum of a value for each axis, over each of this many smooth terms."""
        return np.bincount(self.penalties.owners + 1, values, count + 1)[1:].astype(float)
