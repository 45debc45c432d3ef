"""The additive model as one penalised regression. R: ``mgcv::gam``."""

from typing import cast

from formulasmooth._base.arrays import Points, Positions, Vector
from formulasmooth._models.gam.fitting import Chosen
from formulasmooth._numerics.rank import solve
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
        factor, penalties, root = chosen.factor, chosen.penalties, chosen.point.fitted.root
        super().__init__(points, weights, response, factor, penalties.axes @ root, order)
        self.estimates = chosen.coefficients
        parametric = cast(BasisPoints, points).parametric
        first = slice(parametric.shape[1])
        own = factor.of_columns(first)
        # The ordinary terms alone, for the relations among them.
        self.plain = LeastSquares(
            parametric, weights, response, own, solve(own, limits[first]), None, total_weight
        )
